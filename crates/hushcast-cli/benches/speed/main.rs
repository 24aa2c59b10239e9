//! Times each feature through each interface, beside the peers that `NWAKU`, `NTFY` and `NODE` name.
//!
//! `cargo bench --bench speed [-- PART...]`. A run in which anything is missing fails.

#![allow(clippy::unwrap_used, reason = "a benchmark has nobody to report errors to")]

mod commands;
mod feeds;
mod floor;
mod group;
mod http;
mod load;
mod middle;
#[path = "../trees/nodes.rs"]
mod nodes;
mod plot;
mod private;
mod relay;
mod scale;
mod store;
#[path = "../../tests/cli/support.rs"]
#[allow(unused, reason = "shared with the tests")]
mod support;
mod table;

use std::time::{Duration, Instant};

use crate::table::Table;

type Part = fn(&mut Table);

fn main() {
    let parts: [(&str, Part); 9] = [
        ("relay", relay::measure),
        ("store", store::measure),
        ("http", http::measure),
        ("private", private::measure),
        ("strangers", relay::measure_strangers),
        ("commands", commands::measure),
        ("scale", scale::measure),
        ("feeds", feeds::measure),
        ("group", group::measure),
    ];
    let chosen: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let mut table = Table::default();
    for (_, part) in parts.into_iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|it| it == name)) {
        part(&mut table);
    }
    println!("{table}");
    if let Some(file) = std::env::var_os("PLOT") {
        std::fs::write(file, plot::draw(&table)).unwrap();
    }
}

fn timed(work: impl FnOnce()) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

/// In milliseconds.
fn percentile(times: &[Duration], percent: usize) -> f64 {
    let mut times = times.to_vec();
    times.sort();
    times[(times.len() - 1) * percent / 100].as_secs_f64() * 1000.0
}

fn median_of(runs: usize, mut work: impl FnMut()) -> f64 {
    percentile(&(0..runs).map(|_| timed(&mut work)).collect::<Vec<_>>(), 50)
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    runtime().block_on(work)
}
