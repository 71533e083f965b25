//! One kept-alive HTTP connection.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{Method, Request, header};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;

const CALL_TIMEOUT: Duration = Duration::from_secs(120);

/// Where a client calls, and with what key.
#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    /// Goes before each path.
    pub prefix: String,
    pub key: String,
}

impl Endpoint {
    pub fn new(address: SocketAddr, key: &str) -> Self {
        Self { address, prefix: String::new(), key: key.to_owned() }
    }

    pub async fn connect(self) -> Result<Client> {
        let (sender, connection) = http1::handshake(self.dial().await?).await?;
        tokio::spawn(connection);
        Ok(Client { endpoint: self, sender: Sender::Own(sender) })
    }

    /// Calls over `shared`, which the first to join it makes.
    pub async fn join(self, shared: &mut Option<Shared>) -> Result<Client> {
        let sender = match shared {
            Some(sender) => sender,
            None => {
                let (sender, connection) =
                    http2::handshake(TokioExecutor::new(), self.dial().await?).await?;
                tokio::spawn(connection);
                shared.insert(sender)
            }
        };
        Ok(Client { endpoint: self, sender: Sender::Shared(sender.clone()) })
    }

    async fn dial(&self) -> Result<TokioIo<TcpStream>> {
        let stream = TcpStream::connect(self.address).await?;
        stream.set_nodelay(true)?;
        Ok(TokioIo::new(stream))
    }
}

pub type Shared = http2::SendRequest<Full<Bytes>>;

enum Sender {
    Own(http1::SendRequest<Full<Bytes>>),
    Shared(Shared),
}

pub struct Client {
    endpoint: Endpoint,
    sender: Sender,
}

impl Client {
    /// The whole body of a successful reply.
    pub async fn call(&mut self, method: Method, path: &str, body: Bytes) -> Result<String> {
        let Endpoint { address, prefix, key } = &self.endpoint;
        let origin = matches!(self.sender, Sender::Shared(_)).then(|| format!("http://{address}"));
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{prefix}{path}", origin.unwrap_or_default()))
            .header(header::HOST, address.to_string())
            .header(header::AUTHORIZATION, format!("Bearer {key}"))
            .header(header::CONTENT_TYPE, "application/json")
            .body(Full::new(body))?;
        let exchange = async {
            let response = match &mut self.sender {
                Sender::Own(sender) => {
                    sender.ready().await?;
                    sender.send_request(request).await?
                }
                Sender::Shared(sender) => sender.send_request(request).await?,
            };
            let (head, mut body) = response.into_parts();
            let mut bytes = Vec::new();
            while let Some(frame) = body.frame().await {
                bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
            }
            let text = String::from_utf8(bytes)?;
            ensure!(head.status.is_success(), "{}: {text:.500}", head.status);
            Ok(text)
        };
        let reply = tokio::time::timeout(CALL_TIMEOUT, exchange).await;
        reply.unwrap_or_else(|late| Err(late.into())).with_context(|| format!("calling {path}"))
    }
}
