//! A histogram of durations that takes no lock, as `prometheus_client`'s own does.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use prometheus_client::encoding::{MetricEncoder, NoLabelSet};

/// From a mock's millisecond to a long generation's half hour.
const BOUNDS_MS: [u64; 18] = [
    1, 5, 10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 20_000, 40_000, 80_000, 160_000,
    600_000, 1_800_000,
];

#[derive(Default)]
pub struct Histogram {
    /// The last is for what is over every bound.
    counts: [AtomicU64; BOUNDS_MS.len() + 1],
    sum_us: AtomicU64,
}

impl Histogram {
    pub fn observe(&self, microseconds: u64) {
        let bucket = BOUNDS_MS.partition_point(|bound| bound * 1000 < microseconds);
        self.counts[bucket].fetch_add(1, Relaxed);
        self.sum_us.fetch_add(microseconds, Relaxed);
    }

    pub(super) fn encode(&self, mut encoder: MetricEncoder) -> std::fmt::Result {
        let bounds = BOUNDS_MS.iter().map(|&bound| bound as f64 / 1e3).chain([f64::INFINITY]);
        let buckets: Vec<_> =
            bounds.zip(self.counts.iter().map(|count| count.load(Relaxed))).collect();
        let count = buckets.iter().map(|(_, count)| count).sum();
        let sum = self.sum_us.load(Relaxed) as f64 / 1e6;
        encoder.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
    }
}
