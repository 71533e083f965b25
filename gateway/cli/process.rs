//! What every command needs of its process: a runtime, a log, signals and a line on stdout.

use std::io::{self, IsTerminal, Write};

use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::Level;

use super::inert;
use crate::secret::{self, Secret, Text};

pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    // Reading them has them masked, also in a command that has no use for them.
    for name in ["ROLLWAY_ADMIN_TOKEN", "ROLLWAY_SESSION_KEY"] {
        Secret::from_env(name);
    }
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(Box::pin(work))
}

/// `ROLLWAY_LOG` sets the level. Libraries stay out of the log: at some levels they print headers.
pub fn log_to_stderr() {
    use tracing_subscriber::filter::Targets;
    use tracing_subscriber::prelude::*;

    let level = std::env::var("ROLLWAY_LOG").ok().and_then(|level| level.parse().ok());
    let ours = Targets::new().with_target("rollway", level.unwrap_or(Level::INFO));
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(|| RedactedStderr);
    let _ = tracing_subscriber::registry()
        .with(lines.log_internal_errors(false).with_filter(ours))
        .try_init();
}

/// Gets each log line in one write.
struct RedactedStderr;

impl Write for RedactedStderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let clean = secret::redact(line, Text::Diagnostic);
        let shown = inert::message(&String::from_utf8_lossy(&clean)) + "\n";
        io::stderr().write_all(shown.as_bytes()).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// SIGTERM, SIGINT and SIGHUP. From when this is made, they no longer end the process by themselves.
pub struct Signals(Vec<Signal>);

impl Signals {
    pub fn new() -> io::Result<Self> {
        // Under `nohup` a hang-up must stay ignored.
        let hangup = Some(SignalKind::hangup()).filter(|_| !crate::os::may_ignore_hangup());
        let kinds = [SignalKind::terminate(), SignalKind::interrupt()].into_iter().chain(hangup);
        kinds.map(signal).collect::<Result<_, _>>().map(Self)
    }

    pub async fn next(&mut self) {
        futures_util::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv())))
            .await;
    }

    /// Runs `work`, and gives it up at a signal.
    pub async fn interrupt<T>(
        &mut self,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        tokio::select! {
            done = work => done,
            () = self.next() => anyhow::bail!("stopped by a signal"),
        }
    }
}

pub fn print_line(line: impl std::fmt::Display) -> io::Result<()> {
    if io::stdout().is_terminal() {
        return writeln!(io::stdout(), "{}", inert::message(&line.to_string()));
    }
    writeln!(io::stdout(), "{line}")
}
