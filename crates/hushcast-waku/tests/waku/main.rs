//! Real nodes on loopback.
#![cfg(test)]

mod filter;
mod lightpush;
mod nwaku;
mod raw;
mod relay;
#[cfg(feature = "rest")]
mod rest;
mod store;
mod support;
mod websocket;
