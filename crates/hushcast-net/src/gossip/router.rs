//! The library's gossipsub behaviour, with limits that suit bursts and large frames.

use std::{io, time::Duration};

use libp2p::gossipsub::{
    self, CallbackSubscriptionFilter, ConfigBuilder, DataTransform, IdentTopic, MaxCountSubscriptionFilter, Message,
    MessageAuthenticity, RawMessage, TopicHash, ValidationMode,
};

use crate::GossipConfig;

/// Other implementations announce thousands of ids in one frame; the default fits a few hundred.
const MAX_CONTROL_SIZE: usize = 256 * 1024;
/// The library compares its limit with the read buffer, which holds the start of the next frame.
const READ_AHEAD: usize = 64 * 1024;
/// An announced id with its framing, rounded up.
const ANNOUNCED_ID_SIZE: usize = 38;
/// Flows bound the queues in bytes, so the library's bounds on count and age are a last resort.
const QUEUE_LENGTH: usize = 65_536;
const QUEUE_DURATION: Duration = Duration::from_secs(120);
const MAX_TOPICS_PER_PEER: usize = 4096;
const MAX_TOPIC_LENGTH: usize = 256;

type TopicFilter = MaxCountSubscriptionFilter<CallbackSubscriptionFilter<fn(&TopicHash) -> bool>>;
pub(super) type Router = gossipsub::Behaviour<Unsigned, TopicFilter>;

pub(super) fn build(config: &GossipConfig) -> Result<Router, String> {
    let largest_frame = config.max_message_size.max(MAX_CONTROL_SIZE);
    let settings = ConfigBuilder::from(config.router.clone())
        .validate_messages()
        // Peers pass on messages with a stray author or sequence number, and are not to blame.
        .validation_mode(ValidationMode::None)
        .flood_publish(true)
        .max_transmit_size(largest_frame.saturating_add(READ_AHEAD))
        .max_control_message_size(MAX_CONTROL_SIZE)
        // Some peers hold control frames to the size limit of messages.
        .max_control_messages_sent(config.max_message_size.min(MAX_CONTROL_SIZE) / ANNOUNCED_ID_SIZE)
        .connection_handler_queue_len(QUEUE_LENGTH)
        .publish_queue_duration(QUEUE_DURATION)
        .forward_queue_duration(QUEUE_DURATION)
        .build()
        .map_err(|error| error.to_string())?;
    let filter: TopicFilter = MaxCountSubscriptionFilter {
        filter: CallbackSubscriptionFilter(|topic| topic.as_str().len() <= MAX_TOPIC_LENGTH),
        max_subscribed_topics: MAX_TOPICS_PER_PEER,
        max_subscriptions_per_request: MAX_TOPICS_PER_PEER,
    };
    let anonymous = MessageAuthenticity::Anonymous;
    let mut router = Router::new_with_subscription_filter_and_transform(anonymous, settings, filter, Unsigned)?;

    let mut scoring = config.scoring.clone();
    // No alias is used twice, so a retained score would never be looked at again.
    scoring.retain_score = Duration::ZERO;
    router.with_peer_score(scoring, config.thresholds.clone())?;
    for topic in &config.topics {
        router
            .subscribe(&IdentTopic::new(topic))
            .map_err(|_| format!("the topic {topic} is over {MAX_TOPIC_LENGTH} bytes"))?;
    }
    Ok(router)
}

/// Rejects messages with a signature, which the next peer would check and blame on this node.
pub(crate) struct Unsigned;

impl DataTransform for Unsigned {
    fn inbound_transform(&self, raw: RawMessage) -> io::Result<Message> {
        if raw.signature.is_some_and(|signature| !signature.is_empty()) {
            return Err(io::Error::other("gossip must not be signed"));
        }
        Ok(Message { source: None, data: raw.data, sequence_number: None, topic: raw.topic })
    }

    fn outbound_transform(&self, _: &TopicHash, data: Vec<u8>) -> io::Result<Vec<u8>> {
        Ok(data)
    }
}
