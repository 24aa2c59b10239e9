//! A joiner reads what was sent after it joined, and nothing from before, however late the writer hears
//! of the join. Older messages that are still waiting go under the key from before. Newer ones that went
//! under that key are repeated for the joiner, under their own numbers, in blocks that others pass over
//! unless they miss the originals.

use zeroize::Zeroizing;

use super::Conversation;
use crate::block::{Block, Encore, Header, Label, Shape};
use crate::ids::{CONTROL, ChannelId, Epoch, LogId};
use crate::message::Entry;
use crate::storage::Stored;
use crate::{Context, Event, Network, Timestamp};

/// A join that has just been applied: when it was, and the epochs before and after it.
pub(super) type Join = (Timestamp, Epoch, Epoch);

impl Conversation {
    pub(super) fn settle_joins(&mut self, cx: &mut Context, network: Network) -> Stored<()> {
        let joins = std::mem::take(&mut self.joins);
        let (Some(&(_, before, _)), Some(&(last_join, ..))) = (joins.first(), joins.last()) else { return Ok(()) };
        // A join in the future shows that our clock cannot tell what came before it.
        if last_join <= cx.now.wall {
            for channel in self.channel_ids() {
                while self.oldest_draft(cx, channel)?.is_some_and(|time| network.latest(time) < last_join) {
                    self.cut(cx, channel, before)?;
                }
            }
        }
        let mut logs = self.own_logs().into_iter().filter(|log| log.channel != CONTROL);
        logs.try_for_each(|log| self.repeat_for_joiners(cx, log, &joins, network))
    }

    /// While a decree is missing its time is not known, so only a message that is new goes to its joiner.
    pub(super) fn epoch_for_drafts(&self, cx: &mut Context, channel: ChannelId, network: Network) -> Stored<Epoch> {
        let (known, signed) = (self.charter.roster.epoch, self.writing_epoch());
        let oldest = if known < signed { self.oldest_draft(cx, channel)? } else { None };
        Ok(if oldest.is_some_and(|time| network.latest(time) < cx.now.wall) { known } else { signed })
    }

    fn repeat_for_joiners(&mut self, cx: &mut Context, log: LogId, joins: &[Join], network: Network) -> Stored<()> {
        let Some(&(first_join, before, _)) = joins.first() else { return Ok(()) };
        // Whoever gets one message gets all later ones, whatever the clock did between them.
        let mut sent = Timestamp::MIN;
        for Label { header, kept, .. } in self.cut_since(cx, log, first_join)? {
            let bytes = self.block(cx, log, header.index())?;
            let original = Block::decode(&bytes).filter(|_| header.encore.is_none());
            let Some(plaintext) = original.and_then(|block| self.decrypt(&block)) else { continue };
            let after = before.max(header.mark.epoch);
            let mut pieces = Vec::new();
            for (seq, (written, bytes)) in (header.first_seq()..).zip(split(header.shape, &plaintext)) {
                sent = sent.max(written.map_or(sent, |time| kept.min(network.latest(time))));
                let until = joins.iter().take_while(|(time, ..)| *time <= sent).last().map(|&(.., epoch)| epoch);
                pieces.extend(until.filter(|&until| until > after).map(|until| (until, seq, bytes)));
            }
            for run in pieces.chunk_by(|one, next| one.0 == next.0) {
                let Some(&(until, last_seq, _)) = run.last() else { continue };
                let shape = match header.shape {
                    Shape::Whole { .. } => Shape::Whole { entries: run.len() as u32 },
                    part @ Shape::Part { .. } => part,
                };
                let plaintext = Zeroizing::new(Vec::from_iter(run.iter().map(|piece| piece.2)).concat());
                let form = (shape, Some(Encore { last_seq, after, until }));
                self.write(cx, log, self.epoch_from(log, until), form, &plaintext)?;
            }
        }
        Ok(())
    }

    /// The last blocks of our own log, oldest first. One dated in the future says nothing.
    fn cut_since(&self, cx: &mut Context, log: LogId, time: Timestamp) -> Stored<Vec<Label>> {
        let mut labels = Vec::new();
        for index in (1..=self.logs.get(&log).map_or(0, |state| state.tip())).rev() {
            match self.label(cx, log, index)? {
                Some(label) if (time..=cx.now.wall).contains(&label.kept) => labels.push(label),
                _ => break,
            }
        }
        labels.reverse();
        Ok(labels)
    }

    /// Reports the messages up to `last` that were repeated for us, and have not come.
    pub(super) fn report_owed(&mut self, cx: &mut Context, id: LogId, last: u64) -> Stored<()> {
        let Some((first, last)) = self.logs.get(&id).map(|log| (log.owed, last.min(log.floor))) else { return Ok(()) };
        if !(1..=last).contains(&first) {
            return Ok(());
        }
        self.logs.edit_or_default(id).owed = last + 1;
        self.report(cx, id.channel, &Event::Gap { from: self.charter.member_name(id.writer), first, last })
    }

    pub(super) fn deliver_encore(
        &mut self,
        cx: &mut Context,
        header: &Header,
        plaintext: &[u8],
        late: bool,
    ) -> Stored<()> {
        let (Some(encore), Some(log)) = (header.encore, self.logs.get(&header.log)) else { return Ok(()) };
        let (id, joined, first) = (header.log, self.charter.joined, header.first_seq());
        let late = if joined > encore.after {
            let (reported, overtaken) = (log.owed > encore.last_seq, late || log.passed.seq > log.floor);
            self.report_owed(cx, id, first - 1)?;
            if overtaken && !reported {
                let from = self.charter.member_name(id.writer);
                self.report(cx, id.channel, &Event::Gap { from, first, last: encore.last_seq })?;
            }
            let log = self.logs.edit_or_default(id);
            if log.owed == first {
                log.owed = encore.last_seq + 1;
            }
            reported || overtaken
        } else if first > log.floor && log.held.through() < header.index() {
            // We miss some of what it repeats, and the joiner may be the only one left who has it.
            let reported = log.passed.seq >= encore.last_seq;
            self.report_gap(cx, id, first - 1)?;
            let log = self.logs.edit_or_default(id);
            (log.repeats, log.passed.seq) = (true, log.passed.seq.max(encore.last_seq));
            reported
        } else {
            return Ok(());
        };
        self.hand_over(cx, header, plaintext, late).map(drop)
    }
}

/// A block's messages, or its part of one, each with its time if it begins here.
fn split(shape: Shape, mut plaintext: &[u8]) -> Vec<(Option<Timestamp>, &[u8])> {
    if let Shape::Part { number, .. } = shape {
        return vec![(Entry::time_of(plaintext).filter(|_| number == 0), plaintext)];
    }
    let mut entries = Vec::new();
    while let Ok((entry, rest)) = postcard::take_from_bytes::<Entry>(plaintext) {
        entries.push((Some(entry.time), &plaintext[..plaintext.len() - rest.len()]));
        plaintext = rest;
    }
    entries
}
