//! Times each feature through each interface, beside nwaku where `NWAKU` names one.
//!
//! `cargo bench --bench speed [-- commands|library|node]`. A run in which anything is missing fails.

#![allow(clippy::unwrap_used, reason = "a benchmark has nobody to report errors to")]

mod commands;
mod library;
mod middle;
mod node;
#[path = "../../tests/cli/support.rs"]
#[allow(unused, reason = "shared with the tests")]
mod support;

use std::time::{Duration, Instant};

use crate::middle::{Middle, Peer};

/// Figures in a unit, under the name of the work.
type Figures = Vec<(String, f64, &'static str)>;
type Part = fn(&Middle) -> Figures;

fn main() {
    let parts: [(&str, Part); 3] =
        [("commands", commands::measure), ("library", library::measure), ("node", node::measure_store)];
    let chosen: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let wanted = |name: &str| chosen.is_empty() || chosen.iter().any(|it| it == name);
    println!("| Work | Through hushcast | Through nwaku |\n|---|---|---|");
    for (name, part) in parts.into_iter().filter(|(name, _)| wanted(name)) {
        compare(true, part);
        if name == "node" {
            compare(false, node::measure_relay);
        }
    }
}

fn compare(store: bool, part: Part) {
    let ours = part(&Middle::start(Peer::Hushcast, store));
    let theirs = std::env::var_os("NWAKU").map(|_| part(&Middle::start(Peer::Nwaku, store))).unwrap_or_default();
    for (work, figure, unit) in ours {
        let beside = theirs
            .iter()
            .find(|(same, ..)| *same == work)
            .map_or("not run".into(), |(_, figure, _)| shown(*figure, unit));
        println!("| {work} | {} | {beside} |", shown(figure, unit));
    }
}

/// Three significant digits.
fn shown(figure: f64, unit: &str) -> String {
    let digits = 2 - figure.log10().floor() as i32;
    let rounded = (figure * 10_f64.powi(digits)).round() / 10_f64.powi(digits);
    format!("{rounded:.*} {unit}", digits.clamp(0, 3) as usize)
}

fn timed(work: impl FnOnce()) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

/// In milliseconds.
fn percentile(mut times: Vec<Duration>, percent: usize) -> f64 {
    times.sort();
    times[(times.len() - 1) * percent / 100].as_secs_f64() * 1000.0
}

fn median_of(runs: usize, mut work: impl FnMut()) -> f64 {
    percentile((0..runs).map(|_| timed(&mut work)).collect(), 50)
}
