//! Replay, from snapshots that the tests write.

mod exact;
mod files;
mod harness;
mod order;
mod redact;
