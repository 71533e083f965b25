//! The `rollway` binary as its users meet it, against upstreams and sidecars that the tests make.

mod harness;

mod commands;
mod config;
mod durability;
mod relay;
mod sessions;
mod supervisor;
mod tunnel;
