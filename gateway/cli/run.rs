//! `rollway run` and `rollway attach`: one rollout, with the agent here or in a sandbox.

use std::ffi::OsString;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, bail};

use super::acp;
use super::process::Signals;
use super::rollout::{Ending, Flags, Rollout};
use super::tunnel::AgentSide;
use crate::agent::{self, Exit};
use crate::net::Server;
use crate::tunnel::{Attached, Sandbox};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  rollway run --upstream http://127.0.0.1:8000 --reward ./grade.sh -- python agent.py"
)]
pub struct RunArgs {
    #[command(flatten)]
    side: AgentSide,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    acp: acp::RunFlags,
}

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  rollway attach --config gw.toml -- docker exec -i box rollway tunnel --stdio -- python agent.py"
)]
pub struct AttachArgs {
    /// A command that enters the sandbox, and ends in `rollway tunnel --stdio -- AGENT…`
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(mut args: RunArgs) -> anyhow::Result<ExitCode> {
    let task = args.acp.task(&mut args.side)?;
    let listener = args.side.bind().await?;
    roll(args.flags, !args.side.agent.is_empty(), async |rollout, signals| {
        if let Some(task) = task {
            return task.run(&args.side, listener, rollout, signals).await.map(Some);
        }
        args.side
            .serve(listener, rollout.door.clone(), &rollout.withheld, false, signals.next())
            .await
    })
    .await
}

pub async fn attach(args: AttachArgs) -> anyhow::Result<ExitCode> {
    roll(args.flags, true, async |rollout, signals| {
        through_stdio(&args.command, rollout, signals).await.map(Some)
    })
    .await
}

async fn roll(
    flags: Flags,
    has_agent: bool,
    agent: impl AsyncFnOnce(&Rollout, &mut Signals) -> anyhow::Result<Option<Exit>>,
) -> anyhow::Result<ExitCode> {
    let mut signals = Signals::new()?;
    let rollout = signals.interrupt(flags.start(has_agent)).await?;
    let ending = match agent(&rollout, &mut signals).await {
        Ok(exit) => exit.map_or(Ending::Served, Ending::Exited),
        Err(error) => Ending::Failed(error),
    };
    let code = rollout.finish(ending, &mut signals).await;
    rollout.stop().await?;
    code
}

/// Runs a command, and is the gateway of the tunnel at the other end of its stdin and stdout.
pub async fn through_stdio(
    words: &[OsString],
    rollout: &Rollout,
    signals: &mut Signals,
) -> anyhow::Result<Exit> {
    let mut command = agent::command(words, &rollout.withheld);
    let mut child = agent::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
    let (output, input) = child.stdout.take().zip(child.stdin.take()).context("it has no pipes")?;

    let attached = Attached::default();
    let door = attached.door(rollout.door.clone()).await;
    let mut serving = tokio::spawn(Server::serve_pipe(tokio::io::join(output, input), door));
    // Closing the pipes ends the tunnel, where a signal may not reach through `docker exec`.
    let closer = serving.abort_handle();
    let stop = async {
        signals.next().await;
        closer.abort();
    };
    let exit = agent::wait(child, stop).await?;
    let _ = tokio::time::timeout(Duration::from_secs(1), &mut serving).await;
    serving.abort();
    let ended = format!("{:?} ended with status {}", words[0], exit.code);
    match attached.sandbox() {
        Sandbox::AgentExited(code) if !exit.stopped => Ok(Exit { code, ..exit }),
        Sandbox::Silent if !exit.stopped => bail!(
            "{ended} and never opened a tunnel; it must end in `rollway tunnel --stdio`, keep \
             stdin open (-i), use no terminal (no -t), and print nothing else on stdout"
        ),
        Sandbox::AgentStarting if !exit.stopped => bail!(
            "{ended} before its agent had run to an end, so the rollout is not graded; see its \
             output above"
        ),
        _ => Ok(exit),
    }
}
