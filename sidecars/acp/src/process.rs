//! An agent's process: its pipes, the last of its output, and its end with all that it started.

use std::collections::VecDeque;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rollway_wire::Error;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::cause;

const KEPT_LINES: usize = 12;
const LINE_BYTES: u64 = 2000;
const GRACE: Duration = Duration::from_secs(3);
/// How long a pipe is read after the process has ended, since a child of its own may hold it open.
pub const LAST_WORDS: Duration = Duration::from_millis(300);

/// Dropping it kills the process's group.
pub struct Process {
    pub child: Child,
    group: Pid,
    logging: JoinHandle<()>,
}

/// The last lines of an agent's stderr.
#[derive(Clone, Default)]
pub struct Output(Arc<Mutex<VecDeque<String>>>);

impl Process {
    pub fn spawn(
        mut command: Command,
        output: Output,
    ) -> Result<(Self, ChildStdin, ChildStdout), Error> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.process_group(0).spawn().map_err(|error| {
            let program = command.as_std().get_program();
            let fix = match program == "npx" {
                true => "install Node.js 22 or later, or the agent itself",
                false => "check that it is installed, and is an executable file",
            };
            let message = format!("cannot start the agent {program:?}: {error}; {fix}");
            Error::bad_gateway(cause::SPAWN_FAILED, message)
        })?;
        let mut parts = || {
            let group = Pid::from_raw(child.id()? as i32)?;
            Some((group, child.stdin.take()?, child.stdout.take()?, child.stderr.take()?))
        };
        let (group, stdin, stdout, stderr) = parts().expect("a new child has a pid and its pipes");
        Ok((Self { child, group, logging: tokio::spawn(output.keep(stderr)) }, stdin, stdout))
    }

    /// Waits a moment for an end that seems to have come, and says how it was.
    pub async fn how_it_ended(&mut self) -> String {
        let ended = timeout(LAST_WORDS, self.child.wait()).await;
        let _ = timeout(LAST_WORDS, &mut self.logging).await;
        match ended {
            Ok(Ok(status)) => format!("ended with {status}"),
            _ => "closed its pipes".into(),
        }
    }

    pub async fn stop(mut self) {
        let _ = kill_process_group(self.group, Signal::TERM);
        let _ = timeout(GRACE, self.child.wait()).await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = kill_process_group(self.group, Signal::KILL);
        self.logging.abort();
    }
}

impl Output {
    async fn keep(self, stderr: ChildStderr) {
        let (mut stderr, mut line) = (BufReader::new(stderr), Vec::new());
        while let Ok(1..) = (&mut stderr).take(LINE_BYTES).read_until(b'\n', &mut line).await {
            let text = String::from_utf8_lossy(&line).replace(char::is_control, "");
            line.clear();
            if !text.trim().is_empty() {
                tracing::info!("agent: {text}");
                let mut kept = self.0.lock();
                kept.push_back(text);
                let excess = kept.len().saturating_sub(KEPT_LINES);
                kept.drain(..excess);
            }
        }
    }

    /// An error that ends with this output.
    pub fn error(&self, cause: &'static str, mut message: String) -> Error {
        let lines = self.0.lock();
        if !lines.is_empty() {
            message.push_str(". Its last output:");
            message.extend(lines.iter().flat_map(|line| ["\n  ", line]));
        }
        Error::bad_gateway(cause, message)
    }
}
