//! Real nodes on loopback.
#![cfg(test)]

mod discovery;
mod filter;
#[cfg(feature = "discv5")]
mod fleet;
mod lightpush;
mod nwaku;
mod nwaku_discovery;
#[cfg(feature = "postgres")]
mod postgres;
mod raw;
mod relay;
#[cfg(feature = "rest")]
mod rest;
#[cfg(feature = "rln")]
mod rln;
#[cfg(feature = "rln")]
mod rln_chain;
mod store;
mod support;
mod sync;
mod websocket;
