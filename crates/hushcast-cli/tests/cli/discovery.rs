//! Homes that name no peer, and stores that are shared.

use std::fs;

use hushcast_testkit::Postgres;

use crate::support::{Home, Up};

fn record_of(home: &Home, args: &[&str]) -> (Up, String) {
    let up = home.up(args);
    let record = home.status()["enr"].as_str().unwrap().to_owned();
    (up, record)
}

#[test]
fn passing_commands_find_the_network_that_up_discovered_and_invite_into_it() {
    let (hub, writer, reader) = (Home::new(), Home::new(), Home::new());
    let (hub_up, record) = record_of(&hub, &["--discv5-port", "0"]);
    writer.up(&["--discv5-port", "0", "--bootstrap", &record, "--no-store"]).process.stop();

    writer.ok(&["new", "ops"]);
    writer.admit(&reader, "reader");
    writer.ok(&["send", "ops", "found you"]);
    assert_eq!(reader.news(), ["found you"]);
    let peers = writer.ok(&["peers", "--json"]).json();
    assert!(peers.iter().any(|peer| peer["addrs"][0] == hub_up.address) && peers.iter().all(|it| it["named"] == false));
    assert!(!writer.run(&["doctor"]).text().contains("problem"));

    writer.up(&["--no-discovery"]).process.stop();
    writer.run(&["send", "ops", "to nobody"]).fails(75, "knows no peer");
}

#[test]
fn networks_that_cannot_be_joined_are_refused() {
    let home = Home::new();
    home.run(&["up", "--preset", "twn"]).fails(2, "RLN proof");
    home.run(&["up", "--preset", "logos.test", "--cluster", "7"]).fails(2, "logos.test is cluster 2");
    home.run(&["up", "--bootstrap", "enr:-abc"]).fails(2, "cut short");
}

#[test]
#[ignore = "needs a network namespace with only loopback"]
fn invite_from_a_public_network_names_its_bootstrap_nodes() {
    hushcast_testkit::require_loopback_only().unwrap();
    let home = Home::new();
    home.up(&["--preset", "status.prod", "--discv5-port", "0"]).process.stop();
    home.ok(&["new", "ops"]);
    let invite: hushcast::Invite = home.invite(&[]).parse().unwrap();
    let rendezvous = invite.rendezvous();
    let addresses = rendezvous.addresses.iter().map(|bytes| hushcast::Multiaddr::try_from(bytes.clone()).unwrap());
    let public = addresses.filter(|address| address.to_string().starts_with("/dns4/boot-01.")).count();
    assert_eq!((rendezvous.cluster, rendezvous.shard_count, public), (16, 1, 3));
    home.run(&["flush", "--timeout", "60s"]).fails(75, "discovery has found no peer");
}

#[test]
fn store_url_is_never_echoed() {
    let home = Home::new();
    let up = |url: &str| home.run(&["up", "--bind", "/ip4/127.0.0.1/tcp/0", "--log", "trace", "--store-url", url]);
    let malformed = up("postgres://me:hunter2@x@127.0.0.1/db").fails(2, "percent-encoded");
    let port = hushcast_testkit::free_port().unwrap();
    let closed = up(&format!("postgres://me:hunter2@127.0.0.1:{port}/db")).fails(1, &format!("127.0.0.1:{port}/db"));
    fs::write(home.path.join("hushcast.toml"), "\nstore_url = 'postgres://me:hunter2@127.0.0.1/db'").unwrap();
    let misspelt = home.run(&["up"]).fails(1, "line 2");
    assert!([malformed, closed, misspelt].iter().all(|ran| !ran.stderr.contains("hunter2")));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn message_sent_through_one_node_is_read_through_another_on_the_same_database() {
    let database = Postgres::start().unwrap();
    let (first, second) = (Home::new(), Home::new());
    let ups = [&first, &second].map(|home| home.up(&["--store-url", &database.url(), "--store-sync"]));
    let (writer, reader) = crate::support::writer_and_reader(&[&ups[0].address], &[], "group");
    writer.ok(&["send", "ops", "shared"]);
    reader.ok(&["peers", "add", &ups[1].address]);
    reader.ok(&["peers", "remove", &ups[0].address]);
    assert_eq!(reader.news(), ["shared"]);
    assert!(!first.path.join("archive.db").exists());
}
