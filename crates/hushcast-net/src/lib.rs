//! One libp2p swarm behind a cloneable handle.
//!
//! The swarm speaks TCP, WebSocket, DNS, Noise, yamux, mplex, identify, ping and gossipsub, and keeps
//! the peers it is told to want connected. Every other protocol is an async function over a
//! [`Stream`]: served through a [`Service`], and called through the [`Link`] to a peer. With the
//! `kad` feature, it can also find neighbours through Kademlia.
//!
//! The swarm's task never waits for a consumer. Where gossip arrives faster than it can be passed
//! on, the stream it arrives on is briefly left unread, so queues stay bounded in bytes.

mod accepted;
mod addresses;
mod builder;
mod config;
mod cork;
mod driver;
mod files;
mod frame;
mod gossip;
mod handle;
#[cfg(feature = "kad")]
mod kademlia;
mod key;
mod limits;
mod link;
mod listen;
mod lobby;
mod metrics;
mod peers;
mod service;
mod streams;
mod tls;
mod transport;

pub use builder::{Builder, StartError};
pub use config::{Config, GossipConfig};
pub use files::FileShare;
pub use frame::{read_frame, write_frame};
pub use gossip::{Judgement, Publication, PublishError, Verdict};
pub use handle::{AddressError, Net};
pub use key::{InvalidKey, NodeKey};
pub use libp2p::{Multiaddr, PeerId, Stream, StreamProtocol, gossipsub, multiaddr};
pub use limits::{Limits, Quota};
pub use link::{Link, StreamError};
pub use lobby::{Lobby, Seat};
pub use peers::{Identity, PeerState, Peers};
pub use prometheus_client;
pub use service::Service;
pub use tls::{Certificate, CertificateError};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks state that every update leaves consistent, so that poisoning means nothing.
#[doc(hidden)]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
