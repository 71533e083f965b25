//! One recorded call, as the views read it.

use bytes::Bytes;
use jiff::Timestamp;
use rollway_wire::{Attempt, Mode, Note};
use serde::{Deserialize, Serialize};

use crate::Rope;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// The whole reply was handed to the agent.
    Ok,
    /// The reply was an error: by its status, or by an error event.
    Error,
    /// The reply broke off.
    Cut,
    /// The agent hung up, or its session ended, before the reply did.
    Cancelled,
}

impl Outcome {
    /// Whether the fault lies beyond the agent.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Error | Self::Cut)
    }
}

#[derive(Clone, Debug)]
pub struct Call {
    pub request_id: String,
    pub method: String,
    /// With its query, if it had one.
    pub path: String,
    /// Microseconds since the Unix epoch.
    pub started_at: u64,
    pub request: Rope,
    pub reply: Reply,
}

/// How a call ended.
#[derive(Clone, Debug)]
pub struct Reply {
    pub outcome: Outcome,
    /// None when the call ended before the head of a reply.
    pub status: Option<u16>,
    pub content_type: String,
    pub body: Bytes,
    pub attempts: Vec<Attempt>,
    pub mode: Option<Mode>,
    pub notes: Vec<Note>,
    /// Microseconds from the start of the call to the first byte of the reply's body.
    pub first_byte_us: Option<u64>,
    pub duration_us: u64,
}

impl Call {
    pub fn start_time(&self) -> Option<Timestamp> {
        Timestamp::from_microsecond(self.started_at.try_into().ok()?).ok()
    }

    pub fn path_without_query(&self) -> &str {
        self.path.split_once('?').map_or(&self.path, |(path, _)| path)
    }
}

impl Reply {
    /// A reply of which nothing arrived.
    pub fn empty(outcome: Outcome) -> Self {
        Self {
            outcome,
            status: None,
            content_type: String::new(),
            body: Bytes::new(),
            attempts: Vec::new(),
            mode: None,
            notes: Vec::new(),
            first_byte_us: None,
            duration_us: 0,
        }
    }

    pub fn is_stream(&self) -> bool {
        rollway_wire::sse::is_stream_type(self.content_type.as_bytes())
    }
}
