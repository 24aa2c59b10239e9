use std::time::Duration;

use futures::AsyncWriteExt;
use hushcast_net::{Config, StreamProtocol};
use prost::Message;
use tokio::time::timeout;

use crate::{
    scripted::{Control, Have, Ids, Rpc, Scripted},
    support::{GOSSIP, MAX_MESSAGE, TOPIC, TestNet, config, number_of, numbered, soon},
};

#[tokio::test]
async fn largest_messages_back_to_back_all_arrive() {
    let mut node = TestNet::start();
    let mut peer = Scripted::dialled_by(&node).await;
    let frames = (0..8).flat_map(|number| Rpc::message(number, MAX_MESSAGE).encode_length_delimited_to_vec());
    soon(peer.output.write_all(&frames.collect::<Vec<_>>())).await.unwrap();
    for number in 0..8 {
        assert_eq!(node.hear().await, number);
    }
}

#[tokio::test]
async fn oversized_frame_leads_to_a_new_connection() {
    let node = TestNet::start();
    let mut peer = Scripted::dialled_by(&node).await;
    let before = node.link_after(peer.node.id(), 0).await;
    let frame = Rpc::message(0, 1 << 20).encode_length_delimited_to_vec();
    let _ = soon(peer.output.write_all(&frame)).await;
    assert_ne!(node.link_after(peer.node.id(), before.session()).await, before);
}

#[tokio::test]
async fn peer_that_keeps_replacing_its_stream_gets_a_new_connection() {
    let node = TestNet::start();
    let peer = Scripted::dialled_by(&node).await;
    let before = node.link_after(peer.node.id(), 0).await;
    for _ in 0..4 {
        let _ = peer.link.open(StreamProtocol::new(GOSSIP)).await;
    }
    assert_ne!(node.link_after(peer.node.id(), before.session()).await, before);
}

#[tokio::test]
async fn long_announcement_does_not_end_the_stream() {
    let mut node = TestNet::start();
    let mut peer = Scripted::dialled_by(&node).await;
    let have = Have { topic: TOPIC.to_owned(), ids: (1..=5000).map(|id| numbered(id, 32)).collect() };
    peer.send(Rpc::control(Control { have: vec![have], ..Default::default() })).await;
    peer.send(Rpc::message(7, 8)).await;
    assert_eq!(node.hear().await, 7);
}

#[tokio::test]
async fn peer_may_subscribe_to_over_a_thousand_topics() {
    let node = TestNet::start();
    let mut peer = Scripted::dialled_by(&node).await;
    peer.subscribe((0..1024).map(|topic| topic.to_string())).await;
    let state = node.until(peer.node.id(), |state| state.topics.len() > 1024).await;
    assert_eq!(state.mesh, [TOPIC]);
}

#[tokio::test]
async fn stray_sequence_number_is_tolerated_and_a_signature_is_not() {
    let mut node = TestNet::start();
    let mut peer = Scripted::dialled_by(&node).await;
    let (mut signed, mut sequenced) = (Rpc::message(1, 8), Rpc::message(2, 8));
    signed.messages[0].signature = vec![1; 64];
    sequenced.messages[0].sequence_number = vec![0; 8];
    peer.send(signed).await;
    peer.send(sequenced).await;
    assert_eq!(node.hear().await, 2);
}

async fn burst_crosses_a_relay(count: u64, size: usize) {
    let (writer, relay, mut reader) = (TestNet::start(), TestNet::start(), TestNet::start());
    writer.mesh_with(&relay).await;
    reader.mesh_with(&relay).await;
    for number in 0..count {
        assert_eq!(writer.publish(number, size).await, 1);
    }
    for number in 0..count {
        assert_eq!(reader.hear().await, number);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn burst_of_small_messages_crosses_a_relay_in_order() {
    burst_crosses_a_relay(8000, 1024).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn burst_of_largest_messages_crosses_a_relay_in_order() {
    burst_crosses_a_relay(400, MAX_MESSAGE).await;
}

#[tokio::test]
async fn publisher_waits_for_its_only_peer_and_loses_nothing() {
    let node = TestNet::start();
    let mut peer = Scripted::dialled_by(&node).await;
    // The wait outlasts the library's default expiry of queued messages.
    let mut queued = 0;
    while timeout(Duration::from_secs(6), node.publish(queued, MAX_MESSAGE)).await.is_ok() {
        queued += 1;
        assert!(queued < 30, "more than 4 MiB were queued for a peer that reads nothing");
    }
    for number in 0..queued {
        assert_eq!(number_of(&peer.next_message().await), number);
    }
    assert_eq!(node.publish(queued, 8).await, 1);
    assert_eq!(number_of(&peer.next_message().await), queued);
}

#[tokio::test(flavor = "multi_thread")]
async fn stalled_peer_is_dropped_and_the_others_lose_nothing() {
    let (writer, relay, mut reader) = (TestNet::start(), TestNet::start(), TestNet::start());
    writer.mesh_with(&relay).await;
    reader.mesh_with(&relay).await;
    let stalled = Scripted::dialled_by(&relay).await;
    let before = relay.link_after(stalled.node.id(), 0).await;
    for number in 0..200 {
        writer.publish(number, MAX_MESSAGE).await;
    }
    for number in 0..200 {
        assert_eq!(reader.hear().await, number);
    }
    assert_ne!(relay.link_after(stalled.node.id(), before.session()).await, before);
}

#[tokio::test]
async fn messages_that_a_peer_declines_do_not_count_against_it() {
    let (writer, mut relay) = (TestNet::start(), TestNet::start());
    writer.mesh_with(&relay).await;
    let mut peer = Scripted::dialled_by(&relay).await;
    let before = relay.link_after(peer.node.id(), 0).await;
    for round in 1..=15 {
        let declined = round * 100 + 1..=round * 100 + 10;
        peer.send(Rpc::control(Control { do_not_want: Ids::of(declined.clone()), ..Default::default() })).await;
        peer.send(Rpc::message(round, 8)).await;
        while relay.hear().await != round {}
        for number in declined {
            writer.publish(number, MAX_MESSAGE).await;
        }
        writer.publish(round * 100, 8).await;
        while number_of(&peer.next_message().await) != round * 100 {}
    }
    assert_eq!(relay.net.link(peer.node.id()).unwrap(), before);
}

#[tokio::test]
async fn only_the_latest_bytes_are_kept_for_retransmission() {
    let node = TestNet::start();
    let mut peer = Scripted::dialled_by(&node).await;
    for number in 0..120 {
        node.publish(number, MAX_MESSAGE).await;
        peer.next_message().await;
    }
    peer.send(Rpc::control(Control { want: Ids::of([0, 119]), ..Default::default() })).await;
    assert_eq!(number_of(&peer.next_message().await), 119);
}

#[tokio::test]
async fn only_bytes_that_were_sent_count_as_duplicates() {
    let (node, mut other) = (TestNet::start(), TestNet::start());
    let publish = async || node.net.publish(TOPIC.to_owned(), numbered(1, 8)).await.unwrap();
    assert_eq!(publish().await.peers, 0);
    node.mesh_with(&other).await;
    assert!(!publish().await.duplicate);
    assert!(publish().await.duplicate);
    assert_eq!(other.hear().await, 1);
}

#[tokio::test]
async fn restarted_peer_is_served_while_its_old_connection_lingers() {
    let (mut writer, relay) = (TestNet::start(), TestNet::start());
    writer.mesh_with(&relay).await;
    let settings = config();
    let key = settings.key.clone();
    let old = TestNet::with(settings, |_| {});
    old.mesh_with(&relay).await;

    let mut restarted = TestNet::with(Config { key, ..config() }, |_| {});
    restarted.mesh_with(&relay).await;
    restarted.publish(1000, 8).await;
    assert_eq!(writer.hear().await, 1000);
    for number in 0..20 {
        writer.publish(number, 8).await;
        assert_eq!(restarted.hear().await, number);
    }
}

#[tokio::test]
async fn what_was_published_before_shutdown_arrives() {
    let (node, mut other) = (TestNet::start(), TestNet::start());
    node.mesh_with(&other).await;
    for number in 0..5 {
        node.publish(number, MAX_MESSAGE).await;
    }
    node.net.shutdown().await;
    for number in 0..5 {
        assert_eq!(other.hear().await, number);
    }
}
