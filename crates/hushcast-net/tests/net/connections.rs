use std::{
    net::TcpListener,
    sync::{Arc, Mutex},
};

use hushcast_net::{
    AddressError, Builder, Config, Multiaddr, NodeKey, PeerId, StreamError, StreamProtocol, multiaddr::Protocol,
};

use crate::support::{TestNet, config, soon};

fn bound(node: &TestNet) -> Multiaddr {
    node.net.addresses()[0].iter().take(2).collect()
}

fn loopback(listener: &TcpListener, peer: PeerId) -> Multiaddr {
    let port = listener.local_addr().unwrap().port();
    format!("/ip4/127.0.0.1/tcp/{port}/p2p/{peer}").parse().unwrap()
}

#[tokio::test]
async fn taken_port_is_refused_by_name() {
    let first = TestNet::start();
    let Some(Protocol::Tcp(port)) = bound(&first).pop() else { unreachable!() };
    let error = Builder::new(Config { bind: vec![bound(&first)], ..config() }).err().unwrap();
    assert!(error.to_string().starts_with(&format!("port {port} is taken")), "{error}");
}

#[tokio::test]
async fn wanted_peer_is_redialled_when_it_returns_on_its_port() {
    let settings = config();
    let key = settings.key.clone();
    let (node, server) = (TestNet::start(), TestNet::with(settings, |_| {}));
    let before = node.connect(&server).await;
    server.net.shutdown().await;

    let refused = |error: &String| error.contains("refused");
    let down = node.until(server.id(), |state| state.last_error.as_ref().is_some_and(refused)).await;
    let error = down.last_error.unwrap();
    assert!(error.starts_with(&format!("cannot reach {}: Connection refused", bound(&server))), "{error}");

    let server = TestNet::with(Config { key, bind: vec![bound(&server)], ..config() }, |_| {});
    node.link_after(server.id(), before.session()).await;
    assert_eq!(node.until(server.id(), |_| true).await.last_error, None);
}

#[tokio::test]
async fn silent_and_duplicate_addresses_do_not_delay_a_peer() {
    let mut settings = config();
    settings.bind = vec![settings.bind[0].clone(); 3];
    let (node, mut server) = (TestNet::start(), TestNet::with(settings, |_| {}));
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    node.net.add_peer(loopback(&silent, server.id())).unwrap();
    for address in server.net.addresses() {
        node.net.add_peer(address.clone()).unwrap();
    }
    let state = node.until(server.id(), |state| !state.topics.is_empty()).await;
    assert_eq!(state.link.unwrap().session(), 1);
    assert_eq!(node.publish(1, 8).await, 1);
    assert_eq!(server.hear().await, 1);
}

#[tokio::test]
async fn overlapping_dials_leave_one_connection() {
    let links = Arc::new(Mutex::new(Vec::new()));
    let seen = links.clone();
    let node = TestNet::with(config(), |builder| {
        builder.admit(move |link| {
            seen.lock().unwrap().push(link);
            async { Ok(()) }
        });
    });
    let mut settings = config();
    settings.bind = vec![settings.bind[0].clone(); 2];
    let other = TestNet::with(settings, |_| {});
    other.net.add_peer(node.net.addresses()[0].clone()).unwrap();
    for address in other.net.addresses() {
        node.net.add_peer(address.clone()).unwrap();
        tokio::task::yield_now().await;
    }
    node.mesh_with(&other).await;

    let count_alive = async || {
        let (links, mut alive) = (links.lock().unwrap().clone(), 0);
        assert!(links.len() > 1, "the dials did not overlap");
        for link in links {
            let probe = link.open(StreamProtocol::new("/test/probe/1")).await;
            alive += usize::from(matches!(probe, Err(StreamError::Unsupported(_))));
        }
        tokio::task::yield_now().await;
        alive
    };
    soon(async { while count_alive().await != 1 {} }).await;
}

#[tokio::test]
async fn another_node_at_the_address_is_named() {
    let (node, other) = (TestNet::start(), TestNet::start());
    let expected = NodeKey::generate().peer_id();
    node.net.add_peer(bound(&other).with(Protocol::P2p(expected))).unwrap();
    let error = node.until(expected, |state| state.last_error.is_some()).await.last_error.unwrap();
    assert_eq!(error, format!("another node, {}, answers at {}", other.id(), bound(&other)));
}

#[tokio::test]
async fn addresses_of_nobody_and_of_oneself_are_refused() {
    let node = TestNet::start();
    assert!(matches!(node.net.add_peer(bound(&node)), Err(AddressError::NoPeerId(_))));
    assert!(matches!(node.net.add_peer(node.net.addresses()[0].clone()), Err(AddressError::OwnAddress(_))));
}

#[tokio::test]
async fn removed_peer_is_hung_up_on() {
    let (node, server) = (TestNet::start(), TestNet::start());
    node.mesh_with(&server).await;
    node.net.remove_peer(server.id());
    soon(server.net.peers().wait_for(|peers| peers.is_empty())).await.unwrap();
    assert!(node.net.peers().borrow().is_empty());
}
