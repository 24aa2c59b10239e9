//! A removal fixes the writer's last message. Those that the owner did not know of are lost, and both the
//! writer and its readers are told.

use super::Conversation;
use crate::block::{Block, Header, Voucher};
use crate::ids::{CONTROL, LogId, OWNER};
use crate::storage::Stored;
use crate::{Context, Event, Timestamp};

/// A removed member can still sign, and date an envelope as it likes.
const MOST_GAPS: usize = 32;

impl Conversation {
    /// `last` is the last block that counts in each of our logs.
    pub(super) fn report_own_removal(&mut self, cx: &mut Context, last: &[(LogId, Voucher)]) -> Stored<()> {
        for channel in self.channel_ids() {
            let Some(outbox) = self.channels.get(&channel).map(|state| &state.outbox) else { continue };
            let fixed = last.iter().find(|(log, _)| *log == outbox.log).map_or(0, |(_, voucher)| voucher.mark.end.seq);
            let safe = fixed.max(self.acked(OWNER, channel).seq).max(self.progress(channel).delivered);
            if safe < outbox.accepted {
                let behind = self.charter.others().filter(|&(id, _)| self.acked(id, channel).seq < outbox.accepted);
                let members = behind.map(|(_, member)| member.name.clone()).collect();
                self.report(cx, channel, &Event::Dropped { first: safe + 1, last: outbox.accepted, members })?;
            }
            self.report(cx, channel, &Event::Removed)?;
        }
        Ok(())
    }

    /// A block that is refused is a gap, if its writer was still a member when it was `sent`.
    pub(super) fn report_refused(&mut self, cx: &mut Context, sent: Timestamp, block: &Block) -> Stored<()> {
        let Header { log, mark, .. } = block.header;
        let removal = self.charter.member(log.writer).and_then(|writer| writer.removed.as_ref());
        let Some(removal) = removal.filter(|removal| sent <= removal.time && removal.gaps.len() < MOST_GAPS) else {
            return Ok(());
        };
        let reported = removal.gaps.iter().rfind(|(id, _)| *id == log).map(|&(_, seq)| seq);
        let known = self.logs.get(&log).map(|state| state.top.end.seq);
        let floor = mark.floor(self.charter.joined).map(|floor| floor.seq);
        let (first, last) = (reported.max(known).max(floor).unwrap_or(0) + 1, mark.end.seq);
        if log.channel == CONTROL || first > last || !self.is_signed(log, &block.voucher()) {
            return Ok(());
        }
        if let Some(removal) =
            self.charter.edit().roster.members.get_mut(&log.writer).and_then(|it| it.removed.as_mut())
        {
            removal.gaps.push((log, last));
        }
        self.report(cx, log.channel, &Event::Gap { from: self.charter.member_name(log.writer), first, last })
    }
}
