//! Who is in a conversation, and the keys that they share.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::identity::PublicIdentity;
use crate::ids::{ChannelId, Epoch, LogId, MAIN, MemberId};
use crate::window::WindowSecret;
use crate::{InviteId, Schema, Secret, Timestamp};

const MOST_ERAS: usize = 1024;
/// Decrees in one era. It bounds the hashing that a block can ask for; the owner then starts a new era.
pub(super) const MOST_STEPS: u16 = 4096;

/// What sort of channel it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// An owner and those it invites, under one key that changes with the roster.
    #[default]
    Group,
    /// Two ends, under a double ratchet.
    Pair,
    /// Any Waku app's plain content topic, which anyone can read and write.
    Topic,
    /// A public stream, signed by its writer and carried on a subscription tree.
    Feed,
}

/// What a member may do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Read, write, invite and remove.
    Owner,
    /// Read and write.
    #[default]
    Member,
    /// Read.
    Reader,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Group => "group",
            Self::Pair => "pair",
            Self::Topic => "topic",
            Self::Feed => "feed",
        })
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Owner => "owner",
            Self::Member => "member",
            Self::Reader => "reader",
        })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Member {
    pub(super) name: String,
    pub(super) identity: PublicIdentity,
    pub(super) role: Role,
    /// The first epoch that it can read.
    pub(super) since: Epoch,
    pub(super) removed: Option<Removal>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Removal {
    /// The first era without it.
    pub(super) era: u32,
    pub(super) time: Timestamp,
    /// The last block that counts in each of its logs.
    pub(super) last: Vec<(LogId, u64)>,
    /// The last message of each gap that has been reported past those.
    pub(super) gaps: Vec<(LogId, u64)>,
}

/// What the owner's control log adds up to.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Roster {
    pub(super) members: BTreeMap<MemberId, Member>,
    pub(super) next_member: MemberId,
    /// The names of the channels after the main one.
    pub(super) channels: Vec<String>,
    pub(super) schemas: BTreeMap<ChannelId, Schema>,
    pub(super) epoch: Epoch,
}

/// A number, and for a pair a random tie-break, since either of its ends may start an era.
pub(crate) type EraId = (u32, u64);

/// The life of one window secret: from one removal or renewal to the next.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Era {
    pub(crate) id: EraId,
    pub(super) began: Timestamp,
    pub(crate) window: WindowSecret,
}

impl Era {
    pub(crate) fn new(id: EraId, seed: &Secret, began: Timestamp) -> Self {
        Self { id, began, window: WindowSecret::new(seed.derive("era/window", &[]), began) }
    }
}

/// A group key. Later keys of its era follow from it; earlier ones do not.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct EpochKey {
    pub(super) epoch: Epoch,
    pub(super) secret: Secret,
}

impl EpochKey {
    pub(crate) fn first(era: u32, seed: &Secret) -> Self {
        Self { epoch: Epoch { era, step: 0 }, secret: seed.derive("era/key", &[]) }
    }

    /// The name is in it, so that members whose rosters differ never read one channel as another.
    pub(crate) fn block_key(&self, channel: &str) -> Secret {
        self.secret.derive("epoch/block", channel.as_bytes())
    }

    pub(crate) fn forward(&self, epoch: Epoch) -> Option<Self> {
        let reachable = epoch.era == self.epoch.era && (self.epoch.step..=MOST_STEPS).contains(&epoch.step);
        reachable.then(|| {
            let secret =
                (self.epoch.step..epoch.step).fold(self.secret.clone(), |secret, _| secret.derive("epoch/next", &[]));
            Self { epoch, secret }
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Charter {
    /// What this home calls the conversation.
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(super) me: MemberId,
    /// The invite that this home came by.
    pub(crate) invite: Option<InviteId>,
    /// Nothing published before this concerns us.
    pub(crate) since: Timestamp,
    pub(super) joined: Epoch,
    pub(super) roster: Roster,
    /// Oldest first, never empty. Old eras are kept to hear members that have yet to leave them.
    pub(crate) eras: Vec<Era>,
    /// The earliest key held of each era.
    pub(super) keys: Vec<EpochKey>,
    #[serde(skip)]
    pub(super) recent_key: Option<EpochKey>,
}

impl Charter {
    pub(super) fn member(&self, id: MemberId) -> Option<&Member> {
        self.roster.members.get(&id)
    }

    pub(super) fn member_name(&self, id: MemberId) -> String {
        self.member(id).map(|member| member.name.clone()).unwrap_or_default()
    }

    pub(super) fn active(&self) -> impl Iterator<Item = (MemberId, &Member)> {
        let members = self.roster.members.iter().map(|(&id, member)| (id, member));
        members.filter(|(_, member)| member.removed.is_none())
    }

    pub(super) fn others(&self) -> impl Iterator<Item = (MemberId, &Member)> {
        self.active().filter(|(id, _)| *id != self.me)
    }

    pub(crate) fn role(&self) -> Role {
        self.member(self.me).map_or(Role::Reader, |member| member.role)
    }

    pub(super) fn may_write(&self, id: MemberId) -> bool {
        self.member(id).is_some_and(|member| member.role != Role::Reader && member.removed.is_none())
    }

    pub(crate) fn is_removed(&self) -> bool {
        self.member(self.me).is_none_or(|member| member.removed.is_some())
    }

    /// The name that users know: `ops`, or `ops/critical`.
    pub(crate) fn channel_name(&self, channel: ChannelId) -> String {
        match self.inner_name(channel) {
            "" => self.name.clone(),
            inner => format!("{}/{inner}", self.name),
        }
    }

    /// The part after the slash, which all members agree on.
    pub(super) fn inner_name(&self, channel: ChannelId) -> &str {
        let position = channel.checked_sub(MAIN + 1);
        position.and_then(|at| self.roster.channels.get(usize::from(at))).map_or("", String::as_str)
    }

    pub(crate) fn find_channel(&self, inner: &str) -> Option<ChannelId> {
        let position = self.roster.channels.iter().position(|name| name == inner)?;
        Some(position as ChannelId + MAIN + 1)
    }

    pub(super) fn newest_era(&self) -> EraId {
        self.eras.last().map_or((0, 0), |era| era.id)
    }

    pub(crate) fn era(&mut self, id: EraId) -> Option<&mut Era> {
        self.eras.iter_mut().find(|era| era.id == id)
    }

    /// `in_use` is the oldest era that some member is known to be in.
    pub(super) fn add_era(&mut self, era: Era, in_use: u32) {
        // Each one kept costs every stranger's envelope one more check.
        let usual = match self.kind {
            Kind::Group => 64,
            _ => 16,
        };
        let unused = self.eras.iter().take_while(|era| era.id.0 < in_use).count();
        let excess = |most: usize| (self.eras.len() + 1).saturating_sub(most);
        let dropped = excess(usual).min(unused).max(excess(MOST_ERAS));
        self.eras.drain(..dropped);
        self.eras.push(era);
    }

    pub(super) fn key(&mut self, epoch: Epoch) -> Option<EpochKey> {
        let key = self.recent_key.iter().chain(&self.keys).find_map(|key| key.forward(epoch))?;
        self.recent_key = Some(key.clone());
        Some(key)
    }

    pub(super) fn block_key(&mut self, epoch: Epoch, channel: ChannelId) -> Option<Secret> {
        Some(self.key(epoch)?.block_key(self.inner_name(channel)))
    }
}
