//! What a node counts, in Prometheus's text format.

use hushcast_net::prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};

use crate::{Node, Peer};

#[derive(Default)]
pub(crate) struct RelayMetrics {
    pub messages: Counter,
    pub message_bytes: Counter,
    pub published: Counter,
    pub rejected: Counter,
    pub unproven: Family<[(&'static str, &'static str); 1], Counter>,
    pub archived: Counter,
    pub unarchived: Counter,
}

impl Node {
    /// The media type of [`Node::metrics`].
    pub const METRICS_CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

    /// How many distinct valid messages its peers have gossiped to it.
    pub fn received(&self) -> u64 {
        let counts = &self.relay().metrics;
        counts.messages.get().saturating_sub(counts.published.get())
    }

    /// The node's counters and gauges, in the text format that Prometheus scrapes. They name no
    /// peer and no content topic.
    pub fn metrics(&self) -> String {
        let mut registry = Registry::with_prefix("waku");
        let relay = self.relay();
        let counts = &relay.metrics;
        for (name, help, counter) in [
            ("relay_messages", "Distinct valid messages that passed through", &counts.messages),
            ("relay_message_bytes", "Their encoded size", &counts.message_bytes),
            ("relay_published", "Messages published here, for light clients too", &counts.published),
            ("relay_rejected", "Invalid messages that peers gossiped", &counts.rejected),
            ("store_queued", "Relayed messages given to the store", &counts.archived),
            ("store_dropped", "Relayed messages that a slow or failing store did not take", &counts.unarchived),
        ] {
            registry.register(name, help, counter.clone());
        }
        if relay.rln.is_some() {
            registry.register("rln_refused", "Messages that did not pass RLN", counts.unproven.clone());
        }

        let peers = self.peers().borrow().clone();
        let count = |counts: &dyn Fn(&Peer) -> bool| peers.iter().filter(|peer| counts(peer)).count() as i64;
        let service_nodes = self.filter_client().service_nodes() as i64;
        for (name, help, value) in [
            ("connected_peers", "Peers that are connected", count(&|peer| peer.connected)),
            ("unreachable_peers", "Wanted peers that are not connected", count(&|peer| !peer.connected)),
            ("filter_service_nodes", "Service nodes that push to this node", service_nodes),
        ] {
            registry.register(name, help, ConstGauge::new(value));
        }
        let mesh = Family::<[(&str, u16); 1], Gauge>::default();
        for shard in relay.shards() {
            mesh.get_or_create(&[("shard", shard)]).set(count(&|peer| peer.mesh.contains(&shard)));
        }
        registry.register("mesh_peers", "Peers to which each relayed shard is forwarded", mesh);

        if let Some(filter) = &relay.filter {
            filter.register_metrics(&mut registry);
        }
        relay.net.register_metrics(&mut registry);
        let mut output = String::new();
        let _infallible = text::encode(&mut output, &registry);
        output
    }
}
