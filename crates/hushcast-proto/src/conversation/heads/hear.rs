//! Acting on another member's head. What it says of others' logs counts only under their signatures.

use super::{Ack, Check, Head, SignedHead, Tip, digest};
use crate::block::{HIGHEST, Position, Voucher};
use crate::context::SECOND;
use crate::conversation::receive::Arrival;
use crate::conversation::{Conversation, EraId, Kind};
use crate::ids::{CONTROL, CONTROL_LOG, LogId, MemberId, OWNER};
use crate::ranges::Indices;
use crate::storage::Stored;
use crate::{CLOCK_SKEW, Context, codec, limits};

/// The end of a log, and the two sides of a fork in it.
const MOST_VOUCHERS: usize = 3;

impl Head {
    fn is_sound(&self) -> bool {
        let sound = |ack: &Ack| ack.through <= ack.top && ack.top < HIGHEST && ack.vouchers.len() <= MOST_VOUCHERS;
        self.acks.len() <= super::tell::MOST_ACKS
            && self.acks.iter().all(sound)
            && self.tips.len() <= limits::CHANNELS + 1
            && self.tips.iter().all(|tip| tip.log.writer == self.from)
    }
}

impl Conversation {
    /// Returns false if it is from a member that we do not know yet.
    pub(in crate::conversation) fn handle_head(
        &mut self,
        cx: &mut Context,
        arrival: Arrival,
        signed: &SignedHead,
    ) -> Stored<bool> {
        let Some(head) = codec::decode::<Head>(&signed.head).filter(Head::is_sound) else { return Ok(true) };
        let Some(sender) = self.charter.member(head.from) else {
            // A joiner's head may be our first news of its joining.
            let control = head.acks.iter().find(|ack| ack.log == CONTROL_LOG).and_then(|ack| ack.vouchers.first());
            control.map_or(Ok(()), |voucher| self.handle_voucher(cx, arrival.era, CONTROL_LOG, voucher))?;
            return Ok(false);
        };
        if sender.removed.is_none() && sender.identity.signed(&digest(self.id, &signed.head), &signed.signature) {
            self.heed(cx, arrival, &head)?;
        }
        Ok(true)
    }

    fn heed(&mut self, cx: &mut Context, arrival: Arrival, head: &Head) -> Stored<()> {
        for tip in &head.tips {
            self.handle_tip(cx, arrival, tip)?;
        }
        if head.from == self.charter.me {
            if self.contacts.get(&head.from).is_some_and(|own| head.made > own.heard) {
                self.hear_copy(head.made);
            }
            return Ok(());
        }
        self.note_sender(cx, arrival, head);
        self.handle_settings(cx, arrival, head.from, &head.settings)?;

        // A sender in an old era could not open our answers. It is sent the roster, and nothing else.
        let current = self.charter.kind == Kind::Pair || arrival.era == self.charter.newest_era();
        for ack in &head.acks {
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
        // One that comes live, and is as old as clocks may differ, was made just now.
        let fresh = (!arrival.asked_for || arrival.light) && cx.now.since(head.made) <= CLOCK_SKEW as u64 / 2;
        contact.heard = contact.heard.max(if fresh { cx.now.wall } else { head.made.min(cx.now.wall) });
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

    /// Learns how far a log goes, or that it has forked, on its writer's word.
    pub(in crate::conversation) fn handle_voucher(
        &mut self,
        cx: &mut Context,
        era: EraId,
        id: LogId,
        voucher: &Voucher,
    ) -> Stored<()> {
        let index = voucher.mark.end.index;
        // The owner has to know where every log ends, to say so when it removes the writer.
        let concerns_us = self.reads(id) || self.charter.me == OWNER && self.channels.contains_key(&id.channel);
        if !voucher.mark.is_sound() || !concerns_us || !self.admits(id, index, era) {
            return Ok(());
        }
        let ours = self.label(cx, id, index)?.map(|label| label.voucher());
        let rival = ours.filter(|ours| ours.digest != voucher.digest);
        let news = match self.logs.get(&id) {
            Some(log) => {
                index > log.tip() || rival.is_some() && (log.fork.is_none() || self.writes(id) && id.channel != CONTROL)
            }
            None => true,
        };
        if !news || !self.is_signed(id, voucher) {
            return Ok(());
        }
        // Signed by us, yet not written here: another copy of this home wrote it.
        if self.writes(id) && id.channel != CONTROL {
            self.branch_off(cx, id)?;
        }
        if let Some(rival) = rival {
            self.note_fork(cx, id, [rival, *voucher])?;
        }
        self.make_room_for_branch(cx, id)?;
        let log = self.logs.edit_or_default(id);
        log.learn(voucher, self.charter.joined);
        log.ask_again(cx.now.steady);
        self.advance(cx, id, Position::default())
    }

    fn handle_tip(&mut self, cx: &mut Context, arrival: Arrival, tip: &Tip) -> Stored<()> {
        let id = tip.log;
        self.handle_voucher(cx, arrival.era, id, &tip.voucher)?;
        let awaited = tip.awaited.contains(&self.charter.me);
        let Some(log) = self.logs.get(&id).filter(|_| self.follows(id.channel) && !self.writes(id)) else {
            if awaited && self.channels.contains_key(&id.channel) {
                self.speak_soon(cx);
            }
            return Ok(());
        };
        let gone = 1..tip.first_kept.min(log.passed.index + 1);
        if id.channel != CONTROL && !gone.is_empty() && !log.held.covers(gone.clone()) {
            self.logs.edit_or_default(id).held.add(gone);
        }
        let Some(log) = self.logs.transient(id) else { return Ok(()) };
        // A writer that is behind us may be an old copy of its home, and our answer proves that to it.
        log.vouch |= tip.voucher.mark.end.index < log.tip();
        if !log.is_whole() && (!log.is_stalled() || id.channel == CONTROL) {
            // The writer is there to be asked.
            log.ask_again(cx.now.steady);
        }
        if log.vouch || awaited && log.is_whole() {
            self.acknowledge(cx, id, u64::MAX);
        }
        Ok(())
    }

    fn differs(&self, cx: &mut Context, log: LogId, index: u64, theirs: Option<Check>) -> Stored<bool> {
        Ok(self.check(cx, log, index)?.zip(theirs).is_some_and(|(ours, theirs)| ours != theirs))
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
        for voucher in &ack.vouchers {
            self.handle_voucher(cx, arrival.era, id, voucher)?;
        }
        let tip = self.logs.get(&id).map_or(0, |log| log.tip());
        self.repairs.satisfied(id, from, ack.through);
        if id == CONTROL_LOG {
            self.want(cx, id, from, std::slice::from_ref(&(ack.through + 1..tip + 1)))?;
        } else if current && !ack.missing.is_empty() {
            self.want(cx, id, from, &ack.missing)?;
        }
        // Our head shows the sender that we are behind, and it answers with its proof.
        if ack.top > tip && ack.vouchers.is_empty() && self.reads(id) && self.admits(id, ack.top, arrival.era) {
            if !self.logs.contains_key(&id) {
                self.pulse.doubt(id);
            }
            self.acknowledge(cx, id, u64::MAX);
        }

        let advances = (self.acked(from, id.channel).index + 1..=tip).contains(&ack.through);
        if (id == CONTROL_LOG || self.writes(id)) && advances && !self.differs(cx, id, ack.through, ack.check)? {
            let seq = self.label(cx, id, ack.through)?.map_or(0, |label| label.header.whole_seq());
            self.contacts.edit_or_default(from).acked.insert(id.channel, Position { index: ack.through, seq });
            if self.writes(id) {
                // A member acknowledges what came before it without having it, so an earlier one must.
                let since = self.charter.member(from).map(|member| member.since);
                let earliest = self.charter.others().all(|(_, other)| Some(other.since) >= since);
                let floor = if earliest { 0 } else { self.floor_for(cx, id, from)? };
                self.confirm(cx, id, &Indices::from(floor + 1..ack.through + 1))?;
            }
        }
        Ok(())
    }

    /// Answers a member that does not know how far a log goes, or asks for what we no longer have.
    fn offer_what_it_lacks(&mut self, cx: &mut Context, head: &Head) {
        let Some(since) = self.charter.member(head.from).map(|member| member.since) else { return };
        let lacks = self.logs.iter().filter(|&(&id, log)| {
            let own = self.writes(id);
            // What a removed writer sent past its last block is no use to offer.
            let counts = self.reads(id) && self.admits(id, log.tip(), self.charter.newest_era());
            if id.channel == CONTROL || head.unfollowed.contains(&id.channel) || !counts {
                return false;
            }
            let tip = head.tips.iter().find(|tip| tip.log == id).map(|tip| tip.voucher.mark.end.index);
            match (head.acks.iter().find(|ack| ack.log == id), tip) {
                (Some(ack), _) => {
                    ack.top < log.tip() || own && !ack.missing.is_empty() && !log.kept.contains(ack.through + 1)
                }
                (None, Some(tip)) => tip < log.tip(),
                (None, None) => {
                    log.top.epoch >= since
                        && (head.complete || own && self.acked(head.from, id.channel).index < log.tip())
                }
            }
        });
        for id in lacks.map(|(&id, _)| id).collect::<Vec<_>>() {
            if let Some(log) = self.logs.transient(id) {
                log.vouch = true;
            }
            self.acknowledge(cx, id, u64::MAX);
        }
    }
}
