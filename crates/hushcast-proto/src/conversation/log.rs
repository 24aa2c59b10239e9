//! Where one log stands in this home.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Conversation;
use crate::block::{Header, Label, Mark, Position, Voucher};
use crate::context::{Backoff, SECOND};
use crate::ids::{Epoch, LogId};
use crate::ranges::Indices;
use crate::rows::Key;
use crate::storage::Stored;
use crate::{Context, codec};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Log {
    /// Blocks that we no longer look for: received, from before we joined, or gone for good.
    pub(super) held: Indices,
    /// Blocks in storage, and their size.
    pub(super) kept: Indices,
    pub(super) bytes: u64,
    /// The number of the last message from before we joined.
    pub(super) floor: u64,
    /// The first of those that is repeated for us, and has been neither delivered nor reported; or 0.
    pub(super) owed: u64,
    /// Everything up to here is in the inbox, or was reported as a gap.
    pub(super) passed: Position,
    /// The furthest that its writer is known, by signature, to have come.
    pub(super) top: Mark,
    pub(super) top_voucher: Option<Voucher>,
    /// The highest number of a message that has reached the inbox, or zero.
    pub(super) read: u64,
    /// Some of its messages reached the inbox from an encore, and their own blocks may yet come.
    pub(super) repeats: bool,
    /// Its writer has signed two histories.
    pub(super) fork: Option<[Voucher; 2]>,
    /// Its writer has moved on to another branch.
    pub(super) superseded: bool,
    /// Our own blocks, in whose place another copy of this home may have written others.
    pub(super) doubted: Indices,
    /// How long the holes up to a position have been waited for, over all runs.
    pub(super) stall: Option<(u64, Position)>,

    /// The next head is to acknowledge it, and to prove how far it goes.
    #[serde(skip)]
    pub(super) news: bool,
    #[serde(skip)]
    pub(super) vouch: bool,
    /// Since when the wait has been running, beyond what `stall` has counted.
    #[serde(skip)]
    pub(super) waiting_since: Option<u64>,
    #[serde(skip)]
    pub(super) ask_at: Option<u64>,
    #[serde(skip)]
    pub(super) asks: Backoff,
}

impl Log {
    pub(super) fn tip(&self) -> u64 {
        self.top.end.index
    }

    /// Takes note of a voucher that has been checked.
    pub(super) fn learn(&mut self, voucher: &Voucher, joined: Epoch) {
        let mark = voucher.mark;
        if mark.end.index > self.tip() {
            (self.top, self.top_voucher) = (mark, Some(*voucher));
        }
        if let Some(floor) = mark.floor(joined) {
            self.held.add(1..floor.index + 1);
            self.floor = self.floor.max(floor.seq);
            if self.owed == 0 && mark.epoch >= joined {
                self.owed = mark.repeated;
            }
            if self.passed.index <= floor.index {
                self.passed = Position { seq: floor.seq.max(self.passed.seq), ..floor };
            }
        }
    }

    /// Whether a missing block is holding messages back.
    pub(super) fn is_stalled(&self) -> bool {
        self.passed.index < self.tip()
    }

    pub(super) fn is_whole(&self) -> bool {
        self.held.through() >= self.tip()
    }

    /// There is reason to think that asking will help now.
    pub(super) fn ask_again(&mut self, steady: u64) {
        self.asks.reset();
        self.ask_at = self.ask_at.filter(|&at| at < steady + SECOND);
    }

    /// The holes that hold messages back come first.
    pub(super) fn missing(&self) -> Vec<Range<u64>> {
        let frontier = self.passed.index + 1;
        let mut holes = self.held.holes(frontier..self.tip() + 1);
        holes.extend(self.held.holes(1..frontier));
        holes
    }
}

impl Conversation {
    /// Stores a block that is new and has been checked.
    pub(super) fn keep(&mut self, cx: &mut Context, header: Header, voucher: &Voucher, bytes: &[u8]) -> Stored<()> {
        let index = header.index();
        let label = Label::new(header, voucher, bytes.len(), cx.now.wall);
        let series = Key::Log(self.id, header.log).bytes();
        cx.storage.put_item(&series, index, &codec::encode(&label), bytes)?;

        let log = self.logs.edit_or_default(header.log);
        log.learn(voucher, self.charter.joined);
        log.held.add(index..index + 1);
        log.kept.add(index..index + 1);
        log.bytes += u64::from(label.size);
        Ok(())
    }

    pub(super) fn is_signed(&self, log: LogId, voucher: &Voucher) -> bool {
        self.charter.member(log.writer).is_some_and(|writer| voucher.is_signed_by(&writer.identity, self.id, log))
    }

    pub(super) fn forget_log(&mut self, cx: &mut Context, log: LogId) -> Stored<()> {
        self.logs.remove(log);
        self.repairs.forget(log);
        cx.storage.delete_items(&Key::Log(self.id, log).bytes(), crate::block::HIGHEST)
    }

    /// The other logs of the same writer and channel.
    pub(super) fn siblings(&self, log: LogId) -> Vec<LogId> {
        let branches = LogId { branch: [0; 8], ..log }..=LogId { branch: [u8::MAX; 8], ..log };
        self.logs.range(branches).map(|(&id, _)| id).filter(|&id| id != log).collect()
    }
}
