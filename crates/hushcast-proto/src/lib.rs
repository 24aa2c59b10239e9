//! The hushcast protocol as a synchronous [`Engine`].
//!
//! It has no sockets, disk, clock or global randomness. The caller lends it all four through a
//! [`Context`] and carries out the [`Actions`] that it returns, so that one seeded simulator runs the
//! very rules that production does. Most programs want the `hushcast` crate instead.
//!
//! The cryptography has not been audited.

mod block;
mod carrier;
mod codec;
mod context;
mod conversation;
mod engine;
pub mod envelope;
mod error;
mod identity;
mod ids;
mod invite;
pub mod limits;
mod message;
pub mod noise;
mod ranges;
mod ratchet;
mod rows;
mod secret;
mod storage;
pub mod topic;
mod tradeoff;
#[cfg(test)]
mod vectors;
mod window;

pub use carrier::{History, Network, Outcome, Publish, Reach, Ticket};
pub use context::{Context, Now, Timestamp};
pub use conversation::{Change, ChannelStatus, Expect, Expectation, Kind, MemberStatus, Progress, Receipt, Role};
pub use engine::{
    Actions, CLOCK_SKEW, Engine, Interest, InviteOptions, InviteStatus, JoinOptions, JoinState, NewChannel, Source,
};
pub use error::{Error, Refusal};
pub use invite::{Invite, InviteError, InviteId, Rendezvous};
pub use message::{Content, Event, Message, MessageId, Severity};
pub use secret::{ExchangeKey, Secret};
pub use storage::{StateRow, Storage, StorageError};
pub use topic::{Rotation, Topic, TopicCarrier, TopicSettings, Window};
pub use tradeoff::{Population, Tradeoff};
