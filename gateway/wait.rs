//! Waits that grow, with jitter. The only user of the `backoff` crate, which is unmaintained.

use std::time::Duration;

use backoff::backoff::Backoff as _;
use backoff::{ExponentialBackoff, ExponentialBackoffBuilder};

pub struct Backoff(ExponentialBackoff);

impl Backoff {
    /// Doubles from `first` up to `longest`, each wait within a quarter of its mean.
    pub fn new(first: Duration, longest: Duration) -> Self {
        let mut builder = ExponentialBackoffBuilder::new();
        builder.with_initial_interval(first).with_max_interval(longest).with_multiplier(2.0);
        Self(builder.with_randomization_factor(0.25).with_max_elapsed_time(None).build())
    }

    pub fn next_wait(&mut self) -> Duration {
        self.0.next_backoff().unwrap_or(self.0.max_interval)
    }

    pub fn reset(&mut self) {
        self.0.reset();
    }
}
