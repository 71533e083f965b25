//! A reward from a grader's last line. A grader that fails gives no reward, never 0.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, ensure};

use crate::agent;

const TAIL_BYTES: u64 = 64 << 10;

pub fn parse(text: &str) -> anyhow::Result<f64> {
    let number = text.trim().parse().ok().filter(|number: &f64| number.is_finite());
    number.with_context(|| format!("\"{text:.200}\" is not a finite number"))
}

/// The reward that a grader left in a file.
pub fn read(path: &Path) -> anyhow::Result<f64> {
    let reward = || parse(&last_line(File::open(path)?)?);
    reward().with_context(|| {
        format!("{} gives no reward; have the grader write a number there", path.display())
    })
}

fn last_line(mut file: File) -> io::Result<String> {
    let mut tail = Vec::new();
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    file.take(TAIL_BYTES).read_to_end(&mut tail)?;
    let tail = String::from_utf8_lossy(&tail);
    Ok(tail
        .trim_start_matches('\u{feff}')
        .trim_end()
        .lines()
        .next_back()
        .unwrap_or_default()
        .into())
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
    let output = tempfile::tempfile().context("cannot make a file for its output")?;
    let grader = agent::spawn(command.stdin(Stdio::null()).stdout(output.try_clone()?))?;
    let exit = agent::wait(grader, stop).await?;
    if exit.stopped {
        return Ok(None);
    }
    let last = last_line(output)?;
    ensure!(
        exit.code == 0,
        "it ended with status {}, after \"{last:.200}\"; have it print a number and exit with 0",
        exit.code
    );
    parse(&last).map(Some).context("its last line must be the reward")
}
