//! The outer seal: all that relays and stores ever see.
//!
//! ```text
//! nametag (16) | 0 | 0 | length (8, LE) | version | nonce (24) | padded ciphertext | tag (16)
//! ```
//!
//! The first four fields are the payload framing of 35/WAKU2-NOISE for a message after the handshake.

use std::hash::Hasher;

use rand::CryptoRng;
use serde::Serialize;
use siphasher::sip::SipHasher24;
use zeroize::{Zeroize, ZeroizeOnDrop, Zeroizing};

use crate::context::random;
use crate::secret::{SEAL_OVERHEAD, Secret};
use crate::{Timestamp, codec};

/// The version of the envelope and of everything inside it.
pub const VERSION: u8 = 1;
/// Every envelope's size is a power of two from this one…
pub const SMALLEST: usize = 1024;
/// …to this one, the largest under Waku's limit of 150 KiB.
pub const LARGEST: usize = 128 * 1024;

/// An envelope starts with this many bytes that no other has, which tells a repeat of it.
pub const NAMETAG: usize = 16;
const HEADER: usize = NAMETAG + 2 + 8 + 1;
/// The most plaintext that one envelope holds.
pub(crate) const CAPACITY: usize = LARGEST - HEADER - SEAL_OVERHEAD;

/// Eight random bytes and their MAC. It needs no table of expected values, so no run of lost
/// envelopes can put a reader out of step.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Nametag {
    salt: [u8; 8],
    mac: u64,
}

impl Nametag {
    /// `None` for whatever is not framed as an envelope of this version.
    pub(crate) fn of(envelope: &[u8]) -> Option<Self> {
        let nametag = Self::starting(envelope)?;
        let framed =
            (SMALLEST..=LARGEST).contains(&envelope.len()) && envelope.starts_with(&nametag.header(envelope.len()));
        framed.then_some(nametag)
    }

    /// With the version, if that is a later one. Every version keeps the nametag and its own number in place.
    pub(crate) fn of_newer(envelope: &[u8]) -> Option<(Self, u8)> {
        let &version = envelope.get(HEADER - 1).filter(|&&version| version > VERSION)?;
        Some((Self::starting(envelope)?, version))
    }

    fn starting(envelope: &[u8]) -> Option<Self> {
        let (salt, rest) = envelope.split_first_chunk()?;
        Some(Self { salt: *salt, mac: u64::from_le_bytes(*rest.first_chunk()?) })
    }

    fn header(self, size: usize) -> [u8; HEADER] {
        let mut header = [0; HEADER];
        header[..8].copy_from_slice(&self.salt);
        header[8..NAMETAG].copy_from_slice(&self.mac.to_le_bytes());
        let transport_length = (size - HEADER + 1) as u64;
        header[NAMETAG + 2..HEADER - 1].copy_from_slice(&transport_length.to_le_bytes());
        header[HEADER - 1] = VERSION;
        header
    }
}

#[derive(Clone, Zeroize, ZeroizeOnDrop)]
pub(crate) struct TagKey([u8; 16]);

impl TagKey {
    fn mac(&self, salt: [u8; 8]) -> u64 {
        // The same as hashing the eight bytes, without the loops that a slice needs.
        let mut hasher = SipHasher24::new_with_key(&self.0);
        hasher.write_u64(u64::from_ne_bytes(salt));
        hasher.finish()
    }

    pub(crate) fn made(&self, nametag: Nametag) -> bool {
        self.mac(nametag.salt) == nametag.mac
    }
}

/// The keys of the outer seal. The topic's secret stands apart from the others, because anyone can
/// invert the hash of a bucket.
#[derive(Clone)]
pub(crate) struct EnvelopeKeys {
    pub(crate) tag: TagKey,
    pub(crate) topic: Secret,
    seal: Secret,
}

impl EnvelopeKeys {
    pub(crate) fn derive(secret: &Secret) -> Self {
        Self {
            tag: TagKey(secret.derive_bytes("envelope/tag", &[])),
            topic: secret.derive("envelope/topic", &[]),
            seal: secret.derive("envelope/seal", &[]),
        }
    }

    pub(crate) fn seal(&self, rng: &mut dyn CryptoRng, timestamp: Timestamp, packet: &impl Serialize) -> Vec<u8> {
        let encoded = codec::encode_secret(packet);
        debug_assert!(encoded.len() <= CAPACITY);
        let size = (HEADER + SEAL_OVERHEAD + encoded.len()).next_power_of_two().max(SMALLEST);
        let mut padded = Zeroizing::new(vec![0; size - HEADER - SEAL_OVERHEAD]);
        padded[..encoded.len()].copy_from_slice(&encoded);

        let salt = random(rng);
        let header = Nametag { salt, mac: self.tag.mac(salt) }.header(size);
        let sealed = self.seal.seal(rng, &associated_data(&header, timestamp), &padded);
        [&header[..], &sealed].concat()
    }

    pub(crate) fn open(&self, timestamp: Timestamp, envelope: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let (header, sealed) = envelope.split_first_chunk()?;
        self.seal.open(&associated_data(header, timestamp), sealed)
    }
}

fn associated_data(header: &[u8; HEADER], timestamp: Timestamp) -> Vec<u8> {
    [&header[..], &timestamp.to_le_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::ChaCha8Rng;
    use serde_bytes::Bytes;

    use super::*;

    fn keys(byte: u8) -> EnvelopeKeys {
        EnvelopeKeys::derive(&Secret::from([byte; 32]))
    }

    #[test]
    fn sizes_fall_in_classes() {
        let rng = &mut ChaCha8Rng::seed_from_u64(1);
        for (length, size) in [(0, 1024), (955, 1024), (956, 2048), (CAPACITY - 3, LARGEST)] {
            let envelope = keys(1).seal(rng, 5, &Bytes::new(&vec![7; length]));
            assert_eq!(envelope.len(), size);
            let opened = keys(1).open(5, &envelope).unwrap();
            assert_eq!(codec::decode::<&[u8]>(&opened).unwrap(), vec![7; length]);
        }
    }

    #[test]
    fn only_its_own_keys_recognise_an_envelope() {
        let envelope = keys(1).seal(&mut ChaCha8Rng::seed_from_u64(1), 5, &"text");
        let nametag = Nametag::of(&envelope).unwrap();
        assert!(keys(1).tag.made(nametag));
        assert!(!keys(2).tag.made(nametag));
        assert!(keys(2).open(5, &envelope).is_none());
    }

    #[test]
    fn every_byte_and_the_timestamp_are_authenticated() {
        let envelope = keys(1).seal(&mut ChaCha8Rng::seed_from_u64(1), 5, &"text");
        assert!(keys(1).open(6, &envelope).is_none());
        for at in 0..envelope.len() {
            let mut changed = envelope.clone();
            changed[at] ^= 1;
            assert!(keys(1).open(5, &changed).is_none(), "byte {at}");
            assert!(Nametag::of(&envelope[..at]).is_none(), "cut at {at}");
        }
    }
}
