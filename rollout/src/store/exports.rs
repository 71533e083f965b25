//! How far each export has got, and the acknowledged sessions that are kept until it has them.
//!
//! A batch's range and name are committed before its upload, and stay until it is done. So after a
//! crash the same sessions go to the same objects, and none is in two.

use jiff::Timestamp;
use rusqlite::{Connection, TransactionBehavior, params};
use serde::Serialize;

use super::Store;
use super::index::{self, rows};
use super::queue::discard;
use crate::{Error, Session};

const MAX_BATCH_SESSIONS: usize = 10_000;
const MAX_LISTED: usize = 20;

/// `through` is the position of the last session that a target has, and `batch_*` the one under way.
/// `owed` has the positions that an export lacked when a gateway started with none.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS exports (
        target TEXT PRIMARY KEY,
        holds INTEGER NOT NULL,
        through INTEGER NOT NULL DEFAULT 0,
        batch_through INTEGER,
        batch_name TEXT
    );
    CREATE TABLE IF NOT EXISTS held (
        position INTEGER PRIMARY KEY,
        number INTEGER NOT NULL UNIQUE,
        id TEXT NOT NULL,
        log_bytes INTEGER NOT NULL,
        session TEXT NOT NULL
    );
    CREATE TABLE IF NOT EXISTS owed (
        target TEXT PRIMARY KEY,
        first INTEGER NOT NULL,
        last INTEGER NOT NULL
    );
    CREATE TABLE IF NOT EXISTS left_out (number INTEGER PRIMARY KEY, problem TEXT NOT NULL);
    CREATE VIEW IF NOT EXISTS exportable AS
        SELECT position, number, id, log_bytes, session FROM sessions WHERE position IS NOT NULL
        UNION ALL SELECT position, number, id, log_bytes, session FROM held;
";

/// Of a row of `sessions` or `held`: an export still lacks it.
pub(super) const AWAITED: &str = "(number IN (SELECT number FROM left_out)
    OR EXISTS (SELECT 1 FROM exports WHERE holds AND through < position)
    OR EXISTS (SELECT 1 FROM owed WHERE position BETWEEN first AND last))";

/// The ended sessions with a position above `after`, up to `through`.
#[derive(Clone, Debug, PartialEq)]
pub struct Batch {
    /// No other batch has it, of any data folder.
    pub name: String,
    after: u64,
    through: u64,
    /// It falls when one is deleted.
    pub sessions: u64,
}

/// When sessions that wait make a batch: once their logs are this large, or the first this old.
#[derive(Clone, Copy)]
pub struct Due {
    pub bytes: u64,
    pub age: std::time::Duration,
}

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Backlog {
    /// Ended sessions that the target does not have yet.
    pub pending: u64,
    /// Acknowledged sessions that are kept for an export.
    pub held: u64,
    /// The latest that could not be read, and are missing from a view of the export.
    pub left_out: Vec<LeftOut>,
    #[serde(skip)]
    pub through: u64,
}

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct LeftOut {
    pub session: String,
    pub problem: String,
    #[serde(skip)]
    pub position: u64,
}

pub(super) fn prepare(db: &mut Connection) -> Result<(), Error> {
    if !db.table_exists(None, "owed")? {
        let setup = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        setup.execute_batch(SCHEMA)?;
        setup.commit()?;
    }
    Ok(())
}

impl Store {
    /// From now on, acknowledged sessions are kept until `target` has them. That covers what is
    /// owed to earlier exports, since it gets all that the store has.
    pub fn hold_for_export(&self, target: &str) -> Result<(), Error> {
        let sql = "INSERT INTO exports (target, holds) VALUES (?1, 1)
            ON CONFLICT DO UPDATE SET holds = 1";
        self.write(|db| {
            db.execute("DELETE FROM owed", [])?;
            Ok(db.execute(sql, [target]).map(drop)?)
        })
    }

    /// Stops keeping sessions for every target but this, which takes over what they lack. With no
    /// target, that is kept for the next one. Gives the released targets that lack some.
    pub fn release_exports_but(&self, target: Option<&str>) -> Result<Vec<String>, Error> {
        let lacking: Vec<(String,)> = self.write(|db| {
            let sql = "INSERT OR REPLACE INTO owed
                SELECT target, through + 1, (SELECT value FROM settings WHERE name = 'position')
                FROM exports WHERE holds AND target IS NOT ?1";
            db.execute(sql, [target])?;
            db.execute("UPDATE exports SET holds = 0 WHERE target IS NOT ?1", [target])?;
            let sql = "SELECT target FROM owed
                WHERE EXISTS (SELECT 1 FROM exportable WHERE position BETWEEN first AND last)";
            let lacking = rows(db, sql, []);
            db.execute("DELETE FROM owed WHERE ?1 IS NOT NULL", [target])?;
            lacking
        })?;
        Ok(lacking.into_iter().map(|(target,)| target).collect())
    }

    /// The batch that was begun and not finished, or else a new one if one is due. The caller
    /// keeps other processes from exporting until [`Store::finish_batch`].
    pub fn next_batch(&self, target: &str, due: Due) -> Result<Option<Batch>, Error> {
        let db = self.pulls.lock();
        let sql = "SELECT through, batch_through, batch_name FROM exports WHERE target = ?1";
        let (after, through, name): (u64, Option<u64>, Option<String>) =
            db.query_row(sql, [target], |row| row.try_into())?;
        if let Some((through, name)) = through.zip(name) {
            let sql = "SELECT count(*) FROM exportable WHERE position > ?1 AND position <= ?2";
            let sessions = db.query_row(sql, [after, through], |row| row.get(0))?;
            return Ok(Some(Batch { name, after, through, sessions }));
        }
        let Some(oldest) = exportable(&db, after, i64::MAX as u64, 1)?.pop() else {
            return Ok(None);
        };
        let sql = "SELECT position, log_bytes + octet_length(session) FROM exportable
            WHERE position > ?1 ORDER BY position LIMIT ?2";
        let waiting: Vec<(u64, u64)> = rows(&db, sql, params![after, MAX_BATCH_SESSIONS])?;
        drop(db);
        let (mut through, mut sessions, mut bytes) = (after, 0, 0);
        for (position, size) in waiting {
            (through, sessions, bytes) = (position, sessions + 1, bytes + size);
            if bytes >= due.bytes {
                break;
            }
        }
        let now = Timestamp::now();
        let age = now.duration_since(oldest.ended_at.unwrap_or(now)).unsigned_abs();
        if bytes < due.bytes && sessions < MAX_BATCH_SESSIONS as u64 && age < due.age {
            return Ok(None);
        }
        // Random, since a copy of a data folder has the same positions and the same id.
        let sql = "UPDATE exports SET batch_through = ?2,
            batch_name = strftime('%Y%m%dT%H%M%SZ-', 'now') || lower(hex(randomblob(8)))
            WHERE target = ?1 RETURNING batch_name";
        let name =
            self.write(|db| Ok(db.query_row(sql, params![target, through], |row| row.get(0))?))?;
        Ok(Some(Batch { name, after, through, sessions }))
    }

    /// The batch's first session, or the one that follows `previous`.
    pub fn next_in_batch(
        &self,
        batch: &Batch,
        previous: Option<&Session>,
    ) -> Result<Option<Session>, Error> {
        let after = previous.and_then(|session| session.place.position).unwrap_or(batch.after);
        Ok(exportable(&self.pulls.lock(), after, batch.through, 1)?.pop())
    }

    /// Notes that `target` has the batch but for `left_out`, by session number, and frees the
    /// acknowledged sessions that waited for it.
    pub fn finish_batch(
        &self,
        target: &str,
        batch: &Batch,
        left_out: &[(u64, String)],
    ) -> Result<(), Error> {
        self.write(|db| {
            let sql = "UPDATE exports SET through = batch_through, batch_through = NULL,
                batch_name = NULL WHERE target = ?1 AND batch_name = ?2";
            db.execute(sql, [target, &batch.name])?;
            for (number, problem) in left_out {
                let sql = "INSERT OR IGNORE INTO left_out
                    SELECT number, ?2 FROM exportable WHERE number = ?1";
                db.execute(sql, params![number, problem])?;
            }
            let shipped = "position <= (SELECT min(through) FROM exports WHERE holds)";
            discard(db, "held", &format!("{shipped} AND NOT {AWAITED}"), [])
        })?;
        self.remove_discarded_logs()
    }

    /// Deletes the acknowledged sessions with this id that are kept for an export.
    pub fn delete_held(&self, id: &str) -> Result<(), Error> {
        match self.write(|db| discard(db, "held", "id = ?1", [id]))? {
            0 => Err(Error::NotFound(id.into())),
            _ => self.remove_discarded_logs(),
        }
    }

    pub fn export_backlog(&self, target: &str) -> Result<Backlog, Error> {
        let db = self.pulls.lock();
        let sql = "SELECT through FROM exports WHERE target = ?1";
        let through = db.query_row(sql, [target], |row| row.get(0))?;
        let sql =
            "SELECT count(*), (SELECT count(*) FROM held) FROM exportable WHERE position > ?1";
        let (pending, held) = db.query_row(sql, [through], |row| row.try_into())?;
        let sql = "SELECT id, (SELECT problem FROM left_out WHERE number = exportable.number),
            position FROM exportable WHERE number IN (SELECT number FROM left_out)
            ORDER BY +position DESC LIMIT ?1";
        let listed = rows(&db, sql, [MAX_LISTED])?.into_iter();
        let left_out =
            listed.map(|(session, problem, position)| LeftOut { session, problem, position });
        Ok(Backlog { pending, held, left_out: left_out.collect(), through })
    }
}

fn exportable(
    db: &Connection,
    after: u64,
    through: u64,
    limit: usize,
) -> Result<Vec<Session>, Error> {
    let clause = "position > ?1 AND position <= ?2 ORDER BY position LIMIT ?3";
    index::select_from(db, "exportable", clause, params![after, through, limit])
}
