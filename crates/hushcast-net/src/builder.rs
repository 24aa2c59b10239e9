//! Putting a swarm together.

use std::{io, num::NonZeroU8, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, future};
use libp2p::{
    Multiaddr, Swarm, TransportError,
    connection_limits::{self, ConnectionLimits},
    identify, ping, swarm,
};
use tokio::sync::{mpsc, watch};

use crate::{
    Config, FileShare, Judgement, Link, Net, Peers, Service, Verdict,
    addresses::AddressLimit,
    driver::{Behaviour, Command, Driver, Hooks},
    gossip::Gossip,
    handle::{MAX_ADDRESSES_PER_PEER, Shared},
    limits::{Commons, Quiet},
    listen::{self, Listener},
    streams::Streams,
    transport,
};

const COMMAND_QUEUE: usize = 64;
/// A connection reads this many messages before the swarm routes them, and they leave in one write.
const EVENTS_PER_CONNECTION: usize = 15;
/// Room for a dial to every address at once, beside dead connections that are not yet noticed.
const MAX_CONNECTIONS_PER_PEER: u32 = 32;
const MAX_HANDSHAKES: usize = 512;
/// Connections that have made room for others, and are not yet closed.
const MAX_CLOSING: usize = 32;
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a swarm did not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// Something else listens on the port.
    #[error("port {port} is taken, so cannot listen on {address}: stop what uses it or choose another")]
    PortTaken {
        /// The address asked for.
        address: Multiaddr,
        /// Its port.
        port: u16,
    },
    /// The address is not an IP address with a TCP port.
    #[error("cannot listen on {0}: the address must look like /ip4/0.0.0.0/tcp/60000, or end in /ws or /wss")]
    UnsupportedAddress(Multiaddr),
    /// The address is one of secure WebSocket.
    #[error("cannot listen on {0}: secure WebSocket needs a TLS certificate and its key")]
    NoCertificate(Multiaddr),
    /// The operating system refused the address.
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        /// The address asked for.
        address: Multiaddr,
        /// What the operating system said.
        cause: io::Error,
    },
    /// The settings contradict each other.
    #[error("invalid network settings: {0}")]
    Settings(String),
}

/// A swarm that has its ports but does not run yet, so that services can be given its handle.
pub struct Builder {
    config: Config,
    bound: Vec<Listener>,
    net: Net,
    hooks: Hooks,
    commands: mpsc::Receiver<Command>,
    peers: watch::Sender<Peers>,
    #[cfg(feature = "kad")]
    kademlia: Option<crate::StreamProtocol>,
}

impl Builder {
    /// Checks that the ports are free. Until told otherwise, the swarm admits every peer and
    /// forwards every message.
    pub fn new(config: Config) -> Result<Self, StartError> {
        let peer_id = config.key.peer_id();
        let mut bound: Vec<Listener> = Vec::new();
        for address in &config.bind {
            let listener = Listener::claim(address, config.certificate.is_some())?;
            if bound.iter().any(|other| other.socket() == listener.socket()) {
                return Err(StartError::PortTaken { address: address.clone(), port: listener.socket().port() });
            }
            bound.push(listener);
        }
        let addresses = match config.announce.as_slice() {
            [] => listen::reachable(&bound),
            announced => announced.to_vec(),
        };
        let (command_sender, commands) = mpsc::channel(COMMAND_QUEUE);
        let (peers, peers_receiver) = watch::channel(Peers::new());
        let net = Net(Arc::new(Shared {
            peer_id,
            addresses: addresses.into_iter().map(|own| listen::with_peer(own, peer_id)).collect(),
            commands: command_sender,
            wanted: watch::Sender::default(),
            stopping: watch::Sender::new(false),
            peers: peers_receiver,
            own_pressures: Default::default(),
            peers_pressures: Default::default(),
            quiet: Quiet::default(),
            commons: Arc::new(Commons::new(config.limits.clone())),
            protocols: Default::default(),
        }));
        let hooks = Hooks {
            services: Vec::new(),
            admit: Box::new(|_| future::ok(()).boxed()),
            validate: Box::new(|_, _, _| Verdict::Forward.into()),
        };
        Ok(Self {
            config,
            bound,
            net,
            hooks,
            commands,
            peers,
            #[cfg(feature = "kad")]
            kademlia: None,
        })
    }

    /// The handle of the swarm to be.
    pub fn net(&self) -> &Net {
        &self.net
    }

    /// Serves a protocol, and lists it to peers.
    pub fn serve(&mut self, service: Service) {
        self.hooks.services.push(service);
    }

    /// Runs Kademlia under `protocol` with the admitted peers that do so too, and stays connected to
    /// the routing table. Nodes and keys are placed by the SHA-256 of their bytes.
    #[cfg(feature = "kad")]
    pub fn find_neighbours(&mut self, protocol: crate::StreamProtocol) {
        self.kademlia = Some(protocol);
    }

    /// Whether a protocol has been given to [`Self::serve`].
    pub fn serves(&self, protocol: &crate::StreamProtocol) -> bool {
        self.hooks.services.iter().any(|service| service.protocol() == protocol)
    }

    /// Runs `check` on every new connection. The peer counts as connected once it succeeds; an
    /// error, in words for a user, closes the connection.
    pub fn admit<F>(&mut self, check: impl Fn(Link) -> F + Send + 'static)
    where
        F: Future<Output = Result<(), String>> + Send + 'static,
    {
        self.hooks.admit = Box::new(move |link| check(link).boxed());
    }

    /// Shows each new gossip message, with its source and topic, to `validator`.
    ///
    /// It runs on the swarm's task, so it must not block. In return it sees a message before any
    /// service sees a stream that arrived later. It returns a [`Verdict`], or a [`Judgement`] if it needs time.
    pub fn validate<J: Into<Judgement>>(
        &mut self,
        mut validator: impl FnMut(&Link, &str, Bytes) -> J + Send + 'static,
    ) {
        self.hooks.validate = Box::new(move |source, topic, data| validator(source, topic, data).into());
    }

    /// Listens, and spawns the swarm on the current tokio runtime.
    pub fn start(self) -> Result<Net, StartError> {
        let mut swarm = self.swarm()?;
        for listener in &self.bound {
            let address = listener.address();
            swarm.listen_on(address.clone()).map_err(|error| match error {
                TransportError::Other(cause) => StartError::Listen { address, cause },
                TransportError::MultiaddrNotSupported(_) => StartError::UnsupportedAddress(address),
            })?;
        }
        for address in self.config.announce {
            swarm.add_external_address(address);
        }
        tokio::spawn(Driver::new(swarm, &self.net, self.hooks, self.commands, self.peers).run());
        Ok(self.net)
    }

    fn swarm(&self) -> Result<Swarm<Behaviour>, StartError> {
        let key = self.config.key.keypair();
        let connections = FileShare::Peers.at_most(self.config.limits.connections as usize);
        if connections < self.config.limits.connections as usize && !self.bound.is_empty() {
            tracing::warn!("the limit on open files leaves room for only {connections} peers; raise it for more");
        }
        let limits = ConnectionLimits::default()
            .with_max_established_incoming(u32::try_from(connections + MAX_CLOSING).ok())
            .with_max_established_per_peer(Some(MAX_CONNECTIONS_PER_PEER));
        let identify = identify::Config::new("ipfs/0.1.0".to_owned(), key.public())
            .with_agent_version(self.config.agent.clone())
            .with_hide_listen_addrs(!self.config.announce.is_empty())
            .with_cache_size(0);
        let ping = ping::Config::new().with_interval(PING_INTERVAL).with_timeout(PING_TIMEOUT);
        let served = self.hooks.services.iter().map(|service| service.protocol().clone());
        let served = self.net.0.protocols.get_or_init(|| served.collect());
        let metrics = &self.net.0.commons.metrics;
        #[cfg(feature = "kad")]
        let kademlia =
            self.kademlia.clone().map(|protocol| crate::kademlia::Kademlia::new(self.net.peer_id(), protocol));
        #[cfg(not(feature = "kad"))]
        let kademlia = None;
        let behaviour = Behaviour {
            limits: connection_limits::Behaviour::new(limits),
            addresses: AddressLimit::new(connections, self.config.limits.connections_per_address as usize),
            gossip: Gossip::new(&self.config, metrics.clone()).map_err(StartError::Settings)?,
            streams: Streams::new(served.clone()),
            identify: identify::Behaviour::new(identify),
            ping: ping::Behaviour::new(ping),
            kademlia: kademlia.into(),
        };
        let handshakes = FileShare::Lobby.at_most(MAX_HANDSHAKES);
        let transport = transport::build(&key, self.config.certificate.as_ref(), handshakes, metrics.clone())
            .map_err(|error| StartError::Settings(error.to_string()))?;
        let all_addresses = NonZeroU8::new(MAX_ADDRESSES_PER_PEER).unwrap_or(NonZeroU8::MIN);
        let settings = swarm::Config::with_tokio_executor()
            .with_dial_concurrency_factor(all_addresses)
            .with_per_connection_event_buffer_size(EVENTS_PER_CONNECTION);
        Ok(Swarm::new(transport, behaviour, self.net.peer_id(), settings))
    }
}
