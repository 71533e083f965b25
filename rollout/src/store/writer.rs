//! Appends a session's calls to its log. A record that was written survives `kill -9`.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use rollway_wire::Note;

use super::claim::Claim;
use super::reader::{self, Bodies, Damage, Entry};
use super::record::{Begin, End, Packed, Record};
use super::syncer::{Synced, Syncer};
use crate::delta::{Part, Tips};
use crate::{Counts, Error, Outcome, Reply, Session};

const MAX_UNRECORDED: usize = 100;

/// A call that has begun in one log.
#[derive(Debug)]
pub struct CallNumber(u32);

/// The one writer of a log, among all processes.
pub struct LogWriter {
    file: Arc<Synced>,
    syncer: Arc<Syncer>,
    len: u64,
    /// Part of a failed write may lie after `len`.
    torn: bool,
    /// Calls that failed because their request could not be written.
    unrecorded: Vec<Begin>,
    begun: u32,
    unended: BTreeSet<u32>,
    tips: Tips,
    summary: Summary,
    _claim: Claim,
}

/// What the ended calls add up to.
#[derive(Default)]
struct Summary {
    counts: Counts,
    notes: HashMap<String, Vec<Bytes>>,
    note_bytes: usize,
}

impl Summary {
    fn add(&mut self, outcome: Outcome, [input, output]: [u64; 2], notes: Vec<Note>) {
        let counts = &mut self.counts;
        counts.calls += 1;
        counts.failed_calls += u64::from(outcome.is_failure());
        counts.input_tokens = counts.input_tokens.saturating_add(input);
        counts.output_tokens = counts.output_tokens.saturating_add(output);
        for note in notes.into_iter().filter(|_| outcome != Outcome::Cancelled) {
            let Some(topic) = note.counts_under(outcome == Outcome::Ok) else { continue };
            self.note_bytes += note.data.len();
            self.notes.entry(topic.into()).or_default().push(note.data);
        }
    }
}

impl LogWriter {
    /// Takes up a log where it stopped. Calls that a crash left open become `cut`.
    pub(super) fn resume(
        claim: Claim,
        path: PathBuf,
        session: &Session,
        syncer: Arc<Syncer>,
    ) -> Result<Self, Error> {
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false).mode(0o600);
        let opened = options.open(&path).inspect_err(|_| syncer.report(false));
        let (mut file, mut log) = (opened.map_err(Error::at(&path))?, Vec::new());
        file.read_to_end(&mut log).map_err(Error::at(&path))?;
        let stored = log.len() as u64;
        let (mut tips, mut summary) = (Tips::default(), Summary::default());
        let scanned = reader::scan(log.into(), Bodies::Read, |entry| {
            match entry {
                Entry::Begun(call, begin, len) => {
                    tips.admit(call, len, Bytes::new(), &begin.parts().collect::<Vec<_>>());
                }
                Entry::Ended(_, end) => {
                    let tokens = [end.input_tokens, end.output_tokens];
                    summary.add(end.outcome_of()?, tokens, end.unpack_notes()?);
                }
            }
            Some(())
        })
        // The index may lag behind the log, but is never ahead of it.
        .and_then(|scanned| {
            if summary.counts.calls < session.counts.calls {
                Err(Damage(scanned.len))
            } else {
                Ok(scanned)
            }
        })
        .map_err(|Damage(offset)| Error::Damaged {
            id: session.id.clone(),
            path: path.clone(),
            offset,
        })?;
        if scanned.len < stored {
            file.set_len(scanned.len).map_err(Error::at(&path))?;
        }
        tips.fill(|call| scanned.requests.body(call));
        let mut writer = Self {
            file: Synced::new(path),
            syncer,
            len: scanned.len,
            torn: false,
            unrecorded: Vec::new(),
            begun: scanned.requests.count(),
            unended: scanned.unended.into_iter().collect(),
            tips,
            summary,
            _claim: claim,
        };
        writer.cut_unended()?;
        Ok(writer)
    }

    /// Finds what `body` has that the session's earlier requests did not.
    pub fn draft(&mut self, body: Bytes) -> Draft<'_> {
        let parts = self.tips.diff(&body);
        let (stored_parts, new) = Begin::split(&body, &parts);
        Draft { log: self, body, parts, stored_parts, new }
    }

    /// Stores how a call ended, with its notes, and the input and output tokens that it used.
    pub fn end(&mut self, call: CallNumber, reply: Reply, tokens: [u64; 2]) -> Result<(), Error> {
        if !self.unended.contains(&call.0) {
            return Err(Error::Conflict("the session ended before this call did".into()));
        }
        let (outcome, notes) = (reply.outcome, reply.notes.clone());
        self.append(&Record { begin: None, end: Some(End::of(call.0, reply, tokens)) })?;
        self.unended.remove(&call.0);
        self.summary.add(outcome, tokens, notes);
        Ok(())
    }

    /// Ends every call that is still open as `cut`, syncs, and gives the log's length.
    pub fn seal(&mut self) -> Result<u64, Error> {
        self.cut_unended()?;
        self.file.sync()?;
        Ok(self.len)
    }

    pub fn counts(&self) -> Counts {
        self.summary.counts
    }

    /// The calls that have begun, whether or not they have ended.
    pub fn begun(&self) -> u64 {
        self.begun.into()
    }

    /// The notes that count under `topic`.
    pub fn notes(&self, topic: &str) -> &[Bytes] {
        self.summary.notes.get(topic).map_or(&[], Vec::as_slice)
    }

    /// About how much memory dropping this writer frees.
    pub fn memory(&self) -> usize {
        self.tips.bytes() + self.summary.note_bytes
    }

    fn append_begin(&mut self, begin: Begin) -> Result<u32, Error> {
        let record = Record { begin: Some(begin), end: None };
        if let Err(error) = self.append(&record) {
            let bodiless = record.begin.map(|begin| Begin {
                parts: Vec::new(),
                new: Packed::default(),
                ..begin
            });
            self.unrecorded.extend(bodiless.filter(|_| self.unrecorded.len() < MAX_UNRECORDED));
            return Err(error);
        }
        self.unended.insert(self.begun);
        self.begun += 1;
        Ok(self.begun - 1)
    }

    /// So that a trainer sees an outage of the disk in `failed_calls`, like any other.
    fn cut_unended(&mut self) -> Result<(), Error> {
        while !self.unrecorded.is_empty() {
            let begin = self.unrecorded.remove(0);
            self.append_begin(begin)?;
        }
        while let Some(&call) = self.unended.first() {
            self.end(CallNumber(call), Reply::empty(Outcome::Cut), [0, 0])?;
        }
        Ok(())
    }

    fn append(&mut self, record: &Record) -> Result<(), Error> {
        self.file.check()?;
        let opened = self.file.open(File::options().write(true));
        let opened = opened.inspect_err(|_| self.syncer.report(false))?;
        let file = &opened.file;
        if self.torn {
            file.set_len(self.len).map_err(Error::at(&self.file.path))?;
            self.torn = false;
        }
        let frame = record.frame();
        let written = file.write_all_at(&frame, self.len);
        self.syncer.report(written.is_ok());
        if let Err(cause) = written {
            self.torn = file.set_len(self.len).is_err();
            return Err(Error::at(&self.file.path)(cause));
        }
        self.len += frame.len() as u64;
        self.syncer.schedule(&self.file, Some(opened));
        Ok(())
    }
}

/// A request that is ready to be stored.
pub struct Draft<'a> {
    log: &'a mut LogWriter,
    body: Bytes,
    parts: Vec<Part>,
    stored_parts: Vec<u32>,
    new: Bytes,
}

impl Draft<'_> {
    pub fn new_bytes(&self) -> &[u8] {
        &self.new
    }

    pub fn begin(self, request_id: &str, method: &str, path: &str) -> Result<CallNumber, Error> {
        let Self { log, body, parts, stored_parts, new } = self;
        let begin = Begin {
            request_id: request_id.into(),
            method: method.into(),
            path: path.into(),
            started_at: jiff::Timestamp::now().as_microsecond().unsigned_abs(),
            parts: stored_parts,
            new: Packed::of(new),
        };
        let call = log.append_begin(begin)?;
        log.tips.admit(call, body.len(), body, &parts);
        Ok(CallNumber(call))
    }
}
