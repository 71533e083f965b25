//! Listing sessions, and the figures by which many of them are filtered and sorted.
//!
//! Each query has a connection of its own, so a long one holds up no agent's key look-up.

use jiff::Timestamp;
use rusqlite::{Connection, Row, params};
use serde::Deserialize;

use super::index::{self, FIGURES};
use super::{INDEX_FILE, Store};
use crate::{Error, Session, State};

/// Which sessions to list.
#[derive(Debug, Default, Deserialize)]
pub struct Filter {
    pub queue: Option<String>,
    pub group: Option<String>,
    pub state: Option<State>,
}

/// What the index knows of a session without reading it.
pub struct Figures<'a> {
    pub number: u64,
    pub queue: &'a str,
    pub group: Option<&'a str>,
    pub state: &'a str,
    pub reward: Option<f64>,
    pub output_tokens: f64,
    pub calls: f64,
    pub failed_calls: f64,
    /// Seconds since the Unix epoch.
    pub started_at: f64,
    /// Until now, for an open session.
    pub duration_s: f64,
}

/// Takes a [`Filter`] as the first three parameters.
const FILTER: &str = "(?1 IS NULL OR queue = ?1) AND (?2 IS NULL OR group_name = ?2)
    AND (?3 IS NULL OR state = ?3)";

impl Store {
    /// Sessions in the order they were made, from the one after the number `after`.
    pub fn list(&self, filter: &Filter, after: u64, limit: usize) -> Result<Vec<Session>, Error> {
        let clause = format!("{FILTER} AND number > ?4 ORDER BY number LIMIT ?5");
        let state = filter.state.map(|state| state.to_string());
        let values = params![filter.queue, filter.group, state, after, limit];
        index::select(&self.own_connection()?, &clause, values)
    }

    /// The sessions with these numbers, in the same order, less those that were deleted.
    pub fn numbered(&self, numbers: impl IntoIterator<Item = u64>) -> Result<Vec<Session>, Error> {
        let (db, mut sessions) = (self.own_connection()?, Vec::new());
        for number in numbers {
            sessions.extend(index::select(&db, "number = ?1", [number])?);
        }
        Ok(sessions)
    }

    /// Shows `visit` each session that passes `filter`, oldest first. With `text`, only those
    /// whose id, group, meta or end reason holds it, whatever the case of its ASCII letters.
    pub fn survey(
        &self,
        filter: &Filter,
        text: Option<&str>,
        mut visit: impl FnMut(Figures),
    ) -> Result<(), Error> {
        let sql = format!(
            r"SELECT {FIGURES} FROM sessions INDEXED BY by_figures WHERE {FILTER} AND (?4 IS NULL
                OR id LIKE ?4 ESCAPE '\' OR group_name LIKE ?4 ESCAPE '\'
                OR session LIKE ?5 ESCAPE '\' AND (session ->> 'end_reason' LIKE ?4 ESCAPE '\'
                    OR session -> 'meta' LIKE ?5 ESCAPE '\'))
            ORDER BY number"
        );
        let in_json = text.map(|text| serde_json::Value::from(text).to_string());
        let in_json = in_json.as_ref().map(|quoted| holding(&quoted[1..quoted.len() - 1]));
        let state = filter.state.map(|state| state.to_string());
        let db = self.own_connection()?;
        let mut query = db.prepare(&sql)?;
        let mut rows =
            query.query(params![filter.queue, filter.group, state, text.map(holding), in_json])?;
        let now = Timestamp::now().as_duration().as_secs_f64();
        while let Some(row) = rows.next()? {
            visit(figures_of(row, now)?);
        }
        Ok(())
    }

    fn own_connection(&self) -> Result<Connection, Error> {
        index::connect(&self.logs.path.with_file_name(INDEX_FILE))
    }
}

/// The `LIKE` pattern for any text that holds this one.
fn holding(text: &str) -> String {
    format!("%{}%", text.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_"))
}

fn figures_of<'a>(row: &'a Row, now: f64) -> rusqlite::Result<Figures<'a>> {
    let started_at = row.get(8)?;
    Ok(Figures {
        number: row.get(0)?,
        queue: row.get_ref(1)?.as_str()?,
        group: row.get_ref(2)?.as_str_or_null()?,
        state: row.get_ref(3)?.as_str()?,
        reward: row.get(4)?,
        output_tokens: row.get(5)?,
        calls: row.get(6)?,
        failed_calls: row.get(7)?,
        started_at,
        duration_s: row.get::<_, Option<f64>>(9)?.unwrap_or(now) - started_at,
    })
}
