//! Store v3: keeping messages, and asking for them.
//!
//! [`protocol`] speaks to peers, [`archiver`] orders writes and queries on a thread of its own, and
//! an [`archive::Archive`], in [`sqlite`] or `postgres`, holds the messages. [`sync`] keeps it in
//! step with other stores.

mod archive;
mod archiver;
#[cfg(feature = "postgres")]
mod postgres;
mod protocol;
mod query;
mod retention;
mod sqlite;
#[cfg(test)]
mod suite;
pub(crate) mod sync;
mod url;

use std::{path::PathBuf, time::Duration};

pub use archive::ArchiveError;
pub(crate) use archive::Record;
pub(crate) use archiver::Archiver;
#[cfg(feature = "fuzzing")]
pub(crate) use protocol::fuzz;
pub(crate) use protocol::{PROTOCOL, query, service};
pub use query::{StoreEntry, StoreError, StorePage, StoreQuery};
pub use retention::{InvalidRetention, Retention};
pub use sync::SyncConfig;
pub use url::{InvalidStoreUrl, StoreUrl};

use crate::WakuMessage;

/// How far a peer's timestamp may be from this node's clock, in nanoseconds. As in nwaku.
const MAX_DRIFT: u64 = 20_000_000_000;

/// Where and how long a node keeps messages.
#[derive(Debug, Clone, Default)]
pub struct StoreConfig {
    /// The SQLite file, created for its owner alone if it is missing. `None` keeps them in memory.
    pub path: Option<PathBuf>,
    /// A PostgreSQL database to use in place of SQLite. Needs the `postgres` feature.
    pub url: Option<StoreUrl>,
    /// Limits that all apply. With none, everything is kept.
    pub retention: Vec<Retention>,
    /// Whether and how to exchange missed messages with other stores.
    pub sync: Option<SyncConfig>,
}

/// Whether a peer's message may be kept. A false date would rewrite history or outlive retention.
pub(crate) fn is_timely(message: &WakuMessage, now: i64) -> bool {
    message.timestamp.is_some_and(|timestamp| timestamp.abs_diff(now) <= MAX_DRIFT)
}

fn nanos_before(time: i64, span: Duration) -> i64 {
    time.saturating_sub(span.as_nanos().try_into().unwrap_or(i64::MAX))
}
