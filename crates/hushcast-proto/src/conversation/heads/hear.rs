//! Acting on another member's head.

use super::{Ack, Check, Head, SignedHead, Tip, digest};
use crate::block::{HIGHEST, Position};
use crate::context::SECOND;
use crate::conversation::receive::Arrival;
use crate::conversation::{Conversation, Kind};
use crate::ids::{CONTROL, CONTROL_LOG, LogId, MemberId};
use crate::ranges::Indices;
use crate::storage::Stored;
use crate::{Context, codec, limits};

impl Conversation {
    /// Returns false if it is from a member that we do not know yet.
    pub(in crate::conversation) fn handle_head(
        &mut self,
        cx: &mut Context,
        arrival: Arrival,
        signed: &SignedHead,
    ) -> Stored<bool> {
        let Some(head) = codec::decode::<Head>(&signed.head) else { return Ok(true) };
        let Some(sender) = self.charter.member(head.from) else { return Ok(false) };
        if sender.removed.is_none() && sender.identity.signed(&digest(self.id, &signed.head), &signed.signature) {
            self.heed(cx, arrival, &head)?;
        }
        Ok(true)
    }

    fn heed(&mut self, cx: &mut Context, arrival: Arrival, head: &Head) -> Stored<()> {
        for tip in head.tips.iter().filter(|tip| tip.log.writer == head.from) {
            self.handle_tip(cx, arrival, tip)?;
        }
        if head.from == self.charter.me {
            return Ok(());
        }
        self.note_sender(cx, arrival, head);
        self.handle_settings(cx, arrival, head.from, &head.settings);

        // A sender in an old era could not open our answers. It is sent the roster, and nothing else.
        let current = self.charter.kind == Kind::Pair || arrival.era == self.charter.newest_era();
        for ack in head.acks.iter().filter(|ack| ack.through <= ack.top && ack.top < HIGHEST) {
            self.handle_ack(cx, arrival, head.from, ack, current)?;
        }
        if current {
            self.offer_what_it_lacks(cx, head);
        }
        Ok(())
    }

    fn note_sender(&mut self, cx: &mut Context, arrival: Arrival, head: &Head) {
        let me = self.charter.me;
        let contact = self.contacts.edit_or_default(head.from);
        let made = head.made.min(cx.now.wall);
        contact.heard = contact.heard.max(made);
        contact.era = contact.era.max(arrival.era.0);
        contact.unfollowed =
            head.unfollowed.iter().copied().filter(|&id| id != CONTROL).take(limits::CHANNELS).collect();
        contact.meets = head.meets;
        let of_us = head.expects.iter().filter(|(member, _)| member.is_none_or(|member| member == me));
        let expects = of_us.map(|&(_, every)| every.max(SECOND)).min().filter(|_| self.charter.may_write(me));
        if std::mem::replace(&mut contact.expects, expects) != expects {
            self.speak_soon(cx);
        }
    }

    fn differs(&self, cx: &mut Context, log: LogId, index: u64, theirs: Option<Check>) -> Stored<bool> {
        Ok(self.check(cx, log, index)?.zip(theirs).is_some_and(|(ours, theirs)| ours != theirs))
    }

    fn handle_tip(&mut self, cx: &mut Context, arrival: Arrival, tip: &Tip) -> Stored<()> {
        let (id, index) = (tip.log, tip.mark.end.index);
        let awaited = tip.awaited.contains(&self.charter.me);
        if !tip.mark.is_sound() || !self.admits(id, index, arrival.era) {
            if awaited && self.channels.contains_key(&id.channel) {
                self.speak_soon(cx);
            }
            return Ok(());
        }
        let conflicts = self.differs(cx, id, index, tip.check)?;
        if self.writes(id) && id.channel != CONTROL {
            let ahead = index > self.logs.get(&id).map_or(0, |log| log.tip());
            if !(ahead || conflicts) || !self.branch_off(cx, id)? {
                return Ok(());
            }
        }
        if conflicts {
            self.note_fork(cx, id)?;
        }
        self.make_room_for_branch(cx, id)?;
        let log = self.logs.edit_or_default(id);
        let knew = log.tip();
        log.learn(tip.mark, self.charter.joined);
        if id.channel != CONTROL {
            log.held.add(1..tip.first_kept.min(log.passed.index + 1));
        }
        if log.is_whole() {
            // A writer that is behind us is an old copy of its home, and our answer tells it so.
            if awaited || index < knew {
                self.acknowledge(cx, id, u64::MAX);
            }
        } else if !log.is_stalled() || index > knew || id.channel == CONTROL {
            // The writer is there to be asked.
            log.asks.reset();
            log.ask_at = log.ask_at.filter(|&at| at < cx.now.steady + SECOND);
        }
        self.advance(cx, id, Position::default())
    }

    fn handle_ack(
        &mut self,
        cx: &mut Context,
        arrival: Arrival,
        from: MemberId,
        ack: &Ack,
        current: bool,
    ) -> Stored<()> {
        let id = ack.log;
        let tip = self.logs.get(&id).map_or(0, |log| log.tip());
        self.repairs.satisfied(id, from, ack.through);
        if id == CONTROL_LOG {
            self.want(cx, id, from, &[ack.through + 1..tip + 1])?;
        } else if self.writes(id) && (ack.forked || ack.top > tip || self.differs(cx, id, ack.through, ack.check)?) {
            if !self.branch_off(cx, id)? {
                return Ok(());
            }
        }
        if current && id != CONTROL_LOG && !ack.missing.is_empty() {
            self.want(cx, id, from, &ack.missing)?;
        }

        if (id == CONTROL_LOG || self.writes(id)) && ack.through > self.acked(from, id.channel).index {
            let seq = self.label(cx, id, ack.through)?.map_or(0, |label| label.header.whole_seq());
            self.contacts.edit_or_default(from).acked.insert(id.channel, Position { index: ack.through, seq });
            if self.writes(id) {
                // A member acknowledges what came before it without having it, so an earlier one must.
                let since = self.charter.member(from).map(|member| member.since);
                let earliest = self.charter.others().all(|(_, other)| Some(other.since) >= since);
                let floor = if earliest { 0 } else { self.floor_for(cx, id, from)? };
                self.confirm(cx, id, &Indices::from_iter([floor + 1..ack.through.min(tip) + 1]))?;
            }
        }
        if ack.top > tip && (id == CONTROL_LOG || !self.writes(id)) && self.admits(id, ack.top, arrival.era) {
            self.make_room_for_branch(cx, id)?;
            let log = self.logs.edit_or_default(id);
            log.rumour = log.rumour.max(ack.top);
            log.asks.reset();
            log.ask_at = log.ask_at.filter(|&at| at < cx.now.steady + SECOND);
        }
        Ok(())
    }

    /// Answers a member that does not know how far a log goes, or asks for what we no longer have.
    fn offer_what_it_lacks(&mut self, cx: &mut Context, head: &Head) {
        let Some(since) = self.charter.member(head.from).map(|member| member.since) else { return };
        let lacks = self.logs.iter().filter(|&(&id, log)| {
            if log.top.epoch < since || head.unfollowed.contains(&id.channel) || id.channel == CONTROL {
                return false;
            }
            let own = self.writes(id);
            let to_offer = own || log.kept.contains(log.tip()) && self.follows(id.channel);
            let tip = head.tips.iter().find(|tip| tip.log == id).map(|tip| tip.mark.end.index);
            to_offer
                && match (head.acks.iter().find(|ack| ack.log == id), tip) {
                    (Some(ack), _) => {
                        ack.top < log.tip() || own && !ack.missing.is_empty() && !log.kept.contains(ack.through + 1)
                    }
                    (None, Some(tip)) => tip < log.tip(),
                    (None, None) => head.complete || own && self.acked(head.from, id.channel).index < log.tip(),
                }
        });
        for id in lacks.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.acknowledge(cx, id, u64::MAX);
        }
    }
}
