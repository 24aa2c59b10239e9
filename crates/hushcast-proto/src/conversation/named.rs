//! The `named` carrier: a mesh for each topic. Where none forms, the envelope goes by shard, and the
//! channel moves to fewer buckets, which more nodes relay.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use super::Conversation;
use crate::carrier::{Carrier, Route};
use crate::ids::ChannelId;
use crate::storage::Stored;
use crate::{Context, Event, Topic, TopicCarrier, TopicSettings};

impl Conversation {
    /// The topic of a channel's next envelope, and whether it has a mesh of its own to go by.
    pub(super) fn route(&mut self, cx: &mut Context, carrier: &Carrier, channel: ChannelId) -> Stored<Option<Route>> {
        loop {
            let settings = self.topic_settings(channel);
            let Some(topic) = self.data_topic(self.sending_era(), channel, cx.now.wall) else { return Ok(None) };
            let named = settings.carrier == TopicCarrier::Named;
            let meshed = carrier.meshes.contains(&topic);
            // A light node is in no mesh, and so cannot tell that there is none.
            if !named || meshed || !carrier.is_settled() || carrier.network.light {
                return Ok(Some((topic, named && meshed)));
            }
            let served = (0..).take_while(|&bucket| carrier.meshes.contains(&Topic::of_bucket(bucket))).count();
            let lowered = match NonZeroU32::new(served as u32).filter(|&served| served < settings.buckets) {
                Some(buckets) => TopicSettings { buckets, ..settings },
                None => TopicSettings {
                    buckets: settings.buckets.min(TopicSettings::default().buckets),
                    carrier: TopicCarrier::Shard,
                    ..settings
                },
            };
            self.propose(cx, channel, lowered, true);
            self.report_lowering(cx, channel)?;
        }
    }

    pub(super) fn report_lowering(&self, cx: &mut Context, channel: ChannelId) -> Stored<()> {
        let TopicSettings { buckets, carrier, .. } = self.topic_settings(channel);
        self.report(cx, channel, &Event::Lowered { buckets, carrier })
    }

    /// Works out which meshes to be in: those of the present window and the next.
    pub(super) fn choose_meshes(&mut self, cx: &Context, light: bool) {
        let mut meshes = BTreeSet::new();
        for channel in self.channel_ids().into_iter().filter(|_| !light) {
            for settings in self.settings_in_use(channel) {
                if settings.carrier == TopicCarrier::Named && self.follows(channel) {
                    let next = settings.window().end(cx.now.wall);
                    self.data_interest(settings, channel, cx.now.wall..=next, light, &mut meshes);
                    self.alarm.set(cx.now.steady + next.abs_diff(cx.now.wall));
                }
            }
        }
        self.meshes_changed |= meshes != self.meshes;
        self.meshes = meshes;
    }
}
