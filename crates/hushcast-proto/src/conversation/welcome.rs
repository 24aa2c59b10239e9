//! How a home comes to be in a conversation: by founding it, or from the owner's welcome.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::charter::{EpochKey, Era, MOST_STEPS, Member, Roster};
use super::control::Decree;
use super::pair::Pair;
use super::settings::Agreed;
use super::{Charter, Conversation, Kind, Role};
use crate::block::Voucher;
use crate::error::{check_channel_name, check_member_name};
use crate::identity::{Identity, PublicIdentity};
use crate::ids::{CONTROL, CONTROL_LOG, ChannelId, ConversationId, Epoch, MAIN, MemberId, OWNER};
use crate::noise::Side;
use crate::rows::Row;
use crate::secret::ExchangeKey;
use crate::window::day_of;
use crate::{Context, Error, InviteId, Refusal, Secret, StorageError, Timestamp, TopicSettings, limits};

/// What a joiner starts from.
#[derive(Serialize, Deserialize)]
pub(crate) struct Welcome {
    kind: Kind,
    pub(crate) me: MemberId,
    roster: Roster,
    control: Option<Voucher>,
    settings: Vec<(ChannelId, Agreed)>,
    era: Era,
    key: EpochKey,
}

impl Welcome {
    /// Whether it is for us, from the owner, and within the limits that we hold decrees to.
    pub(crate) fn is_sound(&self, ours: &PublicIdentity, inviter: &ExchangeKey) -> bool {
        let Roster { members, channels, epoch, .. } = &self.roster;
        let channel_ids = (CONTROL..=ChannelId::MAX).take(usize::from(MAIN) + 1 + channels.len());
        matches!(self.kind, Kind::Group | Kind::Pair)
            && self.me != OWNER
            && members.get(&self.me).is_some_and(|me| me.identity == *ours)
            && members.get(&OWNER).is_some_and(|owner| owner.identity.exchange == *inviter)
            && members.len() <= limits::MEMBERS
            && members.values().all(|member| check_member_name(&member.name).is_ok())
            && channels.len() < limits::CHANNELS
            && channels.iter().all(|name| check_channel_name(name).is_ok())
            && self.settings.iter().map(|(id, _)| *id).eq(channel_ids)
            && self.key.epoch == *epoch
            && (Epoch::FIRST.era..u32::MAX / 2).contains(&epoch.era)
            && epoch.step <= MOST_STEPS
            && self.control.is_none_or(|control| control.mark.is_sound())
    }
}

impl Conversation {
    pub(crate) fn found(
        cx: &mut Context,
        identity: Arc<Identity>,
        name: String,
        kind: Kind,
        owner: String,
        settings: TopicSettings,
    ) -> Self {
        let seed = Secret::random(cx.rng);
        let owner =
            Member { name: owner, identity: identity.public, role: Role::Owner, since: Epoch::FIRST, removed: None };
        let welcome = Welcome {
            kind,
            me: OWNER,
            roster: Roster {
                members: [(OWNER, owner)].into(),
                next_member: OWNER + 1,
                channels: Vec::new(),
                schemas: BTreeMap::new(),
                epoch: Epoch::FIRST,
            },
            control: None,
            settings: [CONTROL, MAIN].map(|channel| (channel, Agreed::first(settings))).into(),
            era: Era::new((Epoch::FIRST.era, 0), &seed, cx.now.wall),
            key: EpochKey::first(Epoch::FIRST.era, &seed),
        };
        let (id, since) = (ConversationId(cx.random()), cx.now.wall);
        Self::begin(cx, id, identity, name, since, welcome)
    }

    /// Completes a conversation begun from another home's welcome.
    pub(crate) fn joined(mut self, cx: &mut Context, invite: InviteId, handshake: &Secret) -> Self {
        self.charter.edit().invite = Some(invite);
        if self.charter.kind == Kind::Pair {
            self.pair = Some(Row::new(Pair::new(cx, handshake, Side::Responder, self.charter.newest_era())));
        }
        self.refetch = Some(self.charter.since);
        self.speak_soon(cx);
        self
    }

    pub(crate) fn begin(
        cx: &mut Context,
        id: ConversationId,
        identity: Arc<Identity>,
        name: String,
        since: Timestamp,
        welcome: Welcome,
    ) -> Self {
        let Welcome { kind, me, roster, control, settings, era, key } = welcome;
        let charter = Charter {
            name,
            kind,
            me,
            invite: None,
            since,
            joined: key.epoch,
            roster,
            eras: vec![era],
            keys: vec![key],
            recent_key: None,
        };
        let mut conversation = Self::new(id, identity, Row::new(charter));
        for (channel, settings) in settings {
            conversation.open_channel(cx, channel, settings);
        }
        let (top_voucher, control) = (control, control.map(|voucher| voucher.mark).unwrap_or_default());
        if kind == Kind::Group {
            let log = conversation.logs.edit_or_default(CONTROL_LOG);
            (log.top, log.top_voucher, log.passed) = (control, top_voucher, control.end);
            log.held.add(1..control.end.index + 1);
        }
        for member in conversation.charter.roster.members.keys().copied().collect::<Vec<_>>() {
            conversation.meet(cx, member, control.end.index);
        }
        conversation
    }

    /// Whether a member that we admitted may still be without its welcome.
    pub(crate) fn has_yet_to_hear(&self, member: MemberId) -> bool {
        let active = self.charter.member(member).is_some_and(|member| member.removed.is_none());
        active && self.contacts.get(&member).is_some_and(|contact| contact.heard == 0)
    }

    /// `asked` is when the joiner wrote, by its own clock.
    pub(crate) fn admit(
        &mut self,
        cx: &mut Context,
        (name, identity, role): (&str, PublicIdentity, Role),
        handshake: &Secret,
        asked: Timestamp,
    ) -> Result<Welcome, Error> {
        let known = self.charter.others().find(|(_, member)| member.identity == identity);
        let (id, name) = match known {
            Some((id, member)) if self.charter.kind == Kind::Group => (id, member.name.clone()),
            _ if self.has_vacancy() => (self.charter.roster.next_member, self.unused_name(name)),
            _ => return Err(Refusal::Full.into()),
        };
        if self.charter.kind == Kind::Pair {
            self.enrol(cx, id, name, identity, role, 0);
            self.pair = Some(Row::new(Pair::new(cx, handshake, Side::Initiator, self.charter.newest_era())));
        } else {
            self.check_may_decree()?;
            // What waits was written before the join, and stays under the key from before.
            for channel in self.channel_ids() {
                while self.cut(cx, channel, self.writing_epoch())? {}
            }
            self.make_room_for_step(cx)?;
            let alone = self.charter.others().next().is_none();
            self.decree(cx, &Decree::Admit { id, name, identity, role })?;
            // Nobody can ever read what was written until now, so nothing waits for it to be stored.
            for log in self.own_logs().into_iter().filter(|_| alone) {
                self.confirm(cx, log, &self.logs.get(&log).map(|state| state.kept.clone()).unwrap_or_default())?;
            }
        }

        let mut roster = self.charter.roster.clone();
        roster.members.retain(|_, member| member.removed.is_none());
        let key = self.charter.transient().key(roster.epoch);
        let (Some(key), Some(era)) = (key, self.charter.eras.last()) else {
            return Err(StorageError::damaged("the group key").into());
        };
        // The day before, too, for the members whose clocks are behind.
        let window = era.window.starting(day_of(asked.min(cx.now.wall)) - 1);
        Ok(Welcome {
            kind: self.charter.kind,
            me: id,
            roster,
            control: self.logs.get(&CONTROL_LOG).and_then(|log| log.top_voucher),
            settings: self.channels.iter().map(|(&id, channel)| (id, channel.settings)).collect(),
            era: Era { window, ..era.clone() },
            key,
        })
    }

    fn unused_name(&self, wanted: &str) -> String {
        let stem = &wanted[..wanted.floor_char_boundary(limits::NAME - 5)];
        let numbered = (2..).map(|number| format!("{stem}-{number}"));
        let mut candidates = std::iter::once(wanted.to_owned()).chain(numbered);
        let unused = candidates.find(|name| self.charter.active().all(|(_, member)| member.name != *name));
        unused.unwrap_or_default()
    }
}
