//! Finding a place in an inbox.

use hushcast_proto::{Event, Timestamp};

use super::inbox::{Inbox, POSITIONS, hint};
use super::{Db, Stored, decode};
use crate::{Bookmark, Start};

impl Db {
    pub(crate) fn locate(&mut self, channel: &str, start: &Start) -> Stored<Option<Bookmark>> {
        let inbox = self.inbox(channel)?;
        let oldest = self.find("SELECT min(key) FROM events WHERE key > ?", [inbox.key(0)], |row| row.get(0))?;
        let gone = oldest.flatten().filter(|_| inbox.last > 0).map_or(0, |key: i64| (key & POSITIONS) - 1);
        let after = match start {
            Start::Oldest => Some(gone),
            Start::Newest(count) => Some(inbox.last.saturating_sub_unsigned(*count).max(gone)),
            Start::Time(time) => Some(self.last_before(inbox, gone, *time)?),
            Start::After(position) => i64::try_from(*position).ok().filter(|&position| position <= inbox.last),
            Start::AfterMessage(prefix, depth) => self.position_of_message(inbox, prefix, *depth)?,
            Start::Consumer(name) => Some(self.position_of(channel, name)? as i64),
        };
        after.map(|after| Ok(Bookmark { after: after as u64, received: self.added(inbox, after)? })).transpose()
    }

    fn added(&self, inbox: Inbox, position: i64) -> Stored<Option<Timestamp>> {
        self.find("SELECT added FROM events WHERE key = ?", [inbox.key(position)], |row| row.get(0))
    }

    fn last_before(&self, inbox: Inbox, gone: i64, time: Timestamp) -> Stored<i64> {
        let (mut low, mut high) = (gone, inbox.last);
        while low < high {
            let middle = high - (high - low) / 2;
            if self.added(inbox, middle)? < Some(time) { low = middle } else { high = middle - 1 }
        }
        Ok(low)
    }

    /// From the newest back, so that it costs no more than reading what follows.
    fn position_of_message(&self, inbox: Inbox, prefix: &[u8; 6], depth: u64) -> Stored<Option<i64>> {
        let mut found = None;
        let sql = "SELECT key, event FROM events WHERE hint = ? AND key BETWEEN ? AND ? ORDER BY key DESC";
        self.scan(
            sql,
            (hint(prefix), inbox.key(inbox.last.saturating_sub_unsigned(depth)), inbox.key(inbox.last)),
            |row| {
                let wanted = matches!(decode(row, 1)?, Event::Message(message) if message.id.0.starts_with(prefix));
                found = wanted.then_some(row.get::<_, i64>(0)? & POSITIONS);
                Ok(!wanted)
            },
        )?;
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_or_a_count_finds_its_place_among_what_is_kept() {
        let mut db = Db::open(None).unwrap();
        assert_eq!(db.locate("empty", &Start::Oldest).unwrap().unwrap().after, 0);
        for now in [10, 20, 20, 30, 40] {
            db.now = now;
            db.add_event("ops", &Event::Online).unwrap();
        }
        db.run("DELETE FROM events WHERE added = 10", []).unwrap();
        let mut after = |channel, start| db.locate(channel, &start).unwrap().map(|bookmark| bookmark.after);
        assert_eq!([0, 20, 21, 40, 41].map(|time| after("ops", Start::Time(time)).unwrap()), [1, 1, 3, 4, 5]);
        assert_eq!([0, 2, u64::MAX].map(|count| after("ops", Start::Newest(count)).unwrap()), [5, 3, 1]);
        assert_eq!((after("ops", Start::After(6)), after("empty", Start::Oldest)), (None, Some(0)));
    }
}
