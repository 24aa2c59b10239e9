//! Filter v2: a light client names its content topics, and service nodes push it what matches.
//!
//! [`server`] keeps the clients' subscriptions and [`pusher`] writes to each. On the other side,
//! [`client`] chooses service nodes and hands out what they push, and [`keeper`] holds the
//! subscription at one of them.

mod client;
mod keeper;
mod pusher;
mod server;
mod wire;

use std::time::Duration;

pub(crate) use client::Client;
pub use client::{Filter, FilterError};
pub(crate) use server::Server;
pub(crate) use wire::SUBSCRIBE_PROTOCOL;
#[cfg(feature = "rest")]
pub(crate) use wire::{MAX_TOPIC_LENGTH, MAX_TOPICS_PER_REQUEST};

use crate::Quota;

/// A content topic on a shard.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FilterTopic {
    /// The shard. [`auto_shard`](crate::auto_shard) gives it where the network uses autosharding.
    pub shard: u16,
    /// The content topic.
    pub content_topic: String,
}

/// What a node offers to filter clients.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FilterServerConfig {
    /// Most clients at once.
    pub clients: u32,
    /// Most content topics that they subscribe to.
    pub topics: Quota,
    /// Most bytes waiting to be pushed. A client that is further behind loses its subscription.
    pub backlog_bytes: Quota,
    /// How long a client that sends no request is remembered.
    pub expiry: Duration,
}

impl Default for FilterServerConfig {
    fn default() -> Self {
        Self {
            clients: 2000,
            // For one client, this and the expiry are as in nwaku.
            topics: Quota { per_peer: 1000, total: 100_000 },
            backlog_bytes: Quota { per_peer: 8 << 20, total: 64 << 20 },
            expiry: Duration::from_secs(300),
        }
    }
}

/// How a node keeps its own [`Filter`]s served.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FilterClientConfig {
    /// How many service nodes push each topic at once.
    pub service_nodes: usize,
    /// How often each is asked whether it still has the subscription.
    pub ping_interval: Duration,
}

impl Default for FilterClientConfig {
    fn default() -> Self {
        Self { service_nodes: 3, ping_interval: Duration::from_secs(10) }
    }
}
