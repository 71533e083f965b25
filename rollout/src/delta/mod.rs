//! Finds what is new in a request, so that storage grows with a conversation and not with its square.

mod align;
mod search;

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use self::align::Alignment;

/// A body under this size is stored whole: comparing would cost more than it saves.
const SMALL_BODY: usize = 2048;
/// How many conversations of one session can interleave and still each be stored once.
const MAX_TIPS: usize = 64;
/// A request replaces a tip when it repeats all of it but this much.
const TIP_SLACK: usize = 1024;
/// The most that a session's tips hold together, unless the newest alone is larger.
const MAX_TIP_BYTES: usize = 64 << 20;

/// One stretch of a request's body.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Part {
    /// This range of the body itself.
    New(Range<usize>),
    /// This range of the request of an earlier call.
    Copy { call: u32, range: Range<usize> },
}

/// The latest request of each of a session's conversations, newest first.
#[derive(Default)]
pub(crate) struct Tips(VecDeque<Tip>);

struct Tip {
    call: u32,
    len: usize,
    /// The very buffer that went upstream. Empty while a log is being read back.
    body: Bytes,
}

impl Tips {
    /// Describes `body` by the tips. The usual turn costs one comparison and no hashing.
    pub fn diff(&self, body: &[u8]) -> Vec<Part> {
        let tips = self.0.iter().filter(|_| body.len() >= SMALL_BODY);
        let aligned = tips.map(|tip| (tip, Alignment::of(tip.call, &tip.body, body)));
        let best = aligned.min_by_key(|(_, alignment)| std::cmp::Reverse(alignment.shared));
        let Some((tip, Alignment { mut parts, tip_gap, body_gap, .. })) = best else {
            return vec![Part::New(0..body.len())];
        };

        let mut sources = vec![(tip.call, &tip.body[..], tip_gap.clone())];
        // An early difference says nothing of which conversation this is.
        if tip_gap.start < tip_gap.end / 2 {
            let others = self.0.iter().filter(|other| other.call != tip.call);
            sources.extend(others.map(|other| (other.call, &other.body[..], 0..other.len)));
        }
        search::describe(body, body_gap, &sources, &mut parts);
        parts.push(Part::Copy { call: tip.call, range: tip_gap.end..tip.len });
        parts.retain(|(Part::New(range) | Part::Copy { range, .. })| !range.is_empty());
        parts
    }

    /// Makes a stored request of `len` bytes a tip, in place of those that it continues.
    pub fn admit(&mut self, call: u32, len: usize, body: Bytes, parts: &[Part]) {
        if len < SMALL_BODY {
            return;
        }
        self.0.retain(|tip| covered(parts, tip.call) + TIP_SLACK < tip.len);
        self.0.truncate(MAX_TIPS - 1);
        while self.bytes() + len > MAX_TIP_BYTES && self.0.pop_back().is_some() {}
        self.0.push_front(Tip { call, len, body });
    }

    /// Gives a body to each tip, once a whole log has shown which requests are tips.
    pub fn fill(&mut self, body_of: impl Fn(u32) -> Bytes) {
        self.0.iter_mut().for_each(|tip| tip.body = body_of(tip.call));
    }

    /// About the memory held.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|tip| tip.len).sum()
    }
}

/// How many distinct bytes of the request of `source` the parts copy.
fn covered(parts: &[Part], source: u32) -> usize {
    let mut ranges: Vec<_> = (parts.iter())
        .filter_map(|part| match part {
            Part::Copy { call, range } if *call == source => Some(range),
            _ => None,
        })
        .collect();
    ranges.sort_by_key(|range| range.start);
    let (total, _) = ranges.iter().fold((0, 0), |(total, end), range| {
        (total + range.end.saturating_sub(end.max(range.start)), end.max(range.end))
    });
    total
}
