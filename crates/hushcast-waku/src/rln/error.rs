//! What goes wrong with RLN.

use std::path::PathBuf;

use super::Contract;

/// Why a group cannot be read, or a message has no valid proof.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message is the documentation")]
pub enum RlnError {
    #[error("this build has no RLN; turn on the `rln` feature")]
    Unbuilt,
    #[error("cannot use the RLN member list {}: {cause}", path.display())]
    List { path: PathBuf, cause: String },
    #[error("the chain cannot be reached at {host}: {cause}")]
    Unreachable { host: String, cause: String },
    #[error("wrong chain: {host} serves chain {found}, and the RLN registry is on chain {expected}")]
    WrongChain { host: String, found: u64, expected: u64 },
    #[error("wrong chain or contract: there is no RLN registry at {contract} on chain {chain_id} ({cause})")]
    NoRegistry { contract: Contract, chain_id: u64, cause: String },
    #[error("this node has no RLN credential that is in the group")]
    NotMember,
    #[error("the RLN quota has no message to spare just now")]
    QuotaSpent,
    #[error("no RLN proof could be made: {0}")]
    Unproven(String),
    #[error("RLN refuses the message: {0}")]
    Refused(#[from] ProofFault),
}

/// Why a message does not pass. They are in the order of the checks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[allow(missing_docs, reason = "each message is the documentation")]
pub enum ProofFault {
    #[error("it has no proof")]
    Missing,
    #[error("its proof is malformed")]
    Malformed,
    #[error("its timestamp is more than 20 s from this node's clock")]
    Timestamp,
    #[error("its timestamp is a little more than 20 s from this node's clock")]
    Borderline,
    #[error("its proof is for another epoch than its timestamp")]
    Epoch,
    #[error("its sender has used this message id before, and so is past its quota")]
    OverQuota,
    #[error("another message with its id has just come by another way")]
    Contested,
    #[error("it has passed here before")]
    Repeated,
    #[error("its proof is for a group that this node does not know")]
    UnknownRoot,
    #[error("its proof is for a state of the group that has just ended, or the group cannot be read")]
    DoubtfulRoot,
    #[error("its proof does not hold")]
    Invalid,
    #[error("its proof is for another application")]
    Foreign,
    #[error("too many proofs are waiting to be checked")]
    Busy,
}

impl ProofFault {
    /// Whether the peer that passed the message on is to blame, as far as this node can tell.
    pub(crate) fn is_senders_fault(self) -> bool {
        !matches!(
            self,
            Self::Borderline | Self::Contested | Self::Repeated | Self::DoubtfulRoot | Self::Foreign | Self::Busy
        )
    }

    /// Its label in the metrics.
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Missing => "missing",
            Self::Malformed => "malformed",
            Self::Timestamp => "timestamp",
            Self::Borderline => "borderline",
            Self::Epoch => "epoch",
            Self::OverQuota => "over_quota",
            Self::Contested => "contested",
            Self::Repeated => "repeated",
            Self::UnknownRoot => "unknown_root",
            Self::DoubtfulRoot => "doubtful_root",
            Self::Invalid => "invalid",
            Self::Foreign => "foreign",
            Self::Busy => "busy",
        }
    }
}
