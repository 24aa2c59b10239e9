//! A home that was restored or cloned signs different blocks under the same numbers.
//!
//! Readers deliver both histories, tell them apart by message id, and say so. The writer moves to a
//! new log, taking along whatever some reader may have missed.

use super::Conversation;
use crate::block::{Block, Mark, Position, Shape, Voucher};
use crate::context::DAY;
use crate::ids::{CONTROL, LogId};
use crate::ranges::Indices;
use crate::storage::Stored;
use crate::{Context, Event, Timestamp};

/// Branches kept for one writer and channel.
const MOST_BRANCHES: usize = 32;
/// Older blocks that somebody acknowledged are not repeated: readers may have forgotten their ids.
const REPEATED_FOR: u64 = 7 * DAY;

impl Conversation {
    /// A block whose place is taken by another.
    pub(super) fn deliver_stray(&mut self, cx: &mut Context, block: &Block, proof: [Voucher; 2]) -> Stored<()> {
        let header = &block.header;
        if self.charter.member(header.log.writer).is_none_or(|writer| writer.removed.is_some()) {
            return Ok(());
        }
        self.note_fork(cx, header.log, proof)?;
        let was_sought = self.settle_doubt(header.log, header.index());
        match header.shape {
            _ if header.log.channel == CONTROL || header.encore.is_some() => Ok(()),
            Shape::Whole { .. } => {
                self.decrypt(block).map_or(Ok(()), |plaintext| self.hand_over(cx, header, &plaintext, false).map(drop))
            }
            // The parts of a large message come again in the writer's new log, unless we are that writer.
            Shape::Part { .. } if was_sought && header.shape.begun() > 0 => {
                let (from, seq) = (self.charter.member_name(header.log.writer), header.mark.end.seq);
                self.report(cx, header.log.channel, &Event::Gap { from, first: seq, last: seq })
            }
            Shape::Part { .. } => Ok(()),
        }
    }

    /// Another member has shown us its block at this index. Returns whether we were asking for it.
    pub(super) fn settle_doubt(&mut self, log: LogId, index: u64) -> bool {
        let doubted = self.logs.get(&log).is_some_and(|state| state.doubted.contains(index));
        if doubted {
            self.logs.edit_or_default(log).doubted.remove(index..index + 1);
        }
        doubted
    }

    /// Another copy of this home sent an envelope at this time.
    pub(super) fn hear_copy(&mut self, time: Timestamp) {
        self.copy_heard = self.copy_heard.max(Some(time));
    }

    pub(super) fn note_fork(&mut self, cx: &mut Context, id: LogId, proof: [Voucher; 2]) -> Stored<()> {
        let log = self.logs.edit_or_default(id);
        let known = log.fork.replace(proof).is_some() || log.superseded;
        self.acknowledge(cx, id, u64::MAX);
        if known { Ok(()) } else { self.report_fork(cx, id) }
    }

    fn report_fork(&self, cx: &mut Context, log: LogId) -> Stored<()> {
        self.report(cx, log.channel, &Event::Fork { from: self.charter.member_name(log.writer) })
    }

    /// Called before a log's messages enter the inbox. Returns whether some may be there already.
    pub(super) fn begin_reading(&mut self, cx: &mut Context, id: LogId) -> Stored<bool> {
        let siblings = self.siblings(id);
        let log = self.logs.edit_or_default(id);
        let may_repeat = log.repeats || log.fork.is_some() || !siblings.is_empty() || id.writer == self.charter.me;
        if log.read == 0 && !log.superseded {
            let (mut follows_another, mut reported) = (false, false);
            for sibling in siblings {
                let log = self.logs.edit_or_default(sibling);
                if log.read > 0 {
                    follows_another = true;
                    reported |= log.fork.is_some() && !log.superseded;
                    log.superseded = true;
                }
            }
            if follows_another && !reported {
                self.report_fork(cx, id)?;
            }
        }
        Ok(may_repeat)
    }

    pub(super) fn make_room_for_branch(&mut self, cx: &mut Context, log: LogId) -> Stored<()> {
        if self.logs.contains_key(&log) {
            return Ok(());
        }
        let siblings = self.siblings(log);
        let shortest = siblings
            .iter()
            .filter(|&&id| !self.writes(id))
            .min_by_key(|id| self.logs.get(id).map(|log| (!log.superseded, log.top.end.seq)));
        match shortest {
            Some(&id) if siblings.len() >= MOST_BRANCHES => self.forget_log(cx, id),
            _ => Ok(()),
        }
    }

    /// Leaves our own log `old` to the other copy of this home.
    pub(super) fn branch_off(&mut self, cx: &mut Context, old: LogId) -> Stored<()> {
        let start = self.first_to_repeat(cx, old)?;
        let first = self.label(cx, old, start)?;
        let shared = self.acked_by_any(old);
        let state = self.logs.edit_or_default(old);
        state.superseded = true;
        let end = state.top.end;
        state.doubted.add(shared + 1..end.index + 1);
        let seq = first.map_or(end.seq, |label| label.header.seq_before());

        let new = LogId { branch: cx.random(), ..old };
        self.make_room_for_branch(cx, new)?;
        self.logs.edit_or_default(new).top = Mark::start(seq);
        if let Some(outbox) = self.channels.edit(old.channel).map(|channel| &mut channel.outbox) {
            outbox.log = new;
            outbox.stored = seq;
            (outbox.carried, outbox.confirmed, outbox.flying) = <(Indices, Indices, Indices)>::default();
        }
        for member in self.contacts.ids() {
            self.contacts.edit_or_default(member).acked.insert(old.channel, Position { index: 0, seq });
        }
        for index in start..=end.index {
            let bytes = self.block(cx, old, index)?;
            if let Some(Block { header, body, .. }) = Block::decode(&bytes) {
                self.append(cx, new, header.mark.epoch, (header.shape, header.encore), body)?;
            }
        }
        self.acknowledge(cx, old, u64::MAX);
        self.report_fork(cx, old)
    }

    fn acked_by_any(&self, log: LogId) -> u64 {
        self.charter.others().map(|(member, _)| self.acked(member, log.channel).index).max().unwrap_or(0)
    }

    /// The first block of our own log that is recent and unacknowledged by some, or by all.
    fn first_to_repeat(&self, cx: &mut Context, log: LogId) -> Stored<u64> {
        let Some(state) = self.logs.get(&log) else { return Ok(1) };
        let by_all = self.debtors(log).map(|member| self.acked(member, log.channel).index).min();
        let by_any = self.acked_by_any(log);
        let from = by_all.unwrap_or(state.tip()) + 1;
        let mut index = state.kept.first_from(from).unwrap_or(state.tip() + 1);
        while let Some(label) = self.label(cx, log, index)? {
            let (before, _) = label.header.shape.reach();
            let settled = index <= by_any && cx.now.since(label.kept) > REPEATED_FOR;
            if !settled && state.kept.contains(index - before) {
                return Ok(index - before);
            }
            index += 1;
        }
        Ok(index)
    }
}
