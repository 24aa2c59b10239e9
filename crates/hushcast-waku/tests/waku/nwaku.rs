//! Each protocol in each role against a stock nwaku. `hushcast-testkit` says how to run these.

use std::time::{Duration, SystemTime};

use hushcast_testkit::{Nwaku, free_port, self_signed};
use hushcast_waku::{
    Certificate, Config, Delivery, FilterClientConfig, MessageHash, Node, StoreError, StoreQuery, WakuMessage,
};
use tokio::task::block_in_place;

use crate::support::*;

pub fn nwaku(flags: &[&str]) -> Nwaku {
    block_in_place(|| Nwaku::start(CLUSTER, SHARDS, flags)).unwrap()
}

pub fn rest(nwaku: &Nwaku, method: &str, path: &str, body: &str) -> String {
    let (status, body) = block_in_place(|| nwaku.rest(method, path, body)).unwrap();
    assert_eq!(status, 200, "{body}");
    body
}

/// A message with the payload "hello", as the REST API takes it.
pub fn hello_json() -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos();
    format!(r#"{{"payload":"aGVsbG8=","contentTopic":"{CONTENT_TOPIC}","timestamp":{now}}}"#)
}

pub async fn wait_for_mesh(nwaku: &Nwaku, node: &Node) {
    let id = node.peer_id().to_string();
    eventually(async || rest(nwaku, "GET", "/admin/v1/peers/mesh/on/0", "").contains(&id)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nwaku: set NWAKU"]
async fn relay_works_both_ways_up_to_the_size_limit() {
    let nwaku = nwaku(&[]);
    let (reader, _) = join(relay(), nwaku.multiaddr()).await;
    let (writer, _) = join(light(), nwaku.multiaddr()).await;
    let mut subscription = reader.subscribe();
    wait_for_mesh(&nwaku, &reader).await;

    rest(&nwaku, "POST", &format!("/relay/v1/messages/{SHARD_0}"), &hello_json());
    let Some(Delivery::Message(received)) = soon(subscription.recv()).await else { panic!() };
    assert_eq!(received.message.payload, "hello");

    let largest = (LARGE..LARGE + 80).rev().map(|size| message(0, size));
    let mut hashes = Vec::new();
    for message in largest.chain((1..20).map(|number| message(number, LARGE))).chain([WakuMessage::default()]) {
        hashes.extend(writer.publish(0, message).await.map(|published| published.hash));
    }
    assert!((21..100).contains(&hashes.len()));
    let mut heard = Vec::new();
    while heard.len() < hashes.len() {
        heard.push(next_hash(&mut subscription).await);
    }
    hashes.sort();
    heard.sort();
    assert_eq!(heard, hashes);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nwaku: set NWAKU"]
async fn its_store_and_lightpush_serve_this_node() {
    let nwaku = nwaku(&["--store=true", "--lightpush=true"]);
    let (reader, _) = join(relay(), nwaku.multiaddr()).await;
    let mut subscription = reader.subscribe();
    wait_for_mesh(&nwaku, &reader).await;
    let (client, id) = join(light(), nwaku.multiaddr()).await;
    let peer = until(&client, id, |_| true).await;
    assert!(peer.store && peer.lightpush);

    let pushed = client.lightpush(id, 0, message(0, 200)).await.unwrap();
    assert_eq!((pushed.peers, pushed.hash), (1, next_hash(&mut subscription).await));
    let relayed = client.publish(0, message(1, LARGE)).await.unwrap();
    let hashes = [pushed.hash, relayed.hash];
    eventually(async || stored(&client, id, &hashes).await == hashes).await;

    let mut query = StoreQuery {
        shard: Some(0),
        content_topics: vec![CONTENT_TOPIC.to_owned()],
        forward: true,
        limit: Some(1),
        include_data: true,
        ..Default::default()
    };
    for hash in hashes {
        let page = client.query(id, query.clone()).await.unwrap();
        assert_eq!(page.entries[0].message.as_ref().unwrap().hash(&client.pubsub_topic(0)), hash);
        query.cursor = page.cursor;
    }
    assert_eq!(query.cursor, None);
    query.cursor = Some(MessageHash([1; 32]));
    assert!(matches!(client.query(id, query).await, Err(StoreError::UnknownCursor)));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nwaku: set NWAKU"]
async fn this_nodes_store_and_lightpush_serve_it() {
    let server = start(store()).await;
    let mut subscription = server.subscribe();
    let address = &server.addresses()[0];
    let nwaku = nwaku(&["--relay=false", &format!("--storenode={address}"), &format!("--lightpushnode={address}")]);

    let push = format!(r#"{{"pubsubTopic":"{}","message":{}}}"#, server.pubsub_topic(0), hello_json());
    rest(&nwaku, "POST", "/lightpush/v3/message", &push);
    let hash = next_hash(&mut subscription).await;
    let page = rest(&nwaku, "GET", &format!("/store/v3/messages?includeData=true&pubsubTopic={SHARD_0}"), "");
    assert!(page.contains(&hash.to_string()) && page.contains("aGVsbG8="), "{page}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nwaku: set NWAKU"]
async fn its_cluster_is_checked() {
    let nwaku = nwaku(&[]);
    let node = start(Config { cluster: 43, ..relay() }).await;
    let id = node.add_peer(nwaku.multiaddr().parse().unwrap()).unwrap();
    let peer = until(&node, id, |peer| peer.last_error.is_some()).await;
    assert_eq!(peer.last_error.unwrap(), "it is in cluster 42, and this node is in cluster 43");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nwaku: set NWAKU"]
async fn returning_key_is_served_and_not_penalised() {
    let nwaku = nwaku(&["--store=true", "--log-level=DEBUG"]);
    // nwaku gossips to peers outside its mesh only while someone is inside.
    let (writer, _) = join(relay(), nwaku.multiaddr()).await;
    wait_for_mesh(&nwaku, &writer).await;
    let first_run = Config::new(CLUSTER, SHARDS);
    for number in 0..5 {
        let config = Config { returning: number > 0, ..first_run.clone() };
        let (node, id) = join(config, nwaku.multiaddr()).await;
        if number == 0 {
            node.remove_peer(id);
            soon(node.peers().wait_for(Vec::is_empty)).await.unwrap();
            node.add_peer(nwaku.multiaddr().parse().unwrap()).unwrap();
            until(&node, id, |peer| !peer.shards.is_empty()).await;
        }
        let hash = node.publish(0, message(number, 200)).await.unwrap().hash;
        eventually(async || stored(&node, id, &[hash]).await == [hash]).await;

        let mut subscription = node.subscribe();
        let relayed = writer.publish(0, message(number, 8)).await.unwrap().hash;
        while next_hash(&mut subscription).await != relayed {}
        node.shutdown().await;
    }
    assert!(!nwaku.log().contains("backingOff peer attempted to graft"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nwaku: set NWAKU"]
async fn its_filter_serves_this_node_over_websocket_and_is_renewed_when_it_forgets() {
    let port = free_port().unwrap();
    let nwaku = nwaku(&[
        "--filter=true",
        "--filter-subscription-timeout=2",
        "--websocket-support=true",
        &format!("--websocket-port={port}"),
    ]);
    let (writer, id) = join(light(), nwaku.multiaddr()).await;
    let filter_client = FilterClientConfig { ping_interval: Duration::from_secs(4), ..Default::default() };
    let address = format!("/ip4/127.0.0.1/tcp/{port}/ws/p2p/{id}");
    let (client, _) = join(Config { filter_client, ..light() }, address).await;
    let (filter, mut pushes) = subscribe(&client).await;
    let hash = writer.publish(0, message(0, LARGE)).await.unwrap().hash;
    assert_eq!(next_hash(&mut pushes).await, hash);

    assert_eq!(soon(pushes.recv()).await, Some(Delivery::Lapse));
    let hash = writer.publish(0, message(1, 8)).await.unwrap().hash;
    assert_eq!(next_hash(&mut pushes).await, hash);

    drop(filter);
    eventually(async || !rest(&nwaku, "GET", "/admin/v1/filter/subscriptions", "").contains(CONTENT_TOPIC)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nwaku: set NWAKU"]
async fn this_nodes_filter_and_legacy_lightpush_serve_it_over_tcp_and_websocket() {
    for bind in ["/ip4/127.0.0.1/tcp/0", "/ip4/127.0.0.1/tcp/0/ws"] {
        let server = start(Config { bind: vec![bind.parse().unwrap()], ..store() }).await;
        let address = &server.addresses()[0];
        let nwaku = nwaku(&[
            "--relay=false",
            "--websocket-support=true",
            &format!("--websocket-port={}", free_port().unwrap()),
            &format!("--filternode={address}"),
            &format!("--lightpushnode={address}"),
        ]);
        let shard = server.pubsub_topic(0);
        let topics = format!(r#"{{"requestId":"1","pubsubTopic":"{shard}","contentFilters":["{CONTENT_TOPIC}"]}}"#);
        rest(&nwaku, "POST", "/filter/v2/subscriptions", &topics);
        rest(&nwaku, "GET", "/filter/v2/subscriptions/ping", "");

        let pushed = format!("/filter/v2/messages/{}", CONTENT_TOPIC.replace('/', "%2F"));
        let push = format!(r#"{{"pubsubTopic":"{shard}","message":{}}}"#, hello_json());
        rest(&nwaku, "POST", "/lightpush/v1/message", &push);
        eventually(async || rest(&nwaku, "GET", &pushed, "").contains("aGVsbG8=")).await;
        server.publish(0, message(0, LARGE)).await.unwrap();
        eventually(async || rest(&nwaku, "GET", &pushed, "").len() > LARGE).await;

        rest(&nwaku, "DELETE", "/filter/v2/subscriptions", &topics);
        assert_eq!(metric(&server, "waku_filter_clients"), 0);
    }
}

/// Only the REST API uses the legacy protocol with a peer that has v3.
#[cfg(feature = "rest")]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nwaku: set NWAKU"]
async fn its_legacy_lightpush_serves_this_node() {
    let nwaku = nwaku(&["--lightpush=true"]);
    let (reader, _) = join(relay(), nwaku.multiaddr()).await;
    let mut subscription = reader.subscribe();
    wait_for_mesh(&nwaku, &reader).await;
    let client = crate::rest::Served::new(join(light(), nwaku.multiaddr()).await.0).await;

    let message: serde_json::Value = serde_json::from_str(&hello_json()).unwrap();
    let push = serde_json::json!({ "pubsubTopic": reader.pubsub_topic(0), "message": message });
    assert_eq!(client.send("POST", "/lightpush/v1/message", push.clone()), 200);
    let Some(Delivery::Message(received)) = soon(subscription.recv()).await else { panic!() };
    assert_eq!(received.message.payload, "hello");
    assert_eq!(client.send("POST", "/lightpush/v1/message", push), 503, "nwaku refuses a repeat");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nwaku: set NWAKU"]
async fn it_learns_this_nodes_shards_from_the_metadata() {
    let node = start(Config { shards: vec![1], ..relay() }).await;
    let nwaku = nwaku(&["--relay=false"]);
    rest(&nwaku, "POST", "/admin/v1/peers", &format!(r#"["{}"]"#, node.addresses()[0]));
    let path = format!("/admin/v1/peer/{}", node.peer_id());
    eventually(async || rest(&nwaku, "GET", &path, "").contains(r#""shards":[1],"connected":"Connected""#)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nwaku: set NWAKU"]
async fn secure_websocket_works_both_ways() {
    let folder = tempfile::tempdir().unwrap();
    let (chain, key) = self_signed(folder.path()).unwrap();
    let certificate = Some(Certificate::read(&chain, &key).unwrap());
    let bind = vec!["/ip4/127.0.0.1/tcp/0/wss".parse().unwrap()];
    let server = start(Config { bind, certificate: certificate.clone(), ..relay() }).await;
    let mut subscription = server.subscribe();
    let port = free_port().unwrap();
    let nwaku = nwaku(&[
        "--websocket-support=true",
        "--websocket-secure-support=true",
        &format!("--websocket-port={port}"),
        &format!("--websocket-secure-cert-path={}", chain.display()),
        &format!("--websocket-secure-key-path={}", key.display()),
    ]);
    rest(&nwaku, "POST", "/admin/v1/peers", &format!(r#"["{}"]"#, server.addresses()[0]));
    wait_for_mesh(&nwaku, &server).await;

    let address = format!("/ip4/127.0.0.1/tcp/{port}/wss/p2p/{}", nwaku.multiaddr().rsplit('/').next().unwrap());
    let (client, _) = join(Config { certificate, ..light() }, address).await;
    let hash = client.publish(0, message(0, LARGE)).await.unwrap().hash;
    assert_eq!(next_hash(&mut subscription).await, hash);
}
