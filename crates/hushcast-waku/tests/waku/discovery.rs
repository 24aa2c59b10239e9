use std::{collections::HashMap, net::SocketAddr};

use data_encoding::{BASE32_NOPAD, BASE64URL_NOPAD};
use enr::{CombinedKey, EnrKey, EnrPublicKey};
use hickory_resolver::proto::{
    op::{Message, ResponseCode},
    rr::{RData, Record, rdata::TXT},
};
use hushcast_waku::{Bootstrap, Capability, Config, DiscoveryConfig, ExchangeError, Node, StreamError};
use sha3::{Digest, Keccak256};
use tokio::net::UdpSocket;

use crate::support::*;

pub fn discovering(discovery: DiscoveryConfig) -> Config {
    Config { discovery: Some(discovery), ..relay() }
}

fn from(bootstrap: Bootstrap) -> DiscoveryConfig {
    DiscoveryConfig { bootstrap: vec![bootstrap], ..Default::default() }
}

async fn finds(node: &Node, others: &[Node]) {
    for other in others.iter().filter(|other| other.peer_id() != node.peer_id()) {
        let peer = until(node, other.peer_id(), |peer| peer.shards.len() == usize::from(SHARDS)).await;
        assert!(!peer.wanted);
    }
}

#[tokio::test]
async fn node_without_discovery_has_a_record_but_tells_of_nobody() {
    let server = start(store()).await;
    let record = server.enr();
    assert_eq!((record.addresses(), record.shards()), (server.addresses(), Some((CLUSTER, vec![0, 1]))));
    assert!([Capability::Relay, Capability::Store].iter().all(|served| record.capabilities().contains(served)));

    let (client, id) = join(light(), &server.addresses()[0]).await;
    assert!(matches!(client.exchange_peers(id, 9).await, Err(ExchangeError::Stream(StreamError::Unsupported(_)))));
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_find_each_other_by_peer_exchange_alone() {
    let hub = start(discovering(DiscoveryConfig { peer_exchange: true, ..Default::default() })).await;
    let settings = DiscoveryConfig { peer_exchange: true, ..from(Bootstrap::Address(hub.addresses()[0].clone())) };
    let mut nodes = vec![hub];
    for _ in 0..3 {
        nodes.push(start(discovering(settings.clone())).await);
    }
    for node in &nodes {
        finds(node, &nodes).await;
    }
}

#[cfg(feature = "discv5")]
#[tokio::test(flavor = "multi_thread")]
async fn nodes_find_those_of_their_cluster_by_discv5_and_free_its_port() {
    let port = UdpSocket::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap().port();
    let first = discovering(DiscoveryConfig { discv5_port: Some(port), ..Default::default() });
    let foreign = start(Config { cluster: CLUSTER + 1, ..first.clone() }).await;
    let settings = DiscoveryConfig { discv5_port: Some(0), ..from(Bootstrap::Enr(foreign.enr())) };
    let mut nodes = Vec::new();
    for _ in 0..4 {
        nodes.push(start(discovering(settings.clone())).await);
    }
    for node in &nodes {
        finds(node, &nodes).await;
    }
    assert_eq!(*foreign.peers().borrow(), []);

    let error = Node::start(first.clone()).await.unwrap_err().to_string();
    assert!(error.starts_with(&format!("cannot use UDP port {port}")), "{error}");
    foreign.shutdown().await;
    start(first).await;
}

#[tokio::test]
async fn peers_are_remembered_for_a_run_without_any_bootstrap_node() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("peers");
    let server = [start(relay()).await];
    let remembering = |settings| discovering(DiscoveryConfig { peers_file: Some(file.clone()), ..settings });
    let first_run = start(remembering(from(Bootstrap::Enr(server[0].enr())))).await;
    eventually(async || file.exists()).await;
    first_run.shutdown().await;

    let second_run = start(remembering(DiscoveryConfig::default())).await;
    finds(&second_run, &server).await;
    assert_eq!(second_run.entry_addresses(), server[0].addresses());
}

/// TXT entries by name.
#[derive(Default)]
struct Zone(HashMap<String, String>);

impl Zone {
    fn entry(&mut self, domain: &str, text: String) -> String {
        let hash = BASE32_NOPAD.encode(&Keccak256::digest(&text)[..16]);
        self.0.insert(format!("{hash}.{domain}.").to_lowercase(), text);
        hash
    }

    /// Publishes a list, and returns its URL.
    fn list(&mut self, domain: &str, nodes: &[Node], links: &[String]) -> String {
        let records: Vec<_> = nodes.iter().map(|node| node.enr().to_string()).collect();
        let [records, links] = [&records, links].map(|texts| {
            let hashes: Vec<_> = texts.iter().map(|text| self.entry(domain, text.clone())).collect();
            self.entry(domain, format!("enrtree-branch:{}", hashes.join(",")))
        });
        let (key, root) = (CombinedKey::generate_secp256k1(), format!("enrtree-root:v1 e={records} l={links} seq=1"));
        let signature = BASE64URL_NOPAD.encode(&[key.sign_v4(root.as_bytes()).unwrap(), vec![0]].concat());
        self.0.insert(format!("{domain}."), format!("{root} sig={signature}"));
        format!("enrtree://{}@{domain}", BASE32_NOPAD.encode(&key.public().encode()))
    }

    async fn serve(self) -> SocketAddr {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap();
        tokio::spawn(async move {
            let mut buffer = [0; 512];
            while let Ok((length, client)) = socket.recv_from(&mut buffer).await {
                let mut message = Message::from_vec(&buffer[..length]).unwrap().into_response();
                let name = message.queries[0].name().clone();
                if let Some(text) = self.0.get(&name.to_ascii().to_lowercase()) {
                    let text = TXT::try_new(text.as_bytes().chunks(100)).unwrap();
                    message.add_answer(Record::from_rdata(name, 60, RData::TXT(text)));
                } else {
                    message.metadata.response_code = ResponseCode::NXDomain;
                }
                socket.send_to(&message.to_vec().unwrap(), client).await.unwrap();
            }
        });
        address
    }
}

#[tokio::test]
async fn dns_lists_are_followed_through_links_and_past_forged_entries() {
    let nodes = [start(relay()).await, start(relay()).await, start(relay()).await];
    let (replaced, forger) = ([start(relay()).await], start(relay()).await);
    let mut zone = Zone::default();
    let links = [zone.list("linked.example.org", &nodes[2..], &[]), zone.list("forged.example.org", &replaced, &[])];
    let original = zone.0.values_mut().find(|text| **text == replaced[0].enr().to_string()).unwrap();
    *original = forger.enr().to_string();
    let list = zone.list("nodes.example.org", &nodes[..2], &links);

    let name_servers = vec![zone.serve().await];
    let node = start(discovering(DiscoveryConfig { name_servers, ..from(list.parse().unwrap()) })).await;
    finds(&node, &nodes).await;
    assert_eq!(node.peers().borrow().len(), nodes.len());
}
