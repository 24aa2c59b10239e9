//! What a node is started with.

use crate::{
    Certificate, DiscoveryConfig, FilterClientConfig, FilterServerConfig, Limits, Multiaddr, NodeKey, RlnConfig,
    StoreConfig,
};

/// Settings of a node. Start from [`Config::new`].
#[derive(Debug, Clone)]
pub struct Config {
    /// The node's identity.
    pub key: NodeKey,
    /// Set this if the key may have been connected to the same peers within the last minute.
    ///
    /// nwaku bars an id from its mesh for that long after a disconnection, and lowers its score
    /// each time it asks to join. A returning node waits to be invited instead. Meanwhile it can
    /// publish and query, but nwaku relays to it up to a second late, or not at all on a shard
    /// where nwaku has no other peer. A fresh key avoids all this.
    pub returning: bool,
    /// The network to be part of. Peers of other clusters are disconnected.
    pub cluster: u16,
    /// The number of shards over which content topics are spread, from 1 to 1024.
    pub shard_count: u16,
    /// The shards to relay. A light node has none.
    pub shards: Vec<u16>,
    /// Pubsub topics to relay that are not shards. Stock Waku nodes no longer relay any.
    pub named_topics: Vec<String>,
    /// TCP addresses to listen on, followed by `/ws` or `/wss` for WebSocket. Port 0 picks a free one.
    pub bind: Vec<Multiaddr>,
    /// What `/wss` listeners present.
    pub certificate: Option<Certificate>,
    /// Addresses to give out in place of the bound ones.
    pub announce: Vec<Multiaddr>,
    /// Peers to stay connected to. Each address ends with `/p2p/` and the peer's id.
    pub peers: Vec<Multiaddr>,
    /// How to find more peers. Without this, the node dials no one but `peers`.
    pub discovery: Option<DiscoveryConfig>,
    /// Where and how long to keep messages. With this set, the node serves store queries.
    pub store: Option<StoreConfig>,
    /// Relay and publish only messages with a valid RLN proof. Needs the `rln` feature.
    pub rln: Option<RlnConfig>,
    /// The network's limit on an encoded message, in bytes. A few dozen of them go to framing.
    pub max_message_size: usize,
    /// Whether to publish for light clients, on the relayed shards.
    pub serve_lightpush: bool,
    /// What to offer filter clients, if anything. A node that relays nothing serves none.
    pub filter_server: Option<FilterServerConfig>,
    /// How this node's own filters are kept served.
    pub filter_client: FilterClientConfig,
    /// What peers may ask of this node.
    pub limits: Limits,
    /// How many peers that dial in get every message although the mesh has no need of them, so
    /// that one node can be the only relay of many. Zero suits a large public network.
    pub max_direct_peers: usize,
    /// Peers on one IP address beyond this number lose score. Public networks use 5; in a private
    /// one, many honest peers may share a host or a gateway.
    pub colocation_limit: Option<u32>,
}

impl Config {
    /// A node with a random key that relays all shards, listens nowhere and keeps nothing.
    pub fn new(cluster: u16, shard_count: u16) -> Self {
        Self {
            key: NodeKey::generate(),
            returning: false,
            cluster,
            shard_count,
            shards: (0..shard_count).collect(),
            named_topics: Vec::new(),
            bind: Vec::new(),
            certificate: None,
            announce: Vec::new(),
            peers: Vec::new(),
            discovery: None,
            store: None,
            rln: None,
            max_message_size: 150 * 1024,
            serve_lightpush: true,
            filter_server: Some(FilterServerConfig::default()),
            filter_client: FilterClientConfig::default(),
            limits: Limits::default(),
            max_direct_peers: 256,
            colocation_limit: None,
        }
    }
}
