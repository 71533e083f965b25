//! Reads a log for its sidecars' notes alone, which costs nothing for the size of its bodies.

use std::collections::HashMap;

use bytes::Bytes;

use super::reader::Damage;
use super::record::{Begin, NoRecord, Record};
use crate::{Call, Reply, Rope};

/// The calls that have ended, each with its outcome and notes, and empty bodies.
pub(super) fn calls(mut log: Bytes, sealed_len: Option<u64>) -> Result<Vec<Call>, Damage> {
    let total = log.len();
    let (mut calls, mut unended, mut numbers) = (Vec::new(), HashMap::new(), 0..);
    loop {
        let len = (total - log.len()) as u64;
        let record = match Record::take(&mut log) {
            Ok(record) => record,
            Err(NoRecord::End) if sealed_len.is_none_or(|sealed| sealed == len) => {
                return Ok(calls);
            }
            Err(_) => return Err(Damage(len)),
        };
        unended.extend(record.begin.and_then(|begin| Some((numbers.next()?, begin))));
        let Some(end) = record.end else { continue };
        let mut read = || {
            let Begin { request_id, method, path, started_at, .. } = unended.remove(&end.call)?;
            let reply = Reply { notes: end.unpack_notes()?, ..Reply::empty(end.outcome_of()?) };
            Some(Call { request_id, method, path, started_at, request: Rope::default(), reply })
        };
        calls.push(read().ok_or(Damage(len))?);
    }
}
