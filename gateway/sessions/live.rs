//! A session whose log this process holds: its calls in flight, its budgets, its sidecars' state.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::StatusCode;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rollway_rollout::{Counts, LogWriter, Session};
use rollway_wire::{Error, Fields, Memory, body};
use tokio::sync::Semaphore;

/// Far above an agent's sub-agents and parallel calls.
const MAX_CALLS_IN_FLIGHT: usize = 256;
const MAX_DECODERS: usize = 4;
/// The request bytes that one session may have in memory.
const MAX_HELD_BYTES: usize = body::MAX_BYTES * 3 / 2;

/// A call that has begun, as its session sees it.
pub trait InFlight: Send + Sync {
    /// Records the call as unfinished, closes its upstream, and gives the agent this error.
    fn cancel(&self, reason: Error);

    /// How long the agent has kept its reply waiting, in all. It counts the waits that it is
    /// asked during, so it must be asked often.
    fn unread_for(&self) -> Duration;
}

pub struct Live {
    /// As it was when the log was opened.
    pub session: Session,
    /// None once the session has ended.
    log: Mutex<Option<LogWriter>>,
    flights: Mutex<Vec<Weak<dyn InFlight>>>,
    admitted: AtomicUsize,
    held_bytes: AtomicUsize,
    revoked: AtomicBool,
    last_used: Mutex<Instant>,
    memory: Memory,
    /// Turns at decoding a compressed request, since each decoder may take a window of 8 MiB.
    pub decoders: Semaphore,
}

pub fn session_ended() -> Error {
    let message = "this session has ended, and its key is revoked; start a new session";
    Error::new(StatusCode::UNAUTHORIZED, "session_ended", message)
}

impl Live {
    pub(super) fn new(session: Session, log: LogWriter) -> Arc<Self> {
        Arc::new(Self {
            revoked: session.closed.into(),
            session,
            log: Some(log).into(),
            flights: Mutex::default(),
            admitted: 0.into(),
            held_bytes: 0.into(),
            last_used: Instant::now().into(),
            memory: Memory::default(),
            decoders: Semaphore::new(MAX_DECODERS),
        })
    }

    pub fn log(&self) -> Result<MappedMutexGuard<'_, LogWriter>, Error> {
        MutexGuard::try_map(self.log.lock(), Option::as_mut).map_err(|_| session_ended())
    }

    pub fn admit(self: Arc<Self>) -> Result<Admission, Error> {
        let others = self.admitted.fetch_add(1, Ordering::Relaxed);
        let admission = Admission { live: self, bytes: 0 };
        if others >= MAX_CALLS_IN_FLIGHT {
            let limit = format!("{MAX_CALLS_IN_FLIGHT} calls in flight");
            return Err(too_busy("too_many_calls", &limit));
        }
        Ok(admission)
    }

    /// The budget, by name, that leaves no room for another call.
    pub fn spent_budget(&self, log: &LogWriter) -> Option<(&'static str, u64)> {
        let budgets = [
            ("max_calls", self.session.max_calls, log.begun()),
            ("max_tokens", self.session.max_tokens, log.counts().output_tokens),
        ];
        budgets
            .into_iter()
            .find_map(|(name, limit, used)| Some((name, limit.filter(|&l| used >= l)?)))
    }

    /// Checked with the log locked, so that no call begins after the session's end has.
    pub fn check_open(&self) -> Result<(), Error> {
        if self.revoked.load(Ordering::SeqCst) { Err(session_ended()) } else { Ok(()) }
    }

    pub fn track(&self, flight: Weak<dyn InFlight>) {
        let mut flights = self.flights.lock();
        flights.retain(|flight| flight.strong_count() > 0);
        flights.push(flight);
    }

    pub(super) fn flights(&self) -> Vec<Arc<dyn InFlight>> {
        self.flights.lock().iter().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn revoke(&self) {
        let _log = self.log.lock();
        self.revoked.store(true, Ordering::SeqCst);
    }

    /// Lets go of the log, and so of the lock on its file.
    pub(super) fn release(&self) {
        self.log.lock().take();
    }

    /// None while a call is under way.
    pub(super) fn idle_since(&self) -> Option<Instant> {
        (self.admitted.load(Ordering::Relaxed) == 0).then(|| *self.last_used.lock())
    }

    pub(super) fn counts(&self) -> Option<Counts> {
        self.log().ok().map(|log| log.counts())
    }
}

impl rollway_wire::Session for Live {
    fn id(&self) -> &str {
        &self.session.id
    }

    fn set(&self) -> &Fields {
        &self.session.set
    }

    fn notes(&self, topic: &str, skip: usize) -> Vec<Bytes> {
        let notes = |log: &LogWriter| log.notes(topic).iter().skip(skip).cloned().collect();
        self.log.lock().as_ref().map(notes).unwrap_or_default()
    }

    fn memory(&self) -> &Memory {
        &self.memory
    }
}

/// One call's place in its session, and its request's share of the session's memory.
pub struct Admission {
    pub live: Arc<Live>,
    bytes: usize,
}

impl Admission {
    /// Raises the share to `bytes`. It lasts as long as the call: a hop may keep the request.
    pub fn hold(&mut self, bytes: usize) -> Result<(), Error> {
        let more = bytes.saturating_sub(self.bytes);
        let fits = |held: usize| Some(held + more).filter(|&held| held <= MAX_HELD_BYTES);
        if self.live.held_bytes.try_update(Ordering::Relaxed, Ordering::Relaxed, fits).is_err() {
            let limit = format!("{} MiB of requests under way", MAX_HELD_BYTES >> 20);
            return Err(too_busy("too_many_bytes", &limit));
        }
        self.bytes += more;
        Ok(())
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        *self.live.last_used.lock() = Instant::now();
        self.live.held_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
        self.live.admitted.fetch_sub(1, Ordering::Relaxed);
    }
}

fn too_busy(cause: &'static str, limit: &str) -> Error {
    let message = format!("this session is at its limit of {limit}; wait for a call to end");
    Error::new(StatusCode::TOO_MANY_REQUESTS, cause, message).retryable()
}
