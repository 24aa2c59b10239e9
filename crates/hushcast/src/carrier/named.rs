//! The meshes of named topics: those that exist, and those that this node is in.

use std::collections::BTreeSet;

use hushcast_proto::Topic;

use super::Carrier;

impl Carrier {
    fn volunteered(&self) -> impl Iterator<Item = Topic> {
        let serve = self.options.serve.as_ref().filter(|_| !self.remembered.light);
        (0..serve.map_or(0, |serve| serve.volunteer)).map(Topic::of_bucket)
    }

    /// The named topics that a peer relays, or this node for others.
    pub(super) fn meshes(&self) -> BTreeSet<Topic> {
        let names: BTreeSet<_> =
            self.peers.iter().filter(|peer| peer.connected).flat_map(|peer| &peer.named_topics).collect();
        let relayed = names.into_iter().filter_map(|name| Topic::from_pubsub_topic(self.remembered.cluster, name));
        relayed.chain(self.volunteered()).collect()
    }

    /// Joins the meshes that the engine wants, and leaves those that it no longer does.
    pub(super) async fn join_meshes(&mut self, mut wanted: BTreeSet<Topic>) {
        self.volunteered().for_each(|topic| _ = wanted.remove(&topic));
        for topic in wanted.symmetric_difference(&self.joined) {
            self.node.relay_named(topic.pubsub_topic(self.remembered.cluster), wanted.contains(topic)).await;
        }
        self.joined = wanted;
    }
}
