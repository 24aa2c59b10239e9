//! The task and Kademlia, on loopback.

use std::time::Duration;

use hushcast_net::{Builder, GossipConfig, Net, NodeKey, write_frame};
use hushcast_tree::{Config, Event, PROTOCOL, Place, Role, Standing, Status, Trees};
use tokio::time::{sleep, timeout};

use crate::scripted::writer;

fn start(role: Role, peer: Option<&Net>) -> (Net, Trees) {
    let gossip = GossipConfig {
        router: Default::default(),
        scoring: Default::default(),
        thresholds: Default::default(),
        topics: Vec::new(),
        max_message_size: 1024,
        max_direct_peers: 0,
        returning: false,
    };
    let mut builder = Builder::new(hushcast_net::Config {
        key: NodeKey::generate(),
        agent: "test".into(),
        bind: Vec::from_iter((role == Role::Router).then(|| "/ip4/127.0.0.1/tcp/0".parse().unwrap())),
        announce: Vec::new(),
        certificate: None,
        limits: Default::default(),
        gossip,
    })
    .unwrap();
    peer.map(|peer| builder.net().add_peer(peer.addresses()[0].clone()).unwrap());
    let trees = Trees::install(&mut builder, Config { role, ..Config::default() });
    (builder.start().unwrap(), trees)
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(60), future).await.expect("timed out")
}

async fn until(trees: &Trees, condition: impl Fn(&Status<hushcast_net::PeerId>) -> bool) {
    soon(async {
        while !condition(&trees.status().await.unwrap()) {
            sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_chain_of_routers_finds_its_neighbours_and_carries_a_stream_between_leaves() {
    let mut routers = vec![start(Role::Router, None)];
    (0..5).for_each(|last| routers.push(start(Role::Router, Some(&routers[last].0))));
    for (_, trees) in &routers {
        until(trees, |status| status.routers == 5).await;
    }
    let key = writer(0).key();
    let [(_, poster), (_, reader)] = [0, 5].map(|router| start(Role::Leaf, Some(&routers[router].0)));
    let (mut posters_events, mut events) = (poster.events().await, reader.events().await);
    poster.follow([key].into()).await;
    assert_eq!(soon(posters_events.recv()).await, Some(Event::Current(key)));
    let packet = writer(0).sign(1, b"hello".into()).unwrap();
    poster.post(vec![packet.clone()]).await;
    assert_eq!(soon(posters_events.recv()).await, Some(Event::Kept(key, 1)));

    reader.follow([key].into()).await;
    soon(async { while events.recv().await.unwrap() != Event::Packet(packet.clone()) {} }).await;
    let root = routers.iter().min_by_key(|(net, _)| Place::of(&net.peer_id().to_bytes()).distance(key.place()));
    until(&root.unwrap().1, |status| status.trees[0].standing == Standing::Root).await;
    assert_eq!(reader.status().await.unwrap().routers, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn frames_that_are_malformed_or_oversized_are_counted() {
    let (router, trees) = start(Role::Router, None);
    let (client, _idle) = start(Role::Leaf, Some(&router));
    soon(client.peers().wait_for(|peers| peers.values().any(|peer| peer.link.is_some()))).await.unwrap();
    let mut stream = client.link(router.peer_id()).unwrap().open(PROTOCOL).await.unwrap();
    for frame in [&[0][..], &[0xff; 40], &[0; 5000]] {
        write_frame(&mut stream, frame).await.unwrap();
    }
    until(&trees, |status| (status.counters.malformed, status.counters.oversized) == (1, 1)).await;
}
