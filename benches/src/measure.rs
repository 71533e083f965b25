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
use crate::trainer::{self, Pull, Trainer};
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
    /// Before the first session.
    pub idle_bytes: u64,
    pub most_streams_at_once: usize,
    /// Both over all rounds and the warm-up.
    pub disk_bytes: u64,
    pub sent_bytes: usize,
    pub largest_request: usize,
    /// CPU per call in `EARLY_TURN` and in the last turn, for `tito`.
    pub turn_cpu_us: Option<(f64, f64)>,
    /// Rounds of `tito` alone and beside a trainer.
    pub pulls: Vec<Pull>,
}

#[derive(Clone, Copy)]
pub struct Round {
    pub calls: usize,
    pub bytes_per_call: usize,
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
        let replies = Arc::new(match shape.by_ids {
            true => Replies::token_ids(shape, &mut rng, &options.tokenizer())?,
            false => Replies::chat(shape, &mut rng),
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
        let (turns, idle_bytes) = (self.shape.turns, usage_of_descendants()?.peak_bytes);
        let count = if workload.is_large() { 1 } else { count };
        if !workload.is_large() {
            self.open_sessions().await?;
            self.talk(turns.div_ceil(4)).await?;
        }

        let mut rounds = Vec::new();
        for _ in 0..count {
            self.open_sessions().await?;
            rounds.push(self.talk(turns).await?);
        }
        let turn_cpu_us = match workload {
            Workload::Tito => Some(self.early_and_last_turn(count).await?),
            _ => None,
        };
        let peak_bytes = self.peak_bytes;
        let pulls = match workload {
            Workload::Tito => self.beside_a_trainer(count).await?,
            _ => Vec::new(),
        };
        self.retire_sessions().await?;
        let disk_bytes = folder_size(&folder.join(DATA))?;

        // Last, so that reading the record adds nothing to the figures.
        for (session, calls) in &self.past {
            let check = self.contender.check_record(session, calls).await;
            check.with_context(|| format!("the record of {session} is not what was sent"))?;
        }
        let requests = self.past.iter().flat_map(|(_, calls)| calls).map(Call::request_len);
        Ok(Figures {
            round: median(&mut rounds),
            cpu_range_us: (rounds[0].cpu_us, rounds[rounds.len() - 1].cpu_us),
            peak_bytes,
            idle_bytes,
            most_streams_at_once: self.engine.most_streams_at_once(),
            largest_request: requests.clone().max().unwrap_or(0),
            pulls,
            disk_bytes,
            sent_bytes: requests.sum(),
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

    /// Rounds alone and beside each kind of trainer, in turn, so that a drift falls on all alike.
    async fn beside_a_trainer(&mut self, count: u8) -> Result<Vec<Pull>> {
        let Running::Rollway(rollway) = &self.contender else { return Ok(Vec::new()) };
        let (control, mut pulls) = (rollway.control.clone(), Vec::new());
        for _ in 0..count {
            for format in [None, Some(trainer::ARROW), Some(trainer::JSON)] {
                self.open_sessions().await?;
                let trainer = format.map(|format| Trainer::start(control.clone(), format));
                let p99 = self.talk(self.shape.turns).await?.p99;
                let bytes_per_second = trainer.map_or(Ok(0.0), Trainer::stop)?;
                pulls.push(Pull { format, p99, bytes_per_second });
            }
        }
        pulls.sort_by_key(|pull| (pull.format, pull.p99));
        Ok(pulls.chunks(count.into()).map(|same| same[same.len() / 2]).collect())
    }

    async fn retire_sessions(&mut self) -> Result<()> {
        self.tunnels.clear();
        for done in self.conversations.drain(..) {
            self.contender.finish(&done.session).await?;
            self.past.push((done.session, done.calls));
        }
        Ok(())
    }

    async fn open_sessions(&mut self) -> Result<()> {
        self.retire_sessions().await?;
        let mut shared = None;
        for number in 0..self.shape.sessions {
            let session = format!("session-{}", self.past.len() + number);
            let (endpoint, tunnel) = self.contender.open(&session).await?;
            self.tunnels.extend(tunnel);
            let client = match number < self.shape.multiplexed {
                true => endpoint.join(&mut shared).await?,
                false => endpoint.connect().await?,
            };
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
        let (apart, replies) = (self.shape.ramp / self.shape.sessions as u32, &self.replies);
        let agents = (0..).zip(&mut self.conversations).map(|(nth, agent)| async move {
            tokio::time::sleep(apart * nth).await;
            agent.talk(turns, replies).await
        });
        try_join_all(agents).await?;
        let elapsed = started.elapsed();
        tokio::time::sleep(TAIL).await;
        let after = usage_of_descendants()?;
        self.peak_bytes = self.peak_bytes.max(after.peak_bytes);

        let made = self.conversations.iter().flat_map(|agent| agent.calls.iter().rev().take(turns));
        let sent: usize = made.clone().map(Call::request_len).sum();
        let mut latencies: Vec<_> = made.map(|call| call.latency).collect();
        latencies.sort();
        let (calls, played) = (latencies.len(), self.engine.calls() - played);
        ensure!(played == calls, "{calls} calls were answered, but the engine got {played}");
        let cpu = after.cpu.checked_sub(before.cpu).context("a process of it has exited")?;
        Ok(Round {
            calls,
            bytes_per_call: sent / calls,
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
