//! The size of the answer to a peer's request for messages (IWANT).
//!
//! The library queues a copy of every message asked for, and keeps its control messages opaque. The
//! one view of them that it offers is their derived `Hash`: the variant, and then each id. An
//! integration test fails if that changes.

use std::hash::{Hash, Hasher};

use super::cache::CacheLedger;

/// The position of IWANT among the library's control messages.
const IWANT: isize = 1;

/// The bytes that the router would queue in answer to a control message.
pub(super) fn answer_size(control: &impl Hash, cache: &CacheLedger) -> u64 {
    let mut reader = Reader { cache, variant: None, bytes: 0 };
    control.hash(&mut reader);
    reader.finish()
}

struct Reader<'a> {
    cache: &'a CacheLedger,
    variant: Option<isize>,
    bytes: u64,
}

impl Hasher for Reader<'_> {
    fn write_isize(&mut self, variant: isize) {
        self.variant.get_or_insert(variant);
    }

    /// The length of a list or an id.
    fn write_usize(&mut self, _: usize) {}

    fn write(&mut self, id: &[u8]) {
        if self.variant == Some(IWANT) {
            self.bytes += self.cache.cost_of(id) as u64;
        }
    }

    fn finish(&self) -> u64 {
        self.bytes
    }
}
