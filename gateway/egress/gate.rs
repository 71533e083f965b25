//! Stands before each last hop: it holds calls during a pause, and over the concurrency cap.

use std::collections::{HashMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use rollway_wire::{
    Body, Call, Error, Fields, Handler, Hop, Interruptible, Reply, Request, Response, WeightVersion,
};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use crate::telemetry::{Queue, Span};

#[derive(Clone, Copy, Default, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PauseMode {
    #[default]
    Drain,
    Abort,
}

pub struct Gate {
    next: Hop,
    cap: Option<usize>,
    state: Mutex<State>,
    /// Wakes a pause when the last request has left, or when it is called off.
    settled: Notify,
    pub queue: Arc<Queue>,
}

#[derive(Default)]
struct State {
    paused: bool,
    active: usize,
    weight_version: Option<Arc<str>>,
    abort: CancellationToken,
    /// Sessions take turns, so that one with many calls does not starve the rest.
    turns: VecDeque<String>,
    waiting: HashMap<String, VecDeque<Waiter>>,
}

struct Waiter {
    request_id: String,
    turn: oneshot::Sender<Permit>,
}

/// A request's place at the engine.
struct Permit(Option<Arc<Gate>>);

impl Drop for Permit {
    fn drop(&mut self) {
        let Some(gate) = self.0.take() else { return };
        let mut state = gate.state.lock();
        state.active -= 1;
        gate.admit_waiting(&mut state);
        if state.paused && state.active == 0 {
            gate.settled.notify_waiters();
        }
    }
}

impl Gate {
    pub fn new(next: Hop, cap: Option<usize>) -> Arc<Self> {
        let (state, settled, queue) = Default::default();
        Arc::new(Self { next, cap, state, settled, queue })
    }

    pub fn pause(&self, mode: PauseMode) {
        let mut state = self.state.lock();
        state.paused = true;
        self.queue.set_paused(true);
        if mode == PauseMode::Abort {
            state.abort.cancel();
        }
    }

    /// Waits until no request is active. False if a resume came first.
    pub async fn drained(&self) -> bool {
        loop {
            let settled = self.settled.notified();
            let (paused, active) = (self.is_paused(), self.state.lock().active);
            if !paused || active == 0 {
                return paused;
            }
            settled.await;
        }
    }

    pub fn resume(self: &Arc<Self>, weight_version: Option<&str>) {
        let mut state = self.state.lock();
        state.paused = false;
        self.queue.set_paused(false);
        state.weight_version = weight_version.map(Arc::from);
        if state.abort.is_cancelled() {
            state.abort = CancellationToken::new();
        }
        self.admit_waiting(&mut state);
        self.settled.notify_waiters();
    }

    pub fn is_paused(&self) -> bool {
        self.state.lock().paused
    }

    pub(super) fn pause_holds(&self, call: &Call) -> bool {
        let state = self.state.lock();
        let mut waiters = state.waiting.get(call.session().id()).into_iter().flatten();
        state.paused && waiters.any(|waiter| waiter.request_id == call.request_id())
    }

    fn has_room(&self, state: &State) -> bool {
        !state.paused && self.cap.is_none_or(|cap| state.active < cap)
    }

    fn admit_waiting(self: &Arc<Self>, state: &mut State) {
        while self.has_room(state)
            && let Some(session) = state.turns.pop_front()
        {
            let mut queue = state.waiting.remove(&session).unwrap_or_default();
            while let Some(waiter) = queue.pop_front() {
                match waiter.turn.send(Permit(Some(self.clone()))) {
                    Ok(()) => {
                        state.active += 1;
                        break;
                    }
                    Err(mut unwanted) => unwanted.0 = None,
                }
            }
            if !queue.is_empty() {
                state.turns.push_back(session.clone());
                state.waiting.insert(session, queue);
            }
        }
    }

    /// A permit now, or the promise of one.
    fn enter(self: &Arc<Self>, call: Option<&Call>) -> Result<Permit, oneshot::Receiver<Permit>> {
        let state = &mut *self.state.lock();
        if self.has_room(state) {
            state.active += 1;
            return Ok(Permit(Some(self.clone())));
        }
        let (session, request_id) =
            call.map_or(("", ""), |call| (call.session().id(), call.request_id()));
        let (turn, promise) = oneshot::channel();
        let queue = state.waiting.entry(session.into()).or_insert_with(|| {
            state.turns.push_back(session.into());
            VecDeque::new()
        });
        queue.retain(|waiter| !waiter.turn.is_closed());
        queue.push_back(Waiter { request_id: request_id.into(), turn });
        Err(promise)
    }

    async fn pass(self: Arc<Self>, request: Request, permit: Permit) -> Result<Response, Error> {
        let interruptible = request.extensions().get::<Interruptible>().is_some();
        let (version, abort) = {
            let state = self.state.lock();
            (state.weight_version.clone(), interruptible.then(|| state.abort.child_token()))
        };
        let reply = self.next.send(request);
        let mut response = match &abort {
            Some(abort) => abort.run_until_cancelled(reply).await.ok_or_else(Error::paused)?,
            None => reply.await,
        }?;
        if let Some(version) = version {
            response.extensions_mut().insert(WeightVersion(version));
        }
        if response.body().size_hint().exact().is_some() {
            return Ok(response);
        }
        let abort = abort.map(|abort| Box::pin(abort.cancelled_owned()));
        Ok(response.map(|body| Permitted { open: Some((body, permit)), abort }.boxed_unsync()))
    }
}

impl Handler for Gate {
    fn handle(self: Arc<Self>, request: Request) -> Reply {
        match self.enter(Call::of(&request)) {
            Ok(permit) => Box::pin(self.pass(request, permit)),
            Err(promise) => Box::pin(async move {
                let waiting =
                    (self.queue.join(), Span::of(&request).map(|span| span.child("queue")));
                let permit = promise.await.map_err(|_| Error::paused())?;
                drop(waiting);
                self.pass(request, permit).await
            }),
        }
    }

    fn status(&self) -> Fields {
        let mut status = self.next.status();
        let state = self.state.lock();
        let waiting =
            state.waiting.values().flatten().filter(|waiter| !waiter.turn.is_closed()).count();
        status.extend([
            ("paused".into(), json!(state.paused)),
            ("weight_version".into(), json!(state.weight_version.as_deref())),
            ("concurrency".into(), json!(self.cap)),
            ("active".into(), json!(state.active)),
            ("waiting".into(), json!(waiting)),
        ]);
        status
    }

    fn check(self: Arc<Self>) -> BoxFuture<'static, Result<Vec<String>, Error>> {
        Box::pin(async move { self.next.check().await })
    }
}

struct Permitted {
    /// Dropped at the body's end, which its reader may outlive.
    open: Option<(Body, Permit)>,
    abort: Option<Pin<Box<WaitForCancellationFutureOwned>>>,
}

impl http_body::Body for Permitted {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Some((body, _)) = &mut self.open else { return Poll::Ready(None) };
        let mut polled = Pin::new(body).poll_frame(cx);
        if polled.is_pending()
            && self.abort.as_mut().is_some_and(|abort| abort.as_mut().poll(cx).is_ready())
        {
            polled = Poll::Ready(Some(Err(Error::paused())));
        }
        if let Poll::Ready(None | Some(Err(_))) = polled {
            self.open = None;
        }
        polled
    }
}
