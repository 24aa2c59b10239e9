//! Heads: "my last block is N; I have newly got this, and miss that".
//!
//! They reveal a lost last message, acknowledge, ask for repairs, carry settings and prove life.

#[cfg(feature = "fuzzing")]
mod forge;
mod hear;
mod tell;

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

pub(super) use self::tell::Pulse;
use super::Conversation;
use super::settings::{Agreed, Version};
use crate::Timestamp;
use crate::block::{Position, Voucher};
use crate::identity::Signature;
use crate::ids::{ChannelId, ConversationId, LogId, MemberId};

/// The start of a block's id: enough to notice a fork, which is an accident and not an attack.
type Check = [u8; 8];

#[derive(Serialize, Deserialize)]
struct Head {
    from: MemberId,
    /// It proves life at this time, however late it arrives.
    made: Timestamp,
    tips: Vec<Tip>,
    acks: Vec<Ack>,
    /// `acks` has every log that the sender reads.
    complete: bool,
    /// The channels whose settings have ever changed.
    settings: Vec<(ChannelId, Agreed)>,
    unfollowed: Vec<ChannelId>,
    /// How often, in milliseconds, the sender expects to hear from one writer or from all.
    expects: Vec<(Option<MemberId>, u64)>,
    /// The shortest such expectation that the sender is meeting.
    meets: Option<u64>,
}

/// The end of one of the sender's own logs.
#[derive(Serialize, Deserialize)]
struct Tip {
    log: LogId,
    voucher: Voucher,
    /// Earlier blocks are no longer to be had from the writer.
    first_kept: u64,
    /// Who has yet to acknowledge the end.
    awaited: Vec<MemberId>,
}

/// How much the sender has of someone else's log.
#[derive(Serialize, Deserialize)]
struct Ack {
    log: LogId,
    through: u64,
    check: Option<Check>,
    /// How far it knows the log to go.
    top: u64,
    /// Proof of `top` for a member that seems not to know it, and proof of a fork.
    vouchers: Vec<Voucher>,
    missing: Vec<Range<u64>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SignedHead {
    head: ByteBuf,
    signature: Signature,
}

fn digest(conversation: ConversationId, head: &[u8]) -> [u8; 32] {
    blake3::Hasher::new_derive_key("hushcast 1 head").update(&conversation.0).update(head).finalize().into()
}

/// What a member's heads and messages have told us. Our own row records our last head.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Contact {
    /// When we learned of it.
    pub(super) met: Timestamp,
    /// Its last sign of life.
    pub(super) heard: Timestamp,
    /// When it last wrote in each channel.
    pub(super) wrote: BTreeMap<ChannelId, Timestamp>,
    pub(super) era: u32,
    /// How far it has our present log in each channel, and the owner's control log.
    pub(super) acked: BTreeMap<ChannelId, Position>,
    pub(super) settings: BTreeMap<ChannelId, Version>,
    pub(super) unfollowed: Vec<ChannelId>,
    /// How often it expects to hear from us.
    expects: Option<u64>,
    meets: Option<u64>,
}

impl Contact {
    pub(super) fn wrote_at(&mut self, channel: ChannelId, time: Timestamp) {
        self.heard = self.heard.max(time);
        let wrote = self.wrote.entry(channel).or_default();
        *wrote = time.max(*wrote);
    }
}

impl Conversation {
    pub(super) fn acked(&self, member: MemberId, channel: ChannelId) -> Position {
        let acked = self.contacts.get(&member).and_then(|contact| contact.acked.get(&channel));
        acked.copied().unwrap_or_default()
    }

    /// The members that can read the end of our own log, and have not acknowledged it.
    pub(super) fn debtors(&self, log: LogId) -> impl Iterator<Item = MemberId> {
        let top = self.logs.get(&log).map(|state| state.top).unwrap_or_default();
        let can_read = self.charter.others().filter(move |(_, member)| member.since <= top.epoch);
        can_read.map(|(id, _)| id).filter(move |id| {
            let follows = self.contacts.get(id).is_none_or(|contact| !contact.unfollowed.contains(&log.channel));
            follows && self.acked(*id, log.channel).index < top.end.index
        })
    }
}
