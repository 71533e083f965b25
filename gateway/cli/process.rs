//! What every command needs of its process: a runtime, a log, signals and a line on stdout.

use std::io::{self, Write};

use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::Level;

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
        io::stderr().write_all(&secret::redact(line, Text::Diagnostic)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// SIGTERM and SIGINT. From when this is made, they no longer end the process by themselves.
pub struct Signals([Signal; 2]);

impl Signals {
    pub fn new() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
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
    writeln!(io::stdout(), "{line}")
}
