//! Server-sent events: cutting a stream at whole events, and reading them by borrowing.

use std::borrow::Cow;

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, header};

use crate::{Error, body};

pub const CONTENT_TYPE: &str = "text/event-stream";

pub fn is_stream(headers: &HeaderMap) -> bool {
    headers.get(header::CONTENT_TYPE).is_some_and(|value| is_stream_type(value.as_bytes()))
}

pub fn is_stream_type(content_type: &[u8]) -> bool {
    let start = content_type.get(..CONTENT_TYPE.len());
    start.is_some_and(|start| start.eq_ignore_ascii_case(CONTENT_TYPE.as_bytes()))
}

/// Regroups chunks, however they were cut, into batches of whole events. No byte changes.
#[derive(Default)]
pub struct Framer {
    partial: BytesMut,
}

impl Framer {
    /// The events that `chunk` completes, which may be none.
    pub fn push(&mut self, mut chunk: Bytes) -> Result<Bytes, Error> {
        if self.partial.is_empty() {
            let whole = chunk.split_to(end_of_last_event(&chunk).unwrap_or(0));
            self.partial.extend_from_slice(&chunk);
            return Ok(whole);
        }
        if self.partial.len() + chunk.len() > body::MAX_BYTES {
            return Err(Error::bad_gateway("reply_too_large", "an event of the reply never ends"));
        }
        let unsearched = self.partial.len() - 1;
        self.partial.extend_from_slice(&chunk);
        let end = end_of_last_event(&self.partial[unsearched..]);
        Ok(self.partial.split_to(end.map_or(0, |end| unsearched + end)).freeze())
    }

    /// What is left at the end of the stream: an event that no blank line closed.
    pub fn finish(&mut self) -> Bytes {
        self.partial.split().freeze()
    }
}

/// Two line-end bytes in a row are a blank line, unless they are one CRLF.
pub(crate) fn end_of_last_event(bytes: &[u8]) -> Option<usize> {
    let blank = memchr::memrchr2_iter(b'\n', b'\r', bytes)
        .find(|&at| at > 0 && matches!(bytes[at - 1..=at], [b'\n', _] | [b'\r', b'\r']))?;
    Some(blank + if bytes[blank..].starts_with(b"\r\n") { 2 } else { 1 })
}

/// An event that has data. Comments and other fields are passed over.
#[derive(Debug, PartialEq)]
pub struct Event<'a> {
    /// Empty when the event has no `event` field.
    pub name: &'a [u8],
    pub data: Cow<'a, [u8]>,
}

/// The events of a batch from a [`Framer`], or of a whole stream.
pub fn events(batch: &[u8]) -> impl Iterator<Item = Event<'_>> {
    let mut rest = batch;
    std::iter::from_fn(move || {
        let (mut name, mut data) = (&b""[..], None::<Cow<[u8]>>);
        while !rest.is_empty() {
            let line = take_line(&mut rest);
            match field(line) {
                (b"data", value) => match &mut data {
                    Some(joined) => joined.to_mut().extend([b"\n", value].into_iter().flatten()),
                    None => data = Some(value.into()),
                },
                (b"event", value) => name = value,
                _ if !line.is_empty() => {}
                _ if data.is_some() => break,
                _ => name = b"",
            }
        }
        data.map(|data| Event { name, data })
    })
}

fn take_line<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let end = memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
    let (line, after) = rest.split_at(end);
    *rest = after.strip_prefix(b"\r\n").or(after.get(1..)).unwrap_or_default();
    // On any line, since a batch cannot tell whether it starts the stream.
    line.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(line)
}

fn field(line: &[u8]) -> (&[u8], &[u8]) {
    match line.iter().position(|&byte| byte == b':') {
        Some(colon) => {
            let value = &line[colon + 1..];
            (&line[..colon], value.strip_prefix(b" ").unwrap_or(value))
        }
        None => (line, b""),
    }
}
