//! RLN v2: every message proves that its sender is in a group and within its quota, and no more.
//!
//! The settings and errors are in every build, so that callers need no conditions of their own.
//! The work is in `enforced`, behind the `rln` feature.

mod config;
mod credential;
#[cfg(feature = "rln")]
mod enforced;
mod error;
#[cfg(not(feature = "rln"))]
mod unbuilt;

#[cfg(feature = "rln")]
pub use self::enforced::Rln;
#[cfg(not(feature = "rln"))]
pub use self::unbuilt::Rln;
pub use self::{
    config::{Contract, InvalidRlnSetting, MessageIds, RlnConfig, RlnGroup, RlnNetwork, RpcUrl, Spender},
    credential::{Credential, KeystoreError, Registration},
    error::{ProofFault, RlnError},
};

/// What a proof adds to an encoded message.
pub(crate) const PROOF_BYTES: usize = 339;

/// What a node knows of its group, and of its own place in it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RlnStatus {
    /// Reading the group has been tried since the credential was last set.
    pub settled: bool,
    /// The group's latest root, most significant byte first, if it was ever read.
    pub root: Option<[u8; 32]>,
    /// The number of members in a list.
    pub members: Option<usize>,
    /// The chain that the registry was found on.
    pub chain_id: Option<u64>,
    /// How many messages the group lets this node send in an epoch. `None` while it can make no proof.
    pub limit: Option<u16>,
    /// Why the last reading failed. What was read before stays in force.
    pub unreadable: Option<RlnError>,
}
