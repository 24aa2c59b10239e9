//! Queries and their answers.

use super::{ArchiveError, archive::Selection};
use crate::{MessageHash, StreamError, WakuMessage, sharding::pubsub_topic};

/// Which messages to fetch. Every criterion that is set must hold.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StoreQuery {
    /// Only on this shard.
    pub shard: Option<u16>,
    /// Only on one of these content topics, at most [`Self::MAX_CONTENT_TOPICS`].
    pub content_topics: Vec<String>,
    /// The earliest timestamp, inclusive.
    pub start: Option<i64>,
    /// The latest timestamp, inclusive.
    pub end: Option<i64>,
    /// Only with one of these hashes, at most [`Self::MAX_HASHES`].
    pub hashes: Vec<MessageHash>,
    /// Continues from the cursor of the page before.
    pub cursor: Option<MessageHash>,
    /// Pages from the oldest message on, rather than from the newest back.
    pub forward: bool,
    /// Most entries on the page: 20 if unset or zero, and never over [`Self::MAX_PAGE_SIZE`].
    pub limit: Option<u64>,
    /// Fetches the messages, not only their hashes.
    pub include_data: bool,
}

impl StoreQuery {
    /// Most content topics in one query, here and in nwaku.
    pub const MAX_CONTENT_TOPICS: usize = 10;
    /// Most hashes in one query.
    pub const MAX_HASHES: usize = 1000;
    /// Most entries on one page, here and in nwaku.
    pub const MAX_PAGE_SIZE: u64 = 100;

    pub(crate) fn into_selection(self, cluster: u16) -> Result<Selection, StoreError> {
        Selection {
            pubsub_topic: self.shard.map(|shard| pubsub_topic(cluster, shard)),
            content_topics: self.content_topics,
            start: self.start,
            end: self.end,
            hashes: self.hashes,
            cursor: self.cursor,
            forward: self.forward,
            limit: page_size(self.limit),
            include_data: self.include_data,
        }
        .checked()
    }
}

pub(super) fn page_size(limit: Option<u64>) -> usize {
    const DEFAULT: u64 = 20;
    limit.filter(|&limit| limit > 0).unwrap_or(DEFAULT).min(StoreQuery::MAX_PAGE_SIZE) as usize
}

/// One page of an answer. It is shorter than asked for when its messages are large.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StorePage {
    /// Ordered by timestamp and then hash, ascending whichever way the query pages.
    pub entries: Vec<StoreEntry>,
    /// Where to continue. Set only if more remain.
    pub cursor: Option<MessageHash>,
}

/// One stored message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoreEntry {
    /// Its hash, as the store gives it.
    pub hash: MessageHash,
    /// The message, if data was asked for.
    pub message: Option<WakuMessage>,
    /// Its pubsub topic, if data was asked for.
    pub pubsub_topic: Option<String>,
}

/// Why a query failed.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// The query is too broad for any store.
    #[error("the query names {count} {what}, and a store takes at most {limit}")]
    TooMany {
        /// Content topics or hashes.
        what: &'static str,
        /// How many it names.
        count: usize,
        /// How many it may name.
        limit: usize,
    },
    /// The store does not hold the message that the cursor names, or no longer.
    #[error("cursor not found: the store does not hold that message")]
    UnknownCursor,
    /// This node was asked, and keeps no messages.
    #[error("this node has no store")]
    NoStore,
    /// This node's own store failed.
    #[error(transparent)]
    Archive(#[from] ArchiveError),
    /// The exchange with the peer failed.
    #[error(transparent)]
    Stream(#[from] StreamError),
    /// The peer declined.
    #[error("the store refused the query (status {status}): {reason}")]
    Refused {
        /// Such as 300 for a failed query, or 429 for too many.
        status: u32,
        /// The peer's own words.
        reason: String,
    },
    /// The peer's answer makes no sense.
    #[error("the peer's answer is not a store response")]
    BadResponse,
}
