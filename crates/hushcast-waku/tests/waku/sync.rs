use std::{
    collections::BTreeSet,
    time::{Duration, SystemTime},
};

use hushcast_waku::{Config, MessageHash, Node, PeerId, Retention, StoreConfig, StoreQuery, SyncConfig, WakuMessage};

use crate::support::*;

pub const EAGER: SyncConfig =
    SyncConfig { interval: Duration::from_millis(100), range: Duration::from_secs(3600), settle: Duration::ZERO };

pub fn syncing(sync: SyncConfig, retention: Vec<Retention>) -> Config {
    Config { store: Some(StoreConfig { sync: Some(sync), retention, ..Default::default() }), ..relay() }
}

/// Publishes messages that are too old for any other store to take from the relay.
async fn seed(
    node: &Node,
    shard: u16,
    minutes_ago: u64,
    numbers: std::ops::Range<u64>,
    size: usize,
) -> Vec<MessageHash> {
    let time = Duration::from_secs(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() - 60 * minutes_ago).as_nanos();
    let mut hashes = Vec::new();
    for number in numbers {
        let message = WakuMessage { timestamp: Some(time as i64 + 1000 * number as i64), ..message(number, size) };
        hashes.push(node.publish(shard, message).await.unwrap().hash);
    }
    hashes
}

pub async fn all_stored(node: &Node, store: PeerId) -> BTreeSet<MessageHash> {
    let (mut query, mut hashes) = (StoreQuery { limit: Some(100), ..Default::default() }, BTreeSet::new());
    loop {
        let page = node.query(store, query.clone()).await.unwrap();
        hashes.extend(page.entries.iter().map(|entry| entry.hash));
        query.cursor = page.cursor;
        if query.cursor.is_none() {
            return hashes;
        }
    }
}

async fn comes_to_hold(node: &Node, parts: &[&[MessageHash]]) {
    let expected = BTreeSet::from_iter(parts.concat());
    eventually(async || all_stored(node, node.peer_id()).await.is_superset(&expected)).await;
    assert_eq!(all_stored(node, node.peer_id()).await, expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn stores_come_to_agree_and_subscribers_get_what_was_missed_once() {
    let [first, second, empty] =
        futures::future::join_all([(); 3].map(|()| start(syncing(EAGER, Vec::new())))).await.try_into().unwrap();
    let small = seed(&first, 0, 5, 0..5000, 8).await;
    let large = seed(&second, 1, 5, 0..30, LARGE).await;
    let mut subscription = empty.subscribe();
    for (node, peer) in [(&first, &second), (&empty, &first), (&empty, &second)] {
        node.add_peer(peer.addresses()[0].clone()).unwrap();
    }
    for node in [&first, &second, &empty] {
        comes_to_hold(node, &[&small, &large]).await;
    }
    empty.shutdown().await;
    assert_eq!(std::iter::from_fn(|| subscription.try_recv()).count(), small.len() + large.len());
}

#[tokio::test(flavor = "multi_thread")]
async fn store_takes_only_its_shards_its_range_and_what_retention_would_keep() {
    let full = start(syncing(SyncConfig { range: Duration::MAX, ..EAGER }, Vec::new())).await;
    seed(&full, 0, 90, 0..10, 8).await;
    seed(&full, 1, 5, 0..10, 8).await;
    let (older, newer) = (seed(&full, 0, 30, 0..10, 8).await, seed(&full, 0, 5, 0..10, 8).await);
    let time_limit = vec![Retention::Time(Duration::from_secs(600))];
    for (retention, expected) in [(Vec::new(), [&older[..], &newer].concat()), (time_limit, newer.clone())] {
        let node = start(Config { shards: vec![0], ..syncing(EAGER, retention) }).await;
        let mut subscription = node.subscribe();
        node.add_peer(full.addresses()[0].clone()).unwrap();
        for hash in &expected {
            assert_eq!(next_hash(&mut subscription).await, *hash);
        }
        comes_to_hold(&node, &[&expected]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn full_store_is_not_sent_again_what_it_has_removed() {
    let (large, small) =
        (start(syncing(EAGER, Vec::new())).await, start(syncing(EAGER, vec![Retention::Capacity(5)])).await);
    let hashes = seed(&large, 0, 10, 0..20, 8).await;
    small.add_peer(large.addresses()[0].clone()).unwrap();
    comes_to_hold(&small, &[&hashes[15..]]).await;

    // Each of these comes by the relay, which does not store it, and then by an exchange.
    let mut subscription = small.subscribe();
    for minutes_ago in [5, 4, 3] {
        let hash = seed(&large, 0, minutes_ago, 0..1, 8).await[0];
        assert_eq!([next_hash(&mut subscription).await, next_hash(&mut subscription).await], [hash; 2]);
    }
}
