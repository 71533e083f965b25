//! How much the store holds, for monitoring.

use std::fs;
use std::path::PathBuf;

use super::{INDEX_FILE, Store, index};
use crate::Error;

#[derive(Clone, Copy, Debug)]
pub struct Census {
    pub open: u64,
    /// Ended, and not yet acknowledged.
    pub ended: u64,
    /// Of the index and the logs, those kept for an export too.
    pub bytes: u64,
}

impl Store {
    /// It reads every session's row, so it does that on a connection that nothing else waits for.
    pub fn census(&self) -> Result<Census, Error> {
        let size = |path: PathBuf| fs::metadata(path).map_or(0, |file| file.len());
        let index_file = self.logs.path.with_file_name(INDEX_FILE);
        let db = index::connect(&index_file)?;
        let held: u64 =
            db.query_row("SELECT ifnull(sum(log_bytes), 0) FROM held", [], |row| row.get(0))?;
        let bytes = held + size(index_file.with_extension("sqlite-wal")) + size(index_file);
        let mut census = Census { open: 0, ended: 0, bytes };
        let mut select = db.prepare("SELECT number, log_bytes FROM sessions")?;
        for row in select.query_map([], |row| <(u64, Option<u64>)>::try_from(row))? {
            let (number, sealed) = row?;
            *if sealed.is_some() { &mut census.ended } else { &mut census.open } += 1;
            census.bytes += sealed.unwrap_or_else(|| size(self.log_path(number)));
        }
        Ok(census)
    }
}
