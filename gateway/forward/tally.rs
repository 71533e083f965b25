//! Counts of calls since the gateway started.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rollway_rollout::Outcome;
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Tally {
    ok: AtomicU64,
    error: AtomicU64,
    cut: AtomicU64,
    cancelled: AtomicU64,
    /// Turned away before they were recorded: a wrong key, an undeclared path, a limit.
    refused: AtomicU64,
}

impl Tally {
    pub(super) fn ended(&self, outcome: Outcome) {
        let count = match outcome {
            Outcome::Ok => &self.ok,
            Outcome::Error => &self.error,
            Outcome::Cut => &self.cut,
            Outcome::Cancelled => &self.cancelled,
        };
        count.fetch_add(1, Relaxed);
    }

    pub(super) fn refused(&self) {
        self.refused.fetch_add(1, Relaxed);
    }
}
