//! Finding the shard and the peer that a request is meant for.

use std::time::Duration;

use hushcast_net::{PeerState, Peers, StreamProtocol};
use tokio::time::timeout;

use super::Api;
use crate::{Multiaddr, PeerId, auto_shard, multiaddr::Protocol, printable, sharding::shard_of};

const ADMISSION_TIMEOUT: Duration = Duration::from_secs(5);

/// Why there is no peer to ask.
#[derive(Debug, thiserror::Error)]
pub(super) enum NoPeer {
    #[error("No suitable service peer: name one with POST /admin/v1/peers")]
    NoneKnown,
    #[error("PEER_DIAL_FAILURE: {0}")]
    Unreachable(PeerId),
}

/// An address that names a peer, and that peer.
pub(super) fn peer_address(text: &str) -> Result<(Multiaddr, PeerId), String> {
    let address = text.parse::<Multiaddr>().ok();
    match address.as_ref().and_then(|address| address.iter().last()) {
        Some(Protocol::P2p(peer)) => address.map(|address| (address, peer)),
        _ => None,
    }
    .ok_or_else(|| format!("{:?} is not a multiaddr that ends with /p2p/ and a peer id", printable(text)))
}

impl Api {
    /// The shard that a pubsub topic names.
    pub(super) fn shard(&self, pubsub_topic: &str) -> Result<u16, String> {
        shard_of(self.node.relay().cluster, pubsub_topic).ok_or_else(|| {
            let (given, example) = (printable(pubsub_topic), self.node.pubsub_topic(0));
            format!("Invalid pubsub topic {given:?}: it must be a shard of this node's cluster, such as {example}")
        })
    }

    pub(super) fn auto_shard(&self, content_topic: &str) -> Result<u16, String> {
        auto_shard(content_topic, self.node.relay().shard_count).map_err(|error| error.to_string())
    }

    /// A connected peer that serves a protocol: one that relays the shard if possible, and then one
    /// that this node chose.
    pub(super) fn service_peer(&self, protocol: &StreamProtocol, shard: Option<u16>) -> Result<PeerId, NoPeer> {
        let topic = shard.map(|shard| self.node.pubsub_topic(shard));
        let rank = |peer: &PeerState| {
            (topic.as_ref().is_some_and(|topic| peer.topics.contains(topic)), !peer.wanted_at.is_empty())
        };
        let peers = self.node.relay().net.peers();
        let best = (peers.borrow().iter())
            .filter(|(_, peer)| peer.link.is_some() && peer.identity.protocols.contains(protocol))
            .max_by_key(|(_, peer)| rank(peer))
            .map(|(&id, _)| id);
        best.ok_or_else(|| self.why_no_peer())
    }

    fn why_no_peer(&self) -> NoPeer {
        let away = self.node.peers().borrow().iter().find(|peer| peer.wanted && !peer.connected).map(|peer| peer.id);
        away.map_or(NoPeer::NoneKnown, NoPeer::Unreachable)
    }

    /// Connects to a peer once. Wanting it would be more: applications trust the peers they name.
    pub(super) async fn connect(&self, address: Multiaddr, peer: PeerId) -> Result<(), String> {
        let net = &self.node.relay().net;
        if peer == net.peer_id() {
            return Err("it is this node itself".to_owned());
        }
        if net.link(peer).is_err() {
            net.dial(peer, vec![address]).await?;
        }
        let is_admitted = |peers: &Peers| peers.get(&peer).is_some_and(|state| state.link.is_some());
        match timeout(ADMISSION_TIMEOUT, net.peers().wait_for(is_admitted)).await {
            Ok(Ok(_)) => Ok(()),
            _ => Err("it answers, but not as a Waku node of this cluster".to_owned()),
        }
    }
}
