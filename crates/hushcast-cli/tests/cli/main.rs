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
mod fixtures;
mod hooks;
mod hostile;
mod http;
mod light;
mod limits;
mod manual;
mod node;
mod ntfy;
mod privacy;
mod recovery;
mod rln;
mod rules;
mod stores;
mod support;
mod text;
mod topics;
mod trees;
