//! `rollway sidecar`: a built-in sidecar as a plain HTTP server.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::anyhow;
use http::{HeaderValue, Method};
use rollway_wire::{Api, Error, Hop, Request, Response, aside, body};
use serde_json::json;

use super::flags::word;
use super::process::{Signals, print_line};
use crate::config::{EgressConfig, UpstreamConfig};
use crate::egress::{Policy, Upstream};
use crate::net::{Address, Door, Listener, Server, encoding, headers};

const DRAIN: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  rollway sidecar mock --port 8000")]
pub struct Args {
    #[command(subcommand)]
    kind: Kind,
    /// Where to listen: a port, HOST:PORT or unix:PATH
    #[arg(
        long,
        visible_alias = "port",
        value_name = "ADDR",
        default_value = "127.0.0.1:0",
        global = true
    )]
    listen: Address,
    /// A host name to answer for, beyond those that the address implies
    #[arg(long, value_name = "NAME", global = true)]
    allow_host: Vec<String>,
}

#[derive(clap::Subcommand)]
enum Kind {
    /// A model that needs no key, GPU or network
    Mock {
        /// The pause before each token
        #[arg(long, value_name = "MS", default_value_t = 0)]
        token_gap_ms: u64,
    },
    /// Lets any of the three APIs reach an upstream that speaks one
    Translate {
        /// The API of the next hop: chat, messages or responses
        #[arg(long, value_name = "API", value_parser = word::<Api>)]
        speaks: Api,
        /// The next hop's URL
        #[arg(long, value_name = "URL")]
        next: String,
    },
}

impl Kind {
    /// The hop, and its mode if it is not a live one.
    fn make(self) -> anyhow::Result<(Hop, Option<&'static str>)> {
        Ok(match self {
            Self::Mock { token_gap_ms } => (
                rollway_mock::new(rollway_mock::Config { token_gap_ms, tokens: None })?,
                Some("mock"),
            ),
            Self::Translate { speaks, next } => {
                let config = rollway_translate::Config {
                    speaks,
                    engine: rollway_translate::Engine::at(&next),
                };
                (rollway_translate::new(config, upstream(&next)?), None)
            }
        })
    }
}

fn upstream(url: &str) -> anyhow::Result<Hop> {
    let endpoint = url.parse().map_err(|error| anyhow!("--next: {error}"))?;
    let config = UpstreamConfig { retries: Some(0), ..UpstreamConfig::at(endpoint) };
    Ok(Hop::shared(Upstream::new("next", config, true, Policy::new(&EgressConfig::default())?)?))
}

pub async fn main(args: Args) -> anyhow::Result<ExitCode> {
    let mut signals = Signals::new()?;
    let (hop, mode) = args.kind.make()?;
    let mut listener = Listener::bind(&args.listen).await?;
    args.allow_host.iter().try_for_each(|name| listener.allow_host(name))?;
    let (server, url) = (Server::on_this_runtime(), listener.url());
    server.serve(listener, Door::from_fn(move |request| answer(hop.clone(), mode, request)));
    print_line(json!({"url": url}))?;
    signals.next().await;
    let _ = tokio::time::timeout(DRAIN, server.drain()).await;
    Ok(ExitCode::SUCCESS)
}

async fn answer(
    hop: Hop,
    mode: Option<&'static str>,
    request: Request<body::Body>,
) -> Result<Response, Error> {
    if request.method() == Method::GET && request.uri().path() == "/health" {
        return Ok(aside::json_response("{}"));
    }
    let mut response = hop.send(encoding::whole_request(request).await?).await?;
    response.headers_mut().extend(mode.map(|mode| (headers::MODE, HeaderValue::from_static(mode))));
    Ok(response)
}
