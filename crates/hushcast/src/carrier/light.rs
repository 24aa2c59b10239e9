//! What a light node listens to. It relays nothing, so it asks service nodes for its own topics.

use std::collections::BTreeSet;
use std::time::Duration;

use hushcast_proto::{CLOCK_SKEW, Engine, PlainTopic, Timestamp, Topic};
use hushcast_waku::{Filter, FilterTopic, Node, Subscription};
use tokio::time::Instant;

/// How often topics are worked out anew when nothing else happens. They are asked for that far ahead.
const REFRESH: Duration = Duration::from_secs(20);
/// What a service node takes from one client. Any more are heard only through the stores.
const MOST_TOPICS: usize = 1000;

pub(super) struct Light {
    filter: Filter,
    topics: (BTreeSet<Topic>, BTreeSet<PlainTopic>),
}

impl Light {
    pub(super) fn start(node: &Node) -> (Self, Subscription) {
        let (filter, pushes) = node.filter();
        (Self { filter, topics: Default::default() }, pushes)
    }

    /// Subscribes to the topics that a writer may be using about now, and returns when to do so again.
    pub(super) fn follow(&mut self, engine: &mut Engine, now: Timestamp, shard_count: u16) -> Instant {
        let (mut from, until) = (now - CLOCK_SKEW, now + CLOCK_SKEW + REFRESH.as_millis() as Timestamp);
        let (mut topics, mut plain) = (BTreeSet::new(), BTreeSet::new());
        while from <= until
            && let Some(interest) = engine.interest(from, until)
        {
            topics.extend(interest.topics);
            plain.extend(interest.plain);
            from = interest.until + 1;
        }
        if (&topics, &plain) != (&self.topics.0, &self.topics.1) {
            let on_shard =
                |topic: &Topic| FilterTopic { shard: topic.shard(shard_count), content_topic: topic.content_topic() };
            let by_name = plain.iter().filter_map(|topic| {
                Some(FilterTopic {
                    shard: super::shard_of(topic, shard_count).ok()?,
                    content_topic: topic.content_topic.clone(),
                })
            });
            self.filter.set_topics(by_name.chain(topics.iter().map(on_shard)).take(MOST_TOPICS));
            self.topics = (topics, plain);
        }
        Instant::now() + REFRESH
    }
}
