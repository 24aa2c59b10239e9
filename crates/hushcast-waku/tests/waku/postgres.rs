use std::{collections::BTreeSet, sync::Arc};

use hushcast_testkit::Postgres;
use hushcast_waku::{Config, StoreConfig, StoreError, StoreQuery};
use tokio::task::spawn_blocking;

use crate::{support::*, sync::all_stored};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn two_nodes_share_a_database_that_is_restarted_under_load_and_lose_nothing() {
    const ROUND: usize = 1000;
    let database = Arc::new(spawn_blocking(Postgres::start).await.unwrap().unwrap());
    let retention = ["time:1h", "capacity:1000000", "size:1GB"].map(|limit| limit.parse().unwrap()).into();
    let store = StoreConfig { url: Some(database.url().parse().unwrap()), retention, ..Default::default() };
    let sharing = || start(Config { store: Some(store.clone()), ..relay() });
    let nodes: [_; 2] = tokio::join!(sharing(), sharing()).into();
    // Each node hears one writer of its own, and one that they have in common.
    let (first, _) = join(light(), &nodes[0].addresses()[0]).await;
    let (second, _) = join(light(), &nodes[1].addresses()[0]).await;
    let (common, _) = join(light(), &nodes[0].addresses()[0]).await;
    until(&common, common.add_peer(nodes[1].addresses()[0].clone()).unwrap(), |peer| !peer.shards.is_empty()).await;

    let mut published = BTreeSet::new();
    let mut load = async || {
        for writer in [&first, &second, &common].into_iter().cycle().take(ROUND) {
            published.insert(writer.publish(0, message(published.len() as u64, 1024)).await.unwrap().hash);
        }
    };
    for mode in ["fast", "immediate", "immediate"] {
        load().await;
        let stopping = database.clone();
        tokio::join!(load(), spawn_blocking(move || stopping.stop(mode).unwrap())).1.unwrap();
        load().await;
        let refusal = first.query(nodes[0].peer_id(), StoreQuery::default()).await.unwrap_err();
        assert!(matches!(&refusal, StoreError::Refused { reason, .. } if reason.contains("unavailable")), "{refusal}");
        let resuming = database.clone();
        tokio::join!(load(), spawn_blocking(move || resuming.resume().unwrap())).1.unwrap();
        for node in &nodes {
            eventually(async || node.query(node.peer_id(), StoreQuery::default()).await.is_ok()).await;
        }
    }
    for node in &nodes {
        eventually(async || all_stored(&common, node.peer_id()).await == published).await;
    }
    println!("{} messages, three restarts, none lost", published.len());
}
