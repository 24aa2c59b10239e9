//! How to open a home.

use std::num::NonZeroU32;
use std::time::Duration;

use hushcast_waku::{Certificate, Limits, Multiaddr, NodeKey, Retention, StoreUrl, SyncConfig};

use crate::{Discovery, RlnOptions};

/// hushcast's own cluster: "HS" in ASCII.
pub const DEFAULT_CLUSTER: u16 = 18515;
/// As on the public Waku networks.
pub const DEFAULT_SHARD_COUNT: u16 = 8;
/// A relay volunteers for the named topics of as many buckets as a channel has by default.
pub const DEFAULT_VOLUNTEERED: u32 = 16;

/// How to open a home. The home remembers the network and peers given here.
///
/// If another process already runs the home's node, that node stays as it is, unless `serve` is set.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Fail if there is no home yet, rather than make one.
    pub must_exist: bool,
    /// The Waku cluster.
    pub cluster: Option<u16>,
    /// Its number of shards.
    pub shard_count: Option<u16>,
    /// Nodes to stay connected to, each ending in `/p2p/` and its id.
    pub peers: Vec<Multiaddr>,
    /// How to find more peers. `None` leaves that as it is, which at first is off.
    pub discovery: Option<Discovery>,
    /// Rate limits by RLN.
    pub rln: RlnOptions,
    /// Be a node that others can reach, as `hushcast up` is. Without it, the node only dials out.
    pub serve: Option<Serve>,
    /// Relay and store nothing, and listen nowhere: receive by filter and publish by lightpush. Of
    /// `serve`, only that it is set counts. The home stays light until it serves without this.
    ///
    /// Service nodes learn which topics a light node wants, and so can match the members of a channel.
    pub light: bool,
    /// The most packets a second that the node sends on subscription trees. By default 2,000.
    pub tree_rate: Option<NonZeroU32>,
}

/// What a reachable node offers.
#[derive(Clone, Debug)]
pub struct Serve {
    /// Where to listen: TCP, followed by `/ws` or `/wss` for WebSocket. Port 0 picks a free one.
    pub bind: Vec<Multiaddr>,
    /// What `/wss` listeners present.
    pub certificate: Option<Certificate>,
    /// What peers may ask of the node.
    pub limits: Limits,
    /// Addresses to give out in place of the bound ones.
    pub announce: Vec<Multiaddr>,
    /// The shards to relay. None means all.
    pub shards: Vec<u16>,
    /// For how many buckets, from 0 up, to relay the topics of the `named` carrier.
    pub volunteer: u32,
    /// The node's key, in place of the one that the home keeps.
    pub key: Option<NodeKey>,
    /// Keep envelopes for others, within all these limits; or with `None` keep none.
    pub store: Option<Vec<Retention>>,
    /// Keep them in this PostgreSQL database, not in the home. Needs the `postgres` feature.
    pub store_url: Option<StoreUrl>,
    /// Exchange missed envelopes with the connected stores that do so too.
    pub store_sync: Option<SyncConfig>,
    /// Carry anyone's streams on subscription trees, and find the other nodes that do. Needs the `trees` feature.
    pub trees: bool,
}

impl Serve {
    /// Relay and store on one address, with 7 days and 2 GB of history.
    pub fn on(address: Multiaddr) -> Self {
        let retention = vec![Retention::Time(Duration::from_secs(7 * 24 * 3600)), Retention::Size(2 << 30)];
        Self {
            bind: vec![address],
            certificate: None,
            limits: Limits::default(),
            announce: Vec::new(),
            shards: Vec::new(),
            volunteer: DEFAULT_VOLUNTEERED,
            key: None,
            store: Some(retention),
            store_url: None,
            store_sync: None,
            trees: false,
        }
    }
}
