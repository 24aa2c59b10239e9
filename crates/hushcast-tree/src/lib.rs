//! Signed streams on subscription trees.
//!
//! A stream is named by its writer's public key. Subscriptions are routed toward the hash of that
//! key, and their paths form a tree that is rooted at the nearest node. A packet that enters the tree
//! anywhere reaches all of it, and every node on the way keeps the last 32.
//!
//! [`Forest`] is the whole protocol, without sockets or clocks. [`Trees`] runs one over a
//! [`hushcast_net`] swarm.

mod cache;
mod forest;
mod message;
mod packet;
mod place;
mod sender;
mod status;
mod task;

use std::num::NonZeroU32;

pub use cache::{Cache, EncryptedFile, InMemory};
pub use forest::{Event, Forest, Full, Output, Role};
pub use message::{Message, Rejection};
pub use packet::{MAX_BODY, Packet, PacketError, PacketId, StreamKey, Writer};
pub use place::{Distance, Place};
pub use status::{Counters, Standing, Status, TreeStatus};
pub use task::{Config, PROTOCOL, Trees};

/// The streams that a node carries at most.
pub const STREAMS: usize = 4096;
/// How many of those only the node itself can open.
pub const OWN_STREAMS: usize = 256;
/// The packets that a node keeps of each stream.
pub const CACHED_PACKETS: usize = 32;
/// The size of a full packet, and of its record in the cache.
pub const PACKET_BYTES: usize = 1024;
/// The packets a second that a node sends at most, unless it is told otherwise.
pub const DEFAULT_RATE: NonZeroU32 = NonZeroU32::new(2000).expect("not zero");
