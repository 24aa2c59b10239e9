//! A relay with no store: its CPU, memory and highest rate, and what strangers' envelopes cost a home.

use std::time::Duration;

use hushcast_waku::WakuMessage;

use crate::load::{Load, random_message};
use crate::middle::Middle;
use crate::support::Home;
use crate::table::{Figure, Table};
use crate::{block_on, floor, percentile};

const SECONDS: f64 = 10.0;
/// KiB, messages a second, and the target for CPU.
const LOADS: [(usize, f64, f64); 2] = [(1, 1000.0, 4.0), (100, 50.0, 10.0)];
/// A rate is tried for this long, and holds if the last message is no more than a tenth of that late.
const TRIAL: f64 = 3.0;

pub fn measure(table: &mut Table) {
    let (ours, theirs) = (steady(&Middle::hushcast(false)), Middle::nwaku(false).map(|nwaku| steady(&nwaku)));
    let costs = ours.iter().filter(|(_, Figure(_, unit), _)| *unit == "µs");
    for ((kib, rate, _), (work, cost, _)) in LOADS.into_iter().zip(costs) {
        table.floor(work, *cost, floor::relay(kib << 10, rate));
    }
    for (place, (work, figure, target)) in ours.into_iter().enumerate() {
        table.contest(&work, figure, ("nwaku", theirs.as_ref().map(|theirs| theirs[place].1.0)), target);
    }
    for (kib, count) in [(1, 100_000), (100, 5000)] {
        let middle = Middle::hushcast(false);
        let burst = block_on(async { Load::on(&middle).await.run(count, None, || random_message(kib << 10)).await });
        let (peak, rate) = (Figure(middle.mib("VmHWM"), "MiB"), count as f64 / burst.unwrap().took.as_secs_f64());
        table.contest(
            &format!("Relay memory, peak in a burst of {count} × {kib} KiB"),
            peak,
            ("the bound", Some(100.0)),
            1.0,
        );
        let theirs = Middle::nwaku(false).map(|nwaku| highest_rate(nwaku, kib));
        table.contest(
            &format!("Highest relay rate without loss, {kib} KiB"),
            Figure(rate, "/s"),
            ("nwaku", theirs),
            10.0,
        );
    }
}

fn steady(middle: &Middle) -> Vec<(String, Figure, Option<f64>)> {
    block_on(async {
        let load = Load::on(middle).await;
        let mut figures = vec![("Relay memory, idle".into(), Figure(middle.mib("VmRSS"), "MiB"), Some(1.0))];
        for (kib, rate, target) in LOADS {
            let (run, cpu) =
                load.cost((middle, ""), (SECONDS * rate) as usize, rate, || random_message(kib << 10)).await;
            figures.extend([
                (format!("CPU per relayed message, {kib} KiB at {rate}/s"), Figure(cpu, "µs"), Some(target)),
                (
                    format!("Delay through the relay under the {kib} KiB load, median"),
                    Figure(percentile(&run.delays, 50), "ms"),
                    None,
                ),
                (format!("Relay memory, after the {kib} KiB load"), Figure(middle.mib("VmRSS"), "MiB"), Some(2.0)),
            ]);
        }
        figures
    })
}

/// nwaku drops what it cannot forward, so the rate that it is offered is raised until it does or falls behind.
fn highest_rate(nwaku: Middle, kib: usize) -> f64 {
    block_on(async {
        let (load, mut held) = (Load::on(&nwaku).await, 0.0);
        for rate in std::iter::successors(Some(if kib == 1 { 2000.0 } else { 50.0 }), |rate| Some(rate * 1.3)) {
            let run = load.run((TRIAL * rate) as usize, Some(rate), || random_message(kib << 10)).await;
            let Some(took) = run.map(|run| run.took) else { break };
            held = f64::max(held, TRIAL * rate / took.as_secs_f64());
            if took > Duration::from_secs_f64(1.1 * TRIAL) {
                break;
            }
        }
        held
    })
}

/// A home's thread does nothing but turn the envelopes away, and the other threads relay them.
pub fn measure_strangers(table: &mut Table) {
    let envelope = block_on(async {
        let stranger = hushcast::Home::in_memory(crate::private::serving()).await.unwrap();
        let mut heard = stranger.node().await.unwrap().subscribe();
        stranger.create("ops", Default::default()).await.unwrap();
        stranger.send("ops", "disk full").await.unwrap();
        let Some(hushcast_waku::Delivery::Message(received)) = heard.recv().await else { panic!("no envelope") };
        received.message.clone()
    });
    let another = || {
        let payload = [&rand::random::<[u8; 16]>(), &envelope.payload[16..]].concat().into();
        WakuMessage { payload, timestamp: None, ..envelope.clone() }
    };
    for channels in [1, 1000] {
        let home = Home::new();
        block_on(async {
            let home = hushcast::Home::open(&home.path, Default::default()).await.unwrap();
            for number in 0..channels {
                home.create(&format!("channel{number}"), Default::default()).await.unwrap();
            }
            home.close().await.unwrap();
        });
        let middle = Middle::on(home, &["--no-store"]);
        let (rejecting, all) = block_on(async {
            let (load, count) = (Load::on(&middle).await, 10_000);
            let before = middle.cpu("");
            let (_, rejecting) = load.cost((&middle, "hushcast-home"), count, 1000.0, another).await;
            (rejecting, (middle.cpu("") - before).as_secs_f64() * 1e6 / count as f64)
        });
        let work = format!("CPU to reject a stranger's envelope, channels open: {channels}");
        table.contest(&work, Figure(rejecting, "µs"), ("relaying it", Some(all - rejecting)), 10.0);
    }
}
