//! Measuring what the network really offers: who can be reached, whose clock is off, which shards are
//! carried, and how far back each store goes. No store says what it keeps, so it is found out by asking.

mod clock;
mod stores;

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use hushcast_proto::Timestamp;
use hushcast_waku::{Node, Peer, PeerId, StorePage, StoreQuery};
use serde::{Deserialize, Serialize};

pub use self::stores::{Pruning, StoreReport};

const QUERY_TIMEOUT: Duration = Duration::from_secs(5);

/// What [`Home::diagnose`](crate::Home::diagnose) found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Diagnosis {
    /// The time of the examination, on the corrected clock.
    pub time: Timestamp,
    /// How many milliseconds each named hushcast peer's clock is ahead of this machine's.
    pub clocks: Vec<(String, i64)>,
    /// The shards that neither this node nor any connected peer relays.
    pub uncarried_shards: Vec<u16>,
    /// The shards on which this node is in no peer's mesh, and so hears only through stores.
    pub unmeshed_shards: Vec<u16>,
    /// Each store within reach, this node's own included.
    pub stores: Vec<StoreReport>,
}

/// What the home's thread knows, for an examination that runs apart from it.
pub(crate) struct Examination {
    pub(crate) node: Node,
    pub(crate) peers: Vec<Peer>,
    pub(crate) shard_count: u16,
    /// The shards that this node relays for others.
    pub(crate) served_shards: Vec<u16>,
    /// The stores to examine, and the earliest timestamp that this home has ever seen in each.
    pub(crate) stores: BTreeMap<PeerId, Option<Timestamp>>,
    pub(crate) correction: i64,
    pub(crate) light: bool,
}

impl Examination {
    pub(crate) async fn run(self) -> Diagnosis {
        let connected = || self.peers.iter().filter(|peer| peer.connected);
        let lacking = |has: &dyn Fn(u16) -> bool| (0..self.shard_count).filter(|&shard| !has(shard)).collect();
        let uncarried_shards = lacking(&|shard| {
            self.served_shards.contains(&shard) || connected().any(|peer| peer.shards.contains(&shard))
        });
        // A hushcast relay forwards to all its leaves, in the mesh or not.
        let sends_all = |peer: &Peer| if self.light { peer.filter } else { peer.clock };
        let hears = |peer: &Peer, shard| peer.mesh.contains(&shard) || sends_all(peer) && peer.shards.contains(&shard);
        let unmeshed_shards =
            lacking(&|shard| !connected().any(|peer| peer.wanted) || connected().any(|peer| hears(peer, shard)));

        let clocks = join_all(connected().filter(|peer| peer.wanted && peer.clock).map(|peer| self.clock_of(peer.id)));
        let (clocks, stores) = tokio::join!(clocks, self.examine_stores());
        Diagnosis {
            time: self.now(),
            clocks: clocks.into_iter().flatten().collect(),
            uncarried_shards,
            unmeshed_shards,
            stores,
        }
    }

    fn now(&self) -> Timestamp {
        crate::carrier::system_time().saturating_add(self.correction)
    }

    async fn query(&self, store: PeerId, query: StoreQuery) -> Result<StorePage, String> {
        crate::carrier::query(&self.node, store, query, QUERY_TIMEOUT).await
    }
}
