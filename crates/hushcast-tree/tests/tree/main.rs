//! The real core, alone and in a seeded simulator, and the task on loopback.
#![allow(clippy::unwrap_used, reason = "tests")]

mod dishonest;
mod healing;
mod limits;
mod rules;
mod scripted;
mod sockets;
mod world;
