//! What is remembered for a time, and is too much to hold in memory.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::rows::read;
use crate::storage::Stored;
use crate::{Storage, StreamKey, Timestamp, codec};

/// A set of notes, of the channel named in it. Homes store the position of a variant, so new ones go last.
#[derive(Clone, Copy, Serialize)]
pub(crate) enum Book<'a> {
    /// By the id that a producer gave: what was sent under it.
    Ids(&'a str),
    /// By fingerprint: an alert's latest episodes.
    Episodes(&'a str),
    /// By fingerprint: the latest word on an alert that is firing.
    Firing(&'a str),
    /// The ids of a plain topic's messages.
    Seen(&'a str),
    /// By key: how far a sender on a plain topic has been read.
    Senders(&'a str),
    /// By number and id: one such sender's messages that wait for earlier ones.
    Held(&'a str, &'a [u8; 32]),
    /// By number, in a ring: the digests of a stream's packets.
    Packets(&'a str, StreamKey),
    /// By branch and number: its messages that wait for earlier ones.
    Waiting(&'a str, StreamKey),
    /// By branch, number and place: the parts of its long messages.
    Parts(&'a str, StreamKey),
}

impl Book<'_> {
    pub(crate) fn get<T: DeserializeOwned>(self, storage: &mut dyn Storage, key: &[u8]) -> Stored<Option<T>> {
        let found = storage.notes(&codec::encode(&self), key, 1)?.pop().filter(|(found, _)| found == key);
        found.map(|(_, value)| read(&value)).transpose()
    }

    /// In the order of their keys, from `first` on.
    pub(crate) fn list<T: DeserializeOwned>(
        self,
        storage: &mut dyn Storage,
        first: &[u8],
        most: usize,
    ) -> Stored<Vec<(Vec<u8>, T)>> {
        let notes = storage.notes(&codec::encode(&self), first, most)?;
        notes.into_iter().map(|(key, value)| Ok((key, read(&value)?))).collect()
    }

    pub(crate) fn put(
        self,
        storage: &mut dyn Storage,
        key: &[u8],
        value: &impl Serialize,
        until: Timestamp,
    ) -> Stored<()> {
        storage.put_note(&codec::encode(&self), key, Some((&codec::encode(value), until)))
    }

    pub(crate) fn clear(self, storage: &mut dyn Storage) -> Stored<()> {
        while let Some((key, _)) = storage.notes(&codec::encode(&self), &[], 1)?.pop() {
            self.erase(storage, &key)?;
        }
        Ok(())
    }

    pub(crate) fn erase(self, storage: &mut dyn Storage, key: &[u8]) -> Stored<()> {
        storage.put_note(&codec::encode(&self), key, None)
    }
}
