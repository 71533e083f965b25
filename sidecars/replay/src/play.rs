//! Gives out a recorded reply byte for byte: at once, or over the time that it first took.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderValue, StatusCode, header};
use rollway_wire::{Error, Response, body, sse};
use tokio::time::{Instant, sleep_until};

use crate::Pace;
use crate::snapshot::Recorded;

pub struct Played {
    status: StatusCode,
    content_type: HeaderValue,
    body: Bytes,
    was_cut: bool,
    first_byte: Duration,
    duration: Duration,
    unfinished: Unfinished,
}

/// Runs its function if it is dropped before the reply's last byte is given out.
struct Unfinished(Option<Box<dyn FnOnce() + Send>>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|hung_up| hung_up());
    }
}

impl Unfinished {
    fn finish(&mut self) {
        self.0 = None;
    }
}

impl Played {
    pub fn new(recorded: &Recorded, body: Bytes, hung_up: Box<dyn FnOnce() + Send>) -> Self {
        let Recorded { status, was_cut, first_byte, duration, .. } = *recorded;
        let content_type =
            recorded.content_type.clone().unwrap_or(HeaderValue::from_static("application/json"));
        let unfinished = Unfinished(Some(hung_up));
        Self { status, content_type, body, was_cut, first_byte, duration, unfinished }
    }

    pub async fn respond(self, pace: Pace) -> Response {
        let Self { status, content_type, mut body, was_cut, first_byte, duration, mut unfinished } =
            self;
        let (start, streams) = (Instant::now(), sse::is_stream_type(content_type.as_bytes()));
        let cut = (was_cut && status.is_success()).then(|| take_cut(&mut body));
        let body = if pace == Pace::Recorded && streams {
            // A record has the times of the first byte and the last, so events are spread between.
            let events: Vec<_> = events_of(&body).into_iter().map(Ok).chain(cut.map(Err)).collect();
            let last = events.len().saturating_sub(1);
            let gap = duration.saturating_sub(first_byte) / last.max(1) as u32;
            let paced = stream::iter(events).enumerate().then(move |(number, event)| async move {
                sleep_until(start + first_byte + gap * number as u32).await;
                (number, event)
            });
            body::stream(paced.map(move |(number, event)| {
                if number == last {
                    unfinished.finish();
                }
                event
            }))
        } else {
            if pace == Pace::Recorded {
                sleep_until(start + duration).await;
            }
            unfinished.finish();
            match cut {
                Some(cut) => body::cut(stream::iter([Ok(body)]), cut),
                None => body::full(body),
            }
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        response.headers_mut().insert(header::CONTENT_TYPE, content_type);
        response
    }
}

/// The error that breaks a reply off again. A stream ends with the event that the gateway made of
/// that error, which is taken away, since the gateway will make it again.
fn take_cut(reply: &mut Bytes) -> Error {
    let last = events_of(reply).pop().unwrap_or_default();
    let event = sse::events(&last).next();
    let data =
        event.and_then(|event| serde_json::from_slice::<serde_json::Value>(&event.data).ok());
    let said = data.as_ref().and_then(|data| data["error"]["message"].as_str());
    if said.is_some() {
        reply.truncate(reply.len() - last.len());
    }
    Error::bad_gateway("reply_cut", said.unwrap_or("the recorded reply broke off")).retryable()
}

/// The stream cut after each blank line.
fn events_of(stream: &Bytes) -> Vec<Bytes> {
    let (mut events, mut start, mut end) = (Vec::new(), 0, 0);
    for line in stream.split_inclusive(|&byte| byte == b'\n') {
        end += line.len();
        if matches!(line, b"\n" | b"\r\n") || end == stream.len() {
            events.push(stream.slice(start..end));
            start = end;
        }
    }
    events
}
