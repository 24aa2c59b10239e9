//! The key space, which is Kademlia's: SHA-256, and distance by exclusive or.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Where a node or a stream lies in the key space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Place(pub [u8; 32]);

/// How far apart two places are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Distance([u8; 32]);

impl Place {
    /// The place of a peer id or of a stream's key.
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// The distance to another place.
    pub fn distance(self, other: Self) -> Distance {
        Distance(std::array::from_fn(|i| self.0[i] ^ other.0[i]))
    }
}

impl Distance {
    /// The distance of a leaf from every stream.
    pub const FARTHEST: Self = Self([u8::MAX; 32]);

    /// How many leading bits the two places share, up to 32.
    pub(crate) fn shared_bits(self) -> u32 {
        u32::from_be_bytes(std::array::from_fn(|i| self.0[i])).leading_zeros()
    }
}
