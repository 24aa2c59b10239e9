use std::{future::ready, time::Duration};

use futures::AsyncWriteExt;
use hushcast_net::{
    Config, Limits, Quota, Service, StreamProtocol,
    prometheus_client::{encoding::text::encode, registry::Registry},
    write_frame,
};
use tokio::sync::watch;

use crate::{
    scripted::{Control, Ids, Rpc, Scripted},
    support::{MAX_MESSAGE, TestNet, config, number_of, soon},
};

const SIZED: StreamProtocol = StreamProtocol::new("/test/sized/1");

fn limited(limits: Limits) -> TestNet {
    TestNet::with(Config { limits, ..config() }, |_| {})
}

fn count(node: &TestNet, name: &str) -> u64 {
    let (mut registry, mut text) = (Registry::default(), String::new());
    node.net.register_metrics(&mut registry);
    encode(&mut text, &registry).unwrap();
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix("_total ")).unwrap().parse().unwrap()
}

#[tokio::test]
async fn connections_beyond_the_limit_are_refused_until_one_ends() {
    let server = limited(Limits { connections: 1, ..Limits::default() });
    let (first, second) = (TestNet::start(), TestNet::start());
    first.connect(&server).await;
    second.net.add_peer(server.net.addresses()[0].clone()).unwrap();
    second.until(server.id(), |state| state.last_error.is_some()).await;
    assert!(count(&server, "refused_connections") > 0);

    first.net.shutdown().await;
    second.link_after(server.id(), 0).await;
}

#[tokio::test]
async fn peer_that_asks_for_more_messages_than_it_reads_is_refused() {
    let mut node = TestNet::start();
    let mut peer = Scripted::dialled_by(&node).await;
    for number in 0..40 {
        node.publish(number, MAX_MESSAGE).await;
        peer.next_message().await;
    }
    // Each is 6 MB, and the queue has room for one.
    for numbers in [0..40, 0..40] {
        peer.send(Rpc::control(Control { want: Ids::of(numbers), ..Default::default() })).await;
    }
    peer.send(Rpc::message(1000, 8)).await;
    assert_eq!(node.hear().await, 1000);
    assert_eq!(count(&node, "refused_retransmissions"), 1);

    for number in 0..40 {
        assert_eq!(number_of(&peer.next_message().await), number);
    }
    node.publish(1001, 8).await;
    assert_eq!(number_of(&peer.next_message().await), 1001);
}

#[tokio::test]
async fn gossip_beyond_the_rate_is_slowed_and_not_lost() {
    let mut node = limited(Limits { messages_per_second: Quota { per_peer: 10, total: 1000 }, ..Limits::default() });
    let mut peer = Scripted::dialled_by(&node).await;
    for number in 0.. {
        peer.send(Rpc::message(number, 8)).await;
        assert_eq!(node.hear().await, number);
        if count(&node, "slowed_messages") >= 5 {
            break;
        }
        assert!(number < 2000, "nothing was slowed");
    }
}

#[tokio::test]
async fn quiet_sender_does_not_wait_for_a_flood() {
    let mut node = limited(Limits { messages_per_second: Quota { per_peer: 10, total: 10 }, ..Limits::default() });
    let (mut flooder, mut quiet) = (Scripted::dialled_by(&node).await, Scripted::dialled_by(&node).await);
    // In one frame, which leaves the node 20 s ahead of its rate.
    let messages = (0..500).flat_map(|number| Rpc::message(number, 8).messages).collect();
    flooder.send(Rpc { messages, ..Default::default() }).await;
    for number in 0..500 {
        assert_eq!(node.hear().await, number);
    }
    // The flood's first messages were quiet ones too, and this lets the share of those recover.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let slowed = count(&node, "slowed_messages");
    for number in 500..502 {
        quiet.send(Rpc::message(number, 8)).await;
        assert_eq!(node.hear().await, number);
    }
    assert!(slowed > 0 && count(&node, "slowed_messages") == slowed);
}

#[tokio::test(flavor = "multi_thread")]
async fn peers_that_do_not_read_their_replies_cannot_block_a_service() {
    let (answered, mut answers) = watch::channel(0);
    let service = Service::requests(SIZED, 1, move |_, request| {
        answered.send_modify(|answers| *answers += 1);
        ready(vec![0; usize::from(request[0]) << 19])
    });
    let server = TestNet::with(config(), |builder| builder.serve(service));
    let mut stalled = Vec::new();
    for peer in [(); 8].map(|()| TestNet::start()) {
        let link = peer.connect(&server).await;
        let mut streams = Vec::new();
        for _ in 0..8 {
            streams.push(link.open(SIZED).await.unwrap());
            write_frame(streams.last_mut().unwrap(), &[1]).await.unwrap();
        }
        stalled.push((peer, streams));
    }
    soon(answers.wait_for(|&answers| answers == 64)).await.unwrap();

    let client = TestNet::start();
    let link = client.connect(&server).await;
    assert_eq!(link.request(SIZED, &[0], 1).await.unwrap().len(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn peers_that_do_not_finish_large_requests_cannot_block_a_service() {
    let service = Service::requests(SIZED, 1 << 14, |_, _| ready(Vec::new()));
    let server = TestNet::with(config(), |builder| builder.serve(service));
    let mut stalled = Vec::new();
    for peer in [(); 32].map(|()| TestNet::start()) {
        let link = peer.connect(&server).await;
        let mut streams = Vec::new();
        for _ in 0..8 {
            streams.push(link.open(SIZED).await.unwrap());
            // A length of 16 KiB, and nothing of that.
            streams.last_mut().unwrap().write_all(&[0x80, 0x80, 0x01]).await.unwrap();
        }
        stalled.push((peer, streams));
    }

    let client = TestNet::start();
    let link = client.connect(&server).await;
    // Sooner than the stalled requests would end by themselves.
    let reply = tokio::time::timeout(Duration::from_secs(20), link.request(SIZED, &[0; 1 << 14], 1)).await;
    assert_eq!(reply.unwrap().unwrap().len(), 0);
}
