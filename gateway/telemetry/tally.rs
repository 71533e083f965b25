//! Counts since the gateway started, for `/status` and `/metrics`. A call only adds to atomics.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use rollway_rollout::{Outcome, Reply};
use schemars::JsonSchema;
use serde::Serialize;

use super::Histogram;

#[derive(Default)]
pub struct Tally {
    pub calls: Calls,
    pub(super) first_token: Histogram,
    pub(super) duration: Histogram,
    /// Input and output.
    pub(super) tokens: [AtomicU64; 2],
}

/// Calls since the gateway started.
#[derive(Default, Serialize, JsonSchema)]
pub struct Calls {
    pub(super) ok: AtomicU64,
    pub(super) error: AtomicU64,
    pub(super) cut: AtomicU64,
    pub(super) cancelled: AtomicU64,
    /// Turned away before they were recorded: a wrong key, an undeclared path, a limit. Not a probe.
    pub(super) refused: AtomicU64,
    pub(super) in_flight: AtomicU64,
}

impl Calls {
    pub fn now(&self) -> Self {
        let [ok, error, cut, cancelled, refused, in_flight] =
            [&self.ok, &self.error, &self.cut, &self.cancelled, &self.refused, &self.in_flight]
                .map(|count| count.load(Relaxed).into());
        Self { ok, error, cut, cancelled, refused, in_flight }
    }
}

impl Tally {
    pub fn refused(&self) {
        self.calls.refused.fetch_add(1, Relaxed);
    }

    pub fn began(&self) {
        self.calls.in_flight.fetch_add(1, Relaxed);
    }

    /// An error comes at once, and would pass for a quick first token.
    pub fn measure(&self, reply: &Reply, tokens: [u64; 2]) {
        if let (Some(waited), Some(200..300)) = (reply.first_byte_us, reply.status) {
            self.first_token.observe(waited);
        }
        self.duration.observe(reply.duration_us);
        for (total, count) in self.tokens.iter().zip(tokens) {
            total.fetch_add(count, Relaxed);
        }
    }

    pub fn ended(&self, outcome: Outcome) {
        let count = match outcome {
            Outcome::Ok => &self.calls.ok,
            Outcome::Error => &self.calls.error,
            Outcome::Cut => &self.calls.cut,
            Outcome::Cancelled => &self.calls.cancelled,
        };
        count.fetch_add(1, Relaxed);
        self.calls.in_flight.fetch_sub(1, Relaxed);
    }
}

/// The tries at one upstream.
#[derive(Default)]
pub struct Tries {
    pub(super) made: AtomicU64,
    pub(super) failed: AtomicU64,
    pub(super) retried: AtomicU64,
}

impl Tries {
    pub fn ended(&self, failed: bool) {
        self.made.fetch_add(1, Relaxed);
        if failed {
            self.failed.fetch_add(1, Relaxed);
        }
    }

    pub fn retry(&self) {
        self.retried.fetch_add(1, Relaxed);
    }
}

/// The requests that a gate holds back, readable without the gate's lock.
#[derive(Default)]
pub struct Queue {
    pub(super) paused: AtomicBool,
    pub(super) length: AtomicU64,
    pub(super) wait: Histogram,
}

impl Queue {
    pub fn set_paused(&self, paused: bool) {
        self.paused.store(paused, Relaxed);
    }

    /// Counts a request as waiting until the result is dropped.
    pub fn join(&self) -> impl Drop {
        self.length.fetch_add(1, Relaxed);
        Waiting(self, Instant::now())
    }
}

struct Waiting<'a>(&'a Queue, Instant);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.length.fetch_sub(1, Relaxed);
        self.0.wait.observe(self.1.elapsed().as_micros() as u64);
    }
}
