//! Lays a body beside an earlier one, by comparing alone.

use std::ops::Range;

use super::Part;

/// The longest edit that is stepped over, such as a timestamp or a marker that moved.
const SMALL_EDIT: usize = 256;
/// What must follow an edit unchanged, for it to count as one.
const RESUMED: usize = 512;

pub(super) struct Alignment {
    /// Describes the body up to its gap.
    pub parts: Vec<Part>,
    /// What is left of each between the start and the end that they share.
    pub tip_gap: Range<usize>,
    pub body_gap: Range<usize>,
    pub shared: usize,
}

impl Alignment {
    /// `tip` is the request of `call`.
    pub fn of(call: u32, tip: &[u8], body: &[u8]) -> Self {
        let head = common_prefix(tip, body);
        let tail = common_suffix(&tip[head..], &body[head..]);
        let (mut tip_gap, mut body_gap) = (head..tip.len() - tail, head..body.len() - tail);
        let (mut parts, mut shared) = (vec![Part::Copy { call, range: 0..head }], head + tail);
        while let Some((removed, added)) = edit(&tip[tip_gap.clone()], &body[body_gap.clone()]) {
            let (from, at) = (tip_gap.start + removed, body_gap.start + added);
            let same = common_prefix(&tip[from..tip_gap.end], &body[at..body_gap.end]);
            parts.push(Part::New(body_gap.start..at));
            parts.push(Part::Copy { call, range: from..from + same });
            (tip_gap.start, body_gap.start, shared) = (from + same, at + same, shared + same);
        }
        Self { parts, tip_gap, body_gap, shared }
    }
}

/// The bytes that a small edit at the start took from `old`, and those that it put in `new`.
fn edit(old: &[u8], new: &[u8]) -> Option<(usize, usize)> {
    let resumed = old.get(SMALL_EDIT..SMALL_EDIT + RESUMED)?;
    let near = &new[..new.len().min(2 * SMALL_EDIT + RESUMED)];
    let at = memchr::memmem::find(near, resumed)?;
    let before = common_suffix(&old[..SMALL_EDIT], &new[..at]);
    Some((SMALL_EDIT - before, at - before))
}

/// Stretches of these sizes are compared with `memcmp`, and only the last that differs by bytes.
const STRIDES: [usize; 3] = [4096, 64, 1];

pub(super) fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    STRIDES.iter().fold(0, |same, &stride| {
        let strides = a[same..].chunks_exact(stride).zip(b[same..].chunks_exact(stride));
        same + stride * strides.take_while(|(a, b)| a == b).count()
    })
}

pub(super) fn common_suffix(a: &[u8], b: &[u8]) -> usize {
    STRIDES.iter().fold(0, |same, &stride| {
        let (a, b) = (&a[..a.len() - same], &b[..b.len() - same]);
        let strides = a.rchunks_exact(stride).zip(b.rchunks_exact(stride));
        same + stride * strides.take_while(|(a, b)| a == b).count()
    })
}
