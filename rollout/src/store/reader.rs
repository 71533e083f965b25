//! Reads a session's log back.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::record::{Begin, End, NoRecord, Record};
use crate::rope::Requests;
use crate::{Call, Rope};

/// The offset of a record that cannot be read, and that no crash explains.
pub(super) struct Damage(pub u64);

#[derive(Clone, Copy)]
pub(super) enum Bodies {
    Read,
    Skip,
}

pub(super) enum Entry<'a> {
    /// With the call's number, and the length of its request.
    Begun(u32, &'a Begin, usize),
    Ended(Begin, Box<End>),
}

pub(super) struct Scanned {
    /// Where the last whole record ends. A crash can leave part of one after it.
    pub len: u64,
    pub requests: Requests,
    /// The calls that began and did not end.
    pub unended: Vec<u32>,
}

/// Shows `visit` each record, which it refuses by giving None.
pub(super) fn scan(
    mut log: Bytes,
    bodies: Bodies,
    mut visit: impl FnMut(Entry) -> Option<()>,
) -> Result<Scanned, Damage> {
    let total = log.len();
    let mut requests = Requests::default();
    let mut unended = BTreeMap::new();
    loop {
        let len = (total - log.len()) as u64;
        let record = match Record::take(&mut log) {
            Ok(record) => record,
            Err(NoRecord::Damage) => return Err(Damage(len)),
            Err(NoRecord::End) => {
                let unended = unended.into_keys().collect();
                return Ok(Scanned { len, requests, unended });
            }
        };
        let read = || {
            if let Some(begin) = record.begin {
                let number = requests.count();
                match bodies {
                    Bodies::Read => requests.push(begin.parts(), begin.new.unpack()?)?,
                    Bodies::Skip => requests.push(std::iter::empty(), Bytes::new())?,
                }
                visit(Entry::Begun(number, &begin, requests.len_of(number)))?;
                unended.insert(number, begin);
            }
            let Some(end) = record.end else { return Some(()) };
            visit(Entry::Ended(unended.remove(&end.call)?, end.into()))
        };
        read().ok_or(Damage(len))?;
    }
}

/// The calls that have ended, in the order they did. An ended session's log has a known length.
pub(super) fn calls(
    log: Bytes,
    sealed_len: Option<u64>,
    bodies: Bodies,
) -> Result<Vec<Call>, Damage> {
    let mut ended = Vec::new();
    let scanned = scan(log, bodies, |entry| {
        if let Entry::Ended(begin, end) = entry {
            ended.push((end.call, begin, end.into_reply(bodies)?));
        }
        Some(())
    })?;
    if sealed_len.is_some_and(|len| len != scanned.len) {
        return Err(Damage(scanned.len));
    }
    let requests = Arc::new(scanned.requests);
    let calls = ended.into_iter().map(|(number, begin, reply)| {
        let Begin { request_id, method, path, started_at, .. } = begin;
        let request = Rope::new(requests.clone(), number);
        Call { request_id, method, path, started_at, request, reply }
    });
    Ok(calls.collect())
}
