//! Finds what is new in a request, so that storage grows with a conversation and not with its square.

mod search;

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use crate::Rope;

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
pub(crate) struct Tips {
    all: VecDeque<(u32, Rope)>,
    /// The most that their pieces keep alive: a piece holds on to all of the buffer it is from.
    pinned: usize,
}

impl Tips {
    pub fn get(&self, call: u32) -> Option<&Rope> {
        self.all.iter().find(|(number, _)| *number == call).map(|(_, rope)| rope)
    }

    /// Describes `body` by the tips. The usual turn costs one comparison and no hashing.
    pub fn diff(&self, body: &[u8]) -> Vec<Part> {
        let tips = self.all.iter().filter(|_| body.len() >= SMALL_BODY);
        let scored = tips.map(|(call, tip)| (*call, tip, shared_ends(tip, body)));
        let best = scored.min_by_key(|(.., (head, tail))| std::cmp::Reverse(head + tail));
        let Some((call, tip, (head, tail))) = best else { return vec![Part::New(0..body.len())] };

        let mut sources = vec![(call, tip, head..tip.len() - tail)];
        // An early difference, such as a timestamp, says nothing of which conversation this is.
        if head < (tip.len() - tail) / 2 {
            let others = self.all.iter().filter(|(other, _)| *other != call);
            sources.extend(others.map(|(call, tip)| (*call, tip, 0..tip.len())));
        }
        let mut parts = vec![Part::Copy { call, range: 0..head }];
        search::describe(body, head..body.len() - tail, &sources, &mut parts);
        parts.push(Part::Copy { call, range: tip.len() - tail..tip.len() });
        parts.retain(|(Part::New(range) | Part::Copy { range, .. })| !range.is_empty());
        parts
    }

    /// Makes a stored request a tip, in place of those that it continues.
    pub fn admit(&mut self, call: u32, request: Rope, parts: &[Part]) {
        if request.len() < SMALL_BODY {
            return;
        }
        let new =
            parts.iter().map(|part| if let Part::New(range) = part { range.len() } else { 0 });
        self.pinned += new.sum::<usize>();
        self.all.retain(|(number, tip)| covered(parts, *number) + TIP_SLACK < tip.len());
        self.all.truncate(MAX_TIPS - 1);
        while self.bytes() + request.len() > MAX_TIP_BYTES && self.all.pop_back().is_some() {}
        self.all.push_front((call, request));
        if self.pinned > self.bytes() + MAX_TIP_BYTES / 2 {
            for (_, tip) in &mut self.all {
                *tip = Bytes::from(tip.pieces().concat()).into();
            }
            self.pinned = self.bytes();
        }
    }

    /// About the memory held.
    pub fn bytes(&self) -> usize {
        self.all.iter().map(|(_, tip)| tip.len()).sum()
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

/// The lengths of the start and of the end that the two share, which never overlap.
fn shared_ends(tip: &Rope, body: &[u8]) -> (usize, usize) {
    let mut head = 0;
    for piece in tip.pieces() {
        let same = search::common_prefix(piece, &body[head..]);
        head += same;
        if same < piece.len() {
            break;
        }
    }
    let rest = &body[head.max(body.len().saturating_sub(tip.len() - head))..];
    let mut tail = 0;
    for piece in tip.pieces().iter().rev() {
        let same = search::common_suffix(piece, &rest[..rest.len() - tail]);
        tail += same;
        if same < piece.len() {
            break;
        }
    }
    (head, tail)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_bytes_that_are_repeated_do_not_keep_a_large_request_in_memory() {
        let (mut tips, large) = (Tips::default(), Bytes::from(vec![7; MAX_TIP_BYTES * 3 / 4]));
        tips.admit(0, large.clone().into(), &[Part::New(0..large.len())]);
        let kept = 0..SMALL_BODY;
        let mut next = Rope::from(large.slice(kept.clone()));
        next.push(vec![8; large.len()].into());
        let parts = [Part::Copy { call: 0, range: kept }, Part::New(0..large.len())];
        tips.admit(1, next, &parts);
        assert!(large.is_unique());
        assert_eq!(tips.get(1).unwrap().to_bytes()[SMALL_BODY - 1..=SMALL_BODY], [7, 8]);
    }
}
