//! What a home says about its subscription trees.

use hushcast_proto::StreamKey;
use serde::{Deserialize, Serialize};

/// A node's part in subscription trees.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TreesStatus {
    /// It carries others' streams, as under `hushcast up --trees`.
    pub carrying: bool,
    /// Its neighbours that do.
    pub neighbours: usize,
    /// Packets that it has sent since it started.
    pub sent: u64,
    /// New packets that it has received.
    pub received: u64,
    /// Each kind of bad input, and how much of it was dropped.
    pub dropped: Vec<(String, u64)>,
    /// Its place in each tree, those of its own channels first.
    pub places: Vec<TreePlace>,
}

/// A node's place in one tree.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TreePlace {
    /// The stream.
    pub stream: StreamKey,
    /// The channel of this home's that uses it, if any.
    pub channel: Option<String>,
    /// `root`, `branch`, `leaf`, `subscribing`, or `dormant` if it only keeps the packets.
    pub standing: String,
    /// The id of its parent.
    pub parent: Option<String>,
    /// Hops to the root.
    pub depth: Option<u8>,
    /// How many neighbours depend on it.
    pub dependants: usize,
    /// How many packets it holds.
    pub cached: usize,
    /// The highest number among them.
    pub newest: u64,
}
