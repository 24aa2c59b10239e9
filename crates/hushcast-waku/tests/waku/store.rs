use std::{
    env,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Command, Stdio},
};

use hushcast_waku::{Config, MessageHash, Retention, StoreConfig, StoreError, StoreQuery, StreamError, WakuMessage};

use crate::support::*;

fn store_at(path: PathBuf) -> Config {
    Config { store: Some(StoreConfig { path: Some(path), ..Default::default() }), ..relay() }
}

#[tokio::test(flavor = "multi_thread")]
async fn burst_of_large_messages_is_stored_and_paged_within_a_byte_limit() {
    let directory = tempfile::tempdir().unwrap();
    let server = start(store_at(directory.path().join("store.db"))).await;
    let (client, id) = join(light(), &server.addresses()[0]).await;
    let mut published = Vec::new();
    for number in 0..500 {
        published.push(client.publish(0, message(number, LARGE)).await.unwrap().hash);
    }
    while stored(&client, id, &published[499..]).await.is_empty() {}

    let mut query = StoreQuery {
        shard: Some(0),
        content_topics: vec![CONTENT_TOPIC.to_owned()],
        forward: true,
        limit: Some(100),
        include_data: true,
        ..Default::default()
    };
    let mut fetched = Vec::new();
    loop {
        let page = client.query(id, query.clone()).await.unwrap();
        assert!(page.entries.len() <= 14);
        let topic = client.pubsub_topic(0);
        fetched.extend(page.entries.into_iter().map(|entry| entry.message.unwrap().hash(&topic)));
        query.cursor = page.cursor;
        if query.cursor.is_none() {
            break;
        }
    }
    assert_eq!(fetched, published);
}

#[tokio::test]
async fn ephemeral_and_misdated_messages_are_relayed_but_not_kept() {
    let server = start(store()).await;
    let mut subscription = server.subscribe();
    let (client, id) = join(light(), &server.addresses()[0]).await;
    let mut hashes = Vec::new();
    for message in [
        WakuMessage { ephemeral: Some(true), ..message(0, 8) },
        WakuMessage { timestamp: Some(1), ..message(1, 8) },
        WakuMessage { timestamp: Some(i64::MAX), ..message(2, 8) },
        message(3, 8),
    ] {
        hashes.push(client.publish(0, message).await.unwrap().hash);
        assert_eq!(Some(&next_hash(&mut subscription).await), hashes.last());
    }
    assert_eq!(stored(&client, id, &hashes).await, hashes[3..]);
}

#[tokio::test]
async fn retention_keeps_up_with_ingest() {
    let retention = vec![Retention::Capacity(10), "time:1h".parse().unwrap()];
    let node = start(Config { store: Some(StoreConfig { retention, ..Default::default() }), ..light() }).await;
    let mut hashes = Vec::new();
    for number in 0..1000 {
        hashes.push(node.publish(0, message(number, 8)).await.unwrap().hash);
    }
    assert_eq!(stored(&node, node.peer_id(), &hashes).await, hashes[990..]);
}

#[tokio::test]
async fn failed_queries_name_their_cause() {
    let server = start(store()).await;
    let (client, id) = join(light(), &server.addresses()[0]).await;
    let lost = StoreQuery { cursor: Some(MessageHash([1; 32])), ..Default::default() };
    assert!(matches!(client.query(id, lost).await, Err(StoreError::UnknownCursor)));
    let broad = StoreQuery { content_topics: vec![String::new(); 11], ..Default::default() };
    assert!(matches!(client.query(id, broad).await, Err(StoreError::TooMany { count: 11, .. })));

    let any = StoreQuery::default;
    assert!(matches!(client.query(client.peer_id(), any()).await, Err(StoreError::NoStore)));
    let stranger = client.query(light().key.peer_id(), any()).await;
    assert!(matches!(stranger, Err(StoreError::Stream(StreamError::NotConnected))));
    until(&server, client.peer_id(), |peer| peer.connected).await;
    let no_store = server.query(client.peer_id(), any()).await;
    assert!(matches!(no_store, Err(StoreError::Stream(StreamError::Unsupported(_)))));
}

#[tokio::test]
async fn shutdown_writes_what_is_queued() {
    let directory = tempfile::tempdir().unwrap();
    let config = store_at(directory.path().join("store.db"));
    let node = start(config.clone()).await;
    let hash = node.publish(0, message(0, 8)).await.unwrap().hash;
    node.shutdown().await;
    let node = start(config).await;
    assert_eq!(stored(&node, node.peer_id(), &[hash]).await, [hash]);
}

/// Runs itself again in a child process, which is the store that gets killed.
#[tokio::test]
async fn what_a_query_returned_survives_a_kill() {
    const CHILD_STORE: &str = "HUSHCAST_TEST_CHILD_STORE";
    if let Some(path) = env::var_os(CHILD_STORE) {
        let node = start(store_at(path.into())).await;
        println!("\n{}", node.addresses()[0]);
        return soon(std::future::pending()).await;
    }
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("store.db");
    let mut child = Command::new(env::current_exe().unwrap())
        .args(["--exact", "store::what_a_query_returned_survives_a_kill", "--nocapture"])
        .env(CHILD_STORE, &path)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let (client, id) = join(light(), lines.find(|line| line.starts_with("/ip4/")).unwrap()).await;
    let mut hashes = Vec::new();
    for number in 0..50 {
        hashes.push(client.publish(0, message(number, 200)).await.unwrap().hash);
    }
    let returned = stored(&client, id, &hashes).await;
    child.kill().unwrap();
    child.wait().unwrap();

    assert_eq!(returned, hashes);
    let reopened = start(store_at(path)).await;
    assert_eq!(stored(&reopened, reopened.peer_id(), &hashes).await, hashes);
}
