//! What neighbours say to each other.

use serde::{Deserialize, Serialize};

use crate::{Distance, Packet, PacketId, Place, StreamKey};

/// Why a request failed. Each ends that request for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rejection {
    /// A node on the way is still subscribing, or has had too many requests. Back off and try again.
    Busy,
    /// The node has no room for the stream. Go round it.
    Full,
    /// The hop limit is spent, or the request leads away from the key. Go round it.
    NoRoute,
}

/// One frame between neighbours. `request` ties an answer to its question, and `have` lists the
/// packets in the sender's cache.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields are described with their variants")]
pub enum Message {
    /// Take me as a dependant. `nearest` is the least distance to the key that the request has been at.
    Subscribe { key: StreamKey, request: u32, nearest: Distance, hops: u8, have: Vec<PacketId> },
    /// You are my dependant, in the tree whose root is `root` from the key and `depth` hops from me.
    Accepted { key: StreamKey, request: u32, root: Distance, depth: u8, have: Vec<PacketId> },
    /// The request has failed.
    Rejected { key: StreamKey, request: u32, why: Rejection },
    /// A request that has found no nearer neighbour, and goes on through farther ones. It began at
    /// the first node of `trail`.
    Search { key: StreamKey, request: u32, nearest: Distance, trail: Vec<Place> },
    /// Its answer, on the way back: whether there is a `nearer` node, and whether one has `kept` packets.
    Searched { key: StreamKey, request: u32, trail: Vec<Place>, nearer: bool, kept: bool },
    /// To all dependants: we are subscribing again, so let that request through.
    SubscribeRestarted { key: StreamKey },
    /// To all dependants: that is over, and this is our place now.
    Resubscribed { key: StreamKey, root: Distance, depth: u8 },
    /// I am no longer your dependant.
    Unsubscribe { key: StreamKey },
    /// Stream data. A poster asks for a `receipt`.
    Packet { packet: Packet, receipt: bool },
    /// The receipt: this packet is in my cache.
    Kept { key: StreamKey, id: PacketId },
    /// These packets have crossed my side of the tree, and need no longer hold up their poster.
    Passed { key: StreamKey, ids: Vec<PacketId> },
    /// To a dependant: you have had the tree's recent packets.
    Current { key: StreamKey },
}

impl Message {
    /// The stream that it is about.
    pub fn key(&self) -> StreamKey {
        match self {
            Self::Packet { packet, .. } => packet.key,
            Self::Subscribe { key, .. }
            | Self::Accepted { key, .. }
            | Self::Rejected { key, .. }
            | Self::Search { key, .. }
            | Self::Searched { key, .. }
            | Self::SubscribeRestarted { key }
            | Self::Resubscribed { key, .. }
            | Self::Unsubscribe { key }
            | Self::Kept { key, .. }
            | Self::Passed { key, .. }
            | Self::Current { key } => *key,
        }
    }

    /// Its bytes on the wire.
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("every sequence knows its length")
    }

    /// The reverse of [`encode`](Self::encode).
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}
