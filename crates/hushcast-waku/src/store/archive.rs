//! What a database must do to hold a store's messages.

use std::{error::Error, sync::Arc};

use sha2::{Digest, Sha256};

use super::{Retention, StoreError, StorePage, StoreQuery};
use crate::{MessageHash, Received, WakuMessage};

/// A page ends with the message that takes it past this many bytes.
pub(super) const PAGE_BYTES: usize = 2 << 20;
/// The most that one call of `insert` is given, or about that in bytes.
pub(super) const BATCH_MESSAGES: usize = 512;
pub(super) const BATCH_BYTES: usize = 2 << 20;
/// The most that one call of `trim` removes: more than a batch, so that trimming keeps up.
pub(super) const TRIM_MESSAGES: u64 = 2 * BATCH_MESSAGES as u64;
pub(super) const TRIM_BYTES: u64 = 4 * BATCH_BYTES as u64;
/// The most that one call of `list` returns.
pub(super) const LIST_STEP: usize = 4096;

/// Why the database behind a store failed.
#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    /// The database is out of reach, damaged or something else.
    #[error("cannot open the message store {name}: {cause}")]
    Open {
        /// The file, or the URL without its credentials.
        name: String,
        /// What went wrong.
        cause: Box<dyn Error + Send + Sync>,
    },
    /// A later version of this library wrote the database.
    #[error("the message store {name} has format {found}, and this version reads up to {supported}: upgrade to use it")]
    NewerFormat {
        /// The file, or the URL without its credentials.
        name: String,
        /// Its format.
        found: i64,
        /// The latest format known here.
        supported: i64,
    },
    /// Reading or writing failed.
    #[error("the message store failed: {0}")]
    Database(Box<dyn Error + Send + Sync>),
    /// The database server cannot be used for now. Messages wait for it in memory, up to a limit.
    #[error("the message store is unavailable: {0}")]
    Unavailable(String),
    /// The node has shut down.
    #[error("the message store is closed")]
    Closed,
}

/// A message to keep.
pub(crate) struct Record {
    pub pubsub_topic: Arc<str>,
    pub received: Arc<Received>,
}

/// A message's place in the order of an archive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Id {
    pub timestamp: i64,
    pub hash: MessageHash,
}

impl Id {
    /// The place before every message of this timestamp.
    pub(super) fn before(timestamp: i64) -> Self {
        Self { timestamp, hash: MessageHash([0; 32]) }
    }
}

/// A message, with the [`topic_key`] of each of its topics.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Listed {
    pub id: Id,
    pub pubsub_key: i64,
    pub content_key: i64,
}

/// A [`StoreQuery`] in the terms of the wire and the database.
#[derive(Debug, Clone, Default)]
pub(crate) struct Selection {
    pub pubsub_topic: Option<String>,
    pub content_topics: Vec<String>,
    pub start: Option<i64>,
    pub end: Option<i64>,
    pub hashes: Vec<MessageHash>,
    pub cursor: Option<MessageHash>,
    pub forward: bool,
    pub limit: usize,
    pub include_data: bool,
}

impl Selection {
    pub(super) fn checked(self) -> Result<Self, StoreError> {
        for (what, count, limit) in [
            ("content topics", self.content_topics.len(), StoreQuery::MAX_CONTENT_TOPICS),
            ("hashes", self.hashes.len(), StoreQuery::MAX_HASHES),
        ] {
            if count > limit {
                return Err(StoreError::TooMany { what, count, limit });
            }
        }
        Ok(self)
    }
}

/// A database of messages, ordered by timestamp and then hash. Its calls may block.
pub(crate) trait Archive {
    /// Adds the messages not yet held. On success they outlive the process.
    fn insert(&mut self, records: &[Record]) -> Result<(), ArchiveError>;

    /// One page, of no more than the selection's limit and about [`PAGE_BYTES`].
    fn query(&mut self, selection: &Selection) -> Result<StorePage, StoreError>;

    /// The next [`LIST_STEP`] messages that are dated before `end`, in order.
    fn list(&mut self, after: Id, end: i64) -> Result<Vec<Listed>, ArchiveError>;

    /// Takes one short step towards the limit, and says whether there was anything to do.
    fn trim(&mut self, limit: Retention, now: i64) -> Result<bool, ArchiveError>;
}

/// The first eight bytes of a digest, as a signed number that sorts as the bytes do.
pub(super) fn key(&[a, b, c, d, e, f, g, h, ..]: &[u8; 32]) -> i64 {
    i64::from_be_bytes([a, b, c, d, e, f, g, h]) ^ i64::MIN
}

/// What indexes hold in place of a topic, which may be long.
pub(super) fn topic_key(topic: &str) -> i64 {
    key(&Sha256::digest(topic).into())
}

/// The bytes of a message that count towards a page or a size limit.
pub(super) fn weight(message: &WakuMessage) -> usize {
    message.payload.len() + message.content_topic.len()
}
