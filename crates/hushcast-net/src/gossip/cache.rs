//! A bound in bytes on the messages that gossipsub keeps for retransmission.
//!
//! The library keeps every message for some heartbeats, however many arrive in that time.

use std::collections::{HashMap, VecDeque};

use libp2p::gossipsub::MessageId;

const MAX_BYTES: usize = 8 << 20;
/// Roughly what the library spends on a message beside its data.
const ENTRY_OVERHEAD: usize = 512;

/// The latest messages, oldest first. The library may have dropped some of them already.
#[derive(Default)]
pub(super) struct CacheLedger {
    order: VecDeque<MessageId>,
    costs: HashMap<Vec<u8>, usize>,
    bytes: usize,
}

impl CacheLedger {
    pub(super) fn record(&mut self, id: MessageId, size: usize) {
        if self.costs.insert(id.0.clone(), size + ENTRY_OVERHEAD).is_none() {
            self.bytes += size + ENTRY_OVERHEAD;
            self.order.push_back(id);
        }
    }

    /// The memory that a copy of a message takes, or zero if it is not kept.
    pub(super) fn cost_of(&self, id: &[u8]) -> usize {
        self.costs.get(id).copied().unwrap_or(0)
    }

    /// The next message to evict, while there are too many.
    pub(super) fn pop_excess(&mut self) -> Option<MessageId> {
        if self.bytes <= MAX_BYTES {
            return None;
        }
        let id = self.order.pop_front()?;
        self.bytes = self.bytes.saturating_sub(self.costs.remove(&id.0).unwrap_or(0));
        Some(id)
    }
}
