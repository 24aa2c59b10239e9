//! The cloneable handle to a running swarm.

use std::sync::{Arc, OnceLock};

use libp2p::{Multiaddr, PeerId, StreamProtocol, gossipsub::TopicScoreParams, multiaddr::Protocol};
use prometheus_client::registry::Registry;
use tokio::sync::{mpsc, oneshot, watch};

use crate::{
    Link, Peers, Publication, PublishError, StreamError,
    driver::Command,
    gossip::Pressures,
    limits::{Commons, Quiet},
    peers::WantedPeers,
};

/// Addresses kept for one peer, and dialled together. The oldest gives way.
pub(crate) const MAX_ADDRESSES_PER_PEER: u8 = 16;

/// Why an address cannot be that of a peer.
#[derive(Debug, thiserror::Error)]
pub enum AddressError {
    /// Nothing says whom to expect at the address.
    #[error("the address {0} does not name a peer: it must end with /p2p/ and the peer's id")]
    NoPeerId(Multiaddr),
    /// The address leads back here.
    #[error("the address {0} names this node itself")]
    OwnAddress(Multiaddr),
}

/// A handle to a swarm, made by a [`Builder`](crate::Builder). The swarm runs until it is stopped.
#[derive(Clone)]
pub struct Net(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub peer_id: PeerId,
    pub addresses: Vec<Multiaddr>,
    pub commands: mpsc::Sender<Command>,
    pub wanted: watch::Sender<WantedPeers>,
    pub stopping: watch::Sender<bool>,
    pub peers: watch::Receiver<Peers>,
    /// Apart, so that this node's messages do not queue behind those that it publishes for peers.
    pub own_pressures: Pressures,
    pub peers_pressures: Pressures,
    pub quiet: Quiet,
    pub commons: Arc<Commons>,
    /// Set when the swarm starts.
    pub protocols: OnceLock<Arc<[StreamProtocol]>>,
}

impl Net {
    /// This node's id.
    pub fn peer_id(&self) -> PeerId {
        self.0.peer_id
    }

    /// Where to reach this node, with its id: the announced addresses if there are any, or else
    /// one for each interface listened on, loopback last.
    pub fn addresses(&self) -> &[Multiaddr] {
        &self.0.addresses
    }

    /// Keeps the peer that the address names connected from now on.
    pub fn add_peer(&self, address: Multiaddr) -> Result<PeerId, AddressError> {
        let Some(Protocol::P2p(peer)) = address.iter().last() else {
            return Err(AddressError::NoPeerId(address));
        };
        if peer == self.0.peer_id {
            return Err(AddressError::OwnAddress(address));
        }
        self.0.wanted.send_if_modified(|wanted| {
            let addresses = wanted.entry(peer).or_default();
            if addresses.contains(&address) {
                return false;
            }
            if addresses.len() == usize::from(MAX_ADDRESSES_PER_PEER) {
                addresses.remove(0);
            }
            addresses.push(address);
            true
        });
        Ok(peer)
    }

    /// Dials a peer once, without wanting it. An error is in words for a user.
    ///
    /// Returns when there is a connection, which has yet to be identified and admitted.
    pub async fn dial(&self, peer: PeerId, addresses: Vec<Multiaddr>) -> Result<(), String> {
        let (reply, outcome) = oneshot::channel();
        let _stopped = self.0.commands.send(Command::Dial { peer, addresses, reply }).await;
        outcome.await.unwrap_or_else(|_| Err("the node has shut down".to_owned()))
    }

    /// Has Kademlia connect to the nodes nearest to `key`, unless the swarm is too busy just now.
    #[cfg(feature = "kad")]
    pub fn look_up(&self, key: Vec<u8>) {
        let _busy = self.0.commands.try_send(Command::LookUp(key));
    }

    /// Stops dialling a wanted peer and hangs up on it. It may still dial in.
    pub fn remove_peer(&self, peer: PeerId) {
        self.0.wanted.send_if_modified(|wanted| wanted.remove(&peer).is_some());
    }

    /// The wanted and the connected peers, as they change. Closes when the swarm has stopped.
    pub fn peers(&self) -> watch::Receiver<Peers> {
        self.0.peers.clone()
    }

    /// The connection to a peer.
    pub fn link(&self, peer: PeerId) -> Result<Link, StreamError> {
        let link = self.0.peers.borrow().get(&peer).and_then(|state| state.link.clone());
        link.ok_or(StreamError::NotConnected)
    }

    /// Queues a message for every peer subscribed to the topic, in the order of the calls on it.
    ///
    /// Waits first if those peers are behind with the topic's earlier messages.
    pub async fn publish(&self, topic: String, data: Vec<u8>) -> Result<Publication, PublishError> {
        self.publish_in_turn(topic, data, true).await
    }

    /// Publishes a peer's message. As for one that it gossiped, nobody waits over two seconds for
    /// slow recipients, since the peer may be one of them.
    pub async fn publish_for_peer(&self, topic: String, data: Vec<u8>) -> Result<Publication, PublishError> {
        self.publish_in_turn(topic, data, false).await
    }

    async fn publish_in_turn(&self, topic: String, data: Vec<u8>, is_own: bool) -> Result<Publication, PublishError> {
        let pressures = if is_own { &self.0.own_pressures } else { &self.0.peers_pressures };
        let mut pressure = pressures.of(&topic).lock_owned().await;
        if !(is_own && self.0.quiet.allows(data.len())) {
            pressure.ease_for_publisher(is_own).await;
        }
        let (reply, outcome) = oneshot::channel();
        let command = Command::Publish { topic, data, reply };
        self.0.commands.send(command).await.map_err(|_| PublishError::Stopped)?;
        let publication;
        (publication, *pressure) = outcome.await.map_err(|_| PublishError::Stopped)??;
        Ok(publication)
    }

    /// Relays one more gossip topic.
    pub async fn subscribe(&self, topic: String, scoring: TopicScoreParams) {
        let _stopped = self.0.commands.send(Command::Subscribe(topic, Box::new(scoring))).await;
    }

    /// Stops relaying a gossip topic.
    pub async fn unsubscribe(&self, topic: String) {
        let _stopped = self.0.commands.send(Command::Unsubscribe(topic)).await;
    }

    /// The protocols of this swarm's services.
    pub fn protocols(&self) -> &[StreamProtocol] {
        self.0.protocols.get().map_or(&[], |protocols| protocols)
    }

    /// Adds this swarm's counters to a registry.
    pub fn register_metrics(&self, registry: &mut Registry) {
        self.0.commons.metrics.register(registry);
    }

    /// Tells the swarm to shut down, without waiting for it.
    pub fn stop(&self) {
        self.0.stopping.send_replace(true);
    }

    /// Gives queued gossip up to a second to arrive, then closes all connections and ports.
    pub async fn shutdown(&self) {
        self.stop();
        let mut peers = self.peers();
        while peers.changed().await.is_ok() {}
    }
}
