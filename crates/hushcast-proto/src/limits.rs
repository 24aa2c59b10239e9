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
/// Bytes in a link.
pub const LINK: usize = 8192;
/// Bytes in an id that a producer gives, and in an alert's fingerprint or source.
pub const ID: usize = 256;
/// Bytes in an alert's labels, names included.
pub const LABELS: usize = 16 << 10;
/// Bytes, without spaces, in all the schemas of a group. They must fit in one envelope with the roster.
pub const SCHEMAS: usize = 32 << 10;
/// Bytes in the name of a plain topic.
pub const CONTENT_TOPIC: usize = 1024;
/// Bytes in a signed message on a plain topic, which must fit in one Waku message of 150 KiB.
pub const LETTER: usize = 140 << 10;
/// Feeds that one feed vouches for.
pub const VOUCHES: usize = 96;
/// Steps of vouches that can be followed.
pub const DEPTH: u8 = 8;
/// Other feeds that are read through one feed.
pub const FOLLOWED: usize = 200;
