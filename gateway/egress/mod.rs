//! The way out: to an upstream, or to a sidecar that is a process.

mod download;
mod endpoint;
mod gate;
mod key;
mod plain;
mod policy;
mod pool;
mod reply;
mod retry;
mod standby;
mod transport;
mod upstream;

pub use download::downloader;
pub use endpoint::Endpoint;
pub use gate::{Gate, PauseMode};
pub use key::Key;
pub use policy::{OriginCounts, Policy, ProxyUrl, Rules};
pub use pool::PoolStatus;
pub use standby::kept_alive;
pub use transport::http_client;
pub use upstream::{BROKE, UNREACHABLE, Upstream};
