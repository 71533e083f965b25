//! One start of a sidecar: a free port, a clean environment, and a health check that is its own.

use std::ffi::OsString;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::StreamExt;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::process::Command;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_process_stream::{Item, ProcessChunkStream};

use super::{NextDoor, Output, warden};
use crate::config::{ProcessConfig, UpstreamConfig};
use crate::egress::{Key, Policy, Upstream};
use crate::secret::Secret;
use crate::wait::Backoff;
use crate::{agent, os};

const HOST: &str = "127.0.0.1";
const PORT_TRIES: usize = 5;
const GRACE: Duration = Duration::from_secs(5);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Launch {
    pub name: String,
    pub config: ProcessConfig,
    pub program: PathBuf,
    pub next: Option<NextDoor>,
    /// `{key}`: sent with each call, so that the sidecar can refuse every other caller.
    pub key: Option<Secret>,
    pub output: Output,
}

/// Dropping it closes the warden's socket, which kills the sidecar and all under it.
pub(super) struct Process {
    sidecar: Pid,
    warden: Pid,
    reports: Lines<BufReader<UnixStream>>,
    reading: JoinHandle<()>,
}

impl Launch {
    /// Starts the process, on another port if something else takes the first, until it is healthy.
    pub async fn start(&self) -> anyhow::Result<(Process, Arc<Upstream>)> {
        for _ in 0..PORT_TRIES {
            let [port, spare_port] = free_ports()?;
            let config = UpstreamConfig {
                key: self.key.as_ref().map(Key::fixed).transpose()?,
                ..UpstreamConfig::for_process(format!("http://{HOST}:{port}"), &self.config)
            };
            let upstream = Upstream::new(&self.name, config, self.next.is_none(), Policy::local())?;
            let mut process = self.spawn(port, spare_port).await?;
            let (warden, limit) = (process.warden, self.config.startup_timeout_s.0);
            let failure = tokio::select! {
                exit = process.exited() => Some(exit),
                healthy = timeout(limit, self.until_healthy(&upstream, port, warden)) => healthy.is_err().then(|| {
                    format!(
                        "it did not become healthy within {limit:?}; check that it listens on \
                         {{port}}, and its health_path, or raise startup_timeout_s"
                    )
                }),
            };
            let said_in_use = || {
                self.output
                    .lines()
                    .last()
                    .is_some_and(|line| line.contains("ddress already in use"))
            };
            let lost_port =
                os::port_held_by_stranger(port, warden) || failure.is_some() && said_in_use();
            match failure {
                _ if lost_port => {}
                Some(failure) => bail!(failure),
                None => return Ok((process, upstream)),
            }
        }
        bail!(
            "its port was taken {PORT_TRIES} times; check that it listens on {{port}} itself, and for one that a container engine serves, use `url`"
        )
    }

    /// Also ends when a stranger answers, since waiting longer would not help.
    async fn until_healthy(&self, upstream: &Upstream, port: u16, warden: Pid) {
        let mut backoff = Backoff::new(Duration::from_millis(4), Duration::from_millis(250));
        while tokio::net::TcpStream::connect((HOST, port)).await.is_err() {
            sleep(backoff.next_wait()).await;
        }
        let Some(path) = &self.config.health_path else { return };
        let probe =
            http::Request::get(path.0.clone()).body(bytes::Bytes::new()).expect("a valid path");
        while !os::port_held_by_stranger(port, warden) {
            if let Ok(Ok(answer)) = timeout(PROBE_TIMEOUT, upstream.send(&probe)).await
                && answer.status().is_success()
            {
                return;
            }
            sleep(backoff.next_wait()).await;
        }
    }

    async fn spawn(&self, port: u16, spare_port: u16) -> anyhow::Result<Process> {
        let fill = |text: &String| {
            let next = self.next.as_ref().map_or("", NextDoor::url);
            let text = text.replace("{url}", "http://{host}:{port}").replace("{host}", HOST);
            text.replace("{port}", &port.to_string())
                .replace("{spare_port}", &spare_port.to_string())
                .replace("{key}", self.key.as_ref().map_or("", Secret::expose))
                .replace("{next}", next)
        };
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let mut command = Command::new(&self.program);
        // Its own name and group keep it alive when rollway is killed by either.
        command.arg0("warden").process_group(0).arg(warden::SUBCOMMAND).arg("--");
        command.args(self.config.built_in.map(|_| &self.program));
        command.args(self.config.command.iter().map(fill)).current_dir(&self.config.folder);
        command
            .env_clear()
            .envs(inherited(&self.config.pass_env))
            .envs(self.config.env.iter().map(|(name, value)| (name, fill(value))));
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = agent::spawn(&mut command)?;
        drop(command);

        let warden =
            child.id().and_then(|pid| Pid::from_raw(pid as i32)).context("it has no pid")?;
        let output = self.output.clone();
        let reading = tokio::spawn(ProcessChunkStream::from(child).for_each(move |item| {
            if let Item::Stdout(bytes) | Item::Stderr(bytes) = item {
                output.push(&bytes);
            }
            std::future::ready(())
        }));
        ours.set_nonblocking(true)?;
        let mut reports = BufReader::new(UnixStream::from_std(ours)?).lines();
        let first = reports.next_line().await?.context("its warden ended at once")?;
        let sidecar = first.parse().ok().and_then(Pid::from_raw).context(first)?;
        Ok(Process { sidecar, warden, reports, reading })
    }
}

/// Both are held at once, so they differ.
fn free_ports() -> std::io::Result<[u16; 2]> {
    let (first, second) = (TcpListener::bind((HOST, 0))?, TcpListener::bind((HOST, 0))?);
    Ok([first.local_addr()?.port(), second.local_addr()?.port()])
}

/// The variables of this process that a sidecar gets.
pub fn inherited(pass_env: &[String]) -> impl Iterator<Item = (OsString, OsString)> {
    std::env::vars_os().filter(|(name, _)| {
        let name = name.to_str().unwrap_or_default();
        matches!(name, "PATH" | "HOME" | "LANG" | "LANGUAGE")
            || name.starts_with("LC_")
            || pass_env.iter().any(|passed| passed == name)
    })
}

impl Process {
    pub fn pid(&self) -> u32 {
        self.sidecar.as_raw_nonzero().get().unsigned_abs()
    }

    /// Waits for its end and for the last of its output, and says how it ended.
    pub async fn exited(&mut self) -> String {
        let report = self.reports.next_line().await.ok().flatten();
        if report.is_none() {
            let _ = kill_process_group(self.sidecar, Signal::KILL);
        }
        if !self.reading.is_finished() {
            let _ = timeout(Duration::from_secs(1), &mut self.reading).await;
        }
        report.unwrap_or_else(|| "its warden was killed".into())
    }

    pub async fn stop(mut self) {
        let _ = self.reports.get_mut().write_all(b"\n").await;
        if timeout(GRACE, self.exited()).await.is_err() {
            let _ = self.reports.get_mut().get_mut().shutdown().await;
            let _ = timeout(GRACE, self.exited()).await;
        }
    }
}
