//! State that lives in memory and is written back, row by row, when it has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::ids::{ChannelId, ConversationId, LogId, MemberId};
use crate::storage::Stored;
use crate::{InviteId, Storage, StorageError, StreamKey, codec};

/// The key of a row of state. Homes store the position of a variant, so new ones go last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Key {
    Identity,
    Offer(InviteId),
    Joining(InviteId),
    Charter(ConversationId),
    Pair(ConversationId),
    Contact(ConversationId, MemberId),
    Channel(ConversationId, ChannelId),
    Log(ConversationId, LogId),
    Plain(u64),
    Ledger,
    Feed(u64),
    FeedSource(u64, StreamKey),
}

impl Key {
    /// Also names the series that belongs to the row: a log's blocks, a channel's drafts.
    pub(crate) fn bytes(self) -> Vec<u8> {
        codec::encode(&self)
    }

    pub(crate) fn put(self, storage: &mut dyn Storage, value: Option<&impl Serialize>) -> Stored<()> {
        let value = value.map(codec::encode_secret);
        storage.put_state(&self.bytes(), value.as_ref().map(|bytes| &bytes[..]))
    }
}

pub(crate) fn read<T: DeserializeOwned>(bytes: &[u8]) -> Stored<T> {
    codec::decode(bytes).ok_or_else(|| StorageError::damaged("a row of its state"))
}

/// One row.
pub(crate) struct Row<T> {
    value: T,
    changed: bool,
}

impl<T: Serialize> Row<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value, changed: true }
    }

    pub(crate) fn loaded(value: T) -> Self {
        Self { value, changed: false }
    }

    pub(crate) fn edit(&mut self) -> &mut T {
        self.changed = true;
        &mut self.value
    }

    /// For the fields that are not stored.
    pub(crate) fn transient(&mut self) -> &mut T {
        &mut self.value
    }

    pub(crate) fn save(&mut self, storage: &mut dyn Storage, key: Key) -> Stored<()> {
        if std::mem::take(&mut self.changed) { key.put(storage, Some(&self.value)) } else { Ok(()) }
    }
}

impl<T> Deref for Row<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// A map with a row for each value.
pub(crate) struct Table<K, V> {
    rows: BTreeMap<K, V>,
    changed: BTreeSet<K>,
}

impl<K: Ord + Copy, V: Serialize> Table<K, V> {
    pub(crate) fn load(&mut self, key: K, value: V) {
        self.rows.insert(key, value);
    }

    pub(crate) fn insert(&mut self, key: K, value: V) {
        self.changed.insert(key);
        self.rows.insert(key, value);
    }

    pub(crate) fn remove(&mut self, key: K) -> Option<V> {
        self.changed.insert(key);
        self.rows.remove(&key)
    }

    pub(crate) fn edit(&mut self, key: K) -> Option<&mut V> {
        let value = self.rows.get_mut(&key)?;
        self.changed.insert(key);
        Some(value)
    }

    pub(crate) fn edit_or_default(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        self.changed.insert(key);
        self.rows.entry(key).or_default()
    }

    /// For the fields that are not stored.
    pub(crate) fn transient(&mut self, key: K) -> Option<&mut V> {
        self.rows.get_mut(&key)
    }

    /// The keys, detached, for a loop that changes the table's owner.
    pub(crate) fn ids(&self) -> Vec<K> {
        self.rows.keys().copied().collect()
    }

    pub(crate) fn save(&mut self, storage: &mut dyn Storage, key: impl Fn(K) -> Key) -> Stored<()> {
        std::mem::take(&mut self.changed).into_iter().try_for_each(|id| key(id).put(storage, self.rows.get(&id)))
    }
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), changed: BTreeSet::new() }
    }
}

impl<K, V> Deref for Table<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.rows
    }
}
