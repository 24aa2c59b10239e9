//! A member's secret, and the line by which a list names it.

use std::fmt;

use data_encoding::HEXLOWER;
use zeroize::Zeroizing;

use super::Contract;

/// Begins a member's line, and says which form it has.
pub(super) const LINE_PREFIX: &str = "rln1:";

/// Membership of a group. `Debug` shows its public line.
#[derive(Clone)]
pub struct Credential {
    /// The identity's secret, least significant byte first.
    pub secret: Zeroizing<[u8; 32]>,
    /// Its hash, most significant byte first, as a registry takes it.
    pub commitment: [u8; 32],
    /// The messages an epoch that it asks for. What the group has on record is what counts.
    pub limit: u16,
    /// Where a keystore said that it is registered.
    pub registration: Option<Registration>,
}

/// A place in a registry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Registration {
    /// The chain.
    pub chain_id: u64,
    /// The registry.
    pub contract: Contract,
    /// The position in its tree.
    pub index: u32,
}

impl Credential {
    /// What a list of members holds for it. It is no secret.
    pub fn line(&self) -> String {
        format!("{LINE_PREFIX}{}:{}", self.commitment_hex(), self.limit)
    }

    /// The commitment, as a registry's `register` takes it.
    pub fn commitment_hex(&self) -> String {
        format!("0x{}", HEXLOWER.encode(&self.commitment))
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Credential({})", self.line())
    }
}

/// Why a keystore gave no credential.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeystoreError {
    /// It is something else, or damaged.
    #[error("it is not an RLN keystore as nwaku writes them: {0}")]
    Format(String),
    /// The password opens nothing in it.
    #[error("the password is wrong")]
    Password,
    /// The password opens these, and not exactly one of them was asked for.
    #[error("it holds {}", list(.0))]
    Choice(Vec<Registration>),
    /// The crate was built without its `rln` feature.
    #[error("this build has no RLN")]
    Unbuilt,
}

fn list(places: &[Registration]) -> String {
    let words = |it: &Registration| format!("index {} of {} on chain {}", it.index, it.contract, it.chain_id);
    places.iter().map(words).collect::<Vec<_>>().join(", and ")
}
