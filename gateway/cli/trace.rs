//! `rollway trace`: trajectories as JSON lines, as Parquet, or as ATIF files.

mod output;
mod staged;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{bail, ensure};
use http_body_util::BodyExt;
use indicatif::{ProgressBar, ProgressStyle};
use rollway_rollout::{ALL_QUEUES, State, View};
use rollway_wire::Response;

use self::output::{Format, Output};
use super::client::{Client, ConnectFlags, escaped, query};
use super::flags::{DataFlag, word};
use super::process::Signals;
use crate::control::NEXT_CURSOR;

/// How long `--follow` waits for a gateway that is restarting.
const FOLLOW_PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  rollway trace --view calls --out calls.jsonl\n  rollway trace --sft --min-reward 1 --out sft.parquet"
)]
pub struct Args {
    /// One session, ended or open [default: every ended session]
    id: Option<String>,
    /// What to show of each: conversations, calls, samples or atif
    #[arg(long, default_value = "conversations")]
    view: View,
    /// Only this queue [default: all]
    #[arg(long, conflicts_with = "id")]
    queue: Option<String>,
    /// Only this group
    #[arg(long, conflicts_with = "id")]
    group: Option<String>,
    /// Only those that ended so: finished, aborted or expired
    #[arg(long, conflicts_with = "id", value_parser = word::<State>)]
    state: Option<State>,
    /// Only those with at least this reward
    #[arg(long, conflicts_with = "id", value_name = "R", allow_negative_numbers = true)]
    min_reward: Option<f64>,
    /// Only those with at most this reward
    #[arg(long, conflicts_with = "id", value_name = "R", allow_negative_numbers = true)]
    max_reward: Option<f64>,
    /// A row for each conversation, with the `messages` and `tools` that fine-tuning takes
    #[arg(long)]
    sft: bool,
    /// Keep printing trajectories as they end. With an ID, wait for its end
    #[arg(long)]
    follow: bool,
    /// Write to this file: Parquet if it ends in .parquet. With --view atif, also ID.json or DIR/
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
    let format = Format::of(&args)?;
    ensure!(
        args.redact.is_empty() || args.view != View::Samples,
        "token ids spell the text that --redact would mask; export another view"
    );
    ensure!(
        !args.sft || args.view == View::Conversations,
        "--sft is made from the conversations view; leave --view out"
    );

    // The file is opened after the first answer, so that a mistake does not empty an earlier export.
    let first = args.fetch(&client, None).await?;
    let signals = args.out.is_some().then(Signals::new).transpose()?;
    let mut output = Output::open(&args, format, &client).await?;
    let stopped = async {
        match signals {
            Some(mut signals) => signals.next().await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        copied = args.copy(&client, first, &mut output) => copied?,
        // That is how following a queue ends.
        () = stopped => if !args.follow || args.id.is_some() {
            bail!("stopped by a signal, before the export was whole");
        }
    }
    if output.count == 0 && args.id.is_none() && !args.follow {
        tracing::info!("no ended session is there, or matches; `rollway session list` shows all");
    }
    output.finish()?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    async fn copy(
        &self,
        client: &Client,
        mut page: Response,
        output: &mut Output,
    ) -> anyhow::Result<()> {
        let progress = self.progress()?;
        loop {
            let next = page.headers().get(NEXT_CURSOR).and_then(|next| next.to_str().ok());
            let (next, before) = (next.map(String::from), output.count);
            while let Some(frame) = page.frame().await {
                let bytes = frame?.into_data().unwrap_or_default();
                output.feed(&bytes)?;
                progress.set_message(output.count.to_string());
                progress.inc(bytes.len() as u64);
            }
            if next.is_none() || output.count == before && !self.follow {
                progress.finish();
                return Ok(());
            }
            page = self.fetch(client, next.as_deref()).await?;
        }
    }

    /// It shows on a terminal, unless the trajectories go there too.
    fn progress(&self) -> anyhow::Result<ProgressBar> {
        if self.out.is_none() {
            return Ok(ProgressBar::hidden());
        }
        let style = "{spinner} {msg} trajectories, {bytes} read in {elapsed}";
        Ok(ProgressBar::new_spinner()
            .with_style(ProgressStyle::with_template(style)?)
            .with_message("0"))
    }

    async fn fetch(&self, client: &Client, after: Option<&str>) -> anyhow::Result<Response> {
        let view = self.view.to_string();
        let Some(id) = &self.id else {
            let queue = self.queue.as_deref().unwrap_or(ALL_QUEUES);
            let wait = (self.follow && after.is_some()).then_some("30");
            let state = self.state.map(|state| state.to_string());
            let [min, max] = [self.min_reward, self.max_reward].map(|r| r.map(|r| r.to_string()));
            let query = query(&[
                ("view", Some(&view)),
                ("queue", Some(queue)),
                ("after", after),
                ("wait", wait),
                ("group", self.group.as_deref()),
                ("state", state.as_deref()),
                ("min_reward", min.as_deref()),
                ("max_reward", max.as_deref()),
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
