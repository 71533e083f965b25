//! tito between an agent and a scripted engine, down to the samples that a trainer reads.

mod engines;
mod forks;
mod harness;
mod hub;
mod promise;
mod setup;
mod tokens;
