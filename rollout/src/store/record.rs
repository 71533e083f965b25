//! The format of a session's log: frames of a length, its CRC-32, the payload's, and a record.
//!
//! What a release wrote must stay readable: add fields, and never renumber one.

use bytes::{Buf, Bytes};
use prost::Message;
use rollway_wire::{Attempt, Mode, Note};

use super::reader::Bodies;
use crate::delta::Part;
use crate::{Outcome, Reply};

const FRAME_HEAD: usize = 12;
/// Below this size compression saves too little to pay for itself.
const MIN_COMPRESSED: usize = 2048;
/// Stored as their index here.
const OUTCOMES: [Outcome; 4] = [Outcome::Ok, Outcome::Error, Outcome::Cut, Outcome::Cancelled];
const MODES: [Mode; 6] =
    [Mode::Live, Mode::Proxy, Mode::Socks, Mode::Mock, Mode::Replay, Mode::Blocked];

#[derive(Message)]
pub(super) struct Record {
    #[prost(message, optional, tag = "1")]
    pub begin: Option<Begin>,
    #[prost(message, optional, tag = "2")]
    pub end: Option<End>,
}

/// A request. Calls are numbered from 0 in the order of these records.
#[derive(Message)]
pub(super) struct Begin {
    #[prost(string, tag = "1")]
    pub request_id: String,
    #[prost(string, tag = "2")]
    pub method: String,
    #[prost(string, tag = "3")]
    pub path: String,
    #[prost(uint64, tag = "4")]
    pub started_at: u64,
    /// Triples of source, offset and length. Source 0 is `new`; source N is the request of call N-1.
    #[prost(uint32, repeated, tag = "5")]
    pub parts: Vec<u32>,
    #[prost(message, required, tag = "6")]
    pub new: Packed,
}

#[derive(Message)]
pub(super) struct End {
    #[prost(uint32, tag = "1")]
    pub call: u32,
    #[prost(uint32, tag = "2")]
    outcome: u32,
    #[prost(uint32, optional, tag = "3")]
    status: Option<u32>,
    #[prost(string, tag = "4")]
    content_type: String,
    #[prost(message, required, tag = "5")]
    body: Packed,
    #[prost(message, repeated, tag = "6")]
    attempts: Vec<StoredAttempt>,
    #[prost(uint32, optional, tag = "7")]
    mode: Option<u32>,
    #[prost(message, repeated, tag = "8")]
    notes: Vec<StoredNote>,
    #[prost(uint64, optional, tag = "9")]
    first_byte_us: Option<u64>,
    #[prost(uint64, tag = "10")]
    duration_us: u64,
    #[prost(uint64, tag = "11")]
    pub input_tokens: u64,
    #[prost(uint64, tag = "12")]
    pub output_tokens: u64,
}

#[derive(Message)]
struct StoredAttempt {
    #[prost(string, tag = "1")]
    upstream: String,
    #[prost(uint32, optional, tag = "2")]
    status: Option<u32>,
    #[prost(string, optional, tag = "3")]
    reason: Option<String>,
    #[prost(uint64, tag = "4")]
    delay_ms: u64,
}

#[derive(Message)]
struct StoredNote {
    #[prost(string, tag = "1")]
    topic: String,
    #[prost(message, required, tag = "2")]
    data: Packed,
}

/// Bytes, as an LZ4 block when `plain_len` is set.
#[derive(Message)]
pub(super) struct Packed {
    #[prost(bytes = "bytes", tag = "1")]
    data: Bytes,
    #[prost(uint32, optional, tag = "2")]
    plain_len: Option<u32>,
}

impl Packed {
    pub fn of(plain: Bytes) -> Self {
        let compressed = (plain.len() >= MIN_COMPRESSED).then(|| lz4_flex::block::compress(&plain));
        match compressed.filter(|compressed| compressed.len() < plain.len()) {
            Some(data) => Self { data: data.into(), plain_len: Some(plain.len() as u32) },
            None => Self { data: plain, plain_len: None },
        }
    }

    /// Always a copy, so that keeping it does not keep the whole log in memory.
    pub fn unpack(&self) -> Option<Bytes> {
        match self.plain_len {
            // LZ4 cannot expand further than this.
            Some(len) if len as usize > self.data.len().saturating_mul(256) => None,
            Some(len) => {
                lz4_flex::block::decompress(&self.data, len as usize).ok().map(Bytes::from)
            }
            None => Some(Bytes::copy_from_slice(&self.data)),
        }
    }
}

impl Begin {
    /// The stored parts of `body`, and the bytes that only it has.
    pub fn split(body: &[u8], parts: &[Part]) -> (Vec<u32>, Bytes) {
        let (mut stored, mut new) = (Vec::with_capacity(3 * parts.len()), Vec::new());
        for part in parts {
            match part {
                Part::New(range) => {
                    stored.extend([0, new.len() as u32, range.len() as u32]);
                    new.extend_from_slice(&body[range.clone()]);
                }
                Part::Copy { call, range } => {
                    stored.extend([call + 1, range.start as u32, range.len() as u32]);
                }
            }
        }
        (stored, new.into_boxed_slice().into())
    }

    pub fn parts(&self) -> impl Iterator<Item = Part> {
        self.parts.as_chunks().0.iter().map(|&[source, offset, len]| {
            let range = offset as usize..offset as usize + len as usize;
            match source.checked_sub(1) {
                Some(call) => Part::Copy { call, range },
                None => Part::New(range),
            }
        })
    }
}

impl End {
    pub fn of(call: u32, reply: Reply, [input_tokens, output_tokens]: [u64; 2]) -> Self {
        let attempt = |Attempt { upstream, status, reason, delay_ms }| StoredAttempt {
            upstream,
            status: status.map(u32::from),
            reason,
            delay_ms,
        };
        let note = |Note { topic, data }| StoredNote { topic, data: Packed::of(data) };
        Self {
            call,
            outcome: index_in(&OUTCOMES, reply.outcome),
            status: reply.status.map(u32::from),
            content_type: reply.content_type,
            body: Packed::of(reply.body),
            attempts: reply.attempts.into_iter().map(attempt).collect(),
            mode: reply.mode.map(|mode| index_in(&MODES, mode)),
            notes: reply.notes.into_iter().map(note).collect(),
            first_byte_us: reply.first_byte_us,
            duration_us: reply.duration_us,
            input_tokens,
            output_tokens,
        }
    }

    pub fn outcome_of(&self) -> Option<Outcome> {
        OUTCOMES.get(self.outcome as usize).copied()
    }

    pub fn unpack_notes(&self) -> Option<Vec<Note>> {
        let note =
            |note: &StoredNote| Some(Note { topic: note.topic.clone(), data: note.data.unpack()? });
        self.notes.iter().map(note).collect()
    }

    pub fn into_reply(self, bodies: Bodies) -> Option<Reply> {
        let attempt = |StoredAttempt { upstream, status, reason, delay_ms }| Attempt {
            upstream,
            status: status.map(|status| status as u16),
            reason,
            delay_ms,
        };
        Some(Reply {
            outcome: self.outcome_of()?,
            status: self.status.map(|status| status as u16),
            body: match bodies {
                Bodies::Read => self.body.unpack()?,
                Bodies::Skip => Bytes::new(),
            },
            notes: self.unpack_notes()?,
            content_type: self.content_type,
            attempts: self.attempts.into_iter().map(attempt).collect(),
            mode: self.mode.and_then(|mode| MODES.get(mode as usize).copied()),
            first_byte_us: self.first_byte_us,
            duration_us: self.duration_us,
        })
    }
}

fn index_in<T: PartialEq>(all: &[T], one: T) -> u32 {
    all.iter().position(|each| *each == one).expect("every variant is listed") as u32
}

impl Record {
    pub fn frame(&self) -> Vec<u8> {
        let mut frame = Vec::with_capacity(FRAME_HEAD + self.encoded_len());
        frame.resize(FRAME_HEAD, 0);
        self.encode_raw(&mut frame);
        let (head, payload) = frame.split_at_mut(FRAME_HEAD);
        let len = payload.len() as u32;
        let words = [len, crc32fast::hash(&len.to_le_bytes()), crc32fast::hash(payload)];
        head.copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
        frame
    }

    /// Takes the record at the front of `log`.
    pub fn take(log: &mut Bytes) -> Result<Self, NoRecord> {
        let mut rest = log.clone();
        if rest.len() < FRAME_HEAD {
            return Err(NoRecord::End);
        }
        let [len, len_crc, crc] = std::array::from_fn(|_| rest.get_u32_le());
        if crc32fast::hash(&len.to_le_bytes()) == len_crc {
            if len as usize > rest.len() {
                return Err(NoRecord::End);
            }
            let payload = rest.split_to(len as usize);
            if crc32fast::hash(&payload) == crc {
                *log = rest;
                return Self::decode(payload).map_err(|_| NoRecord::Damage);
            }
        }
        // After a power cut, blocks that never reached the disk read as zeros, to the file's end.
        let unwritten = log.ends_with(&[0; 4]) && rest.iter().all(|&byte| byte == 0);
        Err(if unwritten { NoRecord::End } else { NoRecord::Damage })
    }
}

pub(super) enum NoRecord {
    /// The log ends here, or in the torn frame that a crash leaves.
    End,
    Damage,
}
