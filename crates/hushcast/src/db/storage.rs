//! The engine's storage, and the answers kept for clients that may ask again.

use hushcast_proto::{Event, MessageId, StateRow, Storage};
use rusqlite::params;

use super::{Db, Stored, decode, encode};
use crate::request::{Reply, RequestId};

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

    fn append(&mut self, channel: &str, event: &Event) -> Stored<()> {
        self.add_event(channel, event)
    }

    fn holds(&mut self, channel: &str, id: &MessageId) -> Stored<bool> {
        self.holds_message(channel, id)
    }
}

impl Db {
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
