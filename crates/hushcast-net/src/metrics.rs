//! What a swarm counts.

use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};

/// Clones share their counts.
#[derive(Clone, Default)]
pub(crate) struct Metrics {
    pub received_bytes: Counter,
    pub sent_bytes: Counter,
    pub connections: Counter,
    pub refused_connections: Counter,
    pub displaced_connections: Counter,
    pub unfit_connections: Counter,
    pub refused_streams: Counter,
    pub slowed_requests: Counter,
    pub slowed_messages: Counter,
    pub refused_retransmissions: Counter,
    pub streams: Family<[(&'static str, String); 1], Counter>,
}

impl Metrics {
    pub(crate) fn register(&self, registry: &mut Registry) {
        for (name, help, counter) in [
            ("received_bytes", "Bytes read from all streams", &self.received_bytes),
            ("sent_bytes", "Bytes written to all streams", &self.sent_bytes),
            ("connections", "Connections established", &self.connections),
            ("refused_connections", "Connections refused by a limit", &self.refused_connections),
            ("displaced_connections", "Handshakes and hoarders closed to make room", &self.displaced_connections),
            ("unfit_connections", "Connections closed for slow or bad gossip", &self.unfit_connections),
            ("refused_streams", "Streams reset by a limit", &self.refused_streams),
            ("slowed_requests", "Times that a request waited for a rate limit", &self.slowed_requests),
            ("slowed_messages", "Times that gossip waited for a rate limit", &self.slowed_messages),
            ("refused_retransmissions", "IWANT requests left unanswered by a limit", &self.refused_retransmissions),
        ] {
            registry.register(name, help, counter.clone());
        }
        registry.register("served_streams", "Streams that peers opened, one for each request", self.streams.clone());
    }
}
