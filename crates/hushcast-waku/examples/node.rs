//! Runs a node with a store, and a second one that publishes to it and reads the message back.

use hushcast_waku::{Config, Node, StoreConfig, StoreQuery, WakuMessage};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let bind = vec!["/ip4/127.0.0.1/tcp/0".parse()?];
    let store = Some(StoreConfig::default());
    let server = Node::start(Config { bind, store, ..Config::new(42, 8) }).await?;
    let mut subscription = server.subscribe();

    let client = Node::start(Config { peers: server.addresses(), ..Config::new(42, 8) }).await?;
    client.peers().wait_for(|peers| peers.iter().any(|peer| peer.shards.contains(&0))).await?;
    let content_topic = "/example/1/greeting/text".to_owned();
    let message = WakuMessage { payload: "hello".into(), content_topic, ..Default::default() };
    let hashes = vec![client.publish(0, message).await?.hash];
    println!("relayed: {:?}", subscription.recv().await);

    let query = StoreQuery { hashes, include_data: true, ..Default::default() };
    println!("stored: {:?}", client.query(server.peer_id(), query).await?.entries);
    Ok(())
}
