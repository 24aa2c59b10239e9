//! Peer exchange, discv5 and store sync, each in each role, against a stock nwaku.

use std::{collections::BTreeSet, time::Duration};

use hushcast_testkit::Nwaku;
use hushcast_waku::{Bootstrap, DiscoveryConfig, Enr, Node, SyncConfig};
use serde_json::Value;

use crate::{
    discovery::discovering,
    nwaku::{nwaku, rest},
    support::*,
    sync::{EAGER, all_stored, syncing},
};

fn get(nwaku: &Nwaku, path: &str) -> Value {
    serde_json::from_str(&rest(nwaku, "GET", path, "")).unwrap()
}

fn record_of(nwaku: &Nwaku) -> Enr {
    get(nwaku, "/debug/v1/info")["enrUri"].as_str().unwrap().parse().unwrap()
}

fn nwaku_with_discv5(bootstrap: Option<Enr>) -> Nwaku {
    let port = std::net::UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut flags = vec!["--discv5-discovery=true".to_owned(), format!("--discv5-udp-port={port}")];
    flags.extend(bootstrap.map(|record| format!("--discv5-bootstrap-node={record}")));
    nwaku(&Vec::from_iter(flags.iter().map(String::as_str)))
}

/// Waits until nwaku knows the node of one of the records, and says that it has it from `origin`.
async fn learns(nwaku: &Nwaku, records: &[Enr], origin: &str) {
    let addresses: Vec<Value> = records.iter().map(|record| record.addresses()[0].to_string().into()).collect();
    let is_it = |peer: &Value| addresses.contains(&peer["multiaddr"]) && peer["origin"] == origin;
    eventually(async || get(nwaku, "/admin/v1/peers").as_array().unwrap().iter().any(is_it)).await;
}

#[cfg(feature = "discv5")]
fn with_discv5(bootstrap: Option<Enr>) -> hushcast_waku::Config {
    let bootstrap = bootstrap.into_iter().map(Bootstrap::Enr).collect();
    discovering(DiscoveryConfig { discv5_port: Some(0), bootstrap, ..Default::default() })
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nwaku: set NWAKU"]
async fn its_peer_exchange_serves_this_node() {
    let other = nwaku_with_discv5(None);
    let server = nwaku_with_discv5(Some(record_of(&other)));
    learns(&server, &[record_of(&other)], "Discv5").await;
    let bootstrap = vec![server.multiaddr().parse().unwrap()];
    let node = start(discovering(DiscoveryConfig { bootstrap, peer_exchange: true, ..Default::default() })).await;
    until(&node, record_of(&other).peer_id(), |peer| peer.connected).await;
    let records = node.exchange_peers(record_of(&server).peer_id(), 5).await.unwrap();
    assert_eq!(Vec::from_iter(records.iter().map(Enr::peer_id)), [record_of(&other).peer_id()]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nwaku: set NWAKU"]
async fn this_nodes_peer_exchange_serves_it() {
    let other = start(relay()).await;
    let bootstrap = vec![Bootstrap::Enr(other.enr())];
    let server = start(discovering(DiscoveryConfig { bootstrap, ..Default::default() })).await;
    let client = nwaku(&[&format!("--peer-exchange-node={}", server.addresses()[0])]);
    learns(&client, &[other.enr()], "PeerExchange").await;
    assert!(until(&other, record_of(&client).peer_id(), |peer| peer.connected).await.agent.contains("logos"));
}

#[cfg(feature = "discv5")]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nwaku: set NWAKU"]
async fn its_discv5_leads_this_node_to_others() {
    let first = nwaku_with_discv5(None);
    let second = nwaku_with_discv5(Some(record_of(&first)));
    let node = start(with_discv5(Some(record_of(&first)))).await;
    let found = record_of(&second).peer_id();
    let (client, id) = join(light(), &node.addresses()[0]).await;
    eventually(async || client.exchange_peers(id, 9).await.unwrap().iter().any(|it| it.peer_id() == found)).await;
    assert!(!until(&node, found, |peer| peer.connected).await.wanted);
}

#[cfg(feature = "discv5")]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nwaku: set NWAKU"]
async fn this_nodes_discv5_leads_it_to_others() {
    // Of another cluster, so that all it gives is answers to lookups.
    let first = start(hushcast_waku::Config { cluster: CLUSTER + 1, ..with_discv5(None) }).await;
    let others = [start(with_discv5(Some(first.enr()))).await, start(with_discv5(Some(first.enr()))).await];
    until(&others[0], others[1].peer_id(), |peer| peer.connected).await;
    // Or they would find nwaku before it finds them.
    for other in &others {
        other.shutdown().await;
    }
    learns(&nwaku_with_discv5(Some(first.enr())), &others.map(|other| other.enr()), "Discv5").await;
}

/// Gives each side messages of its own among common ones, then connects them.
async fn stores_come_to_agree(node: Node, nwaku_interval: u32) {
    let interval = format!("--store-sync-interval={nwaku_interval}");
    let nwaku = nwaku(&["--store=true", "--store-sync=true", "--store-sync-relay-jitter=0", &interval]);
    let (writer, id) = join(light(), nwaku.multiaddr()).await;
    let (mut all, mut theirs) = (BTreeSet::new(), BTreeSet::new());
    for number in 0..1500 {
        let mut message = message(number, if number < 6 { LARGE } else { 8 });
        message.timestamp = Some(std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as i64);
        let shard = (number % 2) as u16;
        if number % 5 != 0 {
            theirs.insert(writer.publish(shard, message.clone()).await.unwrap().hash);
        }
        if number % 5 != 1 {
            all.insert(node.publish(shard, message).await.unwrap().hash);
        }
    }
    eventually(async || all_stored(&writer, id).await == theirs).await;
    all.extend(theirs);

    // With its clock a minute ahead, this node stores nothing that nwaku's relay may still offer.
    node.correct_clock(60_000_000_000);
    node.add_peer(nwaku.multiaddr().parse().unwrap()).unwrap();
    eventually(async || all_stored(&node, node.peer_id()).await == all).await;
    eventually(async || all_stored(&writer, id).await == all).await;
    assert_eq!(all.len(), 1500);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nwaku: set NWAKU"]
async fn store_sync_that_this_node_begins_fills_both_stores() {
    let once = SyncConfig { interval: Duration::from_secs(3600), ..EAGER };
    stores_come_to_agree(start(syncing(once, Vec::new())).await, 3600).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nwaku: set NWAKU"]
async fn store_sync_that_it_begins_fills_both_stores() {
    // This node's own exchanges cover only the time before the test.
    let passive = SyncConfig { settle: Duration::from_secs(7200), ..Default::default() };
    stores_come_to_agree(start(syncing(passive, Vec::new())).await, 1).await;
}
