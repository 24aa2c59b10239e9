//! A writer can hear of a join after it has written under the key from before. It then repeats those
//! messages for the joiner, under their own numbers, in blocks that others pass over unless they
//! miss the originals.

use super::Conversation;
use crate::block::{Block, Encore, Header, Label};
use crate::ids::{CONTROL, Epoch, LogId};
use crate::storage::Stored;
use crate::{Context, Event, Timestamp};

/// A join that has just been applied: when it was, and the epochs before and after it.
pub(super) type Join = (Timestamp, Epoch, Epoch);

impl Conversation {
    pub(super) fn repeat_for_joiners(&mut self, cx: &mut Context) -> Stored<()> {
        let joins = std::mem::take(&mut self.joins);
        let Some(&(first_join, before, _)) = joins.first() else { return Ok(()) };
        for log in self.own_logs().into_iter().filter(|log| log.channel != CONTROL) {
            for Label { header, kept, .. } in self.cut_since(cx, log, first_join)? {
                let after = before.max(header.mark.epoch);
                let until = joins.iter().take_while(|(time, ..)| *time <= kept).last().map(|&(.., epoch)| epoch);
                let Some(until) = until.filter(|&until| until > after && header.encore.is_none()) else { continue };
                let bytes = self.block(cx, log, header.index())?;
                if let Some(plaintext) = Block::decode(&bytes).and_then(|block| self.decrypt(&block)) {
                    let epoch = until.max(self.logs.get(&log).map_or(until, |state| state.top.epoch));
                    let encore = Encore { last_seq: header.mark.end.seq, after, until };
                    self.write(cx, log, epoch, (header.shape, Some(encore)), &plaintext)?;
                }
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
            let overtaken = late || log.passed.seq > log.floor;
            if overtaken {
                let from = self.charter.member_name(id.writer);
                self.report(cx, id.channel, &Event::Gap { from, first, last: encore.last_seq })?;
            }
            overtaken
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
