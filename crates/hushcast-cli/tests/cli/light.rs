//! Homes that relay and store nothing.

use std::ops::Range;

use hushcast::{DEFAULT_CLUSTER, DEFAULT_SHARD_COUNT};
use hushcast_waku::{Config, FilterServerConfig, Node, StoreConfig};
use tokio::runtime::Runtime;

use crate::node::wait_for;
use crate::support::*;

fn up_light(home: &Home) -> (Running, String) {
    let process = home.start(&["up", "--light", "--json", "--http", "127.0.0.1:0"]);
    let ready = process.event();
    assert_eq!(ready["addrs"], serde_json::json!([]));
    (process, ready["http"].as_str().unwrap().to_owned())
}

fn send(writer: &Home, numbers: Range<u32>, wait: &str) {
    let lines: String = numbers.map(|number| format!("{number}\n")).collect();
    writer.feed(&["send", "ops", "--lines", "--wait", wait, "--timeout", "100s"], lines.as_bytes()).ok();
}

#[track_caller]
fn hear(listener: &Running, numbers: Range<u32>) {
    let events = std::iter::repeat_with(|| listener.event());
    let heard = events.filter(|event| !["offline", "back"].contains(&event["event"].as_str().unwrap()));
    let heard: Vec<_> = heard.take(numbers.len()).map(|event| brief(&event)).collect();
    assert_eq!(heard, Vec::from_iter(numbers.map(|number| number.to_string())));
}

#[test]
fn light_home_stays_light_without_up_until_a_full_up() {
    let hub = Home::new();
    let service = hub.up(&[]);
    let (writer, reader) = writer_and_reader(&[&service.address], &[], "pair");
    for home in [&writer, &reader] {
        assert_eq!(up_light(home).0.stop(), Some(0));
    }
    let listener = reader.start(&["listen", "ops", "--json"]);
    wait_for(|| service.client().metric("waku_filter_clients") == 1);
    let before = service.client().metric("waku_relay_published_total");
    send(&writer, 0..20, "delivered");
    hear(&listener, 0..20);
    assert!(service.client().metric("waku_relay_published_total") > before, "the service node published for them");
    assert!(service.client().metric("waku_filter_pushes_total") > 0);
    assert!(service.client().metric("waku_filter_topics") < 16, "it names fewer than all buckets");
    assert_eq!(service.client().metric("waku_mesh_peers{shard=\"0\"}"), 0);

    drop(listener);
    let _full = reader.up(&[]);
    wait_for(|| service.client().metric("waku_mesh_peers{shard=\"0\"}") == 1);
    assert_eq!(service.client().metric("waku_filter_clients"), 0);
}

#[test]
fn light_homes_join_and_talk_under_every_rotation() {
    let hub = Home::new();
    let service = hub.up(&[]);
    for (kind, rotation) in [("group", "window:1s"), ("group", "key"), ("pair", "nonce"), ("pair", "message")] {
        let (writer, reader) = (Home::new(), Home::new());
        let _nodes = [&writer, &reader].map(up_light);
        writer.ok(&["peers", "add", &service.address]);
        writer.ok(&["new", "ops", "--kind", kind, "--rotate", rotation, "--buckets", "65536"]);
        writer.admit(&reader, "reader");
        let listener = reader.start(&["listen", "ops", "--json"]);
        for number in 0..3 {
            send(&writer, number..number + 1, "stored");
            hear(&listener, number..number + 1);
        }
    }
}

#[test]
fn light_reader_loses_nothing_when_its_only_service_node_is_killed() {
    let hub = Home::new();
    let mut service = hub.up(&[]);
    let (writer, reader) = writer_and_reader(&[&service.address], &[], "group");
    let (_writing, (reading, _)) = (up_light(&writer), up_light(&reader));
    let listener = reader.start(&["listen", "ops", "--json"]);
    for round in 0..5 {
        let [live, down, away, end] = [0, 20, 40, 60].map(|number| round * 60 + number);
        send(&writer, live..down, "stored");
        let bind = service.bind();
        drop(service);
        send(&writer, down..away, "queued");
        // Frozen, the reader cannot subscribe again before these have gone by.
        reading.signal("-STOP");
        service = hub.up_on(&bind, &[]);
        send(&writer, away..end, "stored");
        reading.signal("-CONT");
        hear(&listener, live..end);
    }
}

#[test]
fn light_reader_loses_nothing_when_its_subscription_is_forgotten() {
    let runtime = Runtime::new().unwrap();
    let expiry = std::time::Duration::from_millis(300);
    let config = Config {
        bind: vec!["/ip4/127.0.0.1/tcp/0".parse().unwrap()],
        store: Some(StoreConfig::default()),
        filter_server: Some(FilterServerConfig { expiry, ..Default::default() }),
        ..Config::new(DEFAULT_CLUSTER, DEFAULT_SHARD_COUNT)
    };
    let service = runtime.block_on(Node::start(config)).unwrap();
    let (writer, reader) = writer_and_reader(&[&service.addresses()[0].to_string()], &[], "group");
    let _reading = up_light(&reader);
    let listener = reader.start(&["listen", "ops", "--json"]);
    let has_clients = |count: u8| service.metrics().contains(&format!("waku_filter_clients {count}\n"));
    for round in 0..2 {
        wait_for(|| has_clients(1));
        wait_for(|| has_clients(0));
        send(&writer, round * 50..round * 50 + 50, "stored");
        hear(&listener, round * 50..round * 50 + 50);
    }
}

#[test]
#[ignore = "needs nwaku: set NWAKU"]
fn light_homes_are_served_by_nwaku() {
    let flags = ["--store=true", "--filter=true", "--lightpush=true"];
    let nwaku = hushcast_testkit::Nwaku::start(DEFAULT_CLUSTER, DEFAULT_SHARD_COUNT, &flags).unwrap();
    let (writer, reader) = writer_and_reader(&[nwaku.multiaddr()], &[], "group");
    let (_writing, (_reading, http)) = (up_light(&writer), up_light(&reader));
    let listener = reader.start(&["listen", "ops", "--json"]);
    wait_for(|| Client::new(&reader.path, &http, &[]).metric("waku_filter_service_nodes") == 1);
    send(&writer, 0..100, "delivered");
    hear(&listener, 0..100);
}
