//! A 32-byte secret, and the things it can do: derive, seal and agree.

use std::fmt;

use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305, XNonce};
use rand::CryptoRng;
use serde::{Deserialize, Serialize};
use x25519_dalek::{PublicKey, StaticSecret};
use zeroize::{Zeroize, ZeroizeOnDrop, Zeroizing};

use crate::context::random;

const NONCE: usize = 24;
/// What [`Secret::seal`] adds to a plaintext: a nonce and a tag.
pub(crate) const SEAL_OVERHEAD: usize = NONCE + 16;

/// An X25519 public key.
pub type ExchangeKey = [u8; 32];

/// Key material. It is wiped when dropped and never printed.
#[derive(Clone, Serialize, Deserialize, Zeroize, ZeroizeOnDrop)]
pub struct Secret([u8; 32]);

impl Secret {
    /// Draws a fresh secret.
    pub fn random(rng: &mut dyn CryptoRng) -> Self {
        Self(random(rng))
    }

    /// The bytes themselves, for use as a key elsewhere.
    pub fn expose(&self) -> &[u8; 32] {
        &self.0
    }

    /// An independent secret for one purpose: keyed BLAKE3 of `label`, a zero byte and `context`.
    pub fn derive(&self, label: &str, context: &[u8]) -> Secret {
        let mut hasher = Zeroizing::new(blake3::Hasher::new_keyed(&self.0));
        hasher.update(label.as_bytes()).update(&[0]).update(context);
        Self(hasher.finalize().into())
    }

    /// The first bytes of a derived value, for ids and short keys.
    pub(crate) fn derive_bytes<const N: usize>(&self, label: &str, context: &[u8]) -> [u8; N] {
        prefix(self.derive(label, context).expose())
    }

    /// Encrypts under a random nonce. Counters would repeat in a home restored from a backup.
    pub(crate) fn seal(&self, rng: &mut dyn CryptoRng, aad: &[u8], msg: &[u8]) -> Vec<u8> {
        let nonce: [u8; NONCE] = random(rng);
        let ciphertext =
            self.cipher().encrypt(&XNonce::from(nonce), Payload { msg, aad }).expect("the cipher takes 256 GiB");
        [&nonce[..], &ciphertext].concat()
    }

    pub(crate) fn open(&self, aad: &[u8], sealed: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let (nonce, msg) = sealed.split_first_chunk::<NONCE>()?;
        let plaintext = self.cipher().decrypt(&XNonce::from(*nonce), Payload { msg, aad });
        plaintext.ok().map(Zeroizing::new)
    }

    fn cipher(&self) -> XChaCha20Poly1305 {
        XChaCha20Poly1305::new((&self.0).into())
    }

    /// The public half, taking this secret as an X25519 private key.
    pub fn exchange_key(&self) -> ExchangeKey {
        PublicKey::from(&StaticSecret::from(self.0)).to_bytes()
    }

    pub(crate) fn agree(&self, theirs: &ExchangeKey) -> Secret {
        let shared = StaticSecret::from(self.0).diffie_hellman(&PublicKey::from(*theirs));
        Self(shared.to_bytes())
    }
}

impl From<[u8; 32]> for Secret {
    fn from(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

pub(crate) fn prefix<const N: usize, const M: usize>(bytes: &[u8; M]) -> [u8; N] {
    const { assert!(N <= M) };
    std::array::from_fn(|i| bytes[i])
}
