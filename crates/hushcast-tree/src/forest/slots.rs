//! Sharing out the 4,096 streams.

use std::collections::BTreeMap;

use super::tree::Tree;
use super::{Forest, Full};
use crate::sender::Sponsor;
use crate::{Cache, OWN_STREAMS, STREAMS, StreamKey};

/// How many streams that are not dormant each sponsor has, and which rows of the cache are free.
#[derive(Default)]
pub(super) struct Shares {
    held: BTreeMap<Sponsor, usize>,
    total: usize,
    freed_rows: Vec<u32>,
}

impl Shares {
    fn of(&self, sponsor: Sponsor) -> usize {
        self.held.get(&sponsor).copied().unwrap_or(0)
    }

    pub(super) fn count(&mut self, sponsor: Sponsor, change: isize) {
        self.total = self.total.saturating_add_signed(change);
        match self.of(sponsor).saturating_add_signed(change) {
            0 => self.held.remove(&sponsor),
            held => self.held.insert(sponsor, held),
        };
    }

    pub(super) fn free(&mut self, row: u32) {
        self.freed_rows.push(row);
    }

    /// A neighbour may hold as many streams as are still free, so one alone gets half.
    pub(super) fn has_room(&self, sponsor: Sponsor) -> bool {
        let free = STREAMS.saturating_sub(self.total);
        let reserved = OWN_STREAMS.saturating_sub(self.of(None));
        sponsor.map_or(free > 0, |_| self.of(sponsor) < free.saturating_sub(reserved))
    }
}

impl<C: Cache> Forest<C> {
    /// Makes sure of a tree for `key` that may stop being dormant.
    pub(super) fn make_room(&mut self, key: StreamKey, sponsor: Sponsor) -> Result<(), Full> {
        match self.trees.get_mut(&key) {
            Some(tree) if !tree.is_dormant() => return Ok(()),
            _ if !self.shares.has_room(sponsor) => return Err(Full),
            Some(tree) => tree.sponsor = sponsor,
            None => {
                if self.trees.len() == STREAMS {
                    self.evict().ok_or(Full)?;
                }
                let row = self.shares.freed_rows.pop().unwrap_or(self.trees.len() as u32);
                self.trees.insert(key, Tree::new(key, row, sponsor));
            }
        }
        Ok(())
    }

    /// Forgets the longest-dormant stream of the sponsor with the most, so that a flood displaces its own.
    fn evict(&mut self) -> Option<()> {
        let dormant = || self.trees.values().filter(|tree| tree.is_dormant());
        let mut counts: BTreeMap<Sponsor, usize> = BTreeMap::new();
        dormant().for_each(|tree| *counts.entry(tree.sponsor).or_default() += 1);
        let key = dormant().min_by_key(|tree| (std::cmp::Reverse(counts.get(&tree.sponsor)), tree.idle_since))?.key;
        self.trees.remove(&key).map(|tree| self.shares.free(tree.row))
    }
}
