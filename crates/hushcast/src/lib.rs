//! Private, ordered, exactly-once messages over the [Waku](https://waku.org) peer-to-peer network.
//!
//! A [`Home`] holds an identity, its channels, and their outboxes and inboxes. Opening one starts a
//! Waku node for it, or attaches to the process that already runs one. It needs a tokio runtime.
//!
//! ```
#![doc = include_str!("../examples/hello.rs")]
//! ```
//!
//! No call times out by itself: wrap it in [`tokio::time::timeout`]. Dropping a call's future never
//! harms the home, but a change that it asked for may still be made.
//!
//! The cryptography has not been audited.

mod access;
mod attach;
mod backup;
mod browse;
mod carrier;
mod crowd;
mod db;
mod directory;
mod discovery;
mod doctor;
mod error;
mod home;
mod host;
mod listen;
mod options;
mod request;
mod rln;
mod socket;
mod status;
mod trees;

pub use access::{Grant, Grants, Scope, Token};
pub use backup::{Withdrawn, restore};
pub use browse::{Bookmark, Start};
pub use carrier::system_time;
pub use crowd::Crowd;
pub use discovery::Discovery;
pub use doctor::{Diagnosis, Pruning, StoreReport};
pub use error::{Error, ErrorKind};
pub use home::Home;
pub use hushcast_proto::{
    Alert, Change, ChannelStatus, Content, Error as ChannelError, Event, Expect, Expectation, FeedStatus, Firing,
    Followed, Invite, InviteError, InviteId, InviteOptions, InviteStatus, JoinOptions, Kind, MemberStatus, Message,
    MessageId, NewChannel, NewTopic, Once, PlainTopic, Population, Progress, QuotaStatus, Receipt, Refusal, Role,
    Rotation, Schema, Secret, SenderKey, Severity, StreamKey, Timestamp, TopicCarrier, TopicSettings, Tradeoff, Window,
    limits, noise,
};
pub use hushcast_waku::{
    Bootstrap, Certificate, Contract, Credential, KeystoreError, Limits, Multiaddr, NodeKey, PeerId, Preset,
    Registration, Retention, RpcUrl, StoreUrl, SyncConfig,
};
pub use listen::{Delivery, Listener};
pub use options::{DEFAULT_CLUSTER, DEFAULT_SHARD_COUNT, DEFAULT_VOLUNTEERED, Options, Serve};
pub use request::Stage;
pub use rln::{RlnOptions, RlnReport};
pub use status::{PeerStatus, Status};
pub use trees::{TreePlace, TreesStatus};

use hushcast_net::lock;
