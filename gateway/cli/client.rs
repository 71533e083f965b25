//! The commands' client of the control API: of a running gateway, or of a store in this process.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use http::{HeaderValue, Method, header};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rollway_wire::{Body, Error, Request, Response, body};
use serde_json::Value;
use tokio::time::Instant;

use super::flags::DataFlag;
use crate::control::{Control, JSON_LINES, token};
use crate::net::{Door, boxed, reply_cut, root_cause};
use crate::tunnel::Dialer;

const USUAL_CONTROL: &str = "http://127.0.0.1:7421";

#[derive(clap::Args)]
pub struct ConnectFlags {
    /// A running gateway's control address, such as http://127.0.0.1:7421
    #[arg(long, value_name = "URL", global = true)]
    pub connect: Option<String>,
    /// A private certificate authority to trust for it, as PEM
    #[arg(long, value_name = "FILE", global = true)]
    pub ca_file: Option<PathBuf>,
}

impl ConnectFlags {
    /// The gateway that is named, or else the one that is using the data folder, if one is.
    pub fn any_gateway(&self, data: &DataFlag) -> anyhow::Result<Option<Client>> {
        let folder = data.folder()?;
        let has_token = std::env::var_os(token::VARIABLE).is_some();
        let usual = (!data.is_given() && has_token).then(|| USUAL_CONTROL.into());
        let url = self.connect.clone().or_else(|| crate::service::control_url(&folder)).or(usual);
        url.map(|url| Client::remote(&url, self.ca_file.as_deref(), &folder, Duration::ZERO))
            .transpose()
    }

    pub fn gateway(&self, data: &DataFlag) -> anyhow::Result<Client> {
        let folder = data.folder()?;
        self.any_gateway(data)?.with_context(|| {
            format!(
                "no `rollway serve` is using {}; start one, or give --connect",
                folder.display()
            )
        })
    }
}

pub struct Client {
    door: Door,
    patience: Duration,
}

/// Makes any text one segment of a path, or one value of a query.
pub fn escaped(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}

/// `?a=1&b=2` for the parameters that have a value.
pub fn query(parameters: &[(&str, Option<&str>)]) -> String {
    let given = parameters
        .iter()
        .filter_map(|(name, value)| Some(format!("{name}={}", escaped((*value)?))));
    format!("?{}", given.collect::<Vec<_>>().join("&"))
}

impl Client {
    /// For up to `patience`, a request is repeated for a gateway that is restarting.
    pub fn remote(
        url: &str,
        ca_file: Option<&Path>,
        data: &Path,
        patience: Duration,
    ) -> anyhow::Result<Self> {
        crate::os::hide_memory();
        let dialer = Dialer::new(url, ca_file).context("--connect")?.http1_only();
        let shared = Arc::new((dialer, token::find(data)?.header("Bearer ")?));
        let door = Door::from_fn(move |request| {
            let shared = shared.clone();
            async move {
                let (dialer, token) = &*shared;
                send(dialer, token, request).await.map_err(|error| {
                    let message = format!(
                        "cannot reach the gateway's control API at {}: {}; check that `rollway serve` runs, and --connect",
                        dialer.address(),
                        root_cause(&*error)
                    );
                    Error::bad_gateway("gateway_unreachable", message)
                })
            }
        });
        Ok(Self { door, patience })
    }

    #[must_use]
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    pub fn local(control: Control) -> Self {
        Self { door: control.door(None), patience: Duration::ZERO }
    }

    pub fn of_folder(data: &Path) -> anyhow::Result<Self> {
        Ok(Self::local(Control::of_folder(data)?))
    }

    /// Any status is an answer.
    pub async fn ask(&self, method: Method, path: &str, json: &Value) -> anyhow::Result<Response> {
        let json = if json.is_null() { String::new() } else { json.to_string() };
        let mut failing_since = None;
        loop {
            let request = http::Request::builder()
                .method(&method)
                .uri(path)
                .header(header::ACCEPT, JSON_LINES);
            match self.door.send(request.body(body::full(json.clone()))?).await {
                Err(_)
                    if failing_since.get_or_insert_with(Instant::now).elapsed() < self.patience =>
                {
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
                answer => return Ok(answer?),
            }
        }
    }

    pub async fn get(&self, path: &str) -> anyhow::Result<Response> {
        succeeded(self.ask(Method::GET, path, &Value::Null).await?).await
    }

    pub async fn json(&self, method: Method, path: &str, json: &Value) -> anyhow::Result<Value> {
        json_of(succeeded(self.ask(method, path, json).await?).await?).await
    }
}

pub async fn json_of(response: Response) -> anyhow::Result<Value> {
    let status = response.status();
    serde_json::from_slice(&body::collect(response.into_body()).await?).map_err(|_| {
        anyhow!("the answer ({status}) is not from rollway's control API; check --connect")
    })
}

pub async fn succeeded(response: Response) -> anyhow::Result<Response> {
    if response.status().is_success() {
        return Ok(response);
    }
    let from_agents_port =
        response.headers().get("x-rollway-error").is_some_and(|cause| cause == "wrong_key");
    anyhow::ensure!(
        !from_agents_port,
        "that is the gateway's address for agents; give --connect its control address"
    );
    let refusal = json_of(response).await?;
    Err(anyhow!("{}", refusal["error"]["message"].as_str().unwrap_or("the gateway refused")))
}

async fn send(
    dialer: &Dialer,
    token: &HeaderValue,
    mut request: Request<Body>,
) -> anyhow::Result<Response> {
    let origin: http::Uri = dialer.origin().parse()?;
    request
        .headers_mut()
        .insert(header::HOST, origin.authority().context("no host")?.as_str().parse()?);
    request.headers_mut().insert(header::AUTHORIZATION, token.clone());
    let io = TokioIo::new(dialer.dial(Instant::now()).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(io).await?;
    tokio::spawn(connection);
    Ok(sender.send_request(request).await?.map(|body| boxed(body, reply_cut)))
}
