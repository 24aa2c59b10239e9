//! The engine's side of subscription trees.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use data_encoding::{HEXLOWER, HEXLOWER_PERMISSIVE};
use ed25519_dalek::SigningKey;
use serde::{Deserialize, Serialize};

use crate::{Error, Invite, Secret};

/// The bytes in the body of a packet.
pub const PACKET_BODY: usize = 920;
/// The packets of a stream that every cache holds.
pub const CACHED_PACKETS: u64 = 32;
/// The packets that a poster keeps under way: half a cache, so that a branch that is cut off can catch up.
pub const POST_WINDOW: usize = 16;

/// Names a stream: its writer's Ed25519 public key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StreamKey(pub [u8; 32]);

impl StreamKey {
    /// The stream that this Ed25519 seed writes.
    pub fn of(seed: &Secret) -> Self {
        Self(SigningKey::from_bytes(seed.expose()).verifying_key().to_bytes())
    }

    /// Enough of it that nobody can make another with the same.
    pub fn short(&self) -> String {
        HEXLOWER.encode(&self.0[..10])
    }
}

impl fmt::Display for StreamKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        HEXLOWER.encode_write(&self.0, f)
    }
}

/// From a feed's code, or from its key in hex.
impl FromStr for StreamKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let digits = text.trim_start_matches('\u{feff}').trim();
        if let Some(key) = HEXLOWER_PERMISSIVE.decode(digits.as_bytes()).ok().and_then(|key| key.try_into().ok()) {
            return Ok(Self(key));
        }
        let invite: Invite = text.parse().map_err(|error| Error::Setting(format!("{error}")))?;
        invite.feed().ok_or_else(|| Error::Setting("this is an invite to a private channel; give a feed's code".into()))
    }
}

/// The streams that a home subscribes to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Streams {
    /// Each with a number that is new whenever a feed takes it up. That feed is then to be shown its
    /// recent packets, even if the node was subscribed already.
    pub feeds: BTreeSet<(StreamKey, u64)>,
    /// The ids of the peers that lead to each of those, the best first.
    pub ways: BTreeMap<StreamKey, Arc<[Vec<u8>]>>,
    /// Those on which the other end of a pair sends envelopes.
    pub incoming: BTreeSet<StreamKey>,
    /// Those on which this home does.
    pub outgoing: BTreeSet<StreamKey>,
}

/// A packet of a feed, to be signed and posted.
#[derive(Clone, Debug)]
pub struct Post {
    /// The stream's Ed25519 seed.
    pub seed: Secret,
    /// Its number in the stream.
    pub number: u64,
    /// Up to [`PACKET_BODY`] bytes.
    pub body: Vec<u8>,
}

/// What has happened on a stream.
#[derive(Clone, Copy, Debug)]
pub enum StreamNews<'a> {
    /// A packet of this number, whose signature has been checked. It may have been shown before.
    Packet(u64, &'a [u8]),
    /// The recent packets have all been shown.
    Current,
    /// The node is looking for a parent.
    Adrift,
    /// The post of this number is where subscribers will find it.
    Kept(u64),
    /// It need not hold up later ones any more.
    Passed(u64),
}
