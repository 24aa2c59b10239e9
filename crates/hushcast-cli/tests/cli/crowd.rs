//! One `up` with many filter clients, and with bad ones. With `--nocapture` its memory and delays are printed.

use std::fs;
use std::time::{Duration, Instant};

use futures::{StreamExt, future, stream};
use hushcast::{DEFAULT_CLUSTER, DEFAULT_SHARD_COUNT};
use hushcast_waku::{Config, Delivery, Filter, FilterTopic, Node, PeerId, StoreQuery, Subscription, WakuMessage};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use crate::node::wait_for;
use crate::support::*;

const CLIENTS: usize = 1000;
const MEMORY_LIMIT_MIB: u64 = 200;
/// Large messages go to this many at a time. An unoptimised build takes long over 150 MB at once.
const GROUP: usize = 100;
const PROBES: usize = 200;
const QUERIES: &str = "waku_served_streams_total{protocol=\"/vac/waku/store-query/3.0.0\"}";
const LARGE: usize = 150_000;

fn topic(name: &str) -> String {
    format!("/crowd/1/{name}/bytes")
}

struct Client {
    node: Node,
    service: PeerId,
    own_topic: String,
    pushes: Subscription,
    _filter: Filter,
}

impl Client {
    async fn connect(address: &str, name: &str, group: usize) -> Self {
        let config = Config { shards: Vec::new(), ..Config::new(DEFAULT_CLUSTER, DEFAULT_SHARD_COUNT) };
        let node = Node::start(config).await.unwrap();
        let service = node.add_peer(address.parse().unwrap()).unwrap();
        let (filter, pushes) = node.filter();
        let own_topic = topic(name);
        let topics = [topic("everyone"), topic(&format!("group-{group}")), own_topic.clone()];
        filter.set_topics(topics.map(|content_topic| FilterTopic { shard: 0, content_topic }));
        let mut client = Self { node, service, own_topic, pushes, _filter: filter };
        assert_eq!(client.next().await, Delivery::Lapse);
        client
    }

    async fn next(&mut self) -> Delivery {
        timeout(Duration::from_secs(120), self.pushes.recv()).await.unwrap().unwrap()
    }

    async fn publish(&self, topic: &str, size: usize) {
        let message = WakuMessage { payload: vec![7; size].into(), content_topic: topic.into(), ..Default::default() };
        self.node.lightpush(self.service, 0, message).await.unwrap();
    }

    /// A lapse here would mean that the client had been dropped.
    async fn hear(&mut self, size: usize) {
        match self.next().await {
            Delivery::Message(received) => assert_eq!(received.message.payload.len(), size),
            other => panic!("{other:?}"),
        }
    }
}

async fn broadcast(clients: &mut [Client], name: &str, count: usize, size: usize) {
    for _ in 0..count {
        clients[0].publish(&topic(name), size).await;
        future::join_all(clients.iter_mut().map(|client| client.hear(size))).await;
    }
}

/// The median and the 99th percentile of the time from a lightpush to its push.
async fn delays(clients: &mut [Client]) -> [Duration; 2] {
    let mut delays = Vec::new();
    for probe in 0..PROBES {
        let client = &mut clients[probe % clients.len()];
        let start = Instant::now();
        client.publish(&client.own_topic, 1024).await;
        client.hear(1024).await;
        delays.push(start.elapsed());
    }
    delays.sort();
    [delays[PROBES / 2], delays[PROBES * 99 / 100]]
}

fn connect_all(runtime: &Runtime, up: &Up, count: usize) -> Vec<Client> {
    let connect = async |number: usize| Client::connect(&up.address, &number.to_string(), number / GROUP).await;
    runtime.block_on(stream::iter((0..count).map(connect)).buffered(16).collect())
}

/// A client that freezes with pushes waiting for it: nothing drives its runtime once it has subscribed.
fn stall(runtime: &Runtime, up: &Up, writer: &Client) -> (Client, Runtime) {
    let frozen = Builder::new_current_thread().enable_all().build().unwrap();
    let stalled = frozen.block_on(Client::connect(&up.address, "stalled", CLIENTS));
    for _ in 0..5 {
        runtime.block_on(writer.publish(&stalled.own_topic, LARGE));
    }
    (stalled, frozen)
}

/// A client that queries the store as fast as it answers, 32 at a time, until its runtime is dropped.
fn flood(up: &Up) -> Runtime {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let Client { node, service, .. } = runtime.block_on(Client::connect(&up.address, "flooding", CLIENTS));
    runtime.block_on(node.query(service, StoreQuery::default())).unwrap();
    runtime.spawn(async move {
        let query = |()| async { drop(node.query(service, StoreQuery::default()).await) };
        stream::repeat(()).for_each_concurrent(32, query).await;
    });
    wait_for(|| up.client().metric(QUERIES) > 50);
    runtime
}

pub fn peak_mib(up: &Up) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", up.process.child.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim().trim_end_matches(" kB").parse::<u64>().unwrap() / 1024
}

#[test]
#[ignore = "needs Linux, 4,096 open files and a minute"]
fn thousand_filter_clients_fit_and_lose_nothing() {
    let (hub, runtime) = (Home::new(), Runtime::new().unwrap());
    let up = hub.up(&[]);
    let mut clients = connect_all(&runtime, &up, CLIENTS);
    assert_eq!(up.client().metric("waku_filter_clients"), CLIENTS as u64);
    runtime.block_on(broadcast(&mut clients, "everyone", 5, 1024));
    println!("peak after 1 KiB messages to all: {} MiB", peak_mib(&up));
    for (group, members) in clients.chunks_mut(GROUP).enumerate() {
        runtime.block_on(broadcast(members, &format!("group-{group}"), 1, LARGE));
    }
    println!("peak after 150 kB messages to all: {} MiB", peak_mib(&up));

    let _bad_clients = (stall(&runtime, &up, &clients[0]), flood(&up));
    runtime.block_on(broadcast(&mut clients, "everyone", 5, 1024));
    println!("peak with a stalled and a flooding client too: {} MiB", peak_mib(&up));
    assert!(peak_mib(&up) < MEMORY_LIMIT_MIB);
}

#[test]
#[ignore = "needs a quiet machine for its figures to mean anything"]
fn others_are_served_beside_a_stalled_and_a_flooding_client() {
    let (hub, runtime) = (Home::new(), Runtime::new().unwrap());
    let up = hub.up(&[]);
    let mut clients = connect_all(&runtime, &up, 20);
    println!("undisturbed: {:.1?}", runtime.block_on(delays(&mut clients)));

    let stalled = stall(&runtime, &up, &clients[0]);
    assert!(up.client().metric("waku_filter_backlog_bytes") > 0);
    println!("one client stalled: {:.1?}", runtime.block_on(delays(&mut clients)));
    drop(stalled);

    let flooding = flood(&up);
    // A second's worth of requests is let through at once, so both that and what follows are timed.
    let opening = up.client().metric(QUERIES);
    println!("as a flood begins: {:.1?}", runtime.block_on(delays(&mut clients)));
    while up.client().metric(QUERIES) < opening + 2000 {
        std::thread::sleep(Duration::from_millis(20));
    }
    let (before, start) = (up.client().metric(QUERIES), Instant::now());
    let disturbed = runtime.block_on(delays(&mut clients));
    let rate = (up.client().metric(QUERIES) - before) as f64 / start.elapsed().as_secs_f64();
    println!("one client making {rate:.0} queries a second: {disturbed:.1?}");
    drop(flooding);
    println!("undisturbed again: {:.1?}", runtime.block_on(delays(&mut clients)));
}
