//! Where one log stands in this home.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Conversation;
use crate::block::{BlockId, Header, Label, Mark, Position};
use crate::context::Backoff;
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
    /// Everything up to here is in the inbox, or was reported as a gap.
    pub(super) passed: Position,
    /// The furthest that its writer is known, by signature, to have come.
    pub(super) top: Mark,
    /// Some of it has reached the inbox.
    pub(super) read: bool,
    /// Its writer has signed two histories.
    pub(super) forked: bool,
    /// Its writer has moved on to another branch.
    pub(super) superseded: bool,

    /// How far another member says it goes. Worth asking for, but no ground for a gap.
    #[serde(skip)]
    pub(super) rumour: u64,
    /// The next head is to acknowledge it.
    #[serde(skip)]
    pub(super) news: bool,
    /// When to stop waiting, and for what.
    #[serde(skip)]
    pub(super) stall: Option<(u64, Position)>,
    #[serde(skip)]
    pub(super) ask_at: Option<u64>,
    #[serde(skip)]
    pub(super) asks: Backoff,
}

impl Log {
    pub(super) fn tip(&self) -> u64 {
        self.top.end.index
    }

    /// Takes note of a mark that the writer has signed.
    pub(super) fn learn(&mut self, mark: Mark, joined: Epoch) {
        if mark.end.index > self.tip() {
            self.top = mark;
        }
        if let Some(floor) = mark.floor(joined) {
            self.held.add(1..floor.index + 1);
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
        self.held.through() >= self.tip().max(self.rumour)
    }

    /// The holes that hold messages back come first.
    pub(super) fn missing(&self) -> Vec<Range<u64>> {
        let frontier = self.passed.index + 1;
        let mut holes = self.held.holes(frontier..self.tip().max(self.rumour) + 1);
        holes.extend(self.held.holes(1..frontier));
        holes
    }
}

impl Conversation {
    /// Stores a block that is new and has been checked.
    pub(super) fn keep(&mut self, cx: &mut Context, header: Header, id: BlockId, bytes: &[u8]) -> Stored<()> {
        let index = header.index();
        let label = Label { header, id, size: bytes.len() as u32, kept: cx.now.wall };
        let series = Key::Log(self.id, header.log).bytes();
        cx.storage.put_item(&series, index, &codec::encode(&label), bytes)?;

        let log = self.logs.edit_or_default(header.log);
        log.learn(header.mark, self.charter.joined);
        log.held.add(index..index + 1);
        log.kept.add(index..index + 1);
        log.bytes += u64::from(label.size);
        Ok(())
    }

    pub(super) fn forget_log(&mut self, cx: &mut Context, log: LogId) -> Stored<()> {
        self.logs.remove(log);
        cx.storage.delete_items(&Key::Log(self.id, log).bytes(), crate::block::HIGHEST)
    }

    /// The other logs of the same writer and channel.
    pub(super) fn siblings(&self, log: LogId) -> Vec<LogId> {
        let branches = LogId { branch: [0; 8], ..log }..=LogId { branch: [u8::MAX; 8], ..log };
        self.logs.range(branches).map(|(&id, _)| id).filter(|&id| id != log).collect()
    }
}
