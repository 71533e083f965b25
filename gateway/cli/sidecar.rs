//! `rollway sidecar`: a built-in sidecar as a plain HTTP server.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::anyhow;
use futures_util::TryFutureExt;
use http::{HeaderValue, Method};
use rollway_wire::{Api, Error, Hop, Request, Response, aside, body};
use serde_json::json;

use super::acp;
use super::flags::word;
use super::process::{Signals, print_line};
use super::replay::ReplayFlags;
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
    #[command(after_help = "Example:\n  rollway sidecar mock --script script.toml --port 8000")]
    Mock {
        /// The pause before each token
        #[arg(long, value_name = "MS", default_value_t = 0)]
        token_gap_ms: u64,
        /// A file of rules that say what to answer
        #[arg(long, value_name = "FILE")]
        script: Option<PathBuf>,
    },
    /// Answers from a snapshot, which `rollway trace --view calls` wrote
    #[command(after_help = "Example:\n  rollway sidecar replay --from calls.jsonl --port 8000")]
    Replay {
        /// The snapshot
        #[arg(long = "from", value_name = "FILE")]
        replay: PathBuf,
        #[command(flatten)]
        flags: ReplayFlags,
        /// The URL that takes the live calls of a fork
        #[arg(long, value_name = "URL", requires = "fork_after")]
        next: Option<String>,
    },
    /// A local coding agent, over the Agent Client Protocol, as a model
    Acp(acp::SidecarFlags),
    /// Lets any of the three APIs reach an upstream that speaks one
    #[command(
        after_help = "Example:\n  rollway sidecar translate --speaks chat --next http://127.0.0.1:8000 --port 8001"
    )]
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
    async fn make(self) -> anyhow::Result<(Hop, Option<&'static str>)> {
        Ok(match self {
            Self::Mock { token_gap_ms, script } => {
                let config = rollway_mock::Config { token_gap_ms, script, tokens: None };
                (rollway_mock::new(config)?, Some("mock"))
            }
            Self::Replay { replay, flags, next } => {
                let next = next.as_deref().map(upstream).transpose()?.map(declaring_live);
                (rollway_replay::new(flags.config(&replay), next)?, Some("replay"))
            }
            Self::Acp(flags) => (flags.start().await?, None),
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

/// Keeps the live calls of a fork from being marked as replayed.
fn declaring_live(hop: Hop) -> Hop {
    Hop::from_fn(move |request| {
        hop.send(request).map_ok(|mut response| {
            response.headers_mut().entry(headers::MODE).or_insert(HeaderValue::from_static("live"));
            response
        })
    })
}

pub async fn main(args: Args) -> anyhow::Result<ExitCode> {
    let mut signals = Signals::new()?;
    let (hop, mode) = signals.interrupt(args.kind.make()).await?;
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
    if let Some(mode) = mode {
        response.headers_mut().entry(headers::MODE).or_insert(HeaderValue::from_static(mode));
    }
    Ok(response)
}
