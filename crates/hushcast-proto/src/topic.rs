//! Topics derived from secrets, and the settings that decide how.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use data_encoding::HEXLOWER;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::context::{DAY, HOUR, SECOND};
use crate::{Error, Secret, Timestamp};

/// Up to this many buckets, a full node fetches them all and so shows no store which one it wants.
pub const CROWD_BUCKETS: u32 = 32;

/// Where an envelope travels: the SHA-256 of its bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Topic([u8; 32]);

impl Topic {
    /// The topic of a bucket. The number of buckets is not hashed in, so that channels with
    /// different settings still share topics.
    pub fn of_bucket(bucket: u32) -> Self {
        Self(Sha256::digest(bucket.to_be_bytes()).into())
    }

    /// The topic of the bucket that `secret` and `context` fall in.
    pub fn derive(secret: &Secret, context: &[u8], buckets: NonZeroU32) -> Self {
        Self::of_bucket(bucket(secret, context, buckets))
    }

    /// A topic that no other conversation shares: the bucket hashed with a nonce from the secret.
    pub(crate) fn derive_unique(secret: &Secret, context: &[u8], buckets: NonZeroU32) -> Self {
        let hash = Sha256::new()
            .chain_update(bucket(secret, context, buckets).to_be_bytes())
            .chain_update(secret.derive("topic/nonce", context).expose());
        Self(hash.finalize().into())
    }

    /// The Waku content topic that carries it.
    pub fn content_topic(&self) -> String {
        format!("/hushcast/1/{}/noise", HEXLOWER.encode(&self.0))
    }

    /// The pubsub topic that carries it under the `named` carrier.
    pub fn pubsub_topic(&self, cluster: u16) -> String {
        format!("/waku/2/hushcast/{cluster}/{}", HEXLOWER.encode(&self.0))
    }

    /// The reverse of [`pubsub_topic`](Self::pubsub_topic).
    pub fn from_pubsub_topic(cluster: u16, name: &str) -> Option<Self> {
        let topic = Self(HEXLOWER.decode(name.rsplit('/').next()?.as_bytes()).ok()?.try_into().ok()?);
        (topic.pubsub_topic(cluster) == name).then_some(topic)
    }

    /// The topic as a big-endian number, modulo the network's number of shards.
    pub fn shard(&self, shard_count: u16) -> u16 {
        let modulus = u32::from(shard_count.max(1));
        self.0.iter().fold(0, |rest, &byte| (rest << 8 | u32::from(byte)) % modulus) as u16
    }
}

/// The hash before the modulus matters: reduced directly, a secret and a counter would give the
/// last bucket plus one, and one bucket for everybody wherever `buckets` is a power of two.
pub fn bucket(secret: &Secret, context: &[u8], buckets: NonZeroU32) -> u32 {
    let hash = u128::from_be_bytes(secret.derive_bytes("topic/bucket", context));
    (hash % u128::from(buckets.get())) as u32
}

/// When a channel moves to another topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rotation {
    /// With the key: each round trip in a pair, each join or removal in a group.
    Key,
    /// As `Key`, on topics that nobody else uses. Pairs only.
    Nonce,
    /// With every envelope. Pairs only.
    Message,
    /// With every window of time.
    Window(Window),
}

/// A length of time from one second to one day.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u64", into = "u64")]
pub struct Window {
    millis: u64,
}

impl Window {
    /// The default window, and the one that heads use under the other rotations.
    pub const HOUR: Self = Self { millis: HOUR };

    /// Windows are counted from the Unix epoch.
    pub fn number(self, time: Timestamp) -> i64 {
        time.div_euclid(self.millis as i64)
    }

    /// When the topic in use at `time` began.
    pub fn start(self, time: Timestamp) -> Timestamp {
        time - time.rem_euclid(self.millis as i64).min(time.rem_euclid(DAY as i64))
    }

    /// When the topic in use at `time` ends. The window secret moves on at midnight UTC, so that
    /// ends a window too.
    pub fn end(self, time: Timestamp) -> Timestamp {
        let next = |length: u64| (time.div_euclid(length as i64) + 1).saturating_mul(length as i64);
        next(self.millis).min(next(DAY))
    }
}

impl TryFrom<u64> for Window {
    type Error = Error;

    fn try_from(millis: u64) -> Result<Self, Error> {
        if !(SECOND..=DAY).contains(&millis) {
            return Err(Error::Setting("a window lasts from 1s to 24h".into()));
        }
        Ok(Self { millis })
    }
}

impl From<Window> for u64 {
    fn from(window: Window) -> u64 {
        window.millis
    }
}

impl FromStr for Rotation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let unknown =
            || Error::Setting("a rotation is key, nonce, message or window:DURATION, such as window:1h".into());
        match text {
            "key" => Ok(Self::Key),
            "nonce" => Ok(Self::Nonce),
            "message" => Ok(Self::Message),
            "window" => Ok(Self::Window(Window::HOUR)),
            _ => {
                let length = text.strip_prefix("window:").ok_or_else(unknown)?;
                let length = humantime::parse_duration(length).map_err(|_| unknown())?;
                u64::try_from(length.as_millis()).unwrap_or(u64::MAX).try_into().map(Self::Window)
            }
        }
    }
}

impl fmt::Display for Rotation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key => f.write_str("key"),
            Self::Nonce => f.write_str("nonce"),
            Self::Message => f.write_str("message"),
            Self::Window(window) => {
                let length = humantime::format_duration(Duration::from_millis(window.millis));
                write!(f, "window:{}", length.to_string().replace(' ', ""))
            }
        }
    }
}

/// What a topic becomes on the network.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TopicCarrier {
    /// A content topic on one of the network's shards. Any Waku node carries it.
    #[default]
    Shard,
    /// A pubsub topic with a mesh of its own, among members and the relays that volunteer for it.
    Named,
    /// A subscription tree, which reaches even a single subscriber. Pairs and feeds only.
    Tree,
}

impl fmt::Display for TopicCarrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Shard => "shard",
            Self::Named => "named",
            Self::Tree => "tree",
        })
    }
}

/// How a channel's topics are derived. Its members share these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicSettings {
    /// The privacy parameter `p`: fewer buckets mean a larger crowd and a larger download.
    pub buckets: NonZeroU32,
    /// When the topic changes.
    pub rotation: Rotation,
    /// What carries the messages. Heads and repairs always go by shard.
    pub carrier: TopicCarrier,
}

impl TopicSettings {
    pub(crate) fn window(&self) -> Window {
        match self.rotation {
            Rotation::Window(window) => window,
            _ => Window::HOUR,
        }
    }
}

impl Default for TopicSettings {
    fn default() -> Self {
        let buckets = const { NonZeroU32::new(16).expect("not zero") };
        Self { buckets, rotation: Rotation::Window(Window::HOUR), carrier: TopicCarrier::Shard }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotations_read_back_as_written() {
        for text in ["key", "nonce", "message", "window:1h", "window:1m30s", "window:1day"] {
            assert_eq!(text.parse::<Rotation>().unwrap().to_string(), text);
        }
        for text in ["", "window:", "window:999ms", "window:25h", "hourly"] {
            assert!(text.parse::<Rotation>().is_err(), "{text}");
        }
    }

    #[test]
    fn bucket_zero_has_its_published_topic() {
        let topic = Topic::of_bucket(0);
        assert_eq!(
            topic.content_topic(),
            "/hushcast/1/df3f619804a92fdb4057192dc43dd748ea778adc52bc498ce80524c014b81119/noise"
        );
        assert_eq!(topic.shard(8), 0x19 % 8);
    }
}
