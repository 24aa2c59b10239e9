//! The bandwidth limiter, through which all stream data leaves.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroU32;
use std::time::Duration;

use crate::{Place, StreamKey};

/// Timers fire late, and not at all within a millisecond. Turns missed by up to this much are made up.
const SLACK: Duration = Duration::from_millis(100);

/// The neighbour that a stream is charged to, or with `None` this node.
pub(crate) type Sponsor = Option<Place>;

/// Gives out one turn each interval, round-robin over sponsors and then over each one's streams. Keys
/// are free to make, so a neighbour with a thousand streams gets no more turns than one with one.
pub(crate) struct StreamSender {
    interval: Duration,
    next: Duration,
    round: VecDeque<Sponsor>,
    waiting: BTreeMap<Sponsor, VecDeque<StreamKey>>,
}

impl StreamSender {
    pub(crate) fn new(rate: NonZeroU32) -> Self {
        let interval = Duration::from_secs(1) / rate.get();
        Self { interval, next: Duration::ZERO, round: VecDeque::new(), waiting: BTreeMap::new() }
    }

    /// Idle time earns no turns.
    pub(crate) fn wake(&mut self, now: Duration) {
        if self.round.is_empty() {
            self.next = self.next.max(now);
        }
    }

    pub(crate) fn enqueue(&mut self, sponsor: Sponsor, key: StreamKey) {
        let streams = self.waiting.entry(sponsor).or_default();
        if streams.is_empty() {
            self.round.push_back(sponsor);
        }
        streams.push_back(key);
    }

    pub(crate) fn due(&self) -> Option<Duration> {
        (!self.round.is_empty()).then_some(self.next)
    }

    /// The stream whose turn has come. It has to be enqueued again for another.
    pub(crate) fn turn(&mut self, now: Duration) -> Option<StreamKey> {
        self.due().filter(|&due| due <= now)?;
        let sponsor = self.round.pop_front()?;
        let streams = self.waiting.get_mut(&sponsor)?;
        let key = streams.pop_front();
        if streams.is_empty() {
            self.waiting.remove(&sponsor);
        } else {
            self.round.push_back(sponsor);
        }
        key
    }

    /// A turn was used.
    pub(crate) fn charge(&mut self, now: Duration) {
        self.next = self.next.max(now.saturating_sub(SLACK)) + self.interval;
    }
}
