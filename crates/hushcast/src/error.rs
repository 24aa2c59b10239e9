use std::path::{Path, PathBuf};

use hushcast_proto::{Error as ChannelError, StorageError};
use serde::{Deserialize, Serialize};

/// Why a call failed. The text names the cause and the next step.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message is the documentation")]
pub enum Error {
    #[error(transparent)]
    Channel(#[from] ChannelError),
    #[error("there is no home in {0}; make one with `hushcast up`, `new` or `join`, or name another with --home")]
    NoHome(PathBuf),
    #[error("cannot use {path}: {cause}")]
    File { path: PathBuf, cause: String },
    #[error("another `hushcast up` is running on {0}; stop it first, or use another home")]
    AlreadyUp(PathBuf),
    #[error("the process that holds this home runs hushcast {0}; restart it, so that both are the same version")]
    OtherVersion(String),
    #[error("{0}")]
    Node(String),
    #[error(
        "this home is on cluster {} with {} shards, not on cluster {} with {}; use another home, or move this one with `hushcast up --cluster {} --shard-count {}`",
        ours.0, ours.1, theirs.0, theirs.1, theirs.0, theirs.1
    )]
    OtherNetwork { ours: (u16, u16), theirs: (u16, u16) },
    #[error("this home has no peer {0:?}; `hushcast peers` lists them")]
    UnknownPeer(String),
    #[error("this home has no token {0:?}; `hushcast token list` shows their ids")]
    UnknownToken(String),
    #[error(
        "another listener is reading {channel:?} as the consumer {consumer:?}; stop it, or pick another name with --consumer"
    )]
    ConsumerBusy { channel: String, consumer: String },
    #[error("{0}")]
    Unreachable(String),
    #[error("the home has been closed")]
    Closed,
}

/// What a caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// A name or setting is malformed.
    Usage,
    /// The message will never be accepted as it is.
    Refused,
    /// It may work later, and nothing was lost.
    Unfinished,
    /// Anything else.
    Other,
}

impl Error {
    /// What a caller can do about it.
    pub fn kind(&self) -> ErrorKind {
        use ChannelError::*;
        match self {
            Self::Channel(ChannelName(_) | MemberName(_) | Setting(_)) => ErrorKind::Usage,
            Self::Channel(TooLarge { .. } | Rejected { .. } | ReadOnly(_) | Removed(_) | OutboxFull(_)) => {
                ErrorKind::Refused
            }
            Self::Unreachable(_) => ErrorKind::Unfinished,
            _ => ErrorKind::Other,
        }
    }

    pub(crate) fn file(path: &Path, cause: impl ToString) -> Self {
        Self::File { path: path.into(), cause: cause.to_string() }
    }

    pub(crate) fn node(cause: impl ToString) -> Self {
        Self::Node(cause.to_string())
    }
}

impl From<StorageError> for Error {
    fn from(error: StorageError) -> Self {
        Self::Channel(error.into())
    }
}
