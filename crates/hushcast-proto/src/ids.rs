//! The short names of things, as they stand on the wire and on disk.

use serde::{Deserialize, Serialize};

/// Names a pair or a group. Random, and never seen outside a seal or an invite.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ConversationId(pub(crate) [u8; 16]);

/// A member's place in the roster. Never given out twice.
pub(crate) type MemberId = u32;
pub(crate) const OWNER: MemberId = 0;

/// A channel's place in its conversation.
pub(crate) type ChannelId = u8;
/// Carries the owner's changes to the roster. Users never see it.
pub(crate) const CONTROL: ChannelId = 0;
/// The channel that has the conversation's own name.
pub(crate) const MAIN: ChannelId = 1;

/// One writer's log in one channel. A writer that finds itself restored or cloned starts a new branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct LogId {
    pub(crate) channel: ChannelId,
    pub(crate) writer: MemberId,
    pub(crate) branch: [u8; 8],
}

pub(crate) const CONTROL_LOG: LogId = LogId { channel: CONTROL, writer: OWNER, branch: [0; 8] };

/// Names a group key. Each join or new channel hashes the key one step forward; each removal starts a new era.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Epoch {
    pub(crate) era: u32,
    pub(crate) step: u16,
}

impl Epoch {
    /// The default epoch comes before it, and stands for "never".
    pub(crate) const FIRST: Self = Self { era: 1, step: 0 };
}
