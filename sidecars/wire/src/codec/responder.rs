//! Turns a reply's events into the HTTP response that the caller expects.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::{HeaderValue, header};
use tokio::time::{Instant, Sleep};

use super::parts::{Observer, Parts};
use super::stored::Keeper;
use super::{CONTEXT_OVERFLOW, chat, failure, messages, mint_id, responses};
use crate::form::{Answer, Conversation, Event, Text, Tool};
use crate::json::{self, ObjectWriter};
use crate::{Api, Error, Response, aside, body, sse};

/// A stream that has been silent for this long, or at most twice as long, gets a keep-alive.
pub const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// Events that are ready at once go out in one chunk, up to about this size.
const CHUNK_BYTES: usize = 64 << 10;

/// What a reply repeats of its request.
pub struct Head {
    pub id: Text,
    pub model: Text,
    pub created: u64,
    pub tools: Vec<Arc<Tool>>,
    pub stream_usage: bool,
    pub previous_response_id: Option<Text>,
}

impl Head {
    pub fn tool(&self, name: &Text) -> Option<&Tool> {
        self.tools.iter().find(|tool| tool.name == *name).map(|tool| &**tool)
    }
}

/// Writes a reply in one API.
pub trait Writer: Observer + Send {
    fn head(&self) -> &Head;
    /// The events written since it was last emptied.
    fn out(&mut self) -> &mut Vec<u8>;
    fn start(&mut self);
    fn keep_alive(&mut self);
    fn end(&mut self, answer: &Answer);
    fn fail(&mut self, error: &Error);
    /// Why the stream cannot go on from the last event.
    fn fault(&mut self) -> Option<Error> {
        None
    }
    /// The body of a reply that is not streamed.
    fn whole(&self, out: &mut ObjectWriter, answer: &Answer);
}

/// Appends an event whose name is also its `type`.
pub fn typed_event(out: &mut Vec<u8>, name: &str, fill: impl FnOnce(&mut ObjectWriter)) {
    for piece in ["event: ", name, "\ndata: "] {
        out.extend_from_slice(piece.as_bytes());
    }
    json::object(out, |event| fill(event.kind(name)));
    out.extend_from_slice(b"\n\n");
}

/// Answers one call.
pub struct Responder {
    api: Api,
    streams: bool,
    accepted_at: Instant,
    pub(super) writer: Box<dyn Writer>,
    parts: Parts,
    keeper: Option<Keeper>,
}

impl Responder {
    pub(super) fn new(api: Api, conversation: &Conversation, keeper: Option<Keeper>) -> Self {
        let head = |prefix| Head {
            id: mint_id(prefix),
            model: conversation.model.clone().unwrap_or_default(),
            created: SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |age| age.as_secs()),
            tools: conversation.tools.clone(),
            stream_usage: conversation.stream_usage,
            previous_response_id: conversation.previous_response_id.clone(),
        };
        let writer: Box<dyn Writer> = match api {
            Api::Chat => Box::new(chat::reply_out::Chat::new(head("chatcmpl-"))),
            Api::Messages => Box::new(messages::reply_out::Messages::new(head("msg_"))),
            Api::Responses => Box::new(responses::reply_out::Responses::new(head("resp_"))),
        };
        let (streams, mut parts) = (conversation.stream, Parts::default());
        // An agent's history is the items that it was given, so with none the turn would vanish.
        parts.never_empty = api == Api::Responses;
        Self { api, streams, accepted_at: Instant::now(), writer, parts, keeper }
    }

    /// The response. Dropping it, or this future, drops `events`.
    ///
    /// An error before the first event is an HTTP error, unless a stream has waited [`KEEP_ALIVE`]
    /// for it. A later error, or an end without [`Event::End`], is the stream's last event.
    pub async fn respond(
        mut self,
        events: impl Stream<Item = Result<Event, Error>> + Send + 'static,
    ) -> Response {
        let mut events = events.chain(stream::once(async { Err(failure::broke_off()) })).boxed();
        if !self.streams {
            while let Some(event) = events.next().await {
                match event.map(|event| self.parts.add(event, &mut ())) {
                    Ok(Some(answer)) => return self.whole(&answer),
                    Ok(None) => {}
                    Err(error) => return self.refuse(error),
                }
            }
            return self.refuse(failure::broke_off());
        }
        let first =
            match tokio::time::timeout_at(self.accepted_at + KEEP_ALIVE, events.next()).await {
                Ok(Some(Err(error))) => return self.refuse(error),
                first => first.ok().flatten(),
            };
        self.writer.start();
        let events = Some(stream::iter(first).chain(events));
        let tick = Box::pin(tokio::time::sleep(KEEP_ALIVE));
        let streaming = Streaming { responder: self, events, tick, spoke: false };
        event_stream(body::stream(streaming))
    }

    /// The response for a call that failed before any of its reply.
    pub fn refuse(mut self, error: Error) -> Response {
        // Codex knows an overflow only when a stream tells it.
        if self.api == Api::Responses && self.streams && error.cause == CONTEXT_OVERFLOW {
            self.writer.start();
            self.writer.fail(&error);
            return event_stream(body::full(std::mem::take(self.writer.out())));
        }
        let json = json::built(|out| failure::write(out, self.api, &error));
        error.into_response().map(|_| body::full(json.into_bytes()))
    }

    fn whole(&mut self, answer: &Answer) -> Response {
        self.keep(answer);
        let json = json::built(|out| self.writer.whole(out, answer));
        aside::json_response(json.into_bytes())
    }

    fn keep(&mut self, answer: &Answer) {
        if let Some(keeper) = self.keeper.take() {
            keeper.keep(&self.writer.head().id, &answer.message);
        }
    }

    /// Writes one event, and says whether the stream goes on.
    fn write(&mut self, event: Result<Event, Error>) -> bool {
        let before = self.writer.out().len();
        let mut added = event.map(|event| self.parts.add(event, &mut *self.writer));
        if let Some(fault) = self.writer.fault() {
            self.writer.out().truncate(before);
            added = Err(fault);
        }
        match added {
            Ok(None) => return true,
            Ok(Some(answer)) => {
                self.keep(&answer);
                self.writer.end(&answer);
            }
            Err(error) => self.writer.fail(&error),
        }
        false
    }
}

pub(super) fn event_stream(body: crate::Body) -> Response {
    let mut response = Response::new(body);
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(sse::CONTENT_TYPE));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    response
}

struct Streaming<S> {
    responder: Responder,
    /// None once the last event is written.
    events: Option<S>,
    tick: Pin<Box<Sleep>>,
    /// Whether anything went out since the last tick. It spares each event a reset of the timer.
    spoke: bool,
}

impl<S: Stream<Item = Result<Event, Error>> + Unpin> Stream for Streaming<S> {
    type Item = Result<Bytes, Error>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { responder, events, tick, spoke } = self.get_mut();
        while let Some(source) = events
            && responder.writer.out().len() < CHUNK_BYTES
            && let Poll::Ready(event) = source.poll_next_unpin(context)
        {
            if !event.is_some_and(|event| responder.write(event)) {
                *events = None;
            }
        }
        while responder.writer.out().is_empty() {
            if events.is_none() {
                return Poll::Ready(None);
            }
            std::task::ready!(tick.as_mut().poll(context));
            tick.as_mut().reset(Instant::now() + KEEP_ALIVE);
            if !std::mem::take(spoke) {
                responder.writer.keep_alive();
            }
        }
        *spoke = true;
        let chunk = Bytes::copy_from_slice(responder.writer.out());
        responder.writer.out().clear();
        Poll::Ready(Some(Ok(chunk)))
    }
}
