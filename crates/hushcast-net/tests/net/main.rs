//! Real swarms on loopback.
#![cfg(test)]

mod connections;
mod deferred;
mod gossip;
mod limits;
mod scripted;
mod streams;
mod support;
