//! The node that a home runs, and the network and peers that it remembers.

use std::collections::BTreeSet;

use hushcast_proto::{Rendezvous, Secret, Topic};
use hushcast_waku::multiaddr::Protocol;
use hushcast_waku::{AddressError, Config, MAX_SHARDS, Multiaddr, Node, NodeKey, PeerId, Preset, StoreConfig};
use tokio::runtime::Handle;

use super::Carrier;
use super::quota::{self, Proving};
use super::trees::Trees;
use crate::db::{Db, Remembered, Stored};
use crate::directory::Directory;
use crate::discovery::Search;
use crate::{ChannelError, DEFAULT_CLUSTER, DEFAULT_SHARD_COUNT, Error, Options};

/// Of an invite's eight addresses, how many may be this node's own while it has peers to name.
const OWN_ADDRESSES: usize = 5;
/// A joiner names whatever an invite holds, so only a few discovered peers go in one.
const DISCOVERED_ADDRESSES: usize = 3;
const MOST_VOLUNTEERED: u32 = 1024;

pub(super) fn peer_of(address: &Multiaddr) -> Option<PeerId> {
    match address.iter().last() {
        Some(Protocol::P2p(peer)) => Some(peer),
        _ => None,
    }
}

fn parsed(addresses: &[String]) -> impl Iterator<Item = Multiaddr> {
    addresses.iter().filter_map(|address| address.parse().ok())
}

/// What the home remembers, brought up to date with `options`.
pub(super) fn recall(db: &Db, options: &Options) -> Result<Remembered, Error> {
    let mut remembered = db.remembered()?.unwrap_or_else(|| Remembered {
        node_key: Secret::from(*NodeKey::generate().to_bytes()),
        cluster: DEFAULT_CLUSTER,
        shard_count: DEFAULT_SHARD_COUNT,
        peers: Vec::new(),
        addresses: Vec::new(),
        light: false,
        search: None,
        rln: None,
        credential: None,
    });
    let preset = options.discovery.as_ref().and_then(|discovery| discovery.preset);
    let usual = preset.map_or((remembered.cluster, remembered.shard_count), |it| (it.cluster, it.shard_count));
    let network = (options.cluster.unwrap_or(usual.0), options.shard_count.unwrap_or(usual.1));
    if let Some(Preset { name, cluster, shard_count, .. }) = preset.filter(|_| network != usual) {
        let words = format!("{name} is cluster {cluster} with {shard_count} shards; with a preset, leave out both");
        return Err(ChannelError::Setting(words).into());
    }
    remembered.move_to(network);
    remembered.search = match &options.discovery {
        Some(discovery) => Search::new(discovery),
        None => remembered.search.map(Search::within_this_build),
    };
    quota::recall(&mut remembered, options)?;
    remembered.light = options.light || remembered.light && options.serve.is_none();
    if remembered.light {
        remembered.addresses.clear();
    }
    for address in &options.peers {
        peer_of(address).ok_or_else(|| unusable(AddressError::NoPeerId(address.clone())))?;
        remembered.add_peer(address);
    }
    Ok(remembered)
}

fn unusable(error: AddressError) -> Error {
    ChannelError::Setting(error.to_string()).into()
}

impl Remembered {
    /// The ways into one network lead nowhere in another.
    fn move_to(&mut self, network: (u16, u16)) {
        self.search.take_if(|_| network != (self.cluster, self.shard_count));
        (self.cluster, self.shard_count) = network;
    }

    /// Whether the user or an invite has said where the network is.
    pub(super) fn names_a_way_in(&self) -> bool {
        !self.peers.is_empty() || self.search.as_ref().is_some_and(Search::has_bootstrap)
    }

    fn add_peer(&mut self, address: &Multiaddr) {
        let address = address.to_string();
        if !self.peers.contains(&address) {
            self.peers.push(address);
        }
    }

    /// The id under which this home serves, or last served.
    pub(super) fn peer_id(&self) -> Option<PeerId> {
        let announced = parsed(&self.addresses).next().as_ref().and_then(peer_of);
        announced.or_else(|| Some(NodeKey::from_bytes(*self.node_key.expose()).ok()?.peer_id()))
    }
}

/// Starts the node on the caller's runtime, where it goes on while the home's thread waits for the disk.
pub(super) async fn start_node(
    remembered: &mut Remembered,
    (db, directory): (&Db, Option<&Directory>),
    proving: &Proving,
    options: &Options,
    runtime: &Handle,
) -> Result<(Node, Trees), Error> {
    let serve = options.serve.clone().filter(|_| !remembered.light);
    let reachable = serve.is_some();
    let (cluster, shard_count) = (remembered.cluster, remembered.shard_count);
    // A node that only dials out keeps the random key, so that its visits cannot be linked by it.
    let mut config = match &remembered.search {
        Some(search) => search.config((cluster, shard_count), directory, reachable),
        None => Config::new(cluster, shard_count),
    };
    // An invite can lead into a public network too.
    if let Some(preset) = Preset::of(cluster, shard_count) {
        config.max_message_size = preset.max_message_size;
    }
    config.rln = proving.config(remembered, options)?;
    config.serve_lightpush = reachable;
    config.filter_server = config.filter_server.filter(|_| reachable);
    if remembered.light {
        config.shards.clear();
    }
    if let Some(serve) = serve {
        (config.certificate, config.limits) = (serve.certificate, serve.limits);
        config.key =
            serve.key.map_or_else(|| NodeKey::from_bytes(*remembered.node_key.expose()), Ok).map_err(Error::node)?;
        if serve.volunteer > MOST_VOLUNTEERED {
            return Err(
                ChannelError::Setting(format!("a relay volunteers for at most {MOST_VOLUNTEERED} buckets")).into()
            );
        }
        config.named_topics =
            (0..serve.volunteer).map(|bucket| Topic::of_bucket(bucket).pubsub_topic(remembered.cluster)).collect();
        config.returning = !remembered.addresses.is_empty();
        (config.bind, config.announce) = (serve.bind, serve.announce);
        config.store = serve.store.map(|retention| StoreConfig {
            path: directory.map(Directory::archive),
            retention,
            url: serve.store_url,
            sync: serve.store_sync,
        });
        if !serve.shards.is_empty() {
            config.shards = serve.shards;
        }
    }
    // One list of peers often serves a whole fleet, each of its nodes included.
    let own = if reachable { Some(config.key.peer_id()) } else { remembered.peer_id() };
    remembered.peers.retain(|address| address.parse().ok().as_ref().and_then(peer_of) != own);
    config.peers = parsed(&remembered.peers).collect();

    let starting = Trees::start_node(config, directory.cloned(), options.clone());
    let (node, trees) = runtime.spawn(starting).await.map_err(|_| Error::Closed)??;
    if let Err(error) = quota::await_group(&node, remembered, db, options.serve.is_some()).await {
        let _runtime_gone = runtime.spawn(async move { node.shutdown().await }).await;
        return Err(error);
    }
    if reachable {
        remembered.addresses = node.addresses().iter().map(Multiaddr::to_string).collect();
    }
    Ok((node, trees))
}

impl Carrier {
    pub(crate) fn network(&self) -> (u16, u16) {
        (self.remembered.cluster, self.remembered.shard_count)
    }

    /// Whether the home is on `network`, or is `empty` and free to move there.
    pub(crate) fn check_network(&self, network: (u16, u16), empty: bool) -> Result<(), Error> {
        if !(1..=MAX_SHARDS).contains(&network.1) {
            return Err(ChannelError::Setting(format!("a network has 1 to {MAX_SHARDS} shards")).into());
        }
        let pinned = self.is_serving()
            || self.options.discovery.as_ref().is_some_and(|discovery| discovery.preset.is_some())
            || self.options.cluster.is_some_and(|cluster| cluster != network.0)
            || self.options.shard_count.is_some_and(|count| count != network.1);
        match network == self.network() || empty && !pinned {
            true => Ok(()),
            false => Err(Error::OtherNetwork { ours: self.network(), theirs: network }),
        }
    }

    pub(crate) fn check_peer(&self, address: &Multiaddr) -> Result<(), Error> {
        match peer_of(address) {
            None => Err(unusable(AddressError::NoPeerId(address.clone()))),
            own if own == self.remembered.peer_id() => Err(unusable(AddressError::OwnAddress(address.clone()))),
            Some(_) => Ok(()),
        }
    }

    /// The addresses and the network have been checked.
    pub(crate) fn add_peers(&mut self, db: &Db, network: (u16, u16), addresses: Vec<Multiaddr>) -> Stored<()> {
        self.moving |= network != self.network();
        self.remembered.move_to(network);
        for address in addresses {
            self.remembered.add_peer(&address);
            if !self.moving {
                let _checked = self.node.add_peer(address);
            }
        }
        self.began_dialling();
        db.remember(&self.remembered)
    }

    pub(crate) fn remove_peer(&mut self, db: &Db, peer: &str) -> Result<(), Error> {
        let id = peer.parse().ok().or_else(|| peer_of(&peer.parse().ok()?));
        let id = id.filter(|id| self.named_peers().contains(id)).ok_or_else(|| Error::UnknownPeer(peer.into()))?;
        self.remembered.peers.retain(|address| address.parse().ok().as_ref().and_then(peer_of) != Some(id));
        self.node.remove_peer(id);
        Ok(db.remember(&self.remembered)?)
    }

    pub(crate) fn named_addresses(&self) -> usize {
        self.remembered.peers.len()
    }

    pub(super) fn named_peers(&self) -> BTreeSet<PeerId> {
        parsed(&self.remembered.peers).filter_map(|address| peer_of(&address)).collect()
    }

    /// Where a joiner can find this home's envelopes: its own node, then its peers, one address of each
    /// before any second, then some that discovery knows.
    pub(crate) fn rendezvous(&self) -> Rendezvous {
        let connected: BTreeSet<_> = self.peers.iter().filter(|peer| peer.connected).map(|peer| peer.id).collect();
        let mut seen = BTreeSet::new();
        let mut peers: Vec<_> = parsed(&self.remembered.peers)
            .map(|address| {
                (!seen.insert(peer_of(&address)), peer_of(&address).is_none_or(|id| !connected.contains(&id)), address)
            })
            .collect();
        peers.sort_by_key(|&(again, away, _)| (again, away));
        let mut own: Vec<_> = parsed(&self.remembered.addresses).collect();
        let rest = own.split_off(own.len().min(OWN_ADDRESSES));
        seen.insert(self.remembered.peer_id());
        let discovered = self.node.entry_addresses().into_iter().filter(|address| !seen.contains(&peer_of(address)));
        let others = peers.into_iter().map(|(_, _, address)| address).chain(discovered.take(DISCOVERED_ADDRESSES));
        let addresses = own.into_iter().chain(others).chain(rest);
        Rendezvous {
            cluster: self.remembered.cluster,
            shard_count: self.remembered.shard_count,
            addresses: addresses.map(|address| address.to_vec()).collect(),
            rln: self.remembered.rln.as_ref().map(|settings| settings.terms()),
        }
    }
}
