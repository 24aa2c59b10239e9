//! The time by which envelopes are stamped: this machine's, unless its named hushcast peers agree
//! that it is wrong.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hushcast_proto::{Now, Timestamp};
use hushcast_waku::PeerId;
use tokio::time::Instant;

/// Smaller errors are left alone: stores allow 20 s.
const TOLERANCE: i64 = 5000;
/// A greater drift between the two clocks is a step, or a sleep.
const JUMP: i64 = 2000;

pub(crate) struct Clock {
    started: Instant,
    /// The system's time less the steady time, when last looked at.
    origin: Timestamp,
    /// How far ahead of the system's clock each peer's is.
    readings: BTreeMap<PeerId, i64>,
    pub(crate) correction: i64,
}

/// The system's clock, without the correction that a node takes from its peers.
pub fn system_time() -> Timestamp {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

impl Clock {
    pub(super) fn new() -> Self {
        Self { started: Instant::now(), origin: system_time(), readings: BTreeMap::new(), correction: 0 }
    }

    pub(crate) fn now(&self) -> Now {
        Now { wall: system_time().saturating_add(self.correction), steady: self.started.elapsed().as_millis() as u64 }
    }

    pub(super) fn instant(&self, steady: u64) -> Option<Instant> {
        self.started.checked_add(Duration::from_millis(steady))
    }

    /// Whether the system's clock has jumped, or the machine slept, since the last call.
    pub(super) fn has_jumped(&mut self) -> bool {
        let origin = system_time() - self.started.elapsed().as_millis() as i64;
        let jumped = (std::mem::replace(&mut self.origin, origin) - origin).abs() > JUMP;
        if jumped {
            self.readings.clear();
            self.correction = 0;
        }
        jumped
    }

    /// Returns whether the correction has changed by enough to matter.
    pub(super) fn take_reading(&mut self, peer: PeerId, ahead: Option<i64>) -> bool {
        match ahead {
            Some(ahead) => self.readings.insert(peer, ahead),
            None => self.readings.remove(&peer),
        };
        let mut readings: Vec<i64> = self.readings.values().copied().collect();
        // Between an even number of peers, our own clock has the casting vote.
        readings.extend(readings.len().is_multiple_of(2).then_some(0));
        readings.sort_unstable();
        let median = Some(readings[readings.len() / 2]).filter(|median| median.abs() > TOLERANCE).unwrap_or(0);
        let changed = median.abs_diff(self.correction) > JUMP as u64;
        if changed {
            self.correction = median;
        }
        changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_peer_is_believed_and_one_of_several_is_outvoted() {
        let mut clock = Clock::new();
        assert!(!clock.take_reading(PeerId::random(), Some(300)));
        assert!(!clock.take_reading(PeerId::random(), Some(600_000)));
        assert!(clock.take_reading(PeerId::random(), Some(600_200)));
        assert_eq!(clock.correction, 600_000);

        let mut clock = Clock::new();
        assert!(clock.take_reading(PeerId::random(), Some(-86_400_000)));
        assert_eq!(clock.correction, -86_400_000);
    }
}
