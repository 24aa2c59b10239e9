//! Finding the shard and the peer that a request is meant for.

use std::time::Duration;

use hushcast_net::{PeerState, StreamProtocol};
use tokio::time::timeout;

use super::Api;
use crate::{Multiaddr, PeerId, auto_shard, multiaddr::Protocol, printable, sharding::shard_of};

const DIAL_TIMEOUT: Duration = Duration::from_secs(15);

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

    /// Connects to a peer and stays connected. One that cannot be reached is not kept.
    pub(super) async fn connect(&self, address: Multiaddr) -> Result<(), String> {
        let mut peers = self.node.relay().net.peers();
        let before = peers.borrow_and_update().clone();
        let id = self.node.add_peer(address.clone()).map_err(|error| error.to_string())?;
        let outcome = |peer: &PeerState| match &peer.link {
            Some(_) => Some(Ok(())),
            None => peer.last_error.clone().filter(|_| peer.wanted_at.contains(&address)).map(Err),
        };
        let decided = timeout(DIAL_TIMEOUT, peers.wait_for(|peers| peers.get(&id).and_then(outcome).is_some())).await;
        let outcome = decided.ok().and_then(Result::ok).and_then(|peers| outcome(peers.get(&id)?));
        let outcome = outcome.unwrap_or_else(|| Err("it did not answer in time".to_owned()));
        if outcome.is_err() && before.get(&id).is_none_or(|peer| peer.wanted_at.is_empty()) {
            self.node.remove_peer(id);
        }
        outcome
    }
}
