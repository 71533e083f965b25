//! The data folder: an index of sessions in SQLite, and an append-only log of calls for each.
//!
//! A call costs two appends to its session's own file and never touches the index. Every method
//! here blocks, and a change to the index is on disk when it returns.

mod census;
mod claim;
mod descriptor;
mod exports;
mod index;
mod listing;
mod queue;
mod reader;
mod record;
mod syncer;
mod vocabulary;
mod writer;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, Transaction, TransactionBehavior, params};

pub use self::census::Census;
use self::claim::{Claim, Claims};
pub use self::exports::{Backlog, Batch, Due};
pub use self::listing::{Figures, Filter};
pub use self::queue::{Page, Pick};
use self::reader::{Bodies, Damage};
use self::syncer::{Synced, Syncer};
pub use self::writer::{CallNumber, Draft, LogWriter};
use crate::{Call, End, Error, KeyHash, NewSession, Session, State};

const INDEX_FILE: &str = "index.sqlite";
const CLAIMS_FILE: &str = "logs.lock";

pub struct Store {
    id: String,
    logs: Arc<Synced>,
    claims: &'static Claims,
    /// Two connections, so that a look-up never waits for a write to reach the disk.
    reads: Mutex<Connection>,
    writes: Mutex<Connection>,
    /// For trainers and exports, which may read long and at low priority.
    pulls: Mutex<Connection>,
    syncer: Arc<Syncer>,
}

impl Store {
    /// Opens the store in `folder`, and makes one there if there is none.
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let logs = folder.join("logs");
        let mut private = fs::DirBuilder::new();
        private.recursive(true).mode(0o700).create(&logs).map_err(Error::at(folder))?;
        let turn = File::open(&logs).map_err(Error::at(&logs))?;

        // SQLite does not wait for its lock while another process turns WAL on.
        turn.lock().map_err(Error::at(folder))?;
        let mut writes = index::connect(&folder.join(INDEX_FILE))?;
        index::prepare(&mut writes, folder)?;
        exports::prepare(&mut writes)?;
        turn.unlock().map_err(Error::at(folder))?;

        let sql = "SELECT value FROM settings WHERE name = 'store'";
        Ok(Self {
            id: writes.query_row(sql, [], |row| row.get(0))?,
            logs: Synced::new(logs),
            claims: Claims::at(&folder.join(CLAIMS_FILE)).map_err(Error::at(folder))?,
            reads: index::connect(&folder.join(INDEX_FILE))?.into(),
            writes: writes.into(),
            pulls: index::connect(&folder.join(INDEX_FILE))?.into(),
            syncer: Syncer::start().map_err(Error::at(folder))?.into(),
        })
    }

    pub fn open_existing(folder: &Path) -> Result<Self, Error> {
        match fs::exists(folder.join(INDEX_FILE)).map_err(Error::at(folder))? {
            true => Self::open(folder),
            false => Err(Error::NoStore(folder.into())),
        }
    }

    pub fn create(&self, mut asked: NewSession, key: KeyHash) -> Result<Session, Error> {
        self.write(|db| {
            let random = || db.query_row("SELECT lower(hex(randomblob(8)))", [], |row| row.get(0));
            let id = asked.id.take().map_or_else(random, Ok)?;
            let mut session = Session::new(asked, id)?;
            let sql = "INSERT INTO sessions
                (id, key_hash, queue, group_name, state, idle_check_at, session)
                VALUES (?1, ?2, ?3, ?4, 'open', ?5, ?6) ON CONFLICT (id) DO NOTHING";
            let Session { id, queue, group, .. } = &session;
            let check_at = (session.started_at + session.idle_timeout()).as_millisecond();
            let values = params![id, key.0, queue, group, check_at, index::json(&session)];
            if db.prepare_cached(sql)?.execute(values)? == 0 {
                let message = format!("the session id {id:?} is in use; choose another");
                return Err(Error::Conflict(message));
            }
            session.place.number = db.last_insert_rowid().unsigned_abs();
            Ok(session)
        })
    }

    pub fn get(&self, id: &str) -> Result<Session, Error> {
        let found = index::select(&self.reads.lock(), "id = ?1", [id])?.pop();
        found.ok_or_else(|| Error::NotFound(id.into()))
    }

    /// The session that this key opens, unless the key is revoked.
    pub fn by_key(&self, key: KeyHash) -> Result<Option<Session>, Error> {
        Ok(index::select(&self.reads.lock(), "key_hash = ?1", [key.0])?.pop())
    }

    /// How many sessions are open, and how many have ended and are not yet acknowledged.
    pub fn totals(&self) -> Result<(u64, u64), Error> {
        let sql = "SELECT (SELECT count(*) FROM sessions),
            (SELECT count(*) FROM sessions WHERE position IS NOT NULL)";
        let (all, ended): (u64, u64) =
            self.reads.lock().query_row(sql, [], |row| row.try_into())?;
        Ok((all - ended, ended))
    }

    /// Changes a session as it stands now, which may be later than `session`.
    pub fn update(
        &self,
        session: &Session,
        change: impl FnOnce(&mut Session),
    ) -> Result<Session, Error> {
        self.write(|db| {
            let mut session = current(db, session)?;
            if session.state == State::Open {
                change(&mut session);
                index::save(db, &session)?;
            }
            Ok(session)
        })
    }

    /// Gives a session a new key in place of the old one.
    pub fn rekey(&self, session: &Session, key: KeyHash) -> Result<Session, Error> {
        self.write(|db| {
            let mut session = current(db, session)?;
            if session.closed {
                let why = match session.state {
                    State::Open => "closed for grading; end it with `rollway session finish`, or",
                    _ => "no longer open;",
                };
                return Err(Error::Conflict(format!(
                    "session {:?} is {why} choose another id",
                    session.id
                )));
            }
            session.resumes += 1;
            index::save(db, &session)?;
            db.execute(
                "UPDATE sessions SET key_hash = ?2 WHERE number = ?1",
                params![session.number(), key.0],
            )?;
            Ok(session)
        })
    }

    /// Takes the right to write a session's calls, and gives the session as it stands then.
    pub fn open_log(&self, session: &Session) -> Result<(Session, LogWriter), Error> {
        let (session, claim) = self.claim(session)?;
        let path = self.log_path(session.number());
        let log = LogWriter::resume(claim, path, &session, self.syncer.clone())?;
        if log.begun() == 0 {
            self.syncer.schedule(&self.logs, None);
        }
        Ok((session, log))
    }

    fn claim(&self, session: &Session) -> Result<(Session, Claim), Error> {
        let claim = self.claims.take(session.number()).map_err(Error::at(&self.logs.path))?;
        let claim = claim.ok_or_else(|| Error::Busy(session.id.clone()))?;
        Ok((current(&self.reads.lock(), session)?, claim))
    }

    /// Syncs the log, and only then publishes the trajectory in its queue.
    pub fn end(&self, session: &Session, log: &mut LogWriter, end: End) -> Result<Session, Error> {
        let log_bytes = log.seal()?;
        let folder = File::open(&self.logs.path).and_then(|folder| folder.sync_all());
        folder.map_err(Error::at(&self.logs.path))?;
        self.write(|db| {
            let mut session = current(db, session)?;
            if session.state != State::Open {
                return session.check_repeat(&end).map(|()| session);
            }
            let sql =
                "UPDATE settings SET value = value + 1 WHERE name = 'position' RETURNING value";
            session.place.position = Some(db.query_row(sql, [], |row| row.get(0))?);
            session.place.log_bytes = Some(log_bytes);
            session.counts = log.counts();
            session.end(end);
            index::save(db, &session)?;
            Ok(session)
        })
    }

    /// A session's ended calls, in the order they ended.
    pub fn calls(&self, session: &Session) -> Result<Vec<Call>, Error> {
        self.read_log(session, Bodies::Read)
    }

    /// The same calls with empty requests and replies, which costs nothing for their size.
    pub(crate) fn calls_without_bodies(&self, session: &Session) -> Result<Vec<Call>, Error> {
        self.read_log(session, Bodies::Skip)
    }

    fn read_log(&self, session: &Session, bodies: Bodies) -> Result<Vec<Call>, Error> {
        let path = self.log_path(session.number());
        let log = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                // It was deleted just now, or it has made no call.
                current(&self.reads.lock(), session)?;
                Vec::new()
            }
            read => read.map_err(Error::at(&path))?,
        };
        reader::calls(log.into(), session.stored_bytes(), bodies)
            .map_err(|Damage(offset)| Error::Damaged { id: session.id.clone(), path, offset })
    }

    /// Open sessions that may have been idle too long, each with the time of its last call.
    pub fn idle_candidates(&self, limit: usize) -> Result<Vec<(Session, Timestamp)>, Error> {
        let clause = "idle_check_at <= ?1 ORDER BY idle_check_at LIMIT ?2";
        let values = params![Timestamp::now().as_millisecond(), limit];
        let due = index::select(&self.reads.lock(), clause, values)?;
        let with_last_call = due.into_iter().map(|session| {
            let written = fs::metadata(self.log_path(session.number())).and_then(|m| m.modified());
            let last = written.ok().and_then(|time| time.try_into().ok());
            let last = last.unwrap_or(session.started_at);
            (session, last)
        });
        Ok(with_last_call.collect())
    }

    /// Says when each of these sessions, by number, is next a candidate.
    pub fn postpone_idle_checks(&self, checks: &[(u64, Timestamp)]) -> Result<(), Error> {
        let sql = "UPDATE sessions SET idle_check_at = ?2
            WHERE number = ?1 AND idle_check_at IS NOT NULL";
        self.write(|db| {
            for (number, at) in checks {
                db.prepare_cached(sql)?.execute(params![number, at.as_millisecond()])?;
            }
            Ok(())
        })
    }

    /// A value of the gateway's that must outlive a restart.
    pub fn setting(&self, name: &str) -> Result<Option<String>, Error> {
        let sql = "SELECT value FROM settings WHERE name = ?1";
        Ok(self.reads.lock().query_row(sql, [name], |row| row.get(0)).optional()?)
    }

    pub fn set_setting(&self, name: &str, value: &str) -> Result<(), Error> {
        let sql = "INSERT OR REPLACE INTO settings VALUES (?1, ?2)";
        self.write(|db| Ok(db.execute(sql, [name, value]).map(drop)?))
    }

    /// Whether calls can be recorded. At any sign that they cannot, it tries a write of its own.
    pub fn check_writable(&self) -> Result<(), Error> {
        const PROBE_BYTES: usize = 256 << 10;
        let has_room = rustix::fs::statvfs(&self.logs.path).is_ok_and(|disk| {
            disk.f_bavail.saturating_mul(disk.f_frsize) >= PROBE_BYTES as u64
                && !disk.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY)
        });
        if has_room && !self.syncer.failing() {
            return Ok(());
        }
        let path = self.logs.path.join("probe");
        let written = fs::write(&path, vec![0; PROBE_BYTES]).map_err(Error::at(&path));
        self.syncer.report(written.is_ok());
        written.and(remove(&path))
    }

    fn write<T>(&self, change: impl FnOnce(&Transaction) -> Result<T, Error>) -> Result<T, Error> {
        let mut db = self.writes.lock();
        let committed = (|| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let changed = change(&transaction)?;
            transaction.commit()?;
            Ok(changed)
        })();
        if let Err(Error::Index(_)) = committed {
            self.syncer.report(false);
        }
        committed
    }

    fn log_path(&self, number: u64) -> PathBuf {
        self.logs.path.join(format!("{number}.log"))
    }
}

fn current(db: &Connection, session: &Session) -> Result<Session, Error> {
    let found = index::select(db, "number = ?1", [session.number()])?.pop();
    found.ok_or_else(|| Error::NotFound(session.id.clone()))
}

fn remove(path: &Path) -> Result<(), Error> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::at(path)(error)),
        _ => Ok(()),
    }
}
