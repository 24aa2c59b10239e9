use std::time::Duration;

use bytes::Bytes;
use hushcast_net::{
    Builder, Config, GossipConfig, Link, Net, NodeKey, PeerId, PeerState, Verdict,
    gossipsub::{ConfigBuilder, MessageId, PeerScoreParams, PeerScoreThresholds, Version},
};
use tokio::sync::mpsc;

pub const GOSSIP: &str = "/test/gossip/1";
pub const TOPIC: &str = "topic";
pub const MAX_MESSAGE: usize = 150 * 1024;

/// Fails the test unless the future completes in a time that no working run comes near.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("timed out")
}

pub fn config() -> Config {
    config_for(GOSSIP)
}

/// Messages are named by their first eight bytes.
pub fn config_for(gossip_protocol: &'static str) -> Config {
    let router = ConfigBuilder::default()
        .protocol_id(gossip_protocol, Version::V1_1)
        .message_id_fn(|message| MessageId::new(&message.data[..8]))
        .history_length(60)
        .build()
        .unwrap();
    Config {
        key: NodeKey::generate(),
        agent: "test".to_owned(),
        bind: vec!["/ip4/127.0.0.1/tcp/0".parse().unwrap()],
        announce: Vec::new(),
        certificate: None,
        limits: Default::default(),
        gossip: GossipConfig {
            router,
            scoring: PeerScoreParams { ip_colocation_factor_weight: 0.0, ..Default::default() },
            thresholds: PeerScoreThresholds::default(),
            topics: vec![TOPIC.to_owned()],
            max_message_size: MAX_MESSAGE,
            max_direct_peers: 64,
            returning: false,
        },
    }
}

pub fn numbered(number: u64, size: usize) -> Vec<u8> {
    let mut data = vec![0; size];
    data[..8].copy_from_slice(&number.to_be_bytes());
    data
}

pub fn number_of(data: &[u8]) -> u64 {
    u64::from_be_bytes(data[..8].try_into().unwrap())
}

/// A swarm that notes the number of every message it is gossiped.
pub struct TestNet {
    pub net: Net,
    heard: mpsc::Receiver<u64>,
}

impl TestNet {
    pub fn start() -> Self {
        Self::with(config(), |_| {})
    }

    pub fn with(config: Config, prepare: impl FnOnce(&mut Builder)) -> Self {
        let mut builder = Builder::new(config).unwrap();
        let (hear, heard) = mpsc::channel(100_000);
        builder.validate(move |_, _, data: Bytes| {
            let _ = hear.try_send(number_of(&data));
            Verdict::Forward
        });
        prepare(&mut builder);
        Self { net: builder.start().unwrap(), heard }
    }

    pub fn id(&self) -> PeerId {
        self.net.peer_id()
    }

    pub async fn hear(&mut self) -> u64 {
        soon(self.heard.recv()).await.unwrap()
    }

    pub async fn publish(&self, number: u64, size: usize) -> usize {
        soon(self.net.publish(TOPIC.to_owned(), numbered(number, size))).await.unwrap().peers
    }

    pub async fn until(&self, peer: PeerId, condition: impl Fn(&PeerState) -> bool) -> PeerState {
        let mut peers = self.net.peers();
        let found = soon(peers.wait_for(|peers| peers.get(&peer).is_some_and(&condition))).await;
        found.unwrap()[&peer].clone()
    }

    pub async fn link_after(&self, peer: PeerId, session: u64) -> Link {
        let is_newer = |state: &PeerState| state.link.as_ref().is_some_and(|it| it.session() > session);
        self.until(peer, is_newer).await.link.unwrap()
    }

    pub async fn connect(&self, other: &TestNet) -> Link {
        self.net.add_peer(other.net.addresses()[0].clone()).unwrap();
        self.link_after(other.id(), 0).await
    }

    /// Connects, and waits until each forwards to the other.
    pub async fn mesh_with(&self, other: &TestNet) {
        self.connect(other).await;
        self.until(other.id(), |state| !state.mesh.is_empty()).await;
        other.until(self.id(), |state| !state.mesh.is_empty()).await;
    }
}

impl Drop for TestNet {
    fn drop(&mut self) {
        self.net.stop();
    }
}
