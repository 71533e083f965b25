//! Sessions from their making to their end. Those in use are in memory, the rest only in the store.

mod live;
mod upkeep;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use http::StatusCode;
use parking_lot::{Mutex, MutexGuard, RwLock};
use rollway_rollout::{self as rollout, End, KeyHash, NewSession, Session, State, Store};
use rollway_wire::Error;
use tokio::sync::Notify;

pub use self::live::{Admission, InFlight, Live};
use crate::secret::Secret;
use crate::telemetry::Tracer;

pub struct Sessions {
    pub store: Store,
    by_key: RwLock<HashMap<KeyHash, Arc<Live>>>,
    by_number: Mutex<HashMap<u64, Entry>>,
    /// Loading, ending and putting away a session each hold the lock that its number picks.
    turns: [Mutex<()>; 64],
    /// Wakes long polls.
    pub published: Notify,
    pub tracer: OnceLock<Option<Arc<Tracer>>>,
}

struct Entry {
    live: Arc<Live>,
    key: Option<KeyHash>,
}

fn hash(key: &[u8]) -> KeyHash {
    KeyHash(blake3::hash(key).into())
}

pub fn store_error(error: rollout::Error) -> Error {
    use rollout::Error as E;
    let (status, cause) = match error {
        E::Invalid(_) => (StatusCode::BAD_REQUEST, "bad_request"),
        E::NotFound(_) => (StatusCode::NOT_FOUND, "no_such_session"),
        E::Conflict(_) => (StatusCode::CONFLICT, "conflict"),
        E::Busy(_) => (StatusCode::CONFLICT, "session_busy"),
        E::Io { .. } | E::Index(_) => (StatusCode::SERVICE_UNAVAILABLE, "store_failed"),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, "store_unreadable"),
    };
    let retry = status == StatusCode::SERVICE_UNAVAILABLE;
    Error { retry, ..Error::new(status, cause, error.to_string()) }
}

impl Sessions {
    pub fn new(store: Store) -> Arc<Self> {
        Arc::new(Self {
            store,
            by_key: RwLock::default(),
            by_number: Mutex::default(),
            turns: std::array::from_fn(|_| Mutex::default()),
            published: Notify::new(),
            tracer: OnceLock::new(),
        })
    }

    /// Runs store work, which blocks, off the threads that serve calls.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, rollout::Error> + Send + 'static,
    ) -> Result<T, Error> {
        let sessions = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&sessions)).await;
        let failed =
            |error| Error::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", format!("{error}"));
        done.map_err(failed)?.map_err(store_error)
    }

    /// The open session that `key` belongs to.
    pub async fn authenticate(self: &Arc<Self>, key: &[u8]) -> Result<Option<Arc<Live>>, Error> {
        let key = hash(key);
        if let Some(live) = self.by_key.read().get(&key) {
            return Ok(Some(live.clone()));
        }
        self.blocking(move |sessions| {
            let Some(session) = sessions.store.by_key(key)? else { return Ok(None) };
            let _turn = sessions.turn(&session);
            // It may have ended or got a new key while we waited.
            let Some(session) = sessions.store.by_key(key)? else { return Ok(None) };
            let live = sessions.load(&session)?;
            sessions.list_under(&session, Some(key));
            Ok(Some(live))
        })
        .await
    }

    pub fn create(&self, asked: NewSession) -> Result<(Session, Secret), rollout::Error> {
        let key = Secret::generate();
        Ok((self.store.create(asked, hash(key.expose().as_bytes()))?, key))
    }

    /// Gives an open session a new key, since only a hash of the old one was kept.
    pub fn rekey(&self, id: &str) -> Result<(Session, Secret), rollout::Error> {
        let (session, key) = (self.store.get(id)?, Secret::generate());
        let _turn = self.turn(&session);
        if session.state == State::Open {
            self.load(&session)?;
        }
        let session = self.store.rekey(&session, hash(key.expose().as_bytes()))?;
        self.list_under(&session, None);
        Ok((session, key))
    }

    /// Keeps a session's log with this process for as long as the result is held.
    pub fn hold(&self, id: &str) -> Result<Arc<Live>, rollout::Error> {
        let session = self.store.get(id)?;
        let _turn = self.turn(&session);
        self.load(&session)
    }

    /// A session with its counts brought up to date.
    pub fn freshen(&self, mut session: Session) -> Session {
        let counts = self.loaded(&session).and_then(|live| live.counts());
        session.counts = counts.unwrap_or(session.counts);
        session
    }

    pub fn close(&self, id: &str) -> Result<Session, rollout::Error> {
        let session = self.store.get(id)?;
        if session.closed {
            return Ok(session);
        }
        let _turn = self.turn(&session);
        let live = self.load(&session)?;
        let session = self.store.update(&session, |session| session.closed = true)?;
        self.list_under(&session, None);
        live.revoke();
        Ok(self.freshen(session))
    }

    pub fn end(&self, id: &str, end: End) -> Result<Session, rollout::Error> {
        self.end_if(id, end, |_| true)
    }

    fn end_if(
        &self,
        id: &str,
        end: End,
        due: fn(&Session) -> bool,
    ) -> Result<Session, rollout::Error> {
        let _turn = self.turn(&self.store.get(id)?);
        let session = self.store.get(id)?;
        if session.state != State::Open || !due(&session) {
            return session.check_repeat(&end).map(|()| session);
        }
        let live = self.load(&session)?;
        self.stop_calls(&live);
        let mut log = live.log().map_err(|_| rollout::Error::NotFound(id.into()))?;
        let session = self.store.end(&session, &mut log, end)?;
        drop(log);
        self.unload(&session);
        self.published.notify_waiters();
        if let Some(Some(tracer)) = self.tracer.get() {
            tracer.session_ended(&session);
        }
        Ok(session)
    }

    pub fn delete(&self, id: &str) -> Result<(), rollout::Error> {
        let session = match self.store.get(id) {
            Err(rollout::Error::NotFound(_)) => return self.store.delete_held(id),
            found => found?,
        };
        let _turn = self.turn(&session);
        if let Some(live) = self.loaded(&session) {
            self.stop_calls(&live);
            self.unload(&session);
        }
        self.store.delete(&session)
    }

    /// Ends every call in flight, as at the end of a drain.
    pub fn cancel_calls(&self, reason: &Error) {
        let flights = self.all_loaded().into_iter().flat_map(|live| live.flights());
        flights.for_each(|flight| flight.cancel(reason.clone()));
    }

    fn stop_calls(&self, live: &Live) {
        self.list_under(&live.session, None);
        live.revoke();
        live.flights().iter().for_each(|flight| flight.cancel(live::session_ended()));
    }

    fn turn(&self, session: &Session) -> MutexGuard<'_, ()> {
        self.turns[session.number() as usize % self.turns.len()].lock()
    }

    fn loaded(&self, session: &Session) -> Option<Arc<Live>> {
        self.by_number.lock().get(&session.number()).map(|entry| entry.live.clone())
    }

    fn all_loaded(&self) -> Vec<Arc<Live>> {
        self.by_number.lock().values().map(|entry| entry.live.clone()).collect()
    }

    fn load(&self, session: &Session) -> Result<Arc<Live>, rollout::Error> {
        if let Some(live) = self.loaded(session) {
            return Ok(live);
        }
        let (session, log) = self.store.open_log(session)?;
        let (number, live) = (session.number(), Live::new(session, log));
        self.by_number.lock().insert(number, Entry { live: live.clone(), key: None });
        Ok(live)
    }

    /// Sets the one key, or none, by which calls find a loaded session.
    fn list_under(&self, session: &Session, key: Option<KeyHash>) {
        if let Some(entry) = self.by_number.lock().get_mut(&session.number()) {
            let mut by_key = self.by_key.write();
            std::mem::replace(&mut entry.key, key).map(|old| by_key.remove(&old));
            by_key.extend(key.map(|key| (key, entry.live.clone())));
        }
    }

    fn unload(&self, session: &Session) {
        self.list_under(session, None);
        let entry = self.by_number.lock().remove(&session.number());
        entry.inspect(|entry| entry.live.release());
    }
}
