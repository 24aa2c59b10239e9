//! The real engine in a seeded simulation of homes, a lossy relay and a store.
//!
//! `SIM_SEEDS=0..10000 cargo test -p hushcast-proto --test sim faults` runs the long form.

#![allow(clippy::unwrap_used, reason = "tests")]

mod disk;
mod faults;
mod feeds;
mod joins;
mod liveness;
mod logs;
mod plain;
mod privacy;
mod quota;
mod restores;
mod rules;
mod topics;
mod world;
