//! What can go wrong in the store.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Conflict(String),
    #[error("there is no session {0:?}; `rollway session list` shows the ids")]
    NotFound(String),
    #[error("session {0:?} is in use by another rollway process; try again when that has ended")]
    Busy(String),
    #[error("{0} holds no rollway store; name the data folder with --data or ROLLWAY_DATA")]
    NoStore(PathBuf),
    #[error(
        "the store in {path} has format version {found}, and this rollway reads up to version \
         {known}; upgrade rollway, or use another --data folder"
    )]
    NewerFormat { path: PathBuf, found: u32, known: u32 },
    #[error(
        "the log of session {id:?} is damaged at byte {offset} of {path}; restore the file, or \
         remove the session with `rollway session delete`"
    )]
    Damaged { id: String, path: PathBuf, offset: u64 },
    #[error(
        "session {id:?} cannot be given in the {view} view: {problem}; read it in another view, or \
         remove it with `rollway session delete`"
    )]
    Unviewable { id: String, view: crate::View, problem: String },
    #[error("{path}: {cause}; check the data folder's free space and permissions")]
    Io { path: PathBuf, cause: io::Error },
    #[error("the store's index failed: {0}; check the data folder's free space and permissions")]
    Index(rusqlite::Error),
}

impl Error {
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Index(error)
    }
}
