//! Measures subscription trees on real nodes on loopback.
//!
//! `cargo bench --bench trees [-- heal|bytes|limiter|full]`. A run fails if anything is missing, or
//! if it misses a bound.

#![allow(clippy::unwrap_used, reason = "a benchmark has nobody to report errors to")]

mod leaves;
mod network;
mod nodes;
#[path = "../../tests/cli/support.rs"]
#[allow(unused, reason = "shared with the tests")]
mod support;

fn main() {
    let parts: [(&str, fn()); 4] =
        [("heal", network::heal), ("bytes", network::bytes), ("limiter", leaves::limiter), ("full", leaves::full)];
    let chosen: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    parts
        .into_iter()
        .filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|it| it == name))
        .for_each(|(_, part)| part());
}
