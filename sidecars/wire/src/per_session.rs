//! A sidecar's state in each session, also where it stands alone and no gateway keeps it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Call, Request, SessionState};

/// Past this many sessions, the oldest is forgotten.
const MAX_SESSIONS: usize = 10_000;

/// Empty for a request that names none, so that all such requests are one session.
pub fn session_id(request: &Request) -> &str {
    request.headers().get("x-session-id").and_then(|id| id.to_str().ok()).unwrap_or_default()
}

#[derive(Default)]
pub struct PerSession<S>(Mutex<Alone<S>>);

#[derive(Default)]
struct Alone<S> {
    states: HashMap<String, Arc<Mutex<S>>>,
    oldest_first: VecDeque<String>,
}

impl<S: SessionState> PerSession<S> {
    /// Runs `work` on the state of the request's session.
    pub fn with<T>(&self, request: &Request, work: impl FnOnce(&mut S) -> T) -> T {
        match Call::of(request) {
            Some(call) => call.with_state(work),
            None => work(&mut self.alone(session_id(request)).lock()),
        }
    }

    fn alone(&self, id: &str) -> Arc<Mutex<S>> {
        let Alone { states, oldest_first } = &mut *self.0.lock();
        if !states.contains_key(id) {
            oldest_first.push_back(id.into());
            if oldest_first.len() > MAX_SESSIONS {
                oldest_first.pop_front().map(|oldest| states.remove(&oldest));
            }
        }
        states.entry(id.into()).or_default().clone()
    }
}
