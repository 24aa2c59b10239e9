//! A peer that does only what the test tells it to, and never reads a push.

use hushcast_net::{Builder, GossipConfig, Link, Net, NodeKey, Service, StreamProtocol, gossipsub};
use hushcast_waku::Multiaddr;
use prost::Message;

use crate::support::{CLUSTER, relay, soon};

pub const PING: i32 = 0;
pub const SUBSCRIBE: i32 = 1;
pub const UNSUBSCRIBE: i32 = 2;
pub const UNSUBSCRIBE_ALL: i32 = 3;

#[derive(Clone, PartialEq, Message)]
struct FilterRequest {
    #[prost(string, tag = "1")]
    request_id: String,
    #[prost(int32, tag = "2")]
    action: i32,
    #[prost(string, tag = "10")]
    pubsub_topic: String,
    #[prost(string, repeated, tag = "11")]
    content_topics: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
struct FilterResponse {
    #[prost(uint32, tag = "10")]
    status: u32,
}

/// A swarm that passes for a Waku node of the test's cluster.
pub fn bare_swarm() -> Builder {
    bare_swarm_as(NodeKey::generate())
}

fn bare_swarm_as(key: NodeKey) -> Builder {
    let router = gossipsub::ConfigBuilder::default()
        .protocol_id("/vac/waku/relay/2.0.0", gossipsub::Version::V1_1)
        .message_id_fn(|message| message.data.clone().into())
        .build()
        .unwrap();
    let mut builder = Builder::new(hushcast_net::Config {
        key,
        agent: String::new(),
        bind: relay().bind,
        announce: Vec::new(),
        certificate: None,
        limits: Default::default(),
        gossip: GossipConfig {
            router,
            scoring: Default::default(),
            thresholds: Default::default(),
            topics: Vec::new(),
            max_message_size: 1024,
            max_direct_peers: 0,
            returning: false,
        },
    })
    .unwrap();
    let metadata = StreamProtocol::new("/vac/waku/metadata/1.0.0");
    builder.serve(Service::requests(metadata, 1024, async |_, _| vec![0x08, CLUSTER as u8]));
    builder
}

pub struct RawClient {
    net: Net,
    pub link: Link,
}

impl RawClient {
    pub async fn connect(address: &Multiaddr) -> Self {
        Self::connect_as(NodeKey::generate(), address).await
    }

    pub async fn connect_as(key: NodeKey, address: &Multiaddr) -> Self {
        let mut builder = bare_swarm_as(key);
        let push = StreamProtocol::new("/vac/waku/filter-push/2.0.0-beta1");
        builder.serve(Service::streams(push, async |link, _unread| {
            link.closed().await;
            Ok(())
        }));
        let net = builder.start().unwrap();
        let peer = net.add_peer(address.clone()).unwrap();
        soon(net.peers().wait_for(|peers| peers.get(&peer).is_some_and(|peer| peer.link.is_some()))).await.unwrap();
        Self { link: net.link(peer).unwrap(), net }
    }

    /// Makes a filter request on shard 0, and returns its status.
    pub async fn filter(&self, action: i32, content_topics: &[&str]) -> u32 {
        let request = FilterRequest {
            request_id: "raw".to_owned(),
            action,
            pubsub_topic: format!("/waku/2/rs/{CLUSTER}/0"),
            content_topics: content_topics.iter().map(ToString::to_string).collect(),
        };
        let protocol = StreamProtocol::new("/vac/waku/filter-subscribe/2.0.0-beta1");
        let reply = self.link.request(protocol, &request.encode_to_vec(), 1024).await.unwrap();
        FilterResponse::decode(reply).unwrap().status
    }
}

impl Drop for RawClient {
    fn drop(&mut self) {
        self.net.stop();
    }
}
