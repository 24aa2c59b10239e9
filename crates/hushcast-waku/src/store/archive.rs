//! What a database must do to hold a store's messages.

use std::{error::Error, path::PathBuf, sync::Arc};

use super::{Retention, StoreError, StorePage, StoreQuery};
use crate::{MessageHash, Received};

/// A page ends with the message that takes it past this many bytes.
pub(super) const PAGE_BYTES: usize = 2 << 20;

/// Why the database behind a store failed.
#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    /// The file is unreadable, damaged or something else.
    #[error("cannot open the message store {}: {cause}", path.display())]
    Open {
        /// The file.
        path: PathBuf,
        /// What went wrong.
        cause: Box<dyn Error + Send + Sync>,
    },
    /// A later version of this library wrote the file.
    #[error("the message store {} has format {found}, and this version reads up to {supported}: upgrade to use it", path.display())]
    NewerFormat {
        /// The file.
        path: PathBuf,
        /// Its format.
        found: i64,
        /// The latest format known here.
        supported: i64,
    },
    /// Reading or writing failed.
    #[error("the message store failed: {0}")]
    Database(Box<dyn Error + Send + Sync>),
    /// The node has shut down.
    #[error("the message store is closed")]
    Closed,
}

/// A message to keep.
pub(crate) struct Record {
    pub pubsub_topic: Arc<str>,
    pub received: Arc<Received>,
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
pub(crate) trait Archive: Send {
    /// Adds the messages not yet held. On success they outlive the process.
    fn insert(&mut self, records: &[Record]) -> Result<(), ArchiveError>;

    /// One page, of no more than the selection's limit and about [`PAGE_BYTES`].
    fn query(&mut self, selection: &Selection) -> Result<StorePage, StoreError>;

    /// Takes one short step towards the limit, and says whether there was anything to do. A step
    /// can remove more than one call of `insert` is given, so trimming keeps up.
    fn trim(&mut self, limit: Retention, now: i64) -> Result<bool, ArchiveError>;
}
