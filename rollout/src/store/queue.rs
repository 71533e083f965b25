//! Ended sessions as a trainer's queue: reading on from a cursor, and deleting through one.

use rusqlite::{Params, params};

use super::{Store, index, remove};
use crate::{ALL_QUEUES, Cursor, Error, Session};

/// Ended sessions in the order they ended.
pub struct Page {
    pub sessions: Vec<Session>,
    start: Cursor,
}

impl Page {
    /// The cursor after the last session of the page.
    pub fn next(&self) -> Cursor {
        let last = self.sessions.last().and_then(|session| session.place.position);
        Cursor { position: last.unwrap_or(self.start.position), ..self.start.clone() }
    }
}

impl Store {
    /// The cursor before everything in `queue`.
    pub fn start_of(&self, queue: &str) -> Cursor {
        Cursor { store: self.id.clone(), position: 0, queue: queue.into() }
    }

    pub fn ended_after(&self, cursor: &Cursor, limit: usize) -> Result<Page, Error> {
        self.check_own(cursor)?;
        let clause = match cursor.queue() {
            ALL_QUEUES => "position > ?2 ORDER BY position LIMIT ?3",
            _ => "queue = ?1 AND position > ?2 ORDER BY position LIMIT ?3",
        };
        let values = params![cursor.queue, cursor.position, limit];
        let sessions = index::select(&self.reads.lock(), clause, values)?;
        Ok(Page { sessions, start: cursor.clone() })
    }

    /// Deletes the sessions of the cursor's queue up to it, and says how many they were.
    pub fn acknowledge(&self, through: &Cursor) -> Result<usize, Error> {
        self.check_own(through)?;
        if through.queue == ALL_QUEUES {
            let message = "this cursor spans all queues; acknowledge with the cursor of one queue";
            return Err(Error::Invalid(message.into()));
        }
        self.delete_where("queue = ?1 AND position <= ?2", params![through.queue, through.position])
    }

    /// Deletes a session in any state, unless something is writing its log.
    pub fn delete(&self, session: &Session) -> Result<(), Error> {
        let _locked = self.lock_log(session)?;
        self.delete_where("number = ?1", [session.number()]).map(drop)
    }

    fn delete_where(&self, clause: &str, values: impl Params + Copy) -> Result<usize, Error> {
        // The logs are listed in the same commit, so that a crash cannot strand one.
        let (deleted, logs) = self.write(|db| {
            let list =
                format!("INSERT INTO deleted_logs SELECT number FROM sessions WHERE {clause}");
            db.execute(&list, values)?;
            let deleted = db.execute(&format!("DELETE FROM sessions WHERE {clause}"), values)?;
            let mut listed = db.prepare_cached("SELECT number FROM deleted_logs")?;
            let logs: Result<Vec<u64>, _> = listed.query_map([], |row| row.get(0))?.collect();
            Ok((deleted, logs?))
        })?;
        logs.iter().try_for_each(|&number| remove(&self.log_path(number)))?;
        self.write(|db| {
            let mut unlist = db.prepare_cached("DELETE FROM deleted_logs WHERE number = ?1")?;
            logs.iter().try_for_each(|number| unlist.execute([number]).map(drop))?;
            Ok(deleted)
        })
    }

    fn check_own(&self, cursor: &Cursor) -> Result<(), Error> {
        let sql = "SELECT value FROM settings WHERE name = 'position'";
        let last: u64 = self.reads.lock().prepare_cached(sql)?.query_row([], |row| row.get(0))?;
        if cursor.store == self.id && cursor.position <= last {
            return Ok(());
        }
        let message = "this cursor is from another data folder; start again with no cursor";
        Err(Error::Invalid(message.into()))
    }
}
