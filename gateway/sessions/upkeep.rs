//! What is done each second: cutting off stalled readers, putting idle sessions away, and expiry.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use rollway_rollout::{self as rollout, End, Session, State};
use rollway_wire::Error;

use super::Sessions;

/// How long an agent may leave its reply unread in all, which holds a place at the upstream.
const READER_PATIENCE: Duration = Duration::from_secs(120);
/// An idle session leaves memory after this long, or sooner when the idle ones hold too much.
const KEEP_IDLE: Duration = Duration::from_secs(60);
const MAX_IDLE_BYTES: usize = 256 << 20;
const EXPIRY_BATCH: usize = 1000;

impl Sessions {
    pub fn cut_stalled_readers(&self) {
        for flight in self.all_loaded().iter().flat_map(|live| live.flights()) {
            if flight.unread_for() > READER_PATIENCE {
                let message = format!("the reply was left unread for {READER_PATIENCE:?}");
                flight.cancel(Error::new(StatusCode::REQUEST_TIMEOUT, "slow_reader", message));
            }
        }
    }

    pub fn put_idle_away(&self) -> Result<(), rollout::Error> {
        let idle = self.all_loaded().into_iter().filter_map(|live| {
            let bytes = live.log().ok()?.memory();
            Some((live.idle_since()?.elapsed(), bytes, live))
        });
        let mut idle: Vec<_> = idle.collect();
        idle.sort_by_key(|(idle_for, ..)| *idle_for);
        let mut kept = 0;
        for (idle_for, bytes, live) in idle {
            kept += bytes;
            if idle_for < KEEP_IDLE && kept <= MAX_IDLE_BYTES {
                continue;
            }
            let _turn = self.turn(&live.session);
            self.list_under(&live.session, None);
            // No call can find it now. Any holder but the list and this loop is still using it.
            if Arc::strong_count(&live) == 2 {
                self.put_away(&live)?;
            }
        }
        Ok(())
    }

    /// Syncs every loaded session, saves its counts, and lets go of its log.
    pub fn put_all_away(&self) -> Result<(), rollout::Error> {
        self.all_loaded().iter().try_for_each(|live| self.put_away(live))
    }

    fn put_away(&self, live: &super::Live) -> Result<(), rollout::Error> {
        live.log().map_or(Ok(0), |mut log| log.seal())?;
        let counts = live.counts().filter(|counts| *counts != live.session.counts);
        self.unload(&live.session);
        let save = |counts| self.store.update(&live.session, |session| session.counts = counts);
        counts.map(save).transpose().map(drop)
    }

    /// Publishes abandoned sessions. `idle_from` moves a last call on by the time that was not idle.
    pub fn expire_abandoned(
        &self,
        idle_from: impl Fn(Timestamp) -> Timestamp,
    ) -> Result<(), rollout::Error> {
        let mut postponed = Vec::new();
        for (session, last_call) in self.store.idle_candidates(EXPIRY_BATCH)? {
            let busy = self.loaded(&session).is_some_and(|live| live.idle_since().is_none());
            let last_active = if busy { Timestamp::now() } else { idle_from(last_call) };
            let deadline = last_active + session.idle_timeout();
            if deadline > Timestamp::now() {
                postponed.push((session.number(), deadline));
            } else if !self.expire(&session) {
                postponed.push((session.number(), Timestamp::now() + KEEP_IDLE));
            }
        }
        if postponed.is_empty() { Ok(()) } else { self.store.postpone_idle_checks(&postponed) }
    }

    fn expire(&self, session: &Session) -> bool {
        let end = End::without_reward(State::Expired, "idle_timeout");
        match self.end_if(&session.id, end, |now| !now.closed) {
            Ok(_) => return true,
            Err(rollout::Error::Busy(_)) => {}
            Err(error) => tracing::error!("cannot expire a session: {error}"),
        }
        false
    }
}
