//! Where this conversation's envelopes go, and where to look for them.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::{Conversation, EraId};
use crate::ids::{ChannelId, Epoch, MAIN, MemberId};
use crate::ratchet::Course;
use crate::topic::CROWD_BUCKETS;
use crate::window::day_of;
use crate::{Network, Rotation, Timestamp, Topic, TopicSettings, Window, codec};

/// Under the `message` rotation, how many envelopes ahead to look. After a longer run of losses a head
/// shows the way, since heads keep to the window's topic.
pub(crate) const ENVELOPES_AHEAD: u64 = 8;
/// How many joins back to look for writers that have not heard of them yet.
const STEPS_BACK: u16 = 2;

/// Whether a node hides among the readers of all buckets, rather than naming its own.
fn fetches_all(settings: TopicSettings, light: bool) -> bool {
    !light && settings.buckets.get() <= CROWD_BUCKETS
}

/// A moment in each window that `span` touches.
fn windows(settings: TopicSettings, span: RangeInclusive<Timestamp>) -> impl Iterator<Item = Timestamp> {
    let starts = std::iter::successors(Some(*span.start()), move |&time| {
        Some(settings.window().end(time)).filter(|&end| end > time)
    });
    starts.take_while(move |time| span.contains(time))
}

impl Conversation {
    /// The topic of a channel's next envelope.
    pub(super) fn data_topic(&mut self, era: EraId, channel: ChannelId, time: Timestamp) -> Option<Topic> {
        let settings = self.channels.get(&channel)?.settings.topics;
        match (&self.pair, settings.rotation) {
            (Some(pair), Rotation::Key | Rotation::Nonce | Rotation::Message) => {
                Some(ratchet_topic(settings, pair.ratchet.outgoing(), self.charter.me, 0))
            }
            _ => self.shared_topic(settings, era, self.writing_epoch(), channel, time),
        }
    }

    /// The topic under the rotations that all members can work out alike.
    fn shared_topic(
        &mut self,
        settings: TopicSettings,
        era: EraId,
        epoch: Epoch,
        channel: ChannelId,
        time: Timestamp,
    ) -> Option<Topic> {
        let name = self.charter.inner_name(channel).to_owned();
        let charter = self.charter.transient();
        let (secret, context) = match settings.rotation {
            Rotation::Window(window) => {
                let secret = charter.era(era)?.window.keys(day_of(time)).topic;
                (secret, data_context(window, time, epoch.step, &name))
            }
            _ => (charter.key(epoch)?.secret.derive("epoch/topic", &[]), codec::encode(&name)),
        };
        Some(Topic::derive(&secret, &context, settings.buckets))
    }

    fn head_topic(&mut self, settings: TopicSettings, era: EraId, time: Timestamp) -> Option<Topic> {
        let secret = self.charter.transient().era(era)?.window.keys(day_of(time)).topic;
        Some(Topic::derive(&secret, &heads_context(settings.window(), time), settings.buckets))
    }

    /// The topics of heads, repairs and the roster: one for each setting that some member may be using.
    pub(super) fn head_topics(&mut self, era: EraId, time: Timestamp) -> Vec<Topic> {
        let topics = self.settings_in_use(MAIN).into_iter().filter_map(|settings| self.head_topic(settings, era, time));
        BTreeSet::from_iter(topics).into_iter().collect()
    }

    pub(super) fn settings_in_use(&self, channel: ChannelId) -> Vec<TopicSettings> {
        let all =
            self.channels.get(&channel).into_iter().flat_map(|state| state.earlier.iter().chain([&state.settings]));
        all.map(|settings| settings.topics).collect()
    }

    /// Whether opening an envelope changes which topics have to be asked for.
    pub(super) fn topics_follow_ratchet(&self, light: bool) -> bool {
        self.settings_in_use(MAIN).into_iter().any(|settings| match settings.rotation {
            Rotation::Window(_) => false,
            Rotation::Nonce => true,
            Rotation::Key | Rotation::Message => !fetches_all(settings, light),
        })
    }

    /// Adds the topics to fetch for `from..=until`.
    pub(crate) fn interest(
        &mut self,
        from: Timestamp,
        until: Timestamp,
        network: Network,
        topics: &mut BTreeSet<Topic>,
    ) {
        let span = from.max(self.horizon(network))..=until;
        let eras: Vec<EraId> = self.charter.eras.iter().map(|era| era.id).collect();
        for channel in self.channel_ids() {
            for settings in self.settings_in_use(channel) {
                if self.follows(channel) {
                    self.data_interest(settings, channel, span.clone(), network.light, topics);
                }
                if channel == MAIN && fetches_all(settings, network.light) {
                    topics.extend((0..settings.buckets.get()).map(Topic::of_bucket));
                } else if channel == MAIN {
                    for time in windows(settings, span.clone()) {
                        topics.extend(eras.iter().filter_map(|&era| self.head_topic(settings, era, time)));
                    }
                }
            }
        }
    }

    /// Adds the topics on which a channel's messages can be, under `settings`.
    pub(super) fn data_interest(
        &mut self,
        settings: TopicSettings,
        channel: ChannelId,
        span: RangeInclusive<Timestamp>,
        light: bool,
        topics: &mut BTreeSet<Topic>,
    ) {
        match (&self.pair, settings.rotation) {
            (_, rotation) if rotation != Rotation::Nonce && fetches_all(settings, light) => {
                topics.extend((0..settings.buckets.get()).map(Topic::of_bucket));
            }
            (Some(pair), Rotation::Key | Rotation::Nonce | Rotation::Message) => {
                let other = self.charter.others().next().map_or(0, |(id, _)| id);
                for course in pair.ratchet.incoming() {
                    topics.extend((0..ENVELOPES_AHEAD).map(|ahead| ratchet_topic(settings, &course, other, ahead)));
                }
            }
            _ => {
                let epoch = self.writing_epoch();
                let eras = BTreeSet::from([self.charter.newest_era(), self.sending_era()]);
                for (time, &era) in windows(settings, span).flat_map(|time| eras.iter().map(move |era| (time, era))) {
                    for step in epoch.step.saturating_sub(STEPS_BACK)..=epoch.step {
                        topics.extend(self.shared_topic(settings, era, Epoch { step, ..epoch }, channel, time));
                    }
                }
            }
        }
    }

    /// The shortest window among the topics that have to be named one by one.
    pub(crate) fn shortest_named_window(&self, light: bool) -> Option<u64> {
        let settings = self.channel_ids().into_iter().flat_map(|channel| self.settings_in_use(channel));
        settings.filter(|&settings| !fetches_all(settings, light)).map(|settings| settings.window().into()).min()
    }

    /// The earliest time from which an envelope can be meant for us and still be opened.
    pub(crate) fn horizon(&self, network: Network) -> Timestamp {
        let first_day = self.charter.eras.iter().map(|era| era.window.first_day()).min().unwrap_or(0);
        first_day.saturating_mul(crate::context::DAY as i64).max(network.earliest(self.charter.since))
    }

    /// The topic that a channel is on, and when it next changes if time decides that.
    pub(crate) fn present_topic(&mut self, channel: ChannelId, time: Timestamp) -> Option<(Topic, Option<Timestamp>)> {
        let topic = self.data_topic(self.sending_era(), channel, time)?;
        match self.channels.get(&channel)?.settings.topics.rotation {
            Rotation::Window(window) => Some((topic, Some(window.end(time)))),
            _ => Some((topic, None)),
        }
    }
}

pub(crate) fn data_context(window: Window, time: Timestamp, step: u16, channel: &str) -> Vec<u8> {
    codec::encode(&("data", window, window.number(time), step, channel))
}

pub(crate) fn heads_context(window: Window, time: Timestamp) -> Vec<u8> {
    codec::encode(&("heads", window, window.number(time)))
}

fn ratchet_topic(settings: TopicSettings, course: &Course, writer: MemberId, ahead: u64) -> Topic {
    let secret = &course.topic_secret;
    match settings.rotation {
        Rotation::Nonce => Topic::derive_unique(secret, &[], settings.buckets),
        Rotation::Message => Topic::derive(secret, &codec::encode(&(writer, course.next + ahead)), settings.buckets),
        Rotation::Key | Rotation::Window(_) => Topic::derive(secret, &[], settings.buckets),
    }
}
