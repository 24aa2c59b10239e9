//! The router, with every connection presented to it as a peer of its own.
//!
//! The library shares one queue among a peer's connections and sends subscriptions only on the
//! first. A peer that restarts before its old connection is found dead would hear no topics, lose
//! messages to that connection, and inherit its graft back-offs. Under a fresh alias it does not.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use libp2p::{
    Multiaddr, PeerId,
    core::{ConnectedPoint, Endpoint, transport::PortUse},
    gossipsub::{self, IdentTopic, MessageAcceptance, MessageId, TopicHash, TopicScoreParams},
    swarm::{
        ConnectionClosed, ConnectionDenied, ConnectionId, FromSwarm, NetworkBehaviour, THandler, THandlerOutEvent,
        ToSwarm, behaviour::ConnectionEstablished,
    },
};

use super::{
    Event, Flow, Incoming, Pressure, Publication, PublishError, Verdict,
    cache::CacheLedger,
    direct::DirectPolicy,
    flow::Load,
    meter::{MeteredHandler, Report},
    router::{self, Router},
    wants,
};
use crate::{
    Config,
    limits::{Pace, Quiet},
    metrics::Metrics,
};

type RouterEvent = THandlerOutEvent<Router>;

/// The backlog at which a connection is congested, unless many share [`TOTAL_BUDGET`].
const CONNECTION_BUDGET: usize = 2 << 20;
const TOTAL_BUDGET: usize = 32 << 20;
/// Tags and lengths around a message and its topic, at most.
const FRAMING: usize = 16;
/// How far ahead of their rate new messages may run.
const MESSAGE_BURST: Duration = Duration::from_secs(30);
/// Topics kept for all connections that dialled in. Each is sure of a few, and of those relayed here.
const MAX_INBOUND_TOPICS: usize = 32_768;
const ASSURED_INBOUND_TOPICS: usize = 16;
const TOO_SLOW: &str = "it could not keep up with the relayed messages";

struct Member {
    peer: PeerId,
    alias: PeerId,
    endpoint: ConnectedPoint,
    flow: Arc<Flow>,
    topics: BTreeSet<TopicHash>,
    /// Is sent every message, outside the mesh.
    direct: bool,
    pace: Pace,
    quiet: Quiet,
}

pub(crate) struct Gossip {
    router: Router,
    members: HashMap<ConnectionId, Member>,
    aliases: HashMap<PeerId, ConnectionId>,
    cache: CacheLedger,
    unfit: VecDeque<Event>,
    direct: DirectPolicy,
    max_message_size: usize,
    graylist_threshold: f64,
    /// The router remembers each new message's id for a fixed time, so their rate bounds its memory.
    pace: Pace,
    /// Keys are free to make, so quiet senders together get only a fifth of that without waiting.
    quiet_pace: Pace,
    messages_per_peer: u32,
    metrics: Metrics,
}

impl Gossip {
    pub(crate) fn new(config: &Config, metrics: Metrics) -> Result<Self, String> {
        let (rate, config) = (config.limits.messages_per_second, &config.gossip);
        Ok(Self {
            router: router::build(config)?,
            members: HashMap::new(),
            aliases: HashMap::new(),
            cache: CacheLedger::default(),
            unfit: VecDeque::new(),
            direct: DirectPolicy::new(config),
            max_message_size: config.max_message_size,
            graylist_threshold: config.thresholds.graylist_threshold,
            pace: Pace::new(rate.total, MESSAGE_BURST),
            quiet_pace: Pace::new(rate.total / 5, Duration::from_secs(1)),
            messages_per_peer: rate.per_peer,
            metrics,
        })
    }

    pub(crate) fn subscribe(&mut self, topic: String, scoring: TopicScoreParams) {
        let topic = IdentTopic::new(topic);
        if self.router.subscribe(&topic).is_err() || self.router.set_topic_params(topic.clone(), scoring).is_err() {
            tracing::warn!(%topic, "cannot relay the topic");
        }
    }

    pub(crate) fn unsubscribe(&mut self, topic: String) {
        self.router.unsubscribe(&IdentTopic::new(topic));
    }

    pub(crate) fn flow(&self, connection: ConnectionId) -> Option<Arc<Flow>> {
        Some(self.members.get(&connection)?.flow.clone())
    }

    /// The topics that the peer subscribes to, and those of them on which it is forwarded to.
    pub(crate) fn topics(&self, connection: ConnectionId) -> (Vec<String>, Vec<String>) {
        let Some(member) = self.members.get(&connection) else {
            return Default::default();
        };
        let forwarded = self.router.topics().filter(|topic| self.forwards(member, topic));
        let mut mesh: Vec<_> = forwarded.map(TopicHash::to_string).collect();
        mesh.sort();
        (member.topics.iter().map(TopicHash::to_string).collect(), mesh)
    }

    pub(crate) fn publish(&mut self, topic: TopicHash, data: Vec<u8>) -> Result<(Publication, Pressure), PublishError> {
        let size = data.len();
        if size > self.max_message_size {
            return Err(PublishError::TooLarge);
        }
        let subscribers = self.members.iter().filter(|(_, member)| member.topics.contains(&topic));
        let (recipients, peers): (Vec<_>, HashSet<_>) =
            subscribers.map(|(&connection, member)| (connection, member.peer)).unzip();
        let (peers, duplicate, pressure) = match self.router.publish(topic.clone(), data) {
            Ok(id) => {
                self.remember(id, size);
                let not_before = self.pace.charge(1);
                (peers.len(), false, Pressure { not_before, ..self.charge(&recipients, &topic, size) })
            }
            Err(gossipsub::PublishError::Duplicate) => (peers.len(), true, Pressure::default()),
            // Nobody is subscribed, or every queue is full and about to be reported as slow.
            Err(_) => (0, false, Pressure::default()),
        };
        Ok((Publication { peers, duplicate }, pressure))
    }

    pub(crate) fn judge(&mut self, message: Incoming, verdict: Verdict) {
        let Incoming { connection, topic, data, id, alias } = message;
        // A source that has hung up while its message was checked still has it passed on.
        let source = self.members.get(&connection);
        let is_quiet = source.is_some_and(|source| source.quiet.allows(data.len())) && self.quiet_pace.try_charge(1);
        if let Some(source) = source
            && let Some(end) = source.pace.charge(1).max(self.pace.charge(1).filter(|_| !is_quiet))
        {
            self.metrics.slowed_messages.inc();
            source.flow.hold_until(end);
        }
        let acceptance = match verdict {
            Verdict::Forward => MessageAcceptance::Accept,
            Verdict::Ignore => MessageAcceptance::Ignore,
            Verdict::Reject => MessageAcceptance::Reject,
        };
        self.router.report_message_validation_result(&id, &alias, acceptance);
        if verdict != Verdict::Forward {
            return;
        }
        let source = source.map(|source| source.flow.clone());
        let recipients: Vec<_> = (self.members.iter())
            .filter(|&(&other, member)| other != connection && self.forwards(member, &topic))
            .map(|(&other, _)| other)
            .collect();
        self.remember(id, data.len());
        let pressure = self.charge(&recipients, &topic, data.len());
        if let Some(source) = source.filter(|_| !is_quiet && !pressure.congested.is_empty()) {
            source.pause(async move { pressure.ease().await });
        }
    }

    /// Reports connections that have stalled or whose score is beyond saving.
    pub(crate) fn inspect(&mut self) {
        for (&connection, member) in &self.members {
            let score = self.router.peer_score(&member.alias).unwrap_or(0.0);
            if score < self.graylist_threshold {
                self.unfit.push_back(Event::Unfit(connection, "it broke the rules of the relay"));
            } else if member.flow.is_stalled() {
                self.unfit.push_back(Event::Unfit(connection, "it stopped reading the relay stream"));
            }
        }
    }

    /// Stops routing to a connection, without waiting for it to finish closing.
    pub(crate) fn remove(&mut self, connection: ConnectionId) {
        let Some(member) = self.members.remove(&connection) else {
            return;
        };
        self.aliases.remove(&member.alias);
        member.flow.end();
        if member.endpoint.is_dialer() {
            self.direct.left_dialled(member.peer);
        }
        self.router.remove_explicit_peer(&member.alias);
        self.router.on_swarm_event(FromSwarm::ConnectionClosed(ConnectionClosed {
            peer_id: member.alias,
            connection_id: connection,
            endpoint: &member.endpoint,
            cause: None,
            remaining_established: 0,
        }));
    }

    fn add(
        &mut self,
        connection: ConnectionId,
        peer: PeerId,
        endpoint: ConnectedPoint,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        let alias = PeerId::random();
        let handler = match &endpoint {
            ConnectedPoint::Listener { local_addr, send_back_addr } => {
                (self.router).handle_established_inbound_connection(connection, alias, local_addr, send_back_addr)
            }
            ConnectedPoint::Dialer { address, role_override, port_use } => (self.router)
                .handle_established_outbound_connection(connection, alias, address, *role_override, *port_use),
        }?;
        let direct_peers = self.members.values().filter(|member| member.direct).count();
        let direct = self.direct.is_direct(peer, endpoint.is_dialer(), self.members.len(), direct_peers);
        if direct {
            self.router.add_explicit_peer(&alias);
        }
        self.router.on_swarm_event(FromSwarm::ConnectionEstablished(ConnectionEstablished {
            peer_id: alias,
            connection_id: connection,
            endpoint: &endpoint,
            failed_addresses: &[],
            other_established: 0,
        }));
        let flow = Arc::new(Flow::default());
        let topics = BTreeSet::new();
        let pace = Pace::new(self.messages_per_peer, MESSAGE_BURST);
        let member =
            Member { peer, alias, endpoint, flow: flow.clone(), topics, direct, pace, quiet: Quiet::default() };
        self.members.insert(connection, member);
        self.aliases.insert(alias, connection);
        Ok(MeteredHandler::new(handler, flow))
    }

    /// For a peer that has many other neighbours, and so no need to be sent everything.
    #[cfg(feature = "kad")]
    pub(crate) fn leave_to_mesh(&mut self, connection: ConnectionId) {
        if let Some(member) = self.members.get_mut(&connection).filter(|member| member.direct) {
            member.direct = false;
            self.router.remove_explicit_peer(&member.alias);
        }
    }

    fn forwards(&self, member: &Member, topic: &TopicHash) -> bool {
        member.topics.contains(topic)
            && (member.direct || self.router.mesh_peers(topic).any(|alias| *alias == member.alias))
    }

    /// Counts a message against the flows of its recipients.
    fn charge(&mut self, recipients: &[ConnectionId], topic: &TopicHash, size: usize) -> Pressure {
        let bytes = size + topic.as_str().len() + FRAMING;
        let budget = self.budget(recipients.len());
        let mut pressure = Pressure { recipients: recipients.len(), ..Pressure::default() };
        for &connection in recipients {
            let flow = &self.members[&connection].flow;
            match flow.queue(bytes as u64, budget) {
                Load::Light => {}
                Load::Congested => pressure.congested.push(flow.clone()),
                Load::Hopeless => self.unfit.push_back(Event::Unfit(connection, TOO_SLOW)),
            }
        }
        pressure
    }

    fn budget(&self, sharers: usize) -> u64 {
        (TOTAL_BUDGET / sharers.max(1)).min(CONNECTION_BUDGET).max(2 * self.max_message_size) as u64
    }

    /// Takes out of a peer's frame what the router would spend memory on without saying so.
    fn screen(&self, member: &Member, event: &mut RouterEvent) {
        let RouterEvent::Message { rpc, .. } = event else {
            return;
        };
        rpc.messages.retain(|message| self.router.topics().any(|topic| *topic == message.topic));
        if member.endpoint.is_listener() && !rpc.subscriptions.is_empty() {
            let inbound = self.members.values().filter(|other| other.endpoint.is_listener());
            let common = MAX_INBOUND_TOPICS.saturating_sub(inbound.map(|other| other.topics.len()).sum());
            let mut room = 0..common.max(ASSURED_INBOUND_TOPICS.saturating_sub(member.topics.len()));
            let relayed: HashSet<_> = self.router.topics().collect();
            rpc.subscriptions.retain(|change| {
                let topic = &change.topic_hash;
                member.topics.contains(topic) || relayed.contains(topic) || room.next().is_some()
            });
        }
        rpc.control_msgs.retain(|control| {
            let bytes = wants::answer_size(control, &self.cache);
            let allowed = bytes == 0 || member.flow.queue_if_room(bytes, self.budget(self.members.len()));
            self.metrics.refused_retransmissions.inc_by((!allowed).into());
            allowed
        });
    }

    fn remember(&mut self, id: MessageId, size: usize) {
        self.cache.record(id, size);
        while let Some(old) = self.cache.pop_excess() {
            // Ignoring a message after the fact evicts it, and counts against nobody.
            let (nobody, ignore) = (PeerId::random(), MessageAcceptance::Ignore);
            self.router.report_message_validation_result(&old, &nobody, ignore);
        }
    }

    fn member(&mut self, alias: PeerId) -> Option<&mut Member> {
        self.members.get_mut(self.aliases.get(&alias)?)
    }

    fn translate(&mut self, event: gossipsub::Event) -> Option<Event> {
        match event {
            gossipsub::Event::Message { propagation_source, message_id, message } => Some(Event::Message(Incoming {
                connection: *self.aliases.get(&propagation_source)?,
                topic: message.topic,
                data: message.data.into(),
                id: message_id,
                alias: propagation_source,
            })),
            gossipsub::Event::Subscribed { peer_id, topic, .. } => {
                self.member(peer_id)?.topics.insert(topic).then_some(Event::Changed)
            }
            gossipsub::Event::Unsubscribed { peer_id, topic } => {
                self.member(peer_id)?.topics.remove(&topic).then_some(Event::Changed)
            }
            gossipsub::Event::SlowPeer { peer_id, .. } => Some(Event::Unfit(*self.aliases.get(&peer_id)?, TOO_SLOW)),
            gossipsub::Event::GossipsubNotSupported { .. } => None,
        }
    }
}

impl NetworkBehaviour for Gossip {
    type ConnectionHandler = MeteredHandler<THandler<Router>>;
    type ToSwarm = Event;

    fn handle_established_inbound_connection(
        &mut self,
        connection: ConnectionId,
        peer: PeerId,
        local: &Multiaddr,
        remote: &Multiaddr,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        let endpoint = ConnectedPoint::Listener { local_addr: local.clone(), send_back_addr: remote.clone() };
        self.add(connection, peer, endpoint)
    }

    fn handle_established_outbound_connection(
        &mut self,
        connection: ConnectionId,
        peer: PeerId,
        address: &Multiaddr,
        role_override: Endpoint,
        port_use: PortUse,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        let endpoint = ConnectedPoint::Dialer { address: address.clone(), role_override, port_use };
        self.add(connection, peer, endpoint)
    }

    fn on_swarm_event(&mut self, event: FromSwarm) {
        if let FromSwarm::ConnectionClosed(closed) = event {
            self.remove(closed.connection_id);
        }
    }

    fn on_connection_handler_event(&mut self, _: PeerId, connection: ConnectionId, report: THandlerOutEvent<Self>) {
        let Some(member) = self.members.get(&connection) else {
            return;
        };
        match report {
            Report::Router(mut event) => {
                self.screen(member, &mut event);
                self.router.on_connection_handler_event(member.alias, connection, event);
            }
            Report::Broken => self.unfit.push_back(Event::Unfit(connection, "the relay stream broke")),
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<ToSwarm<Event, Infallible>> {
        let mut next = self.unfit.pop_front();
        loop {
            if let Some(event) = next {
                return Poll::Ready(ToSwarm::GenerateEvent(event));
            }
            next = match ready!(self.router.poll(cx)) {
                ToSwarm::GenerateEvent(event) => self.translate(event),
                // The router tells handlers only of joining and leaving the mesh.
                ToSwarm::NotifyHandler { .. } => Some(Event::Changed),
                _ => None,
            };
        }
    }
}
