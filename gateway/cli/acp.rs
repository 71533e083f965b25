//! Agents that speak ACP: `rollway sidecar acp` serves one as a model, and `rollway run --acp`
//! gives one a task.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use rollway_acp::{Agent, Client, MAX_SESSIONS, Permissions, Session, Stop, Update};
use rollway_wire::Hop;
use serde_json::{Value, json};
use tokio::process::Command;

use super::flags::word;
use super::inert;
use super::process::Signals;
use super::rollout::Rollout;
use super::tunnel::AgentSide;
use crate::agent::{self, Access, Exit};
use crate::net::Listener;
use crate::{os, supervisor};

/// As a shell reports a child that SIGTERM ended.
const STOPPED: u8 = 143;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  rollway sidecar acp --agent claude --port 8000")]
pub struct SidecarFlags {
    /// The agent: claude, codex or gemini
    #[arg(long, value_name = "NAME", value_parser = word::<Agent>)]
    #[arg(required_unless_present = "command", conflicts_with = "command")]
    agent: Option<Agent>,
    /// The answer when the agent asks to run a tool: deny or allow
    #[arg(long, value_name = "ANSWER", value_parser = word::<Permissions>, default_value = "deny")]
    permissions: Permissions,
    /// The most sessions in one process of the agent
    #[arg(long, value_name = "N", default_value_t = MAX_SESSIONS)]
    max_sessions: NonZeroU16,
    /// The limit on a turn
    #[arg(long, value_name = "SECONDS", default_value_t = 3600.0)]
    timeout_s: f64,
    /// Where the agent works
    #[arg(long, value_name = "DIR", default_value = ".")]
    cwd: PathBuf,
    /// A variable for the agent, which otherwise gets only PATH, HOME and the locale
    #[arg(long, value_name = "NAME")]
    pass_env: Vec<String>,
    /// Another program that speaks ACP, in place of --agent
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl SidecarFlags {
    pub async fn start(self) -> anyhow::Result<Hop> {
        let Self { agent, permissions, max_sessions, timeout_s, cwd, pass_env, command } = self;
        let folder = cwd.canonicalize().ok().filter(|folder| folder.is_dir());
        let folder = folder.with_context(|| format!("cwd: {} is not a folder", cwd.display()))?;
        let prompt_timeout = Duration::try_from_secs_f64(timeout_s).context("--timeout-s")?;
        let words = agent.map_or(command, Agent::command);
        let command = Box::new(move || {
            let mut command = Command::new(&words[0]);
            command.args(&words[1..]).env_clear().envs(supervisor::inherited(&pass_env));
            os::die_with_parent(command.as_std_mut());
            command
        });
        let config =
            rollway_acp::Config { command, folder, permissions, max_sessions, prompt_timeout };
        Ok(rollway_acp::new(config).await?)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "An agent over ACP")]
pub struct RunFlags {
    /// Give --prompt to an agent that speaks ACP: claude, codex, or with no name, AGENT
    #[arg(long, value_name = "NAME", value_parser = word::<Agent>, requires = "prompt")]
    acp: Option<Option<Agent>>,
    /// The agent's task
    #[arg(long, value_name = "TEXT", requires = "acp", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// The answer when the agent asks to run a tool: deny or allow [default: deny]
    #[arg(long, value_name = "ANSWER", value_parser = word::<Permissions>, requires = "acp")]
    permissions: Option<Permissions>,
}

pub struct Task {
    agent: Option<Agent>,
    prompt: String,
    permissions: Permissions,
}

impl RunFlags {
    /// None without `--acp`. Makes the named agent the one that `side` starts.
    pub fn task(self, side: &mut AgentSide) -> anyhow::Result<Option<Task>> {
        let Some((agent, prompt)) = self.acp.zip(self.prompt) else { return Ok(None) };
        ensure!(
            agent != Some(Agent::Gemini),
            "Gemini CLI calls its model in Google's own API, which rollway does not serve, so its \
             rollout would go unrecorded; use --acp claude or --acp codex"
        );
        if side.agent.is_empty() {
            side.agent =
                agent.context("name the agent: --acp claude, or --acp -- COMMAND")?.command();
        }
        Ok(Some(Task { agent, prompt, permissions: self.permissions.unwrap_or_default() }))
    }
}

impl Task {
    pub async fn run(
        self,
        side: &AgentSide,
        listener: Listener,
        rollout: &Rollout,
        signals: &mut Signals,
    ) -> anyhow::Result<Exit> {
        let (_server, access) = AgentSide::admit(listener, rollout.door.clone());
        let mut command = agent::agent_command(&side.agent, &rollout.withheld, &access);
        let meta = point_at(self.agent, &access, &mut command);
        let mut started = None;
        // An agent that never got its task is an error, and is not graded.
        let work = async {
            let client = started.insert(Client::start(command, self.permissions).await?);
            let session = client.new_session(&std::env::current_dir()?, meta).await?;
            let turn =
                self.take_turn(&session).await.inspect_err(|error| tracing::error!("{error:#}"));
            Ok(Exit { code: turn.is_err().into(), stopped: false })
        };
        let exit = tokio::select! {
            exit = work => exit,
            () = signals.next() => Ok(Exit { code: STOPPED, stopped: true }),
        };
        if let Some(client) = started {
            client.stop().await;
        }
        exit
    }

    /// The agent's words go to stdout, and what it does to the log.
    async fn take_turn(&self, session: &Session) -> anyhow::Result<()> {
        let mut turn =
            session.prompt(vec![json!({"type": "text", "text": self.prompt})], Duration::MAX);
        let (mut out, mut line_is_open) = (io::stdout(), false);
        loop {
            let update = turn.next().await;
            if !matches!(update, Ok(Update::Text(_))) && std::mem::take(&mut line_is_open) {
                writeln!(out)?;
            }
            match update? {
                Update::Text(text) => {
                    line_is_open = !text.to_str().ends_with('\n');
                    let text = text.to_str();
                    let text = if out.is_terminal() { inert::prose(&text).into() } else { text };
                    write!(out, "{text}").and_then(|()| out.flush())?;
                }
                Update::Thinking(_) => {}
                Update::Tool(title) => tracing::info!("the agent calls {title:?}"),
                Update::Denied(title) => {
                    tracing::warn!("the agent is denied {title:?}; see --permissions");
                }
                Update::Stop(Stop::EndTurn) => return Ok(()),
                Update::Stop(other) => bail!("the agent stopped early, with {}", json!(other)),
            }
        }
    }
}

/// Sets what an agent needs beyond the SDKs' variables, and gives its session's `_meta`.
fn point_at(agent: Option<Agent>, access: &Access, command: &mut Command) -> Option<Value> {
    // An unnamed agent gets both, since it may be one of these under another name.
    if agent != Some(Agent::Claude) {
        let provider = json!({
            "name": "rollway",
            "base_url": format!("{}/v1", access.url),
            "env_key": "OPENAI_API_KEY",
            "wire_api": "responses",
        });
        let config = json!({"model_provider": "rollway", "model_providers": {"rollway": provider}});
        command.env("MODEL_PROVIDER", "rollway").env("CODEX_CONFIG", config.to_string());
    }
    (agent != Some(Agent::Codex))
        .then(|| json!({"claudeCode": {"options": {"settings": agent::claude_settings(access)}}}))
}
