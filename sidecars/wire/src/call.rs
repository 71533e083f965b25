//! What a hop knows of the call that it serves, and what it adds to the call's record.
//!
//! Forward puts a [`Call`] in each request's extensions. A hop that makes a request of its own
//! passes the extensions and the headers on.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

/// Top-level request fields that a `set` forces. A null removes the field.
pub type Fields = serde_json::Map<String, serde_json::Value>;

/// A session as its sidecars see it.
pub trait Session: Send + Sync {
    fn id(&self) -> &str;

    fn set(&self) -> &Fields;

    /// The notes that [count](Note::counts_under) under `topic`, in the order they were stored,
    /// after the first `skip`. They include those from before a restart.
    fn notes(&self, topic: &str, skip: usize) -> Vec<Bytes>;

    fn memory(&self) -> &Memory;
}

/// Holds each sidecar's [`SessionState`]. The gateway drops it when the session falls idle.
#[derive(Default)]
pub struct Memory(Mutex<http::Extensions>);

/// A sidecar's state in one session: what its notes add up to, and any cache beside them.
pub trait SessionState: Default + Send + 'static {
    const TOPIC: &'static str;

    fn apply(&mut self, note: Bytes);
}

#[derive(Default)]
struct Folded<S> {
    state: S,
    applied: usize,
}

/// Something that a sidecar stores with a call.
#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    pub topic: String,
    pub data: Bytes,
}

/// Ends the topic of a note that also counts when its call fails.
const EVEN_IF_FAILED: &str = "/even-if-failed";

impl Note {
    /// The topic under which its session sees it, once its call has ended `ok` or has failed.
    pub fn counts_under(&self, ok: bool) -> Option<&str> {
        self.topic.strip_suffix(EVEN_IF_FAILED).or(ok.then_some(&self.topic))
    }
}

/// How a call was answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Live,
    Proxy,
    Socks,
    Mock,
    Replay,
    Blocked,
}

/// One try at an upstream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Attempt {
    /// The upstream's name in the config.
    pub upstream: String,
    pub status: Option<u16>,
    /// Why the try failed.
    pub reason: Option<String>,
    /// The wait before the try.
    pub delay_ms: u64,
}

/// What the hops add to a call's record. It is stored with the call, in one write.
#[derive(Debug, Default)]
pub struct Remarks {
    pub notes: Vec<Note>,
    pub attempts: Vec<Attempt>,
    /// Set by the hop that answers.
    pub mode: Option<Mode>,
}

/// One call of an agent.
#[derive(Clone)]
pub struct Call(Arc<Inner>);

struct Inner {
    request_id: String,
    session: Arc<dyn Session>,
    remarks: Mutex<Remarks>,
}

impl Call {
    pub fn new(request_id: String, session: Arc<dyn Session>) -> Self {
        Self(Arc::new(Inner { request_id, session, remarks: Mutex::default() }))
    }

    /// None in a sidecar that stands alone, and behind a process that dropped `x-request-id`.
    pub fn of<B>(request: &http::Request<B>) -> Option<&Self> {
        request.extensions().get()
    }

    pub fn request_id(&self) -> &str {
        &self.0.request_id
    }

    pub fn session(&self) -> &dyn Session {
        &*self.0.session
    }

    pub fn remarks(&self) -> MutexGuard<'_, Remarks> {
        self.0.remarks.lock()
    }

    /// Stores `data` with this call. Note it before yielding the reply's last event or byte.
    pub fn note<S: SessionState>(&self, data: impl Into<Bytes>) {
        self.remarks().notes.push(Note { topic: S::TOPIC.into(), data: data.into() });
    }

    /// The same for a call that is meant to fail, whose plain notes would not count.
    pub fn note_even_if_failed<S: SessionState>(&self, data: impl Into<Bytes>) {
        let topic = [S::TOPIC, EVEN_IF_FAILED].concat();
        self.remarks().notes.push(Note { topic, data: data.into() });
    }

    /// Runs `work` on the session's state, brought up to date with every stored note.
    pub fn with_state<S: SessionState, T>(&self, work: impl FnOnce(&mut S) -> T) -> T {
        let memory = &self.session().memory().0;
        let slot = memory.lock().get_or_insert_default::<Arc<Mutex<Folded<S>>>>().clone();
        let mut folded = slot.lock();
        for note in self.session().notes(S::TOPIC, folded.applied) {
            folded.state.apply(note);
            folded.applied += 1;
        }
        work(&mut folded.state)
    }
}

/// A request extension: the sampling fields are final, so egress applies no `set`.
#[derive(Clone, Copy, Debug)]
pub struct Settled;

/// A request extension: the sender can continue a generation that is stopped, so a pause in
/// `abort` mode fails the call, or breaks off its reply, with [`Error::PAUSED`](crate::Error::PAUSED).
#[derive(Clone, Copy, Debug)]
pub struct Interruptible;

/// A response extension: the version that the trainer gave at the upstream's last resume.
#[derive(Clone, Debug)]
pub struct WeightVersion(pub Arc<str>);
