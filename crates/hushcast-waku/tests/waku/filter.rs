use std::time::Duration;

use hushcast_waku::{
    Config, Delivery, FilterClientConfig, FilterError, FilterServerConfig, FilterTopic, MessageHash, Node, NodeKey,
    Quota, WakuMessage,
};

use crate::{raw::*, support::*};

fn server(filter: FilterServerConfig) -> Config {
    Config { filter_server: Some(filter), ..store() }
}

fn numbered_topics(count: usize) -> impl Iterator<Item = FilterTopic> {
    (0..count).map(|number| FilterTopic { shard: 0, content_topic: format!("/test/1/{number}/bytes") })
}

async fn publish(node: &Node, number: u64) -> MessageHash {
    node.publish(0, message(number, 8)).await.unwrap().hash
}

#[tokio::test]
async fn only_the_chosen_topics_are_pushed_and_changes_are_followed() {
    let server = start(store()).await;
    let (client, _) = join(light(), &server.addresses()[0]).await;
    let (filter, mut pushes) = subscribe(&client).await;
    let on = |content_topic: &str| WakuMessage { content_topic: content_topic.to_owned(), ..message(0, 8) };

    server.publish(1, message(0, 8)).await.unwrap();
    server.publish(0, on("/test/1/249/bytes")).await.unwrap();
    let largest = server.publish(0, message(1, LARGE)).await.unwrap().hash;
    assert_eq!(next_hash(&mut pushes).await, largest);

    filter.set_topics(numbered_topics(250));
    assert_eq!(soon(pushes.recv()).await, Some(Delivery::Lapse));
    assert_eq!(metric(&server, "waku_filter_topics"), 250);
    publish(&server, 2).await;
    let chosen = server.publish(0, on("/test/1/249/bytes")).await.unwrap().hash;
    assert_eq!(next_pushed(&mut pushes).await, chosen);

    drop(filter);
    assert_eq!(soon(pushes.recv()).await, None);
    eventually(async || metric(&server, "waku_filter_clients") == 0).await;
}

#[tokio::test]
async fn two_filters_of_one_node_do_not_disturb_each_other() {
    let server = start(store()).await;
    let (client, _) = join(light(), &server.addresses()[0]).await;
    let (first, mut first_pushes) = subscribe(&client).await;
    let (_second, mut second_pushes) = subscribe(&client).await;
    let hash = publish(&server, 0).await;
    assert_eq!((next_hash(&mut first_pushes).await, next_hash(&mut second_pushes).await), (hash, hash));

    drop(first);
    let hash = publish(&server, 1).await;
    assert_eq!(next_hash(&mut second_pushes).await, hash);
}

#[tokio::test]
async fn several_service_nodes_deliver_once_and_one_may_die() {
    let first = start(relay()).await;
    let (second, _) = join(store(), &first.addresses()[0]).await;
    let (client, _) = join(light(), &first.addresses()[0]).await;
    client.add_peer(second.addresses()[0].clone()).unwrap();
    let (_filter, mut pushes) = subscribe(&client).await;
    eventually(async || metric(&client, "waku_filter_service_nodes") == 2).await;

    for number in 0..50 {
        let hash = publish(&second, number).await;
        assert_eq!(next_pushed(&mut pushes).await, hash);
    }
    eventually(async || metric(&first, "waku_filter_pushes_total") == 50).await;
    first.shutdown().await;
    let hash = publish(&second, 50).await;
    assert_eq!(next_pushed(&mut pushes).await, hash);
}

#[tokio::test]
async fn subscription_is_renewed_when_its_service_node_comes_back() {
    let config = store();
    let server = start(config.clone()).await;
    let (client, _) = join(light(), &server.addresses()[0]).await;
    let (_filter, mut pushes) = subscribe(&client).await;

    let mut address = server.addresses().remove(0);
    address.pop();
    server.shutdown().await;
    let server = start(Config { bind: vec![address], ..config }).await;
    assert_eq!(soon(pushes.recv()).await, Some(Delivery::Lapse));
    let hash = publish(&server, 0).await;
    assert_eq!(next_hash(&mut pushes).await, hash);
}

#[tokio::test]
async fn forgotten_subscription_is_found_by_ping_and_by_the_end_of_its_stream() {
    let forgetful = FilterServerConfig { expiry: Duration::from_millis(500), ..Default::default() };
    for (ping_interval, pushed_first) in [(Duration::from_secs(1), false), (Duration::from_secs(3600), true)] {
        let server = start(server(forgetful.clone())).await;
        let filter_client = FilterClientConfig { ping_interval, ..Default::default() };
        let (client, _) = join(Config { filter_client, ..light() }, &server.addresses()[0]).await;
        let (_filter, mut pushes) = subscribe(&client).await;
        if pushed_first {
            let hash = publish(&server, 0).await;
            assert_eq!(next_hash(&mut pushes).await, hash);
        }
        assert_eq!(soon(pushes.recv()).await, Some(Delivery::Lapse));
    }
}

#[tokio::test]
async fn full_service_node_is_passed_over_for_the_next() {
    let full = start(server(FilterServerConfig { clients: 0, ..Default::default() })).await;
    let filter_client = FilterClientConfig { service_nodes: 1, ..Default::default() };
    let (client, _) = join(Config { filter_client, ..light() }, &full.addresses()[0]).await;
    let (filter, mut pushes) = client.filter();
    filter.set_topics([topic()]);
    assert!(soon(filter.served()).await.unwrap_err().to_string().contains("status 503"));

    let spare = start(store()).await;
    client.add_peer(spare.addresses()[0].clone()).unwrap();
    assert_eq!(soon(pushes.recv()).await, Some(Delivery::Lapse));
    let hash = publish(&spare, 0).await;
    assert_eq!(next_hash(&mut pushes).await, hash);
}

#[tokio::test]
async fn topics_that_cannot_be_served_are_reported() {
    let topics = Quota { per_peer: 10, total: 100 };
    let server = start(server(FilterServerConfig { topics, ..Default::default() })).await;
    let (client, _) = join(light(), &server.addresses()[0]).await;
    let (filter, _pushes) = client.filter();
    filter.set_topics([FilterTopic { shard: SHARDS, ..topic() }]);
    assert_eq!(soon(filter.served()).await, Err(FilterError::NoServiceNode(SHARDS)));

    filter.set_topics(numbered_topics(11));
    assert!(matches!(soon(filter.served()).await, Err(FilterError::Failed { .. })));
    filter.set_topics(numbered_topics(10));
    eventually(async || filter.served().await.is_ok()).await;
    assert_eq!(metric(&server, "waku_filter_topics"), 10);
}

#[tokio::test]
async fn requests_get_the_statuses_that_nwaku_gives() {
    let server = start(store()).await;
    let client = RawClient::connect(&server.addresses()[0]).await;
    let long = "x".repeat(513);
    for (action, topics, status) in [
        (PING, vec![], 404),
        (UNSUBSCRIBE, vec!["a"], 404),
        (UNSUBSCRIBE_ALL, vec![], 404),
        (SUBSCRIBE, vec![], 400),
        (SUBSCRIBE, vec!["a"; 101], 400),
        (SUBSCRIBE, vec![&long], 400),
        (9, vec!["a"], 400),
        (SUBSCRIBE, vec!["a", "b"], 200),
        (UNSUBSCRIBE, vec!["c"], 404),
        (UNSUBSCRIBE, vec!["a"], 200),
        (PING, vec![], 200),
        (UNSUBSCRIBE_ALL, vec![], 200),
        (PING, vec![], 404),
    ] {
        assert_eq!(client.filter(action, &topics).await, status, "{action} {topics:?}");
    }
}

#[tokio::test]
async fn client_that_pings_on_a_new_connection_is_told_to_subscribe_again() {
    let (server, key) = (start(store()).await, NodeKey::generate());
    let earlier = RawClient::connect_as(key.clone(), &server.addresses()[0]).await;
    assert_eq!(earlier.filter(SUBSCRIBE, &[CONTENT_TOPIC]).await, 200);
    let later = RawClient::connect_as(key, &server.addresses()[0]).await;
    assert_eq!(later.filter(PING, &[]).await, 404);
}

#[tokio::test(flavor = "multi_thread")]
async fn stalled_client_is_forgotten_and_the_other_loses_nothing() {
    let per_client = Quota { per_peer: 1 << 20, total: u32::MAX };
    let in_all = Quota { per_peer: u32::MAX, total: 1 << 20 };
    for backlog_bytes in [per_client, in_all] {
        let server = start(server(FilterServerConfig { backlog_bytes, ..Default::default() })).await;
        let stalled = RawClient::connect(&server.addresses()[0]).await;
        assert_eq!(stalled.filter(SUBSCRIBE, &[CONTENT_TOPIC]).await, 200);
        let (client, _) = join(light(), &server.addresses()[0]).await;
        let (_filter, mut pushes) = subscribe(&client).await;

        for number in 0..30 {
            let hash = server.publish(0, message(number, LARGE)).await.unwrap().hash;
            assert_eq!(next_hash(&mut pushes).await, hash);
        }
        assert_eq!(stalled.filter(PING, &[]).await, 404);
        assert_eq!(metric(&server, "waku_filter_dropped_clients_total"), 1);
        eventually(async || metric(&server, "waku_filter_backlog_bytes") == 0).await;
    }
}

#[tokio::test]
async fn overlong_topic_does_not_spoil_the_others() {
    let server = start(store()).await;
    let (client, _) = join(light(), &server.addresses()[0]).await;
    let (filter, _pushes) = subscribe(&client).await;
    filter.set_topics(numbered_topics(3).chain([FilterTopic { shard: 0, content_topic: "x".repeat(513) }]));
    soon(filter.served()).await.unwrap();
    assert_eq!(metric(&server, "waku_filter_topics"), 3);
}

#[tokio::test]
async fn other_encoding_of_a_message_is_not_pushed_again() {
    let server = start(store()).await;
    let (client, _) = join(light(), &server.addresses()[0]).await;
    let _subscribed = subscribe(&client).await;
    for version in [1, 2] {
        let message = WakuMessage { version: Some(version), timestamp: Some(1), ..message(0, 8) };
        server.publish(0, message).await.unwrap();
    }
    assert_eq!(metric(&server, "waku_filter_pushes_total"), 1);
}
