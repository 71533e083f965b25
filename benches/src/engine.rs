//! The mock engine. It reads a request to its end, parses none of it, and plays a prepared reply.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use memchr::{memchr, memmem};
use serde_json::json;
use tokio::net::TcpSocket;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use crate::api::MODEL;
use crate::replies::Replies;
use crate::workload::Shape;

type Body = UnsyncBoxBody<Bytes, Infallible>;

/// Serves on a thread of its own until it is dropped.
pub struct Engine {
    pub address: SocketAddr,
    player: Arc<Player>,
    _stop: oneshot::Sender<()>,
}

struct Player {
    shape: Shape,
    replies: Arc<Replies>,
    calls: AtomicUsize,
    /// Each stream holds a clone while it plays.
    playing: Arc<()>,
    most_at_once: AtomicUsize,
}

impl Engine {
    pub fn start(shape: Shape, replies: Arc<Replies>) -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let address = socket.local_addr()?;
        let player = Arc::new(Player {
            shape,
            replies,
            calls: 0.into(),
            playing: Arc::default(),
            most_at_once: 0.into(),
        });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _context = runtime.enter();
            socket.listen(1024)?
        };
        let serving = player.clone();
        runtime.spawn(async move {
            loop {
                let (stream, _) = listener.accept().await.expect("the engine accepts");
                stream.set_nodelay(true).expect("a TCP socket has this option");
                let player = serving.clone();
                let service = service_fn(move |request| player.clone().answer(request));
                // Without vectored writes, all the events that are due leave in one write.
                let connection = http1::Builder::new()
                    .writev(false)
                    .serve_connection(TokioIo::new(stream), service);
                tokio::spawn(connection);
            }
        });
        let (stop, stopped) = oneshot::channel();
        std::thread::spawn(move || runtime.block_on(stopped));
        Ok(Self { address, player, _stop: stop })
    }

    pub fn most_streams_at_once(&self) -> usize {
        self.player.most_at_once.load(Ordering::Relaxed)
    }

    /// How many replies it has played.
    pub fn calls(&self) -> usize {
        self.player.calls.load(Ordering::Relaxed)
    }
}

impl Player {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?;
        let json = Response::builder().header(header::CONTENT_TYPE, "application/json");
        let whole = |bytes: Bytes| Full::new(bytes).boxed_unsync();
        let response = match head.uri.path() {
            "/v1/chat/completions" | "/v1/completions" => {
                let call = self.calls.fetch_add(1, Ordering::Relaxed);
                let mut reply = self.replies.bodies[call % self.replies.bodies.len()].clone();
                if head.uri.path() == "/v1/completions" {
                    reply[0] = echo_prompt(&reply[0], &body.to_bytes()).context("no prompt ids")?;
                }
                if self.shape.streamed {
                    let events = self.stream(reply);
                    Response::builder()
                        .header(header::CONTENT_TYPE, "text/event-stream")
                        .body(events)
                } else {
                    json.body(whole(reply.remove(0)))
                }
            }
            "/v1/traces" => Response::builder().body(whole(Bytes::new())),
            "/health" => json.body(whole("{}".into())),
            "/v1/models" => {
                let model = json!({
                    "id": MODEL, "object": "model", "owned_by": "vllm", "max_model_len": 1 << 20,
                });
                json.body(whole(json!({"object": "list", "data": [model]}).to_string().into()))
            }
            _ => json.status(StatusCode::NOT_FOUND).body(whole(r#"{"detail":"Not Found"}"#.into())),
        };
        Ok(response?)
    }

    /// One HTTP chunk for each event. Only those that carry a token are paced.
    fn stream(&self, reply: Vec<Bytes>) -> Body {
        let Shape { token_gap, reply_tokens, .. } = self.shape;
        let (start, playing) = (Instant::now(), self.playing.clone());
        self.most_at_once.fetch_max(Arc::strong_count(&playing) - 1, Ordering::Relaxed);
        let events = stream::iter(reply).enumerate().inspect(move |_| _ = &playing);
        let frames = events.then(move |(position, event)| async move {
            if !token_gap.is_zero() && (1..=reply_tokens).contains(&position) {
                sleep_until(start + token_gap * position as u32).await;
            }
            Ok(Frame::data(event))
        });
        StreamBody::new(frames).boxed_unsync()
    }
}

/// vLLM repeats the prompt's ids in its first event, and a gateway has to read past them.
fn echo_prompt(event: &[u8], request: &[u8]) -> Option<Bytes> {
    let value_at = |json: &[u8], key: &[u8]| Some(memmem::find(json, key)? + key.len());
    let ids = &request[value_at(request, b"\"prompt\":")?..];
    let (before, after) = event.split_at(value_at(event, b"\"prompt_token_ids\":")?);
    Some([before, &ids[..=memchr(b']', ids)?], after.strip_prefix(b"null")?].concat().into())
}
