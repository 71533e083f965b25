//! HTTP calls carried as gRPC frames, between a sandbox and a gateway.

#[cfg(feature = "gateway")]
mod attachment;
mod client;
mod dial;
mod frames;
#[cfg(feature = "gateway")]
mod large;
mod local;
#[cfg(feature = "gateway")]
mod server;

#[cfg(feature = "gateway")]
pub use attachment::{Attached, Sandbox};
pub use client::Client;
pub use dial::Dialer;
pub use local::agent_door;
#[cfg(feature = "gateway")]
pub use server::with_grpc;

mod proto {
    tonic::include_proto!("rollway.tunnel.v1");
}
