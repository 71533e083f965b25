//! The `calls` view: each call with the agent's exact bodies.

use jiff::Timestamp;
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::usage::usage;
use crate::Call;

/// Each request is put together only while it is written.
pub(super) fn calls(calls: &[Call]) -> impl Serialize {
    calls.iter().map(Entry).collect::<Vec<_>>()
}

struct Entry<'a>(&'a Call);

impl Serialize for Entry<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (call, reply) = (self.0, &self.0.reply);
        let query = call.path.split_once('?').map(|(_, query)| query);
        let retried = reply.attempts.iter().rev().skip(1).any(|attempt| attempt.reason.is_some());
        let milliseconds = |microseconds: u64| microseconds as f64 / 1e3;

        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("request_id", &call.request_id)?;
        map.serialize_entry("method", &call.method)?;
        map.serialize_entry("path", call.path_without_query())?;
        map.serialize_entry("query", &query)?;
        map.serialize_entry("status", &reply.status)?;
        map.serialize_entry("outcome", &reply.outcome)?;
        body_entry(&mut map, "request", &call.request.to_bytes())?;
        body_entry(&mut map, "response", &reply.body)?;
        map.serialize_entry("content_type", &reply.content_type)?;
        map.serialize_entry("mode", &reply.mode)?;
        map.serialize_entry("retried", &retried)?;
        map.serialize_entry("attempts", &reply.attempts)?;
        map.serialize_entry("usage", &usage(call))?;
        map.serialize_entry(
            "started_at",
            &Timestamp::from_microsecond(call.started_at as i64).ok(),
        )?;
        map.serialize_entry("ttft_ms", &reply.first_byte_us.map(milliseconds))?;
        map.serialize_entry("duration_ms", &milliseconds(reply.duration_us))?;
        map.end()
    }
}

fn body_entry<M: SerializeMap>(map: &mut M, name: &str, body: &[u8]) -> Result<(), M::Error> {
    match str::from_utf8(body) {
        Ok(text) => map.serialize_entry(name, text),
        Err(_) => {
            map.serialize_entry(&format!("{name}_base64"), &data_encoding::BASE64.encode(body))
        }
    }
}
