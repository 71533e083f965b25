//! A reward from a grader's last line. A grader that fails gives no reward, never 0.

use std::io::{Read, Seek, SeekFrom};
use std::process::Stdio;

use anyhow::{Context, ensure};

use crate::agent;

const TAIL_BYTES: u64 = 64 << 10;

pub fn parse(text: &str) -> anyhow::Result<f64> {
    let number = text.trim().parse().ok().filter(|number: &f64| number.is_finite());
    number.with_context(|| format!("\"{text:.200}\" is not a finite number"))
}

/// Runs `script` in a shell, with the session's id and the agent's exit status in its environment.
/// None if `stop` came first.
pub async fn grade(
    script: &str,
    withheld: &[String],
    session: &str,
    agent_exit: u8,
    stop: impl Future,
) -> anyhow::Result<Option<f64>> {
    let mut command = agent::command(&["sh", "-c", script].map(Into::into), withheld);
    command.env("ROLLWAY_SESSION", session).env("ROLLWAY_AGENT_EXIT", agent_exit.to_string());
    // A file and not a pipe, which a server that the grader leaves running would hold open.
    let mut output = tempfile::tempfile().context("cannot make a file for its output")?;
    let grader = agent::spawn(command.stdin(Stdio::null()).stdout(output.try_clone()?))?;
    let exit = agent::wait(grader, stop).await?;
    if exit.stopped {
        return Ok(None);
    }
    let mut tail = Vec::new();
    output.seek(SeekFrom::Start(output.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    output.take(TAIL_BYTES).read_to_end(&mut tail)?;
    let tail = String::from_utf8_lossy(&tail);
    let last = tail.trim_end().lines().next_back().unwrap_or_default();
    ensure!(
        exit.code == 0,
        "it ended with status {}, after \"{last:.200}\"; have it print a number and exit with 0",
        exit.code
    );
    parse(last).map(Some).context("its last line must be the reward")
}
