//! Serves HTTP/1.1 and HTTP/2 on threads that share nothing, and drains them at shutdown.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{self, BoxFuture, Either, FutureExt, Map, select};
use http::{StatusCode, Version};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use rollway_wire::{Error, Reply, Response};
use rustix::io::Errno;
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::guard::Guard;
use super::linger::Linger;
use super::outgoing::Outgoing;
use super::sleeper::cancelled;
use super::stall::{PATIENCE, StallGuard};
use super::{Door, Io, Listener, boxed, h2, headers, request_cut};

const MAX_STREAMS: u32 = 1024;
/// They load sessions, and a burst of new ones must not start a thread each.
const MAX_BLOCKING_THREADS: usize = 8;
const WARNING_GAP: Duration = Duration::from_secs(10);

struct Thread {
    runtime: Handle,
    connections: TaskTracker,
}

/// Owns listeners and their connections. Dropping it ends them at once.
pub struct Server {
    /// A connection stays on one thread, with the upstream connections that it uses.
    threads: Arc<[Thread]>,
    draining: CancellationToken,
    ended: CancellationToken,
    tasks: TaskTracker,
    _end_on_drop: DropGuard,
}

impl Server {
    /// Serves on the current runtime.
    pub fn on_this_runtime() -> Self {
        Self::on(vec![Handle::current()], CancellationToken::new())
    }

    /// Serves on `count` threads of its own.
    pub fn with_threads(count: usize) -> std::io::Result<Self> {
        let ended = CancellationToken::new();
        let start = |_| {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .max_blocking_threads(MAX_BLOCKING_THREADS)
                .enable_all()
                .build()?;
            let (handle, ended) = (runtime.handle().clone(), ended.clone());
            let thread = std::thread::Builder::new().name("calls".into());
            thread.spawn(move || runtime.block_on(ended.cancelled())).map(|_| handle)
        };
        Ok(Self::on((0..count.max(1)).map(start).collect::<Result<_, _>>()?, ended))
    }

    fn on(threads: Vec<Handle>, ended: CancellationToken) -> Self {
        Self {
            threads: threads
                .into_iter()
                .map(|runtime| Thread { runtime, connections: TaskTracker::new() })
                .collect(),
            draining: CancellationToken::new(),
            tasks: TaskTracker::new(),
            _end_on_drop: ended.clone().drop_guard(),
            ended,
        }
    }

    pub fn serve(&self, listener: Listener, door: Door) {
        let (threads, tasks) = (self.threads.clone(), self.tasks.clone());
        let (draining, ended) = (self.draining.clone(), self.ended.clone());
        let site = Arc::new(Site { guard: listener.guard.clone(), door });
        let accepting = async move {
            let mut warned: Option<Instant> = None;
            loop {
                let accepted = match listener.accept().await {
                    Ok(accepted) => accepted,
                    Err(error) => {
                        if warned.is_none_or(|at| at.elapsed() > WARNING_GAP) {
                            tracing::warn!("cannot accept a connection: {}", explained(&error));
                            warned = Some(Instant::now());
                        }
                        sleep(Duration::from_millis(200)).await;
                        continue;
                    }
                };
                let (site, tls, draining, ended) = (
                    site.clone(),
                    listener.tls.clone(),
                    draining.child_token(),
                    ended.child_token(),
                );
                let connection = async move {
                    let io = accepted.into_io().ok()?;
                    let io = match tls {
                        Some(tls) => Box::new(timeout(PATIENCE, tls.accept(io)).await.ok()?.ok()?),
                        None => io,
                    };
                    serve_connection(StallGuard::new(io), site, draining).await;
                    Some(())
                };
                let thread = threads.iter().min_by_key(|thread| thread.connections.len());
                let thread = thread.expect("a server has a thread");
                let connection =
                    async { _ = select(pin!(cancelled(ended)), Box::pin(connection)).await };
                tasks.spawn_on(thread.connections.track_future(connection), &thread.runtime);
            }
        };
        let accepting = self.draining.clone().run_until_cancelled_owned(accepting);
        self.tasks.spawn(self.ended.clone().run_until_cancelled_owned(accepting));
    }

    /// Serves one connection that needs no `Host` check, such as a child's stdio, until it closes.
    pub(crate) async fn serve_pipe(io: impl Io + 'static, door: Door) {
        serve_connection(io, Arc::new(Site { guard: Guard::OPEN, door }), CancellationToken::new())
            .await
    }

    /// Cancelled when a drain begins.
    pub(crate) fn draining(&self) -> CancellationToken {
        self.draining.clone()
    }

    /// Stops accepting, and waits until the calls under way have ended.
    pub async fn drain(&self) {
        self.draining.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

fn explained(error: &std::io::Error) -> String {
    if Errno::from_io_error(error) != Some(Errno::MFILE) {
        return error.to_string();
    }
    "the limit on open files is reached, so new calls wait or fail; raise `ulimit -Hn` (for \
     systemd `LimitNOFILE`, for Docker `--ulimit nofile`) to over two for each call at once"
        .into()
}

/// How a connection ended concerns only its calls, which each know.
async fn serve_connection(io: impl Io + 'static, site: Arc<Site>, draining: CancellationToken) {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(PATIENCE);
    builder
        .http2()
        .timer(TokioTimer::new())
        .initial_stream_window_size(h2::STREAM_WINDOW)
        .initial_connection_window_size(h2::CONNECTION_WINDOW)
        .max_frame_size(h2::MAX_FRAME)
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(headers::MAX_BYTES as u32)
        .keep_alive_interval(h2::PING_INTERVAL)
        .keep_alive_timeout(h2::PING_TIMEOUT);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(io), site));
    let drained = matches!(
        select(pin!(cancelled(draining)), ended(connection.as_mut())).await,
        Either::Left(_)
    );
    if drained {
        connection.as_mut().graceful_shutdown();
        ended(connection).await;
    }
}

/// The box hides the connection's type, which rustc cannot prove `Send` across an await.
fn ended<'a>(connection: impl Future + Send + 'a) -> BoxFuture<'a, ()> {
    Box::pin(async { drop(connection.await) })
}

struct Site {
    guard: Guard,
    door: Door,
}

impl hyper::service::Service<http::Request<Incoming>> for Site {
    type Response = http::Response<Outgoing>;
    type Error = Infallible;
    type Future = Map<Reply, fn(Result<Response, Error>) -> Result<Self::Response, Infallible>>;

    fn call(&self, request: http::Request<Incoming>) -> Self::Future {
        let reply = admit(self, request).unwrap_or_else(|refusal| Box::pin(future::err(refusal)));
        reply.map(|replied| {
            let response = replied.unwrap_or_else(Error::into_response);
            Ok(response.map(Outgoing::new))
        })
    }
}

fn admit(Site { guard, door }: &Site, request: http::Request<Incoming>) -> Result<Reply, Error> {
    guard.check(&request)?;
    if request.version() != Version::HTTP_2 && request.uri().authority().is_some() {
        let message = "this is not a proxy; ask for a path, such as /v1/chat/completions";
        return Err(Error::new(StatusCode::NOT_FOUND, "undeclared_path", message));
    }
    Ok(door.send(match request.version() {
        Version::HTTP_2 => request.map(|body| boxed(body, request_cut)),
        _ => request.map(|body| boxed(Linger(Some(body)), request_cut)),
    }))
}
