//! A client of the Agent Client Protocol, version 1, and a local coding agent served as a model.
//!
//! [`Client`] speaks to one agent process. [`new`] puts a pool of its sessions behind the three APIs.

mod agents;
mod client;
mod connection;
mod pool;
mod process;
mod prompt;
mod protocol;
mod serve;

pub use agents::Agent;
pub use client::{Client, Session, Turn};
pub use protocol::{Permissions, Stop, Update};
pub use serve::{Config, MAX_SESSIONS, new};

/// The causes of this crate's errors, as `x-rollway-error` gives them.
pub mod cause {
    pub const SPAWN_FAILED: &str = "acp_spawn_failed";
    pub const DIED: &str = "acp_agent_died";
    pub const PROTOCOL: &str = "acp_protocol_error";
    pub const AGENT_ERROR: &str = "acp_agent_error";
    pub const TIMEOUT: &str = "acp_timeout";
    pub const CANCELLED: &str = "acp_cancelled";
    pub const NO_ANSWER: &str = "acp_no_answer";
}
