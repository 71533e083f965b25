//! tito between an agent and a scripted engine, down to the samples that a trainer reads.

mod engines;
mod forks;
mod harness;
mod hub;
mod promise;
#[path = "../../../wire/tests/stub/session.rs"]
mod session;
mod setup;
mod tokens;
