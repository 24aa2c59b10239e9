//! The Waku message, its hash and its encoding.

use std::{fmt, time::SystemTime};

use bytes::Bytes;
use prost::Message;
use sha2::{Digest, Sha256};

pub(crate) const MAX_META: usize = 64;

/// A message as Waku carries it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct WakuMessage {
    /// The application's data.
    pub payload: Bytes,
    /// What readers select by, usually `/application/version/name/encoding`.
    pub content_topic: String,
    /// How the payload is encrypted. Absent means 0, which says nothing about it.
    pub version: Option<u32>,
    /// When it was sent, in nanoseconds since the Unix epoch.
    pub timestamp: Option<i64>,
    /// Up to 64 more bytes for the application, covered by the hash.
    pub meta: Option<Bytes>,
    /// An RLN proof. Stores do not keep it.
    pub rate_limit_proof: Option<Bytes>,
    /// Asks stores not to keep the message.
    pub ephemeral: Option<bool>,
}

/// The name of a message on one pubsub topic. Displayed in hex.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageHash(pub [u8; 32]);

/// A message that passed through this node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Received {
    /// The shard it was on; `None` on a named topic.
    pub shard: Option<u16>,
    /// Its hash there.
    pub hash: MessageHash,
    /// The message itself.
    pub message: WakuMessage,
}

impl WakuMessage {
    /// The deterministic hash. As in nwaku, a missing timestamp counts as zero.
    pub fn hash(&self, pubsub_topic: &str) -> MessageHash {
        let digest = Sha256::new()
            .chain_update(pubsub_topic)
            .chain_update(&self.payload)
            .chain_update(&self.content_topic)
            .chain_update(self.meta.as_deref().unwrap_or_default())
            .chain_update(self.timestamp.unwrap_or(0).to_be_bytes());
        MessageHash(digest.finalize().into())
    }

    /// Sets a missing or zero timestamp to now.
    pub(crate) fn stamp(&mut self, now: i64) {
        if self.timestamp.unwrap_or(0) == 0 {
            self.timestamp = Some(now);
        }
    }

    pub(crate) fn decode(data: Bytes) -> Result<Self, Malformed> {
        WireMessage::decode(data).map_err(|_| Malformed::Protobuf)?.try_into()
    }
}

/// Nanoseconds since the Unix epoch.
pub(crate) fn now() -> i64 {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    elapsed.as_nanos().try_into().unwrap_or(i64::MAX)
}

impl MessageHash {
    pub(crate) fn from_slice(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }
}

impl fmt::Display for MessageHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        data_encoding::HEXLOWER.encode_write(&self.0, f)
    }
}

impl fmt::Debug for MessageHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MessageHash({self})")
    }
}

/// Why bytes are not a message.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Malformed {
    #[error("the message is not valid protobuf")]
    Protobuf,
    #[error("the message has no {0}")]
    Missing(&'static str),
    #[error("the message's meta is over {MAX_META} bytes")]
    LongMeta,
    #[error("the message's content topic is not UTF-8")]
    BinaryTopic,
}

/// nwaku insists on the first two fields even when they are empty, so their presence is tracked.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct WireMessage {
    #[prost(bytes = "bytes", optional, tag = "1")]
    payload: Option<Bytes>,
    #[prost(bytes = "vec", optional, tag = "2")]
    content_topic: Option<Vec<u8>>,
    #[prost(uint32, optional, tag = "3")]
    version: Option<u32>,
    #[prost(sint64, optional, tag = "10")]
    timestamp: Option<i64>,
    #[prost(bytes = "bytes", optional, tag = "11")]
    meta: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "21")]
    rate_limit_proof: Option<Bytes>,
    #[prost(bool, optional, tag = "31")]
    ephemeral: Option<bool>,
}

impl From<WakuMessage> for WireMessage {
    fn from(message: WakuMessage) -> Self {
        Self {
            payload: Some(message.payload),
            content_topic: Some(message.content_topic.into_bytes()),
            version: message.version,
            timestamp: message.timestamp,
            meta: message.meta,
            rate_limit_proof: message.rate_limit_proof,
            ephemeral: message.ephemeral,
        }
    }
}

impl TryFrom<WireMessage> for WakuMessage {
    type Error = Malformed;

    fn try_from(wire: WireMessage) -> Result<Self, Malformed> {
        if wire.meta.as_ref().is_some_and(|meta| meta.len() > MAX_META) {
            return Err(Malformed::LongMeta);
        }
        let content_topic = wire.content_topic.ok_or(Malformed::Missing("content topic"))?;
        Ok(Self {
            payload: wire.payload.ok_or(Malformed::Missing("payload"))?,
            content_topic: String::from_utf8(content_topic).map_err(|_| Malformed::BinaryTopic)?,
            version: wire.version,
            timestamp: wire.timestamp,
            // nwaku writes these two even when it has none.
            meta: wire.meta.filter(|meta| !meta.is_empty()),
            rate_limit_proof: wire.rate_limit_proof.filter(|proof| !proof.is_empty()),
            ephemeral: wire.ephemeral,
        })
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn hex(text: &str) -> Bytes {
        let byte = |at| u8::from_str_radix(&text[at..at + 2], 16).unwrap();
        (0..text.len()).step_by(2).map(byte).collect()
    }

    #[test]
    fn hash_matches_the_published_vectors() {
        let payload = "010203045445535405060708";
        let meta = Some("73757065722d736563726574");
        for (payload, meta, hash) in [
            (payload, meta, "64cce733fed134e83da02b02c6f689814872b1a0ac97ea56b76095c3c72bfe05"),
            (payload, None, "a2554498b31f5bcdfcbf7fa58ad1c2d45f0254f3f8110a85588ec3cf10720fd8"),
            ("", meta, "483ea950cb63f9b9d6926b262bb36194d3f40a0463ce8446228350bd44e96de4"),
        ] {
            let message = WakuMessage {
                payload: hex(payload),
                content_topic: "/waku/2/default-content/proto".to_owned(),
                meta: meta.map(hex),
                timestamp: Some(1_681_964_442_000_000_000),
                ..Default::default()
            };
            assert_eq!(message.hash("/waku/2/default-waku/proto").to_string(), hash);
        }
    }

    #[test]
    fn empty_payload_and_topic_are_still_written() {
        assert_eq!(WireMessage::from(WakuMessage::default()).encode_to_vec(), hex("0a001200"));
    }

    #[test]
    fn what_nwaku_cannot_decode_is_malformed() {
        let long_meta = format!("0a0012005a41{}", "78".repeat(65));
        for (data, fault) in [
            ("1200", Malformed::Missing("payload")),
            ("0a00", Malformed::Missing("content topic")),
            ("0a05", Malformed::Protobuf),
            (&long_meta, Malformed::LongMeta),
        ] {
            assert_eq!(WakuMessage::decode(hex(data)), Err(fault));
        }
    }
}
