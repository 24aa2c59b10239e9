//! The web of trust. A feed's vouches are a list, which it posts again before the caches forget it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::body::{Cargo, PAGE, PAGES};
use super::{Feed, Source, Strand};
use crate::storage::Stored;
use crate::{CACHED_PACKETS, Context, Error, StreamKey, Timestamp, limits};

/// A page is posted again once this many packets have followed it.
const REPOST_AFTER: u64 = CACHED_PACKETS - 2 * PAGES as u64;
/// Streams that are no longer followed are remembered, so that a new vouch repeats no message.
const MOST_REMEMBERED: usize = 8 * limits::FOLLOWED;

impl Feed {
    /// Those that have been posted, and those about to be.
    pub(super) fn vouches(&self) -> BTreeSet<StreamKey> {
        let edits = &self.state.outbox.edits;
        let posted = self.sources.get(&self.state.key).into_iter().flat_map(|source| source.vouches());
        posted.chain(edits.keys().copied()).filter(|key| edits.get(key) != Some(&false)).collect()
    }

    pub(crate) fn vouch(&mut self, key: StreamKey, vouched: bool, time: Timestamp) -> Result<(), Error> {
        self.check_may_write()?;
        let (name, vouches) = (&self.state.name, self.vouches());
        let refusal = match (vouched, vouches.contains(&key)) {
            _ if key == self.state.key => format!("that is the code of {name:?} itself; give another feed's"),
            (false, false) => {
                format!("{name:?} does not vouch for that feed; `hushcast vouch {name}` lists those it does")
            }
            (true, false) if vouches.len() >= limits::VOUCHES => {
                format!("{name:?} vouches for its limit of {} feeds; withdraw one first", limits::VOUCHES)
            }
            _ => {
                self.state.edit().outbox.edit_vouch(key, vouched, time);
                return Ok(());
            }
        };
        Err(Error::Setting(refusal))
    }

    /// The next page that has changed, or is about to leave the caches.
    pub(super) fn next_page(&mut self) -> Option<Cargo> {
        let source = self.sources.get(&self.state.key)?;
        let posted = |page| source.pages.get(&page).map(|(_, keys)| keys.clone()).unwrap_or_default();
        for page in (0..PAGES).filter(|_| !self.state.outbox.edits.is_empty()).collect::<Vec<_>>() {
            let (edits, mut keys) = (&mut self.state.edit().outbox.edits, posted(page));
            edits.retain(|&key, vouched| *vouched != source.vouches().any(|present| present == key));
            keys.retain(|key| edits.remove(key).is_none());
            let room = PAGE - keys.len();
            keys.extend(edits.extract_if(.., |_, vouched| *vouched).take(room).map(|(key, _)| key));
            if keys != posted(page) {
                return Some(Cargo::Vouches { page, keys });
            }
        }
        if !self.state.outbox.edits.is_empty() {
            // Another poster has filled the list.
            self.state.edit().outbox.edits.clear();
        }
        let is_writing = !self.state.outbox.is_empty() || self.state.outbox.pages_in_doubt;
        let (&page, _) = source.pages.iter().find(|(_, (at, _))| is_writing && source.newest - at >= REPOST_AFTER)?;
        Some(Cargo::Vouches { page, keys: posted(page) })
    }

    /// Works out which streams are within the depth: the nearest first, as far as the limit allows.
    pub(super) fn weave(&mut self, cx: &mut Context) -> Stored<()> {
        let mut followed = BTreeMap::from([(self.state.key, 0)]);
        let mut queue = VecDeque::from([(self.state.key, 0)]);
        self.beyond_limit = false;
        while let Some((voucher, steps)) = queue.pop_front().filter(|&(_, steps)| steps < self.state.depth) {
            for key in self
                .sources
                .get(&voucher)
                .into_iter()
                .filter(|source| source.informed)
                .flat_map(|source| source.vouches())
            {
                if followed.contains_key(&key) {
                    continue;
                }
                self.beyond_limit = followed.len() > limits::FOLLOWED;
                if !self.beyond_limit {
                    followed.insert(key, steps + 1);
                    queue.push_back((key, steps + 1));
                }
            }
        }
        for key in self.sources.ids().into_iter().filter(|key| !followed.contains_key(key)) {
            if self.sources.len() > MOST_REMEMBERED {
                self.sources.remove(key);
                Source::erase_notes(cx, &self.state.reading(key))?;
            } else if let Some(source) = self.sources.transient(key) {
                (source.current, source.informed) = (false, false);
            }
        }
        self.weaves += 1;
        let since = |key| self.followed.get(&key).map_or(self.weaves, |strand| strand.since);
        let strands = followed.into_iter().map(|(key, steps)| (key, Strand { steps, since: since(key) })).collect();
        self.followed = strands;
        Ok(())
    }
}
