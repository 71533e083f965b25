//! A trainer's place in a queue.

use std::fmt;
use std::str::FromStr;

use data_encoding::BASE64URL_NOPAD;

use crate::Error;

/// Stands for every queue where a queue's name is asked for.
pub const ALL_QUEUES: &str = "*";
const FILTERED: &str = ".filtered";

/// Names its store and queue, so that one used in the wrong place is refused and skips nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub(crate) store: String,
    pub(crate) position: u64,
    pub(crate) queue: String,
    /// It may have passed sessions that its reader was never given.
    pub(crate) filtered: bool,
}

impl Cursor {
    pub fn queue(&self) -> &str {
        &self.queue
    }

    /// The same place, for a reader that does not want what its filter skipped.
    #[must_use]
    pub fn forgetting_skipped(self) -> Self {
        Self { filtered: false, ..self }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let queue = BASE64URL_NOPAD.encode(self.queue.as_bytes());
        let mark = if self.filtered { FILTERED } else { "" };
        write!(f, "{}.{queue}.{}{mark}", self.store, self.position)
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let unmarked = text.strip_suffix(FILTERED);
            let (store, rest) = unmarked.unwrap_or(text).split_once('.')?;
            let (queue, position) = rest.split_once('.')?;
            let queue = String::from_utf8(BASE64URL_NOPAD.decode(queue.as_bytes()).ok()?).ok()?;
            let position = position.parse().ok()?;
            Some(Self { store: store.into(), position, queue, filtered: unmarked.is_some() })
        };
        parse().ok_or_else(|| {
            Error::Invalid(format!("{text:?} is not a cursor; pass the `next` that /trace gave"))
        })
    }
}
