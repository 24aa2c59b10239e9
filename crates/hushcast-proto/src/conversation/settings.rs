//! Changing a live channel. Topic settings are shared: they travel in heads, the highest version wins,
//! and the earlier ones stay in use until every member has been heard on a later one.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::receive::Arrival;
use super::{Conversation, Kind};
use crate::context::{SECOND, millis};
use crate::ids::{CONTROL, ChannelId, MemberId};
use crate::storage::Stored;
use crate::{Context, Error, Rotation, Schema, SenderKey, TopicCarrier, TopicSettings};

/// No writer can use up the count of changes with one head.
const LONGEST_JUMP: u32 = 4096;
/// Earlier settings kept for one channel, the oldest among them.
const MOST_EARLIER: usize = 8;

/// The era, so that no removed member has the last word; a count of changes; and the author.
pub(super) type Version = (u32, u32, MemberId);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Agreed {
    pub(super) version: Version,
    pub(super) topics: TopicSettings,
    /// A writer chose them for want of a mesh, and no user did.
    lowered: bool,
}

impl Agreed {
    pub(super) fn first(topics: TopicSettings) -> Self {
        Self { version: Version::default(), topics, lowered: false }
    }
}

/// What counts as a sign of life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Expect {
    /// A message, or a head, which a running node sends by itself.
    #[default]
    Heads,
    /// Only a message.
    Messages,
}

/// How often a writer is to be heard before it is reported as silent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expectation {
    /// The longest silence that is normal.
    pub every: Duration,
    /// What ends a silence.
    pub sign: Expect,
}

impl Expectation {
    pub(super) fn millis(&self) -> u64 {
        millis(self.every)
    }
}

/// Changes to a channel. What is `None` stays as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Change {
    /// The privacy parameter `p`, for all members.
    pub buckets: Option<NonZeroU32>,
    /// When the topic changes, for all members.
    pub rotation: Option<Rotation>,
    /// What carries the messages, for all members.
    pub carrier: Option<TopicCarrier>,
    /// Replace the secret that topics come from, for all members.
    pub renew: bool,
    /// Whether this home reads the channel.
    pub follow: Option<bool>,
    /// How long this home holds later messages back for a missing one.
    pub gap_wait: Option<Duration>,
    /// What this home expects of one writer, or with `None` of all; or that it expects nothing.
    pub expect: Option<(Option<String>, Option<Expectation>)>,
    /// The schema that messages must satisfy, or that there is none. A group's owner sets it for all members,
    /// and anyone else for its own home.
    pub schema: Option<Option<Schema>>,
    /// On a plain topic, the only senders to hear and what to call them; if empty, anyone.
    pub allow: Option<Vec<(String, SenderKey)>>,
    /// In a feed, how many steps of vouches this home follows.
    pub depth: Option<u8>,
}

impl Change {
    /// The topic settings that result from `base`, if they can work.
    pub(crate) fn topics(&self, kind: Kind, base: TopicSettings) -> Result<TopicSettings, Error> {
        if self.allow.is_some() {
            return Err(Error::Setting(format!("only a topic takes --allow; a {kind} hears its members")));
        }
        if self.depth.is_some() {
            return Err(Error::Setting(format!("only a feed takes --depth; a {kind} has no vouches")));
        }
        let rotation = self.rotation.unwrap_or(base.rotation);
        if kind == Kind::Group && matches!(rotation, Rotation::Nonce | Rotation::Message) {
            let reason =
                format!("the rotation {rotation} needs a pair's ratchet; a group takes key or window:DURATION");
            return Err(Error::Setting(reason));
        }
        if self.expect.as_ref().and_then(|(_, expected)| *expected).is_some_and(|expected| expected.millis() < SECOND) {
            return Err(Error::Setting("a writer can be expected at most once a second".into()));
        }
        let carrier = self.carrier.unwrap_or(base.carrier);
        if carrier == TopicCarrier::Tree && kind != Kind::Pair {
            return Err(Error::Setting("the tree carrier takes pairs and feeds; a group takes shard or named".into()));
        }
        if (carrier, rotation) == (TopicCarrier::Named, Rotation::Nonce) {
            return Err(Error::Setting(
                "the named carrier cannot take the rotation nonce: no relay volunteers for a unique topic".into(),
            ));
        }
        Ok(TopicSettings { buckets: self.buckets.unwrap_or(base.buckets), rotation, carrier })
    }
}

impl Conversation {
    /// Makes all of the change or none.
    pub(crate) fn change(&mut self, cx: &mut Context, id: ChannelId, change: &Change) -> Result<(), Error> {
        let unknown = Error::UnknownChannel(self.charter.channel_name(id));
        let present = self.channels.get(&id).ok_or(unknown.clone())?.settings;
        let topics = change.topics(self.charter.kind, present.topics)?;
        if topics != present.topics {
            self.check_may_write(id)?;
        }
        let expect = match &change.expect {
            Some((member, expected)) => {
                Some((member.as_deref().map(|name| self.find_member(name)).transpose()?, *expected))
            }
            None => None,
        };
        if change.renew && self.charter.kind == Kind::Group {
            self.check_may_decree()?;
        }
        if let Some(schema) = &change.schema {
            self.set_schema(cx, id, schema.clone())?;
        }
        match self.charter.kind {
            Kind::Group if change.renew => self.rekey(cx, None)?,
            Kind::Pair if change.renew => self.renew_pair_twice(cx),
            _ => {}
        }

        if topics != present.topics {
            self.propose(cx, id, topics, false);
        }
        let channel = self.channels.edit(id).ok_or(unknown)?;
        channel.gap_wait = change.gap_wait.map_or(channel.gap_wait, millis);
        match expect {
            Some((member, Some(expected))) => drop(channel.expectations.insert(member, (expected, cx.now.wall))),
            Some((None, None)) => channel.expectations.clear(),
            Some((member, None)) => drop(channel.expectations.remove(&member)),
            None => {}
        }
        let follow = change.follow.unwrap_or(channel.follow);
        if !std::mem::replace(&mut channel.follow, follow) && follow {
            self.refetch_from(self.charter.since);
        }
        self.speak_soon(cx);
        self.pulse.expect_answer(cx, self.charter.roster.members.len());
        Ok(())
    }

    pub(super) fn propose(&mut self, cx: &mut Context, id: ChannelId, topics: TopicSettings, lowered: bool) {
        let era = self.charter.roster.epoch.era;
        let present = self.channels.get(&id).map(|channel| channel.settings.version).filter(|version| version.0 == era);
        let changes = present.map_or(0, |(_, changes, _)| changes).saturating_add(1);
        self.adopt(id, Agreed { version: (era, changes, self.charter.me), topics, lowered });
        self.speak_soon(cx);
    }

    fn adopt(&mut self, id: ChannelId, settings: Agreed) {
        let Some(channel) = self.channels.edit(id) else { return };
        if channel.earlier.len() == MOST_EARLIER {
            channel.earlier.remove(1);
        }
        channel.earlier.push(std::mem::replace(&mut channel.settings, settings));
        self.drop_unused_settings(id);
    }

    fn oldest_in_use(&self, id: ChannelId) -> Option<Version> {
        let version = |member| self.contacts.get(&member)?.settings.get(&id).copied();
        self.charter.others().map(|(member, _)| version(member).unwrap_or_default()).min()
    }

    pub(super) fn drop_unused_settings(&mut self, id: ChannelId) {
        if self.channels.get(&id).is_some_and(|channel| !channel.earlier.is_empty()) {
            let oldest = self.oldest_in_use(id);
            if let Some(channel) = self.channels.edit(id) {
                // A member on a version that we never had still hears the one before it.
                let unknown = oldest.is_some_and(|oldest| oldest < channel.settings.version);
                let first = channel.earlier.iter().rposition(|earlier| Some(earlier.version) <= oldest);
                channel.earlier.drain(..if unknown { first.unwrap_or(0) } else { channel.earlier.len() });
            }
        }
    }

    pub(super) fn changed_settings(&self) -> Vec<(ChannelId, Agreed)> {
        let settings = self.channels.iter().map(|(&id, channel)| (id, channel.settings));
        settings.filter(|(_, settings)| settings.version > Version::default()).collect()
    }

    /// Some member has not been heard on a change that we made.
    pub(super) fn has_unheard_settings(&self) -> bool {
        self.channels
            .values()
            .any(|channel| !channel.earlier.is_empty() && channel.settings.version.2 == self.charter.me)
    }

    pub(super) fn handle_settings(
        &mut self,
        cx: &mut Context,
        arrival: Arrival,
        from: MemberId,
        theirs: &[(ChannelId, Agreed)],
    ) -> Stored<()> {
        for id in self.channels.ids().into_iter().filter(|&id| id != CONTROL) {
            let Some(ours) = self.channels.get(&id).map(|channel| channel.settings) else { continue };
            let theirs = theirs.iter().find(|(channel, _)| *channel == id).map(|&(_, settings)| settings);
            let version = theirs.map(|settings| settings.version).unwrap_or_default();
            if version > Version::default() {
                let known = self.contacts.edit_or_default(from).settings.entry(id).or_default();
                *known = version.max(*known);
            }
            let workable = |settings: &Agreed| {
                settings.version.0 <= self.charter.roster.epoch.era
                    && settings.version.1 <= ours.version.1.saturating_add(LONGEST_JUMP)
                    && Change::default().topics(self.charter.kind, settings.topics).is_ok()
            };
            match theirs.filter(workable) {
                Some(theirs) if version > ours.version && self.charter.may_write(from) => {
                    self.adopt(id, theirs);
                    self.refetch_from(arrival.timestamp);
                    self.speak_soon(cx);
                    if theirs.lowered && theirs.topics != ours.topics {
                        self.report_lowering(cx, id)?;
                    }
                }
                _ if version < ours.version && self.charter.may_write(self.charter.me) => self.speak_soon(cx),
                _ => self.drop_unused_settings(id),
            }
        }
        Ok(())
    }
}
