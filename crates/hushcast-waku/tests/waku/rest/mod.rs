//! The REST API. [`replay`] holds it to nwaku's recorded answers.

mod replay;

use hushcast_testkit::{Response, http};
use hushcast_waku::{Config, Node, WakuMessage};
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::block_in_place};

use crate::support::*;

const JSON: (&str, &str) = ("Content-Type", "application/json");

/// A node that serves the API.
pub struct Served {
    pub node: Node,
    port: u16,
}

impl Served {
    pub async fn new(node: Node) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let served = Self { node: node.clone(), port: listener.local_addr().unwrap().port() };
        tokio::spawn(async move { node.serve_rest(listener).await });
        // Its caches are filling by the time it answers.
        served.get("/health");
        served
    }

    fn call(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Response {
        block_in_place(|| http(self.port, method, path, headers, body)).unwrap()
    }

    pub fn send(&self, method: &str, path: &str, body: Value) -> u16 {
        self.call(method, path, &[JSON], &body.to_string()).status
    }

    fn get(&self, path: &str) -> Value {
        serde_json::from_str(&self.call("GET", path, &[], "").body).unwrap()
    }
}

fn hello() -> Value {
    json!({ "payload": "aGVsbG8=", "contentTopic": CONTENT_TOPIC })
}

#[tokio::test(flavor = "multi_thread")]
async fn light_node_publishes_and_reads_through_a_service_node() {
    let server = Served::new(start(store()).await).await;
    let client = Served::new(start(light()).await).await;
    assert_eq!(client.send("POST", "/admin/v1/peers", json!([server.node.addresses()[0].to_string()])), 200);
    assert!(!until(&client.node, server.node.peer_id(), |peer| !peer.shards.is_empty()).await.wanted);

    let shard = server.node.pubsub_topic(0);
    let subscription = json!({ "requestId": "1", "pubsubTopic": shard, "contentFilters": [CONTENT_TOPIC] });
    assert_eq!(client.send("POST", "/filter/v2/subscriptions", subscription), 200);
    for path in ["/lightpush/v1/message", "/lightpush/v3/message"] {
        assert_eq!(client.send("POST", path, json!({ "pubsubTopic": shard, "message": hello() })), 200);
        let pushed = format!("/filter/v2/messages/{}", CONTENT_TOPIC.replace('/', "%2F"));
        eventually(async || client.get(&pushed)[0]["payload"] == "aGVsbG8=").await;
    }
    assert_eq!(client.get("/store/v3/messages?includeData=true")["messages"][1]["message"]["payload"], "aGVsbG8=");
    assert_eq!(server.get(&format!("/relay/v1/messages/{SHARD_0}")).as_array().unwrap().len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn subscribing_relays_a_shard_and_unsubscribing_spares_the_nodes_own() {
    let served = Served::new(start(Config { shards: vec![0], ..relay() }).await).await;
    let other = start(Config { peers: served.node.addresses(), ..relay() }).await;
    let both = json!([other.pubsub_topic(0), other.pubsub_topic(1)]);
    assert_eq!(served.send("POST", "/relay/v1/subscriptions", both.clone()), 200);
    until(&other, served.node.peer_id(), |peer| peer.shards == [0, 1]).await;
    other.publish(1, message(0, 8)).await.unwrap();
    eventually(async || served.get("/relay/v1/messages/%2Fwaku%2F2%2Frs%2F42%2F1") != json!([])).await;

    assert_eq!(served.send("DELETE", "/relay/v1/subscriptions", both), 200);
    until(&other, served.node.peer_id(), |peer| peer.shards == [0]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn cache_keeps_the_latest_fifty_in_order() {
    let served = Served::new(start(store()).await).await;
    for timestamp in 1..=55 {
        let message = WakuMessage { timestamp: Some(timestamp), ..message(0, 8) };
        served.node.publish(0, message).await.unwrap();
    }
    let cached = served.get(&format!("/relay/v1/messages/{SHARD_0}"));
    let timestamps = cached.as_array().unwrap().iter().map(|message| message["timestamp"].as_i64().unwrap());
    assert!(timestamps.eq(6..=55));
}

#[tokio::test(flavor = "multi_thread")]
async fn web_pages_are_refused() {
    let served = Served::new(start(store()).await).await;
    let browser = ("User-Agent", "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0");
    for (headers, status) in [
        (&[("Origin", "https://site.example")][..], 403),
        (&[("Origin", "null")], 403),
        (&[browser, ("Sec-Fetch-Site", "cross-site")], 403),
        (&[browser, ("Sec-Fetch-Site", "same-site")], 403),
        (&[browser], 403),
        (&[("Host", "rebound.example:8645")], 403),
        (&[("Sec-Fetch-Site", "none")], 403),
        (&[("User-Agent", "curl/8.5.0"), ("Host", "localhost:8645")], 200),
        (&[("Host", "[::1]:8645")], 200),
    ] {
        assert_eq!(served.call("GET", "/info", headers, "").status, status, "{headers:?}");
    }
    let form = [("Origin", "https://site.example"), ("Content-Type", "text/plain")];
    let path = format!("/relay/v1/messages/{SHARD_0}");
    assert_eq!(served.call("POST", &path, &form, "").status, 403);
}
