//! A network of `up --trees` processes.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::support::{Home, Up};

/// Each node names only the one before it, and Kademlia does the rest.
pub fn network(size: usize) -> Vec<(Home, Up)> {
    let mut nodes: Vec<(Home, Up)> = Vec::new();
    for _ in 0..size {
        let home = Home::new();
        let peer = nodes.last().into_iter().flat_map(|(_, up)| ["--peer", &up.address]);
        let up = home.up(&Vec::from_iter(peer.chain(["--trees", "--no-store"])));
        nodes.push((home, up));
    }
    let enough = (size as u64 - 1).min(20);
    nodes.iter().for_each(|(home, _)| wait_for(|| home.status()["trees"]["neighbours"].as_u64().unwrap() >= enough));
    nodes
}

/// The first writes `name`, and the others follow it.
pub fn feed(nodes: &[(Home, Up)], name: &str) {
    nodes[0].0.ok(&["new", name, "--kind", "feed"]);
    let code = nodes[0].0.ok(&["invite", name]).text();
    nodes[1..].iter().for_each(|(home, _)| _ = home.ok(&["join", &code]));
}

pub fn wait_for(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(300);
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        sleep(Duration::from_millis(100));
    }
}
