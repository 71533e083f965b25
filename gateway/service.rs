//! A gateway with its two listeners, in charge of a data folder: `rollway serve`, as a library.

use std::fs::{File, TryLockError};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use tokio::time::{sleep, timeout};

use crate::config::Config;
use crate::control::token;
use crate::gateway::Gateway;
use crate::net::{Address, Listener, Place, Server};
use crate::os;
use crate::secret::Secret;

/// Locked by `serve`, and holds its control address.
const CLAIM_FILE: &str = "serve.lock";
const MAX_THREADS: usize = 16;
/// For ten thousand streams and more. Each holds two: its agent and its upstream.
const WANTED_FILES: u64 = 32_768;
/// Below this, a training run of the usual size could run out.
const FEW_FILES: u64 = 8192;
/// For cancelled calls to tell their agents, and for control requests to end.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// The flags of `rollway serve`, with the same defaults.
#[derive(clap::Args)]
#[non_exhaustive]
pub struct Options {
    /// Where tunnels and agents call: HOST:PORT or unix:PATH. Port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value_t = Options::default().listen)]
    pub listen: Address,
    /// Where the control API is
    #[arg(long, value_name = "ADDR", default_value_t = Options::default().control)]
    pub control: Address,
    /// The `url` that sessions get. Its host is allowed
    #[arg(long, value_name = "URL")]
    pub advertise: Option<String>,
    /// A host name to answer for, beyond those that the addresses imply. `*` turns the check off
    #[arg(long, value_name = "NAME")]
    pub allow_host: Vec<String>,
    /// Speak TLS on both addresses, with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// How long calls under way get to end at a stop
    #[arg(long, value_name = "SECONDS", default_value_t = Options::default().drain_timeout)]
    pub drain_timeout: u32,
    /// The `rollway` program, which stands between the gateway and each process that it supervises.
    /// By default it is looked for on `PATH`, and only if the config has such a sidecar.
    #[arg(skip)]
    pub program: PathBuf,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            listen: Address::loopback(7420),
            control: Address::loopback(7421),
            advertise: None,
            allow_host: Vec::new(),
            tls_cert: None,
            tls_key: None,
            drain_timeout: 60,
            program: "rollway".into(),
        }
    }
}

/// A running gateway. Dropping it ends its calls and sidecars at once, and loses no recorded call.
pub struct Service {
    gateway: Gateway,
    agents: Server,
    control: Server,
    url: String,
    control_url: String,
    token: Secret,
    drain_timeout: Duration,
    _claim: File,
}

impl Service {
    /// Opens the store in `data`, starts the config's sidecars, and listens.
    ///
    /// Calls get threads of their own, and the control API runs on the caller's Tokio runtime. It
    /// raises the process's limit on open files, and hides its memory from the user's others.
    pub async fn start(config: Config, data: &Path, options: &Options) -> anyhow::Result<Self> {
        os::hide_memory();
        let mut claim = claim(data)?;
        let agents_at = options.bind("--listen", &options.listen).await?;
        let control_at = options.bind("--control", &options.control).await?;
        raise_file_limit();
        let gateway = Gateway::start(config, data, &options.program).await?;
        gateway.take_charge()?;

        let (url, control_url, token) =
            (agents_at.url(), control_at.url(), token::find_or_make(data)?);
        claim.write_all(control_url.as_bytes())?;
        let session_url =
            options.advertise.as_deref().map_or(&*url, |url| url.trim_end_matches('/'));
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let (agents, control) = (Server::with_threads(threads)?, Server::on_this_runtime());
        let api = gateway.control(Some(session_url.into()), agents.draining());
        control.serve(control_at, api.door(Some(token.clone())));
        gateway.serve_agents(&agents, agents_at).await;
        let drain_timeout = Duration::from_secs(options.drain_timeout.into());
        Ok(Self { gateway, agents, control, url, control_url, token, drain_timeout, _claim: claim })
    }

    /// Where tunnels and agents on this machine call.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Where the control API is.
    pub fn control_url(&self) -> &str {
        &self.control_url
    }

    /// What the control API takes as `Authorization: Bearer`.
    pub fn admin_token(&self) -> &str {
        self.token.expose()
    }

    /// Takes no new calls, and waits for those under way until the drain's timeout or `hurry`. Then
    /// it ends the sidecars, syncs the store and flushes the export. Open sessions stay open.
    pub async fn stop(self, hurry: impl Future) -> anyhow::Result<()> {
        let Self { gateway, agents, control, drain_timeout, .. } = self;
        gateway.hurry_export();
        // The control API stays up meanwhile, so that the last sessions can be finished and pulled.
        tokio::select! {
            () = agents.drain() => {}
            () = sleep(drain_timeout) => {}
            _ = hurry => {}
        }
        gateway.cancel_calls();
        let _ = timeout(LAST_WORDS, async { tokio::join!(agents.drain(), control.drain()) }).await;
        gateway.stop().await
    }
}

impl Options {
    async fn bind(&self, flag: &'static str, address: &Address) -> anyhow::Result<Listener> {
        let advertised =
            self.advertise.as_deref().map(Address::of_url).transpose().context("--advertise")?;
        let mut listener = Listener::bind(address).await.context(flag)?;
        if let Some((Address(Place::Tcp(host, _)), _)) = advertised {
            listener.allow_host(&host.to_string())?;
        }
        self.allow_host.iter().try_for_each(|name| listener.allow_host(name))?;
        ensure!(
            self.tls_cert.is_some() == self.tls_key.is_some(),
            "TLS needs both a certificate and its key"
        );
        if let (Some(certificate), Some(key), Place::Tcp(..)) =
            (&self.tls_cert, &self.tls_key, &address.0)
        {
            listener.use_tls(certificate, key).context("check --tls-cert and --tls-key")?;
        }
        Ok(listener)
    }
}

fn raise_file_limit() {
    let files = os::raise_file_limit();
    let message = format!(
        "{files} files can be open, enough for about {} calls at once; for more, raise `ulimit -Hn`",
        files / 2
    );
    match files {
        ..FEW_FILES => tracing::warn!("only {message}"),
        FEW_FILES..WANTED_FILES => tracing::info!("{message}"),
        _ => {}
    }
}

/// The control address of the `serve` that is using this folder, if one is.
pub(crate) fn control_url(data: &Path) -> Option<String> {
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
