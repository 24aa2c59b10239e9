//! A bound in bytes on the messages that gossipsub keeps for retransmission.
//!
//! The library keeps every message for some heartbeats, however many arrive in that time.

use std::collections::VecDeque;

use libp2p::gossipsub::MessageId;

const MAX_BYTES: usize = 16 << 20;
/// Roughly what the library spends on a message beside its data.
const ENTRY_OVERHEAD: usize = 512;

/// The latest messages, oldest first. The library may have dropped some of them already.
#[derive(Default)]
pub(super) struct CacheLedger {
    entries: VecDeque<(MessageId, usize)>,
    bytes: usize,
}

impl CacheLedger {
    pub(super) fn record(&mut self, id: MessageId, size: usize) {
        self.bytes += size + ENTRY_OVERHEAD;
        self.entries.push_back((id, size + ENTRY_OVERHEAD));
    }

    /// The next message to evict, while there are too many.
    pub(super) fn pop_excess(&mut self) -> Option<MessageId> {
        if self.bytes <= MAX_BYTES {
            return None;
        }
        let (id, cost) = self.entries.pop_front()?;
        self.bytes -= cost;
        Some(id)
    }
}
