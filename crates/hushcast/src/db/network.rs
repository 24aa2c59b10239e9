//! What a home remembers of the network: its peers, and what it has already fetched.

use std::collections::HashSet;

use hushcast_proto::envelope::NAMETAG;
use hushcast_proto::{Secret, Timestamp};
use hushcast_waku::{MessageHash, PeerId};
use serde::{Deserialize, Serialize};

use super::{Db, Stored, decode, encode};
use crate::discovery::Search;
use crate::rln;

/// Beyond one store's progress, for the others that are a little behind it.
const SEEN_KEPT_FOR: Timestamp = 10 * 60 * 1000;
/// Stores come and go with their ids. One that is forgotten is only listed again.
const REMEMBERED_STORES: i64 = 256;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Remembered {
    pub(crate) node_key: Secret,
    pub(crate) cluster: u16,
    pub(crate) shard_count: u16,
    pub(crate) peers: Vec<String>,
    /// Where this home was reached when it last served.
    pub(crate) addresses: Vec<String>,
    pub(crate) light: bool,
    pub(crate) search: Option<Search>,
    pub(crate) rln: Option<rln::Settings>,
    pub(crate) credential: Option<rln::Kept>,
}

impl Db {
    pub(crate) fn remembered(&self) -> Stored<Option<Remembered>> {
        self.find("SELECT value FROM settings WHERE name = 'node'", [], |row| decode(row, 0))
    }

    pub(crate) fn remember(&self, remembered: &Remembered) -> Stored<()> {
        let value = zeroize::Zeroizing::new(encode(remembered)?);
        let sql = "INSERT INTO settings VALUES ('node', ?1) ON CONFLICT DO UPDATE SET value = ?1 WHERE value != ?1";
        self.run(sql, [&*value]).map(drop)
    }

    pub(crate) fn fetched_until(&self, store: PeerId) -> Stored<Option<Timestamp>> {
        self.find("SELECT fetched FROM stores WHERE peer = ?", [store.to_bytes()], |row| row.get(0))
    }

    pub(crate) fn set_fetched(&self, store: PeerId, time: Timestamp) -> Stored<()> {
        let sql = "INSERT INTO stores VALUES (?1, ?2, NULL) ON CONFLICT DO UPDATE SET fetched = ?2 WHERE fetched != ?2";
        if self.run(sql, (store.to_bytes(), time))? > 0 {
            let sql =
                "DELETE FROM stores WHERE peer IN (SELECT peer FROM stores ORDER BY fetched DESC LIMIT -1 OFFSET ?)";
            self.run(sql, [REMEMBERED_STORES])?;
            self.run("DELETE FROM seen WHERE timestamp < ?", [time - SEEN_KEPT_FOR])?;
        }
        Ok(())
    }

    /// The furthest that any store has been read.
    pub(crate) fn furthest_fetched(&self) -> Stored<Timestamp> {
        Ok(self.find("SELECT coalesce(max(fetched), 0) FROM stores", [], |row| row.get(0))?.unwrap_or(0))
    }

    pub(crate) fn earliest_seen(&self, store: PeerId) -> Stored<Option<Timestamp>> {
        Ok(self.find("SELECT earliest FROM stores WHERE peer = ?", [store.to_bytes()], |row| row.get(0))?.flatten())
    }

    pub(crate) fn note_earliest(&self, store: PeerId, time: Timestamp) -> Stored<()> {
        if self.earliest_seen(store)?.is_some_and(|earliest| earliest <= time) {
            return Ok(());
        }
        let sql = "INSERT INTO stores VALUES (?1, 0, ?2) ON CONFLICT DO UPDATE SET earliest = ?2";
        self.run(sql, (store.to_bytes(), time)).map(drop)
    }

    pub(crate) fn rewind_stores(&self, time: Timestamp) -> Stored<()> {
        self.run("UPDATE stores SET fetched = ?1 WHERE fetched > ?1", [time]).map(drop)
    }

    pub(crate) fn has_envelope(&self, payload: &[u8]) -> Stored<bool> {
        Ok(self
            .find("SELECT 1 FROM envelopes WHERE nametag = ? AND done", [payload.get(..NAMETAG)], |_| Ok(()))?
            .is_some())
    }

    pub(crate) fn keep_envelope(
        &self,
        payload: &[u8],
        hash: &MessageHash,
        timestamp: Timestamp,
        done: bool,
    ) -> Stored<()> {
        let sql =
            "INSERT INTO envelopes VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET hash = ?2, done = 1 WHERE ?4";
        self.run(sql, (payload.get(..NAMETAG), short_hash(hash), timestamp, done)).map(drop)
    }

    /// The short hashes of the envelopes that this home sent or opened.
    pub(crate) fn envelopes_since(&self, since: Timestamp) -> Stored<HashSet<Vec<u8>>> {
        let mut hashes = HashSet::new();
        self.scan("SELECT hash FROM envelopes WHERE timestamp >= ?", [since], |row| {
            hashes.insert(row.get(0)?);
            Ok(true)
        })?;
        Ok(hashes)
    }

    pub(crate) fn seen_at(&self, hash: &MessageHash) -> Stored<Option<Timestamp>> {
        self.find("SELECT timestamp FROM seen WHERE hash = ?", [short_hash(hash)], |row| row.get(0))
    }

    pub(crate) fn keep_seen(&self, hash: &MessageHash, timestamp: Timestamp) -> Stored<()> {
        self.run("INSERT OR IGNORE INTO seen VALUES (?, ?)", (short_hash(hash), timestamp)).map(drop)
    }

    pub(crate) fn forget_seen(&self, since: Timestamp) -> Stored<()> {
        self.run("DELETE FROM seen WHERE timestamp >= ?", [since]).map(drop)
    }
}

pub(crate) fn short_hash(hash: &MessageHash) -> &[u8] {
    &hash.0[..16]
}
