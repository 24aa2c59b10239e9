//! Limits on what a store keeps, and how they are written.

use std::{fmt, str::FromStr, time::Duration};

const TIME_UNITS: &[(&str, u64)] = &[("d", 86_400), ("h", 3600), ("m", 60), ("s", 1)];
/// Powers of 1024, as in nwaku.
const SIZE_UNITS: &[(&str, u64)] = &[("TB", 1 << 40), ("GB", 1 << 30), ("MB", 1 << 20), ("KB", 1 << 10), ("B", 1)];

/// A limit on a store. The oldest messages go first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Retention {
    /// The age of a message: `time:7d`, with `d`, `h`, `m` or `s`, or `time:172800` in seconds.
    Time(Duration),
    /// The number of messages: `capacity:100000`.
    Capacity(u64),
    /// The bytes of the database: `size:2GB`, with `KB` to `TB` as powers of 1024.
    Size(u64),
}

impl Retention {
    /// The latest timestamp that this limit may remove.
    pub(super) fn latest_expired(self, now: i64) -> i64 {
        match self {
            Self::Time(age) => super::nanos_before(now, age),
            Self::Capacity(_) | Self::Size(_) => i64::MAX,
        }
    }
}

/// The text is not a retention limit.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a retention limit: write one above zero like time:7d, capacity:100000 or size:2GB")]
pub struct InvalidRetention(String);

impl FromStr for Retention {
    type Err = InvalidRetention;

    fn from_str(text: &str) -> Result<Self, InvalidRetention> {
        let parsed = match text.trim().split_once(':') {
            Some(("time", value)) => parse(value, TIME_UNITS).map(Duration::from_secs).map(Self::Time),
            Some(("capacity", value)) => parse(value, &[]).map(Self::Capacity),
            Some(("size", value)) => parse(value, SIZE_UNITS).map(Self::Size),
            _ => None,
        };
        parsed.ok_or_else(|| InvalidRetention(text.to_owned()))
    }
}

fn parse(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let scale = match unit {
        "" => 1,
        _ => units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?.1,
    };
    digits.parse::<u64>().ok()?.checked_mul(scale).filter(|&amount| amount > 0)
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, amount, units) = match *self {
            Self::Time(age) => ("time", age.as_secs(), TIME_UNITS),
            Self::Capacity(count) => ("capacity", count, &[][..]),
            Self::Size(bytes) => ("size", bytes, SIZE_UNITS),
        };
        let largest_exact = units.iter().find(|(_, scale)| amount.is_multiple_of(*scale));
        let (unit, scale) = largest_exact.unwrap_or(&("", 1));
        write!(f, "{kind}:{}{unit}", amount / scale)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_parsed_and_shown_in_their_largest_unit() {
        for (text, limit, shown) in [
            ("time:7d", Retention::Time(Duration::from_secs(604_800)), "time:7d"),
            ("time:172800", Retention::Time(Duration::from_secs(172_800)), "time:2d"),
            ("time:90s", Retention::Time(Duration::from_secs(90)), "time:90s"),
            ("capacity:1024", Retention::Capacity(1024), "capacity:1024"),
            ("size:2GB", Retention::Size(2 << 30), "size:2GB"),
            ("size:1536mb", Retention::Size(1536 << 20), "size:1536MB"),
        ] {
            assert_eq!(text.parse::<Retention>().unwrap(), limit);
            assert_eq!(limit.to_string(), shown);
        }
    }

    #[test]
    fn nonsense_zero_and_overflow_are_refused() {
        for text in ["", "7d", "time:", "time:0", "time:-1", "time:7é", "capacity:1d", "size:99999999TB"] {
            assert!(text.parse::<Retention>().is_err(), "{text}");
        }
    }
}
