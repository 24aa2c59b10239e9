//! Each channel's events, and how far each consumer has read them.

use hushcast_proto::{Event, MessageId, limits};
use rusqlite::params;

use super::{DAY, Db, PRUNED_AT_ONCE, Stored, decode, encode};
use crate::Delivery;

const POSITION_BITS: u32 = 40;
pub(super) const POSITIONS: i64 = (1 << POSITION_BITS) - 1;
/// Events that every consumer has read are kept this long.
const KEPT_FOR: i64 = 30 * DAY;
/// Past this size the oldest events go, read or not. Whoever had not read them is told.
const MOST_BYTES: i64 = limits::LOG_BYTES as i64;
const EVENTS_AT_ONCE: usize = 4096;
const BYTES_AT_ONCE: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) struct Inbox {
    id: i64,
    /// The position of the newest event, counted from 1.
    pub(super) last: i64,
    bytes: i64,
    grown: bool,
}

impl Inbox {
    pub(super) fn key(&self, position: i64) -> i64 {
        self.id << POSITION_BITS | position.clamp(0, POSITIONS)
    }
}

pub(super) fn hint(id: &[u8]) -> Option<i32> {
    id.first_chunk().map(|start| i32::from_be_bytes(*start))
}

impl Db {
    pub(super) fn inbox(&mut self, channel: &str) -> Stored<Inbox> {
        if let Some(inbox) = self.inboxes.get(channel) {
            return Ok(*inbox);
        }
        let found = self.find("SELECT id, bytes FROM inboxes WHERE channel = ?", [channel], |row| row.try_into())?;
        let (id, bytes) = match found {
            Some(found) => found,
            None => {
                self.run("INSERT INTO inboxes (channel) VALUES (?)", [channel])?;
                (self.connection.last_insert_rowid(), 0)
            }
        };
        let mut inbox = Inbox { id, last: 0, bytes, grown: false };
        let sql = "SELECT key FROM events WHERE key BETWEEN ? AND ? ORDER BY key DESC LIMIT 1";
        inbox.last = self.find(sql, [inbox.key(0), inbox.key(POSITIONS)], |row| row.get(0))?.unwrap_or(0) & POSITIONS;
        self.inboxes.insert(channel.into(), inbox);
        Ok(inbox)
    }

    pub(super) fn add_event(&mut self, channel: &str, event: &Event) -> Stored<()> {
        let inbox = self.inbox(channel)?;
        let bytes = encode(event)?;
        let hint = if let Event::Message(message) = event { hint(&message.id.0) } else { None };
        self.run("INSERT INTO events VALUES (?, ?, ?, ?)", params![inbox.key(inbox.last + 1), self.now, hint, bytes])?;
        if let Some(inbox) = self.inboxes.get_mut(channel) {
            *inbox = Inbox { last: inbox.last + 1, bytes: inbox.bytes + bytes.len() as i64, grown: true, ..*inbox };
        }
        Ok(())
    }

    pub(super) fn holds_message(&mut self, channel: &str, id: &MessageId) -> Stored<bool> {
        // The index slows every insert, so only a home that has met a fork has it.
        self.run("CREATE INDEX IF NOT EXISTS events_by_hint ON events (hint)", [])?;
        let inbox = self.inbox(channel)?;
        let mut held = false;
        let sql = "SELECT event FROM events INDEXED BY events_by_hint WHERE hint = ? AND key BETWEEN ? AND ?";
        self.scan(sql, (hint(&id.0), inbox.key(0), inbox.key(POSITIONS)), |row| {
            held = matches!(decode(row, 0)?, Event::Message(message) if message.id == *id);
            Ok(!held)
        })?;
        Ok(held)
    }

    /// Where a consumer stopped. A new one begins at the start.
    pub(crate) fn position_of(&mut self, channel: &str, consumer: &str) -> Stored<u64> {
        let id = self.inbox(channel)?.id;
        self.run("INSERT OR IGNORE INTO consumers SELECT id, ?2, aged FROM inboxes WHERE id = ?1", (id, consumer))?;
        let position =
            self.find("SELECT position FROM consumers WHERE inbox = ? AND name = ?", (id, consumer), |row| row.get(0))?;
        Ok(position.unwrap_or(0_i64) as u64)
    }

    /// How many consumers a new one joins, or none if it is not new. Those of the HTTP API count apart, so that no
    /// token can use up the machine's own.
    pub(crate) fn consumers_beside_new(&self, channel: &str, consumer: &str) -> Stored<usize> {
        let sql =
            "SELECT (SELECT count(*) FROM consumers WHERE inbox = id AND (name GLOB 'http:*') = (?2 GLOB 'http:*'))
            FROM inboxes WHERE channel = ?1 AND NOT EXISTS (SELECT 1 FROM consumers WHERE inbox = id AND name = ?2)";
        Ok(self.find(sql, [channel, consumer], |row| row.get::<_, u32>(0))?.unwrap_or(0) as usize)
    }

    pub(crate) fn acknowledge(&mut self, channel: &str, consumer: &str, position: u64) -> Stored<()> {
        let inbox = self.inbox(channel)?;
        let sql = "UPDATE consumers SET position = ?3 WHERE inbox = ?1 AND name = ?2 AND position < ?3";
        self.run(sql, (inbox.id, consumer, position.min(inbox.last as u64) as i64)).map(drop)
    }

    /// The next events after a position, headed by an overflow if some are gone.
    pub(crate) fn events_after(&mut self, channel: &str, after: u64) -> Stored<Vec<Delivery>> {
        let inbox = self.inbox(channel)?;
        let (mut deliveries, mut bytes) = (Vec::new(), 0);
        if after >= inbox.last as u64 {
            return Ok(deliveries);
        }
        let sql = "SELECT key, event, added FROM events WHERE key > ? AND key <= ? ORDER BY key";
        self.scan(sql, [inbox.key(after as i64), inbox.key(inbox.last)], |row| {
            let (position, received) = ((row.get::<_, i64>(0)? & POSITIONS) as u64, row.get(2)?);
            if deliveries.is_empty() && position > after + 1 {
                deliveries.push(Delivery {
                    position: position - 1,
                    received,
                    event: Event::Overflow { count: position - 1 - after },
                });
            }
            bytes += row.get_ref(1)?.as_blob()?.len();
            deliveries.push(Delivery { position, received, event: decode(row, 1)? });
            Ok(deliveries.len() < EVENTS_AT_ONCE && bytes < BYTES_AT_ONCE)
        })?;
        Ok(deliveries)
    }

    /// Records the size of each inbox that has grown, and holds it to its limit.
    pub(super) fn settle_inboxes(&mut self) -> Stored<()> {
        let grown = self.inboxes.iter().filter(|(_, inbox)| inbox.grown);
        for (channel, mut inbox) in grown.map(|(channel, inbox)| (channel.clone(), *inbox)).collect::<Vec<_>>() {
            if inbox.bytes > MOST_BYTES {
                let excess = inbox.bytes - MOST_BYTES / 100 * 99;
                self.drop_oldest(&mut inbox, |_, _, freed| freed < excess)?;
            }
            self.run("UPDATE inboxes SET bytes = ? WHERE id = ?", [inbox.bytes, inbox.id])?;
            self.inboxes.insert(channel, Inbox { grown: false, ..inbox });
        }
        Ok(())
    }

    /// Drops old events that every consumer has read. Returns whether more are left.
    pub(super) fn age_inboxes(&mut self) -> Stored<bool> {
        let mut read = Vec::<(String, i64, i64)>::new();
        let sql = "SELECT channel, aged, min(position) FROM inboxes JOIN consumers ON inbox = id GROUP BY id";
        self.scan(sql, [], |row| row.try_into().map(|row| read.push(row)).map(|()| true))?;
        let (cutoff, mut more) = (self.now - KEPT_FOR, false);
        for (channel, aged, read) in read {
            let mut inbox = self.inbox(&channel)?;
            let mut count = 0;
            let last = self.drop_oldest(&mut inbox, |position, added, _| {
                count += 1;
                position <= read && added < cutoff && count <= PRUNED_AT_ONCE
            })?;
            if last > aged {
                self.run("UPDATE inboxes SET aged = ? WHERE id = ?", [last, inbox.id])?;
                self.inboxes.insert(channel, Inbox { grown: true, ..inbox });
            }
            more |= count > PRUNED_AT_ONCE;
        }
        Ok(more)
    }

    /// Drops events while `goes(position, added, bytes freed so far)`, and returns the last position
    /// dropped. The newest stays, since the next position follows from it.
    fn drop_oldest(&self, inbox: &mut Inbox, mut goes: impl FnMut(i64, i64, i64) -> bool) -> Stored<i64> {
        let (mut last, mut freed) = (0, 0);
        let sql = "SELECT key, added, length(event) FROM events WHERE key > ? AND key < ? ORDER BY key";
        self.scan(sql, [inbox.key(0), inbox.key(inbox.last)], |row| {
            let (key, added, size): (i64, i64, i64) = row.try_into()?;
            let goes = goes(key & POSITIONS, added, freed);
            if goes {
                (last, freed) = (key & POSITIONS, freed + size);
            }
            Ok(goes)
        })?;
        self.run("DELETE FROM events WHERE key > ? AND key <= ?", [inbox.key(0), inbox.key(last)])?;
        inbox.bytes -= freed;
        Ok(last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(events: u64) -> Db {
        let mut db = Db::open(None).unwrap();
        for first in 1..=events {
            db.add_event("ops", &Event::Gap { from: "web1".into(), first, last: first }).unwrap();
            db.add_event("other", &Event::Online).unwrap();
        }
        db
    }

    fn positions(db: &mut Db, consumer: &str) -> Vec<u64> {
        let after = db.position_of("ops", consumer).unwrap();
        db.events_after("ops", after).unwrap().iter().map(|delivery| delivery.position).collect()
    }

    #[test]
    fn age_drops_only_what_every_consumer_has_read() {
        let mut db = filled(5);
        for (consumer, position) in [("pager", 4), ("mail", 2)] {
            db.position_of("ops", consumer).unwrap();
            db.acknowledge("ops", consumer, position).unwrap();
        }
        db.now = KEPT_FOR;
        db.prune().unwrap();
        assert_eq!(db.events_after("ops", 0).unwrap().len(), 5);
        db.now += 1;
        db.prune().unwrap();
        assert_eq!(positions(&mut db, "mail"), [3, 4, 5]);
        assert_eq!(positions(&mut db, "new"), [3, 4, 5]);
        assert_eq!(db.events_after("other", 0).unwrap().len(), 5);
    }

    #[test]
    fn a_full_inbox_tells_the_consumers_that_had_not_read() {
        let mut db = filled(5);
        db.position_of("ops", "pager").unwrap();
        db.acknowledge("ops", "pager", 1).unwrap();
        db.inboxes.get_mut("ops").unwrap().bytes += MOST_BYTES;
        db.settle_inboxes().unwrap();
        let events = db.events_after("ops", 1).unwrap();
        assert_eq!((events[0].position, &events[0].event, events[1].position), (4, &Event::Overflow { count: 3 }, 5));
    }
}
