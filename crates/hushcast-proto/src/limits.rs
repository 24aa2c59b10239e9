//! Sizes and counts past which the engine refuses.

/// Bytes in a message.
pub const PAYLOAD: usize = 1 << 20;
/// Bytes in a title.
pub const TITLE: usize = 1024;
/// Bytes in a tag.
pub const TAG: usize = 256;
/// Tags on a message.
pub const TAGS: usize = 32;
/// Bytes in the name of a channel or a member.
pub const NAME: usize = 64;
/// Members of a group. The roster must fit in one envelope.
pub const MEMBERS: usize = 500;
/// Channels in a group, its own included.
pub const CHANNELS: usize = 32;
/// Bytes that one log keeps, and bytes that may wait in one channel's outbox.
pub const LOG_BYTES: u64 = 1 << 30;
