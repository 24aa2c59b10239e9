use std::time::Duration;

use hushcast_waku::{
    Config, Delivery, Filter, FilterTopic, MessageHash, Node, Peer, PeerId, StoreConfig, StoreQuery, Subscription,
    WakuMessage,
};

pub const CLUSTER: u16 = 42;
pub const SHARDS: u16 = 2;
pub const CONTENT_TOPIC: &str = "/test/1/numbers/bytes";
pub const SHARD_0: &str = "%2Fwaku%2F2%2Frs%2F42%2F0";
/// A payload that leaves just enough room for the rest of a message.
pub const LARGE: usize = 150 * 1024 - 80;

/// Fails the test unless the future completes in a time that no working run comes near.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("timed out")
}

/// Keeps asking, for what gives no sign when it has happened.
pub async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    let mut pace = tokio::time::interval(Duration::from_millis(10));
    soon(async {
        while !condition().await {
            pace.tick().await;
        }
    })
    .await;
}

pub fn relay() -> Config {
    Config { bind: vec!["/ip4/127.0.0.1/tcp/0".parse().unwrap()], ..Config::new(CLUSTER, SHARDS) }
}

pub fn store() -> Config {
    Config { store: Some(StoreConfig::default()), ..relay() }
}

pub fn light() -> Config {
    Config { shards: Vec::new(), ..Config::new(CLUSTER, SHARDS) }
}

pub async fn start(config: Config) -> Node {
    Node::start(config).await.unwrap()
}

/// Starts a node, and waits until it can publish to the peer at the address.
pub async fn join(config: Config, address: impl ToString) -> (Node, PeerId) {
    let node = start(config).await;
    let peer = node.add_peer(address.to_string().parse().unwrap()).unwrap();
    until(&node, peer, |peer| peer.shards.len() == usize::from(SHARDS)).await;
    (node, peer)
}

pub async fn until(node: &Node, id: PeerId, condition: impl Fn(&Peer) -> bool) -> Peer {
    let find = |peers: &[Peer]| peers.iter().find(|peer| peer.id == id && condition(peer)).cloned();
    let mut peers = node.peers();
    find(&soon(peers.wait_for(|peers| find(peers).is_some())).await.unwrap()).unwrap()
}

pub fn message(number: u64, size: usize) -> WakuMessage {
    let mut payload = vec![0; size];
    payload[..8].copy_from_slice(&number.to_be_bytes());
    WakuMessage { payload: payload.into(), content_topic: CONTENT_TOPIC.to_owned(), ..Default::default() }
}

pub async fn next_hash(subscription: &mut Subscription) -> MessageHash {
    match soon(subscription.recv()).await {
        Some(Delivery::Message(received)) => received.hash,
        other => panic!("expected a message, got {other:?}"),
    }
}

/// The next message of a filter, whatever lapses come before it.
pub async fn next_pushed(pushes: &mut Subscription) -> MessageHash {
    loop {
        if let Delivery::Message(received) = soon(pushes.recv()).await.unwrap() {
            return received.hash;
        }
    }
}

pub fn topic() -> FilterTopic {
    FilterTopic { shard: 0, content_topic: CONTENT_TOPIC.to_owned() }
}

/// A filter for [`topic`], once it is served.
pub async fn subscribe(node: &Node) -> (Filter, Subscription) {
    let (filter, mut pushes) = node.filter();
    filter.set_topics([topic()]);
    assert_eq!(soon(pushes.recv()).await, Some(Delivery::Lapse));
    (filter, pushes)
}

pub fn metric(node: &Node, name: &str) -> u64 {
    sample(&node.metrics(), name)
}

pub fn sample(metrics: &str, name: &str) -> u64 {
    let value = metrics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {name} in {metrics}")).parse().unwrap()
}

/// Those of the hashes that the store holds.
pub async fn stored(node: &Node, store: PeerId, hashes: &[MessageHash]) -> Vec<MessageHash> {
    let query = StoreQuery { hashes: hashes.to_vec(), limit: Some(100), ..Default::default() };
    node.query(store, query).await.unwrap().entries.iter().map(|entry| entry.hash).collect()
}
