//! The method: one contender on one workload, warmed up, timed in rounds, and then checked.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use futures_util::future::try_join_all;

use crate::contender::{Contender, DATA, Running};
use crate::conversation::{Call, Conversation};
use crate::engine::Engine;
use crate::process::{LOG, Process, usage_of_descendants};
use crate::replies::Replies;
use crate::workload::{Shape, Workload};
use crate::{Options, text};

/// How long the count runs on after the last reply, so that deferred work is charged.
const TAIL: Duration = Duration::from_millis(300);
const EARLY_TURN: usize = 5;

pub struct Figures {
    /// The round with the median CPU per call.
    pub round: Round,
    /// CPU per call in the cheapest round and in the dearest.
    pub cpu_range_us: (f64, f64),
    pub peak_bytes: u64,
    /// Both over all rounds and the warm-up.
    pub disk_bytes: u64,
    pub sent_bytes: usize,
    /// CPU per call in `EARLY_TURN` and in the last turn, for `tito`.
    pub turn_cpu_us: Option<(f64, f64)>,
}

#[derive(Clone, Copy)]
pub struct Round {
    pub calls: usize,
    pub cpu_us: f64,
    pub calls_per_second: f64,
    pub p50: Duration,
    pub p99: Duration,
}

pub async fn measure(
    workload: Workload,
    contender: Contender,
    seed: u64,
    options: &Options,
) -> Result<Figures> {
    // Not in /tmp, which may be memory, where a sync is free.
    let folder = tempfile::Builder::new().prefix("bench-").tempdir_in(&options.tools)?;
    let figures = async {
        let bench = Bench::start(workload, contender, seed, folder.path(), options).await?;
        bench.run(workload, options.rounds, folder.path()).await
    };
    figures.await.map_err(|error| {
        let log = fs::read_to_string(folder.path().join(LOG)).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        let last = lines[lines.len().saturating_sub(20)..].join("\n");
        anyhow::anyhow!("{error:#}\nIts last output:\n{last}")
    })
}

struct Bench {
    contender: Running,
    engine: Engine,
    replies: Arc<Replies>,
    shape: Shape,
    system: String,
    rng: Rng,
    /// The sessions of this round, and their tunnels.
    conversations: Vec<Conversation>,
    tunnels: Vec<Process>,
    /// The calls of each session of the rounds before.
    past: Vec<(String, Vec<Call>)>,
    peak_bytes: u64,
}

impl Bench {
    async fn start(
        workload: Workload,
        contender: Contender,
        seed: u64,
        folder: &Path,
        options: &Options,
    ) -> Result<Self> {
        let mut rng = Rng::with_seed(seed);
        let shape =
            if contender.is_slow() { workload.shape().shortened() } else { workload.shape() };
        let replies = Arc::new(match workload {
            Workload::Tito => Replies::token_ids(shape, &mut rng, &options.tokenizer())?,
            _ => Replies::chat(shape, &mut rng),
        });
        let engine = Engine::start(shape, replies.clone())?;
        Ok(Self {
            contender: contender.start(workload, engine.address, folder, options).await?,
            engine,
            replies,
            shape,
            system: text::code(&mut rng, shape.system_bytes),
            rng,
            conversations: Vec::new(),
            tunnels: Vec::new(),
            past: Vec::new(),
            peak_bytes: 0,
        })
    }

    async fn run(mut self, workload: Workload, count: u8, folder: &Path) -> Result<Figures> {
        let turns = self.shape.turns;
        self.open_sessions().await?;
        self.talk(turns.div_ceil(4)).await?;

        let mut rounds = Vec::new();
        for _ in 0..count {
            self.open_sessions().await?;
            rounds.push(self.talk(turns).await?);
        }
        let turn_cpu_us = match workload {
            Workload::Tito => Some(self.early_and_last_turn(count).await?),
            _ => None,
        };
        self.retire_sessions();
        let disk_bytes = folder_size(&folder.join(DATA))?;

        // Last, so that reading the record adds nothing to the figures.
        for (session, calls) in &self.past {
            let check = self.contender.check_record(session, calls).await;
            check.with_context(|| format!("the record of {session} is not what was sent"))?;
        }
        let requests = self.past.iter().flat_map(|(_, calls)| calls).flat_map(|call| &call.request);
        Ok(Figures {
            round: median(&mut rounds),
            cpu_range_us: (rounds[0].cpu_us, rounds[rounds.len() - 1].cpu_us),
            peak_bytes: self.peak_bytes,
            disk_bytes,
            sent_bytes: requests.map(|piece| piece.len()).sum(),
            turn_cpu_us,
        })
    }

    /// In rounds of their own, where the sessions wait for each other around those two turns.
    async fn early_and_last_turn(&mut self, count: u8) -> Result<(f64, f64)> {
        let (mut early, mut last) = (Vec::new(), Vec::new());
        for _ in 0..count {
            self.open_sessions().await?;
            self.talk(EARLY_TURN - 1).await?;
            early.push(self.talk(1).await?);
            self.talk(self.shape.turns - EARLY_TURN - 1).await?;
            last.push(self.talk(1).await?);
        }
        Ok((median(&mut early).cpu_us, median(&mut last).cpu_us))
    }

    fn retire_sessions(&mut self) {
        self.past.extend(self.conversations.drain(..).map(|done| (done.session, done.calls)));
        self.tunnels.clear();
    }

    async fn open_sessions(&mut self) -> Result<()> {
        self.retire_sessions();
        for number in 0..self.shape.sessions {
            let session = format!("session-{}", self.past.len() + number);
            let (endpoint, tunnel) = self.contender.open(&session).await?;
            self.tunnels.extend(tunnel);
            let client = endpoint.connect().await?;
            let agent = Conversation::new(session, client, self.shape, &self.system, &mut self.rng);
            self.conversations.push(agent);
        }
        // What opening and closing sessions deferred is no part of a call.
        tokio::time::sleep(TAIL).await;
        Ok(())
    }

    /// Every session makes its next `turns` calls.
    async fn talk(&mut self, turns: usize) -> Result<Round> {
        let played = self.engine.calls();
        let before = usage_of_descendants()?;
        let started = Instant::now();
        try_join_all(self.conversations.iter_mut().map(|agent| agent.talk(turns, &self.replies)))
            .await?;
        let elapsed = started.elapsed();
        tokio::time::sleep(TAIL).await;
        let after = usage_of_descendants()?;
        self.peak_bytes = self.peak_bytes.max(after.peak_bytes);

        let made = self.conversations.iter().flat_map(|agent| agent.calls.iter().rev().take(turns));
        let mut latencies: Vec<_> = made.map(|call| call.latency).collect();
        latencies.sort();
        let (calls, played) = (latencies.len(), self.engine.calls() - played);
        ensure!(played == calls, "{calls} calls were answered, but the engine got {played}");
        let cpu = after.cpu.checked_sub(before.cpu).context("a process of it has exited")?;
        Ok(Round {
            calls,
            cpu_us: cpu.as_secs_f64() * 1e6 / calls as f64,
            calls_per_second: calls as f64 / elapsed.as_secs_f64(),
            p50: latencies[calls / 2],
            p99: latencies[calls * 99 / 100],
        })
    }
}

/// Sorts the rounds by CPU, and gives the middle one.
fn median(rounds: &mut [Round]) -> Round {
    rounds.sort_by(|a, b| a.cpu_us.total_cmp(&b.cpu_us));
    rounds[rounds.len() / 2]
}

fn folder_size(folder: &Path) -> Result<u64> {
    if !folder.exists() {
        return Ok(0);
    }
    let mut size = 0;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let metadata = entry.metadata()?;
        size += if metadata.is_dir() { folder_size(&entry.path())? } else { metadata.len() };
    }
    Ok(size)
}
