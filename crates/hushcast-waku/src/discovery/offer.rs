//! What a peer offers, and what a node needs from its peers.

use hushcast_net::{PeerState, StreamProtocol};

use super::Enr;
use crate::{Config, sharding::shard_of};

/// Gossipsub's mesh degree, so that a whole mesh can be peers of this node's own choosing.
const PEERS_PER_SHARD: usize = 6;
/// Where gossipsub, too, calls a mesh too small.
const THIN_MESH: usize = 4;
const PEERS_PER_SERVICE: usize = 2;

/// A protocol that a record says its node serves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Capability {
    /// It relays its shards.
    Relay,
    /// It answers store queries.
    Store,
    /// It pushes messages to light clients.
    Filter,
    /// It publishes for light clients.
    Lightpush,
    /// It synchronises its store with others.
    Sync,
}

impl Capability {
    /// In the order of their bits in a record.
    pub(super) const ALL: [Self; 5] = [Self::Relay, Self::Store, Self::Filter, Self::Lightpush, Self::Sync];

    pub(super) fn bit(self) -> u8 {
        1 << self as u8
    }

    /// Every node speaks the relay protocol, so only its shards tell whether it `relays`.
    pub(super) fn served(serves: impl Fn(&StreamProtocol) -> bool, relays: bool) -> Vec<Self> {
        let serves = |name| serves(&StreamProtocol::new(name));
        let is_served = |capability: &Self| match capability {
            Self::Relay => relays,
            Self::Store => serves("/vac/waku/store-query/3.0.0"),
            Self::Filter => serves("/vac/waku/filter-subscribe/2.0.0-beta1"),
            Self::Lightpush => serves("/vac/waku/lightpush/3.0.0"),
            Self::Sync => serves("/vac/waku/reconciliation/1.0.0"),
        };
        Self::ALL.into_iter().filter(is_served).collect()
    }
}

/// What a peer is good for. `None` stands for unknown, and is given the benefit of the doubt.
#[derive(Debug, Clone, Default)]
pub(super) struct Offer {
    pub shards: Option<Vec<u16>>,
    pub capabilities: Option<Vec<Capability>>,
}

impl Offer {
    pub(super) fn claimed(record: &Enr) -> Self {
        let capabilities = Some(record.capabilities()).filter(|listed| !listed.is_empty());
        Self { shards: record.shards().map(|(_, shards)| shards), capabilities }
    }

    pub(super) fn observed(cluster: u16, peer: &PeerState) -> Self {
        let shards: Vec<_> = peer.topics.iter().filter_map(|topic| shard_of(cluster, topic)).collect();
        let serves = |protocol: &StreamProtocol| peer.identity.protocols.contains(protocol);
        Self { capabilities: Some(Capability::served(serves, !shards.is_empty())), shards: Some(shards) }
    }

    pub(super) fn meets(&self, need: &Need) -> bool {
        self.capabilities.as_ref().is_none_or(|served| served.contains(&need.capability))
            && need.shard.zip(self.shards.as_ref()).is_none_or(|(shard, shards)| shards.contains(&shard))
    }
}

/// A number of peers that serve one protocol on one shard.
pub(super) struct Need {
    capability: Capability,
    shard: Option<u16>,
    pub peers: usize,
}

impl Need {
    /// Whether it is for relays of a shard that too few of the peers' `meshes` include.
    pub(super) fn has_thin_mesh<'a>(&self, meshes: impl Iterator<Item = &'a [u16]>) -> bool {
        let relayed = self.shard.filter(|_| self.capability == Capability::Relay);
        relayed.is_some_and(|shard| meshes.filter(|mesh| mesh.contains(&shard)).count() < THIN_MESH)
    }

    /// A relay needs a mesh on each of its shards, and stores. A light node needs every service.
    pub(super) fn of(config: &Config) -> Vec<Self> {
        let need = |capability, shard, peers| Self { capability, shard, peers };
        if config.shards.is_empty() {
            let services = [Capability::Store, Capability::Filter, Capability::Lightpush];
            let on_shard = |shard| services.map(|service| need(service, Some(shard), PEERS_PER_SERVICE));
            return (0..config.shard_count).flat_map(on_shard).collect();
        }
        let meshes = config.shards.iter().map(|&shard| need(Capability::Relay, Some(shard), PEERS_PER_SHARD));
        meshes.chain([need(Capability::Store, None, PEERS_PER_SERVICE)]).collect()
    }
}
