//! From `send` to a signed block, and what becomes of the block.
//!
//! An accepted message waits in a draft. Drafts are cut into blocks only when they can leave, so that
//! waiting messages share a signature and are kept from whoever has been removed meanwhile.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Conversation, Role};
use crate::block::{BODY_BYTES, Block, Encore, Header, Shape};
use crate::carrier::{Consignment, Outcome};
use crate::context::{Backoff, MINUTE, SECOND};
use crate::ids::{CONTROL, ChannelId, Epoch, LogId};
use crate::message::Entry;
use crate::ranges::Indices;
use crate::rows::{Key, read};
use crate::storage::Stored;
use crate::{
    Content, Context, Error, Message, MessageId, Severity, Storage, StorageError, Timestamp, codec, inbox, limits,
};

/// Proof that a message is in the outbox, once the transaction commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// Its number in this home's log.
    pub seq: u64,
    /// Its id in every inbox.
    pub id: MessageId,
}

/// In milliseconds. An envelope costs three nodes far more than another message in it does.
const GATHERING: u64 = 5;

type Form = (Shape, Option<Encore>);

struct Draft {
    shape: Shape,
    bytes: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Outbox {
    pub(super) log: LogId,
    /// The number of the last message accepted.
    pub(super) accepted: u64,
    /// Up to this number, another node has them all.
    pub(super) stored: u64,
    /// The number of the last critical message.
    pub(super) critical: u64,
    /// The drafts in storage. They come before `fresh`.
    drafts: Range<u64>,
    draft_bytes: u64,
    /// Blocks that have been handed to the network.
    pub(super) carried: Indices,
    /// Blocks that another node is known to have.
    pub(super) confirmed: Indices,

    /// Most drafts are cut in the transaction that accepts them, and never reach the disk as drafts.
    #[serde(skip)]
    fresh: VecDeque<Draft>,
    #[serde(skip)]
    pub(super) flying: Indices,
    /// When blocks that were carried but not confirmed may go again.
    #[serde(skip)]
    pub(super) retry_at: u64,
    #[serde(skip)]
    pub(super) retries: Backoff,
    /// When a block was last cut.
    #[serde(skip)]
    cut_at: u64,
}

impl Outbox {
    pub(super) fn new(log: LogId) -> Self {
        Self {
            log,
            accepted: 0,
            stored: 0,
            critical: 0,
            drafts: 0..0,
            draft_bytes: 0,
            carried: Indices::default(),
            confirmed: Indices::default(),
            fresh: VecDeque::new(),
            flying: Indices::default(),
            retry_at: 0,
            retries: Backoff::default(),
            cut_at: 0,
        }
    }

    pub(super) fn has_drafts(&self) -> bool {
        !self.drafts.is_empty() || !self.fresh.is_empty()
    }

    /// While an envelope is under way, until when the next waits for more messages to share it.
    pub(super) fn gathers_until(&self) -> u64 {
        if self.flying.is_empty() || self.draft_bytes >= BODY_BYTES as u64 { 0 } else { self.cut_at + GATHERING }
    }

    fn push(&mut self, entry: &[u8], room: usize) {
        self.accepted += 1;
        self.draft_bytes += entry.len() as u64;
        if entry.len() > BODY_BYTES {
            let of = entry.len().div_ceil(BODY_BYTES) as u8;
            let parts = (0..).zip(entry.chunks(BODY_BYTES));
            self.fresh
                .extend(parts.map(|(number, part)| Draft { shape: Shape::Part { number, of }, bytes: part.into() }));
            return;
        }
        match self.fresh.back_mut() {
            Some(Draft { shape: Shape::Whole { entries }, bytes }) if bytes.len() + entry.len() <= room => {
                *entries += 1;
                bytes.extend(entry);
            }
            _ => self.fresh.push_back(Draft { shape: Shape::Whole { entries: 1 }, bytes: entry.into() }),
        }
    }

    /// The next draft, if its shape and size are `wanted`.
    fn take(
        &mut self,
        storage: &mut dyn Storage,
        series: &[u8],
        wanted: impl Fn(Shape, usize) -> bool,
    ) -> Stored<Option<Draft>> {
        let draft = if self.drafts.is_empty() {
            self.fresh.pop_front_if(|draft| wanted(draft.shape, draft.bytes.len()))
        } else {
            let damaged = || StorageError::damaged("a message in the outbox");
            let index = self.drafts.start;
            let (shape, size) = read(&storage.label(series, index)?.ok_or_else(damaged)?)?;
            if !wanted(shape, size) {
                return Ok(None);
            }
            let bytes = storage.body(series, index)?.ok_or_else(damaged)?;
            self.drafts.start += 1;
            storage.delete_items(series, self.drafts.start)?;
            Some(Draft { shape, bytes })
        };
        self.draft_bytes -= draft.as_ref().map_or(0, |draft| draft.bytes.len() as u64);
        Ok(draft)
    }

    /// One block's worth of whole messages, or all the parts of a large one.
    fn take_run(&mut self, storage: &mut dyn Storage, series: &[u8], room: usize) -> Stored<Vec<Draft>> {
        let Some(mut first) = self.take(storage, series, |_, _| true)? else { return Ok(Vec::new()) };
        while let Shape::Whole { entries } = &mut first.shape {
            let room = room.saturating_sub(first.bytes.len());
            let fits = |shape, size| matches!(shape, Shape::Whole { .. }) && size <= room;
            let Some(next) = self.take(storage, series, fits)? else { break };
            *entries += next.shape.begun() as u32;
            first.bytes.extend(next.bytes);
        }
        let (_, further_parts) = first.shape.reach();
        let mut run = vec![first];
        for _ in 0..further_parts {
            run.extend(self.take(storage, series, |_, _| true)?);
        }
        Ok(run)
    }
}

impl Conversation {
    pub(crate) fn check_may_write(&self, channel: ChannelId) -> Result<(), Error> {
        if self.charter.is_removed() {
            Err(Error::Removed(self.charter.name.clone()))
        } else if self.charter.role() == Role::Reader {
            Err(Error::ReadOnly(self.charter.channel_name(channel)))
        } else {
            self.check_not_split()
        }
    }

    /// Takes all the messages or none.
    pub(crate) fn accept(
        &mut self,
        cx: &mut Context,
        channel: ChannelId,
        contents: Vec<Content>,
    ) -> Result<Vec<Receipt>, Error> {
        self.check_may_write(channel)?;
        let name = self.charter.channel_name(channel);
        inbox::check(&name, self.schemas(channel), &contents)?;
        let (from, room) = (self.charter.member_name(self.charter.me), self.block_room(channel));
        let Some(state) = self.channels.edit(channel) else { return Err(Error::UnknownChannel(name)) };
        if state.outbox.draft_bytes >= limits::LOG_BYTES {
            return Err(Error::OutboxFull(name));
        }
        let mut receipts = Vec::with_capacity(contents.len());
        for content in contents {
            let entry = Entry { time: cx.now.wall, nonce: cx.random(), content };
            state.outbox.push(&codec::encode(&entry), room);
            if entry.content.severity == Severity::Critical {
                state.outbox.critical = state.outbox.accepted;
            }
            let Receipt { seq, id } = Receipt { seq: state.outbox.accepted, id: entry.id(&self.identity.public) };
            let own = Message {
                from: from.clone(),
                verified: true,
                seq,
                id,
                time: entry.time,
                late: false,
                content: entry.content,
            };
            inbox::admit(cx, &name, None, own)?;
            receipts.push(Receipt { seq, id });
        }
        Ok(receipts)
    }

    pub(super) fn save_drafts(&mut self, storage: &mut dyn Storage) -> Stored<()> {
        for channel in self.channels.ids() {
            let Some(outbox) = self.channels.transient(channel).map(|state| &mut state.outbox) else { continue };
            // Whoever added a fresh draft has marked the row as changed.
            for draft in outbox.fresh.drain(..) {
                let label = codec::encode(&(draft.shape, draft.bytes.len()));
                storage.put_item(&Key::Channel(self.id, channel).bytes(), outbox.drafts.end, &label, &draft.bytes)?;
                outbox.drafts.end += 1;
            }
        }
        Ok(())
    }

    /// When the oldest message that has not been cut was accepted.
    pub(super) fn oldest_draft(&self, cx: &mut Context, channel: ChannelId) -> Stored<Option<Timestamp>> {
        let Some(outbox) = self.channels.get(&channel).map(|state| &state.outbox) else { return Ok(None) };
        if outbox.drafts.is_empty() {
            return Ok(outbox.fresh.front().and_then(|draft| Entry::time_of(&draft.bytes)));
        }
        let bytes = cx.storage.body(&Key::Channel(self.id, channel).bytes(), outbox.drafts.start)?;
        Ok(bytes.and_then(|bytes| Entry::time_of(&bytes)))
    }

    /// Turns the next drafts into blocks, for the members of `epoch`. Returns whether there were any.
    pub(super) fn cut(&mut self, cx: &mut Context, channel: ChannelId, epoch: Epoch) -> Stored<bool> {
        if !self.channels.get(&channel).is_some_and(|state| state.outbox.has_drafts()) {
            return Ok(false);
        }
        let room = self.block_room(channel);
        let Some(state) = self.channels.edit(channel) else { return Ok(false) };
        let log = state.outbox.log;
        state.outbox.cut_at = cx.now.steady;
        for draft in state.outbox.take_run(cx.storage, &Key::Channel(self.id, channel).bytes(), room)? {
            self.write(cx, log, self.epoch_from(log, epoch), (draft.shape, None), &draft.bytes)?;
        }
        Ok(true)
    }

    /// A log never goes back to an earlier epoch.
    pub(super) fn epoch_from(&self, log: LogId, epoch: Epoch) -> Epoch {
        self.logs.get(&log).map_or(epoch, |state| epoch.max(state.top.epoch))
    }

    pub(super) fn write(
        &mut self,
        cx: &mut Context,
        log: LogId,
        epoch: Epoch,
        form: Form,
        plaintext: &[u8],
    ) -> Stored<()> {
        let key = self.charter.transient().block_key(form.1.map_or(epoch, |encore| encore.until), log.channel);
        let body = key.ok_or_else(|| StorageError::damaged("the group key"))?.seal(cx.rng, &[], plaintext);
        self.append(cx, log, epoch, form, &body)
    }

    /// Signs an encrypted body onto the end of our own log.
    pub(super) fn append(
        &mut self,
        cx: &mut Context,
        log: LogId,
        epoch: Epoch,
        (shape, encore): Form,
        body: &[u8],
    ) -> Stored<()> {
        let top = self.logs.edit_or_default(log).top;
        let previous = self.label(cx, log, top.end.index)?.map(|label| label.voucher().id()).unwrap_or_default();
        let mut mark = top.next(epoch, if encore.is_some() { 0 } else { shape.begun() });
        if let Some(encore) = encore.filter(|encore| encore.until == epoch && mark.repeated == 0) {
            mark.repeated = mark.base.seq.min(encore.last_seq + 1 - shape.entries());
        }
        let header = Header { log, mark, shape, encore, previous };
        let (block, voucher) = Block::sign(&self.identity, self.id, header, body);
        self.keep(cx, header, &voucher, &codec::encode(&block))?;
        if log.channel != CONTROL {
            // Our own messages entered the inbox when they were accepted.
            self.logs.edit_or_default(log).passed = header.mark.end;
        }
        self.pulse.expect_answer(cx, self.charter.roster.members.len());
        Ok(())
    }

    pub(crate) fn handle_outcome(&mut self, cx: &mut Context, sent: Consignment, outcome: Outcome) -> Stored<()> {
        let state = self.channels.edit(sent.log.channel);
        let Some(outbox) = state.map(|state| &mut state.outbox).filter(|outbox| outbox.log == sent.log) else {
            return Ok(());
        };
        outbox.flying.remove_all(&sent.indices);
        match outcome {
            Outcome::Stored => {
                outbox.retries.reset();
                self.confirm(cx, sent.log, &sent.indices)?;
            }
            Outcome::Unconfirmed => {
                outbox.carried.add_all(&sent.indices);
                if outbox.retry_at <= cx.now.steady {
                    outbox.retry_at = cx.after(outbox.retries.next(SECOND / 4, 2, MINUTE));
                }
            }
            Outcome::Failed => {}
        }
        Ok(())
    }

    /// The network has improved, so what it failed to confirm need not wait any longer.
    pub(crate) fn retry_now(&mut self) {
        for channel in self.channels.ids() {
            if let Some(outbox) = self.channels.transient(channel).map(|state| &mut state.outbox) {
                (outbox.retry_at, outbox.retries) = (0, Backoff::default());
            }
        }
    }

    /// Another node has these blocks of our own log.
    pub(super) fn confirm(&mut self, cx: &mut Context, log: LogId, indices: &Indices) -> Stored<()> {
        let Some(state) = self.channels.edit(log.channel) else { return Ok(()) };
        state.outbox.confirmed.add_all(indices);
        state.outbox.carried.add_all(indices);
        let through = state.outbox.confirmed.through();
        if let (Some(label), Some(state)) = (self.label(cx, log, through)?, self.channels.edit(log.channel)) {
            state.outbox.stored = label.header.whole_seq();
        }
        Ok(())
    }
}
