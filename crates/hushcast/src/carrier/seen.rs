//! The envelopes that need not be downloaded again.
//!
//! Ours and strangers' are remembered and forgotten alike. Otherwise a store could tell which are ours
//! by those that we do not ask for.

use std::collections::HashMap;

use hushcast_proto::Timestamp;
use hushcast_waku::MessageHash;

use crate::db::{Db, Stored};

const IN_MEMORY: usize = 50_000;
const UNSAVED: usize = 10_000;

#[derive(Default)]
pub(super) struct Seen {
    new: HashMap<MessageHash, Timestamp>,
    old: HashMap<MessageHash, Timestamp>,
    /// They reach the disk only with a store's progress, so that strangers' traffic writes nothing by itself.
    unsaved: Vec<(MessageHash, Timestamp)>,
}

impl Seen {
    pub(super) fn insert(&mut self, hash: MessageHash, time: Timestamp) {
        if self.new.len() == IN_MEMORY {
            self.old = std::mem::take(&mut self.new);
        }
        if self.unsaved.len() == UNSAVED {
            self.unsaved.drain(..UNSAVED / 2);
        }
        if self.new.insert(hash, time).is_none() {
            self.unsaved.push((hash, time));
        }
    }

    pub(super) fn time_of(&self, hash: &MessageHash, db: &Db) -> Stored<Option<Timestamp>> {
        let remembered = self.new.get(hash).or_else(|| self.old.get(hash));
        remembered.map_or_else(|| db.seen_at(hash), |&time| Ok(Some(time)))
    }

    /// Keeps those that the next pass will list again, since it starts at `fetched`.
    pub(super) fn save(&mut self, fetched: Timestamp, db: &Db) -> Stored<()> {
        self.unsaved
            .drain(..)
            .filter(|&(_, time)| time >= fetched)
            .try_for_each(|(hash, time)| db.keep_seen(&hash, time))
    }

    pub(super) fn forget_since(&mut self, since: Timestamp, db: &Db) -> Stored<()> {
        [&mut self.new, &mut self.old].into_iter().for_each(|known| known.retain(|_, time| *time < since));
        self.unsaved.retain(|&(_, time)| time < since);
        db.forget_seen(since)
    }
}
