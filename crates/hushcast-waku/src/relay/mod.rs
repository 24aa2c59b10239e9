//! The relay: the one way by which messages enter a node, from a peer or from the application.

mod params;
mod proofs;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use hushcast_net::{Judgement, Link, Net, Verdict};
use prost::Message;

pub(crate) use self::params::gossip_config;
use crate::{
    Config, MessageHash, Received, Rln, RlnError, WakuMessage,
    clock::Clock,
    filter, lock,
    message::{MAX_META, Malformed, WireMessage},
    metrics::RelayMetrics,
    rln::PROOF_BYTES,
    sharding::{MAX_SHARDS, pubsub_topic},
    store::{self, Archiver, Record},
    subscription::Subscribers,
};

/// The longest shard topic with gossipsub's tags and lengths. nwaku applies the size limit to the
/// whole frame, and drops the stream that carries a longer one.
const FRAMING: usize = 32;

/// A message that was taken for delivery. No peer has confirmed it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Published {
    /// Its hash, by which stores can be asked for it.
    pub hash: MessageHash,
    /// How many peers it was passed to.
    pub peers: usize,
}

/// Why a message was not published.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PublishError {
    /// No peer relays the shard, and this node's store did not take the message.
    #[error("no connected peer relays shard {0}, and this node did not store the message")]
    NoPeers(u16),
    /// The same, on a named topic.
    #[error("no connected peer relays the named topic, and this node did not store the message")]
    NoMesh,
    /// The encoded message is over the network's limit.
    #[error("the message takes {size} bytes, and the network carries at most {limit}")]
    TooLarge {
        /// Its encoded size.
        size: usize,
        /// The largest size that is carried.
        limit: usize,
    },
    /// Its `meta` has this many bytes, which is too many.
    #[error("the message's meta has {0} bytes, and at most {MAX_META} are allowed")]
    MetaTooLong(usize),
    /// There is no such shard.
    #[error("there is no shard {0}: shards are numbered below {MAX_SHARDS}")]
    NoSuchShard(u16),
    /// The network needs an RLN proof, and the message has no valid one.
    #[error(transparent)]
    Rln(#[from] RlnError),
    /// The node has shut down.
    #[error("the node has shut down")]
    Stopped,
}

/// Who wrote a message, which decides whether its timestamp is trusted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Application,
    Peer,
    /// Another store, whose messages are old by nature.
    Sync,
}

/// A stamped message that the network will carry.
#[derive(Clone)]
pub(crate) struct Prepared {
    pub topic: Arc<str>,
    pub received: Received,
    pub wire: WireMessage,
}

pub(crate) struct Relay {
    pub net: Net,
    pub clock: Clock,
    pub cluster: u16,
    pub shard_count: u16,
    pub max_message_size: usize,
    pub subscribers: Subscribers,
    pub archiver: Option<Archiver>,
    pub filter: Option<Arc<filter::Server>>,
    pub rln: Option<Rln>,
    /// Others can dial this node.
    listens: bool,
    pub metrics: RelayMetrics,
    /// The relayed pubsub topics, and the shard of each that is not a named one.
    shards: Mutex<HashMap<Arc<str>, Option<u16>>>,
}

impl Relay {
    pub(crate) fn new(config: &Config, net: Net, archiver: Option<Archiver>) -> Result<Self, RlnError> {
        let by_topic = |&shard| (pubsub_topic(config.cluster, shard).into(), Some(shard));
        let named = config.named_topics.iter().map(|topic| (topic.as_str().into(), None));
        let clock = Clock::default();
        Ok(Self {
            net,
            rln: config.rln.clone().map(|rln| Rln::start(rln, clock.clone())).transpose()?,
            listens: !config.bind.is_empty(),
            clock,
            cluster: config.cluster,
            shard_count: config.shard_count,
            max_message_size: config.max_message_size,
            subscribers: Subscribers::new(),
            archiver,
            filter: config.filter_server.clone().filter(|_| !config.shards.is_empty()).map(filter::Server::new),
            metrics: RelayMetrics::default(),
            shards: Mutex::new(config.shards.iter().map(by_topic).chain(named).collect()),
        })
    }

    /// The shard of a pubsub topic, if this node relays it.
    pub(crate) fn relayed_shard(&self, topic: &str) -> Option<u16> {
        lock(&self.shards).get(topic).copied().flatten()
    }

    /// The relayed shards, in order.
    pub(crate) fn shards(&self) -> Vec<u16> {
        let mut shards: Vec<_> = lock(&self.shards).values().copied().flatten().collect();
        shards.sort_unstable();
        shards
    }

    /// Starts or stops relaying a shard.
    #[cfg(feature = "rest")]
    pub(crate) async fn set_relayed(&self, shard: u16, relayed: bool) {
        self.set_topic(pubsub_topic(self.cluster, shard), Some(shard), relayed).await;
    }

    pub(crate) async fn set_topic(&self, topic: String, shard: Option<u16>, relayed: bool) {
        if relayed {
            lock(&self.shards).insert(topic.as_str().into(), shard);
            self.net.subscribe(topic, params::topic_scoring()).await;
        } else {
            lock(&self.shards).remove(topic.as_str());
            self.net.unsubscribe(topic).await;
        }
    }

    /// Validates and takes in what a peer gossiped. Runs on the swarm's task.
    pub(crate) fn receive(self: &Arc<Self>, source: &Link, topic: &str, data: Bytes) -> Judgement {
        let relayed = lock(&self.shards).get_key_value(topic).map(|(topic, &shard)| (topic.clone(), shard));
        let Some((topic, shard)) = relayed else {
            return Verdict::Ignore.into();
        };
        let size = data.len();
        if size > self.max_message_size {
            return self.reject().into();
        }
        let message = match WakuMessage::decode(data) {
            Ok(message) => message,
            // nwaku forwards these, and must not lose score for it.
            Err(Malformed::BinaryTopic) => return Verdict::Ignore.into(),
            Err(_) => return self.reject().into(),
        };
        if self.only_passes_on() {
            self.tally(size);
            return self.verdict(size).into();
        }
        let received = Received { shard, hash: message.hash(&topic), message };
        match &self.rln {
            None => self.take_in(source, topic, received, size).into(),
            Some(rln) => self.judge_proof(rln, source, (topic, received, size)),
        }
    }

    /// Nothing here looks at messages, so none needs its hash.
    fn only_passes_on(&self) -> bool {
        self.rln.is_none()
            && self.archiver.is_none()
            && self.subscribers.is_empty()
            && self.filter.as_ref().is_none_or(|filter| filter.is_idle())
    }

    fn tally(&self, size: usize) {
        self.metrics.messages.inc();
        self.metrics.message_bytes.inc_by(size as u64);
    }

    fn verdict(&self, size: usize) -> Verdict {
        if size > self.size_limit() { Verdict::Ignore } else { Verdict::Forward }
    }

    fn reject(&self) -> Verdict {
        self.metrics.rejected.inc();
        Verdict::Reject
    }

    fn take_in(&self, source: &Link, topic: Arc<str>, received: Received, size: usize) -> Verdict {
        self.accept(topic, received, size, Origin::Peer);
        if let Some(relief) = self.archiver.as_ref().and_then(Archiver::backpressure) {
            source.pause_gossip(relief);
        }
        self.verdict(size)
    }

    pub(crate) fn prepare(&self, shard: u16, message: WakuMessage) -> Result<Prepared, PublishError> {
        if shard >= MAX_SHARDS {
            return Err(PublishError::NoSuchShard(shard));
        }
        self.prepare_on(pubsub_topic(self.cluster, shard).into(), Some(shard), message)
    }

    pub(crate) fn prepare_on(
        &self,
        topic: Arc<str>,
        shard: Option<u16>,
        mut message: WakuMessage,
    ) -> Result<Prepared, PublishError> {
        if let Some(meta) = message.meta.as_ref().filter(|meta| meta.len() > MAX_META) {
            return Err(PublishError::MetaTooLong(meta.len()));
        }
        message.stamp(self.clock.now());
        let wire = WireMessage::from(message.clone());
        let proof_to_come = if self.rln.is_some() && message.rate_limit_proof.is_none() { PROOF_BYTES } else { 0 };
        let (size, limit) = (wire.encoded_len() + proof_to_come, self.size_limit());
        if size > limit {
            return Err(PublishError::TooLarge { size, limit });
        }
        let received = Received { shard, hash: message.hash(&topic), message };
        Ok(Prepared { topic, received, wire })
    }

    pub(crate) async fn publish(
        &self,
        shard: u16,
        message: WakuMessage,
        origin: Origin,
    ) -> Result<Published, PublishError> {
        self.send(self.prepare(shard, message)?, origin).await
    }

    pub(crate) async fn send(&self, prepared: Prepared, origin: Origin) -> Result<Published, PublishError> {
        let Prepared { topic, received, wire } = match &self.rln {
            // Boxed, so that a node without RLN does not carry its state around.
            Some(rln) => Box::pin(self.vouch(rln, prepared, origin)).await?,
            None => prepared,
        };
        let shard = received.shard;
        if let Some(relief) = self.archiver.as_ref().and_then(Archiver::backpressure) {
            relief.await;
        }
        let (hash, data) = (received.hash, wire.encode_to_vec());
        let size = data.len();
        let sent = match origin {
            Origin::Application => self.net.publish(topic.to_string(), data).await,
            Origin::Peer | Origin::Sync => self.net.publish_for_peer(topic.to_string(), data).await,
        };
        let sent = sent.map_err(|error| match error {
            hushcast_net::PublishError::Stopped => PublishError::Stopped,
            hushcast_net::PublishError::TooLarge => PublishError::TooLarge { size, limit: self.size_limit() },
        })?;
        let stored = if sent.duplicate {
            self.archive(topic, Arc::new(received), size, origin)
        } else {
            self.accept(topic, received, size, origin)
        };
        if sent.peers == 0 && !stored {
            return Err(shard.map_or(PublishError::NoMesh, PublishError::NoPeers));
        }
        self.metrics.published.inc();
        Ok(Published { hash, peers: sent.peers })
    }

    fn size_limit(&self) -> usize {
        self.max_message_size.saturating_sub(FRAMING)
    }

    /// Gives a message to the store, the filter clients and the subscribers. Says whether the store took it.
    pub(crate) fn accept(&self, topic: Arc<str>, received: Received, size: usize, origin: Origin) -> bool {
        let received = Arc::new(received);
        self.tally(size);
        let stored = self.archive(topic.clone(), received.clone(), size, origin);
        if let Some(filter) = &self.filter {
            filter.push(&topic, &received);
        }
        self.subscribers.deliver(&received, memory_cost(&received, size));
        stored
    }

    fn archive(&self, pubsub_topic: Arc<str>, received: Arc<Received>, size: usize, origin: Origin) -> bool {
        let Some(archiver) = &self.archiver else {
            return false;
        };
        let message = &received.message;
        if message.ephemeral == Some(true) || (origin == Origin::Peer && !store::is_timely(message, self.clock.now())) {
            return false;
        }
        let cost = memory_cost(&received, size);
        let taken = archiver.ingest(Record { pubsub_topic, received }, cost);
        if taken { &self.metrics.archived } else { &self.metrics.unarchived }.inc();
        taken
    }
}

/// A decoded message keeps its whole encoding alive, unknown fields included.
pub(crate) fn memory_cost(received: &Received, encoded_size: usize) -> usize {
    const BOOKKEEPING: usize = 256;
    encoded_size + received.message.content_topic.len() + BOOKKEEPING
}
