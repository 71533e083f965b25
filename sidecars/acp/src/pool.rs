//! The agent's sessions. A conversation that comes back finds its own, and a new one makes room.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use rollway_wire::Error;
use rollway_wire::form::{Message, Role};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::client::{Client, Session};
use crate::serve::Config;

pub struct Pool {
    pub config: Config,
    turns: Arc<Semaphore>,
    /// Held while room is made, which can take a restart.
    process: tokio::sync::Mutex<Current>,
    /// Of the current process, the next to go first.
    idle: Mutex<VecDeque<(Session, Option<History>)>>,
}

struct Current {
    client: Client,
    sessions: usize,
}

/// What a session has been told, and its last answer.
pub struct History {
    /// The caller's rollway session. One caller never continues another's conversation.
    pub owner: String,
    pub messages: Vec<Arc<Message>>,
    pub answer: String,
}

/// A session in use. It goes back when this is dropped, to be used again if it has a `history`.
pub struct Lease {
    pool: Arc<Pool>,
    session: Option<Session>,
    /// How many of the request's messages the session already knows.
    pub known: usize,
    pub history: Option<History>,
    _turn: OwnedSemaphorePermit,
}

impl History {
    fn is_continued_by(&self, owner: &str, messages: &[Arc<Message>]) -> bool {
        self.owner == owner
            && matches!(
                messages.strip_prefix(&self.messages[..]),
                Some([echo, _, ..]) if echo.role == Role::Assistant
                    && echo.text().to_str().trim() == self.answer.trim()
            )
    }
}

impl Pool {
    pub async fn start(config: Config) -> Result<Arc<Self>, Error> {
        let process = Current::start(&config).await?.into();
        let turns = Arc::new(Semaphore::new(config.max_sessions.get().into()));
        Ok(Arc::new(Self { config, turns, process, idle: Mutex::default() }))
    }

    /// Waits while every session is in a turn.
    pub async fn lease(
        self: Arc<Self>,
        owner: &str,
        messages: &[Arc<Message>],
    ) -> Result<Lease, Error> {
        let turn = self.turns.clone().acquire_owned().await.expect("it is never closed");
        let (session, known) = match self.continued(owner, messages) {
            Some(found) => found,
            None => (self.make_room().await?.new_session(&self.config.folder, None).await?, 0),
        };
        Ok(Lease { pool: self, session: Some(session), known, history: None, _turn: turn })
    }

    fn continued(&self, owner: &str, messages: &[Arc<Message>]) -> Option<(Session, usize)> {
        let mut idle = self.idle.lock();
        let place = idle.iter().rposition(|(session, history)| {
            session.client.is_alive()
                && history.as_ref().is_some_and(|history| history.is_continued_by(owner, messages))
        })?;
        let (session, history) = idle.remove(place)?;
        Some((session, history?.messages.len() + 1))
    }

    /// The process that is to take one more session.
    async fn make_room(&self) -> Result<Client, Error> {
        let mut current = self.process.lock().await;
        self.idle.lock().retain(|(session, _)| session.client.is(&current.client));
        let is_full = |current: &Current| current.sessions >= self.config.max_sessions.get().into();
        if is_full(&current) && current.client.closes_sessions {
            let oldest = self.idle.lock().pop_front();
            if let Some((session, _)) = oldest
                && session.close().await.is_ok()
            {
                current.sessions -= 1;
            }
        }
        // An agent that cannot close a session is replaced. The old one ends with its last turn.
        if is_full(&current) || !current.client.is_alive() {
            tracing::info!("starting the agent again");
            *current = Current::start(&self.config).await?;
            self.idle.lock().clear();
        }
        current.sessions += 1;
        Ok(current.client.clone())
    }
}

impl Current {
    async fn start(config: &Config) -> Result<Self, Error> {
        Ok(Self {
            client: Client::start((config.command)(), config.permissions).await?,
            sessions: 0,
        })
    }
}

impl Lease {
    pub fn session(&self) -> &Session {
        self.session.as_ref().expect("only dropping takes it")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(session) = self.session.take() else { return };
        let current = self.pool.process.try_lock();
        if current.is_ok_and(|current| !session.client.is(&current.client)) {
            return;
        }
        let mut idle = self.pool.idle.lock();
        match self.history.take() {
            None => idle.push_front((session, None)),
            history => idle.push_back((session, history)),
        }
    }
}
