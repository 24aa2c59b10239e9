//! Which message ids have been used. Using one twice in an epoch gives away the credential's secret,
//! so this holds whatever the clock does.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::Timestamp;
use crate::ranges::Indices;

const MOST_RUNS: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    /// The one epoch whose ids are being handed out, in order.
    epoch: u64,
    spent: Spent,
    /// Epochs of which any id may have been used.
    closed: Indices,
    /// A copy of this home or of its credential may have been sending until a moment ago.
    pub(super) doubtful: bool,
    /// It may have used any epoch that had begun by this time. An epoch's number would not do, since
    /// the copy may have known of another length.
    pub(super) doubted_until: Option<Timestamp>,
    /// The ids used since the last one for upkeep, in whatever epochs.
    pub(super) since_upkeep: u8,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Spent {
    pub(super) all: u16,
    pub(super) upkeep: u16,
}

impl Ledger {
    pub(super) fn is_current(&self, epoch: u64) -> bool {
        self.epoch == epoch
    }

    /// `None` if no id of the epoch is safe to use.
    pub(super) fn spent(&self, epoch: u64) -> Option<Spent> {
        let open = !self.doubtful && !self.closed.contains(epoch);
        open.then(|| if self.is_current(epoch) { self.spent } else { Spent::default() })
    }

    /// The first epoch after this one that is not closed.
    pub(super) fn next_open(&self, epoch: u64) -> u64 {
        self.closed.runs().find(|run| run.contains(&(epoch + 1))).map_or(epoch + 1, |run| run.end)
    }

    /// The caller has seen that the epoch is open, and has an id left.
    pub(super) fn take(&mut self, epoch: u64, upkeep: bool) -> u16 {
        if !self.is_current(epoch) {
            let last = std::mem::replace(&mut self.epoch, epoch);
            if std::mem::take(&mut self.spent).all > 0 {
                self.close(last..last + 1);
            }
        }
        self.spent.all += 1;
        self.spent.upkeep += u16::from(upkeep);
        self.since_upkeep = if upkeep { 0 } else { self.since_upkeep.saturating_add(1) };
        self.spent.all - 1
    }

    /// The time replaces an earlier doubt's, which is the way back from a clock that was ahead then.
    pub(super) fn settle_doubt(&mut self, until: Timestamp) {
        (self.doubtful, self.doubted_until) = (false, Some(until));
        if self.spent.all > 0 {
            self.close(self.epoch..self.epoch + 1);
        }
    }

    /// To stay small it also closes the shortest stretch between two runs. That is never the long one
    /// between the present and where a wrong clock has been.
    fn close(&mut self, epochs: Range<u64>) {
        self.closed.add(epochs);
        if self.closed.run_count() > MOST_RUNS {
            let gaps = self.closed.runs().zip(self.closed.runs().skip(1)).map(|(run, next)| run.end..next.start);
            let shortest = gaps.filter(|gap| !gap.contains(&self.epoch)).min_by_key(|gap| gap.end - gap.start);
            self.closed.add(shortest.unwrap_or_default());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn no_id_is_given_twice_however_the_clock_jumps() {
        let (mut rng, mut ledger, mut given) = (ChaCha8Rng::seed_from_u64(1), Ledger::default(), BTreeSet::new());
        for step in 0..20_000 {
            let epoch = step / 2 + rng.random_range(0..40);
            if ledger.spent(epoch).is_some() {
                assert!(given.insert((epoch, ledger.take(epoch, false))));
            }
            assert!(ledger.closed.run_count() <= MOST_RUNS);
        }
        assert!(given.len() > 1000);
    }

    #[test]
    fn a_long_stay_in_the_future_does_not_close_the_present() {
        let mut ledger = Ledger::default();
        for epoch in (0..100).chain(50_000..50_100).map(|step| 3 * step) {
            ledger.take(epoch, false);
        }
        assert!(ledger.spent(600).is_some() && ledger.spent(150_003).is_none());
    }
}
