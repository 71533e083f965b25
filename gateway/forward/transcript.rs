//! What an agent has been handed of one reply. It is stored before the agent gets the reply's end.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::{StatusCode, header, response};
use rollway_rollout::{CallNumber, Outcome, Reply, Spool};
use rollway_wire::{Api, Call, Ending, Error, ReplyWatch, StreamWatch, body, form, sse};

use crate::sessions::{Admission, store_error};
use crate::telemetry::{CallSpans, Tally};

pub(super) struct Transcript {
    admission: Admission,
    call: Call,
    number: CallNumber,
    tally: Arc<Tally>,
    spans: Option<Box<CallSpans>>,
    usage_api: Api,
    started: Instant,
    reply: Reply,
    handed: Spool,
    watch: ReplyWatch,
}

/// Bytes for the agent, and the outcome if the reply ends with them.
pub(super) type Step = (Bytes, Option<Outcome>);

impl Transcript {
    pub fn new(
        admission: Admission,
        call: Call,
        number: CallNumber,
        path: &str,
        tally: Arc<Tally>,
        spans: Option<Box<CallSpans>>,
    ) -> Self {
        tally.began();
        Self {
            admission,
            call,
            number,
            tally,
            spans,
            usage_api: Api::of_path(path).unwrap_or(Api::Chat),
            started: Instant::now(),
            reply: Reply::empty(Outcome::Ok),
            handed: Spool::default(),
            watch: ReplyWatch::new(path),
        }
    }

    pub fn head(&mut self, head: &response::Parts) {
        let content_type =
            head.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        self.reply.status = Some(head.status.as_u16());
        self.reply.content_type = content_type.unwrap_or_default().into();
        self.watch.head(head);
    }

    /// The outcome of a reply that came whole, unless it is only a part of one.
    pub fn judge(&mut self, head: &response::Parts, whole: &[u8]) -> Result<Outcome, Error> {
        self.watch.head(head);
        self.watch.judge(whole).map(outcome_of).ok_or_else(unfinished)
    }

    pub fn chunk(&mut self, chunk: Bytes) -> Result<Step, Error> {
        if self.handed.len() + chunk.len() > body::MAX_BYTES {
            let message = format!("the reply is over the limit of {} MiB", body::MAX_BYTES >> 20);
            return Err(Error::new(StatusCode::BAD_GATEWAY, "reply_too_large", message));
        }
        let (ready, ending) = self.watch.push(chunk)?;
        Ok((self.hand(ready), ending.map(outcome_of)))
    }

    /// The upstream's body has ended in good order, which a model's reply may have done too early.
    pub fn close(&mut self) -> Result<Step, Error> {
        let (rest, ending) = self.watch.close(self.handed.whole()).ok_or_else(unfinished)?;
        Ok((self.hand(rest), Some(outcome_of(ending))))
    }

    /// The API whose events the reply is made of.
    pub fn api(&self) -> Option<Api> {
        self.watch.events().map(StreamWatch::api)
    }

    pub fn hand(&mut self, bytes: Bytes) -> Bytes {
        if self.handed.is_empty() && !bytes.is_empty() {
            self.reply.first_byte_us = Some(self.elapsed_us());
        }
        self.handed.push(&bytes);
        bytes
    }

    /// The call is about to end with one of rollway's own errors.
    pub fn blame(&self, error: &Error, outcome: Outcome) {
        self.spans
            .iter()
            .filter(|_| outcome.is_failure())
            .for_each(|spans| spans.fail(error.cause));
    }

    pub fn store(self, mut outcome: Outcome) -> Result<(), Error> {
        // SDKs hang up on an error event, without waiting for what may follow it.
        if self.watch.events().is_some_and(StreamWatch::failed) {
            outcome = Outcome::Error;
        }
        let remarks = std::mem::take(&mut *self.call.remarks());
        let reply = Reply {
            outcome,
            duration_us: self.elapsed_us(),
            body: self.handed.into_bytes(),
            attempts: remarks.attempts,
            mode: remarks.mode,
            notes: remarks.notes,
            ..self.reply
        };
        let tokens = tokens_used(self.usage_api, &reply);
        self.tally.measure(&reply, tokens);
        self.spans.iter().for_each(|spans| spans.end(self.usage_api, &reply));
        let stored = self.admission.live.log().and_then(|mut log| {
            log.end(self.number, reply, tokens)
                .inspect_err(|error| tracing::error!("cannot record a call: {error}"))
                .map_err(store_error)
        });
        self.tally.ended(if stored.is_ok() { outcome } else { Outcome::Cut });
        stored.inspect_err(|error| self.spans.iter().for_each(|spans| spans.fail(error.cause)))
    }

    fn elapsed_us(&self) -> u64 {
        self.started.elapsed().as_micros() as u64
    }
}

/// Input and output. Where a reply states no usage an event counts as a token, so that an agent
/// cannot slip a budget by not asking for usage, or by hanging up.
fn tokens_used(api: Api, reply: &Reply) -> [u64; 2] {
    let stated = form::usage_of(api, &reply.body, reply.is_stream());
    let [input, output] =
        stated.as_ref().map_or([0, 0], |usage| [usage.input_tokens, usage.output_tokens]);
    if reply.is_stream() && (stated.is_none() || reply.outcome != Outcome::Ok) {
        return [input, output.max(sse::events(&reply.body).count() as u64)];
    }
    [input, output]
}

fn unfinished() -> Error {
    crate::net::reply_cut("it closed before its end".into())
}

fn outcome_of(ending: Ending) -> Outcome {
    match ending {
        Ending::Complete => Outcome::Ok,
        Ending::Failed => Outcome::Error,
    }
}
