//! While only strangers' messages come, and often, the home's thread looks at them in batches: a wake-up costs more
//! than they do.

use std::time::Duration;

use tokio::time::Instant;

const NAP: Duration = Duration::from_millis(10);

pub(super) struct Doze {
    strangers_at: Instant,
    until: Option<Instant>,
}

impl Doze {
    pub(super) fn new() -> Self {
        Self { strangers_at: Instant::now(), until: None }
    }

    pub(super) fn heard_only_strangers(&mut self, now: Instant) {
        let often = now - std::mem::replace(&mut self.strangers_at, now) < 2 * NAP;
        self.until = often.then_some(now + NAP);
    }

    /// Until when the next wait ignores the network.
    pub(super) fn take(&mut self) -> Option<Instant> {
        self.until.take()
    }
}
