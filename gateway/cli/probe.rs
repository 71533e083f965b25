//! `rollway probe`: a readiness check for an image with no shell or curl.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use http_body_util::{BodyExt, Limited};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rollway_wire::{Reply, Response, body};
use serde_json::Value;
use tokio::time::{Instant, timeout};

use crate::net::Door;
use crate::tunnel::Dialer;

const PATH: &str = "/readyz";
const PATIENCE: Duration = Duration::from_secs(3);
const MAX_ANSWER_BYTES: usize = 4096;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rollway probe http://127.0.0.1:7400
  rollway probe unix:control.sock")]
pub struct Args {
    /// A gateway's control address, or that of a `tunnel` or `run` with no agent
    url: String,
    /// A private certificate authority to trust, as PEM
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

pub async fn main(Args { url, ca_file }: Args) -> anyhow::Result<ExitCode> {
    let dialer = Dialer::new(&url, ca_file.as_deref())?;
    let asked = timeout(PATIENCE, ask(&dialer)).await.context("it does not answer; check its log");
    asked.flatten().with_context(|| format!("{} is not ready", dialer.address()))?;
    Ok(ExitCode::SUCCESS)
}

/// Over HTTP/2 with the tunnel's own types, which adds no second client to the tunnel's build.
async fn ask(dialer: &Dialer) -> anyhow::Result<()> {
    let io = TokioIo::new(dialer.dial(Instant::now()).await?);
    let (mut sender, connection) = http2::handshake(TokioExecutor::new(), io).await?;
    tokio::spawn(connection);
    let request = http::Request::get(dialer.origin() + PATH).body(tonic::body::Body::empty())?;
    let (head, answer) = sender.send_request(request).await?.into_parts();
    let answer = Limited::new(answer, MAX_ANSWER_BYTES).collect().await.unwrap_or_default();
    let answer: Value = serde_json::from_slice(&answer.to_bytes()).unwrap_or_default();
    ensure!(
        head.headers.get("x-rollway-error").is_none_or(|cause| cause != "wrong_key"),
        "that is the gateway's address for agents; give its control address"
    );
    let reason = answer["error"]["message"]
        .as_str()
        .unwrap_or("it is not rollway that answers; check the port");
    ensure!(head.status.is_success() && answer["ok"] == true, "{reason} ({})", head.status);
    Ok(())
}

/// Answers the probe before `door`, so that it is no call of the session.
pub fn answering(door: Door) -> Door {
    Door::from_fn(move |request| {
        if request.method() == http::Method::GET && request.uri().path() == PATH {
            let ready = Response::new(body::full(r#"{"ok":true}"#));
            return Box::pin(std::future::ready(Ok(ready))) as Reply;
        }
        door.send(request)
    })
}
