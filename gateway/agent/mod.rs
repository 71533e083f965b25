//! Starts an agent, or any other child that must hold no secret, and sees it to its end.

mod known;

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::anyhow;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};
use tokio::time::timeout;

pub use self::known::{check_settings, claude_settings};
use crate::os;
use crate::secret::{self, Text};

const GRACE: Duration = Duration::from_secs(10);
const LOOPBACK: &str = "127.0.0.1,localhost,::1";
/// Withheld whether or not this process has read them.
const KEY_VARIABLES: [&str; 13] = [
    "ROLLWAY_ADMIN_TOKEN",
    "ROLLWAY_SESSION_KEY",
    "OPENAI_API_KEY",
    "OPENROUTER_API_KEY",
    "CODEX_API_KEY",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "HF_TOKEN",
    "OTEL_EXPORTER_OTLP_HEADERS",
    "OTEL_EXPORTER_OTLP_TRACES_HEADERS",
    "OTEL_EXPORTER_OTLP_METRICS_HEADERS",
    "OTEL_EXPORTER_OTLP_LOGS_HEADERS",
];

/// What an agent is told in place of a real endpoint and key.
pub struct Access {
    pub url: String,
    pub placeholder: String,
}

pub fn new_placeholder() -> String {
    format!("sk-rollway-placeholder-{}", secret::random_hex::<16>())
}

/// The variables that are `named`, and those that hold a copy of a secret. A proxy's is not one:
/// an agent keeps it, less the login.
pub fn secret_variables(mut named: Vec<String>) -> Vec<String> {
    let copies = std::env::vars_os().filter(|(name, value)| holds_secret(value) && !is_proxy(name));
    named.extend(copies.filter_map(|(name, _)| name.into_string().ok()));
    named.sort();
    named.dedup();
    named
}

fn is_proxy(name: &OsStr) -> bool {
    name.as_bytes().to_ascii_lowercase().ends_with(b"_proxy")
}

fn holds_secret(value: &OsStr) -> bool {
    *secret::redact(value.as_bytes(), Text::Content) != *value.as_bytes()
}

/// A command with this process's environment, less every secret and the variables in `withheld`.
pub fn command(words: &[OsString], withheld: &[String]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).kill_on_drop(true);
    os::die_with_parent(command.as_std_mut());
    for (name, value) in std::env::vars_os() {
        let login = value.to_str().filter(|_| is_proxy(&name)).and_then(|url| url.rsplit_once('@'));
        if let Some((before, host)) = login {
            let scheme = before.find("://").map_or("", |at| &before[..at + "://".len()]);
            command.env(name, format!("{scheme}{host}"));
        } else if holds_secret(&value) {
            command.env_remove(name);
        }
    }
    for name in withheld.iter().map(String::as_str).chain(KEY_VARIABLES) {
        command.env_remove(name);
    }
    command
}

/// The command for an agent that makes its model calls at `access`.
pub fn agent_command(words: &[OsString], withheld: &[String], access: &Access) -> Command {
    let Access { url, placeholder } = access;
    let fill =
        |word: &OsString| word.to_str().map_or(word.clone(), |w| w.replace("{url}", url).into());
    let words = known::arguments(words.iter().map(fill).collect(), access);
    let mut command = command(&words, withheld);
    for name in known::CLAUDE_DETOURS {
        command.env_remove(name);
    }
    let v1 = format!("{url}/v1");
    command.envs([
        ("ROLLWAY_URL", url),
        ("OPENAI_BASE_URL", &v1),
        ("OPENAI_API_BASE", &v1),
        ("OPENAI_API_KEY", placeholder),
        ("ANTHROPIC_BASE_URL", url),
        ("ANTHROPIC_API_KEY", placeholder),
    ]);
    let listed = ["NO_PROXY", "no_proxy"].into_iter().filter_map(|name| std::env::var(name).ok());
    let mut hosts: Vec<_> = listed.filter(|hosts| !hosts.is_empty()).collect();
    hosts.dedup();
    // Many clients take `*` only when it stands alone.
    if hosts != ["*"] {
        hosts.push(LOOPBACK.into());
    }
    command.env("NO_PROXY", hosts.join(",")).env("no_proxy", hosts.join(","));
    command
}

pub fn spawn(command: &mut Command) -> anyhow::Result<Child> {
    command.spawn().map_err(|error| cannot_start(command.as_std().get_program(), &error))
}

pub fn cannot_start(program: &OsStr, error: &io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::NotFound if program.as_bytes().contains(&b' ') => anyhow!(
            "cannot start {program:?}: no such program; give it and its arguments as separate words"
        ),
        io::ErrorKind::NotFound => {
            anyhow!("cannot start {program:?}: no such program; install it, or give its full path")
        }
        _ => anyhow!("cannot start {program:?}: {error}; check that it is an executable file"),
    }
}

/// How a child ended.
pub struct Exit {
    /// As a shell reports it: 128 plus the signal, for one that was killed.
    pub code: u8,
    /// Whether we ended it.
    pub stopped: bool,
}

/// Waits for the child. When `stop` comes first, asks it and its own children to end.
pub async fn wait(mut child: Child, stop: impl Future) -> io::Result<Exit> {
    let mut stop = std::pin::pin!(stop);
    tokio::select! {
        _ = &mut stop => {}
        status = child.wait() => {
            // A signal to the whole group, such as Ctrl-C, can end the child before we see it.
            let code = code_of(status?);
            let doubt = Duration::from_millis(if code == 0 { 1 } else { 200 });
            return Ok(Exit { code, stopped: timeout(doubt, stop).await.is_ok() });
        }
    }
    let pid = child.id().and_then(|pid| Pid::from_raw(pid as i32));
    let below = pid.map(os::descendants).unwrap_or_default();
    for &pid in pid.iter().chain(&below) {
        let _ = kill_process(pid, Signal::TERM);
    }
    if timeout(GRACE, child.wait()).await.is_err() {
        below.iter().for_each(|&pid| _ = kill_process(pid, Signal::KILL));
        child.kill().await?;
    }
    Ok(Exit { code: code_of(child.wait().await?), stopped: true })
}

fn code_of(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}
