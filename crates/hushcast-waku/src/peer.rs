//! Peers as a Waku node sees them.

use hushcast_net::{Link, Net, PeerState, Peers};
use tokio::sync::watch;

use crate::{Multiaddr, PeerId, filter, lightpush, printable, sharding::shard_of, store};

/// A peer that is wanted, connected or both.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Peer {
    /// Its id.
    pub id: PeerId,
    /// With `/p2p/…`: where it is dialled if it is wanted, or else where it says it listens.
    pub addresses: Vec<Multiaddr>,
    /// Whether this node dials it whenever it is not connected.
    pub wanted: bool,
    /// Whether it has identified itself and is in this node's cluster.
    pub connected: bool,
    /// Changes with every reconnect, after which messages may have been missed. Zero while it is
    /// not connected.
    pub session: u64,
    /// The name and version of its software.
    pub agent: String,
    /// Whether it serves store queries.
    pub store: bool,
    /// Whether it serves lightpush, in either version.
    pub lightpush: bool,
    /// Whether it serves filter.
    pub filter: bool,
    /// Whether it tells the time, as only hushcast nodes do.
    pub clock: bool,
    /// The shards on which publishing reaches it. They may be heard just after it has connected.
    pub shards: Vec<u16>,
    /// The pubsub topics that it relays beside this cluster's shards.
    pub named_topics: Vec<String>,
    /// The shards on which this node forwards other peers' messages to it.
    pub mesh: Vec<u16>,
    /// Why the last dial or handshake failed, or why this node hung up, in words for a user.
    pub last_error: Option<String>,
}

impl Peer {
    fn new(cluster: u16, id: PeerId, state: &PeerState) -> Self {
        let shards = |topics: &[String]| {
            let mut shards: Vec<_> = topics.iter().filter_map(|topic| shard_of(cluster, topic)).collect();
            shards.sort_unstable();
            shards
        };
        let wanted = !state.wanted_at.is_empty();
        let addresses = if wanted { &state.wanted_at } else { &state.identity.addresses };
        Self {
            id,
            addresses: addresses.iter().filter_map(|at| at.clone().with_p2p(id).ok()).collect(),
            wanted,
            connected: state.link.is_some(),
            session: state.link.as_ref().map_or(0, Link::session),
            agent: printable(&state.identity.agent),
            store: state.identity.protocols.contains(&store::PROTOCOL),
            lightpush: [lightpush::PROTOCOL, lightpush::legacy::PROTOCOL]
                .iter()
                .any(|it| state.identity.protocols.contains(it)),
            filter: state.identity.protocols.contains(&filter::SUBSCRIBE_PROTOCOL),
            clock: state.identity.protocols.contains(&crate::clock::PROTOCOL),
            shards: shards(&state.topics),
            named_topics: state.topics.iter().filter(|topic| shard_of(cluster, topic).is_none()).cloned().collect(),
            mesh: shards(&state.mesh),
            last_error: state.last_error.clone(),
        }
    }
}

/// Follows the swarm's peers until it stops.
pub(crate) fn watch(net: &Net, cluster: u16) -> watch::Receiver<Vec<Peer>> {
    let translate =
        move |peers: &Peers| -> Vec<Peer> { peers.iter().map(|(&id, state)| Peer::new(cluster, id, state)).collect() };
    let mut source = net.peers();
    let (sender, receiver) = watch::channel(translate(&source.borrow_and_update()));
    tokio::spawn(async move {
        while source.changed().await.is_ok() {
            let peers = translate(&source.borrow_and_update());
            if *sender.borrow() != peers {
                sender.send_replace(peers);
            }
        }
    });
    receiver
}
