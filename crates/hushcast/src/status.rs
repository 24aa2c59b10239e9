//! What a home says about itself.

use hushcast_proto::{ChannelStatus, Timestamp};
use serde::{Deserialize, Serialize};

use crate::RlnReport;

/// The state of a home and its node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    /// This home's fingerprint, as its channels' other members see it.
    pub fingerprint: String,
    /// Whether its node is one that others can reach, as under `hushcast up`.
    pub serving: bool,
    /// The id of its node when it serves.
    pub peer_id: String,
    /// Where it is reached when it serves.
    pub addresses: Vec<String>,
    /// Whether it looks for peers that nobody named.
    pub discovering: bool,
    /// While it serves with discovery on: its signed record, from which others can bootstrap.
    pub enr: Option<String>,
    /// The Waku cluster.
    pub cluster: u16,
    /// Its number of shards.
    pub shard_count: u16,
    /// Milliseconds added to this machine's clock, on the word of its hushcast peers.
    pub clock_correction: i64,
    /// While it is catching up: the time up to which it has read.
    pub catching_up: Option<Timestamp>,
    /// What keeps messages from reaching a store, if that is known.
    pub obstacle: Option<String>,
    /// Its RLN group and quota, where RLN is on.
    pub rln: Option<RlnReport>,
    /// The public line of its RLN credential, if it has one.
    pub credential: Option<String>,
    /// The peers that it wants, and those that have come to it.
    pub peers: Vec<PeerStatus>,
    /// Its part in subscription trees.
    pub trees: crate::TreesStatus,
    /// Its channels.
    pub channels: Vec<ChannelStatus>,
    /// The channels whose inviters have yet to answer.
    pub joining: Vec<String>,
}

impl Status {
    /// Whether it has anything to send that RLN would count. Feeds travel on trees alone.
    pub fn uses_waku(&self) -> bool {
        !self.joining.is_empty() || self.channels.iter().any(|channel| channel.kind != crate::Kind::Feed)
    }
}

/// One peer of a home's node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeerStatus {
    /// Its id.
    pub peer_id: String,
    /// Where it is dialled, or says that it listens.
    pub addresses: Vec<String>,
    /// The user or an invite named it, so it is redialled.
    pub named: bool,
    /// It is connected now.
    pub connected: bool,
    /// Its software.
    pub agent: String,
    /// It keeps history.
    pub store: bool,
    /// The shards that it relays.
    pub shards: Vec<u16>,
    /// Why the last dial or query failed.
    pub error: Option<String>,
}
