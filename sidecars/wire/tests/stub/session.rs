//! A session in memory, for the tests of every sidecar that keeps notes.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use rollway_wire::{Fields, Memory, Note, Session};

#[derive(Default)]
pub struct Stored {
    pub notes: Mutex<Vec<Note>>,
    pub set: Fields,
    memory: Memory,
}

impl Stored {
    /// Takes the notes of a call that ended `ok`, or that failed.
    pub fn keep(&self, notes: &[Note], ok: bool) {
        let counted = notes.iter().filter_map(|note| {
            Some(Note { topic: note.counts_under(ok)?.into(), data: note.data.clone() })
        });
        self.notes.lock().unwrap().extend(counted);
    }

    /// As after `kill -9`: only the notes are left.
    pub fn restarted(&self, set: Fields) -> Arc<Self> {
        let notes = self.notes.lock().unwrap().clone().into();
        Arc::new(Self { notes, set, memory: Memory::default() })
    }
}

impl Session for Stored {
    fn id(&self) -> &str {
        "session"
    }

    fn set(&self) -> &Fields {
        &self.set
    }

    fn notes(&self, topic: &str, skip: usize) -> Vec<Bytes> {
        let notes = self.notes.lock().unwrap();
        let notes = notes.iter().filter(|note| note.topic == topic);
        notes.skip(skip).map(|note| note.data.clone()).collect()
    }

    fn memory(&self) -> &Memory {
        &self.memory
    }
}
