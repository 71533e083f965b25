//! Finds stretches of earlier requests anywhere in a body, in linear time.

use std::ops::Range;

use super::Part;
use super::align::{common_prefix, common_suffix};

/// The sources are indexed in blocks of this size, so any match of two blocks is found.
const BLOCK: usize = 32;

/// Appends the parts that make up `body[within]`.
pub(super) fn describe(
    body: &[u8],
    within: Range<usize>,
    sources: &[(u32, &[u8], Range<usize>)],
    parts: &mut Vec<Part>,
) {
    let searchable: usize = sources.iter().map(|(.., range)| range.len()).sum();
    if searchable.min(within.len()) < 2 * BLOCK {
        return parts.push(Part::New(within));
    }
    let index = Index::of(sources, searchable);
    let body = &body[..within.end];
    let (mut described, mut at) = (within.start, within.start);
    while let Some(block) = body.get(at..).and_then(<[u8]>::first_chunk) {
        let Some((source, found)) = index.find(block) else {
            // Long new stretches, such as an image, are crossed in ever larger steps. Odd steps
            // still meet every alignment.
            at += 1 + 2 * ((at - described) >> 12).min(64);
            continue;
        };
        let before = common_suffix(&source.bytes[..found], &body[described..at]);
        let after = common_prefix(&source.bytes[found..], &body[at..]);
        if before + after < 2 * BLOCK {
            at += 1;
            continue;
        }
        let start = source.offset + found;
        parts.push(Part::New(described..at - before));
        parts.push(Part::Copy { call: source.call, range: start - before..start + after });
        at += after;
        described = at;
    }
    parts.push(Part::New(described..within.end));
}

struct Source<'a> {
    call: u32,
    offset: usize,
    bytes: &'a [u8],
}

struct Index<'a> {
    sources: Vec<Source<'a>>,
    /// By a block's hash: its source and its offset there. The first block with a hash keeps it.
    slots: Vec<Option<(u8, u32)>>,
}

impl<'a> Index<'a> {
    fn of(tips: &[(u32, &'a [u8], Range<usize>)], total: usize) -> Self {
        let mut slots = vec![None; (2 * total / BLOCK).next_power_of_two()];
        let mask = slots.len() - 1;
        let mut sources = Vec::new();
        for (which, (call, tip, range)) in tips.iter().enumerate() {
            let bytes = &tip[range.clone()];
            for (nth, block) in bytes.as_chunks().0.iter().enumerate() {
                slots[hash(block) & mask].get_or_insert((which as u8, (nth * BLOCK) as u32));
            }
            sources.push(Source { call: *call, offset: range.start, bytes });
        }
        Self { sources, slots }
    }

    fn find(&self, block: &[u8; BLOCK]) -> Option<(&Source<'a>, usize)> {
        let (which, at) = self.slots[hash(block) & (self.slots.len() - 1)]?;
        let (source, at) = (&self.sources[usize::from(which)], at as usize);
        (source.bytes[at..].first_chunk() == Some(block)).then_some((source, at))
    }
}

fn hash(block: &[u8; BLOCK]) -> usize {
    let words = block.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
    let mixed = words
        .fold(0u64, |hash, word| (hash.rotate_left(23) ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    (mixed >> 32) as usize
}
