//! RLN v2 proofs in the layout that Waku uses, over the `rln` crate.
//!
//! Nothing here is generic, so all the curve arithmetic is compiled in this crate, which can be
//! optimised by itself. The keys and constants are loaded on first use.

mod proof;
mod prover;
mod tree;

use rln::prelude::{CanonicalDeserialize, CanonicalSerialize, Fr, Hasher, PoseidonHash, SecretFr, hash_to_field_le};
use zeroize::Zeroizing;

pub use self::{
    proof::Proof,
    prover::{ProveError, Prover},
    tree::{DEPTH, Path, Tree},
};

type Poseidon = Hasher<PoseidonHash>;

/// A number below the order of BN254's scalar field.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Field(Fr);

impl Field {
    /// `None` unless it is 32 bytes and below the order, so that each number has one encoding.
    pub fn from_le(bytes: &[u8]) -> Option<Self> {
        Fr::deserialize_compressed(bytes).ok().filter(|_| bytes.len() == 32).map(Self)
    }

    /// As [`from_le`](Self::from_le), in Ethereum's byte order.
    pub fn from_be(mut bytes: [u8; 32]) -> Option<Self> {
        bytes.reverse();
        Self::from_le(&bytes)
    }

    /// As Waku writes it.
    pub fn to_le(self) -> [u8; 32] {
        let mut bytes = [0; 32];
        let _fits = self.0.serialize_compressed(&mut bytes[..]);
        bytes
    }

    /// As Ethereum writes it.
    pub fn to_be(self) -> [u8; 32] {
        let mut bytes = self.to_le();
        bytes.reverse();
        bytes
    }
}

/// A member's secret. It is wiped when dropped.
#[derive(Debug, Clone)]
pub struct Identity(SecretFr);

impl Identity {
    /// Derives one from random bytes.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SecretFr::from(&mut hash_to_field_le(seed)))
    }

    /// `None` unless the number is in the field.
    pub fn from_le(bytes: &[u8; 32]) -> Option<Self> {
        SecretFr::deserialize_compressed(&bytes[..]).ok().map(Self)
    }

    /// The secret itself.
    pub fn expose(&self) -> Zeroizing<[u8; 32]> {
        Zeroizing::new(Field(*self.0).to_le())
    }

    /// What a group knows the member by.
    pub fn commitment(&self) -> Field {
        Field(Poseidon::hash_single(*self.0))
    }
}

/// What a group's tree holds for a member that may send `limit` messages an epoch.
pub fn leaf(commitment: Field, limit: u16) -> Field {
    Field(Poseidon::hash_pair(commitment.0, limit.into()))
}
