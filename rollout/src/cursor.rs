//! A trainer's place in a queue.

use std::fmt;
use std::str::FromStr;

use data_encoding::BASE64URL_NOPAD;

use crate::Error;

/// Stands for every queue where a queue's name is asked for.
pub const ALL_QUEUES: &str = "*";

/// Names its store and queue, so that one used in the wrong place is refused and skips nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub(crate) store: String,
    pub(crate) position: u64,
    pub(crate) queue: String,
}

impl Cursor {
    pub fn queue(&self) -> &str {
        &self.queue
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let queue = BASE64URL_NOPAD.encode(self.queue.as_bytes());
        write!(f, "{}.{queue}.{}", self.store, self.position)
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (store, rest) = text.split_once('.')?;
            let (queue, position) = rest.split_once('.')?;
            let queue = String::from_utf8(BASE64URL_NOPAD.decode(queue.as_bytes()).ok()?).ok()?;
            Some(Self { store: store.into(), position: position.parse().ok()?, queue })
        };
        parse().ok_or_else(|| {
            Error::Invalid(format!("{text:?} is not a cursor; pass the `next` that /trace gave"))
        })
    }
}
