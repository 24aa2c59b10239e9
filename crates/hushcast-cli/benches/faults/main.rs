//! hushcast beside js-waku's ReliableChannel and ntfy under the same faults. `docs/faults.md` has the method.
//!
//! `cargo bench -p hushcast-cli --bench faults [-- WORD…]` runs the trials whose names hold every word.

#![allow(clippy::unwrap_used, reason = "a benchmark")]

mod fault;
mod hushcast;
mod js_waku;
mod ntfy;
mod product;
mod reader;
mod score;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/cli/support.rs"]
mod support;
mod table;
mod trial;

use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use crate::fault::{FAULTS, Fault};
use crate::product::{CONTENDERS, Contender};
use crate::score::Score;

const LOGS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/faults");
const DEFAULT_RUNS: usize = 3;
/// Trials mostly wait, so they overlap. Starting is what takes CPU.
const STAGGER: Duration = Duration::from_secs(7);
/// Without TIME_WAIT, which would keep a killed nwaku off its WebSocket port for a minute.
const PREPARE_NETWORK: &str = r#"ip link set lo up && echo 0 >/proc/sys/net/ipv4/tcp_max_tw_buckets && exec "$@""#;

fn main() -> ExitCode {
    let args: Vec<String> = env::args().skip(1).collect();
    if let [flag, name] = &args[..]
        && flag == "--trial"
    {
        let (fault, contender) = pairings().find(|&(fault, contender)| trial_name(fault, contender) == *name).unwrap();
        println!("{}", serde_json::to_string(&trial::run(contender, fault)).unwrap());
        return ExitCode::SUCCESS;
    }
    // `cargo test --all-targets` starts benchmarks too, without this flag.
    if !args.iter().any(|arg| arg == "--bench") {
        return ExitCode::SUCCESS;
    }
    compare(&args.into_iter().filter(|arg| !arg.starts_with("--")).collect::<Vec<_>>())
}

fn compare(words: &[String]) -> ExitCode {
    let runs = env::var("RUNS").map_or(DEFAULT_RUNS, |runs| runs.parse().expect("RUNS is a number"));
    fs::create_dir_all(LOGS).unwrap();
    let chosen = pairings().filter(|&(fault, it)| words.iter().all(|word| trial_name(fault, it).contains(word)));
    let mut rows: Vec<_> = chosen.map(|(fault, it)| (fault, it, (it.lacks)(), Vec::new())).collect();
    for run in 1..=runs {
        for (fault, contender, _, trials) in rows.iter_mut().filter(|(_, _, lack, _)| lack.is_none()) {
            let name = trial_name(*fault, contender);
            trials.push(thread::spawn(move || run_in_namespace(&name, run)));
            thread::sleep(STAGGER);
        }
    }

    let mut status = ExitCode::SUCCESS;
    let mut lines = vec![table::HEADING.to_owned()];
    for (fault, contender, lack, trials) in rows {
        let scores: Vec<_> = trials.into_iter().map(|trial| trial.join().unwrap()).collect();
        let cells = match (lack, scores.into_iter().collect::<Option<Vec<_>>>()) {
            (Some(lack), _) => format!("not run: {lack}"),
            (None, Some(scores)) => table::cells(&scores),
            (None, None) => {
                status = ExitCode::FAILURE;
                "a trial broke down: see its log".into()
            }
        };
        lines.push(format!("| {} | {} | {cells} |", fault.name(), contender.name));
    }
    println!("{}", lines.join("\n"));
    eprintln!("Each trial's log is in {LOGS}");
    status
}

fn pairings() -> impl Iterator<Item = (Fault, &'static Contender)> {
    FAULTS.into_iter().flat_map(|fault| CONTENDERS.iter().map(move |contender| (fault, contender)))
}

fn trial_name(fault: Fault, contender: &Contender) -> String {
    format!("{} {}", fault.name(), contender.name).to_lowercase().replace(' ', "-")
}

/// The peers get no network but loopback, and no process outlives its trial.
fn run_in_namespace(name: &str, run: usize) -> Option<Score> {
    eprintln!("{name}, run {run}");
    let output = Command::new("unshare")
        .args(["--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"])
        .args(["sh", "-c", PREPARE_NETWORK, "sh"])
        .arg(env::current_exe().unwrap())
        .args(["--trial", name])
        .stdin(Stdio::null())
        .stderr(fs::File::create(Path::new(LOGS).join(format!("{name}-{run}.log"))).unwrap())
        .output()
        .expect("unshare is installed");
    serde_json::from_slice(&output.stdout).ok()
}
