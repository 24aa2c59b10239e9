//! From blocks and heads to sealed envelopes. Every attempt is sealed afresh: stores refuse an old
//! timestamp, and repeated ciphertext would link two topics.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::heads::SignedHead;
use super::tree::TREE_CARGO;
use super::{Conversation, EraId, Kind};
use crate::Context;
use crate::block::{Block, CARGO_BYTES};
use crate::budget::{Claimant, Class};
use crate::carrier::{Carrier, Consignment, Destination, Reach, Route};
use crate::ids::{CONTROL, LogId};
use crate::ranges::Indices;
use crate::storage::Stored;
use crate::window::day_of;

/// What an envelope carries. In a group, it is the envelope's plaintext.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Cargo {
    pub(super) blocks: Vec<ByteBuf>,
    pub(super) head: Option<SignedHead>,
}

/// One envelope's worth of a log.
pub(super) struct Load {
    pub(super) cargo: Cargo,
    pub(super) indices: Indices,
    pub(super) era: EraId,
}

impl Conversation {
    pub(super) fn transmit(&mut self, cx: &mut Context, carrier: &mut Carrier) -> Stored<()> {
        if self.charter.kind == Kind::Pair && !self.tend_pair(cx, carrier) {
            return Ok(());
        }
        for channel in self.channels.ids() {
            let Some(log) = self.channels.get(&channel).map(|state| state.outbox.log) else { continue };
            while self.writes(log) && self.send_own(cx, carrier, log)? {}
        }
        self.send_repairs(cx, carrier)?;
        self.send_head(cx, carrier)
    }

    /// Sends one envelope of our own log, or prepares one. Returns whether to go on.
    fn send_own(&mut self, cx: &mut Context, carrier: &mut Carrier, log: LogId) -> Stored<bool> {
        let Some(outbox) = self.channels.get(&log.channel).map(|state| &state.outbox) else { return Ok(false) };
        let mut unconfirmed = self.logs.get(&log).map(|state| state.kept.clone()).unwrap_or_default();
        unconfirmed.remove_all(&outbox.confirmed);
        unconfirmed.remove_all(&outbox.flying);
        let mut due = unconfirmed.clone();
        due.remove_all(&outbox.carried);

        // New messages go before repeats, so that a store that keeps nothing holds nothing up.
        let repeating = due.is_empty() && !outbox.has_drafts();
        if repeating {
            let repeats = !unconfirmed.is_empty() && carrier.network.reach == Reach::Store;
            if !(repeats && self.alarm.is_due(outbox.retry_at, cx.now.steady)) {
                return Ok(false);
            }
            due = unconfirmed;
        }
        // Every channel may have one envelope under way, however much the others are sending.
        if !carrier.has_room() && !outbox.flying.is_empty() {
            self.waits_for_room = true;
            return Ok(false);
        }
        if due.is_empty() && !self.alarm.is_due(outbox.gathers_until(), cx.now.steady) {
            return Ok(false);
        }
        let by_tree = !repeating && carrier.network.trees && self.fits_a_tree(cx, log, due.first_from(0))?;
        if carrier.budget.quota.is_some() && !by_tree {
            // What comes while one envelope is under way shares the next.
            if !outbox.flying.is_empty() {
                return Ok(false);
            }
            let class = self.class_of(cx, log, due.first_from(0), repeating)?;
            if !self.may_send(carrier, class, Claimant::Channel(self.id, log.channel)) {
                return Ok(false);
            }
        }
        if due.is_empty() {
            let epoch = self.epoch_for_drafts(cx, log.channel, carrier.network)?;
            return self.cut(cx, log.channel, epoch);
        }

        let Load { cargo, indices, era } =
            self.load_up(cx, log, &due, if by_tree { TREE_CARGO } else { CARGO_BYTES })?;
        if let Some(state) = self.channels.transient(log.channel) {
            state.outbox.flying.add_all(&indices);
        }
        let consignment = Consignment { conversation: self.id, log, indices };
        if by_tree
            && let Some(seed) = self.take_tree(cx, era)
            && let Some(envelope) = self.ratchet_cargo(cx, era, &cargo).and_then(|packet| self.seal(cx, era, &packet))
        {
            carrier.hand_over(Destination::Tree(seed), cx.now.wall, envelope, Some(consignment));
            return Ok(true);
        }
        let route = if log.channel == CONTROL { None } else { self.route(cx, carrier, log.channel)? };
        self.publish(cx, carrier, era, route, &cargo, Some(consignment));
        Ok(true)
    }

    /// Whether the quota lets an envelope go now.
    pub(super) fn may_send(&mut self, carrier: &mut Carrier, class: Class, claimant: Claimant) -> bool {
        let admitted = carrier.budget.admit(class, claimant);
        self.waits_for_room |= !admitted;
        admitted
    }

    /// The urgency of our own log from block `first`, or without one from the drafts. A critical message
    /// cannot pass those before it, so it makes them critical too.
    fn class_of(&self, cx: &mut Context, log: LogId, first: Option<u64>, repeating: bool) -> Stored<Class> {
        let before = match first {
            Some(index) => self.label(cx, log, index)?.map(|label| label.header.seq_before()),
            None => self.logs.get(&log).map(|state| state.top.end.seq),
        };
        let Some(outbox) = self.channels.get(&log.channel).map(|state| &state.outbox) else { return Ok(Class::Upkeep) };
        Ok(match () {
            () if repeating && !outbox.retries.is_fresh() => Class::Upkeep,
            () if log.channel == CONTROL => Class::Keys,
            () if outbox.critical > before.unwrap_or(0) => Class::Critical,
            () if repeating => Class::Upkeep,
            () => Class::Ordinary,
        })
    }

    /// As many of `wanted` as fit in `room`, from the lowest; at least one.
    pub(super) fn load_up(&mut self, cx: &mut Context, log: LogId, wanted: &Indices, mut room: usize) -> Stored<Load> {
        let mut load = Load { cargo: Cargo::default(), indices: Indices::default(), era: self.sending_era() };
        for index in wanted.runs().flatten() {
            let size = self.label(cx, log, index)?.map_or(0, |label| label.size as usize + 3);
            if size > room && !load.indices.is_empty() {
                break;
            }
            let bytes = self.block(cx, log, index)?;
            if log.channel == CONTROL {
                // The news of a new era has to travel under the old one.
                let era = Block::decode(&bytes).map_or(load.era, |block| (block.header.mark.epoch.era, 0));
                if !load.indices.is_empty() && era != load.era {
                    break;
                }
                load.era = era;
            }
            room = room.saturating_sub(size);
            load.cargo.blocks.push(bytes.into());
            load.indices.add(index..index + 1);
        }
        Ok(load)
    }

    /// Seals `cargo` for its route, or without one for each topic of the heads.
    pub(super) fn publish(
        &mut self,
        cx: &mut Context,
        carrier: &mut Carrier,
        era: EraId,
        route: Option<Route>,
        cargo: &Cargo,
        mut consignment: Option<Consignment>,
    ) {
        let by_shard = |topic| (topic, false);
        let routes = route.map_or_else(
            || self.head_topics(era, cx.now.wall).into_iter().map(by_shard).collect(),
            |route| vec![route],
        );
        for route in routes {
            let envelope = match self.ratchet_cargo(cx, era, cargo) {
                Some(packet) => self.seal(cx, era, &packet),
                None => self.seal(cx, era, cargo),
            };
            if let Some(envelope) = envelope {
                carrier.consign(route, cx.now.wall, envelope, consignment.take());
            }
        }
    }

    pub(super) fn seal(&mut self, cx: &mut Context, era: EraId, packet: &impl Serialize) -> Option<Vec<u8>> {
        let keys = self.charter.transient().era(era)?.window.keys(day_of(cx.now.wall));
        Some(keys.seal(cx.rng, cx.now.wall, packet))
    }
}
