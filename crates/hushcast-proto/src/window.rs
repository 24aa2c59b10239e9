//! The window secret: hashed forward once a day, so that erased days cannot be recovered.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Timestamp;
use crate::context::DAY;
use crate::envelope::EnvelopeKeys;
use crate::secret::Secret;

/// How far a member's clock may be from ours, in days, for its envelopes to be recognised.
pub(crate) const CLOCK_TOLERANCE: i64 = 2;
/// Bounds the hashing that a wild clock or timestamp can cause: about 270 years.
const MOST_DAYS: i64 = 100_000;
const CACHED_DAYS: usize = 16;

pub(crate) fn day_of(time: Timestamp) -> i64 {
    time.div_euclid(DAY as i64)
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct WindowSecret {
    first_day: i64,
    secret: Secret,
    #[serde(skip)]
    cache: BTreeMap<i64, EnvelopeKeys>,
}

impl WindowSecret {
    /// Starts early enough that members whose clocks run behind agree on every day's keys.
    pub(crate) fn new(secret: Secret, now: Timestamp) -> Self {
        Self { first_day: day_of(now) - CLOCK_TOLERANCE, secret, cache: BTreeMap::new() }
    }

    /// The same secret without the days before `day`.
    pub(crate) fn starting(&self, day: i64) -> Self {
        let first_day = self.clamp(day);
        Self { first_day, secret: self.secret_on(first_day), cache: BTreeMap::new() }
    }

    pub(crate) fn first_day(&self) -> i64 {
        self.first_day
    }

    pub(crate) fn keys(&mut self, day: i64) -> EnvelopeKeys {
        let day = self.clamp(day);
        if let Some(keys) = self.cache.get(&day) {
            return keys.clone();
        }
        if self.cache.len() == CACHED_DAYS {
            self.cache.pop_first();
        }
        let keys = EnvelopeKeys::derive(&self.secret_on(day));
        self.cache.insert(day, keys.clone());
        keys
    }

    fn clamp(&self, day: i64) -> i64 {
        day.clamp(self.first_day, self.first_day.saturating_add(MOST_DAYS))
    }

    fn secret_on(&self, day: i64) -> Secret {
        (self.first_day..day).fold(self.secret.clone(), |secret, _| secret.derive("window/next", &[]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn erasing_keeps_later_days_and_loses_earlier_ones() {
        let mut whole = WindowSecret::new(Secret::from([1; 32]), 0);
        let mut erased = whole.starting(5);
        assert_eq!(whole.keys(5).topic.expose(), erased.keys(5).topic.expose());
        assert_eq!(whole.keys(900).topic.expose(), erased.keys(900).topic.expose());
        assert_ne!(whole.keys(4).topic.expose(), erased.keys(4).topic.expose());
    }
}
