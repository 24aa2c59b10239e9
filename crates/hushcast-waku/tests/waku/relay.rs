use hushcast_waku::{Config, Node, NodeKey, PublishError, StartError, WakuMessage};

use crate::{raw::bare_swarm, support::*};

#[tokio::test]
async fn lone_node_delivers_to_itself_and_needs_a_store_to_succeed() {
    let node = start(store()).await;
    let mut subscription = node.subscribe();
    let published = node.publish(1, message(1, 8)).await.unwrap();
    assert_eq!((published.peers, published.hash), (0, next_hash(&mut subscription).await));
    assert_eq!(stored(&node, node.peer_id(), &[published.hash]).await, [published.hash]);

    let ephemeral = WakuMessage { ephemeral: Some(true), ..message(2, 8) };
    assert_eq!(node.publish(1, ephemeral).await, Err(PublishError::NoPeers(1)));
    assert_eq!(start(relay()).await.publish(1, message(3, 8)).await, Err(PublishError::NoPeers(1)));
}

#[tokio::test]
async fn messages_that_no_network_carries_are_refused() {
    let node = start(store()).await;
    let too_large = node.publish(0, message(0, 150 * 1024)).await;
    assert!(matches!(too_large, Err(PublishError::TooLarge { limit: 153_568, .. })));
    let long_meta = WakuMessage { meta: Some(vec![0; 65].into()), ..message(0, 8) };
    assert_eq!(node.publish(0, long_meta).await, Err(PublishError::MetaTooLong(65)));
    assert_eq!(node.publish(1024, message(0, 8)).await, Err(PublishError::NoSuchShard(1024)));
}

#[tokio::test]
async fn a_network_with_a_limit_of_a_mebibyte_carries_that_much_and_no_more() {
    const LIMIT: usize = 1 << 20;
    let server = start(Config { max_message_size: LIMIT, ..store() }).await;
    let mut subscription = server.subscribe();
    let (node, _) = join(Config { max_message_size: LIMIT, ..relay() }, &server.addresses()[0]).await;
    let largest = node.publish(0, message(0, LIMIT - 1024)).await.unwrap();
    assert_eq!(next_hash(&mut subscription).await, largest.hash);
    assert!(matches!(node.publish(0, message(1, LIMIT)).await, Err(PublishError::TooLarge { .. })));
}

#[tokio::test]
async fn settings_out_of_range_are_refused() {
    for config in [
        Config { shard_count: 0, ..light() },
        Config { shards: vec![1024], ..light() },
        Config { max_message_size: usize::MAX, ..light() },
    ] {
        assert!(matches!(Node::start(config).await, Err(StartError::Settings(_))));
    }
}

#[tokio::test]
async fn peers_are_described() {
    let server = start(store()).await;
    let (client, id) = join(light(), &server.addresses()[0]).await;
    let seen = until(&client, id, |_| true).await;
    assert!(seen.wanted && seen.connected && seen.store && seen.lightpush && seen.session > 0);
    assert_eq!((seen.addresses, seen.shards, seen.mesh), (server.addresses(), vec![0, 1], vec![]));

    let seen = until(&server, client.peer_id(), |_| true).await;
    assert!(seen.connected && !seen.wanted && !seen.store && !seen.lightpush);
    assert!(seen.agent.starts_with("hushcast/"));
}

#[tokio::test]
async fn peer_of_another_cluster_is_dropped_with_the_reason() {
    let other = start(Config { cluster: 43, ..relay() }).await;
    let node = start(Config { peers: other.addresses(), ..relay() }).await;
    let peer = until(&node, other.peer_id(), |peer| peer.last_error.is_some()).await;
    assert_eq!(peer.last_error.unwrap(), "it is in cluster 43, and this node is in cluster 42");
    assert!(!peer.connected && other.peers().borrow().is_empty());
}

#[tokio::test]
async fn peer_that_gossips_garbage_is_dropped() {
    let node = start(relay()).await;
    let mut subscription = node.subscribe();
    let rogue = bare_swarm().start().unwrap();
    node.add_peer(rogue.addresses()[0].clone()).unwrap();
    let before = until(&node, rogue.peer_id(), |peer| peer.connected).await;
    soon(rogue.peers().wait_for(|peers| peers.values().any(|peer| !peer.topics.is_empty()))).await.unwrap();

    for garbage in 0..20 {
        rogue.publish(node.pubsub_topic(0), vec![0xff, garbage]).await.unwrap();
    }
    until(&node, rogue.peer_id(), |peer| peer.session != before.session).await;
    assert_eq!(subscription.try_recv(), None);
}

/// More leaves than a mesh holds, and more on one address than nwaku's scoring allows.
#[tokio::test]
async fn hub_forwards_everything_to_twenty_leaves() {
    let hub = start(relay()).await;
    let mut leaves = Vec::new();
    for _ in 0..20 {
        let (leaf, _) = join(relay(), &hub.addresses()[0]).await;
        until(&hub, leaf.peer_id(), |peer| peer.mesh == [0, 1]).await;
        leaves.push((leaf.subscribe(), leaf));
    }
    for writer in 0..leaves.len() {
        let hash = leaves[writer].1.publish(0, message(writer as u64, 8)).await.unwrap().hash;
        for (subscription, _) in &mut leaves {
            assert_eq!(next_hash(subscription).await, hash);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_key_can_return_again_and_again_to_publish_read_back_and_receive() {
    let server = start(store()).await;
    let (writer, _) = join(light(), &server.addresses()[0]).await;
    let key = NodeKey::generate();
    for number in 0..40 {
        let config = Config { key: key.clone(), returning: number % 4 < 2, ..Config::new(CLUSTER, SHARDS) };
        let (node, id) = join(config, &server.addresses()[0]).await;
        let hash = node.publish(0, message(number, 200)).await.unwrap().hash;
        assert_eq!(stored(&node, id, &[hash]).await, [hash]);

        let mut subscription = node.subscribe();
        let relayed = writer.publish(1, message(number, 8)).await.unwrap().hash;
        assert_eq!(next_hash(&mut subscription).await, relayed);
        // Half of them leave without waiting, so that connections overlap.
        if number % 2 == 0 {
            node.shutdown().await;
        }
    }
}

#[tokio::test]
async fn shutdown_ends_subscriptions_and_frees_the_port() {
    let node = start(store()).await;
    let mut subscription = node.subscribe();
    node.shutdown().await;
    assert_eq!(subscription.recv().await, None);
    assert_eq!(node.publish(0, message(0, 8)).await, Err(PublishError::Stopped));
    start(Config { bind: vec![node.addresses()[0].iter().take(2).collect()], ..relay() }).await;
}
