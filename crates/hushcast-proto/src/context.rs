//! What the caller lends the engine for the length of one call.

use std::time::Duration;

use rand::CryptoRng;

use crate::Storage;

/// Milliseconds since the Unix epoch.
pub type Timestamp = i64;

pub(crate) const SECOND: u64 = 1000;
pub(crate) const MINUTE: u64 = 60 * SECOND;
pub(crate) const HOUR: u64 = 60 * MINUTE;
pub(crate) const DAY: u64 = 24 * HOUR;

/// Capped, so that sums of a few cannot overflow.
pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_millis().min(u128::from(u64::MAX / 4)) as u64
}

/// The present, on two clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// The calendar's time. It may jump; it picks topics and stamps envelopes.
    pub wall: Timestamp,
    /// Milliseconds on a clock that never jumps. It drives every timer.
    pub steady: u64,
}

impl Now {
    /// Milliseconds since `then`; zero if that is still to come.
    pub(crate) fn since(self, then: Timestamp) -> u64 {
        self.wall.saturating_sub(then).try_into().unwrap_or(0)
    }
}

/// Storage, randomness and time: everything the engine may not reach for by itself.
pub struct Context<'a> {
    /// The open transaction.
    pub storage: &'a mut dyn Storage,
    /// The source of keys, nonces and jitter.
    pub rng: &'a mut dyn CryptoRng,
    /// The time of this call.
    pub now: Now,
}

impl Context<'_> {
    pub(crate) fn random<const N: usize>(&mut self) -> [u8; N] {
        random(self.rng)
    }

    /// The steady time `delay` from now, give or take a quarter.
    pub(crate) fn after(&mut self, delay: u64) -> u64 {
        let jitter = self.rng.next_u64() % (delay / 2 + 1);
        self.now.steady + delay - delay / 4 + jitter
    }
}

pub(crate) fn random<const N: usize>(rng: &mut dyn CryptoRng) -> [u8; N] {
    let mut bytes = [0; N];
    rng.fill_bytes(&mut bytes);
    bytes
}

/// A delay that grows with each try.
#[derive(Clone, Copy, Default)]
pub(crate) struct Backoff {
    tries: u32,
}

impl Backoff {
    pub(crate) fn next(&mut self, first: u64, factor: u64, longest: u64) -> u64 {
        let delay = first.saturating_mul(factor.saturating_pow(self.tries));
        self.tries = self.tries.saturating_add(1);
        delay.min(longest)
    }

    /// Too few tries have failed to say that the next will.
    pub(crate) fn is_fresh(self) -> bool {
        self.tries < 3
    }

    pub(crate) fn reset(&mut self) {
        self.tries = 0;
    }
}
