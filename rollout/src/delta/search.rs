//! Finds stretches of earlier requests anywhere in a body, in linear time.

use std::ops::Range;

use super::Part;
use crate::Rope;

/// The sources are indexed in blocks of this size, so any match of two blocks is found.
const BLOCK: usize = 32;

/// Appends the parts that make up `body[within]`.
pub(super) fn describe(
    body: &[u8],
    within: Range<usize>,
    sources: &[(u32, &Rope, Range<usize>)],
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

struct Source {
    call: u32,
    offset: usize,
    bytes: Vec<u8>,
}

struct Index {
    sources: Vec<Source>,
    /// By a block's hash: its source and its offset there. The first block with a hash keeps it.
    slots: Vec<Option<(u8, u32)>>,
}

impl Index {
    fn of(ropes: &[(u32, &Rope, Range<usize>)], total: usize) -> Self {
        let mut slots = vec![None; (2 * total / BLOCK).next_power_of_two()];
        let mask = slots.len() - 1;
        let mut sources = Vec::new();
        for (which, (call, rope, range)) in ropes.iter().enumerate() {
            let bytes = rope.slice(range.clone()).collect::<Vec<_>>().concat();
            for (nth, block) in bytes.as_chunks().0.iter().enumerate() {
                slots[hash(block) & mask].get_or_insert((which as u8, (nth * BLOCK) as u32));
            }
            sources.push(Source { call: *call, offset: range.start, bytes });
        }
        Self { sources, slots }
    }

    fn find(&self, block: &[u8; BLOCK]) -> Option<(&Source, usize)> {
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

/// Stretches of this size are compared with `memcmp`, and only the one that differs by bytes.
const STRIDE: usize = 256;

pub(super) fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    if b.starts_with(a) {
        return a.len();
    }
    let strides = a.chunks_exact(STRIDE).zip(b.chunks_exact(STRIDE));
    let same = STRIDE * strides.take_while(|(a, b)| a == b).count();
    same + a[same..].iter().zip(&b[same..]).take_while(|(a, b)| a == b).count()
}

pub(super) fn common_suffix(a: &[u8], b: &[u8]) -> usize {
    let strides = a.rchunks_exact(STRIDE).zip(b.rchunks_exact(STRIDE));
    let same = STRIDE * strides.take_while(|(a, b)| a == b).count();
    let (a, b) = (&a[..a.len() - same], &b[..b.len() - same]);
    same + a.iter().rev().zip(b.iter().rev()).take_while(|(a, b)| a == b).count()
}
