use serde::{Deserialize, Serialize};

use crate::{StorageError, limits};

/// Why the engine refused a request. Only after `Storage` is the engine no longer usable.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message is the documentation")]
pub enum Error {
    #[error("this home has no channel {0:?}; `hushcast channels` lists those it has")]
    UnknownChannel(String),
    #[error("this home has asked to join {0:?}, and has had no answer yet; run the same `hushcast join` again")]
    Joining(String),
    #[error("this home already has a channel {0:?}; choose another name (`join` takes --name)")]
    ChannelExists(String),
    #[error("{0:?} cannot name a channel: use 1 to {max} ASCII letters, digits, '-' and single '_', starting with a letter or digit", max = limits::NAME)]
    ChannelName(String),
    #[error("{0:?} cannot name a member: use 1 to {max} bytes, without control characters or spaces at the ends", max = limits::NAME)]
    MemberName(String),
    #[error("{channel:?} has no member {member:?}; `hushcast members` lists them")]
    UnknownMember { channel: String, member: String },
    #[error("there is no open invite {0:?}; `hushcast invites` lists them")]
    UnknownInvite(String),
    #[error("{0}")]
    Setting(String),
    #[error("{what} has {size} {unit}, and the limit is {limit}; make it smaller")]
    TooLarge { what: String, size: usize, limit: usize, unit: String },
    #[error("the message does not satisfy the schema of {channel:?}: {reason}")]
    Rejected {
        channel: String,
        /// Its place among the messages that were to be sent together, from 0.
        index: usize,
        reason: String,
    },
    #[error("this home may only read {0:?}; ask its owner for an invite with --role member")]
    ReadOnly(String),
    #[error("this home was removed from {0:?}; ask its owner for a new invite")]
    Removed(String),
    #[error("only the owner of {channel:?} can do that; ask {owner:?}")]
    NotOwner { channel: String, owner: String },
    #[error("{0:?} is a pair, which has two fixed ends and one channel; make a group instead")]
    Pair(String),
    #[error("{channel:?} has its limit of {limit} {what}; make another group")]
    Full { channel: String, what: String, limit: usize },
    #[error("the outbox of {0:?} is full with 1 GiB that could not be sent; `hushcast status` shows why")]
    OutboxFull(String),
    #[error(
        "this home may lack its own latest changes to {0:?}, as after a restore; keep it connected until it has caught up"
    )]
    Behind(String),
    #[error(
        "two copies of this home have each changed who or what is in {0:?}, so its members no longer agree; make a new group"
    )]
    Split(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

/// Why an invite admits nobody any more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each message is the documentation")]
pub enum Refusal {
    #[error("the invite has expired; ask for a new one")]
    Expired,
    #[error("the invite has already been used; ask for a new one")]
    Used,
    #[error("the invite was revoked; ask for a new one")]
    Revoked,
    #[error("the channel has no room for another member")]
    Full,
}

pub(crate) fn check_channel_name(name: &str) -> Result<(), Error> {
    let valid = name.len() <= limits::NAME
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        // It stands for the slash of `GROUP/NAME` where that cannot be written.
        && !name.contains("__")
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    valid.then_some(()).ok_or_else(|| Error::ChannelName(name.into()))
}

pub(crate) fn check_member_name(name: &str) -> Result<(), Error> {
    let valid = (1..=limits::NAME).contains(&name.len()) && name.trim() == name && !name.contains(char::is_control);
    valid.then_some(()).ok_or_else(|| Error::MemberName(name.into()))
}
