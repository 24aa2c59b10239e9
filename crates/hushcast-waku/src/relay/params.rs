//! The gossipsub parameters of a Waku relay. The numbers are nwaku's.

use std::time::Duration;

use hushcast_net::{
    GossipConfig,
    gossipsub::{
        ConfigBuilder, ConfigBuilderError, MessageId, PeerScoreParams, PeerScoreThresholds, TopicHash,
        TopicScoreParams, Version,
    },
};
use sha2::{Digest, Sha256};

use crate::{Config, sharding::pubsub_topic};

const PROTOCOL: &str = "/vac/waku/relay/2.0.0";
const SECOND: Duration = Duration::from_secs(1);

pub(crate) fn gossip_config(config: &Config) -> Result<GossipConfig, ConfigBuilderError> {
    let router = ConfigBuilder::default()
        .protocol_id(PROTOCOL, Version::V1_1)
        .message_id_fn(|message| MessageId::new(&Sha256::digest(&message.data)))
        .mesh_n(6)
        .mesh_n_low(4)
        .mesh_n_high(8)
        .retain_scores(6)
        .mesh_outbound_min(3)
        .gossip_lazy(6)
        .gossip_factor(0.25)
        .heartbeat_initial_delay(Duration::ZERO)
        .heartbeat_interval(SECOND)
        .history_length(6)
        .history_gossip(3)
        .fanout_ttl(60 * SECOND)
        .duplicate_cache_time(120 * SECOND)
        .prune_backoff(60 * SECOND)
        .unsubscribe_backoff(5 * SECOND)
        .build()?;
    let topics: Vec<_> = config
        .shards
        .iter()
        .map(|&shard| pubsub_topic(config.cluster, shard))
        .chain(config.named_topics.clone())
        .collect();
    let scoring = PeerScoreParams {
        topics: topics.iter().map(|topic| (TopicHash::from_raw(topic), topic_scoring())).collect(),
        ip_colocation_factor_weight: config.colocation_limit.map_or(0.0, |_| -50.0),
        ip_colocation_factor_threshold: config.colocation_limit.unwrap_or(u32::MAX).into(),
        behaviour_penalty_weight: -10.0,
        behaviour_penalty_decay: 0.986,
        decay_interval: 12 * SECOND,
        decay_to_zero: 0.01,
        slow_peer_weight: 0.0,
        ..Default::default()
    };
    let thresholds = PeerScoreThresholds {
        gossip_threshold: -100.0,
        publish_threshold: -1000.0,
        graylist_threshold: -10_000.0,
        opportunistic_graft_threshold: 0.0,
        ..Default::default()
    };
    Ok(GossipConfig {
        router,
        scoring,
        thresholds,
        topics,
        max_message_size: config.max_message_size,
        max_direct_peers: config.max_direct_peers,
        returning: config.returning,
    })
}

pub(super) fn topic_scoring() -> TopicScoreParams {
    TopicScoreParams {
        topic_weight: 1.0,
        time_in_mesh_weight: 0.01,
        time_in_mesh_quantum: SECOND,
        time_in_mesh_cap: 10.0,
        first_message_deliveries_weight: 1.0,
        first_message_deliveries_decay: 0.5,
        first_message_deliveries_cap: 10.0,
        mesh_message_deliveries_weight: 0.0,
        mesh_failure_penalty_weight: 0.0,
        invalid_message_deliveries_weight: -100.0,
        invalid_message_deliveries_decay: 0.5,
        ..Default::default()
    }
}
