//! Asking the named hushcast peers for the time, and noticing when our own clock jumps.

use std::time::Duration;

use hushcast_waku::PeerId;
use tokio::time::{Instant, timeout};

use super::{Carrier, NANOS, News, system_time};

const CLOCK_TIMEOUT: Duration = Duration::from_secs(2);
const CLOCK_INTERVAL: Duration = Duration::from_secs(60);

impl Carrier {
    /// A machine that wakes from sleep has been away, whatever its connections believe. Returns whether it has.
    pub(crate) fn watch_clock(&mut self) -> bool {
        let jumped = self.clock.has_jumped();
        if jumped {
            self.node.correct_clock(0);
            self.timekeepers.clear();
            self.stores.come_back();
        }
        jumped
    }

    /// Returns whether some peer's first answer is still awaited.
    pub(super) fn ask_the_time(&mut self) -> bool {
        let timekeepers = || self.peers.iter().filter(|peer| peer.connected && peer.wanted && peer.clock);
        self.timekeepers
            .retain(|id, (session, ..)| timekeepers().any(|peer| peer.id == *id && peer.session == *session));
        for peer in timekeepers() {
            let last = self.timekeepers.get(&peer.id);
            if last.is_some_and(|(_, asked, _)| asked.elapsed() < CLOCK_INTERVAL) {
                continue;
            }
            self.timekeepers.insert(peer.id, (peer.session, Instant::now(), last.is_none()));
            let (node, id, reports) = (self.node.clone(), peer.id, self.reports.clone());
            self.runtime.spawn(async move {
                let reading = timeout(CLOCK_TIMEOUT, node.peer_time(id)).await.ok().and_then(Result::ok);
                // Two nodes that name each other would swap their errors, so only one of them follows.
                let reading = reading.filter(|reading| !reading.wants_us || id < node.peer_id());
                let _stopping =
                    reports.send(News::Time(id, reading.map(|reading| reading.time / NANOS - system_time()))).await;
            });
        }
        !self.timekeepers.is_empty() && self.timekeepers.values().all(|(_, _, awaited)| *awaited)
    }

    pub(super) fn handle_time(&mut self, peer: PeerId, ahead: Option<i64>) {
        self.timekeepers.entry(peer).and_modify(|(_, _, awaited)| *awaited = false);
        if self.clock.take_reading(peer, ahead) {
            let seconds = self.clock.correction / 1000;
            tracing::warn!("this machine's clock differs from its peers'; envelopes are stamped {seconds:+} s from it");
            self.node.correct_clock(self.clock.correction.saturating_mul(NANOS));
            self.stores.come_back();
        }
    }
}
