//! What users send, and the events that they read.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use data_encoding::HEXLOWER;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::identity::PublicIdentity;
use crate::{Alert, Error, Timestamp, TopicCarrier, limits};

/// How much a message matters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// For the record.
    #[default]
    Info,
    /// Needs a look.
    Warning,
    /// Needs someone now.
    Critical,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Critical => "critical",
        })
    }
}

impl FromStr for Severity {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        [Self::Info, Self::Warning, Self::Critical]
            .into_iter()
            .find(|severity| severity.to_string().eq_ignore_ascii_case(text))
            .ok_or_else(|| Error::Setting("a severity is info, warning or critical".into()))
    }
}

/// A message as its writer gives it. Anything that turns into bytes turns into one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    /// How much it matters.
    pub severity: Severity,
    /// A headline.
    pub title: Option<String>,
    /// Free labels.
    pub tags: Vec<String>,
    /// The message itself: any bytes.
    #[serde(with = "serde_bytes")]
    pub payload: Vec<u8>,
    /// Where to learn more. It is the writer's text, and need not be a URL that is safe to open.
    pub link: Option<String>,
    /// The alert that it reports on.
    pub alert: Option<Box<Alert>>,
}

impl<T: Into<Vec<u8>>> From<T> for Content {
    fn from(payload: T) -> Self {
        Self { payload: payload.into(), ..Self::default() }
    }
}

impl Content {
    /// Refuses a message that is past one of the [`limits`].
    pub fn check(&self) -> Result<(), Error> {
        let longest_tag = self.tags.iter().map(String::len).max();
        let alert = self.alert.as_deref();
        let labels = alert.iter().flat_map(|alert| &alert.labels).map(|(name, value)| name.len() + value.len() + 2);
        let sizes = [
            ("the message", self.payload.len(), limits::PAYLOAD, "bytes"),
            ("the title", self.title.as_ref().map_or(0, String::len), limits::TITLE, "bytes"),
            ("a tag", longest_tag.unwrap_or(0), limits::TAG, "bytes"),
            ("the message", self.tags.len(), limits::TAGS, "tags"),
            ("the link", self.link.as_ref().map_or(0, String::len), limits::LINK, "bytes"),
            ("the alert's fingerprint", alert.map_or(0, |alert| alert.fingerprint.len()), limits::ID, "bytes"),
            ("the alert's source", alert.map_or(0, |alert| alert.source.len()), limits::ID, "bytes"),
            ("the alert", labels.sum(), limits::LABELS, "bytes of labels"),
        ];
        match sizes.into_iter().find(|(_, size, limit, _)| size > limit) {
            Some((what, size, limit, unit)) => {
                Err(Error::TooLarge { what: what.into(), size, limit, unit: unit.into() })
            }
            None => Ok(()),
        }
    }
}

/// A message as it stands in a log.
#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) time: Timestamp,
    pub(crate) nonce: [u8; 8],
    pub(crate) content: Content,
}

impl Entry {
    /// The time of the entry with which these bytes begin.
    pub(crate) fn time_of(bytes: &[u8]) -> Option<Timestamp> {
        crate::codec::decode(bytes)
    }

    pub(crate) fn id(&self, writer: &PublicIdentity) -> MessageId {
        MessageId::of(&self.content.payload, self.time, &self.nonce, &writer.signing)
    }
}

/// The same in every inbox, and different for every message, equal payloads included.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MessageId(#[serde(with = "serde_bytes")] pub [u8; 32]);

impl MessageId {
    pub(crate) fn of(payload: &[u8], time: Timestamp, nonce: &[u8], writer: &[u8; 32]) -> Self {
        let mut hash = Sha256::new();
        for field in [payload, &time.to_be_bytes(), nonce, writer] {
            hash.update((field.len() as u32).to_be_bytes());
            hash.update(field);
        }
        Self(hash.finalize().into())
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        HEXLOWER.encode_write(&self.0, f)
    }
}

impl fmt::Debug for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A message as its reader gets it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// The writer's name.
    pub from: String,
    /// The writer signed it. Only on a plain topic can a message be anyone's.
    pub verified: bool,
    /// Its number among that writer's messages in this channel, from 1.
    pub seq: u64,
    /// The key for making an action idempotent.
    pub id: MessageId,
    /// When it was written, by the writer's clock.
    pub time: Timestamp,
    /// It came after a [`Event::Gap`] had given it up.
    pub late: bool,
    /// What was sent.
    pub content: Content,
}

/// One row of a channel's inbox. All but `Message` report trouble, or its end.
///
/// Inboxes store the position of a variant in this list, so new ones go last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// Someone wrote.
    Message(Message),
    /// These messages could not be recovered in time. Any that still come are marked late.
    Gap {
        /// Their writer.
        from: String,
        /// The first missing number.
        first: u64,
        /// The last one.
        last: u64,
    },
    /// A writer's home was restored or cloned, so its numbers may repeat. Its messages do not.
    Fork {
        /// The writer.
        from: String,
    },
    /// A writer has not been heard for longer than expected.
    Silent {
        /// The writer.
        from: String,
        /// Its last sign of life.
        since: Timestamp,
    },
    /// A silent writer was heard again.
    Back {
        /// The writer.
        from: String,
    },
    /// This node is cut off, so it cannot tell who is silent.
    Offline {
        /// When it lost its last peer.
        since: Timestamp,
    },
    /// This node has a peer again.
    Online,
    /// Our own messages will not reach some members: the outbox was full, or this home was removed.
    Dropped {
        /// The first number dropped.
        first: u64,
        /// The last one.
        last: u64,
        /// Who had not acknowledged them.
        members: Vec<String>,
    },
    /// The inbox was full, and let go of events that this consumer had not read.
    Overflow {
        /// How many.
        count: u64,
    },
    /// The owner removed this home from the group.
    Removed,
    /// A consumer's command or webhook kept failing on a message, and went on to the next.
    Failed {
        /// The consumer.
        consumer: String,
        /// The message.
        id: MessageId,
        /// The last failure.
        reason: String,
    },
    /// The channel's named topic had no mesh, so a writer changed its settings to these.
    Lowered {
        /// The privacy parameter now.
        buckets: NonZeroU32,
        /// The carrier now: `Shard` if relays volunteer for no bucket at all.
        carrier: TopicCarrier,
    },
    /// A message did not satisfy the channel's schema, or on a plain topic was malformed. It has taken its number.
    Rejected {
        /// Its writer.
        from: String,
        /// Its number.
        seq: u64,
        /// Its id.
        id: MessageId,
        /// What was wrong with it.
        reason: String,
    },
    /// Two posters of a feed gave their packets one number. Both are delivered here, but others may get only one.
    Collision {
        /// The poster whose packet came second.
        from: String,
        /// The number in the stream.
        packet: u64,
    },
}
