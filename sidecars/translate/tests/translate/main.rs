//! translate between a caller and an upstream that the tests play. Their JSON is read with
//! serde_json alone, so that no codec is checked by itself.

mod arguments;
mod details;
mod errors;
mod golden;
mod harness;
mod properties;
mod requests;
#[path = "../../../wire/tests/stub/session.rs"]
mod session;
mod sessions;
mod streams;
mod strict_upstreams;
