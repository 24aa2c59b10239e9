//! Sending again what another member says it misses. The writer answers at once; the others wait
//! their turn, and stand down when they see the blocks go by.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Conversation;
use super::transmit::Load;
use crate::Context;
use crate::budget::{Claimant, Class};
use crate::carrier::Carrier;
use crate::context::{Backoff, HOUR, SECOND};
use crate::ids::{CONTROL, CONTROL_LOG, LogId, MemberId, OWNER};
use crate::ranges::Indices;
use crate::storage::Stored;

/// Envelopes sent for one request. Whoever misses more asks again.
const ENVELOPES_PER_REQUEST: u32 = 32;
/// Once a member has asked for the same more often than this, about that many others answer regardless.
const PATIENT_REQUESTS: u32 = 3;
const INSISTING_MEMBERS: u64 = 4;
const LONGEST_REMINDER: u64 = 6 * HOUR;

struct Want {
    indices: Indices,
    due: u64,
    envelopes: u32,
    /// Blocks going by are no reason to stand down: the asker evidently does not hear them.
    insists: bool,
}

#[derive(Default)]
pub(super) struct Repairs {
    wants: BTreeMap<(LogId, MemberId), Want>,
    /// The first block that each member last asked for, and how many times in a row.
    asked: BTreeMap<(LogId, MemberId), (u64, u32)>,
    /// When the control log was last repaired from here.
    decrees_sent_at: u64,
    remind_at: Option<u64>,
    reminders: Backoff,
}

impl Repairs {
    pub(super) fn cancel(&mut self, log: LogId, index: u64) {
        self.wants_of(log).filter(|want| !want.insists).for_each(|want| want.indices.remove(index..index + 1));
    }

    pub(super) fn forget(&mut self, log: LogId) {
        self.asked.retain(|&(asked, _), _| asked != log);
        self.wants.retain(|&(wanted, _), _| wanted != log);
    }

    fn wants_of(&mut self, log: LogId) -> impl Iterator<Item = &mut Want> {
        self.wants.range_mut((log, 0)..=(log, MemberId::MAX)).map(|(_, want)| want)
    }

    /// Returns how many times in a row the member has now asked for blocks from `first`.
    fn count_request(&mut self, key: (LogId, MemberId), first: u64) -> u32 {
        let (last, times) = self.asked.entry(key).or_default();
        *times = if std::mem::replace(last, first) == first { times.saturating_add(1) } else { 1 };
        *times
    }

    pub(super) fn satisfied(&mut self, log: LogId, member: MemberId, through: u64) {
        if self.asked.get(&(log, member)).is_some_and(|&(first, _)| first <= through) {
            self.asked.remove(&(log, member));
        }
        if let Some(want) = self.wants.get_mut(&(log, member)) {
            want.indices.remove(0..through.saturating_add(1));
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.wants.is_empty()
    }

    /// The roster has changed, so those who have not heard are reminded soon.
    pub(super) fn restart_reminders(&mut self, cx: &mut Context) {
        self.reminders.reset();
        self.remind_at = Some(cx.after(2 * SECOND));
    }
}

impl Conversation {
    pub(super) fn want(&mut self, cx: &mut Context, log: LogId, member: MemberId, ranges: &[Range<u64>]) -> Stored<()> {
        let Some(state) = self.logs.get(&log) else { return Ok(()) };
        let mut indices = state.kept.shared_with(&ranges.iter().cloned().collect());
        if indices.is_empty() {
            return Ok(());
        }
        // Of what came before it, a joiner needs only the last block: that tells it where to begin.
        indices.remove(0..self.floor_for(cx, log, member)?);
        let members = self.charter.roster.members.len() as u64;
        let times = self.repairs.count_request((log, member), indices.first_from(0).unwrap_or(0));
        let insists = times > PATIENT_REQUESTS && cx.rng.next_u64() % members < INSISTING_MEMBERS;
        let turn = SECOND / 2 + 20 * members;
        let due = match log.writer == self.charter.me {
            // A crowd that joins at once asks for the same decrees, and those who ask meanwhile share one answer.
            true if log == CONTROL_LOG => cx.now.steady.max(self.repairs.decrees_sent_at + 10 * members),
            true => cx.now.steady,
            false => cx.after(turn),
        };
        let earlier = self.repairs.wants.get(&(log, member)).map_or(due, |want| want.due);
        self.repairs.wants.insert((log, member), Want { indices, due: due.min(earlier), envelopes: 0, insists });
        Ok(())
    }

    pub(super) fn floor_for(&self, cx: &mut Context, log: LogId, member: MemberId) -> Stored<u64> {
        let (Some(state), Some(member)) = (self.logs.get(&log), self.charter.member(member)) else { return Ok(0) };
        let mut mark = state.top;
        loop {
            if let Some(floor) = mark.floor(member.since) {
                return Ok(floor.index);
            }
            match self.label(cx, log, mark.base.index)? {
                Some(label) => mark = label.header.mark,
                None => return Ok(0),
            }
        }
    }

    pub(super) fn send_repairs(&mut self, cx: &mut Context, carrier: &mut Carrier) -> Stored<()> {
        self.remind(cx)?;
        for key in self.repairs.wants.keys().copied().collect::<Vec<_>>() {
            while self.send_repair(cx, carrier, key)? {}
        }
        Ok(())
    }

    /// Sends one envelope toward a request. Returns whether to go on.
    fn send_repair(&mut self, cx: &mut Context, carrier: &mut Carrier, key: (LogId, MemberId)) -> Stored<bool> {
        let (log, _) = key;
        let Some(want) = self.repairs.wants.get_mut(&key) else { return Ok(false) };
        let indices = self.logs.get(&log).map(|state| state.kept.shared_with(&want.indices)).unwrap_or_default();
        if indices.is_empty() || want.envelopes == ENVELOPES_PER_REQUEST {
            self.repairs.wants.remove(&key);
            return Ok(false);
        }
        if !carrier.hurried && !self.alarm.is_due(want.due, cx.now.steady) {
            return Ok(false);
        }
        if !carrier.has_room() || !carrier.budget.admit(Class::Upkeep, Claimant::Repairs(self.id)) {
            self.waits_for_room = true;
            return Ok(false);
        }
        want.envelopes += 1;
        if log == CONTROL_LOG {
            self.repairs.decrees_sent_at = cx.now.steady;
        }
        let Load { cargo, indices, era } = self.load_up(cx, log, &indices, crate::block::CARGO_BYTES)?;
        self.repairs.wants_of(log).for_each(|want| want.indices.remove_all(&indices));
        self.publish(cx, carrier, era, None, &cargo, None);
        Ok(true)
    }

    /// A member that missed a change of the roster may not know to ask, and after a removal it hears
    /// nothing else. So the change is repeated unasked, which also keeps it in the stores.
    fn remind(&mut self, cx: &mut Context) -> Stored<()> {
        let Some(tip) = self.logs.get(&CONTROL_LOG).map(|log| log.passed.index) else { return Ok(()) };
        let since_last = cx.now.since(self.contacts.get(&self.charter.me).map_or(0, |own| own.heard));
        let overdue = cx.now.steady + LONGEST_REMINDER.saturating_sub(since_last);
        let due = *self.repairs.remind_at.get_or_insert(overdue.min(cx.now.steady + 10 * SECOND));
        if !self.alarm.is_due(due, cx.now.steady) {
            return Ok(());
        }
        let next = cx.after(self.repairs.reminders.next(4 * SECOND, 2, LONGEST_REMINDER));
        self.repairs.remind_at = Some(next);
        self.alarm.set(next);

        let era = self.charter.newest_era().0;
        let writes = !self.own_logs().is_empty();
        let lagging = self.charter.others().map(|(member, _)| member).filter(|member| {
            let cut_off = self.contacts.get(member).is_none_or(|contact| contact.era < era);
            self.charter.me == OWNER || writes && cut_off
        });
        for member in lagging.collect::<Vec<_>>() {
            self.want(
                cx,
                CONTROL_LOG,
                member,
                std::slice::from_ref(&(self.acked(member, CONTROL).index + 1..tip + 1)),
            )?;
        }
        Ok(())
    }
}
