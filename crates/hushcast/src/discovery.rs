//! How a home finds peers that nobody named.

use std::net::SocketAddr;

use hushcast_waku::{Bootstrap, Config, DiscoveryConfig, Preset};
use serde::{Deserialize, Serialize};

use crate::directory::Directory;

/// Ways to find peers. The default is none of them, and any of them also lets others find this home.
///
/// Peers that are found carry envelopes, but have no say in the time, and confirm that an envelope
/// is stored only while no named store is connected.
#[derive(Clone, Debug, Default)]
pub struct Discovery {
    /// A public network to be part of. It sets the cluster and the shards, and implies peer exchange.
    pub preset: Option<Preset>,
    /// Nodes, and lists of nodes in the DNS, to begin from.
    pub bootstrap: Vec<Bootstrap>,
    /// Run discv5, on this UDP port while serving. Needs the `discv5` feature.
    pub discv5_port: Option<u16>,
    /// Ask connected peers for more.
    pub peer_exchange: bool,
    /// Whom to ask for lists in the DNS. None means the system's name servers.
    pub name_servers: Vec<SocketAddr>,
}

/// A [`Discovery`] that is on, as a home remembers it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Search {
    /// The home's network is a preset's.
    public: bool,
    bootstrap: Vec<String>,
    discv5_port: Option<u16>,
    peer_exchange: bool,
    name_servers: Vec<SocketAddr>,
}

impl Search {
    pub(crate) fn new(discovery: &Discovery) -> Option<Self> {
        let Discovery { preset, bootstrap, discv5_port, peer_exchange, name_servers } = discovery.clone();
        let bootstrap = bootstrap.iter().map(Bootstrap::to_string).collect();
        let search = Self { public: preset.is_some(), bootstrap, discv5_port, peer_exchange, name_servers };
        (search.has_bootstrap() || peer_exchange || discv5_port.is_some()).then_some(search)
    }

    /// Without one, this home is where the others begin.
    pub(crate) fn has_bootstrap(&self) -> bool {
        self.public || !self.bootstrap.is_empty()
    }

    pub(crate) fn is_public(&self) -> bool {
        self.public
    }

    /// For a program without discv5, on a home that another program set up.
    pub(crate) fn within_this_build(self) -> Self {
        Self { discv5_port: self.discv5_port.filter(|_| cfg!(feature = "discv5")), ..self }
    }

    /// The settings of a node that searches in this way.
    pub(crate) fn config(&self, network: (u16, u16), directory: Option<&Directory>, reachable: bool) -> Config {
        let preset = Preset::of(network.0, network.1).filter(|_| self.public);
        let mut config = preset.map_or_else(|| Config::new(network.0, network.1), |preset| preset.config());
        let discovery: &mut DiscoveryConfig = config.discovery.get_or_insert_default();
        discovery.bootstrap.extend(self.bootstrap.iter().filter_map(|text| text.parse().ok()));
        discovery.discv5_port = self.discv5_port.map(|port| if reachable { port } else { 0 });
        discovery.peer_exchange |= self.peer_exchange;
        discovery.name_servers.clone_from(&self.name_servers);
        discovery.peers_file = directory.map(Directory::peers);
        config
    }
}
