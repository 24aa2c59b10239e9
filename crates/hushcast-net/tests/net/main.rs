//! Real swarms on loopback.
#![cfg(test)]

mod connections;
mod gossip;
mod scripted;
mod streams;
mod support;
