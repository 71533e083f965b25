//! One session from its start to its reward, on a gateway of its own or on a running one.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use http::{HeaderValue, Method, StatusCode, header};
use rollway_rollout::NewSession;
use rollway_wire::Hop;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::client::{Client, ConnectFlags, escaped, json_of, succeeded};
use super::flags::GatewayFlags;
use super::process::Signals;
use super::reward;
use super::session::SessionFlags;
use super::show::{self, Source};
use crate::agent::Exit;
use crate::config::Config;
use crate::control::token;
use crate::gateway::Gateway;
use crate::net::{Address, Door, Listener, Server};
use crate::secret::Secret;
use crate::sessions::Live;
use crate::{os, tunnel};

const OWN_QUEUE: &str = "runs";
/// A finished rollout is worth a long wait for a gateway that is restarting.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("remote").arg("connect").conflicts_with_all(["config", "Shorthand", "replay", "control"])))]
pub struct Flags {
    /// The session's id. One that is still open is resumed [default: a random one]
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    #[command(flatten)]
    settings: SessionFlags,
    /// A shell command to run after the agent. Its last line is the reward
    #[arg(long, value_name = "CMD")]
    reward: Option<String>,
    /// Close the session after the agent, for the caller to grade and finish
    #[arg(long, conflicts_with = "reward", requires_all = ["connect", "session"])]
    no_finish: bool,
    /// Serve the control API here too
    #[arg(long, value_name = "ADDR")]
    control: Option<Address>,
    #[command(flatten)]
    remote: ConnectFlags,
    #[command(flatten)]
    gateway: GatewayFlags,
}

pub struct Rollout {
    pub id: String,
    /// Takes the agent's calls, and adds the session's key.
    pub door: Door,
    /// The variables that hold keys.
    pub withheld: Vec<String>,
    pub client: Client,
    resumes: u64,
    reward: Option<String>,
    /// None when no summary is wanted.
    source: Option<Source>,
    no_finish: bool,
    own: Option<Own>,
}

struct Own {
    gateway: Gateway,
    control: Server,
    /// Keeps other processes from taking the session, or expiring it.
    _held: Option<Arc<Live>>,
}

/// How the agent's part of a rollout ended.
pub enum Ending {
    Exited(Exit),
    /// There was no agent of ours, and serving was stopped.
    Served,
    /// The agent did not start, or its sandbox went from under it.
    Failed(anyhow::Error),
}

impl Flags {
    pub async fn start(self, has_agent: bool) -> anyhow::Result<Rollout> {
        let data = self.gateway.data.folder()?;
        let asked = self.settings.into_request(self.session);
        let rollout = match &self.remote.connect {
            Some(url) => Rollout::remote(url, self.remote.ca_file.as_deref(), &data, asked).await,
            None => {
                let may_have_ended = !has_agent && self.control.is_some();
                let config = self.gateway.config()?;
                Rollout::own(config, &data, asked, self.control, may_have_ended).await
            }
        };
        let ConnectFlags { connect, ca_file } = self.remote;
        let data = self.gateway.data.is_given().then_some(data);
        // A caller that ends the session reports on it too, and its gateway may not outlive it.
        let source = (!self.no_finish).then_some(Source { connect, ca_file, data });
        Ok(Rollout { reward: self.reward, no_finish: self.no_finish, source, ..rollout? })
    }
}

impl Rollout {
    /// With `may_have_ended`, a session that takes no more calls is served all the same: a pod's
    /// sidecar that restarts while it is graded must still take the reward, and export.
    pub async fn own(
        config: Config,
        data: &Path,
        mut asked: NewSession,
        control: Option<Address>,
        may_have_ended: bool,
    ) -> anyhow::Result<Self> {
        let listener = match control {
            Some(address) => Some(Listener::bind(&address).await.context("--control")?),
            None => None,
        };
        let withheld = config.key_variables();
        let gateway = Gateway::start(config, data, &os::own_program()?).await?;
        let client = Client::local(gateway.control(None, CancellationToken::new()));
        asked.queue.get_or_insert(OWN_QUEUE.into());
        let known = asked.id.as_ref().and_then(|id| gateway.sessions.store.get(id).ok());
        let (id, key, resumes, held) = match known.filter(|known| may_have_ended && known.closed) {
            Some(closed) => {
                tracing::warn!(
                    "session {:?} takes no more calls; serving only --control",
                    closed.id
                );
                (closed.id, Secret::generate(), closed.resumes, None)
            }
            None => {
                let Opened { id, key, resumes, .. } = open_session(&client, asked).await?;
                let held = gateway.sessions.hold(&id)?;
                (id, key, resumes, Some(held))
            }
        };
        let control = Server::on_this_runtime();
        if let Some(listener) = listener {
            tracing::info!("the control API is at {}", listener.url());
            gateway.serve_control(&control, listener, token::find_or_make(data)?, None);
        }
        let door = with_key(gateway.forward.clone(), key.header("Bearer ")?);
        Ok(Self {
            id,
            door,
            withheld,
            client,
            resumes,
            reward: None,
            source: None,
            no_finish: false,
            own: Some(Own { gateway, control, _held: held }),
        })
    }

    async fn remote(
        url: &str,
        ca_file: Option<&Path>,
        data: &Path,
        asked: NewSession,
    ) -> anyhow::Result<Self> {
        let impatient = Client::remote(url, ca_file, data, Duration::ZERO)?;
        let Opened { id, key, resumes, withheld, url: session_url } =
            open_session(&impatient, asked).await?;
        let connected = async {
            let session_url = session_url
                .context("that gateway takes no tunnels; connect to a `rollway serve`")?;
            tunnel::Client::connect(tunnel::Dialer::new(&session_url, ca_file)?, &key).await
        };
        let tunnel = connected.await.with_context(|| {
            format!("the session {id:?} is open, but its `url`, which --advertise sets, fails")
        })?;
        let client = Client::remote(url, ca_file, data, PATIENCE)?;
        Ok(Self {
            id,
            door: Hop::shared(tunnel),
            withheld,
            client,
            resumes,
            reward: None,
            source: None,
            no_finish: false,
            own: None,
        })
    }

    /// Grades and publishes the session, and gives the status to exit with.
    pub async fn finish(&self, ending: Ending, signals: &mut Signals) -> anyhow::Result<ExitCode> {
        let aborted = |reason: &str| json!({"state": "aborted", "end_reason": reason});
        let (mut end, code, mut failure) = match ending {
            Ending::Exited(Exit { code, stopped: true }) => (aborted("stopped"), code, None),
            Ending::Exited(Exit { code, .. }) => {
                (json!({"end_reason": "agent_exit", "agent_exit": code}), code, None)
            }
            Ending::Served if self.reward.is_some() => (json!({"end_reason": "stopped"}), 0, None),
            Ending::Served => (aborted("stopped"), 0, None),
            Ending::Failed(error) => (aborted("agent_lost"), 1, Some(error)),
        };
        let session = format!("/sessions/{}", escaped(&self.id));
        let now = self.client.ask(Method::GET, &session, &Value::Null).await?;
        // A scorer may have finished the session, and a trainer acknowledged it, while we served.
        if now.status() == StatusCode::NOT_FOUND && end.get("state").is_some() {
            return failure.map_or(Ok(code.into()), Err);
        }
        let now = json_of(succeeded(now).await?).await?;
        ensure!(
            now["resumes"] == self.resumes,
            "session {:?} was taken over by another run, so this one publishes nothing; give each run its own --session",
            self.id
        );
        ensure!(
            now["state"] != "expired",
            "session {:?} expired under its agent; raise --idle-timeout",
            self.id
        );
        let is_graded = end.get("state").is_none() && (self.reward.is_some() || self.no_finish);
        if is_graded {
            // Whatever the agent left running must not add calls while it is graded.
            self.client.json(Method::POST, &format!("{session}/close"), &Value::Null).await?;
        }
        if self.no_finish && failure.is_none() {
            return Ok(code.into());
        }
        if let Some(script) = self.reward.as_ref().filter(|_| is_graded) {
            match reward::grade(script, &self.withheld, &self.id, code, signals.next()).await {
                Ok(Some(reward)) => end["reward"] = reward.into(),
                Ok(None) => {
                    (end, failure) = (aborted("stopped"), Some(anyhow!("stopped while grading")))
                }
                Err(error) => {
                    end["end_reason"] = "reward_failed".into();
                    failure = Some(
                        error.context("the --reward command failed, so the session has no reward"),
                    );
                }
            }
        }
        let ended = self.client.json(Method::POST, &format!("{session}/finish"), &end).await?;
        if ended["calls"] == 0 && ended["agent_exit"] == 0 {
            tracing::warn!(
                "no call was recorded; if the agent uses a model, have it read OPENAI_BASE_URL or \
                 ANTHROPIC_BASE_URL, or give it {{url}}"
            );
        }
        self.source.iter().for_each(|source| show::summary(&ended, source));
        failure.map_or(Ok(code.into()), Err)
    }

    pub async fn stop(self) -> anyhow::Result<()> {
        let Some(own) = self.own else { return Ok(()) };
        // A long poll on our control API gets the trajectory before we go.
        let _ = tokio::time::timeout(Duration::from_secs(2), own.control.drain()).await;
        own.gateway.stop().await
    }
}

struct Opened {
    id: String,
    key: Secret,
    url: Option<String>,
    resumes: u64,
    withheld: Vec<String>,
}

/// Makes the session, or resumes an open one with that id.
async fn open_session(client: &Client, asked: NewSession) -> anyhow::Result<Opened> {
    let mut answer = client.ask(Method::POST, "/sessions", &json!(asked)).await?;
    if let Some(id) = asked.id.filter(|_| answer.status() == StatusCode::CONFLICT) {
        answer = client
            .ask(Method::POST, &format!("/sessions/{}/key", escaped(&id)), &Value::Null)
            .await?;
    }
    let access = json_of(succeeded(answer).await?).await?;
    let text = |name: &str| access[name].as_str().map(String::from);
    let (id, key) =
        text("id").zip(text("key")).context("the answer is not a session; check --connect")?;
    Ok(Opened {
        id,
        key: Secret::new(&key),
        url: text("url"),
        resumes: access["resumes"].as_u64().unwrap_or(0),
        withheld: serde_json::from_value(access["withheld"].clone()).unwrap_or_default(),
    })
}

fn with_key(forward: Door, key: HeaderValue) -> Door {
    Door::from_fn(move |mut request| {
        request.headers_mut().remove("x-api-key");
        request.headers_mut().insert(header::AUTHORIZATION, key.clone());
        forward.send(request)
    })
}
