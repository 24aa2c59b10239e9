//! Hands frames to a node's handlers without a stream. For fuzzing only, and not a stable interface.

use bytes::Bytes;
use hushcast_net::Link;

pub use crate::discovery::fuzzing::sign;
use crate::{
    Config, EnrTree, Node, PeerId,
    discovery::fuzzing as discovery,
    lightpush, metadata,
    store::{self, sync::fuzzing as sync},
};

/// What a frame is taken for.
#[derive(Clone, Copy, Debug)]
pub enum Reader {
    Gossip,
    Lightpush,
    LegacyLightpush,
    Transfer,
    StoreRequest,
    StoreResponse,
    Reconciliation,
    Filter,
    Metadata,
    Exchange,
    Record,
    RecordFields,
    DnsEntry,
}

/// A node with a store, and a peer that is connected to it.
pub struct Subject {
    node: Node,
    config: Config,
    link: Link,
    tree: EnrTree,
}

impl Subject {
    /// `None` until the peer is connected.
    pub fn new(node: &Node, config: &Config, peer: PeerId, tree: &EnrTree) -> Option<Self> {
        let link = node.relay().net.link(peer).ok()?;
        Some(Self { node: node.clone(), config: config.clone(), link, tree: tree.clone() })
    }

    /// Returns whether the frames were acted on. The node's clock is first set to `now`.
    pub async fn read(&self, reader: Reader, now: i64, frames: &[&[u8]]) -> bool {
        let Self { node, config, link, tree } = self;
        node.correct_clock(now - crate::message::now());
        let (relay, all) = (node.relay(), frames.iter().copied());
        let frame = Bytes::copy_from_slice(frames.first().unwrap_or(&&[][..]));
        match reader {
            Reader::Gossip => {
                let before = relay.metrics.messages.get();
                relay.receive(link, &node.pubsub_topic(0), frame);
                relay.metrics.messages.get() > before
            }
            Reader::Lightpush => lightpush::fuzz(relay, frame).await,
            Reader::LegacyLightpush => lightpush::legacy::fuzz(relay, frame).await,
            Reader::Transfer => sync::transfer(relay, all.map(Bytes::copy_from_slice).collect()).await,
            Reader::StoreRequest => store::fuzz(relay.archiver.as_ref(), frame).await,
            Reader::StoreResponse => store::fuzz(None, frame).await,
            Reader::Reconciliation => sync::reconcile(all),
            Reader::Filter => relay.filter.as_ref().is_some_and(|server| server.fuzz(link, all)),
            Reader::Metadata => metadata::fuzz(config.cluster, frame),
            Reader::Exchange => discovery::exchange(config, frame),
            Reader::Record => discovery::record(config, &frame),
            Reader::RecordFields => {
                // Signed by another, since a node passes over its own record.
                sign(&Config::new(config.cluster, 1), all).is_some_and(|rlp| discovery::record(config, &rlp))
            }
            Reader::DnsEntry => discovery::dns(tree, &frame),
        }
    }
}
