//! The rows that the engine keeps, and the trait behind which they are kept.

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{Event, MessageId, Timestamp};

/// The storage failed or is damaged. Roll the transaction back and open the engine again.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("{0}")]
pub struct StorageError(pub String);

impl StorageError {
    pub(crate) fn damaged(what: &str) -> Self {
        Self(format!("the home is damaged: {what} cannot be read; restore it from a backup"))
    }
}

pub(crate) type Stored<T> = Result<T, StorageError>;

/// A row of state: its key, and a value that may hold secrets.
pub type StateRow = (Vec<u8>, Zeroizing<Vec<u8>>);

/// A note's key and value.
pub type Note = (Vec<u8>, Vec<u8>);

/// One home's durable state.
///
/// The caller owns the transaction. All that the engine wrote up to the end of an
/// [`Engine::poll`](crate::Engine::poll) must commit together, or not at all, before any action
/// that the call returned is carried out.
pub trait Storage {
    /// Every row of state: keys, rosters and positions. They are small, and read once.
    fn states(&mut self) -> Stored<Vec<StateRow>>;
    /// Writes a row of state, or with `None` erases it.
    fn put_state(&mut self, key: &[u8], value: Option<&[u8]>) -> Stored<()>;

    /// Stores item `index` of a series: a log's blocks, or an outbox's drafts.
    fn put_item(&mut self, series: &[u8], index: u64, label: &[u8], body: &[u8]) -> Stored<()>;
    /// An item's label, which is short and cheap to read.
    fn label(&mut self, series: &[u8], index: u64) -> Stored<Option<Vec<u8>>>;
    /// An item's body.
    fn body(&mut self, series: &[u8], index: u64) -> Stored<Option<Vec<u8>>>;
    /// Erases a series' items below `index`.
    fn delete_items(&mut self, series: &[u8], index: u64) -> Stored<()>;

    /// Up to `most` notes of a book, in the order of their keys from `first` on.
    fn notes(&mut self, book: &[u8], first: &[u8], most: usize) -> Stored<Vec<Note>>;
    /// Writes a note that may be dropped once the time beside it has passed, or with `None` erases it.
    fn put_note(&mut self, book: &[u8], key: &[u8], value: Option<(&[u8], Timestamp)>) -> Stored<()>;

    /// Adds an event to the end of a channel's inbox.
    fn append(&mut self, channel: &str, event: &Event) -> Stored<()>;
    /// Whether that inbox holds the message. Asked only about writers whose log has forked.
    fn holds(&mut self, channel: &str, id: &MessageId) -> Stored<bool>;
}
