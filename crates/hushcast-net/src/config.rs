//! What a swarm is built from.

use libp2p::{Multiaddr, gossipsub};

use crate::{Certificate, Limits, NodeKey};

/// Settings of a swarm.
#[derive(Debug)]
pub struct Config {
    /// The node's identity.
    pub key: NodeKey,
    /// The name and version given to peers.
    pub agent: String,
    /// TCP addresses to listen on, followed by `/ws` or `/wss` for WebSocket. Port 0 picks a free one.
    pub bind: Vec<Multiaddr>,
    /// Addresses given to peers in place of the bound ones.
    pub announce: Vec<Multiaddr>,
    /// What `/wss` listeners present.
    pub certificate: Option<Certificate>,
    /// What peers may ask of this swarm.
    pub limits: Limits,
    /// Settings of gossipsub.
    pub gossip: GossipConfig,
}

/// Settings of gossipsub. Messages are always unsigned and anonymous.
#[derive(Debug)]
pub struct GossipConfig {
    /// Protocol id, message ids, mesh and timing. Its size and queue limits are replaced by ones
    /// that follow from `max_message_size`.
    pub router: gossipsub::Config,
    /// How peers are scored. A score lasts as long as its connection.
    pub scoring: gossipsub::PeerScoreParams,
    /// The scores at which peers lose service. Below the graylist they are disconnected.
    pub thresholds: gossipsub::PeerScoreThresholds,
    /// The topics to relay.
    pub topics: Vec<String>,
    /// The largest message that must get through, in bytes.
    pub max_message_size: usize,
    /// How many peers that dial in are sent every message although the mesh has no need of them.
    ///
    /// A peer outside the mesh hears of messages late and only by chance. That suits a network
    /// where it has other neighbours, but not a hub that is the only neighbour of its leaves.
    pub max_direct_peers: usize,
    /// The key may have been connected a moment ago, so dialled peers may hold a graft back-off
    /// against it. They are served directly too, and left to offer a place in their mesh.
    pub returning: bool,
}
