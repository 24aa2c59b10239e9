//! What a node says about its trees.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Place, StreamKey};

/// A node's streams and counters. `N` is what names a neighbour.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status<N = Place> {
    /// The neighbours that route subscriptions.
    pub routers: usize,
    /// What has been sent, and what was dropped.
    pub counters: Counters,
    /// Its place in each tree.
    pub trees: Vec<TreeStatus<N>>,
}

/// A node's place in one tree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TreeStatus<N = Place> {
    /// The stream.
    pub key: StreamKey,
    /// What the node is to it.
    pub standing: Standing,
    /// Its parent.
    pub parent: Option<N>,
    /// Hops to the root, while it is subscribed.
    pub depth: Option<u8>,
    /// How many neighbours depend on it.
    pub dependants: usize,
    /// How many packets it holds.
    pub cached: usize,
    /// The highest number among them.
    pub newest: u64,
    /// The node reads or writes the stream itself.
    pub own: bool,
}

/// What a node is to a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    /// It is the nearest to the key.
    Root,
    /// It has a parent and dependants.
    Branch,
    /// It has a parent only.
    Leaf,
    /// It is looking for a parent.
    Subscribing,
    /// Nobody listens. It keeps the packets until it needs the room.
    Dormant,
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Root => "root",
            Self::Branch => "branch",
            Self::Leaf => "leaf",
            Self::Subscribing => "subscribing",
            Self::Dormant => "dormant",
        })
    }
}

/// Counts since the node started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    /// Packets that the limiter sent.
    pub sent: u64,
    /// New, valid packets from neighbours.
    pub received: u64,
    /// Packets with a wrong signature.
    pub forged: u64,
    /// Packets that were in the cache already, or older than all of it.
    pub replayed: u64,
    /// Packets and frames over their limits.
    pub oversized: u64,
    /// Packets numbered impossibly far ahead.
    pub far_future: u64,
    /// Packets from a neighbour that is neither parent nor dependant.
    pub unsolicited: u64,
    /// Frames that made no sense.
    pub malformed: u64,
    /// Requests beyond a neighbour's rate.
    pub flooded: u64,
    /// Requests for which there was no room.
    pub refused: u64,
    /// Records that the cache could not give back.
    pub damaged: u64,
}

impl Counters {
    /// Each kind of thing that was dropped, with its count.
    pub fn dropped(&self) -> [(&'static str, u64); 9] {
        [
            ("forged", self.forged),
            ("replayed", self.replayed),
            ("oversized", self.oversized),
            ("far_future", self.far_future),
            ("unsolicited", self.unsolicited),
            ("malformed", self.malformed),
            ("flooded", self.flooded),
            ("refused", self.refused),
            ("damaged", self.damaged),
        ]
    }
}
