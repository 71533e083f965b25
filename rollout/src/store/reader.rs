//! Reads a session's log back.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::record::{Begin, End, NoRecord, Record};
use crate::{Call, Rope};

/// The offset of a record that cannot be read, and that no crash explains.
pub(super) struct Damage(pub u64);

pub(super) enum Entry<'a> {
    Begun(u32, &'a Begin, &'a Rope),
    Ended(Begin, &'a Rope, Box<End>),
}

pub(super) struct Scanned {
    /// Where the last whole record ends. A crash can leave part of one after it.
    pub len: u64,
    pub begun: u32,
    /// The calls that began and did not end.
    pub unended: Vec<u32>,
}

/// Shows `visit` each record, which it refuses by giving None.
pub(super) fn scan(
    mut log: Bytes,
    mut visit: impl FnMut(Entry) -> Option<()>,
) -> Result<Scanned, Damage> {
    let total = log.len();
    let mut requests: Vec<Rope> = Vec::new();
    let mut unended = BTreeMap::new();
    loop {
        let len = (total - log.len()) as u64;
        let record = match Record::take(&mut log) {
            Ok(record) => record,
            Err(NoRecord::Damage) => return Err(Damage(len)),
            Err(NoRecord::End) => {
                let unended = unended.into_keys().collect();
                return Ok(Scanned { len, begun: requests.len() as u32, unended });
            }
        };
        let read = || {
            if let Some(begin) = record.begin {
                let request =
                    begin.join(begin.new.unpack()?, |call| requests.get(call as usize))?;
                let number = requests.len() as u32;
                visit(Entry::Begun(number, &begin, &request))?;
                requests.push(request);
                unended.insert(number, begin);
            }
            let Some(end) = record.end else { return Some(()) };
            visit(Entry::Ended(
                unended.remove(&end.call)?,
                &requests[end.call as usize],
                end.into(),
            ))
        };
        read().ok_or(Damage(len))?;
    }
}

/// The calls that have ended, in the order they did. An ended session's log has a known length.
pub(super) fn calls(log: Bytes, sealed_len: Option<u64>) -> Result<Vec<Call>, Damage> {
    let mut calls = Vec::new();
    let scanned = scan(log, |entry| {
        if let Entry::Ended(Begin { request_id, method, path, started_at, .. }, request, end) =
            entry
        {
            let (request, reply) = (request.clone(), end.into_reply()?);
            calls.push(Call { request_id, method, path, started_at, request, reply });
        }
        Some(())
    })?;
    if sealed_len.is_some_and(|len| len != scanned.len) {
        return Err(Damage(scanned.len));
    }
    Ok(calls)
}
