//! Twenty processes, each in a network namespace of its own and told only of the first.

use std::{
    collections::BTreeSet,
    env,
    io::{BufRead, BufReader, Write, stdin},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use hushcast_testkit::Hosts;
use hushcast_waku::{Config, Delivery, DiscoveryConfig, NodeKey, PeerId, StoreConfig, SyncConfig};

use crate::{support::*, sync::all_stored};

const NODES: u8 = 20;
const TEST: &str = "fleet::twenty_nodes_find_each_other_and_deliver_through_restarts_and_a_partition";
const PATIENCE: Duration = Duration::from_secs(150);

fn key(host: u8) -> NodeKey {
    NodeKey::from_bytes([host + 1; 32]).unwrap()
}

/// One node. It publishes each number on its input, and reports what happens on its output.
async fn run_node(host: u8, home: PathBuf) {
    let sync = SyncConfig { interval: Duration::from_secs(5), settle: Duration::from_secs(3), ..Default::default() };
    let node = start(Config {
        key: key(host),
        bind: vec![format!("/ip4/{}/tcp/60000", Hosts::address(host)).parse().unwrap()],
        discovery: Some(DiscoveryConfig {
            bootstrap: env::var("FLEET_BOOTSTRAP").iter().map(|record| record.parse().unwrap()).collect(),
            discv5_port: Some(9000),
            peers_file: Some(home.join("peers")),
            ..Default::default()
        }),
        store: Some(StoreConfig { path: Some(home.join("store")), sync: Some(sync), ..Default::default() }),
        ..Config::new(CLUSTER, SHARDS)
    })
    .await;
    let (mut subscription, mut peers) = (node.subscribe(), node.peers());
    println!("\nrecord {}", node.enr());
    // As an application does after a crash: a message may have been stored and not yet handled.
    all_stored(&node, node.peer_id()).await.iter().for_each(|hash| println!("heard {hash}"));

    let (sender, mut orders) = tokio::sync::mpsc::channel(1);
    thread::spawn(move || stdin().lines().try_for_each(|line| sender.blocking_send(line.unwrap().parse().unwrap())));
    loop {
        tokio::select! {
            Some(Delivery::Message(received)) = subscription.recv() => println!("heard {}", received.hash),
            Ok(()) = peers.changed() => {
                let peers = peers.borrow_and_update();
                let meshed = (0..SHARDS).all(|shard| peers.iter().filter(|it| it.mesh.contains(&shard)).count() >= 4);
                let ids: Vec<_> = peers.iter().map(|peer| peer.id.to_string()).collect();
                println!("peers {meshed} {}", ids.join(" "));
            }
            order = orders.recv() => {
                let Some(number) = order else { return };
                let hash = node.publish((number % u64::from(SHARDS)) as u16, message(number, 200)).await.unwrap().hash;
                stored(&node, node.peer_id(), &[hash]).await;
                println!("published {hash}");
            }
        }
    }
}

/// What a node has reported, over all its runs.
#[derive(Default)]
struct Report {
    record: Option<String>,
    meshed: bool,
    peers: BTreeSet<PeerId>,
    heard: BTreeSet<String>,
    published: BTreeSet<String>,
}

struct Process(Child);

impl Process {
    fn start(mut command: Command, report: Arc<Mutex<Report>>) -> Self {
        command.args(["--exact", TEST, "--ignored", "--nocapture"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
        thread::spawn(move || {
            for line in lines {
                let mut report = report.lock().unwrap();
                match &line.split_whitespace().collect::<Vec<_>>()[..] {
                    ["record", record] => report.record = Some(record.to_string()),
                    ["heard", hash] => drop(report.heard.insert(hash.to_string())),
                    ["published", hash] => drop(report.published.insert(hash.to_string())),
                    ["peers", meshed, ids @ ..] => {
                        (report.meshed, report.peers) =
                            (*meshed == "true", ids.iter().flat_map(|id| id.parse()).collect());
                    }
                    _ => {}
                }
            }
        });
        Self(child)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

struct Fleet<'a> {
    processes: Vec<Option<Process>>,
    reports: Vec<Arc<Mutex<Report>>>,
    hosts: Hosts,
    directory: &'a Path,
    sent: usize,
}

impl Fleet<'_> {
    fn start(&mut self, host: u8) {
        let home = self.directory.join(host.to_string());
        std::fs::create_dir_all(&home).unwrap();
        let mut command = self.hosts.command(host, env::current_exe().unwrap());
        command.env("FLEET_HOST", host.to_string()).env("FLEET_HOME", home);
        command.envs(self.report(0).record.clone().filter(|_| host > 0).map(|record| ("FLEET_BOOTSTRAP", record)));
        self.report(host).meshed = false;
        self.processes[usize::from(host)] = Some(Process::start(command, self.reports[usize::from(host)].clone()));
    }

    fn report(&self, host: u8) -> std::sync::MutexGuard<'_, Report> {
        self.reports[usize::from(host)].lock().unwrap()
    }

    /// Has every running node publish two messages, and waits until each has stored its own.
    fn publish(&mut self) {
        for process in self.processes.iter_mut().flatten() {
            for _ in 0..2 {
                writeln!(process.0.stdin.as_ref().unwrap(), "{}", self.sent).unwrap();
                self.sent += 1;
            }
        }
        self.until("publishing", |_| self.published().len() == self.sent);
    }

    fn published(&self) -> BTreeSet<String> {
        (0..NODES).flat_map(|host| self.report(host).published.clone()).collect()
    }

    fn until_all_is_delivered(&self, when: &str) {
        let published = self.published();
        let time = self.until(when, |host| self.report(host).heard == published);
        println!("{when}: all {} messages at all {NODES} nodes after {time:.1?}", published.len());
    }

    /// Waits until the condition holds for every host.
    fn until(&self, what: &str, condition: impl Fn(u8) -> bool) -> Duration {
        let began = Instant::now();
        while let Some(host) = (0..NODES).find(|&host| !condition(host)) {
            assert!(began.elapsed() < PATIENCE, "{what}: node {host} never got there");
            thread::sleep(Duration::from_millis(50));
        }
        began.elapsed()
    }
}

#[tokio::test]
#[ignore = "needs network namespaces: run as root"]
async fn twenty_nodes_find_each_other_and_deliver_through_restarts_and_a_partition() {
    if let (Ok(host), Some(home)) = (env::var("FLEET_HOST"), env::var_os("FLEET_HOME")) {
        return run_node(host.parse().unwrap(), home.into()).await;
    }
    let directory = tempfile::tempdir().unwrap();
    let (processes, reports) = (0..NODES).map(|_| (None, Arc::default())).unzip();
    let mut fleet =
        Fleet { processes, reports, hosts: Hosts::new(NODES).unwrap(), directory: directory.path(), sent: 0 };
    fleet.start(0);
    fleet.until("the first record", |_| fleet.report(0).record.is_some());
    (1..NODES).for_each(|host| fleet.start(host));
    println!("every shard meshed after {:.1?}", fleet.until("meshing", |host| fleet.report(host).meshed));
    fleet.publish();
    fleet.until_all_is_delivered("at rest");

    // The bootstrap node is one of them, and has nothing to start from but the peers it remembers.
    let quarter = [0, 3, 6, 9, 12];
    for host in quarter {
        fleet.publish();
        fleet.processes[usize::from(host)] = None;
    }
    for host in quarter {
        fleet.publish();
        fleet.start(host);
    }
    fleet.until_all_is_delivered("after five were killed and restarted");
    fleet.until("meshing again", |host| fleet.report(host).meshed);

    fleet.hosts.partition(true).unwrap();
    fleet.publish();
    let sides = [0, 1].map(|side| (side..NODES).step_by(2).map(|host| key(host).peer_id()).collect::<BTreeSet<_>>());
    let time = fleet.until("parting", |host| {
        let report = fleet.report(host);
        report.meshed && report.peers.is_subset(&sides[usize::from(host % 2)])
    });
    println!("each side had given up the other and meshed by itself after {time:.1?}");
    fleet.publish();
    assert!(fleet.report(0).heard.len() < fleet.sent);
    fleet.hosts.partition(false).unwrap();
    fleet.until_all_is_delivered("after the partition healed");
    fleet.publish();
    fleet.until_all_is_delivered("at rest again");
}
