//! A call between its hop and its agent. The agent drives it; its session can end it at any time.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::response::Parts;
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use rollway_rollout::Outcome;
use rollway_wire::{Body, Error, Reply, Response, body, sse};

use super::transcript::Transcript;
use crate::net::REPLY_CUT;
use crate::secret::redact_message;
use crate::sessions::InFlight;

pub(super) struct Flight(Mutex<State>);

struct State {
    /// None once the call is stored.
    transcript: Option<Transcript>,
    stage: Stage,
    agent: Option<Waker>,
    unread_since: Option<Instant>,
    unread_for: Duration,
}

enum Stage {
    Starting,
    Waiting(BoxFuture<'static, Result<(Parts, Content), Error>>),
    /// The whole response, with the call already stored.
    Answered(Response),
    Streaming(Body),
    /// What is left to hand over of a stream, with the call already stored.
    Closing(VecDeque<Result<Bytes, Error>>),
}

enum Content {
    Whole(Bytes),
    Streamed(Body),
}

/// A body of known length is taken whole: its last byte would tell the agent that it is complete.
async fn arrive(reply: Reply) -> Result<(Parts, Content), Error> {
    let (head, body) = reply.await?.into_parts();
    if sse::is_stream(&head.headers) || body.size_hint().exact().is_none() {
        return Ok((head, Content::Streamed(body)));
    }
    Ok((head, Content::Whole(body::collect(body).await?)))
}

impl Flight {
    pub fn new(transcript: Transcript) -> Arc<Self> {
        let (transcript, stage) = (Some(transcript), Stage::Starting);
        Arc::new(Self(Mutex::new(State {
            transcript,
            stage,
            agent: None,
            unread_since: None,
            unread_for: Duration::ZERO,
        })))
    }

    /// Dropping this, or the response's body, cancels the call.
    pub async fn fly(self: Arc<Self>, reply: Reply) -> Response {
        if let stage @ Stage::Starting = &mut self.0.lock().stage {
            *stage = Stage::Waiting(Box::pin(arrive(reply)));
        }
        let relay = Relay(self);
        match poll_fn(|cx| relay.0.0.lock().poll_head(cx)).await {
            (head, Some(whole)) => Response::from_parts(head, whole),
            (head, None) => Response::from_parts(head, relay.boxed_unsync()),
        }
    }
}

impl InFlight for Flight {
    fn cancel(&self, reason: Error) {
        let mut state = self.0.lock();
        // Our own fault, such as a shutdown, is an outage that the trainer must see.
        let outcome =
            if reason.status.is_server_error() { Outcome::Cut } else { Outcome::Cancelled };
        state.fail(reason, outcome);
        state.agent.take().inspect(|agent| agent.wake_by_ref());
    }

    fn unread_for(&self) -> Duration {
        let State { unread_since, unread_for, .. } = &mut *self.0.lock();
        if let Some(since) = unread_since {
            *unread_for += std::mem::replace(since, Instant::now()).elapsed();
        }
        *unread_for
    }
}

impl State {
    fn poll_head(&mut self, cx: &mut Context) -> Poll<(Parts, Option<Body>)> {
        if let Stage::Waiting(reply) = &mut self.stage {
            let Poll::Ready(replied) = reply.poll_unpin(cx) else { return self.wait(cx) };
            match replied {
                Ok((head, Content::Streamed(body))) => {
                    self.transcript.iter_mut().for_each(|transcript| transcript.head(&head));
                    self.stage = Stage::Streaming(body);
                    return Poll::Ready((head, None));
                }
                Ok((head, Content::Whole(whole))) => {
                    match self.transcript.as_mut().map(|transcript| transcript.judge(&head, &whole))
                    {
                        Some(Ok(outcome)) => self.answer(head, whole, outcome),
                        Some(Err(error)) => self.fail(error, Outcome::Cut),
                        None => {}
                    }
                }
                Err(error) => {
                    let outcome =
                        if error.cause == REPLY_CUT { Outcome::Cut } else { Outcome::Error };
                    self.fail(error, outcome);
                }
            }
        }
        let Stage::Answered(response) = std::mem::replace(&mut self.stage, Stage::Starting) else {
            unreachable!("a call that stops waiting has an answer");
        };
        let (head, body) = response.into_parts();
        Poll::Ready((head, Some(body)))
    }

    fn answer(&mut self, head: Parts, whole: Bytes, outcome: Outcome) {
        let Some(mut transcript) = self.transcript.take() else { return };
        transcript.head(&head);

        let response = Response::from_parts(head, body::full(transcript.hand(whole)));
        let stored = transcript.store(outcome);
        self.stage = Stage::Answered(stored.map_or_else(Error::into_response, |()| response));
    }

    fn poll_chunk(&mut self, cx: &mut Context) -> Poll<Option<Result<Bytes, Error>>> {
        while let (Stage::Streaming(upstream), Some(transcript)) =
            (&mut self.stage, &mut self.transcript)
        {
            let step = match Pin::new(upstream).poll_frame(cx) {
                Poll::Pending => return self.wait(cx),
                Poll::Ready(None) => transcript.close(),
                Poll::Ready(Some(frame)) => {
                    frame.and_then(|frame| transcript.chunk(frame.into_data().unwrap_or_default()))
                }
            };
            match step {
                Ok((bytes, None)) if bytes.is_empty() => {}
                Ok((bytes, None)) => {
                    self.unread_since = Some(Instant::now());
                    return Poll::Ready(Some(Ok(bytes)));
                }
                Ok((last, Some(outcome))) => self.close(last, outcome, None),
                Err(error) => self.fail(error, Outcome::Cut),
            }
        }
        let Stage::Closing(rest) = &mut self.stage else { return Poll::Ready(None) };
        Poll::Ready(rest.pop_front())
    }

    /// Stores a streamed call. Its `last` bytes reach the agent only if that worked.
    fn close(&mut self, last: Bytes, outcome: Outcome, error: Option<Error>) {
        let Some(transcript) = self.transcript.take() else { return };
        let api = transcript.api();
        let (last, error) = match transcript.store(outcome) {
            Ok(()) => (last, error),
            Err(error) => (api.map(|api| error.to_event(api)).unwrap_or_default(), Some(error)),
        };
        let last = Some(last).filter(|last| !last.is_empty());
        self.stage = Stage::Closing(last.map(Ok).into_iter().chain(error.map(Err)).collect());
    }

    fn fail(&mut self, mut error: Error, outcome: Outcome) {
        let Some(transcript) = &mut self.transcript else { return };
        transcript.blame(&error, outcome);
        error.message = redact_message(&error.message);
        if let Stage::Streaming(_) = self.stage {
            let event = transcript.api().map(|api| error.to_event(api)).unwrap_or_default();
            let event = transcript.hand(event);
            self.close(event, outcome, Some(error));
        } else {
            let (head, body) = error.to_http().into_parts();
            self.answer(head, body, outcome);
        }
    }

    fn wait<T>(&mut self, cx: &Context) -> Poll<T> {
        self.unread_since = None;
        if !self.agent.as_ref().is_some_and(|agent| agent.will_wake(cx.waker())) {
            self.agent = Some(cx.waker().clone());
        }
        Poll::Pending
    }
}

/// The agent's hold on its call.
struct Relay(Arc<Flight>);

/// The agent hung up. Its session can still reach the flight, so one that ends now waits for this.
impl Drop for Relay {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        if let Some(transcript) = state.transcript.take() {
            let _ = transcript.store(Outcome::Cancelled);
        }
    }
}

impl http_body::Body for Relay {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let chunk = ready!(self.0.0.lock().poll_chunk(cx));
        Poll::Ready(chunk.map(|chunk| chunk.map(Frame::data)))
    }
}
