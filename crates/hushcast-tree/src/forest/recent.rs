//! Which packets of a stream are in the cache. Sets of them are masks over its 32 slots.

use crate::{CACHED_PACKETS, PacketId};

/// A set of one stream's slots.
pub(super) type Slots = u32;

/// A node that was away may have missed this many packets; a longer jump is a poster using up the numbers.
const LONGEST_JUMP: u64 = 1 << 32;
/// With nothing to compare a number to.
const HIGHEST_FIRST: u64 = 1 << 56;

pub(super) const fn only(slot: usize) -> Slots {
    1 << slot
}

#[derive(Default)]
pub(super) struct Recent(Vec<PacketId>);

impl Recent {
    pub(super) fn ids(&self) -> &[PacketId] {
        &self.0
    }

    pub(super) fn all(&self) -> Slots {
        ((1_u64 << self.0.len()) - 1) as Slots
    }

    pub(super) fn find(&self, id: PacketId) -> Option<usize> {
        self.0.iter().position(|&kept| kept == id)
    }

    pub(super) fn newest(&self) -> Option<u64> {
        self.0.iter().map(|id| id.number).max()
    }

    pub(super) fn is_far_future(&self, number: u64) -> bool {
        number > self.newest().map_or(HIGHEST_FIRST, |newest| newest.saturating_add(LONGEST_JUMP))
    }

    pub(super) fn each(&self, slots: Slots) -> impl Iterator<Item = (PacketId, usize)> {
        self.0.iter().copied().zip(0..).filter(move |&(_, slot)| slots & only(slot) != 0)
    }

    pub(super) fn oldest(&self, slots: Slots) -> Option<(PacketId, usize)> {
        self.each(slots).min()
    }

    /// The slot for a new packet, unless that is older than all of a full cache.
    pub(super) fn room_for(&self, id: PacketId) -> Option<usize> {
        match self.0.len() {
            CACHED_PACKETS => self.oldest(Slots::MAX).filter(|&(oldest, _)| oldest < id).map(|(_, slot)| slot),
            free => Some(free),
        }
    }

    pub(super) fn put(&mut self, slot: usize, id: PacketId) {
        match self.0.get_mut(slot) {
            Some(kept) => *kept = id,
            None => self.0.push(id),
        }
    }

    /// What a neighbour that has `theirs` lacks, and would have room for.
    pub(super) fn lacking(&self, theirs: &[PacketId]) -> Slots {
        let floor = theirs.iter().min().filter(|_| theirs.len() >= CACHED_PACKETS);
        let lacks = |id: &PacketId| Some(id) > floor && !theirs.contains(id);
        self.each(Slots::MAX).filter(|(id, _)| lacks(id)).fold(0, |slots, (_, slot)| slots | only(slot))
    }
}
