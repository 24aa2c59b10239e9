//! The hushcast protocol as a synchronous [`Engine`].
//!
//! It has no sockets, disk, clock or global randomness. The caller lends it all four through a
//! [`Context`] and carries out the [`Actions`] that it returns, so that one seeded simulator runs the
//! very rules that production does. Most programs want the `hushcast` crate instead.
//!
//! The cryptography has not been audited.

mod alert;
mod block;
mod budget;
mod carrier;
mod codec;
mod context;
mod conversation;
mod engine;
pub mod envelope;
mod error;
mod feed;
mod identity;
mod ids;
mod inbox;
mod invite;
pub mod limits;
mod message;
pub mod noise;
mod notes;
mod plain;
mod public;
mod ranges;
mod ratchet;
mod rows;
mod schema;
mod secret;
mod storage;
mod stream;
pub mod topic;
mod tradeoff;
#[cfg(test)]
mod vectors;
mod window;

pub use alert::{Alert, Firing};
pub use budget::{Quota, QuotaStatus};
pub use carrier::{Destination, History, Network, Outcome, Publish, Reach, Ticket};
pub use context::{Context, Now, Timestamp};
pub use conversation::{Change, ChannelStatus, Expect, Expectation, Kind, MemberStatus, Progress, Receipt, Role};
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub use engine::forge;
pub use engine::{
    Actions, CLOCK_SKEW, Engine, Interest, InviteOptions, InviteStatus, JoinOptions, JoinState, NewChannel, Once,
    Source,
};
pub use error::{Error, Refusal};
pub use feed::{FeedStatus, Followed};
pub use invite::{Invite, InviteError, InviteId, Rendezvous, RlnTerms};
pub use message::{Content, Event, Message, MessageId, Severity};
pub use plain::{NewTopic, PlainTopic, SenderKey};
pub use schema::Schema;
pub use secret::{ExchangeKey, Secret};
pub use storage::{Note, StateRow, Storage, StorageError};
pub use stream::{CACHED_PACKETS, PACKET_BODY, POST_WINDOW, Post, StreamKey, StreamNews, Streams};
pub use topic::{Rotation, Topic, TopicCarrier, TopicSettings, Window};
pub use tradeoff::{Population, Tradeoff};
