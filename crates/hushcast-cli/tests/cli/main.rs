//! The binary as users run it: real processes, sockets and files.

#![allow(clippy::unwrap_used, reason = "tests")]

mod bad_input;
mod clocks;
mod consumers;
mod crashes;
mod crowd;
mod delivery;
mod discovery;
mod doctor;
mod first_minutes;
mod light;
mod node;
mod privacy;
mod recovery;
mod stores;
mod support;
