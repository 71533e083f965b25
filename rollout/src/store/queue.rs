//! Ended sessions as a trainer's queue: reading on from a cursor, and deleting through one.

use rusqlite::{Connection, Params, params};

use super::exports::AWAITED;
use super::{Store, index, remove};
use crate::{ALL_QUEUES, Cursor, Error, Session, State};

/// Ended sessions in the order they ended.
pub struct Page {
    pub sessions: Vec<Session>,
    /// After the last of them, and after whatever a filter skipped behind it.
    pub next: Cursor,
}

impl Page {
    /// The cursor after the first `count` sessions, of which there is at least one.
    pub fn after(&self, count: usize) -> Cursor {
        let cut = self.sessions[count - 1].place.position.filter(|_| count < self.sessions.len());
        Cursor { position: cut.unwrap_or(self.next.position), ..self.next.clone() }
    }
}

/// Which ended sessions to read. A bound on the reward leaves out those that have none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pick {
    pub group: Option<String>,
    pub state: Option<State>,
    pub min_reward: Option<f64>,
    pub max_reward: Option<f64>,
}

impl Pick {
    fn check(&self) -> Result<(), Error> {
        let problem = match (self.min_reward, self.max_reward) {
            (min, max) if min.into_iter().chain(max).any(f64::is_nan) => {
                "a bound on the reward must be a number"
            }
            (Some(min), Some(max)) if min > max => "the least reward is above the greatest",
            _ if self.state == Some(State::Open) => {
                "only ended sessions are in a queue; ask for the state finished, aborted or expired"
            }
            _ => return Ok(()),
        };
        Err(Error::Invalid(problem.into()))
    }

    fn takes(&self, session: &Session) -> bool {
        let reward = session.reward;
        (self.group.is_none() || self.group == session.group)
            && self.state.is_none_or(|state| state == session.state)
            && self.min_reward.is_none_or(|min| reward.is_some_and(|reward| reward >= min))
            && self.max_reward.is_none_or(|max| reward.is_some_and(|reward| reward <= max))
    }
}

impl Store {
    /// The cursor before everything in `queue`.
    pub fn start_of(&self, queue: &str) -> Cursor {
        Cursor { store: self.id.clone(), position: 0, queue: queue.into(), filtered: false }
    }

    /// The page is short only at the end of the queue, however much `pick` skips.
    pub fn ended_after(&self, cursor: &Cursor, pick: &Pick, limit: usize) -> Result<Page, Error> {
        const LEAST_STEP: usize = 256;
        self.check_own(cursor)?;
        pick.check()?;
        let clause = match cursor.queue() {
            ALL_QUEUES => "position > ?2 ORDER BY position LIMIT ?3",
            _ => "queue = ?1 AND position > ?2 ORDER BY position LIMIT ?3",
        };
        let filters = *pick != Pick::default();
        let step = if filters { limit.max(LEAST_STEP) } else { limit };
        let next = Cursor { filtered: cursor.filtered || filters, ..cursor.clone() };
        let mut page = Page { sessions: Vec::new(), next };
        loop {
            let values = params![cursor.queue, page.next.position, step];
            let found = index::select(&self.pulls.lock(), clause, values)?;
            let is_last = found.len() < step;
            for session in found {
                page.next.position = session.place.position.unwrap_or(page.next.position);
                page.sessions.extend(Some(session).filter(|session| pick.takes(session)));
                if page.sessions.len() == limit {
                    return Ok(page);
                }
            }
            if is_last {
                return Ok(page);
            }
        }
    }

    /// Deletes the sessions of the cursor's queue up to it, and says how many they were. Those
    /// that an export lacks are out of sight at once, and freed when it has them.
    pub fn acknowledge(&self, through: &Cursor) -> Result<usize, Error> {
        self.check_own(through)?;
        if through.queue == ALL_QUEUES {
            let message = "this cursor spans all queues; acknowledge with the cursor of one queue";
            return Err(Error::Invalid(message.into()));
        }
        if through.filtered {
            let message = "this cursor was read with a filter, so acknowledging it would also delete \
                what the filter skipped; add `discard_skipped=true` if that is meant";
            return Err(Error::Invalid(message.into()));
        }
        let (clause, values) =
            ("queue = ?1 AND position <= ?2", params![through.queue, through.position]);
        let acknowledged = self.write(|db| {
            let awaited = format!("FROM sessions WHERE {clause} AND {AWAITED}");
            let hold = "INSERT INTO held SELECT position, number, id, log_bytes, session";
            db.execute(&format!("{hold} {awaited}"), values)?;
            let held = db.execute(&format!("DELETE {awaited}"), values)?;
            Ok(held + discard(db, "sessions", clause, values)?)
        })?;
        self.remove_discarded_logs().map(|()| acknowledged)
    }

    /// Deletes a session in any state, unless something is writing its log. No export waits for it.
    pub fn delete(&self, session: &Session) -> Result<(), Error> {
        let _claimed = self.claim(session)?;
        self.write(|db| discard(db, "sessions", "number = ?1", [session.number()]))?;
        self.remove_discarded_logs()
    }

    /// The position of the session that ended last, in any queue.
    pub fn last_position(&self) -> Result<u64, Error> {
        let sql = "SELECT value FROM settings WHERE name = 'position'";
        Ok(self.pulls.lock().prepare_cached(sql)?.query_row([], |row| row.get(0))?)
    }

    /// Removes the logs of deleted sessions, also those that an ended process did not get to.
    pub fn remove_discarded_logs(&self) -> Result<(), Error> {
        let logs: Vec<(u64,)> =
            index::rows(&self.pulls.lock(), "SELECT number FROM deleted_logs", [])?;
        if logs.is_empty() {
            return Ok(());
        }
        logs.iter().try_for_each(|&(number,)| remove(&self.log_path(number)))?;
        self.write(|db| {
            let mut unlist = db.prepare_cached("DELETE FROM deleted_logs WHERE number = ?1")?;
            Ok(logs.iter().try_for_each(|&number| unlist.execute(number).map(drop))?)
        })
    }

    fn check_own(&self, cursor: &Cursor) -> Result<(), Error> {
        if cursor.store == self.id && cursor.position <= self.last_position()? {
            return Ok(());
        }
        let message = "this cursor is from another data folder; start again with no cursor";
        Err(Error::Invalid(message.into()))
    }
}

/// Deletes rows, and lists their logs in the same commit, so that a crash cannot strand one.
pub(super) fn discard(
    db: &Connection,
    table: &str,
    clause: &str,
    values: impl Params + Copy,
) -> Result<usize, Error> {
    let rows = format!("FROM {table} WHERE {clause}");
    db.execute(&format!("INSERT INTO deleted_logs SELECT number {rows}"), values)?;
    let deleted = db.execute(&format!("DELETE {rows}"), values)?;
    db.execute("DELETE FROM left_out WHERE number IN (SELECT number FROM deleted_logs)", [])?;
    Ok(deleted)
}
