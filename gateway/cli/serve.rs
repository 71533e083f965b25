//! `rollway serve`: the gateway, until SIGTERM.

use std::fs::{File, TryLockError};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::flags::GatewayFlags;
use super::process::{Signals, print_line};
use crate::control::token;
use crate::net::{Address, Listener, Place, Server};
use crate::{Gateway, os};

/// Locked by `serve`, and holds its control address.
const CLAIM_FILE: &str = "serve.lock";
const MAX_THREADS: usize = 16;
/// A streaming session holds two: its agent and its upstream.
const WANTED_FILES: u64 = 32_768;
/// For cancelled calls to tell their agents, and for control requests to end.
const LAST_WORDS: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  rollway serve --upstream https://api.openai.com/v1 --key-env OPENAI_API_KEY"
)]
pub struct Args {
    /// Where tunnels and agents call: HOST:PORT or unix:PATH. Port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7420")]
    listen: Address,
    /// Where the control API is
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7421")]
    control: Address,
    /// The `url` that sessions get. Its host is allowed
    #[arg(long, value_name = "URL")]
    advertise: Option<String>,
    /// A host name to answer for, beyond those that the addresses imply. `*` turns the check off
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// Speak TLS on both addresses, with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// How long calls under way get to end after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    drain_timeout: u32,
    #[command(flatten)]
    gateway: GatewayFlags,
}

pub async fn main(args: Args) -> anyhow::Result<ExitCode> {
    let mut signals = Signals::new()?;
    let (config, data) = (args.gateway.config()?, args.gateway.data.folder()?);
    let mut claimed = claim(&data)?;
    let agents = args.bind(&args.listen).await.context("--listen")?;
    let control = args.bind(&args.control).await.context("--control")?;
    let files = os::raise_file_limit();
    if files < WANTED_FILES {
        tracing::warn!(
            "only {files} files can be open, enough for about {} calls at once; raise `ulimit -Hn`",
            files / 2
        );
    }
    let gateway = signals.interrupt(Gateway::start(config, &data, &os::own_program()?)).await?;
    gateway.take_charge()?;

    let ready = json!({"listen": agents.url(), "control": control.url()});
    claimed.write_all(control.url().as_bytes())?;
    let session_url =
        args.advertise.as_deref().map_or(agents.url(), |url| url.trim_end_matches('/').into());
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let (agent_server, control_server) =
        (Server::with_threads(threads)?, Server::on_this_runtime());
    let control_api = gateway.control(Some(session_url), agent_server.draining());
    control_server.serve(control, control_api.door(Some(token::find_or_make(&data)?)));
    gateway.serve_agents(&agent_server, agents).await;
    tracing::info!("`rollway view --data {data:?}` opens the viewer");
    print_line(ready)?;

    signals.next().await;
    gateway.hurry_export();
    // The control API stays up meanwhile, so that the last sessions can be finished and pulled.
    tokio::select! {
        () = agent_server.drain() => {}
        () = sleep(Duration::from_secs(args.drain_timeout.into())) => {}
        () = signals.next() => {}
    }
    gateway.cancel_calls();
    let _ =
        timeout(LAST_WORDS, async { tokio::join!(agent_server.drain(), control_server.drain()) })
            .await;
    gateway.stop().await?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    async fn bind(&self, address: &Address) -> anyhow::Result<Listener> {
        let advertised =
            self.advertise.as_deref().map(Address::of_url).transpose().context("--advertise")?;
        let mut listener = Listener::bind(address).await?;
        if let Some((Address(Place::Tcp(host, _)), _)) = advertised {
            listener.allow_host(&host.to_string())?;
        }
        self.allow_host.iter().try_for_each(|name| listener.allow_host(name))?;
        if let (Some(certificate), Some(key), Place::Tcp(..)) =
            (&self.tls_cert, &self.tls_key, &address.0)
        {
            listener.use_tls(certificate, key)?;
        }
        Ok(listener)
    }
}

/// The control address of the `serve` that is using this folder, if one is.
pub fn control_url(data: &Path) -> Option<String> {
    let (mut claim, mut url) = (File::open(data.join(CLAIM_FILE)).ok()?, String::new());
    claim.try_lock_shared().err()?;
    claim.read_to_string(&mut url).ok().filter(|&len| len > 0).map(|_| url)
}

fn claim(data: &Path) -> anyhow::Result<File> {
    drop(rollway_rollout::Store::open(data)?);
    let path = data.join(CLAIM_FILE);
    let lock = File::options()
        .append(true)
        .create(true)
        .open(&path)
        .with_context(|| format!("cannot write {}", path.display()))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => anyhow!(
            "another `rollway serve` is already using {}; stop it, or give another --data folder",
            data.display()
        ),
        TryLockError::Error(error) => anyhow!("cannot lock {}: {error}", path.display()),
    })?;
    lock.set_len(0)?;
    Ok(lock)
}
