//! Neighbours by Kademlia: a few connected peers at every distance, so that greedy routing over the
//! connections ends at the one node nearest to a key. No records are stored.

use std::{
    collections::{BTreeSet, VecDeque},
    convert::Infallible,
    task::{Context, Poll},
    time::Duration,
};

use libp2p::{
    Multiaddr, PeerId, StreamProtocol,
    core::{Endpoint, transport::PortUse},
    kad::{self, store::MemoryStore},
    swarm::{
        ConnectionDenied, ConnectionId, FromSwarm, NetworkBehaviour, THandler, THandlerInEvent, THandlerOutEvent,
        ToSwarm, dial_opts::DialOpts,
    },
};

use crate::{Peers, handle::MAX_ADDRESSES_PER_PEER, peers::dial_options};

const REFRESH: Duration = Duration::from_secs(60);
const QUERY_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_LOOKUPS: usize = 16;
/// Connections that lookups opened and the table has no use for. Nothing else would ever close them.
const MAX_SPARE_CONNECTIONS: usize = 128;

type Inner = kad::Behaviour<MemoryStore>;

pub(crate) struct Kademlia {
    inner: Inner,
    /// The peers in the routing table. All are connected and admitted.
    neighbours: BTreeSet<PeerId>,
    /// The connections that this behaviour asked for, the oldest first.
    dialled: VecDeque<(ConnectionId, PeerId)>,
    redials: Vec<DialOpts>,
}

impl Kademlia {
    pub(crate) fn new(own: PeerId, protocol: StreamProtocol) -> Self {
        let mut config = kad::Config::new(protocol);
        config
            .set_kbucket_inserts(kad::BucketInserts::Manual)
            .set_record_filtering(kad::StoreInserts::FilterBoth)
            .set_query_timeout(QUERY_TIMEOUT)
            .set_periodic_bootstrap_interval(Some(REFRESH));
        let mut inner = Inner::with_config(own, MemoryStore::new(own), config);
        // Left alone, it stays a client until an external address is confirmed.
        inner.set_mode(Some(kad::Mode::Server));
        Self { inner, neighbours: BTreeSet::new(), dialled: VecDeque::new(), redials: Vec::new() }
    }

    pub(crate) fn is_among(&self, protocols: &[StreamProtocol]) -> bool {
        protocols.iter().any(|it| self.inner.protocol_names().contains(it))
    }

    pub(crate) fn look_up(&mut self, key: Vec<u8>) {
        if self.inner.iter_queries().count() < MAX_LOOKUPS {
            self.inner.get_closest_peers(key);
        }
    }

    /// Brings the table in line with the admitted peers. Returns the connections to close.
    pub(crate) fn follow(&mut self, peers: &Peers) -> Vec<ConnectionId> {
        let is_gone = |peer: &PeerId| peers.get(peer).is_none_or(|state| state.link.is_none());
        for peer in self.neighbours.extract_if(.., is_gone) {
            // One try. If it is admitted again, it gets its place back.
            let entry = self.inner.remove_peer(&peer);
            self.redials.extend(entry.map(|entry| dial_options(peer, entry.node.value.into_vec())));
        }
        for (peer, state) in peers {
            if state.link.is_none() || !self.is_among(&state.identity.protocols) || self.neighbours.contains(peer) {
                continue;
            }
            let addresses = state.wanted_at.iter().chain(&state.identity.addresses);
            for address in addresses.take(MAX_ADDRESSES_PER_PEER.into()) {
                if self.inner.add_address(peer, address.clone()) == kad::RoutingUpdate::Success {
                    self.neighbours.insert(*peer);
                }
            }
        }
        let is_wanted = |peer| peers.get(peer).is_some_and(|state| !state.wanted_at.is_empty());
        let spare = self.dialled.iter().filter(|(_, peer)| !self.neighbours.contains(peer) && !is_wanted(peer));
        spare.rev().skip(MAX_SPARE_CONNECTIONS).map(|&(connection, _)| connection).collect()
    }

    fn dial(&mut self, opts: DialOpts) -> ToSwarm<Infallible, THandlerInEvent<Self>> {
        self.dialled.extend(opts.get_peer_id().map(|peer| (opts.connection_id(), peer)));
        ToSwarm::Dial { opts }
    }
}

impl NetworkBehaviour for Kademlia {
    type ConnectionHandler = THandler<Inner>;
    type ToSwarm = Infallible;

    fn handle_established_inbound_connection(
        &mut self,
        connection: ConnectionId,
        peer: PeerId,
        local: &Multiaddr,
        remote: &Multiaddr,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        self.inner.handle_established_inbound_connection(connection, peer, local, remote)
    }

    fn handle_pending_outbound_connection(
        &mut self,
        connection: ConnectionId,
        peer: Option<PeerId>,
        addresses: &[Multiaddr],
        role: Endpoint,
    ) -> Result<Vec<Multiaddr>, ConnectionDenied> {
        self.inner.handle_pending_outbound_connection(connection, peer, addresses, role)
    }

    fn handle_established_outbound_connection(
        &mut self,
        connection: ConnectionId,
        peer: PeerId,
        address: &Multiaddr,
        role: Endpoint,
        port: PortUse,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        self.inner.handle_established_outbound_connection(connection, peer, address, role, port)
    }

    fn on_swarm_event(&mut self, event: FromSwarm) {
        let ended = match event {
            FromSwarm::ConnectionClosed(closed) => Some(closed.connection_id),
            FromSwarm::DialFailure(failure) => Some(failure.connection_id),
            _ => None,
        };
        self.dialled.retain(|&(connection, _)| Some(connection) != ended);
        self.inner.on_swarm_event(event);
    }

    fn on_connection_handler_event(&mut self, peer: PeerId, connection: ConnectionId, event: THandlerOutEvent<Self>) {
        self.inner.on_connection_handler_event(peer, connection, event);
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<ToSwarm<Infallible, THandlerInEvent<Self>>> {
        if let Some(redial) = self.redials.pop() {
            return Poll::Ready(self.dial(redial));
        }
        loop {
            match std::task::ready!(self.inner.poll(cx)) {
                // Two nodes that dial each other from their listening ports would share one broken connection.
                ToSwarm::Dial { opts } => {
                    let fresh = opts.get_peer_id().map(|peer| DialOpts::peer_id(peer).allocate_new_port().build());
                    return Poll::Ready(self.dial(fresh.unwrap_or(opts)));
                }
                ToSwarm::NotifyHandler { peer_id, handler, event } => {
                    return Poll::Ready(ToSwarm::NotifyHandler { peer_id, handler, event });
                }
                // A lookup is made for the connections that it leaves behind.
                _ => {}
            }
        }
    }
}

/// A swarm without Kademlia has no handler for it.
pub(crate) type Optional = libp2p::swarm::behaviour::toggle::Toggle<Kademlia>;
