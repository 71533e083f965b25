//! A recording gateway between sandboxed LLM agents and the models they call.
//!
//! To embed one, give a [`Config`] to [`Service::start`]. Sessions and trajectories are then
//! reached through the control API, as with `rollway serve`.
//!
#![cfg_attr(feature = "gateway", doc = concat!("```\n", include_str!("../examples/embed.rs"), "```"))]
#![cfg_attr(not(fuzzing), deny(missing_docs))]
// The tunnel alone uses only a part of the modules that it shares with the gateway.
#![cfg_attr(not(feature = "gateway"), allow(dead_code, unused_imports))]

mod agent;
pub mod cli;
mod net;
mod os;
mod secret;
mod tunnel;
mod wait;

#[cfg(feature = "gateway")]
mod background;
#[cfg(feature = "gateway")]
mod config;
#[cfg(feature = "gateway")]
mod control;
#[cfg(feature = "gateway")]
mod egress;
#[cfg(feature = "gateway")]
mod export;
#[cfg(feature = "gateway")]
mod forward;
#[cfg(feature = "gateway")]
mod gateway;
#[cfg(feature = "gateway")]
mod schema;
#[cfg(feature = "gateway")]
mod service;
#[cfg(feature = "gateway")]
mod sessions;
#[cfg(feature = "gateway")]
mod supervisor;
#[cfg(feature = "gateway")]
mod telemetry;
#[cfg(feature = "gateway")]
mod viewer;
#[cfg(feature = "gateway")]
mod wiring;

pub use net::Address;
#[cfg(fuzzing)]
pub use {
    egress::Endpoint,
    net::host::Host,
    secret::{Redactor, Secret, Text, redact},
};

#[cfg(feature = "gateway")]
pub use {
    config::Config,
    service::{Options, Service},
};
