//! Real nodes on loopback.
#![cfg(test)]

mod lightpush;
mod nwaku;
mod relay;
mod store;
mod support;
