//! The sandbox's end of the tunnel: a door that carries each call to the gateway.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use futures_util::{StreamExt, future};
use http::{HeaderValue, StatusCode, header};
use hyper::body::Incoming;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rollway_wire::{Body, Error, Handler, Reply, Request, Response, body};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::proto::agent_report::Event;
use super::proto::attachment_client::AttachmentClient;
use super::proto::tunnel_client::TunnelClient;
use super::proto::{AgentReport, RequestFrame, RequestOpen, Starting};
use super::{Dialer, frames};
use crate::net::{Io, h2, reply_cut, root_cause};
use crate::secret::Secret;

/// How long a call waits for a gateway that is restarting.
const RECONNECT: Duration = Duration::from_secs(120);
/// How long a tunnel waits at its start, when a wrong address is the likelier cause.
const FIRST_CONNECT: Duration = Duration::from_secs(3);

type Rpc = http::Request<tonic::body::Body>;
type Sender = SendRequest<tonic::body::Body>;

pub struct Client {
    /// None over stdio, which cannot be opened again.
    dialer: Option<Dialer>,
    origin: http::Uri,
    key: Option<HeaderValue>,
    sender: Mutex<Sender>,
}

impl Client {
    /// Connects, and proves that the gateway accepts the key.
    pub async fn connect(dialer: Dialer, key: &Secret) -> anyhow::Result<Arc<Self>> {
        let address = dialer.address().clone();
        let client = Arc::new(Self {
            sender: dial(&dialer, Instant::now() + FIRST_CONNECT).await?.into(),
            origin: dialer.origin().parse()?,
            key: Some(key.header("Bearer ")?),
            dialer: Some(dialer),
        });
        let probe = http::Request::head("/").body(body::full(""))?;
        let answer = client.clone().handle(probe).await.with_context(|| {
            format!(
                "{address} does not answer as a rollway gateway; give its --listen address, not \
                 its control address, under a host name that it allows"
            )
        })?;
        if answer.status() == StatusCode::UNAUTHORIZED {
            bail!(
                "the gateway at {address} refuses the session key: it is wrong, or its session has \
                 ended; get one from `rollway session new`"
            );
        }
        Ok(client)
    }

    /// Speaks over a pipe. The task ends when the other side closes it.
    pub async fn over(io: impl Io + 'static) -> anyhow::Result<(Arc<Self>, JoinHandle<()>)> {
        let (sender, connection) = handshake(Box::new(io)).await?;
        let origin = http::Uri::from_static("http://localhost");
        Ok((Arc::new(Self { dialer: None, origin, key: None, sender: sender.into() }), connection))
    }

    /// Tells `attach` that the agent is about to start, or the status that it has exited with.
    pub async fn report(&self, exit: Option<u8>) -> anyhow::Result<()> {
        let event = exit.map_or(Event::Starting(Starting {}), |code| Event::Exited(code.into()));
        let channel = tower::service_fn(|rpc| self.send(rpc));
        let mut attachment = AttachmentClient::with_origin(channel, self.origin.clone());
        attachment.report(AgentReport { event: Some(event) }).await.map(drop).map_err(|_| {
            anyhow!("`rollway attach` does not answer; keep stdin open (-i), and print nothing else on stdout")
        })
    }

    /// Sends an RPC. One that a closing connection hands back unsent goes on a new connection.
    async fn send(&self, mut rpc: Rpc) -> Result<http::Response<Incoming>, Error> {
        let deadline = Instant::now() + RECONNECT;
        loop {
            let mut current = self.sender.lock().await;
            if let Some(dialer) = self.dialer.as_ref().filter(|_| current.is_closed()) {
                *current = dial(dialer, deadline).await?;
            }
            let sent = current.try_send_request(rpc);
            drop(current);
            let mut failure = match sent.await {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            let may_redial = self.dialer.is_some() && Instant::now() < deadline;
            let unsent = failure.take_message().filter(|_| may_redial);
            rpc = unsent.ok_or_else(|| unreachable(root_cause(failure.error())))?;
        }
    }

    async fn forward(&self, request: Request<Body>) -> Result<Response, Error> {
        let (head, body) = request.into_parts();
        let open = RequestOpen {
            method: head.method.to_string(),
            path: head.uri.path_and_query().map_or("", |path| path.as_str()).into(),
            headers: frames::to_proto(&head.headers),
        };
        // With no end frame, the gateway knows that the request broke off.
        let sent =
            frames::send::<RequestFrame>(open, body).filter_map(|frame| future::ready(frame.ok()));
        let mut call = tonic::Request::new(sent);
        if let Some(key) = &self.key {
            let headers = http::HeaderMap::from_iter([(header::AUTHORIZATION, key.clone())]);
            *call.metadata_mut() = tonic::metadata::MetadataMap::from_headers(headers);
        }
        let channel = tower::service_fn(|rpc| self.send(rpc));
        let mut tunnel = TunnelClient::with_origin(channel, self.origin.clone());
        let received =
            async { frames::receive(tunnel.forward(call).await?.into_inner(), reply_cut).await };
        let (open, body) = received.await.map_err(|status| {
            unreachable(format!("the tunnel to the gateway broke: {}", status.message()))
        })?;

        let mut response = Response::new(body);
        let status = u16::try_from(open.status).ok().and_then(|status| status.try_into().ok());
        (*response.status_mut(), *response.headers_mut()) = (status
            .zip(frames::from_proto(open.headers)))
        .ok_or_else(|| reply_cut("its status or headers are not valid".into()))?;
        Ok(response)
    }
}

impl Handler<Body> for Client {
    fn handle(self: Arc<Self>, request: Request<Body>) -> Reply {
        Box::pin(async move { self.forward(request).await })
    }
}

async fn dial(dialer: &Dialer, deadline: Instant) -> Result<Sender, Error> {
    let connected = async { handshake(dialer.dial(deadline).await?).await }.await;
    connected.map(|(sender, _)| sender).map_err(|error| {
        unreachable(format!(
            "cannot reach the gateway at {}: {}; check that `rollway serve` runs and listens there",
            dialer.address(),
            root_cause(&*error),
        ))
    })
}

async fn handshake(io: Box<dyn Io>) -> anyhow::Result<(Sender, JoinHandle<()>)> {
    let (sender, connection) = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .initial_stream_window_size(h2::STREAM_WINDOW)
        .initial_connection_window_size(h2::CONNECTION_WINDOW)
        .max_frame_size(h2::MAX_FRAME)
        .keep_alive_interval(h2::PING_INTERVAL)
        .keep_alive_timeout(h2::PING_TIMEOUT)
        .handshake(TokioIo::new(io))
        .await?;
    Ok((sender, tokio::spawn(async { drop(connection.await) })))
}

fn unreachable(message: String) -> Error {
    Error::bad_gateway("gateway_unreachable", message).retryable()
}
