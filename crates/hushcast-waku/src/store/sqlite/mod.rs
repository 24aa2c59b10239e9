//! An archive in an embedded SQLite database.

mod open;
mod select;
#[cfg(test)]
mod tests;

use std::path::Path;

use rusqlite::{Connection, params};

use super::{
    ArchiveError, Record, Retention, StoreError, StorePage,
    archive::{Archive, Id, LIST_STEP, Listed, Selection, TRIM_BYTES, TRIM_MESSAGES, key, topic_key},
};
use crate::{MessageHash, Received};

/// About what a message takes in its row and the indexes, beside its payload and content topic.
const ROW_OVERHEAD: u64 = 200;
/// Free pages are reused by new messages, so this many may stay in a file that is over its size.
const SPARE_PAGES: u64 = 128;

pub(super) struct Sqlite {
    db: Connection,
    /// The number of messages, once a limit has needed it: counting reads a whole index.
    count: Option<u64>,
}

impl From<rusqlite::Error> for ArchiveError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error.into())
    }
}

impl Sqlite {
    pub(super) fn open(path: Option<&Path>) -> Result<Self, ArchiveError> {
        Ok(Self { db: open::open(path)?, count: None })
    }

    fn number(&self, query: &str) -> rusqlite::Result<u64> {
        self.db.prepare_cached(query)?.query_row([], |row| row.get(0).map(i64::unsigned_abs))
    }

    /// Deletes the oldest messages dated up to `latest`, stopping at `messages` or about `bytes`.
    fn delete_oldest(&mut self, latest: i64, messages: u64, bytes: u64) -> rusqlite::Result<bool> {
        let mut doomed = Vec::new();
        {
            let mut oldest = self.db.prepare_cached(
                "SELECT id, length(payload) + octet_length(content_topic) FROM messages INDEXED BY by_time
                 WHERE timestamp <= ? ORDER BY timestamp, hash_key",
            )?;
            let mut rows = oldest.query([latest])?;
            let mut freed = 0;
            while (doomed.len() as u64) < messages.min(TRIM_MESSAGES)
                && freed < bytes.min(TRIM_BYTES)
                && let Some(row) = rows.next()?
            {
                doomed.push(row.get::<_, i64>(0)?);
                freed += row.get::<_, i64>(1)?.unsigned_abs() + ROW_OVERHEAD;
            }
        }
        if doomed.is_empty() {
            return Ok(false);
        }
        let transaction = self.db.transaction()?;
        {
            let mut delete = transaction.prepare_cached("DELETE FROM messages WHERE id = ?")?;
            for id in &doomed {
                delete.execute([id])?;
            }
        }
        transaction.commit()?;
        self.count = self.count.map(|count| count.saturating_sub(doomed.len() as u64));
        Ok(true)
    }

    fn trim_to_count(&mut self, capacity: u64) -> rusqlite::Result<bool> {
        let count = self.count.map_or_else(|| self.number("SELECT count(*) FROM messages"), Ok)?;
        self.count = Some(count);
        self.delete_oldest(i64::MAX, count.saturating_sub(capacity), u64::MAX)
    }

    fn trim_to_size(&mut self, size: u64) -> rusqlite::Result<bool> {
        let (pages, page_size) = (self.number("PRAGMA page_count")?, self.number("PRAGMA page_size")?);
        if pages * page_size <= size {
            return Ok(false);
        }
        let free = self.number("PRAGMA freelist_count")?;
        let excess = (pages.saturating_sub(free) * page_size).saturating_sub(size);
        if self.delete_oldest(i64::MAX, u64::MAX, excess)? {
            return Ok(true);
        }
        if free <= SPARE_PAGES {
            return Ok(false);
        }
        // The pragma gives back one page for each row that is read from it.
        self.db.pragma(None, "incremental_vacuum", SPARE_PAGES as i64, |_| Ok(()))?;
        Ok(self.number("PRAGMA page_count")? < pages)
    }
}

impl Archive for Sqlite {
    fn insert(&mut self, records: &[Record]) -> Result<(), ArchiveError> {
        let transaction = self.db.transaction()?;
        let mut added = 0;
        {
            let mut insert = transaction.prepare_cached(
                "INSERT OR IGNORE INTO messages (timestamp, hash_key, pubsub_key, content_key, hash,
                     pubsub_topic, content_topic, version, meta, payload)
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            )?;
            for Record { pubsub_topic, received } in records {
                let Received { hash, message, .. } = &**received;
                added += insert.execute(params![
                    message.timestamp.unwrap_or(0),
                    key(&hash.0),
                    topic_key(pubsub_topic),
                    topic_key(&message.content_topic),
                    hash.0,
                    &**pubsub_topic,
                    message.content_topic,
                    message.version,
                    message.meta.as_deref(),
                    &*message.payload,
                ])?;
            }
        }
        transaction.commit()?;
        self.count = self.count.map(|count| count + added as u64);
        Ok(())
    }

    fn query(&mut self, selection: &Selection) -> Result<StorePage, StoreError> {
        // One transaction takes the file's locks once, rather than for every row.
        let page = self.db.transaction().and_then(|snapshot| select::page(&snapshot, selection));
        page.map_err(ArchiveError::from)?.ok_or(StoreError::UnknownCursor)
    }

    fn list(&mut self, after: Id, end: i64) -> Result<Vec<Listed>, ArchiveError> {
        let mut scan = self.db.prepare_cached(
            "SELECT timestamp, hash, pubsub_key, content_key FROM messages INDEXED BY by_time
             WHERE (timestamp, hash_key) > (?, ?) AND timestamp < ? ORDER BY timestamp, hash_key",
        )?;
        let rows = scan.query_map([after.timestamp, key(&after.hash.0), end], |row| {
            let id = Id { timestamp: row.get(0)?, hash: MessageHash(row.get(1)?) };
            Ok(Listed { id, pubsub_key: row.get(2)?, content_key: row.get(3)? })
        })?;
        Ok(rows.take(LIST_STEP).collect::<Result<_, _>>()?)
    }

    fn trim(&mut self, limit: Retention, now: i64) -> Result<bool, ArchiveError> {
        Ok(match limit {
            Retention::Time(_) => self.delete_oldest(limit.latest_expired(now), u64::MAX, u64::MAX),
            Retention::Capacity(capacity) => self.trim_to_count(capacity),
            Retention::Size(size) => self.trim_to_size(size),
        }?)
    }
}
