//! Moving packets along a tree.
//!
//! The cache is also the queue: a link only notes which slots it is owed. So that a fast poster does
//! not overwrite what a busy branch has yet to send, each node says when a packet has crossed its
//! side of the tree, and the poster keeps only part of a cache's worth under way.

use std::time::Duration;

use super::recent::{Slots, only};
use super::tree::{Briefing, Tree};
use super::{Event, Node};
use crate::{CACHED_PACKETS, Cache, MAX_BODY, Message, Packet, PacketId, Place};

/// How long a poster waits for the slowest branch. Nobody can hold a stream up for longer.
const PATIENCE: Duration = Duration::from_secs(2);

impl Tree {
    fn cache_slot(&self, slot: usize) -> u32 {
        self.row * CACHED_PACKETS as u32 + slot as u32
    }

    fn read(&self, node: &mut Node, cache: &mut impl Cache, (id, slot): (PacketId, usize)) -> Option<Packet> {
        let packet = cache.get(self.cache_slot(slot)).and_then(|record| Packet::from_record(self.key, id, &record));
        node.counters.damaged += u64::from(packet.is_none());
        packet
    }

    /// Puts a packet in the place of the oldest, and owes it to everyone.
    fn keep(&mut self, node: &mut Node, cache: &mut impl Cache, packet: &Packet, id: PacketId, slot: usize) {
        let evicted = only(slot) & self.recent.all();
        self.pay(node, evicted);
        self.note(evicted, evicted);
        cache.put(self.cache_slot(slot), &packet.record());
        self.recent.put(slot, id);
        for link in self.links.values_mut() {
            link.owed |= only(slot);
            link.awaited &= !only(slot);
            if let Briefing::Sending(slots) = &mut link.briefing {
                *slots &= !only(slot);
            }
        }
        if let Some(own) = &mut self.own {
            own.unread |= only(slot);
        }
    }

    pub(super) fn handle_packet(
        &mut self,
        node: &mut Node,
        cache: &mut impl Cache,
        from: Place,
        packet: &Packet,
        receipt: bool,
    ) {
        let (key, id) = (self.key, packet.id());
        let counters = &mut node.counters;
        let slot = match (self.recent.find(id), self.recent.room_for(id)) {
            _ if !self.links.contains_key(&from) => return counters.unsolicited += 1,
            _ if packet.body.len() > MAX_BODY => return counters.oversized += 1,
            (known @ Some(_), _) | (known, None) => {
                counters.replayed += 1;
                known
            }
            _ if !packet.is_genuine() => return counters.forged += 1,
            _ if self.recent.is_far_future(id.number) => return counters.far_future += 1,
            (None, Some(slot)) => {
                counters.received += 1;
                self.keep(node, cache, packet, id, slot);
                Some(slot)
            }
        };
        if receipt {
            node.send(from, Message::Kept { key, id });
        }
        match slot.zip(self.links.get_mut(&from)) {
            Some((slot, link)) => {
                link.owed &= !only(slot);
                link.awaited &= !only(slot);
                link.debts |= only(slot);
                self.note(only(slot), 0);
            }
            None => node.send(from, Message::Passed { key, ids: vec![id] }),
        }
    }

    pub(super) fn post(&mut self, node: &mut Node, cache: &mut impl Cache, packet: &Packet) {
        let (key, id) = (self.key, packet.id());
        let known = self.recent.find(id);
        let slot = known.or_else(|| self.recent.room_for(id).inspect(|&slot| self.keep(node, cache, packet, id, slot)));
        let with_parent = self.parent.and_then(|parent| self.links.get(&parent)).map_or(0, |link| !link.owed);
        let Some(own) = &mut self.own else { return };
        match slot {
            Some(slot) => {
                own.unread &= !only(slot);
                own.unkept |= only(slot);
                own.unpassed |= only(slot);
                self.note(only(slot) & with_parent, 0);
            }
            // The stream has moved on, and no cache would take it.
            None => own.notes.extend([Event::Kept(key, id.number), Event::Passed(key, id.number)]),
        }
    }

    /// Tells the poster which of its packets have been `kept` by another node, and which have `passed`.
    fn note(&mut self, kept: Slots, passed: Slots) {
        let Some(own) = &mut self.own else { return };
        let (key, kept, passed) = (self.key, (kept | passed) & own.unkept, passed & own.unpassed);
        own.notes.extend(self.recent.each(kept).map(|(id, _)| Event::Kept(key, id.number)));
        own.notes.extend(self.recent.each(passed).map(|(id, _)| Event::Passed(key, id.number)));
        own.unkept &= !kept;
        own.unpassed &= !passed;
        own.patience.take_if(|_| passed != 0);
    }

    fn slots_of(&self, ids: &[PacketId]) -> Slots {
        ids.iter().filter_map(|&id| self.recent.find(id)).fold(0, |slots, slot| slots | only(slot))
    }

    pub(super) fn note_kept(&mut self, ids: &[PacketId]) {
        self.note(self.slots_of(ids), 0);
    }

    pub(super) fn handle_passed(&mut self, from: Place, ids: &[PacketId]) {
        let passed = self.slots_of(ids);
        if let Some(link) = self.links.get_mut(&from) {
            link.awaited &= !passed;
            self.note(passed, 0);
        }
    }

    pub(super) fn has_to_send(&self) -> bool {
        self.links.values().any(|link| link.owed != 0)
    }

    /// Uses a turn of the limiter. Only now is it decided who still lacks what.
    pub(super) fn send_one(&mut self, node: &mut Node, cache: &mut impl Cache) -> bool {
        let owed = self.links.values().fold(0, |owed, link| owed | link.owed);
        let Some((id, slot)) = self.recent.oldest(owed) else { return false };
        let packet = self.read(node, cache, (id, slot));
        let lacks = |place: &Place| self.links.get(place).is_some_and(|link| link.owed & only(slot) != 0);
        let Some(to) = self.parent.into_iter().chain(self.dependants()).find(lacks) else { return false };
        let Some(link) = self.links.get_mut(&to) else { return false };
        link.owed &= !only(slot);
        let Some(packet) = packet else { return false };
        link.awaited |= only(slot);
        let receipt = self.own.as_ref().is_some_and(|own| own.unkept & only(slot) != 0);
        node.send(to, Message::Packet { packet, receipt });
        node.counters.sent += 1;
        true
    }

    /// Tells each neighbour which of the packets that it sent need no longer hold up their poster.
    fn pay(&mut self, node: &mut Node, passed: Slots) {
        for (&place, link) in &mut self.links {
            let paid = link.debts & passed;
            if paid != 0 {
                link.debts &= !paid;
                let ids = self.recent.each(paid).map(|(id, _)| id).collect();
                node.send(place, Message::Passed { key: self.key, ids });
            }
        }
    }

    pub(super) fn settle(&mut self, node: &mut Node) {
        if self.is_root() {
            // Every new subscriber comes here, so no cache would serve them better.
            self.note(Slots::MAX, 0);
        }
        if !self.is_subscribed() || node.now < self.held_until {
            if let Some(own) = &mut self.own {
                own.patience = None;
            }
            return;
        }
        let (owed, awaited) = self.links.values().fold((0, 0), |(o, a), link| (o | link.owed, a | link.awaited));
        let unread = self.own.as_ref().map_or(0, |own| own.unread);
        let passed = !(owed | awaited | unread);
        self.pay(node, passed);
        self.note(0, passed);

        let Some(own) = &mut self.own else { return };
        let overdue = own.unpassed & !own.unkept & !owed;
        if overdue == 0 {
            own.patience = None;
        } else if *own.patience.get_or_insert(node.now + PATIENCE) <= node.now {
            self.note(0, overdue);
        }
    }

    /// Tells each new dependant once it has had the recent packets.
    pub(super) fn brief(&mut self, node: &mut Node) {
        let current = self.is_current(node.now);
        for (&place, link) in &mut self.links {
            if current && let Briefing::Pending = link.briefing {
                link.briefing = Briefing::Sending(link.owed);
            }
            if matches!(link.briefing, Briefing::Sending(slots) if slots & link.owed == 0) {
                link.briefing = Briefing::Done;
                node.send(place, Message::Current { key: self.key });
            }
        }
    }

    pub(super) fn has_event(&self, now: Duration) -> bool {
        let differs = |told| told != self.is_current(now);
        self.own.as_ref().is_some_and(|own| !own.notes.is_empty() || own.unread != 0 || differs(own.told_current))
    }

    pub(super) fn next_event(&mut self, node: &mut Node, cache: &mut impl Cache) -> Option<Event> {
        let current = self.is_current(node.now);
        loop {
            let own = self.own.as_mut()?;
            if let Some(note) = own.notes.pop_front() {
                return Some(note);
            }
            let Some((id, slot)) = self.recent.oldest(own.unread) else {
                let changed = std::mem::replace(&mut own.told_current, current) != current;
                return changed.then_some(if current { Event::Current(self.key) } else { Event::Adrift(self.key) });
            };
            own.unread &= !only(slot);
            if let Some(packet) = self.read(node, cache, (id, slot)) {
                return Some(Event::Packet(packet));
            }
        }
    }
}
