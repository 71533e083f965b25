//! How far a session has come in its recording, and the notes by which that outlives a restart.

use std::collections::BTreeSet;

use bytes::Bytes;
use http::StatusCode;
use rollway_wire::{Error, SessionState};
use serde::{Deserialize, Serialize};

use crate::fingerprint::Fingerprinter;
use crate::snapshot::Snapshot;

/// What a call leaves in its session.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Note {
    Replay { call: usize, mark: u64 },
    Live,
}

#[derive(Default)]
pub struct Place {
    pub served: BTreeSet<usize>,
    pub latest: Option<usize>,
    pub has_gone_live: bool,
    pub fingerprinter: Fingerprinter,
    /// The last call that is known only from a note, with its [`Snapshot::mark`].
    recalled: Option<(usize, u64)>,
}

impl SessionState for Place {
    const TOPIC: &'static str = "replay";

    fn apply(&mut self, note: Bytes) {
        match serde_json::from_slice(&note) {
            Ok(Note::Replay { call, mark }) => {
                if !self.served.contains(&call) {
                    self.recalled = Some((call, mark));
                }
                self.serve(call);
            }
            Ok(Note::Live) => self.has_gone_live = true,
            Err(_) => {}
        }
    }
}

impl Place {
    pub fn serve(&mut self, call: usize) {
        self.served.insert(call);
        self.latest = Some(call);
    }

    /// The agent hung up before the reply's end, so it may ask again.
    pub fn give_back(&mut self, call: usize) {
        self.served.remove(&call);
    }

    /// Refuses a place that was reached in another snapshot.
    pub fn check_against(&mut self, snapshot: &Snapshot) -> Result<(), Error> {
        if let Some((call, mark)) = self.recalled
            && (self.served.last() >= Some(&snapshot.calls.len())
                || snapshot.mark(call, &snapshot.response(call)?) != mark)
        {
            let message = format!(
                "this session was replaying another snapshot than {} now is: put that one back, or \
                 start a new session",
                snapshot.name
            );
            return Err(Error::new(StatusCode::CONFLICT, "snapshot_changed", message));
        }
        self.recalled = None;
        Ok(())
    }
}
