//! Who is connected, who should be, and when to dial again.

use std::{
    collections::{BTreeMap, HashMap},
    error::Error,
    sync::Arc,
    time::Duration,
};

use libp2p::{
    Multiaddr, PeerId, StreamProtocol, TransportError,
    multiaddr::Protocol,
    swarm::{
        ConnectionId, DialError,
        dial_opts::{DialOpts, PeerCondition},
    },
};
use tokio::time::Instant;

use crate::{Link, gossip::Gossip};

const FIRST_REDIAL: Duration = Duration::from_millis(20);
const LONGEST_REDIAL: Duration = Duration::from_secs(3);
/// A connection that lasted this long was a success, and resets the back-off.
const STABLE_AFTER: Duration = Duration::from_secs(1);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);

/// Every peer that is wanted or connected.
pub type Peers = BTreeMap<PeerId, PeerState>;
/// The peers to stay connected to, with their addresses.
pub(crate) type WantedPeers = BTreeMap<PeerId, Vec<Multiaddr>>;

/// What is known of a peer at one moment.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct PeerState {
    /// The addresses at which it is dialled. Empty unless it is wanted.
    pub wanted_at: Vec<Multiaddr>,
    /// Its newest connection that has been identified and admitted.
    pub link: Option<Link>,
    /// What it said of itself on that connection.
    pub identity: Arc<Identity>,
    /// The gossip topics it subscribes to.
    pub topics: Vec<String>,
    /// The topics on which this node forwards to it.
    pub mesh: Vec<String>,
    /// Why the last attempt to connect failed, or why this node hung up. Kept for wanted peers.
    pub last_error: Option<String>,
}

/// What a peer says of itself.
#[derive(Debug, Default, PartialEq)]
pub struct Identity {
    /// The name and version of its software.
    pub agent: String,
    /// The protocols it serves.
    pub protocols: Vec<StreamProtocol>,
    /// The addresses it listens on.
    pub addresses: Vec<Multiaddr>,
}

struct Wanted {
    addresses: Vec<Multiaddr>,
    next_dial: Option<Instant>,
    backoff: Duration,
    last_error: Option<String>,
}

struct Connection {
    link: Link,
    opened: Instant,
    dialled: bool,
    identity: Option<Arc<Identity>>,
    admitted: bool,
}

impl Connection {
    fn is_ready(&self) -> bool {
        self.admitted && self.identity.is_some() && self.link.refusal().is_none()
    }
}

#[derive(Default)]
pub(crate) struct PeerTable {
    wanted: HashMap<PeerId, Wanted>,
    connections: HashMap<ConnectionId, Connection>,
    next_dial: Option<Instant>,
}

impl PeerTable {
    /// Replaces the wanted peers, and returns the connections of those that no longer are.
    /// New peers and new addresses are due to be dialled at once.
    pub(crate) fn want(&mut self, peers: &WantedPeers) -> Vec<ConnectionId> {
        let is_dropped = |peer| self.wanted.contains_key(&peer) && !peers.contains_key(&peer);
        let dropped = self.links().filter(|link| is_dropped(link.peer()));
        let dropped = dropped.map(Link::connection).collect();
        self.wanted.retain(|peer, _| peers.contains_key(peer));
        for (peer, addresses) in peers {
            if self.wanted.get(peer).is_none_or(|known| known.addresses != *addresses) {
                self.next_dial = Some(Instant::now());
                let wanted = Wanted {
                    addresses: addresses.clone(),
                    next_dial: self.next_dial,
                    backoff: FIRST_REDIAL,
                    last_error: None,
                };
                self.wanted.insert(*peer, wanted);
            }
        }
        dropped
    }

    pub(crate) fn next_dial(&self) -> Option<Instant> {
        self.next_dial
    }

    pub(crate) fn take_due_dials(&mut self) -> Vec<(PeerId, DialOpts)> {
        let now = Instant::now();
        let mut dials = Vec::new();
        for (&peer, wanted) in &mut self.wanted {
            let due = wanted.next_dial.take_if(|at| *at <= now).is_some();
            if due && !self.connections.values().any(|open| open.link.peer() == peer) {
                dials.push((peer, dial_options(peer, wanted.addresses.clone())));
            }
        }
        self.next_dial = self.wanted.values().filter_map(|wanted| wanted.next_dial).min();
        dials
    }

    pub(crate) fn dial_failed(&mut self, peer: PeerId, error: &DialError) {
        self.retry(peer, Some(describe(error)));
    }

    pub(crate) fn opened(&mut self, link: Link, dialled: bool) {
        let connection = Connection { link, opened: Instant::now(), dialled, identity: None, admitted: false };
        self.connections.insert(connection.link.connection(), connection);
    }

    /// A connection that this node dialled to no purpose, because two dials overlapped.
    ///
    /// Only the dialler ever closes one, as it alone knows that it has not restarted. When both
    /// ends dial at once, the higher id gives way.
    pub(crate) fn redundant(&self, own: PeerId, peer: PeerId) -> Option<ConnectionId> {
        let to_peer = self.connections.values().filter(|open| open.link.peer() == peer);
        let (dialled, accepted): (Vec<_>, Vec<_>) = to_peer.partition(|open| open.dialled);
        let newest = dialled.iter().max_by_key(|open| open.link.session())?;
        let is_recent = |open: &Connection| open.opened.elapsed() < STABLE_AFTER;
        let crossed = own > peer && is_recent(newest) && accepted.into_iter().any(is_recent);
        (dialled.len() > 1 || crossed).then(|| newest.link.connection())
    }

    pub(crate) fn identified(&mut self, id: ConnectionId, identity: Identity) {
        self.update(id, |connection| connection.identity = Some(Arc::new(identity)));
    }

    pub(crate) fn admitted(&mut self, id: ConnectionId) {
        self.update(id, |connection| connection.admitted = true);
    }

    /// Forgets a connection. `reason` is why this node closed it, if it did.
    pub(crate) fn closed(&mut self, id: ConnectionId, reason: Option<&str>) {
        let Some(connection) = self.connections.remove(&id) else {
            return;
        };
        let peer = connection.link.peer();
        if self.links().any(|other| other.peer() == peer) {
            return;
        }
        if connection.is_ready()
            && connection.opened.elapsed() >= STABLE_AFTER
            && let Some(wanted) = self.wanted.get_mut(&peer)
        {
            wanted.backoff = FIRST_REDIAL;
        }
        let cut_short = (!connection.is_ready()).then_some("it hung up during the handshake");
        self.retry(peer, connection.link.refusal().or(reason).or(cut_short).map(str::to_owned));
    }

    pub(crate) fn link(&self, id: ConnectionId) -> Option<&Link> {
        Some(&self.connections.get(&id)?.link)
    }

    pub(crate) fn links(&self) -> impl Iterator<Item = &Link> {
        self.connections.values().map(|connection| &connection.link)
    }

    pub(crate) fn refuse_overdue_handshakes(&self) {
        for connection in self.connections.values() {
            if !connection.is_ready() && connection.opened.elapsed() > HANDSHAKE_TIMEOUT {
                connection.link.refuse("it did not finish the handshake in time".to_owned());
            }
        }
    }

    pub(crate) fn snapshot(&self, gossip: &Gossip) -> Peers {
        let mut peers = Peers::new();
        for (&peer, wanted) in &self.wanted {
            let state = peers.entry(peer).or_default();
            state.wanted_at.clone_from(&wanted.addresses);
            state.last_error.clone_from(&wanted.last_error);
        }
        for (&id, connection) in self.connections.iter().filter(|(_, open)| open.is_ready()) {
            let state = peers.entry(connection.link.peer()).or_default();
            if state.link.as_ref().is_none_or(|link| link.session() < connection.link.session()) {
                state.link = Some(connection.link.clone());
                state.identity = connection.identity.clone().unwrap_or_default();
                state.last_error = None;
            }
            // A peer with two connections may gossip on either.
            let (topics, mesh) = gossip.topics(id);
            if (topics.len(), mesh.len()) > (state.topics.len(), state.mesh.len()) {
                (state.topics, state.mesh) = (topics, mesh);
            }
        }
        peers
    }

    fn update(&mut self, id: ConnectionId, change: impl FnOnce(&mut Connection)) {
        let Some(connection) = self.connections.get_mut(&id) else {
            return;
        };
        change(connection);
        if connection.is_ready()
            && let Some(wanted) = self.wanted.get_mut(&connection.link.peer())
        {
            wanted.last_error = None;
        }
    }

    fn retry(&mut self, peer: PeerId, error: Option<String>) {
        let Some(wanted) = self.wanted.get_mut(&peer) else {
            return;
        };
        let at = Instant::now() + wanted.backoff;
        wanted.next_dial = Some(at);
        wanted.backoff = LONGEST_REDIAL.min(wanted.backoff * 2);
        wanted.last_error = error;
        self.next_dial = Some(self.next_dial.map_or(at, |next| next.min(at)));
    }
}

pub(crate) fn dial_options(peer: PeerId, addresses: Vec<Multiaddr>) -> DialOpts {
    // From the listening port, a redial would collide with the last connection.
    DialOpts::peer_id(peer).condition(PeerCondition::Always).addresses(addresses).allocate_new_port().build()
}

/// Puts a failed dial into words for a user.
pub(crate) fn describe(error: &DialError) -> String {
    match error {
        DialError::WrongPeerId { obtained, address } => {
            format!("another node, {obtained}, answers at {}", without_peer(address))
        }
        DialError::Transport(attempts) => {
            let describe_attempt = |(address, error): &(_, _)| {
                let cause = match error {
                    TransportError::Other(error) => root_cause(error),
                    TransportError::MultiaddrNotSupported(_) => "not a TCP or WebSocket address".to_owned(),
                };
                format!("cannot reach {}: {cause}", without_peer(address))
            };
            attempts.iter().map(describe_attempt).collect::<Vec<_>>().join("; ")
        }
        other => root_cause(other),
    }
}

fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    // The DNS transport lists its attempts under a heading, even when there was only one.
    let text = error.to_string();
    text.lines().last().unwrap_or_default().trim_start_matches([' ', '-']).to_owned()
}

fn without_peer(address: &Multiaddr) -> Multiaddr {
    address.iter().filter(|part| !matches!(part, Protocol::P2p(_))).collect()
}
