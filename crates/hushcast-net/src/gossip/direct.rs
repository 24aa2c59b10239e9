//! Which connections are sent every message directly, outside the mesh.
//!
//! A direct peer is never asked to join a mesh, and never refused. That serves two cases:
//!
//! - the leaves of a hub, of which a full mesh would leave most to hear of messages by chance;
//! - a peer that this node has just left. Some implementations start a graft back-off when a
//!   connection ends, and answer an early graft with a penalty that takes an hour to fade.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use libp2p::PeerId;

use crate::GossipConfig;

pub(super) struct DirectPolicy {
    mesh_low: usize,
    max_direct: usize,
    backoff: Duration,
    /// When dialled peers were last left.
    left: HashMap<PeerId, Instant>,
    /// When an earlier run with the same key may have left them all.
    restarted: Option<Instant>,
}

impl DirectPolicy {
    pub(super) fn new(config: &GossipConfig) -> Self {
        Self {
            mesh_low: config.router.mesh_n_low(),
            max_direct: config.max_direct_peers,
            backoff: config.router.prune_backoff(),
            left: HashMap::new(),
            restarted: config.returning.then(Instant::now),
        }
    }

    /// Decides on a new connection, given how many there are in all and how many are direct.
    pub(super) fn is_direct(&self, peer: PeerId, dialled: bool, all: usize, direct: usize) -> bool {
        let wanted = if dialled {
            let left = self.left.get(&peer).or(self.restarted.as_ref());
            left.is_some_and(|left| left.elapsed() < self.backoff)
        } else {
            all - direct >= self.mesh_low
        };
        wanted && direct < self.max_direct
    }

    pub(super) fn left_dialled(&mut self, peer: PeerId) {
        self.left.retain(|_, left| left.elapsed() < self.backoff);
        self.left.insert(peer, Instant::now());
    }
}
