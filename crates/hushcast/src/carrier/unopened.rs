//! The latest envelopes that could not be dealt with, in case their keys or their writer's name are about to come.

use std::collections::VecDeque;

use hushcast_proto::Timestamp;
use hushcast_waku::{MessageHash, WakuMessage};

use super::millis;

const MOST_BYTES: usize = 4 << 20;

type Kept = (MessageHash, WakuMessage);

pub(super) struct Unopened {
    kept: VecDeque<Kept>,
    bytes: usize,
    /// Envelopes up to this time may have gone by and not be here.
    lost_until: Timestamp,
}

fn cost(message: &WakuMessage) -> usize {
    message.payload.len() + message.content_topic.len() + 256
}

impl Unopened {
    pub(super) fn new(lost_until: Timestamp) -> Self {
        Self { kept: VecDeque::new(), bytes: 0, lost_until }
    }

    pub(super) fn keep(&mut self, hash: MessageHash, message: &WakuMessage) {
        self.bytes += cost(message);
        self.kept.push_back((hash, message.clone()));
        while let Some((_, oldest)) = self.kept.pop_front_if(|_| self.bytes > MOST_BYTES) {
            self.bytes -= cost(&oldest);
            self.lose_until(millis(&oldest));
        }
    }

    pub(super) fn lose_until(&mut self, time: Timestamp) {
        self.lost_until = self.lost_until.max(time);
    }

    /// Those from `since` on, and whether they are all that went by.
    pub(super) fn take_since(&mut self, since: Timestamp) -> (VecDeque<Kept>, bool) {
        let (taken, left) = self.kept.drain(..).partition(|(_, message)| millis(message) >= since);
        self.kept = left;
        self.bytes = self.kept.iter().map(|(_, message)| cost(message)).sum();
        (taken, since > self.lost_until)
    }
}
