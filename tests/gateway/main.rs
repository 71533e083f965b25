//! The `rollway` binary as its users meet it, against upstreams and sidecars that the tests make.

mod harness;

mod acp;
mod commands;
mod config;
mod durability;
mod egress;
mod export;
mod faults;
mod limits;
mod offline_models;
mod pause;
mod pools;
mod relay;
mod sessions;
mod stored;
mod supervisor;
mod trace;
mod tunnel;
mod viewer;
