//! The node: its parts put together, and the calls an application makes.

use std::{fmt, sync::Arc};

use hushcast_net::Builder;
use tokio::sync::watch;

use crate::{
    AddressError, ArchiveError, Config, DiscoveryError, Enr, ExchangeError, Filter, LightpushError, Multiaddr, Peer,
    PeerId, PeerTime, Preset, PublishError, Published, Rln, RlnError, StoreError, StorePage, StoreQuery, Subscription,
    WakuMessage, clock,
    discovery::{self, Discovery},
    filter, lightpush, metadata, peer,
    relay::{self, Origin, Relay},
    sharding::{self, MAX_SHARDS},
    store::{self, Archiver},
};

pub(crate) const AGENT: &str = concat!("hushcast/", env!("CARGO_PKG_VERSION"));
const MESSAGE_SIZE_LIMITS: std::ops::RangeInclusive<usize> = 1024..=4 << 20;

/// Why a node did not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// A setting is out of range.
    #[error("invalid node settings: {0}")]
    Settings(String),
    /// The address of a peer is unusable.
    #[error(transparent)]
    Peer(#[from] AddressError),
    /// The node could not listen.
    #[error(transparent)]
    Net(#[from] hushcast_net::StartError),
    /// Discovery could not begin.
    #[error(transparent)]
    Discovery(#[from] DiscoveryError),
    /// The store could not be opened.
    #[error(transparent)]
    Archive(#[from] ArchiveError),
    /// RLN could not begin.
    #[error(transparent)]
    Rln(#[from] RlnError),
}

/// A running Waku node. Clones share it, and it stops when the last is dropped.
#[derive(Clone)]
pub struct Node(Arc<Running>);

struct Running {
    relay: Arc<Relay>,
    filter_client: Arc<filter::Client>,
    discovery: Discovery,
    peers: watch::Receiver<Vec<Peer>>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.relay.net.stop();
        self.relay.subscribers.close();
    }
}

impl Node {
    /// Opens the store and listens. Peers are dialled in the background.
    pub async fn start(config: Config) -> Result<Self, StartError> {
        Ok(Self::start_with(config, |_| ()).await?.0)
    }

    /// As [`start`](Self::start), after `extend` has added protocols of its own to the swarm.
    pub async fn start_with<T>(
        mut config: Config,
        extend: impl FnOnce(&mut Builder) -> T,
    ) -> Result<(Self, T), StartError> {
        config.shards.sort_unstable();
        config.shards.dedup();
        check(&config).map_err(StartError::Settings)?;
        let gossip = relay::gossip_config(&config).map_err(|error| StartError::Settings(error.to_string()))?;
        let archiver = match config.store.clone() {
            Some(store) => Some(Archiver::open(store).await?),
            None => None,
        };
        let mut builder = Builder::new(hushcast_net::Config {
            key: config.key.clone(),
            agent: AGENT.to_owned(),
            bind: config.bind.clone(),
            announce: config.announce.clone(),
            certificate: config.certificate.clone(),
            limits: config.limits.clone(),
            gossip,
        })?;
        for address in &config.peers {
            builder.net().add_peer(address.clone())?;
        }

        let relay = Arc::new(Relay::new(&config, builder.net().clone(), archiver)?);
        metadata::install(&mut builder, config.cluster, &config.shards);
        if let Some(archiver) = &relay.archiver {
            builder.serve(store::service(archiver.clone()));
        }
        if let Some(sync) = config.store.as_ref().and_then(|store| store.sync) {
            sync.check().map_err(StartError::Settings)?;
            store::sync::install(&mut builder, &relay, sync);
        }
        if config.serve_lightpush && !config.shards.is_empty() {
            builder.serve(lightpush::service(relay.clone()));
            builder.serve(lightpush::legacy::service(relay.clone()));
        }
        if let Some(server) = &relay.filter {
            builder.serve(server.clone().service());
        }
        let filter_client = filter::Client::new(&config, relay.net.clone());
        builder.serve(filter_client.clone().service(config.max_message_size));
        builder.serve(clock::service(relay.clock.clone(), &relay.net));
        let receiver = relay.clone();
        builder.validate(move |source, topic, data| receiver.receive(source, topic, data));
        let discovery = Discovery::install(&mut builder, &config).await?;
        let extension = extend(&mut builder);
        let net = builder.start()?;
        tokio::spawn(filter_client.clone().run());
        let running = Running { relay, filter_client, discovery, peers: peer::watch(&net, config.cluster) };
        Ok((Self(Arc::new(running)), extension))
    }

    /// Lets published messages reach the peers, closes connections and ports, and writes out the
    /// store. Peers that do not respond delay it by little more than a second.
    pub async fn shutdown(&self) {
        let relay = &self.0.relay;
        self.0.discovery.stop().await;
        relay.net.shutdown().await;
        relay.subscribers.close();
        if let Some(archiver) = &relay.archiver {
            archiver.close().await;
        }
    }

    /// This node's id.
    pub fn peer_id(&self) -> PeerId {
        self.0.relay.net.peer_id()
    }

    /// Where to reach this node, with `/p2p/…`: the announced addresses if there are any, or else
    /// one for each interface listened on, loopback last.
    pub fn addresses(&self) -> Vec<Multiaddr> {
        self.0.relay.net.addresses().to_vec()
    }

    /// This node's signed record, from which others can bootstrap.
    pub fn enr(&self) -> Enr {
        self.0.discovery.record().clone()
    }

    /// Ways into the network that discovery knows, the best first: the bootstrap nodes, and the
    /// peers that have been connected.
    pub fn entry_addresses(&self) -> Vec<Multiaddr> {
        self.0.discovery.proven_addresses()
    }

    /// Asks a connected peer for the records of up to `count` others, and dials none of them.
    pub async fn exchange_peers(&self, peer: PeerId, count: usize) -> Result<Vec<Enr>, ExchangeError> {
        discovery::exchange_peers(&self.0.relay.net.link(peer)?, count).await
    }

    /// Its part in RLN, if it was started with that.
    pub fn rln(&self) -> Option<&Rln> {
        self.0.relay.rln.as_ref()
    }

    /// The shards that this node relays, in order. A light node has none.
    pub fn shards(&self) -> Vec<u16> {
        self.0.relay.shards()
    }

    /// The pubsub topic of a shard in this node's cluster.
    pub fn pubsub_topic(&self, shard: u16) -> String {
        sharding::pubsub_topic(self.0.relay.cluster, shard)
    }

    /// Keeps a peer connected from now on. The address must end with `/p2p/` and its id. Several
    /// addresses of one peer are tried together.
    pub fn add_peer(&self, address: Multiaddr) -> Result<PeerId, AddressError> {
        self.0.relay.net.add_peer(address)
    }

    /// Stops dialling a wanted peer and hangs up on it. It may still dial in.
    pub fn remove_peer(&self, peer: PeerId) {
        self.0.relay.net.remove_peer(peer);
    }

    /// The wanted and the connected peers, ordered by id. Changes show a moment after their cause.
    pub fn peers(&self) -> watch::Receiver<Vec<Peer>> {
        self.0.peers.clone()
    }

    /// Every valid message on the relayed shards from now on, and every one this node publishes.
    pub fn subscribe(&self) -> Subscription {
        self.0.relay.subscribers.subscribe()
    }

    /// Receives chosen topics without relaying, as a light node does. It starts with none.
    ///
    /// Several connected service nodes push each topic, and each message is delivered once. A
    /// subscription that one of them loses is renewed, and reported as a
    /// [`Delivery::Lapse`](crate::Delivery::Lapse).
    pub fn filter(&self) -> (Filter, Subscription) {
        self.0.filter_client.filter()
    }

    /// Passes a message to the peers that relay the shard, to this node's store and to its
    /// subscribers. A missing timestamp is set to now.
    ///
    /// Messages go out in the order of the calls. A call waits while the peers or the store are
    /// behind with earlier ones. Relays pass on identical bytes only once in two minutes.
    pub async fn publish(&self, shard: u16, message: WakuMessage) -> Result<Published, PublishError> {
        self.0.relay.publish(shard, message, Origin::Application).await
    }

    /// As [`publish`](Self::publish), on a pubsub topic that is not a shard.
    pub async fn publish_named(&self, topic: &str, message: WakuMessage) -> Result<Published, PublishError> {
        self.0.relay.send(self.0.relay.prepare_on(topic.into(), None, message)?, Origin::Application).await
    }

    /// Starts or stops relaying a pubsub topic that is not a shard.
    pub async fn relay_named(&self, topic: String, relayed: bool) {
        self.0.relay.set_topic(topic, None, relayed).await;
    }

    /// Asks a connected peer to publish a message, by the legacy protocol if it has no other.
    /// A missing timestamp is set to now.
    pub async fn lightpush(&self, peer: PeerId, shard: u16, message: WakuMessage) -> Result<Published, LightpushError> {
        lightpush::push(&self.0.relay, peer, shard, message).await
    }

    /// Asks a connected hushcast node what time it is.
    pub async fn peer_time(&self, peer: PeerId) -> Result<PeerTime, crate::StreamError> {
        clock::ask(&self.0.relay.net.link(peer)?).await
    }

    /// Sets how many nanoseconds to add to the system's clock when judging a peer's timestamps,
    /// when filling in a missing one and when telling the time.
    pub fn correct_clock(&self, nanos: i64) {
        self.0.relay.clock.correct(nanos);
    }

    /// Fetches one page from the store of a connected peer, or from this node's given its own id.
    ///
    /// A query for hashes is sent after the messages already published to that peer.
    pub async fn query(&self, peer: PeerId, query: StoreQuery) -> Result<StorePage, StoreError> {
        let relay = &self.0.relay;
        let selection = query.into_selection(relay.cluster)?;
        if peer == self.peer_id() {
            return relay.archiver.as_ref().ok_or(StoreError::NoStore)?.query(selection).await;
        }
        store::query(&relay.net.link(peer)?, selection, relay.max_message_size).await
    }

    pub(crate) fn relay(&self) -> &Arc<Relay> {
        &self.0.relay
    }

    pub(crate) fn filter_client(&self) -> &filter::Client {
        &self.0.filter_client
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Node({})", self.peer_id())
    }
}

fn check(config: &Config) -> Result<(), String> {
    let Config { shard_count, max_message_size, .. } = config;
    if !(1..=MAX_SHARDS).contains(shard_count) {
        return Err(format!("the shard count is {shard_count}, and must be from 1 to {MAX_SHARDS}"));
    }
    if let Some(&shard) = config.shards.iter().find(|&&shard| shard >= MAX_SHARDS) {
        return Err(PublishError::NoSuchShard(shard).to_string());
    }
    if !MESSAGE_SIZE_LIMITS.contains(max_message_size) {
        let (least, most) = MESSAGE_SIZE_LIMITS.into_inner();
        return Err(format!("the message size limit is {max_message_size}, and must be from {least} to {most}"));
    }
    let public = config.discovery.as_ref().is_some_and(|discovery| discovery.public_only);
    let enforcing = Preset::of(config.cluster, *shard_count).filter(|preset| public && preset.rln.is_some());
    if let Some(preset) = enforcing.filter(|_| config.rln.is_none()) {
        return Err(format!("the network {} rejects every message without an RLN proof, and RLN is off", preset.name));
    }
    Ok(())
}
