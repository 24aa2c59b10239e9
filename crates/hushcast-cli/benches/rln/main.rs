//! The time to make and to check an RLN proof, beside nwaku where `NWAKU` names one.
//!
//! `cargo bench --bench rln [-- MESSAGES RUNS]`, where loopback is the only network. Each node is a process of its own that
//! reads a registry on a local chain. A run in which a message is missing fails.

#![allow(clippy::unwrap_used, reason = "a benchmark has nobody to report errors to")]

mod relay;
#[path = "../../tests/cli/support.rs"]
#[allow(unused, reason = "shared with the tests")]
mod support;

use std::num::NonZeroU32;
use std::time::{Duration, Instant, SystemTime};

use futures::future::join_all;
use hushcast_testkit::Evm;
use hushcast_waku::{Config, Credential, Delivery, Node, RlnConfig, RlnGroup, WakuMessage};
use tokio::time::{sleep, timeout};

use crate::relay::{CLUSTER, EPOCH_SECONDS, Relay};

const MESSAGES: usize = 400;
const RUNS: usize = 5;
const PROOFS: usize = 7;
/// Proofs that are timed, to know how long the rest will take.
const TRIALS: usize = 6;
const TOPIC: &str = "/bench/1/load/proto";

#[tokio::main]
async fn main() {
    let mut numbers = std::env::args().filter_map(|argument| argument.parse().ok());
    let (messages, runs) = (numbers.next().unwrap_or(MESSAGES), numbers.next().unwrap_or(RUNS));
    let evm = Evm::start().unwrap();
    let with_nwaku = std::env::var_os("NWAKU").is_some();
    let senders = [(); 2].map(|()| Credential::generate((messages / 2).max(TRIALS) as u16).unwrap());
    senders.iter().for_each(|sender| evm.register(&sender.commitment_hex(), sender.limit).unwrap());
    // A relay takes each proof once, so every run has fresh ones. The two kinds take turns.
    let mut relays = Vec::new();
    for run in 0..runs {
        relays.push(Relay::hushcast(&evm, run == 0));
        relays.extend(with_nwaku.then(|| Relay::nwaku(&evm, run == 0)));
    }
    let lines = join_all(relays.iter().map(Line::through)).await;
    let burst = prove_burst(&evm, &senders).await;

    let mut checks = Vec::new();
    for (relay, line) in relays.iter().zip(&lines) {
        let (cpu, started) = (relay.cpu(), Instant::now());
        line.carry(&burst).await;
        let rate = burst.len() as f64 / started.elapsed().as_secs_f64();
        checks.push([millis(relay.cpu() - cpu) / burst.len() as f64, rate, relay.resident_mib()]);
    }

    let kinds = 1 + usize::from(with_nwaku);
    let mut proofs = vec![Vec::new(); kinds];
    for (relay, times) in relays.iter().zip(&mut proofs) {
        // The first may load keys and fill caches.
        relay.publish(TOPIC);
        for _ in 0..PROOFS {
            let (cpu, started) = (relay.cpu(), Instant::now());
            relay.publish(TOPIC);
            times.push([millis(started.elapsed()), millis(relay.cpu() - cpu)]);
        }
    }

    println!("| Work: median (least to most) | hushcast | nwaku |\n|---|---|---|");
    let row = |work: &str, figures: &dyn Fn(usize) -> Vec<f64>| {
        let beside = if with_nwaku { spread(figures(1)) } else { "not run".into() };
        println!("| {work} | {} | {beside} |", spread(figures(0)));
    };
    for (at, work) in ["Time to prove and publish, ms", "CPU for that, ms"].into_iter().enumerate() {
        row(work, &|kind| proofs[kind].iter().map(|figures| figures[at]).collect());
    }
    let works = ["CPU to verify and relay, ms", "Verified messages a second", "Memory after that, MiB"];
    for (at, work) in works.into_iter().enumerate() {
        row(work, &|kind| checks[kind..].iter().step_by(kinds).map(|figures| figures[at]).collect());
    }
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

fn spread(mut figures: Vec<f64>) -> String {
    figures.sort_by(f64::total_cmp);
    let (least, median, most) = (figures[0], figures[figures.len() / 2], figures[figures.len() - 1]);
    let digits = if median < 10.0 { 2 } else { 0 };
    format!("{median:.digits$} ({least:.digits$} to {most:.digits$})")
}

/// Proving takes longer than a timestamp lasts, so they are dated for when it will be over. Returns once
/// relays would take them, which they then do for 39 s.
async fn prove_burst(evm: &Evm, senders: &[Credential]) -> Vec<WakuMessage> {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap();
    let group =
        RlnGroup::Chain { rpc: evm.url().parse().unwrap(), contract: Evm::REGISTRY.parse().unwrap(), chain_id: None };
    let provers = join_all(senders.iter().map(|sender| {
        let rln = RlnConfig::new(group.clone(), NonZeroU32::new(EPOCH_SECONDS).unwrap());
        Node::start(Config {
            rln: Some(RlnConfig { credential: Some(sender.clone()), ..rln }),
            ..Config::new(CLUSTER, 1)
        })
    }));
    let provers: Vec<_> = provers.await.into_iter().map(Result::unwrap).collect();
    let prove = async |each: usize, date: Duration| {
        let share = async |prover: &Node| {
            let mut messages = Vec::new();
            for id in 0..each as u16 {
                prover.correct_clock(date.as_nanos() as i64 - now().as_nanos() as i64);
                let payload = rand::random::<[u8; 1024]>().to_vec().into();
                let mut message = WakuMessage { payload, content_topic: TOPIC.into(), ..WakuMessage::default() };
                prover.rln().unwrap().prove(&mut message, id).await.unwrap();
                messages.push(message);
            }
            messages
        };
        join_all(provers.iter().map(share)).await.concat()
    };
    let (each, started) = (usize::from(senders[0].limit), now());
    // These never leave the process, so their ids can be used again.
    prove(TRIALS, started).await;
    let ready = now() + (now() - started).mul_f64(1.2 * each as f64 / TRIALS as f64);
    let burst = prove(each, ready + Duration::from_secs(19)).await;
    assert!(now() < ready + Duration::from_secs(20), "the machine became busier while proving; run this again");
    sleep(ready.saturating_sub(now())).await;
    burst
}

/// A sender and a reader that check nothing, on either side of a relay.
struct Line {
    sender: Node,
    reader: Node,
}

impl Line {
    async fn through(relay: &Relay) -> Self {
        let start = async |shards| {
            let config = Config { shards, peers: vec![relay.address().parse().unwrap()], ..Config::new(CLUSTER, 1) };
            let node = Node::start(config).await.unwrap();
            node.peers().wait_for(|peers| peers.iter().any(|peer| peer.shards.contains(&0))).await.unwrap();
            node
        };
        Self { reader: start(vec![0]).await, sender: start(Vec::new()).await }
    }

    async fn carry(&self, messages: &[WakuMessage]) {
        let mut heard = self.reader.subscribe();
        for message in messages {
            self.sender.publish(0, message.clone()).await.unwrap();
        }
        for _ in messages {
            let next = timeout(Duration::from_secs(20), heard.recv()).await;
            assert!(matches!(next, Ok(Some(Delivery::Message(_)))), "a message was lost");
        }
    }
}
