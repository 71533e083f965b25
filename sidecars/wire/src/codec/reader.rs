//! Reads an upstream's reply into events, as it arrives or from a record.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, stream};
use http_body_util::BodyExt;

use super::parts::Parts;
use super::sequencer::Sequencer;
use super::usage::Tally;
use super::{chat, failure, messages, responses};
use crate::form::{Answer, Event, Finish, Text, Tool};
use crate::json::{Doc, Invalid, Node, Object, Parsed};
use crate::{Api, Error, Response, body, sse};

/// What a codec has learned of a reply.
#[derive(Default)]
pub struct Progress {
    pub parts: Sequencer,
    pub usage: Tally,
    pub details: chat::details::Details,
    /// Whether a Chat reply has had any text.
    pub spoke: bool,
    pub finish: Option<Finish>,
    pub id: Option<Text>,
    /// The places of the items whose content has come as deltas.
    pub streamed_items: HashSet<u64>,
    pub done_items: u64,
    /// The place of the last item that had text.
    pub text_item: Option<u64>,
    /// The API's last event has come.
    pub ended: bool,
}

/// Reads one reply. It has no I/O: give it bytes, and take its events.
pub struct Reader {
    api: Api,
    /// None for a reply that is one JSON body.
    framer: Option<sse::Framer>,
    whole: Vec<u8>,
    bytes_read: usize,
    progress: Progress,
    started: bool,
    /// Whether the reply must say why it ended. A proxy can add the last event to a cut stream.
    needs_reason: bool,
    /// The last event or the error. Nothing is read after it.
    outcome: Option<Result<Event, Error>>,
    done: bool,
}

impl Reader {
    /// `tools` are those on offer, by which a name that is still arriving is told from a whole one.
    pub fn new(api: Api, streamed: bool, tools: Vec<Arc<Tool>>) -> Self {
        Self {
            api,
            framer: streamed.then(sse::Framer::default),
            whole: Vec::new(),
            bytes_read: 0,
            progress: Progress { parts: Sequencer::new(tools), ..Progress::default() },
            started: false,
            needs_reason: false,
            outcome: None,
            done: false,
        }
    }

    /// The events of a successful response. They end with [`Event::End`] or an error.
    pub fn events(
        api: Api,
        response: Response,
        tools: Vec<Arc<Tool>>,
    ) -> impl Stream<Item = Result<Event, Error>> + Send + use<> {
        let mut reader = Self::new(api, sse::is_stream(response.headers()), tools);
        reader.needs_reason = reader.framer.is_some();
        let mut body = response.into_body();
        stream::poll_fn(move |context| {
            loop {
                if reader.done || !reader.progress.parts.ready.is_empty() {
                    return std::task::Poll::Ready(reader.next());
                }
                match std::task::ready!(std::pin::pin!(body.frame()).poll(context)) {
                    Some(Ok(frame)) => reader.push(frame.into_data().unwrap_or_default()),
                    Some(Err(error)) => reader.step(|_| Err(error)),
                    None => reader.close(),
                }
            }
        })
    }

    pub fn push(&mut self, chunk: Bytes) {
        self.step(|reader| {
            reader.bytes_read += chunk.len();
            if reader.bytes_read > body::MAX_BYTES {
                return Err(Error::bad_gateway("reply_too_large", Error::too_large().message));
            }
            match &mut reader.framer {
                Some(framer) => framer.push(chunk).and_then(|batch| reader.batch(&batch)),
                None => {
                    reader.whole.extend_from_slice(&chunk);
                    Ok(())
                }
            }
        });
    }

    /// Says that the body ended cleanly.
    pub fn close(&mut self) {
        self.step(|reader| {
            match reader.framer.as_mut().map(sse::Framer::finish) {
                // An event that no blank line closed counts if it is whole.
                Some(rest) => reader.batch(&rest).map_err(|error| match error.cause {
                    MALFORMED => failure::broke_off(),
                    _ => error,
                })?,
                None => {
                    let whole = std::mem::take(&mut reader.whole);
                    reader.json(b"", whole.into())?;
                    reader.progress.ended = true;
                }
            }
            // Some Chat servers send no `[DONE]`.
            reader.progress.ended |= reader.api == Api::Chat && reader.progress.finish.is_some();
            if reader.progress.ended { Ok(()) } else { Err(failure::broke_off()) }
        });
    }

    fn step(&mut self, work: impl FnOnce(&mut Self) -> Result<(), Error>) {
        if self.done {
            return;
        }
        self.outcome = match work(self) {
            Ok(()) if self.progress.ended => Some(self.end()),
            Ok(()) => None,
            Err(error) => Some(Err(error)),
        };
        self.done = self.outcome.is_some();
    }

    fn end(&mut self) -> Result<Event, Error> {
        let Progress { parts, usage, finish, .. } = &mut self.progress;
        if finish.is_none() && (self.needs_reason || !self.started || parts.is_inside_a_call()) {
            return Err(failure::broke_off());
        }
        parts.finish().map_err(malformed)?;
        Ok(Event::End {
            finish: finish.take().unwrap_or(Finish::Stop),
            usage: usage.usage(self.api),
        })
    }

    fn batch(&mut self, batch: &Bytes) -> Result<(), Error> {
        for event in sse::events(batch) {
            match event.data {
                _ if self.progress.ended => break,
                data if data.trim_ascii().is_empty() => {}
                data if data.trim_ascii() == b"[DONE]" => {
                    self.progress.ended = self.api == Api::Chat
                }
                _ if event.name == b"ping" => {}
                Cow::Borrowed(data) => self.json(event.name, batch.slice_ref(data))?,
                Cow::Owned(data) => self.json(event.name, data.into())?,
            }
        }
        Ok(())
    }

    fn json(&mut self, event_name: &[u8], data: Bytes) -> Result<(), Error> {
        let failed = || failure::upstream_error(None, &data);
        if event_name == b"error" {
            return Err(failed());
        }
        let doc = Doc::parse(data.clone()).map_err(malformed)?;
        let object = doc.root().object().map_err(malformed)?;
        if is_error(&object) {
            return Err(failed());
        }
        let read: fn(&Object, &mut Progress) -> Parsed<()> = match (self.api, self.framer.is_some())
        {
            (Api::Chat, true) => chat::reply_in::chunk,
            (Api::Chat, false) => chat::reply_in::whole,
            (Api::Messages, true) => messages::reply_in::event,
            (Api::Messages, false) => messages::reply_in::whole,
            (Api::Responses, true) => responses::reply_in::event,
            (Api::Responses, false) => responses::reply_in::whole,
        };
        if !std::mem::replace(&mut self.started, true) {
            self.progress.parts.ready.push_back(Event::Start);
        }
        read(&object, &mut self.progress).map_err(malformed)
    }
}

/// The events so far, and last of all the end or the error.
impl Iterator for Reader {
    type Item = Result<Event, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.progress.parts.ready.pop_front().map(Ok).or_else(|| self.outcome.take())
    }
}

fn is_error(object: &Object) -> bool {
    let says = |field| object.maybe(field, Node::word).ok().flatten();
    object.filled("error").is_some()
        || says("object") == Some("error")
        || matches!(says("type"), Some("error" | "response.failed"))
}

const MALFORMED: &str = "malformed_reply";

fn malformed(invalid: Invalid) -> Error {
    Error::bad_gateway(MALFORMED, format!("the upstream's reply cannot be used: {invalid}"))
        .retryable()
}

/// A reply as it was recorded.
#[derive(Clone, Debug)]
pub struct Recorded {
    pub answer: Answer,
    /// A response's id, which a later request may give as `previous_response_id`.
    pub id: Option<Text>,
}

/// Reads a whole reply. One that failed or broke off is an error.
pub fn decode_reply(api: Api, body: &Bytes, streamed: bool) -> Result<Recorded, Error> {
    let mut reader = Reader::new(api, streamed, Vec::new());
    reader.push(body.clone());
    reader.close();
    let (id, mut parts) = (reader.progress.id.take(), Parts::default());
    for event in reader {
        if let Some(answer) = parts.add(event?, &mut ()) {
            return Ok(Recorded { answer, id });
        }
    }
    Err(failure::broke_off())
}
