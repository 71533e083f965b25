//! A session's requests as they are stored: new bytes, and ranges of the requests before them.

use std::sync::Arc;

use bytes::Bytes;

use crate::delta::Part;

/// Far over the limit on a request, so only a damaged log describes one this long.
const MAX_LEN: usize = 256 << 20;

/// One request's body. It is put together only when asked for.
#[derive(Clone, Debug)]
pub struct Rope {
    all: Arc<Requests>,
    call: u32,
}

impl Rope {
    pub(crate) fn new(all: Arc<Requests>, call: u32) -> Self {
        Self { all, call }
    }

    pub fn len(&self) -> usize {
        self.all.len_of(self.call)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The body in one piece.
    pub fn to_bytes(&self) -> Bytes {
        self.all.body(self.call)
    }
}

impl From<Bytes> for Rope {
    fn from(whole: Bytes) -> Self {
        let stretches = vec![Stretch { end: whole.len(), part: Part::New(0..whole.len()) }];
        Self::new(Arc::new(Requests(vec![Request { stretches, new: whole }])), 0)
    }
}

/// By call number. They take the memory of the log, however often each repeats the others.
#[derive(Debug, Default)]
pub(crate) struct Requests(Vec<Request>);

#[derive(Debug)]
struct Request {
    stretches: Vec<Stretch>,
    /// What the ranges of `Part::New` point into.
    new: Bytes,
}

#[derive(Debug)]
struct Stretch {
    /// Where it ends in the body.
    end: usize,
    part: Part,
}

impl Requests {
    pub fn count(&self) -> u32 {
        self.0.len() as u32
    }

    /// Adds the next call's request. None when a part points outside its source.
    pub fn push(&mut self, parts: impl Iterator<Item = Part>, new: Bytes) -> Option<()> {
        let (mut stretches, mut end) = (Vec::new(), 0);
        for part in parts {
            let (range, source_len) = match &part {
                Part::New(range) => (range, new.len()),
                Part::Copy { call, range } => {
                    (range, (*call < self.count()).then(|| self.len_of(*call))?)
                }
            };
            end += range.len();
            if range.end > source_len || end > MAX_LEN {
                return None;
            }
            stretches.push(Stretch { end, part });
        }
        self.0.push(Request { stretches, new });
        Some(())
    }

    pub fn len_of(&self, call: u32) -> usize {
        self.0[call as usize].stretches.last().map_or(0, |last| last.end)
    }

    pub fn body(&self, call: u32) -> Bytes {
        let mut body = Vec::with_capacity(self.len_of(call));
        let mut wanted = vec![(call, 0..self.len_of(call))];
        while let Some((call, range)) = wanted.pop() {
            if range.is_empty() {
                continue;
            }
            let Request { stretches, new } = &self.0[call as usize];
            let first = stretches.partition_point(|stretch| stretch.end <= range.start);
            let Stretch { end, part } = &stretches[first];
            let reached = range.end.min(*end);
            wanted.push((call, reached..range.end));
            let within =
                |source_end| source_end - (end - range.start)..source_end - (end - reached);
            match part {
                Part::New(source) => body.extend_from_slice(&new[within(source.end)]),
                Part::Copy { call, range: source } => wanted.push((*call, within(source.end))),
            }
        }
        body.into()
    }
}
