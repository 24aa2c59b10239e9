//! Store v3: keeping messages, and asking for them.
//!
//! [`protocol`] speaks to peers, [`archiver`] orders writes and queries on a thread of its own, and
//! an [`archive::Archive`], such as the one in [`sqlite`], holds the messages.

mod archive;
mod archiver;
mod protocol;
mod query;
mod retention;
mod sqlite;

use std::path::PathBuf;

pub use archive::ArchiveError;
pub(crate) use archive::Record;
pub(crate) use archiver::Archiver;
pub(crate) use protocol::{PROTOCOL, query, service};
pub use query::{StoreEntry, StoreError, StorePage, StoreQuery};
pub use retention::{InvalidRetention, Retention};

use crate::WakuMessage;

/// How far a peer's timestamp may be from this node's clock, in nanoseconds. As in nwaku.
const MAX_DRIFT: u64 = 20_000_000_000;

/// Where and how long a node keeps messages.
#[derive(Debug, Clone, Default)]
pub struct StoreConfig {
    /// The SQLite file, created for its owner alone if it is missing. `None` keeps them in memory.
    pub path: Option<PathBuf>,
    /// Limits that all apply. With none, everything is kept.
    pub retention: Vec<Retention>,
}

/// Whether a peer's message may be kept. A false date would rewrite history or outlive retention.
pub(crate) fn is_timely(message: &WakuMessage, now: i64) -> bool {
    message.timestamp.is_some_and(|timestamp| timestamp.abs_diff(now) <= MAX_DRIFT)
}
