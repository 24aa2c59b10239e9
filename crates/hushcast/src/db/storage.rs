//! The engine's storage, and the answers kept for clients that may ask again.

use hushcast_proto::{Event, MessageId, Note, StateRow, Storage, Timestamp};
use rusqlite::params;

use super::{Db, PRUNED_AT_ONCE, Stored, decode, encode};
use crate::request::{Reply, RequestId};

/// Anyone can add to the ids of a plain topic.
const MOST_NOTES: i64 = 2_000_000;

impl Storage for Db {
    fn states(&mut self) -> Stored<Vec<StateRow>> {
        let mut states = Vec::new();
        self.scan("SELECT key, value FROM states", [], |row| {
            states.push((row.get(0)?, row.get::<_, Vec<u8>>(1)?.into()));
            Ok(true)
        })?;
        Ok(states)
    }

    fn put_state(&mut self, key: &[u8], value: Option<&[u8]>) -> Stored<()> {
        match value {
            Some(value) => {
                self.run("INSERT INTO states VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2", (key, value))
            }
            None => self.run("DELETE FROM states WHERE key = ?", [key]),
        }
        .map(drop)
    }

    fn put_item(&mut self, series: &[u8], index: u64, label: &[u8], body: &[u8]) -> Stored<()> {
        self.run("INSERT INTO items VALUES (?, ?, ?, ?)", (series, index as i64, label, body)).map(drop)
    }

    fn label(&mut self, series: &[u8], index: u64) -> Stored<Option<Vec<u8>>> {
        self.find("SELECT label FROM items WHERE series = ? AND number = ?", (series, index as i64), |row| row.get(0))
    }

    fn body(&mut self, series: &[u8], index: u64) -> Stored<Option<Vec<u8>>> {
        self.find("SELECT body FROM items WHERE series = ? AND number = ?", (series, index as i64), |row| row.get(0))
    }

    fn delete_items(&mut self, series: &[u8], index: u64) -> Stored<()> {
        self.run("DELETE FROM items WHERE series = ? AND number < ?", (series, index as i64)).map(drop)
    }

    fn notes(&mut self, book: &[u8], first: &[u8], most: usize) -> Stored<Vec<Note>> {
        let mut notes = Vec::new();
        self.scan("SELECT key, value FROM notes WHERE book = ? AND key >= ? ORDER BY key", [book, first], |row| {
            notes.push(row.try_into()?);
            Ok(notes.len() < most)
        })?;
        Ok(notes)
    }

    fn put_note(&mut self, book: &[u8], key: &[u8], value: Option<(&[u8], Timestamp)>) -> Stored<()> {
        let sql = "INSERT INTO notes VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET until = ?3, value = ?4";
        match value {
            Some((value, until)) => self.run(sql, (book, key, until, value)),
            None => self.run("DELETE FROM notes WHERE book = ? AND key = ?", [book, key]),
        }
        .map(drop)
    }

    fn append(&mut self, channel: &str, event: &Event) -> Stored<()> {
        self.add_event(channel, event)
    }

    fn holds(&mut self, channel: &str, id: &MessageId) -> Stored<bool> {
        self.holds_message(channel, id)
    }
}

impl Db {
    /// Drops some of the notes that are past their time, or past the most that a book holds. Returns whether more are.
    pub(super) fn age_notes(&self) -> Stored<bool> {
        let (mut book, mut more) = (Vec::new(), false);
        let next = "SELECT book FROM notes WHERE book > ? ORDER BY book LIMIT 1";
        while let Some(found) = self.find(next, [&book], |row| row.get(0))? {
            book = found;
            let sql = "SELECT until FROM notes WHERE book = ? ORDER BY until DESC LIMIT 1 OFFSET ?";
            let excess = self.find(sql, (&book, MOST_NOTES), |row| row.get(0))?.unwrap_or(0);
            let sql = "DELETE FROM notes WHERE rowid IN (SELECT rowid FROM notes WHERE book = ? AND until < ? LIMIT ?)";
            more |= self.run(sql, (&book, self.now.max(excess), PRUNED_AT_ONCE))? as i64 == PRUNED_AT_ONCE;
        }
        Ok(more)
    }

    pub(crate) fn answer_to(&self, id: RequestId) -> Stored<Option<Reply>> {
        let sql = "SELECT reply FROM answers WHERE client = ? AND number = ?";
        self.find(sql, (id.client, id.number as i64), |row| decode(row, 0))
    }

    pub(crate) fn keep_answer(&self, id: RequestId, reply: &Reply) -> Stored<()> {
        self.run("DELETE FROM answers WHERE client = ? AND number < ?", (id.client, id.oldest_open as i64))?;
        let row = params![id.client, id.number as i64, self.now, encode(reply)?];
        self.run("INSERT INTO answers VALUES (?, ?, ?, ?)", row).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_is_kept_for_its_time_to_live_and_then_dropped() {
        let mut db = Db::open(None).unwrap();
        db.put_note(b"seen", b"id", Some((b"", 1000))).unwrap();
        for (now, kept) in [(1000, 1), (1001, 0)] {
            db.now = now;
            db.age_notes().unwrap();
            assert_eq!(db.notes(b"seen", b"", 10).unwrap().len(), kept);
        }
    }
}
