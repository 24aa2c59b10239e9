//! A light node: it relays nothing, has one topic pushed to it, and publishes through its peer.

use hushcast_waku::{Config, FilterTopic, Node, StoreConfig, WakuMessage, auto_shard};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let bind = vec!["/ip4/127.0.0.1/tcp/0/ws".parse()?];
    let service = Node::start(Config { bind, store: Some(StoreConfig::default()), ..Config::new(42, 8) }).await?;

    let light = Node::start(Config { shards: Vec::new(), peers: service.addresses(), ..Config::new(42, 8) }).await?;
    let content_topic = "/example/1/greeting/text".to_owned();
    let shard = auto_shard(&content_topic, 8)?;
    let (filter, mut pushes) = light.filter();
    filter.set_topics([FilterTopic { shard, content_topic: content_topic.clone() }]);
    // A lapse says that pushing has begun, or begun again: the moment to ask a store for the rest.
    println!("subscribed: {:?}", pushes.recv().await);

    let message = WakuMessage { payload: "hello".into(), content_topic, ..Default::default() };
    light.lightpush(service.peer_id(), shard, message).await?;
    println!("pushed: {:?}", pushes.recv().await);
    Ok(())
}
