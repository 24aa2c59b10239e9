//! From stored blocks to the inbox: once, in order, or after a reported gap.

use zeroize::Zeroizing;

use super::Conversation;
use crate::block::{Block, Header, Position};
use crate::carrier::Carrier;
use crate::context::SECOND;
use crate::ids::{CONTROL, LogId};
use crate::message::Entry;
use crate::storage::Stored;
use crate::{Context, Event, Message, inbox};

/// The least that a hole is waited for after a catch-up, since only then is it asked for.
pub(crate) const AFTER_CATCH_UP: u64 = 2 * SECOND;

impl Conversation {
    /// Delivers whatever a block that has just been stored completes.
    pub(super) fn deliver_from(&mut self, cx: &mut Context, header: &Header) -> Stored<()> {
        let Some(log) = self.logs.get(&header.log) else { return Ok(()) };
        let (before, after) = header.shape.reach();
        let (start, end) = (header.index() - before, header.index() + after);
        let late = start <= log.passed.index && header.mark.epoch >= self.charter.joined;
        if late
            && header.log.channel != CONTROL
            && log.kept.covers(start..end + 1)
            && let Some(plaintext) = self.assemble(cx, header.log, start, end)?
        {
            match header.encore {
                Some(_) => self.deliver_encore(cx, header, &plaintext, true)?,
                None => _ = self.hand_over(cx, header, &plaintext, true)?,
            }
        }
        self.advance(cx, header.log, Position::default())
    }

    /// Moves the frontier over every message that is whole, and over the holes up to `horizon`.
    pub(super) fn advance(&mut self, cx: &mut Context, id: LogId, horizon: Position) -> Stored<()> {
        while let Some(log) = self.logs.get(&id) {
            let next = log.passed.index + 1;
            let label = self.label(cx, id, next)?;
            let reach = label.map(|label| (label.header, label.header.shape.reach()));
            let passed = match reach {
                Some((header, (0, after))) if log.kept.covers(next..next + after + 1) => {
                    self.deliver_next(cx, &header, next + after)?;
                    Position { index: next + after, seq: if header.encore.is_some() { 0 } else { header.mark.end.seq } }
                }
                // The rest of a message that was given up.
                Some((_, (1.., _))) => Position { index: next, ..log.passed },
                _ if next <= horizon.index => {
                    let resume = log.kept.first_from(next + 1).unwrap_or(u64::MAX);
                    Position { index: (resume - 1).min(horizon.index), ..log.passed }
                }
                _ => break,
            };
            let log = self.logs.edit_or_default(id);
            log.passed = Position { seq: passed.seq.max(log.passed.seq), ..passed };
            (log.stall, log.waiting_since) = (None, None);
        }
        self.report_owed(cx, id, horizon.seq)?;
        self.report_gap(cx, id, horizon.seq)
    }

    fn deliver_next(&mut self, cx: &mut Context, header: &Header, end: u64) -> Stored<()> {
        let plaintext = self.assemble(cx, header.log, header.index(), end)?;
        if header.log.channel == CONTROL {
            return plaintext.map_or(Ok(()), |plaintext| self.apply(cx, header, &plaintext));
        }
        if header.encore.is_some() {
            return plaintext.map_or(Ok(()), |plaintext| self.deliver_encore(cx, header, &plaintext, false));
        }
        self.report_owed(cx, header.log, header.seq_before())?;
        self.report_gap(cx, header.log, header.seq_before())?;
        if !plaintext.map_or(Ok(false), |plaintext| self.hand_over(cx, header, &plaintext, false))? {
            self.report_gap(cx, header.log, header.mark.end.seq)?;
        }
        Ok(())
    }

    /// Reports the messages up to `last` that have been neither delivered nor reported.
    pub(super) fn report_gap(&mut self, cx: &mut Context, id: LogId, last: u64) -> Stored<()> {
        if self.logs.get(&id).is_none_or(|log| log.passed.seq >= last) {
            return Ok(());
        }
        let first = std::mem::replace(&mut self.logs.edit_or_default(id).passed.seq, last) + 1;
        self.report(cx, id.channel, &Event::Gap { from: self.charter.member_name(id.writer), first, last })
    }

    /// The plaintext of blocks `start..=end`, unless they cannot be read or do not belong together.
    fn assemble(&mut self, cx: &mut Context, log: LogId, start: u64, end: u64) -> Stored<Option<Zeroizing<Vec<u8>>>> {
        let mut whole: Option<Zeroizing<Vec<u8>>> = None;
        let mut previous = None;
        for index in start..=end {
            let bytes = self.block(cx, log, index)?;
            let block = Block::decode(&bytes).filter(|block| previous.is_none_or(|id| id == block.header.previous));
            let Some((block, part)) = block.and_then(|block| self.decrypt(&block).map(|part| (block, part))) else {
                return Ok(None);
            };
            previous = (index < end).then(|| block.voucher().id());
            match &mut whole {
                Some(whole) => whole.extend(part.iter()),
                None => whole = Some(part),
            }
        }
        Ok(whole)
    }

    pub(super) fn decrypt(&mut self, block: &Block) -> Option<Zeroizing<Vec<u8>>> {
        self.charter
            .transient()
            .block_key(
                block.header.encore.map_or(block.header.mark.epoch, |encore| encore.until),
                block.header.log.channel,
            )?
            .open(&[], block.body)
    }

    /// Puts the entries of `plaintext` in the inbox. Returns false, with none put, if any is malformed.
    pub(super) fn hand_over(
        &mut self,
        cx: &mut Context,
        header: &Header,
        plaintext: &[u8],
        late: bool,
    ) -> Stored<bool> {
        let log = header.log;
        let (Some(entries), Some(writer)) = (entries(header, plaintext), self.charter.member(log.writer)) else {
            return Ok(false);
        };
        let (from, identity) = (writer.name.clone(), writer.identity);
        let may_repeat = self.begin_reading(cx, log)?;
        let state = self.logs.edit_or_default(log);
        // Whatever its writer signs, numbers go back only in a late message or after a fork.
        let goes_back = header.first_seq() <= state.read;
        let (late, may_repeat) = (late || goes_back && state.fork.is_none(), may_repeat || goes_back && !late);
        state.read = state.read.max(header.last_seq());
        let channel = self.charter.channel_name(log.channel);
        let mut written = 0;
        for (seq, entry) in (header.first_seq()..).zip(entries) {
            let id = entry.id(&identity);
            written = written.max(entry.time.min(cx.now.wall));
            if !(may_repeat && cx.storage.holds(&channel, &id)?) {
                let message = Message {
                    from: from.clone(),
                    verified: true,
                    seq,
                    id,
                    time: entry.time,
                    late,
                    content: entry.content,
                };
                inbox::admit(cx, &channel, self.schemas(log.channel), message)?;
            }
        }
        self.contacts.edit_or_default(log.writer).wrote_at(log.channel, written);
        Ok(true)
    }

    /// Lets later messages pass once a hole has been waited for long enough.
    pub(super) fn give_up_gaps(&mut self, cx: &mut Context, carrier: &Carrier) -> Stored<()> {
        for id in self.logs.ids() {
            let wait = self.channels.get(&id.channel).filter(|channel| channel.follow && id.channel != CONTROL);
            let (Some(channel), Some(log)) = (wait, self.logs.transient(id)) else { continue };
            if !carrier.is_settled() || !log.is_stalled() {
                log.waiting_since = None;
                continue;
            }
            let (steady, gap_wait) = (cx.now.steady, carrier.budget.stretch(channel.gap_wait));
            let since = *log.waiting_since.get_or_insert(steady);
            let (waited, horizon) = *log.stall.get_or_insert((0, log.top.end));
            let deadline = since + gap_wait.saturating_sub(waited);
            if self.alarm.is_due(deadline.max(carrier.returned_at + AFTER_CATCH_UP.min(gap_wait)), steady) {
                (log.stall, log.waiting_since) = (None, None);
                self.advance(cx, id, horizon)?;
                // Later holes start their own wait.
                self.alarm.set(steady);
            } else if steady - since >= SECOND {
                // Written down, so that the waits of short-lived commands add up.
                let log = self.logs.edit_or_default(id);
                (log.stall, log.waiting_since) = (Some((waited + steady - since, horizon)), Some(steady));
            }
        }
        Ok(())
    }
}

fn entries(header: &Header, mut plaintext: &[u8]) -> Option<Vec<Entry>> {
    let mut entries = Vec::new();
    for _ in 0..header.shape.entries() {
        let (entry, rest) = postcard::take_from_bytes::<Entry>(plaintext).ok()?;
        entry.content.check().ok()?;
        entries.push(entry);
        plaintext = rest;
    }
    Some(entries)
}
