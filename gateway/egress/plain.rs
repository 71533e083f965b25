//! HTTP/1.1 with no TLS and no proxy: the way to engines and sidecars, where the rate is highest.
//!
//! A call drives its own connection. No task stands between the socket and the agent, so events
//! that arrive together are handed on together, and dropping the call closes the socket.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rollway_wire::{Error, Request, Response};
use thread_local::ThreadLocal;
use tokio_util::io::InspectReader;

use super::transport::{Failure, IDLE_LIMIT};
use crate::net::host::Host;
use crate::net::{reply_cut, root_cause};

const MAX_BATCH: usize = 64 << 10;

type Idle = (Instant, Box<Connection>);
type OnRead = Box<dyn FnMut(&[u8]) + Send>;
type Driver = http1::Connection<TokioIo<InspectReader<tokio::net::TcpStream, OnRead>>, Full<Bytes>>;

/// Idle connections to one origin. Each stays with the thread whose runtime made it.
pub(super) struct Plain {
    host: Host,
    port: u16,
    idle: ThreadLocal<Mutex<Vec<Idle>>>,
}

struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// None once the connection has ended.
    driver: Option<Driver>,
    answered: Arc<AtomicBool>,
}

impl Connection {
    fn drive(&mut self, cx: &mut Context) {
        self.driver.take_if(|driver| Pin::new(driver).poll(cx).is_ready());
    }

    fn is_ready(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        self.driver.is_some() && self.sender.is_ready()
    }
}

impl Plain {
    pub fn new(host: Host, port: u16) -> Arc<Self> {
        let plain = Arc::new(Self { host, port, idle: ThreadLocal::new() });
        tokio::spawn(close_idle(Arc::downgrade(&plain)));
        plain
    }

    pub async fn send(
        self: &Arc<Self>,
        request: Request,
        fresh: bool,
        connect: Duration,
    ) -> Result<Response, Failure> {
        let reusable = if fresh { None } else { self.reusable() };
        let reused = reusable.is_some();
        let mut connection = match reusable {
            Some(connection) => connection,
            None => match tokio::time::timeout(connect, Box::pin(self.connect())).await {
                Ok(connected) => connected.map_err(|error| Failure::Connect(error.to_string()))?,
                Err(_) => {
                    return Err(Failure::Connect(format!("no connection within {connect:?}")));
                }
            },
        };
        connection.answered.store(false, Relaxed);
        let sent = Instant::now();
        let mut response = pin!(connection.sender.send_request(request.map(Full::new)));
        // Only the driver can complete the response, so only the driver needs to wake us.
        let response = poll_fn(|cx| {
            connection.drive(cx);
            response.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        });
        match response.await {
            Ok(response) => {
                let (connection, home) = (Some(connection), self.clone());
                Ok(response
                    .map(|body| Reading { body, connection, home, failure: None }.boxed_unsync()))
            }
            Err(error) => {
                let unanswered_reuse = reused && !connection.answered.load(Relaxed);
                Err(Failure::after_sending(&error, unanswered_reuse, sent))
            }
        }
    }

    fn reusable(&self) -> Option<Box<Connection>> {
        let mut idle = self.idle.get()?.lock();
        std::iter::from_fn(|| idle.pop()).find_map(|(since, mut connection)| {
            (since.elapsed() < IDLE_LIMIT && connection.is_ready()).then_some(connection)
        })
    }

    async fn connect(&self) -> Result<Box<Connection>, tower::BoxError> {
        let answered = Arc::new(AtomicBool::new(false));
        let flag = answered.clone();
        let on_read: OnRead = Box::new(move |bytes| _ = flag.fetch_or(!bytes.is_empty(), Relaxed));
        let stream = InspectReader::new(self.host.dial(self.port).await?, on_read);
        let (sender, driver) =
            http1::Builder::new().max_buf_size(MAX_BATCH).handshake(TokioIo::new(stream)).await?;
        Ok(Box::new(Connection { sender, driver: Some(driver), answered }))
    }
}

async fn close_idle(plain: Weak<Plain>) {
    while let Some(plain) = plain.upgrade() {
        for idle in &plain.idle {
            idle.lock().retain(|(since, _)| since.elapsed() < IDLE_LIMIT);
        }
        drop(plain);
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

struct Reading {
    body: Incoming,
    /// None once the body has ended.
    connection: Option<Box<Connection>>,
    home: Arc<Plain>,
    /// Kept until the bytes before it have been handed on.
    failure: Option<Error>,
}

impl Reading {
    fn next_ready(&mut self, cx: &mut Context) -> Option<Bytes> {
        let connection = self.connection.as_mut()?;
        connection.drive(cx);
        match Pin::new(&mut self.body).poll_frame(&mut Context::from_waker(Waker::noop())) {
            Poll::Pending => return None,
            Poll::Ready(Some(Ok(frame))) => return Some(frame.into_data().unwrap_or_default()),
            Poll::Ready(Some(Err(error))) => self.failure = Some(reply_cut(root_cause(&error))),
            Poll::Ready(None) => {}
        }
        let connection = self.connection.take().filter(|_| self.failure.is_none())?;
        self.home.idle.get_or_default().lock().push((Instant::now(), connection));
        None
    }
}

impl http_body::Body for Reading {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Some(first) = self.next_ready(cx) else {
            return match self.connection {
                Some(_) => Poll::Pending,
                None => Poll::Ready(self.failure.take().map(Err)),
            };
        };
        if first.len() >= MAX_BATCH / 2 {
            return Poll::Ready(Some(Ok(Frame::data(first))));
        }
        // While a chunk lives, hyper cannot use its buffer again, and takes a new one for each token.
        let mut batch = first.to_vec();
        drop(first);
        while let Some(more) = (batch.len() < MAX_BATCH).then(|| self.next_ready(cx)).flatten() {
            batch.extend_from_slice(&more);
        }
        Poll::Ready(Some(Ok(Frame::data(batch.into()))))
    }

    fn is_end_stream(&self) -> bool {
        self.connection.is_none() && self.failure.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
