//! Gossipsub, with the bounds and the recovery that the library leaves to its user.
//!
//! The library routes. Around it:
//!
//! - [`router`] sets its limits so that bursts and large frames get through;
//! - [`behaviour`] presents every connection to it as a peer of its own;
//! - [`deferred`] holds the messages whose verdicts take time;
//! - [`direct`] picks the connections that are served outside the mesh;
//! - [`flow`] counts the bytes queued for each connection and pushes back on their source;
//! - [`meter`] watches the streams, which the library does not expose, on behalf of the flows;
//! - [`cache`] bounds, in bytes, the messages kept for retransmission;
//! - [`wants`] sizes requests for those, so that the answers count against a flow too.

mod behaviour;
mod cache;
mod deferred;
mod direct;
mod flow;
mod meter;
mod router;
mod wants;

use bytes::Bytes;
use libp2p::{
    PeerId,
    gossipsub::{MessageId, TopicHash},
    swarm::ConnectionId,
};

pub(crate) use behaviour::Gossip;
pub(crate) use deferred::Deferred;
pub use deferred::Judgement;
pub(crate) use flow::{Flow, Pressure, Pressures};
pub(crate) use meter::MeteredMuxer;

#[derive(Debug)]
pub(crate) enum Event {
    /// A new message, to be answered with [`Gossip::judge`].
    Message(Incoming),
    /// The topics or the mesh of some connection have changed.
    Changed,
    /// The connection must be closed, for the reason given.
    Unfit(ConnectionId, &'static str),
}

#[derive(Debug)]
pub(crate) struct Incoming {
    pub connection: ConnectionId,
    pub topic: TopicHash,
    pub data: Bytes,
    id: MessageId,
    alias: PeerId,
}

/// What to do with a message that a peer gossiped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Pass it on.
    Forward,
    /// Do not pass it on, but hold nothing against the peer.
    Ignore,
    /// Drop it and lower the peer's score.
    Reject,
}

/// The outcome of publishing. It is an attempt: no peer has confirmed anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Publication {
    /// The number of peers subscribed to the topic.
    pub peers: usize,
    /// The same bytes passed through this node lately, and were not sent again.
    pub duplicate: bool,
}

/// Why a message was not published.
#[derive(Debug, thiserror::Error)]
pub enum PublishError {
    /// The message is over the configured size.
    #[error("the message is too large to gossip")]
    TooLarge,
    /// The swarm has stopped.
    #[error("the node has shut down")]
    Stopped,
}
