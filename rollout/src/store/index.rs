//! The SQLite index of sessions, which every process on a data folder shares.

use std::path::Path;
use std::time::Duration;

use rusqlite::types::Type;
use rusqlite::{Connection, Params, Row, TransactionBehavior, params};

use crate::session::Place;
use crate::{Error, Session};

/// Covers the index and the logs. It is SQLite's `user_version`.
const FORMAT_VERSION: u32 = 1;

const SCHEMA: &str = "
    CREATE TABLE sessions (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        key_hash BLOB,
        queue TEXT NOT NULL,
        group_name TEXT,
        state TEXT NOT NULL,
        idle_check_at INTEGER,
        position INTEGER,
        log_bytes INTEGER,
        session TEXT NOT NULL
    );
    CREATE UNIQUE INDEX by_key ON sessions (key_hash) WHERE key_hash IS NOT NULL;
    CREATE INDEX by_idle_check ON sessions (idle_check_at) WHERE idle_check_at IS NOT NULL;
    CREATE INDEX by_position ON sessions (position) WHERE position IS NOT NULL;
    CREATE INDEX by_queue ON sessions (queue, position) WHERE position IS NOT NULL;
    CREATE TABLE deleted_logs (number INTEGER PRIMARY KEY);
    CREATE TABLE settings (name TEXT PRIMARY KEY, value NOT NULL) WITHOUT ROWID;
    INSERT INTO settings VALUES ('store', lower(hex(randomblob(6)))), ('position', 0);
";

/// The columns of the index `by_figures`, which spares a survey the reading of every session.
/// Day 2440587.5 is the Unix epoch.
pub(super) const FIGURES: &str = "number, queue, group_name, state,
    json_extract(session, '$.reward'), json_extract(session, '$.output_tokens'),
    json_extract(session, '$.calls'), json_extract(session, '$.failed_calls'),
    (julianday(json_extract(session, '$.started_at')) - 2440587.5) * 86400,
    (julianday(json_extract(session, '$.ended_at')) - 2440587.5) * 86400";

pub(super) fn connect(path: &Path) -> Result<Connection, Error> {
    let db = Connection::open(path)?;
    db.busy_timeout(Duration::from_secs(30))?;
    // On macOS a plain fsync stops at the drive's cache.
    db.pragma_update(None, "fullfsync", true)?;
    db.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 64; PRAGMA journal_size_limit = 0;",
    )?;
    Ok(db)
}

/// Makes the tables if the index is new, and refuses a newer format before touching it.
pub(super) fn prepare(db: &mut Connection, folder: &Path) -> Result<(), Error> {
    let found = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if found > FORMAT_VERSION {
        return Err(Error::NewerFormat { path: folder.into(), found, known: FORMAT_VERSION });
    }
    if found == 0 {
        db.execute_batch("PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;")?;
        let setup = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        setup.execute_batch(SCHEMA)?;
        setup.pragma_update(None, "user_version", FORMAT_VERSION)?;
        setup.commit()?;
    }
    db.execute_batch(&format!("CREATE INDEX IF NOT EXISTS by_figures ON sessions ({FIGURES})"))?;
    Ok(())
}

/// The sessions that an SQL `WHERE` clause picks.
pub(super) fn select(
    db: &Connection,
    clause: &str,
    values: impl Params,
) -> Result<Vec<Session>, Error> {
    select_from(db, "sessions", clause, values)
}

pub(super) fn select_from(
    db: &Connection,
    table: &str,
    clause: &str,
    values: impl Params,
) -> Result<Vec<Session>, Error> {
    let sql = format!("SELECT session, number, position, log_bytes FROM {table} WHERE {clause}");
    Ok(db.prepare_cached(&sql)?.query_map(values, session_of)?.collect::<Result<_, _>>()?)
}

fn session_of(row: &Row) -> rusqlite::Result<Session> {
    let session = serde_json::from_str(row.get_ref(0)?.as_str()?)
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into()))?;
    let place = Place { number: row.get(1)?, position: row.get(2)?, log_bytes: row.get(3)? };
    Ok(Session { place, ..session })
}

pub(super) fn json(session: &Session) -> String {
    serde_json::to_string(session).expect("a session has only string keys")
}

/// Writes back a changed session. Closing one drops its key and its idle clock.
pub(super) fn save(db: &Connection, session: &Session) -> Result<(), Error> {
    let Place { number, position, log_bytes } = session.place;
    let sql = "UPDATE sessions SET session = ?2, state = ?3, position = ?4, log_bytes = ?5,
        key_hash = iif(?6, NULL, key_hash), idle_check_at = iif(?6, NULL, idle_check_at)
        WHERE number = ?1";
    let state = session.state.to_string();
    let values = params![number, json(session), state, position, log_bytes, session.closed];
    db.prepare_cached(sql)?.execute(values)?;
    Ok(())
}

/// Each row of a query, as a tuple.
pub(super) fn rows<T>(db: &Connection, sql: &str, values: impl Params) -> Result<Vec<T>, Error>
where
    T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>,
{
    Ok(db
        .prepare_cached(sql)?
        .query_map(values, |row| row.try_into())?
        .collect::<Result<_, _>>()?)
}
