//! Real processes for a long time, under restarts and pruning. `docs/faults.md` has the method.
//!
//! `cargo bench -p hushcast-cli --bench soak`; `MINUTES` is how long, and `HUSHCAST` names another binary.

#![allow(clippy::unwrap_used, reason = "a benchmark")]

mod audit;
mod gauges;
mod machine;
mod writer;

use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, thread};

use crate::audit::Sent;
use crate::gauges::Gauges;
use crate::machine::{Machine, Service, World};

/// Retention is counted in days, so every machine's calendar leaps a day this often.
const DAY: Duration = Duration::from_secs(20);
const SAMPLE: Duration = Duration::from_secs(2);
/// An inbox keeps 30 days, which is the first third of this. A shorter run cannot level off.
const FULL_MINUTES: u64 = 30;
const LAST_DELIVERIES: Duration = Duration::from_secs(120);
const STORE: [&str; 4] = ["--retention", "time:3d", "--retention", "capacity:300"];

fn main() -> ExitCode {
    // `cargo test --all-targets` starts benchmarks too, without this flag.
    if !env::args().any(|arg| arg == "--bench") {
        return ExitCode::SUCCESS;
    }
    let minutes = env::var("MINUTES").map_or(FULL_MINUTES, |minutes| minutes.parse().expect("MINUTES is a number"));
    let world = World::new();
    eprintln!("the homes and their logs are in {}", world.folder.display());
    let machines = ["relay", "keeper", "writer", "reader", "cron"].map(|name| world.machine(name));
    let [relay, keeper, writer, reader, cron] = &machines;

    // Nobody else has an address yet, so the invites lead to the relay alone.
    let mut restarted = vec![relay.up(&STORE)];
    keeper.run(&["new", "ops", "--as", "keeper", "--rotate", "window:5s"]);
    keeper.run(&["new", "pair", "--as", "keeper", "--rotate", "window:2s", "--kind", "pair"]);
    keeper.run(&["peers", "add", &relay.address()]);
    let mut steady = vec![keeper.listen("ops", "audit"), keeper.listen("pair", "audit")];
    for (joiner, channel) in [(writer, "ops"), (writer, "pair"), (reader, "ops"), (cron, "ops")] {
        joiner.run(&["join", keeper.run(&["invite", channel, "--as", joiner.name]).trim()]);
    }
    steady.push(keeper.up(&STORE));
    cron.run(&["peers", "add", &keeper.address()]);
    restarted.extend([writer.up(&["--no-store"]), reader.up(&["--no-store"])]);
    restarted.extend([writer.listen("ops", "audit"), writer.listen("pair", "audit")]);
    restarted.extend([reader.listen("ops", "audit"), reader.listen("ops", "pager")]);

    let start = Instant::now();
    let end = start + Duration::from_secs(60 * minutes);
    let mut gauges = Gauges::default();
    let (sent, restarts) = thread::scope(|scope| {
        let writers = [
            scope.spawn(|| writer::by_http(keeper, "ops", Duration::from_secs(1), end)),
            scope.spawn(|| writer::by_http(keeper, "pair", Duration::from_secs(3), end)),
            scope.spawn(|| writer::by_http(writer, "ops", Duration::from_secs(1), end)),
            scope.spawn(|| writer::by_http(writer, "pair", Duration::from_secs(3), end)),
            scope.spawn(|| writer::by_command(cron, "ops", Duration::from_secs(6), end)),
        ];
        let restarts = scope.spawn(|| restart_at_random(&mut restarted, end));
        while Instant::now() < end {
            world.set_day(start.elapsed().div_duration_f64(DAY) as u64);
            gauges.read(&machines, &steady);
            thread::sleep(SAMPLE);
        }
        (writers.map(|writer| writer.join().unwrap()), restarts.join().unwrap())
    });

    await_deliveries(&sent, cron, &[&steady[..], &restarted[..]]);
    let all_ran = steady.iter_mut().all(Service::is_running);
    drop((steady, restarted));

    let days = start.elapsed().div_duration_f64(DAY) as u64;
    let cores = gauges::cpu_of_children().div_duration_f64(start.elapsed());
    println!("{minutes} minutes, {days} days on the calendar, {cores:.2} cores; {restarts}\n");
    let delivered = audit::report(&world.folder, &sent);
    let level = gauges.report() || minutes < FULL_MINUTES;
    if !all_ran {
        println!("a process that nobody stopped has ended: see its log");
    }
    if delivered && level && all_ran { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Takes down one or two services at a time, for up to 8 s.
fn restart_at_random(services: &mut [Service], end: Instant) -> String {
    let pause = |seconds| thread::sleep(Duration::from_secs_f64(rand::random_range(seconds)));
    let (mut stopped, mut killed) = (0, 0);
    while Instant::now() < end {
        pause(2.0..10.0);
        let mut chosen = vec![rand::random_range(0..services.len()), rand::random_range(0..services.len())];
        chosen.dedup();
        for &which in &chosen {
            // A consumer that is killed sees its last events again, which would hide a true repeat.
            let kill = !services[which].is_audit() && rand::random_ratio(2, 3);
            *(if kill { &mut killed } else { &mut stopped }) += 1;
            services[which].stop(kill);
        }
        pause(0.0..8.0);
        chosen.into_iter().for_each(|which| services[which].start());
    }
    format!("{} restarts, {killed} of them by kill -9", stopped + killed)
}

fn await_deliveries(sent: &[Sent], cron: &Machine, services: &[&[Service]]) {
    let deadline = Instant::now() + LAST_DELIVERIES;
    let running = services.iter().copied().flatten().filter_map(|service| service.output.clone());
    let outputs: Vec<_> = running.chain([cron.output("ops", "audit")]).collect();
    while Instant::now() < deadline && !outputs.iter().all(|output| audit::is_complete(output, sent)) {
        cron.listen_once("ops");
        thread::sleep(SAMPLE);
    }
}
