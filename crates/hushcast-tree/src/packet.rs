//! A packet: a numbered body of under a kilobyte, signed with its stream's key.

use std::fmt;

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteArray;

use crate::{PACKET_BYTES, Place};

const SIGNATURE: usize = 64;
/// What a packet has room for beside its key, number and signature.
pub const MAX_BODY: usize = PACKET_BYTES - 32 - 8 - SIGNATURE;

/// Names a stream: its writer's Ed25519 public key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StreamKey(pub [u8; 32]);

impl StreamKey {
    /// Where its subscriptions are routed to.
    pub fn place(self) -> Place {
        Place::of(&self.0)
    }
}

impl fmt::Display for StreamKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        data_encoding::HEXLOWER.encode_write(&self.0, f)
    }
}

impl fmt::Debug for StreamKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Tells a stream's packets apart, those of two posters that took one number included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PacketId {
    /// Its number in the stream.
    pub number: u64,
    digest: [u8; 8],
}

/// One packet of a stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Packet {
    /// Its stream.
    pub key: StreamKey,
    /// Its number there, from 1.
    pub number: u64,
    /// What it carries.
    #[serde(with = "serde_bytes")]
    pub body: Vec<u8>,
    signature: ByteArray<SIGNATURE>,
}

/// A body is larger than [`MAX_BODY`].
#[derive(Debug, thiserror::Error)]
#[error("a packet holds at most {MAX_BODY} bytes, and this has {0}; split it")]
pub struct PacketError(usize);

impl Packet {
    fn hash(&self) -> [u8; 32] {
        let mut hasher = blake3::Hasher::new_derive_key("hushcast 1 packet");
        hasher.update(&self.key.0).update(&self.number.to_be_bytes()).update(&self.body).finalize().into()
    }

    /// Its id.
    pub fn id(&self) -> PacketId {
        let hash = self.hash();
        PacketId { number: self.number, digest: std::array::from_fn(|i| hash[i]) }
    }

    pub(crate) fn is_genuine(&self) -> bool {
        let signature = Signature::from_bytes(&self.signature);
        VerifyingKey::from_bytes(&self.key.0).is_ok_and(|key| key.verify_strict(&self.hash(), &signature).is_ok())
    }

    /// What the cache keeps. The key and the number stay in memory.
    pub(crate) fn record(&self) -> Vec<u8> {
        [&self.signature[..], &self.body].concat()
    }

    /// `None` unless the record is that of the packet `id`.
    pub(crate) fn from_record(key: StreamKey, id: PacketId, record: &[u8]) -> Option<Self> {
        let (signature, body) = record.split_first_chunk()?;
        let packet = Self { key, number: id.number, body: body.into(), signature: ByteArray::new(*signature) };
        (packet.id() == id).then_some(packet)
    }
}

/// The secret key of a stream. It is wiped when dropped.
pub struct Writer(SigningKey);

impl Writer {
    /// The key with this Ed25519 seed.
    pub fn new(seed: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(seed))
    }

    /// The stream that it writes.
    pub fn key(&self) -> StreamKey {
        StreamKey(self.0.verifying_key().to_bytes())
    }

    /// Makes a packet. The same number and body always give the same one.
    pub fn sign(&self, number: u64, body: Vec<u8>) -> Result<Packet, PacketError> {
        if body.len() > MAX_BODY {
            return Err(PacketError(body.len()));
        }
        let mut packet = Packet { key: self.key(), number, body, signature: ByteArray::new([0; SIGNATURE]) };
        packet.signature = self.0.sign(&packet.hash()).to_bytes().into();
        Ok(packet)
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Writer({})", self.key())
    }
}
