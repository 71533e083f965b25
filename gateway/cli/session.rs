//! `rollway session`: the control API from a shell.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{bail, ensure};
use http::Method;
use rollway_rollout::NewSession;
use rollway_wire::Fields;
use serde_json::{Value, json};

use super::client::{Client, ConnectFlags, escaped, query};
use super::flags::DataFlag;
use super::process::{Signals, print_line};
use super::{reward, show};

const LOOK_AGAIN: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  rollway session new --group task-7\n  rollway session finish ID --reward 1"
)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    remote: ConnectFlags,
    #[command(flatten)]
    data: DataFlag,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a session, and print its id, key and url
    #[command(
        after_help = "Example:\n  rollway session new --group task-7 --group-size 8 --max-calls 50"
    )]
    New {
        /// Its id [default: a random one]
        #[arg(long, alias = "session")]
        id: Option<String>,
        #[command(flatten)]
        flags: SessionFlags,
    },
    /// Print sessions: a table on a terminal, else one JSON line each
    #[command(after_help = "Example:\n  rollway session list --group task-7 --state finished")]
    List {
        /// Only this queue
        #[arg(long)]
        queue: Option<String>,
        /// Only this group
        #[arg(long)]
        group: Option<String>,
        /// open, finished, aborted or expired
        #[arg(long)]
        state: Option<String>,
    },
    /// Take no more calls for a session, while it is graded
    #[command(after_help = "Example:\n  rollway session close ID")]
    Close {
        id: String,
        #[command(flatten)]
        retry: Retry,
    },
    /// End a session, and publish its trajectory
    #[command(after_help = "Example:\n  rollway session finish ID --reward 0.5")]
    Finish {
        id: String,
        /// Its reward [default: none]
        #[arg(long, allow_negative_numbers = true, value_parser = reward::parse)]
        reward: Option<f64>,
        /// A file whose last line is its reward. Without a number there, the session stays open
        #[arg(long, value_name = "FILE", conflicts_with = "reward")]
        reward_file: Option<PathBuf>,
        /// A JSON object to add to its `meta`
        #[arg(long, value_name = "JSON", value_parser = object)]
        meta: Option<Fields>,
        /// Then wait until the gateway's export has nothing left to ship
        #[arg(long)]
        wait_for_export: bool,
        #[command(flatten)]
        retry: Retry,
    },
    /// Delete a session and its calls
    #[command(after_help = "Example:\n  rollway session delete ID")]
    Delete { id: String },
}

// For the requests that are harmless to repeat.
#[derive(clap::Args)]
struct Retry {
    /// Keep trying for this long to reach a gateway that is restarting
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    retry_for: u64,
}

#[derive(clap::Args)]
pub struct SessionFlags {
    /// The trainer's queue that it is published in
    #[arg(long)]
    queue: Option<String>,
    /// The group of rollouts that it belongs to, such as a task's name
    #[arg(long)]
    group: Option<String>,
    /// How many rollouts the group will have
    #[arg(long, value_name = "N")]
    group_size: Option<u32>,
    /// A JSON object to keep with the trajectory
    #[arg(long, value_name = "JSON", value_parser = object)]
    meta: Option<Fields>,
    /// A JSON object of fields to force on every request
    #[arg(long, value_name = "JSON", value_parser = object)]
    set: Option<Fields>,
    /// Refuse calls after this many
    #[arg(long, value_name = "N")]
    max_calls: Option<u64>,
    /// Refuse calls once this many tokens are generated
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// Expire it after this long with no call [default: a day]
    #[arg(long, value_name = "SECONDS")]
    idle_timeout: Option<f64>,
}

fn object(json: &str) -> Result<Fields, String> {
    serde_json::from_str(json)
        .map_err(|error| format!(r#"{error}; write a JSON object, such as '{{"seed": 1}}'"#))
}

impl SessionFlags {
    pub fn into_request(self, id: Option<String>) -> NewSession {
        let Self { queue, group, group_size, meta, set, max_calls, max_tokens, idle_timeout } =
            self;
        let meta = meta.map(Value::Object);
        NewSession {
            id,
            queue,
            group,
            group_size,
            meta,
            set,
            max_calls,
            max_tokens,
            idle_timeout_s: idle_timeout,
        }
    }
}

pub async fn main(Args { action, remote, data }: Args) -> anyhow::Result<ExitCode> {
    // Only a new session needs a gateway, for its URL. The rest also works on a folder alone.
    let client = match &action {
        Action::New { .. } => remote.gateway(&data)?,
        _ => remote.any_gateway(&data)?.map_or_else(|| Client::of_folder(&data.folder()?), Ok)?,
    };
    let client = match &action {
        Action::Close { retry, .. } | Action::Finish { retry, .. } => {
            client.with_patience(Duration::from_secs(retry.retry_for))
        }
        _ => client,
    };
    let awaited = match &action {
        Action::Finish { id, wait_for_export: true, .. } => Some(id.clone()),
        _ => None,
    };
    let (method, path, body) = match action {
        Action::List { queue, group, state } => return list(&client, queue, group, state).await,
        Action::New { id, flags } => {
            (Method::POST, "/sessions".into(), json!(flags.into_request(id)))
        }
        Action::Delete { id } => {
            (Method::DELETE, format!("/sessions/{}", escaped(&id)), Value::Null)
        }
        Action::Close { id, .. } => {
            (Method::POST, format!("/sessions/{}/close", escaped(&id)), Value::Null)
        }
        Action::Finish { id, reward, reward_file, meta, .. } => (
            Method::POST,
            format!("/sessions/{}/finish", escaped(&id)),
            json!({"reward": reward_file.as_deref().map(reward::read).transpose()?.or(reward), "meta": meta}),
        ),
    };
    // As a container's first process, this would otherwise ignore SIGTERM.
    let mut signals = Signals::new()?;
    print_line(signals.interrupt(client.json(method, &path, &body)).await?)?;
    if let Some(id) = awaited {
        signals.interrupt(until_exported(&client, &id)).await?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn until_exported(client: &Client, id: &str) -> anyhow::Result<()> {
    let mut warned = false;
    loop {
        let status = client.json(Method::GET, "/status", &Value::Null).await?;
        let export = &status["export"];
        ensure!(
            export.is_object(),
            "the session is finished, but this gateway exports nothing; add [export] to its config"
        );
        let mut left_out = export["left_out"].as_array().into_iter().flatten();
        if let Some(left) = left_out.find(|left| left["session"] == id) {
            bail!("the session is finished, but the export lacks it: {}", left["problem"]);
        }
        if export["pending"] == 0 {
            return Ok(());
        }
        if let Some(error) = export["last_error"].as_str().filter(|_| !warned) {
            tracing::warn!("the export is delayed, and this waits for it: {error}");
            warned = true;
        }
        tokio::time::sleep(LOOK_AGAIN).await;
    }
}

async fn list(
    client: &Client,
    queue: Option<String>,
    group: Option<String>,
    state: Option<String>,
) -> anyhow::Result<ExitCode> {
    let mut after = None;
    loop {
        let filter = [("queue", &queue), ("group", &group), ("state", &state), ("after", &after)];
        let query = query(&filter.map(|(name, value)| (name, value.as_deref())));
        let page =
            client.json(Method::GET, &format!("/sessions{query}&limit=1000"), &Value::Null).await?;
        show::sessions(page["sessions"].as_array().map_or(&[], Vec::as_slice))?;
        after = page["next"].as_str().map(String::from);
        if after.is_none() {
            return Ok(ExitCode::SUCCESS);
        }
    }
}
