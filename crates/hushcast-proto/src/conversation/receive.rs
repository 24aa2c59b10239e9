//! From an opened envelope to checked, stored blocks.

use std::cmp::Ordering;

use super::{Conversation, EraId, Kind, Role};
use crate::block::{Block, Header, Voucher};
use crate::ids::{CONTROL, CONTROL_LOG, LogId};
use crate::storage::Stored;
use crate::{Context, Timestamp, codec, limits};

/// Separate runs of blocks that one log may hold before only the next in order, or a late one that adjoins a run, is taken.
const MOST_RUNS: usize = 16_384;

/// How an envelope came.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub(crate) era: EraId,
    pub(crate) timestamp: Timestamp,
    /// It came by asking for topics, on a node that is `light` or not.
    pub(crate) asked_for: bool,
    pub(crate) light: bool,
}

impl Conversation {
    /// Returns false if some of it is worth another look once we know more members or channels.
    pub(crate) fn handle_packet(&mut self, cx: &mut Context, arrival: Arrival, plaintext: &[u8]) -> Stored<bool> {
        if self.charter.is_removed() {
            return Ok(false);
        }
        let cargo = match self.charter.kind {
            Kind::Pair => self.open_pair_packet(cx, arrival, plaintext),
            _ => codec::decode(plaintext),
        };
        let Some(cargo) = cargo else { return Ok(true) };
        let mut understood = true;
        for (block, bytes) in cargo.blocks.iter().filter_map(|bytes| Some((Block::decode(bytes)?, bytes))) {
            let LogId { channel, writer, .. } = block.header.log;
            understood &= self.charter.member(writer).is_some() && self.follows(channel);
            self.handle_block(cx, arrival, &block, bytes)?;
        }
        if let Some(head) = &cargo.head {
            understood &= self.handle_head(cx, arrival, head)?;
        }
        Ok(understood)
    }

    fn handle_block(&mut self, cx: &mut Context, arrival: Arrival, block: &Block, bytes: &[u8]) -> Stored<()> {
        let (header, era) = (block.header, arrival.era);
        let (log, index) = (header.log, header.index());
        if !self.reads(log) {
            return self.handle_voucher(cx, era, log, &block.voucher());
        }
        if !self.admits(log, index, era) {
            return self.report_refused(cx, arrival.timestamp, block);
        }
        let voucher = block.voucher();
        let held = self.logs.get(&log).is_some_and(|state| state.held.contains(index));
        let rival =
            self.label(cx, log, index)?.map(|label| label.voucher()).filter(|ours| ours.digest != voucher.digest);
        if held && rival.is_none() {
            self.repairs.cancel(log, index);
            self.settle_doubt(log, index);
            return Ok(());
        }
        if !self.is_signed(log, &voucher) {
            return Ok(());
        }

        // Signed by us, yet not written here: another copy of this home wrote it.
        if log.writer == self.charter.me && self.logs.get(&log).is_none_or(|state| index > state.tip()) {
            self.hear_copy(arrival.timestamp);
        }
        if self.writes(log) && log.channel != CONTROL {
            self.branch_off(cx, log)?;
        }
        if let Some(rival) = rival {
            return self.deliver_stray(cx, block, [rival, voucher]);
        }
        if !self.has_room_for(&header) {
            return Ok(());
        }
        if let Some(neighbour) = self.ill_fitting_neighbour(cx, &header, &voucher)? {
            self.note_fork(cx, log, [neighbour, voucher])?;
        }
        self.make_room_for_branch(cx, log)?;
        self.keep(cx, header, &voucher, bytes)?;
        self.acknowledge(cx, log, index);
        self.deliver_from(cx, &header)
    }

    pub(super) fn reads(&self, log: LogId) -> bool {
        self.follows(log.channel) || self.writes(log)
    }

    /// Whether `log` may go as far as `index`.
    pub(super) fn admits(&self, log: LogId, index: u64, era: EraId) -> bool {
        let Some(writer) = self.charter.member(log.writer) else { return false };
        match (log.channel, &writer.removed) {
            (CONTROL, _) => log == CONTROL_LOG && self.charter.kind == Kind::Group,
            // The removed writer still holds the old era's keys, so only the others may bring its blocks.
            (_, Some(removal)) => {
                era.0 >= removal.era && removal.last.iter().any(|&(id, last)| id == log && index <= last)
            }
            (_, None) => writer.role != Role::Reader,
        }
    }

    fn has_room_for(&self, header: &Header) -> bool {
        self.logs.get(&header.log).is_none_or(|log| {
            let (before, _) = header.shape.reach();
            let has_runs = log.held.run_count().max(log.kept.run_count()) < MOST_RUNS;
            let adjoins = log.kept.contains(header.index() - 1) || log.kept.contains(header.index() + 1);
            match (header.index() - before).cmp(&(log.passed.index + 1)) {
                Ordering::Less => has_runs || adjoins,
                Ordering::Equal => true,
                Ordering::Greater => has_runs && log.bytes < 2 * limits::LOG_BYTES,
            }
        })
    }

    fn ill_fitting_neighbour(&self, cx: &mut Context, header: &Header, voucher: &Voucher) -> Stored<Option<Voucher>> {
        let before =
            self.label(cx, header.log, header.index() - 1)?.filter(|label| label.voucher().id() != header.previous);
        let after =
            self.label(cx, header.log, header.index() + 1)?.filter(|label| label.header.previous != voucher.id());
        Ok(before.or(after).map(|label| label.voucher()))
    }
}
