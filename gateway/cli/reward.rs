//! A reward from a grader's last line. A grader that fails gives no reward, never 0.

use std::process::Stdio;

use anyhow::{Context, ensure};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::agent;

pub fn parse(text: &str) -> anyhow::Result<f64> {
    let number = text.trim().parse().ok().filter(|number: &f64| number.is_finite());
    number.with_context(|| format!("{text:.200} is not a finite number"))
}

/// Runs `script` in a shell, with the session's id and the agent's exit status in its environment.
pub async fn grade(
    script: &str,
    withheld: &[String],
    session: &str,
    agent_exit: u8,
) -> anyhow::Result<f64> {
    let mut command = agent::command(&["sh", "-c", script].map(Into::into), withheld);
    command.env("ROLLWAY_SESSION", session).env("ROLLWAY_AGENT_EXIT", agent_exit.to_string());
    let mut grader = agent::spawn(command.stdin(Stdio::null()).stdout(Stdio::piped()))?;
    let mut lines = BufReader::new(grader.stdout.take().context("it has no output")?).split(b'\n');
    let mut last = None;
    while let Some(line) = lines.next_segment().await? {
        last = Some(line).filter(|line| !line.trim_ascii().is_empty()).or(last);
    }
    let status = grader.wait().await?;
    ensure!(status.success(), "it ended with {status}; have it print a number and exit with 0");
    let last = last.context("it printed nothing; have it print a number as its last line")?;
    parse(&String::from_utf8_lossy(&last)).context("its last line must be the reward")
}
