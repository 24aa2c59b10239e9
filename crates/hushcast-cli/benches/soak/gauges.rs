//! Memory, disk and open files over time, and whether they level off.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use crate::machine::{Machine, Service};

const PERIODS: usize = 6;
/// From the middle third of the run to the last, anything that grows steadily from nothing gains two thirds.
const TOLERANCE: f64 = 1.1;
const MIB: f64 = (1 << 20) as f64;

#[derive(Default)]
pub struct Gauges(BTreeMap<(&'static str, String), Vec<f64>>);

impl Gauges {
    pub fn read(&mut self, machines: &[Machine], steady: &[Service]) {
        let nodes = machines.iter().map(|machine| (format!("{}'s `up`", machine.name), machine.node()));
        for (name, pid) in nodes.chain([("keeper's `listen`".into(), steady[0].pid())]) {
            self.note("Memory, MiB", &name, memory(pid));
            self.note("Open files", &name, fs::read_dir(format!("/proc/{pid}/fd")).ok().map(|it| it.count() as f64));
        }
        for machine in machines {
            self.note("Disk, MiB", machine.name, Some(disk(&machine.home()) as f64 / MIB));
        }
    }

    /// There is no reading while a process is down.
    fn note(&mut self, what: &'static str, of: &str, reading: Option<f64>) {
        if let Some(reading) = reading {
            self.0.entry((what, of.into())).or_default().push(reading);
        }
    }

    /// Prints the median of each period, and returns whether all have levelled off.
    pub fn report(&self) -> bool {
        let headings: String = (1..=PERIODS).map(|period| format!(" {period}/{PERIODS} |")).collect();
        println!("| What | Of |{headings} Peak | Levels off |\n|{}", "---|".repeat(PERIODS + 4));
        let mut all_level = true;
        for ((what, of), readings) in &self.0 {
            let medians = |parts| readings.chunks(readings.len().div_ceil(parts)).map(median).collect::<Vec<_>>();
            let digits = usize::from(what.ends_with("MiB"));
            let periods: String = medians(PERIODS).iter().map(|median| format!(" {median:.digits$} |")).collect();
            let peak = readings.iter().copied().fold(0.0, f64::max);
            let is_level = matches!(medians(3)[..], [_, middle, last] if last <= middle * TOLERANCE);
            println!("| {what} | {of} |{periods} {peak:.digits$} | {} |", if is_level { "yes" } else { "no" });
            all_level &= is_level;
        }
        all_level
    }
}

fn median(readings: &[f64]) -> f64 {
    let mut sorted = readings.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

/// Without the program's own pages, which come and go with the system's cache and would dilute a leak.
fn memory(pid: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?.trim().strip_suffix(" kB")?;
    Some(kib.parse::<f64>().ok()? / 1024.0)
}

fn disk(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| disk(&entry.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.len()),
    }
}

/// Of the processes that have ended.
pub fn cpu_of_children() -> Duration {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let times = stat.rsplit_once(") ").unwrap().1.split(' ').skip(13).take(2);
    times.map(|ticks| Duration::from_millis(10) * ticks.parse::<u32>().unwrap()).sum()
}
