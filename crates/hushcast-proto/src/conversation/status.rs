//! What a conversation tells its user about itself.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::outbox::Outbox;
use super::{Conversation, Expectation, Kind, Role};
use crate::ids::{CONTROL, CONTROL_LOG, ChannelId};
use crate::{FeedStatus, PlainTopic, Schema, StreamKey, Timestamp, TopicSettings};

/// How far this home's messages in a channel have got. Each is the number of a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The last one accepted.
    pub queued: u64,
    /// Up to here, another node has them all.
    pub stored: u64,
    /// Up to here, every member that follows the channel has acknowledged them.
    pub delivered: u64,
}

/// One channel, as this home sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChannelStatus {
    /// Its name in this home.
    pub name: String,
    /// What sort of channel it is.
    pub kind: Kind,
    /// This home's name in it.
    pub me: String,
    /// This home's role.
    pub role: Role,
    /// The owner has removed this home.
    pub removed: bool,
    /// This home reads it.
    pub follow: bool,
    /// How its topics are derived.
    pub topics: TopicSettings,
    /// For a channel of [`Kind::Topic`], which has no derived topics: its topic.
    pub plain: Option<PlainTopic>,
    /// For a channel of [`Kind::Feed`]: its stream and its vouches.
    pub feed: Option<FeedStatus>,
    /// The streams that this home subscribes to for it.
    pub streams: Vec<StreamKey>,
    /// What its messages must satisfy: the owner's schema, and this home's own.
    pub schemas: Vec<Schema>,
    /// How long later messages wait for a missing one.
    pub gap_wait: Duration,
    /// What is expected of one writer, or with `None` of all.
    pub expectations: Vec<(Option<String>, Expectation)>,
    /// The outbox.
    pub progress: Progress,
    /// Everyone in it, this home included.
    pub members: Vec<MemberStatus>,
}

/// One member, as this home sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberStatus {
    /// Its name, unique in the channel.
    pub name: String,
    /// What it may do.
    pub role: Role,
    /// A hash of its keys, for two people to compare.
    pub fingerprint: String,
    /// It is this home.
    pub me: bool,
    /// It has acknowledged this home's messages up to this number.
    pub acknowledged: u64,
    /// Some message of this home's waits for its acknowledgement.
    pub behind: bool,
    /// It has acknowledged the last change to the group, such as a join or removal.
    pub knows_roster: bool,
    /// Its last sign of life.
    pub heard: Option<Timestamp>,
    /// It has been reported as silent.
    pub silent: bool,
}

impl Conversation {
    pub(crate) fn progress(&self, id: ChannelId) -> Progress {
        let Some(outbox) = self.channels.get(&id).map(|channel| &channel.outbox) else { return Progress::default() };
        let cut = self.logs.get(&outbox.log).map_or(0, |log| log.top.end.seq);
        let delivered = self.debtors(outbox.log).map(|member| self.acked(member, id).seq).min().unwrap_or(cut);
        Progress { queued: outbox.accepted, stored: outbox.stored, delivered }
    }

    pub(crate) fn status(&self, id: ChannelId) -> Option<ChannelStatus> {
        let channel = self.channels.get(&id)?;
        let debtors: Vec<_> = self.debtors(channel.outbox.log).collect();
        let roster = self.logs.get(&CONTROL_LOG).map_or(0, |log| log.passed.index);
        let members = self.charter.active().map(|(member_id, member)| {
            let me = member_id == self.charter.me;
            MemberStatus {
                name: member.name.clone(),
                role: member.role,
                fingerprint: member.identity.fingerprint(),
                me,
                acknowledged: if me { channel.outbox.accepted } else { self.acked(member_id, id).seq },
                behind: !me && (debtors.contains(&member_id) || channel.outbox.has_drafts()),
                knows_roster: me || member.role == Role::Owner || self.acked(member_id, CONTROL).index >= roster,
                heard: self.contacts.get(&member_id).map(|contact| contact.heard).filter(|&heard| heard > 0 && !me),
                silent: channel.silent.contains(&member_id),
            }
        });
        let expectations = channel.expectations.iter();
        Some(ChannelStatus {
            name: self.charter.channel_name(id),
            kind: self.charter.kind,
            me: self.charter.member_name(self.charter.me),
            role: self.charter.role(),
            removed: self.charter.is_removed(),
            follow: channel.follow,
            topics: channel.settings.topics,
            plain: None,
            feed: None,
            streams: self.trees.incoming.union(&self.trees.outgoing).copied().collect(),
            schemas: self.schemas(id).cloned().collect(),
            gap_wait: Duration::from_millis(channel.gap_wait),
            expectations: expectations
                .map(|(member, (expected, _))| (member.map(|id| self.charter.member_name(id)), *expected))
                .collect(),
            progress: self.progress(id),
            members: members.collect(),
        })
    }

    /// Whether another node has everything that this home wrote, its changes to the roster included.
    pub(crate) fn is_flushed(&self) -> bool {
        let flushed = |outbox: &Outbox| {
            let mut waiting = self
                .logs
                .get(&outbox.log)
                .filter(|_| self.writes(outbox.log))
                .map(|log| log.kept.clone())
                .unwrap_or_default();
            waiting.remove_all(&outbox.confirmed);
            waiting.is_empty() && !outbox.has_drafts()
        };
        self.charter.is_removed() || self.channels.values().all(|channel| flushed(&channel.outbox))
    }

    pub(crate) fn topic_settings(&self, id: ChannelId) -> TopicSettings {
        self.channels.get(&id).map(|channel| channel.settings.topics).unwrap_or_default()
    }

    /// Whether messages of the channel, or fresh news of the roster, are missing and not yet given up.
    pub(crate) fn is_waiting(&self, channel: ChannelId) -> bool {
        let mut stalled = self.logs.iter().filter(|(_, log)| log.is_stalled());
        let awaited = stalled.any(|(id, log)| id.channel == channel || id.channel == CONTROL && log.asks.is_fresh());
        awaited && self.follows(channel) && !self.charter.is_removed()
    }

    /// Whether it has said all that it has to say for now.
    pub(crate) fn is_quiet(&self) -> bool {
        let mute = self.charter.is_removed()
            || self.charter.kind == Kind::Pair && self.pair.is_none()
            || self.is_shaking_hands();
        mute || self.pulse.is_quiet() && self.repairs.is_empty() && !self.waits_for_room
    }
}
