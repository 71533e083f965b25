//! What many sessions add up to: how rewards are spread, how they move, and which groups are flat.

use std::collections::{BTreeMap, HashMap};

use rollway_rollout::Figures;
use schemars::JsonSchema;
use serde::Serialize;

const BINS: usize = 20;
const TREND_POINTS: usize = 60;
const MAX_QUEUES: usize = 100;

#[derive(Serialize, JsonSchema)]
pub struct Summary {
    sessions: u64,
    /// Sessions by state.
    states: BTreeMap<String, u64>,
    /// Sessions by queue, for the first 100 queues.
    queues: BTreeMap<String, u64>,
    with_failed_calls: u64,
    rewarded: usize,
    mean_reward: Option<f64>,
    /// Groups with at least two rewards.
    groups: usize,
    /// Of those, the ones whose rewards are all equal, which teach nothing.
    flat_groups: usize,
    /// From the lowest reward to the highest.
    histogram: Vec<Bin>,
    /// The mean reward of each run of sessions, in the order they started.
    trend: Vec<Point>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
struct Bin {
    /// The lowest and the highest reward in it, or its middle if it is empty.
    min: f64,
    max: f64,
    count: u64,
}

#[derive(Serialize, JsonSchema)]
struct Point {
    /// When its first session started, in seconds since the Unix epoch.
    started_at: f64,
    mean_reward: f64,
    count: usize,
}

/// Takes sessions in the order they started.
#[derive(Default)]
pub struct Totals {
    sessions: u64,
    states: BTreeMap<String, u64>,
    queues: BTreeMap<String, u64>,
    with_failed_calls: u64,
    /// Each with its session's start.
    rewards: Vec<(f64, f64)>,
    groups: HashMap<String, Bin>,
}

impl Bin {
    fn empty(at: f64) -> Self {
        Self { min: at, max: at, count: 0 }
    }

    fn add(&mut self, reward: f64) {
        let Self { min, max, count } = if self.count == 0 { Self::empty(reward) } else { *self };
        *self = Self { min: min.min(reward), max: max.max(reward), count: count + 1 };
    }
}

impl Totals {
    pub fn add(&mut self, session: &Figures) {
        self.sessions += 1;
        self.with_failed_calls += u64::from(session.failed_calls > 0.0);
        for (counts, name) in [(&mut self.states, session.state), (&mut self.queues, session.queue)]
        {
            if let Some(count) = counts.get_mut(name) {
                *count += 1;
            } else if counts.len() < MAX_QUEUES {
                counts.insert(name.into(), 1);
            }
        }
        let Some(reward) = session.reward else { return };
        self.rewards.push((reward, session.started_at));
        if let Some(group) = session.group {
            self.groups.entry(group.into()).or_insert(Bin::empty(reward)).add(reward);
        }
    }

    pub fn summary(self) -> Summary {
        let Self { sessions, states, queues, with_failed_calls, rewards, groups } = self;
        let groups = groups.values().filter(|group| group.count > 1);
        let point = |run: &[(f64, f64)]| Point {
            started_at: run[0].1,
            mean_reward: mean(run),
            count: run.len(),
        };
        Summary {
            sessions,
            states,
            queues,
            with_failed_calls,
            rewarded: rewards.len(),
            mean_reward: (!rewards.is_empty()).then(|| mean(&rewards)),
            groups: groups.clone().count(),
            flat_groups: groups.filter(|group| group.min == group.max).count(),
            histogram: histogram(rewards.iter().map(|&(reward, _)| reward)),
            trend: rewards.chunks(rewards.len().div_ceil(TREND_POINTS).max(1)).map(point).collect(),
        }
    }
}

fn mean(rewards: &[(f64, f64)]) -> f64 {
    rewards.iter().map(|(reward, _)| reward / rewards.len() as f64).sum()
}

fn histogram(rewards: impl Iterator<Item = f64> + Clone) -> Vec<Bin> {
    let mut all = Bin::empty(0.0);
    rewards.clone().for_each(|reward| all.add(reward));
    if all.min == all.max {
        return Vec::from_iter((all.count > 0).then_some(all));
    }
    // Divided first, since the span of two finite rewards need not be finite.
    let step = |reward: f64| reward / BINS as f64 - all.min / BINS as f64;
    let middle = |nth: usize| {
        let part = (nth as f64 + 0.5) / BINS as f64;
        all.min * (1.0 - part) + all.max * part
    };
    let mut bins: Vec<_> = (0..BINS).map(|nth| Bin::empty(middle(nth))).collect();
    for reward in rewards {
        let nth = (step(reward) / step(all.max) * BINS as f64) as usize;
        bins[nth.min(BINS - 1)].add(reward);
    }
    bins
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_reward_is_in_one_bin_whatever_their_span() {
        let filled = |rewards: &[f64]| {
            let bins = histogram(rewards.iter().copied()).into_iter().enumerate();
            let filled = bins.filter(|(_, bin)| bin.count > 0);
            filled.map(|(nth, bin)| (nth, bin.min, bin.max, bin.count)).collect::<Vec<_>>()
        };
        assert_eq!(filled(&[]), []);
        assert_eq!(filled(&[0.5, 0.5]), [(0, 0.5, 0.5, 2)]);
        assert_eq!(filled(&[1.0, 0.0, 0.01]), [(0, 0.0, 0.01, 2), (19, 1.0, 1.0, 1)]);
        assert_eq!(
            filled(&[f64::MIN, 0.0, f64::MAX]),
            [(0, f64::MIN, f64::MIN, 1), (10, 0.0, 0.0, 1), (19, f64::MAX, f64::MAX, 1)]
        );
    }
}
