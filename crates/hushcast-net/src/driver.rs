//! The task that owns the swarm.

use std::{collections::HashMap, future::poll_fn, pin::pin, sync::Arc, task::Poll, time::Duration};

use bytes::Bytes;
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, join_all},
    stream::FuturesUnordered,
};
use libp2p::{
    Multiaddr, PeerId, Swarm, connection_limits,
    gossipsub::{TopicHash, TopicScoreParams},
    identify, ping,
    swarm::{ConnectionId, DialError, ListenError, NetworkBehaviour, SwarmEvent},
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, MissedTickBehavior, interval, sleep_until, timeout},
};

use crate::{
    Identity, Judgement, Link, Net, Peers, Publication, PublishError, Service, Verdict,
    addresses::AddressLimit,
    gossip::{self, Deferred, Gossip, Pressure},
    limits::Allowance,
    metrics::Metrics,
    peers::{PeerTable, WantedPeers, describe, dial_options},
    streams::{Inbound, Streams},
};

const INSPECTION_INTERVAL: Duration = Duration::from_secs(1);
const SETTLE_TIMEOUT: Duration = Duration::from_secs(1);
const HANG_UP_TIMEOUT: Duration = Duration::from_millis(200);
/// Events taken in before anything else is looked at. A run of changes to the peers is then announced as one.
const COALESCED_EVENTS: usize = 64;
/// Every announcement costs its readers time for each peer. So beyond a few peers, each one adds
/// this much to the pause between two, lest a crowd that arrives cost the square of its size.
const ANNOUNCEMENT_PAUSE: Duration = Duration::from_micros(250);
const FEW_PEERS: usize = 32;
/// After this many, the tasks of new connections get their turn to close those that they displace.
const ACCEPTED_AT_ONCE: usize = 16;

/// The order matters. Only the first two deny connections, before the others have noted them; and
/// gossip that arrived before a stream is handled before it.
#[derive(NetworkBehaviour)]
pub(crate) struct Behaviour {
    pub limits: connection_limits::Behaviour,
    pub addresses: AddressLimit,
    pub gossip: Gossip,
    pub streams: Streams,
    pub identify: identify::Behaviour,
    pub ping: ping::Behaviour,
    pub kademlia: Kademlia,
}

#[cfg(feature = "kad")]
type Kademlia = crate::kademlia::Optional;
#[cfg(not(feature = "kad"))]
type Kademlia = libp2p::swarm::behaviour::toggle::Toggle<libp2p::swarm::dummy::Behaviour>;

pub(crate) enum Command {
    Publish {
        topic: String,
        data: Vec<u8>,
        reply: oneshot::Sender<Result<(Publication, Pressure), PublishError>>,
    },
    Dial {
        peer: PeerId,
        addresses: Vec<Multiaddr>,
        reply: DialReply,
    },
    Subscribe(String, Box<TopicScoreParams>),
    Unsubscribe(String),
    Close(ConnectionId),
    #[cfg(feature = "kad")]
    LookUp(Vec<u8>),
}

type DialReply = oneshot::Sender<Result<(), String>>;
type Admit = dyn Fn(Link) -> BoxFuture<'static, Result<(), String>> + Send;
type Validate = dyn FnMut(&Link, &str, Bytes) -> Judgement + Send;

/// What the swarm's user has plugged in.
pub(crate) struct Hooks {
    pub services: Vec<Service>,
    pub admit: Box<Admit>,
    pub validate: Box<Validate>,
}

pub(crate) struct Driver {
    swarm: Swarm<Behaviour>,
    net: Net,
    hooks: Hooks,
    commands: mpsc::Receiver<Command>,
    wanted: watch::Receiver<WantedPeers>,
    table: PeerTable,
    /// Dials to peers that are not wanted, and who waits for each.
    single_dials: HashMap<ConnectionId, DialReply>,
    admissions: FuturesUnordered<BoxFuture<'static, (Link, Result<(), String>)>>,
    deferred: Deferred,
    sessions: u64,
    accepted: usize,
    peers_changed: bool,
    next_announcement: Option<Instant>,
    /// Last, because its closing tells `Net::shutdown` that the swarm's ports are free.
    peers: watch::Sender<Peers>,
}

impl Driver {
    pub(crate) fn new(
        swarm: Swarm<Behaviour>,
        net: &Net,
        hooks: Hooks,
        commands: mpsc::Receiver<Command>,
        peers: watch::Sender<Peers>,
    ) -> Self {
        let mut driver = Self {
            swarm,
            net: net.clone(),
            hooks,
            commands,
            wanted: net.0.wanted.subscribe(),
            table: PeerTable::default(),
            single_dials: HashMap::new(),
            admissions: FuturesUnordered::new(),
            deferred: Deferred::default(),
            sessions: 0,
            accepted: 0,
            peers_changed: false,
            next_announcement: None,
            peers,
        };
        driver.update_wanted();
        driver.announce_peers();
        driver
    }

    pub(crate) async fn run(mut self) {
        let mut stopping = self.net.0.stopping.subscribe();
        let mut stop = pin!(stopping.wait_for(|&stop| stop).map(drop));
        let mut inspection = interval(INSPECTION_INTERVAL);
        inspection.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            if self.accepted >= ACCEPTED_AT_ONCE {
                self.accepted = 0;
                tokio::task::yield_now().await;
            }
            let next_dial = self.table.next_dial();
            tokio::select! {
                event = self.swarm.select_next_some() => {
                    self.handle_event(event);
                    self.take_ready_events().await;
                }
                Some(command) = self.commands.recv() => self.handle_command(command),
                Some((link, outcome)) = self.admissions.next() => self.handle_admission(&link, outcome),
                (message, verdict) = poll_fn(|cx| self.deferred.poll_next(cx)), if !self.deferred.is_empty() => {
                    self.gossip().judge(message, verdict);
                }
                Ok(()) = self.wanted.changed() => self.update_wanted(),
                () = reached(next_dial) => self.dial(),
                () = reached(self.next_announcement) => self.next_announcement = None,
                _ = inspection.tick() => self.inspect(),
                () = &mut stop => break,
            }
            if self.peers_changed && self.next_announcement.is_none() {
                self.announce_peers();
            }
        }
        self.wind_down().await;
    }

    async fn wind_down(mut self) {
        self.commands.close();
        let links: Vec<_> = self.table.links().cloned().collect();
        let mut settled = pin!(timeout(SETTLE_TIMEOUT, join_all(links.iter().map(Link::settle))));
        loop {
            tokio::select! {
                event = self.swarm.select_next_some() => self.handle_event(event),
                _ = &mut settled => break,
            }
        }
        for connection in self.table.links().map(Link::connection).collect::<Vec<_>>() {
            self.close(connection, None);
        }
        self.peers.send_replace(Peers::new());
        let hung_up = async {
            while self.swarm.connected_peers().next().is_some() {
                self.swarm.next().await;
            }
        };
        let _ = timeout(HANG_UP_TIMEOUT, hung_up).await;
    }

    fn handle_command(&mut self, command: Command) {
        match command {
            Command::Publish { topic, data, reply } => {
                let _ = reply.send(self.gossip().publish(TopicHash::from_raw(topic), data));
            }
            Command::Dial { peer, addresses, reply } => {
                let dial = dial_options(peer, addresses);
                let connection = dial.connection_id();
                self.single_dials.insert(connection, reply);
                if let Err(error) = self.swarm.dial(dial) {
                    self.end_single_dial(connection, Err(&error));
                }
            }
            Command::Subscribe(topic, scoring) => self.gossip().subscribe(topic, *scoring),
            Command::Unsubscribe(topic) => self.gossip().unsubscribe(topic),
            Command::Close(connection) => self.close(connection, None),
            #[cfg(feature = "kad")]
            Command::LookUp(key) => {
                if let Some(kademlia) = self.swarm.behaviour_mut().kademlia.as_mut() {
                    kademlia.look_up(key);
                }
            }
        }
    }

    fn handle_event(&mut self, event: SwarmEvent<BehaviourEvent>) {
        match event {
            SwarmEvent::Behaviour(event) => self.handle_behaviour_event(event),
            SwarmEvent::IncomingConnection { .. } => self.accepted += 1,
            SwarmEvent::ConnectionEstablished { peer_id, connection_id, endpoint, .. } => {
                self.end_single_dial(connection_id, Ok(()));
                self.open(peer_id, connection_id, endpoint.is_dialer());
            }
            SwarmEvent::ConnectionClosed { peer_id, connection_id, cause, .. } => {
                tracing::debug!(peer = %peer_id, ?cause, "disconnected");
                self.table.closed(connection_id, None);
                self.peers_changed = true;
            }
            SwarmEvent::OutgoingConnectionError { peer_id: Some(peer), connection_id, error } => {
                self.end_single_dial(connection_id, Err(&error));
                self.table.dial_failed(peer, &error);
                self.peers_changed = true;
            }
            SwarmEvent::IncomingConnectionError { error: ListenError::Denied { cause }, send_back_addr, .. } => {
                tracing::debug!(from = %send_back_addr, ?cause, "refused a connection");
                self.metrics().refused_connections.inc();
            }
            SwarmEvent::ListenerError { error, .. } => {
                tracing::warn!(%error, "cannot accept a connection")
            }
            _ => {}
        }
    }

    fn handle_behaviour_event(&mut self, event: BehaviourEvent) {
        match event {
            BehaviourEvent::Gossip(gossip::Event::Message(message)) => {
                let judgement = self.table.link(message.connection).map_or(Verdict::Ignore.into(), |link| {
                    (self.hooks.validate)(link, message.topic.as_str(), message.data.clone())
                });
                match judgement {
                    Judgement::Now(verdict) => self.gossip().judge(message, verdict),
                    Judgement::Later(verdict) => {
                        let source = self.gossip().flow(message.connection);
                        self.deferred.push(message, verdict, source.as_deref());
                    }
                }
            }
            BehaviourEvent::Gossip(gossip::Event::Changed) => self.peers_changed = true,
            BehaviourEvent::Gossip(gossip::Event::Unfit(connection, reason)) => {
                self.metrics().unfit_connections.inc_by(self.table.link(connection).is_some().into());
                self.close(connection, Some(reason));
            }
            BehaviourEvent::Streams(Inbound { connection, protocol, stream }) => {
                let service = self.hooks.services.iter().find(|it| *it.protocol() == protocol);
                if let Some((service, link)) = service.zip(self.table.link(connection)) {
                    service.accept(link, stream);
                }
            }
            BehaviourEvent::Identify(identify::Event::Received { connection_id, info, .. }) => {
                #[cfg(feature = "kad")]
                if self.swarm.behaviour().kademlia.as_ref().is_some_and(|it| it.is_among(&info.protocols)) {
                    self.gossip().leave_to_mesh(connection_id);
                }
                let identity =
                    Identity { agent: info.agent_version, protocols: info.protocols, addresses: info.listen_addrs };
                self.table.identified(connection_id, identity);
                self.peers_changed = true;
            }
            BehaviourEvent::Ping(ping::Event { connection, result: Err(failure), .. })
                if !matches!(failure, ping::Failure::Unsupported) =>
            {
                self.close(connection, Some("it stopped answering"));
            }
            _ => {}
        }
    }

    fn open(&mut self, peer: PeerId, connection: ConnectionId, dialled: bool) {
        let Behaviour { streams, gossip, .. } = self.swarm.behaviour_mut();
        let Some((opener, flow)) = streams.take_opener(connection).zip(gossip.flow(connection)) else {
            return;
        };
        tracing::debug!(%peer, "connected");
        self.sessions += 1;
        let commands = self.net.0.commands.clone();
        self.metrics().connections.inc();
        let allowance = match self.table.links().find(|link| link.peer() == peer) {
            Some(earlier) => earlier.allowance().clone(),
            None => Arc::new(Allowance::new(self.net.0.commons.clone())),
        };
        let link = Link::new(peer, connection, self.sessions, opener, commands, flow, allowance);
        self.table.opened(link.clone(), dialled);
        if let Some(redundant) = self.table.redundant(self.net.peer_id(), peer) {
            self.close(redundant, None);
        }
        let admission = (self.hooks.admit)(link.clone());
        self.admissions.push(admission.map(|outcome| (link, outcome)).boxed());
    }

    fn handle_admission(&mut self, link: &Link, outcome: Result<(), String>) {
        match outcome {
            Ok(()) => self.table.admitted(link.connection()),
            Err(reason) => link.refuse(reason),
        }
        self.peers_changed = true;
    }

    fn close(&mut self, connection: ConnectionId, reason: Option<&str>) {
        if let Some(link) = self.table.link(connection) {
            tracing::debug!(peer = %link.peer(), reason = link.refusal().or(reason), "hanging up");
        }
        self.swarm.close_connection(connection);
        self.gossip().remove(connection);
        self.table.closed(connection, reason);
        self.peers_changed = true;
    }

    fn update_wanted(&mut self) {
        let dropped = self.table.want(&self.wanted.borrow_and_update());
        for connection in dropped {
            self.close(connection, None);
        }
        self.dial();
    }

    fn dial(&mut self) {
        for (peer, dial) in self.table.take_due_dials() {
            if let Err(error) = self.swarm.dial(dial) {
                self.table.dial_failed(peer, &error);
            }
        }
        self.peers_changed = true;
    }

    fn end_single_dial(&mut self, connection: ConnectionId, outcome: Result<(), &DialError>) {
        if let Some(reply) = self.single_dials.remove(&connection) {
            let _ = reply.send(outcome.map_err(describe));
        }
    }

    fn inspect(&mut self) {
        self.gossip().inspect();
        self.table.refuse_overdue_handshakes();
        // The router does not report every change to a mesh.
        self.peers_changed = true;
    }

    async fn take_ready_events(&mut self) {
        for _ in 0..COALESCED_EVENTS {
            let Poll::Ready(event) = futures::poll!(self.swarm.select_next_some()) else { break };
            self.handle_event(event);
        }
    }

    fn announce_peers(&mut self) {
        self.peers_changed = false;
        let snapshot = self.table.snapshot(&self.swarm.behaviour().gossip);
        #[cfg(feature = "kad")]
        for spare in self.swarm.behaviour_mut().kademlia.as_mut().map_or_else(Vec::new, |it| it.follow(&snapshot)) {
            self.close(spare, None);
        }
        let crowd = snapshot.len().checked_sub(FEW_PEERS);
        self.next_announcement = crowd.map(|crowd| Instant::now() + ANNOUNCEMENT_PAUSE * crowd as u32);
        if *self.peers.borrow() != snapshot {
            self.peers.send_replace(snapshot);
        }
    }

    fn metrics(&self) -> &Metrics {
        &self.net.0.commons.metrics
    }

    fn gossip(&mut self) -> &mut Gossip {
        &mut self.swarm.behaviour_mut().gossip
    }
}

async fn reached(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}
