//! The `tree` carrier: each end of a pair sends its envelopes on a stream of its own, under a fresh key
//! in each window. No store sees them, so what the other end does not acknowledge goes again by shard.

use std::collections::BTreeSet;

use super::{Conversation, EraId};
use crate::block::BODY_BYTES;
use crate::context::SECOND;
use crate::ids::{ChannelId, LogId, MAIN, MemberId};
use crate::storage::Stored;
use crate::window::day_of;
use crate::{CLOCK_SKEW, Context, Secret, StreamKey, Timestamp, TopicCarrier, Window, codec};

/// The largest envelope that takes a tree: nine of the 32 packets that a cache holds.
const ENVELOPE: usize = 8 << 10;
/// The blocks that fit in it, and the messages that fit in one such block.
pub(super) const TREE_CARGO: usize = ENVELOPE - 512;
const TREE_BODY: usize = TREE_CARGO - 512;
/// How long the other end has to acknowledge.
const ACKNOWLEDGEMENT: u64 = 3 * SECOND;

/// The streams that a pair is subscribed to, and what they were derived from.
#[derive(Default)]
pub(crate) struct PairTrees {
    pub(crate) incoming: BTreeSet<StreamKey>,
    pub(crate) outgoing: BTreeSet<StreamKey>,
    derived_for: BTreeSet<(EraId, u64, Timestamp)>,
    /// How far the other end had acknowledged when it was last given more time.
    acknowledged: u64,
}

impl Conversation {
    /// How many bytes of messages share a block.
    pub(super) fn block_room(&self, channel: ChannelId) -> usize {
        if self.topic_settings(channel).carrier == TopicCarrier::Tree { TREE_BODY } else { BODY_BYTES }
    }

    /// Whether block `first` of our own log is to take the tree. Drafts have to be cut before that is known.
    pub(super) fn fits_a_tree(&self, cx: &mut Context, log: LogId, first: Option<u64>) -> Stored<bool> {
        if log.channel != MAIN || self.topic_settings(MAIN).carrier != TopicCarrier::Tree {
            return Ok(false);
        }
        let label = first.map(|index| self.label(cx, log, index)).transpose()?.flatten();
        Ok(label.is_none_or(|label| (label.size as usize) < TREE_CARGO))
    }

    fn stream_seed(&mut self, era: EraId, window: Window, time: Timestamp, writer: MemberId) -> Option<Secret> {
        let secret = self.charter.transient().era(era)?.window.keys(day_of(time)).topic;
        Some(secret.derive("tree/stream", &codec::encode(&(window, window.number(time), writer))))
    }

    /// The seed of our stream. Repeats are put off for as long as the other end keeps acknowledging.
    pub(super) fn take_tree(&mut self, cx: &Context, era: EraId) -> Option<Secret> {
        let seed = self.stream_seed(era, self.topic_settings(MAIN).window(), cx.now.wall, self.charter.me)?;
        let outbox = &mut self.channels.transient(MAIN)?.outbox;
        let through = outbox.confirmed.through();
        if std::mem::replace(&mut self.trees.acknowledged, through) != through || outbox.retry_at <= cx.now.steady {
            outbox.retry_at = cx.now.steady + ACKNOWLEDGEMENT;
        }
        Some(seed)
    }

    /// Works out which streams to be subscribed to: this window's, and near its edges the neighbour's.
    pub(super) fn choose_streams(&mut self, cx: &Context) {
        let mut wanted = BTreeSet::new();
        let settings = self.settings_in_use(MAIN).into_iter().filter(|it| it.carrier == TopicCarrier::Tree);
        for window in settings.filter(|_| self.pair.is_some()).map(|it| it.window()).collect::<Vec<_>>() {
            let margin = CLOCK_SKEW.min(u64::from(window) as i64);
            for time in [-margin, 0, margin].map(|offset| cx.now.wall.saturating_add(offset)) {
                let eras = [self.charter.newest_era(), self.sending_era()];
                wanted.extend(eras.map(|era| (era, window.into(), window.start(time))));
                self.alarm.set(cx.now.steady + window.end(time).abs_diff(time));
            }
        }
        if wanted == self.trees.derived_for {
            return;
        }
        let (me, other) = (self.charter.me, self.charter.others().next().map_or(0, |(id, _)| id));
        let mut streams_of = |writer| {
            let seed =
                |&(era, window, time): &(_, u64, _)| self.stream_seed(era, window.try_into().ok()?, time, writer);
            wanted.iter().filter_map(seed).map(|seed| StreamKey::of(&seed)).collect()
        };
        (self.trees.incoming, self.trees.outgoing) = (streams_of(other), streams_of(me));
        self.trees.derived_for = wanted;
    }
}
