//! `rollway tunnel`: the sandbox's side.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use rollway_wire::Hop;
use serde_json::json;
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio::time::timeout;

use super::probe;
use super::process::Signals;
use crate::agent::{self, Access, Exit};
use crate::net::host::Host;
use crate::net::{Address, Door, Io, Listener, Place, Server};
use crate::os;
use crate::secret::Secret;
use crate::tunnel::{Client, Dialer, agent_door};

/// With an agent, which is told the port, any free one will do.
const PORT_WITHOUT_AGENT: u16 = 7400;
const DRAIN: Duration = Duration::from_secs(25);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  ROLLWAY_SESSION_KEY=$KEY rollway tunnel --gateway http://10.0.0.2:7420 -- python agent.py
  rollway tunnel --gateway http://10.0.0.2:7420 --key-file session.key")]
pub struct Args {
    /// The gateway: http://HOST:PORT, https://HOST:PORT or unix:PATH
    #[arg(long, value_name = "URL", required_unless_present = "stdio", conflicts_with = "stdio")]
    gateway: Option<String>,
    /// Speak to `rollway attach` over stdin and stdout. The agent's output goes to stderr
    #[arg(long)]
    stdio: bool,
    /// A file that holds the session key, in place of ROLLWAY_SESSION_KEY
    #[arg(long, value_name = "FILE", conflicts_with = "stdio")]
    key_file: Option<PathBuf>,
    /// A private certificate authority to trust, as PEM
    #[arg(long, value_name = "FILE", conflicts_with = "stdio")]
    ca_file: Option<PathBuf>,
    #[command(flatten)]
    side: AgentSide,
}

/// Where an agent calls, and the agent if we start it.
#[derive(clap::Args)]
pub struct AgentSide {
    /// Where the agent calls [default: 127.0.0.1:7400, or any free port for an AGENT]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Address>,
    /// A host name to answer for, beyond those that the address implies
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// The agent to start. `{url}` becomes the tunnel's URL
    #[arg(last = true, value_name = "AGENT")]
    pub agent: Vec<OsString>,
}

pub async fn main(args: Args) -> anyhow::Result<ExitCode> {
    let mut signals = Signals::new()?;
    let listener = args.side.bind().await?;
    let exit = if let Some(url) = &args.gateway {
        os::hide_memory();
        let key = match &args.key_file {
            Some(file) => Secret::from_file(file)?,
            None => Secret::from_env("ROLLWAY_SESSION_KEY")
                .context("there is no session key; set ROLLWAY_SESSION_KEY, or give --key-file")?,
        };
        let client = signals
            .interrupt(Client::connect(Dialer::new(url, args.ca_file.as_deref())?, &key))
            .await?;
        args.side.serve(listener, Hop::shared(client), &[], false, signals.next()).await?
    } else {
        let (client, connection) = Client::over(standard_streams()?).await?;
        let stop = async {
            tokio::select! {
                () = signals.next() => {}
                _ = connection => tracing::warn!("the link to `rollway attach` has closed or broken"),
            }
        };
        if !args.side.agent.is_empty() {
            client.report(None).await?;
        }
        let exit = args.side.serve(listener, Hop::shared(client.clone()), &[], true, stop).await?;
        if let Some(Exit { code, stopped: false }) = exit {
            client.report(Some(code)).await?;
        }
        exit
    };
    Ok(exit.map_or(ExitCode::SUCCESS, |exit| exit.code.into()))
}

impl AgentSide {
    pub async fn bind(&self) -> anyhow::Result<Listener> {
        let usual = Address::loopback(if self.agent.is_empty() { PORT_WITHOUT_AGENT } else { 0 });
        agent::check_settings(&self.agent)?;
        let on_socket = matches!(self.listen, Some(Address(Place::Unix(_))));
        ensure!(
            !on_socket || self.agent.is_empty(),
            "an agent's SDK cannot call a unix socket; give --listen HOST:PORT"
        );
        if let Some(Address(Place::Tcp(host, _))) = &self.listen
            && self.agent.is_empty()
            && (!host.is_loopback() || matches!(host, Host::Ip(ip) if ip.is_unspecified()))
        {
            tracing::warn!(
                "whoever can reach {host} can call in this session, with any key; listen on \
                 loopback, or use `rollway serve`, which checks keys"
            );
        }
        let mut listener = Listener::bind(self.listen.as_ref().unwrap_or(&usual)).await?;
        self.allow_host.iter().try_for_each(|name| listener.allow_host(name))?;
        Ok(listener)
    }

    /// Serves until the agent ends, or with no agent until `stop`. `withheld` names key variables.
    pub async fn serve(
        &self,
        listener: Listener,
        gateway: Door,
        withheld: &[String],
        stdio_is_taken: bool,
        stop: impl Future,
    ) -> anyhow::Result<Option<Exit>> {
        if self.agent.is_empty() {
            let (server, url) = (Server::on_this_runtime(), listener.url());
            server.serve(listener, probe::answering(agent_door(gateway, None)));
            let mut out: Box<dyn Write> =
                if stdio_is_taken { Box::new(io::stderr()) } else { Box::new(io::stdout()) };
            writeln!(out, "{}", json!({"url": url}))?;
            stop.await;
            let _ = timeout(DRAIN, server.drain()).await;
            return Ok(None);
        }
        let (_server, access) = Self::admit(listener, gateway);
        let mut command: Command = agent::agent_command(&self.agent, withheld, &access);
        if stdio_is_taken {
            command.stdin(Stdio::null()).stdout(io::stderr());
        }
        Ok(Some(agent::wait(agent::spawn(&mut command)?, stop).await?))
    }

    /// Serves the one agent that is given the access.
    pub fn admit(listener: Listener, gateway: Door) -> (Server, Access) {
        let access = Access { url: listener.url(), placeholder: agent::new_placeholder() };
        let server = Server::on_this_runtime();
        server.serve(listener, agent_door(gateway, Some(access.placeholder.clone())));
        (server, access)
    }
}

/// Stdin and stdout as one connection, with no thread behind either.
fn standard_streams() -> anyhow::Result<impl Io> {
    ensure!(
        !io::stdin().is_terminal() && !io::stdout().is_terminal(),
        "--stdio needs pipes, not a terminal; start it through `rollway attach`, and without -t"
    );
    let unblocked = |fd: BorrowedFd| -> io::Result<OwnedFd> {
        rustix::io::ioctl_fionbio(fd, true)?;
        fd.try_clone_to_owned()
    };
    let joined = || -> io::Result<_> {
        let input = pipe::Receiver::from_owned_fd_unchecked(unblocked(io::stdin().as_fd())?)?;
        Ok(tokio::io::join(
            input,
            pipe::Sender::from_owned_fd_unchecked(unblocked(io::stdout().as_fd())?)?,
        ))
    };
    joined().context(
        "--stdio needs pipes; start it through `rollway attach`, with -i for docker or kubectl",
    )
}
