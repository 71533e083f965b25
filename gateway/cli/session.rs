//! `rollway session`: the control API from a shell.

use std::process::ExitCode;
use std::time::Duration;

use http::Method;
use rollway_rollout::NewSession;
use rollway_wire::Fields;
use serde_json::{Value, json};

use super::client::{Client, ConnectFlags, escaped, query};
use super::flags::DataFlag;
use super::process::print_line;
use super::{reward, serve};
use crate::control::token;

const USUAL_CONTROL: &str = "http://127.0.0.1:7421";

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
    New {
        /// Its id [default: a random one]
        #[arg(long, alias = "session")]
        id: Option<String>,
        #[command(flatten)]
        flags: SessionFlags,
    },
    /// Print sessions, one JSON line each
    List {
        #[arg(long)]
        queue: Option<String>,
        #[arg(long)]
        group: Option<String>,
        /// open, finished, aborted or expired
        #[arg(long)]
        state: Option<String>,
    },
    /// End a session, and publish its trajectory
    Finish {
        id: String,
        #[arg(long, allow_negative_numbers = true, value_parser = reward::parse)]
        reward: Option<f64>,
        /// A JSON object to add to its `meta`
        #[arg(long, value_name = "JSON", value_parser = object)]
        meta: Option<Fields>,
    },
    /// Delete a session and its calls
    Delete { id: String },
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

fn object(json: &str) -> Result<Fields, serde_json::Error> {
    serde_json::from_str(json)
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
    let (may_guess, data) = (!data.is_given(), data.folder()?);
    // Only a new session needs a gateway, for its URL. The rest also works on a folder alone.
    let needs_gateway = matches!(action, Action::New { .. });
    let has_token = std::env::var_os(token::VARIABLE).is_some();
    let usual = (may_guess && has_token).then(|| USUAL_CONTROL.into());
    let client = match remote.connect.or_else(|| serve::control_url(&data)).or(usual) {
        Some(url) => Client::remote(&url, remote.ca_file.as_deref(), &data, Duration::ZERO)?,
        None if needs_gateway => anyhow::bail!(
            "no `rollway serve` is using {}; start one, or give --connect",
            data.display()
        ),
        None => Client::of_folder(&data)?,
    };
    let (method, path, body) = match action {
        Action::List { queue, group, state } => return list(&client, queue, group, state).await,
        Action::New { id, flags } => {
            (Method::POST, "/sessions".into(), json!(flags.into_request(id)))
        }
        Action::Delete { id } => {
            (Method::DELETE, format!("/sessions/{}", escaped(&id)), Value::Null)
        }
        Action::Finish { id, reward, meta } => (
            Method::POST,
            format!("/sessions/{}/finish", escaped(&id)),
            json!({"reward": reward, "meta": meta}),
        ),
    };
    print_line(client.json(method, &path, &body).await?)?;
    Ok(ExitCode::SUCCESS)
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
        page["sessions"].as_array().into_iter().flatten().try_for_each(print_line)?;
        after = page["next"].as_str().map(String::from);
        if after.is_none() {
            return Ok(ExitCode::SUCCESS);
        }
    }
}
