//! `rollway trace`: trajectories as JSON lines.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use http_body_util::BodyExt;
use rollway_rollout::{ALL_QUEUES, View};
use rollway_wire::Response;

use super::client::{Client, ConnectFlags, escaped, query};
use super::flags::DataFlag;
use super::replay::Redacting;
use crate::control::NEXT_CURSOR;

/// How long `--follow` waits for a gateway that is restarting.
const FOLLOW_PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  rollway trace --view calls --out calls.jsonl")]
pub struct Args {
    /// One session, ended or open [default: every ended session]
    id: Option<String>,
    /// What to show of each: conversations, calls or samples
    #[arg(long, default_value = "conversations")]
    view: View,
    /// Only this queue [default: all]
    #[arg(long, conflicts_with = "id")]
    queue: Option<String>,
    /// Keep printing trajectories as they end. With an ID, wait for its end
    #[arg(long)]
    follow: bool,
    /// Write to this file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Replace the text that this regular expression matches with [redacted]. Repeat it for more
    #[arg(long, value_name = "PATTERN")]
    redact: Vec<rollway_replay::Pattern>,
    #[command(flatten)]
    remote: ConnectFlags,
    #[command(flatten)]
    data: DataFlag,
}

pub async fn main(args: Args) -> anyhow::Result<ExitCode> {
    let data = args.data.folder()?;
    let patience = if args.follow { FOLLOW_PATIENCE } else { Duration::ZERO };
    let client = match &args.remote.connect {
        Some(url) => Client::remote(url, args.remote.ca_file.as_deref(), &data, patience)?,
        None => Client::of_folder(&data)?,
    };
    let is_parquet = args
        .out
        .as_ref()
        .and_then(|out| out.extension())
        .is_some_and(|e| e.eq_ignore_ascii_case("parquet"));
    ensure!(!is_parquet, "this version writes JSON lines and not Parquet; name a .jsonl file");

    ensure!(
        args.redact.is_empty() || args.view.to_string() != "samples",
        "token ids spell the text that --redact would mask; export another view"
    );

    // The file is opened after the first answer, so that a mistake does not empty an earlier export.
    let mut page = args.fetch(&client, None).await?;
    let mut out: Box<dyn Write> = match &args.out {
        Some(path) => Box::new(
            File::create(path).with_context(|| format!("cannot write {}", path.display()))?,
        ),
        None => super::show::trajectories(&client, args.id.as_deref()).await,
    };
    if !args.redact.is_empty() {
        out = Box::new(Redacting::new(out, args.redact.clone()));
    }
    let mut after = None;
    loop {
        let next =
            page.headers().get(NEXT_CURSOR).and_then(|next| next.to_str().ok()).map(String::from);
        while let Some(frame) = page.frame().await {
            out.write_all(&frame?.into_data().unwrap_or_default())?;
        }
        if next.is_none() || next == after && !args.follow {
            return Ok(ExitCode::SUCCESS);
        }
        after = next;
        page = args.fetch(&client, after.as_deref()).await?;
    }
}

impl Args {
    async fn fetch(&self, client: &Client, after: Option<&str>) -> anyhow::Result<Response> {
        let view = self.view.to_string();
        let Some(id) = &self.id else {
            let queue = self.queue.as_deref().unwrap_or(ALL_QUEUES);
            let wait = (self.follow && after.is_some()).then_some("30");
            let query = query(&[
                ("view", Some(&view)),
                ("queue", Some(queue)),
                ("after", after),
                ("wait", wait),
            ]);
            return client.get(&format!("/trace{query}")).await;
        };
        let session = format!("/sessions/{}", escaped(id));
        while self.follow
            && super::client::json_of(client.get(&session).await?).await?["state"] == "open"
        {
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        client.get(&format!("/trace/{}?view={view}", escaped(id))).await
    }
}
