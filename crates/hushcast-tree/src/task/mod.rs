//! A [`Forest`] on a swarm.

mod session;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::num::NonZeroU32;
use std::time::Duration;

use hushcast_net::{Builder, Net, PeerId, PeerState, Peers, Service, StreamProtocol};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use self::session::{Outlet, Report, Reported, Sessions};
use crate::{Cache, DEFAULT_RATE, Event, Forest, InMemory, Output, Packet, Place, Role, Status, StreamKey, TreeStatus};

/// What routers serve.
pub const PROTOCOL: StreamProtocol = StreamProtocol::new("/hushcast/tree/1");
const KADEMLIA: StreamProtocol = StreamProtocol::new("/hushcast/kad/1");
const QUEUE: usize = 256;
/// How often a stream for which there was no room is tried again.
const RETRY: Duration = Duration::from_secs(1);
/// How long a leaf waits for a stream's best way to connect, before it asks another router.
const CONNECTING: Duration = Duration::from_secs(3);

/// How a node takes part in trees.
pub struct Config {
    /// Whether it carries others' streams. A router also runs Kademlia, and so dials strangers.
    pub role: Role,
    /// The packets a second that it sends at most.
    pub rate: NonZeroU32,
    /// Where it keeps packets.
    pub cache: Box<dyn Cache + Send>,
}

impl Default for Config {
    fn default() -> Self {
        Self { role: Role::Leaf, rate: DEFAULT_RATE, cache: Box::new(InMemory::default()) }
    }
}

enum Command {
    Follow(BTreeSet<StreamKey>),
    Ways(BTreeMap<StreamKey, Vec<PeerId>>),
    Replay(StreamKey),
    Post(Vec<Packet>),
    Restart(mpsc::Sender<Event>),
    Status(oneshot::Sender<Status<PeerId>>),
}

/// A handle to a node's trees. They stop with the swarm, or when the last clone is dropped.
///
/// A leaf opens no stream to any peer until it follows something.
#[derive(Clone)]
pub struct Trees {
    commands: mpsc::Sender<Command>,
    net: Net,
}

impl Trees {
    /// Adds trees to a swarm, and spawns their task on the current tokio runtime.
    pub fn install(builder: &mut Builder, Config { role, rate, cache }: Config) -> Self {
        let (reports, reported) = mpsc::channel(QUEUE);
        let sessions = Sessions { role, reports };
        if role == Role::Router {
            builder.find_neighbours(KADEMLIA);
            let sessions = sessions.clone();
            builder.serve(Service::streams(PROTOCOL, move |link, stream| {
                let sessions = sessions.clone();
                async move { sessions.run(&link, stream).await }
            }));
        }
        let net = builder.net().clone();
        let task = Task {
            forest: Forest::new(Duration::ZERO, place_of(net.peer_id()), role, rate, cache, rand::random()),
            started: Instant::now(),
            net: net.clone(),
            sessions,
            opened: HashMap::new(),
            neighbours: HashMap::new(),
            followed: BTreeSet::new(),
            ways: BTreeMap::new(),
            deferred: BTreeMap::new(),
            refused: BTreeSet::new(),
            events: None,
        };
        let (commands, queue) = mpsc::channel(QUEUE);
        tokio::spawn(task.run(queue, reported));
        Self { commands, net }
    }

    async fn command(&self, command: Command) {
        let _stopped = self.commands.send(command).await;
    }

    /// Stops following everything, and returns the news of what is followed from now on. A reader
    /// that falls behind holds posters up for a moment, and then misses packets.
    pub async fn events(&self) -> mpsc::Receiver<Event> {
        let (sender, events) = mpsc::channel(QUEUE);
        self.command(Command::Restart(sender)).await;
        events
    }

    /// Follows these streams, and no others.
    pub async fn follow(&self, keys: BTreeSet<StreamKey>) {
        self.command(Command::Follow(keys)).await;
    }

    /// Names the peers through which a leaf reaches each stream. See [`Forest::set_ways`].
    pub async fn set_ways(&self, ways: BTreeMap<StreamKey, Vec<PeerId>>) {
        self.command(Command::Ways(ways)).await;
    }

    /// Reports the recent packets of a stream that is followed again, and then that it is current.
    pub async fn replay(&self, key: StreamKey) {
        self.command(Command::Replay(key)).await;
    }

    /// Sends packets of streams that are followed. See [`Event::Current`] and [`Event::Passed`] for when.
    pub async fn post(&self, packets: Vec<Packet>) {
        self.command(Command::Post(packets)).await;
    }

    /// Whether some connected peer is a router.
    pub fn knows_a_router(&self) -> bool {
        self.net.peers().borrow().values().any(is_router)
    }

    /// The node's place in each tree, unless it has stopped.
    pub async fn status(&self) -> Option<Status<PeerId>> {
        let (reply, status) = oneshot::channel();
        self.command(Command::Status(reply)).await;
        status.await.ok()
    }
}

fn place_of(peer: PeerId) -> Place {
    Place::of(&peer.to_bytes())
}

fn is_router(state: &PeerState) -> bool {
    state.link.is_some() && state.identity.protocols.contains(&PROTOCOL)
}

struct Neighbour {
    peer: PeerId,
    session: u64,
    outlet: Outlet,
}

struct Task {
    forest: Forest<Box<dyn Cache + Send>>,
    started: Instant,
    net: Net,
    sessions: Sessions,
    /// The task that keeps a session open to each peer for which that falls to this node.
    opened: HashMap<PeerId, tokio::task::JoinHandle<()>>,
    neighbours: HashMap<Place, Neighbour>,
    followed: BTreeSet<StreamKey>,
    ways: BTreeMap<StreamKey, Vec<PeerId>>,
    /// Those of `followed` that wait for their best way, and until when.
    deferred: BTreeMap<StreamKey, Duration>,
    /// Those of `followed` for which there was no room.
    refused: BTreeSet<StreamKey>,
    events: Option<mpsc::Sender<Event>>,
}

impl Task {
    async fn run(mut self, mut commands: mpsc::Receiver<Command>, mut reports: mpsc::Receiver<Reported>) {
        let mut peers = self.net.peers();
        let mut retry_at = Instant::now();
        loop {
            let blocked = self.flush();
            let timeout = self.deferred.values().copied().chain(self.forest.poll_timeout()).min();
            let timeout = timeout.map(|time| self.started + time);
            let active = self.sessions.role == Role::Router || !self.followed.is_empty();
            tokio::select! {
                command = commands.recv() => match command {
                    Some(command) => self.handle_command(command),
                    None => return,
                },
                Some(report) = reports.recv() => {
                    self.handle_report(report);
                    std::iter::from_fn(|| reports.try_recv().ok()).take(QUEUE / 8).for_each(|it| self.handle_report(it));
                }
                changed = peers.changed(), if active => match changed {
                    Ok(()) => {
                        self.open_sessions(&peers.borrow_and_update());
                        self.offer_ways();
                    }
                    Err(_) => return,
                },
                () = sleep_until(timeout.unwrap_or(self.started)), if timeout.is_some() => {}
                () = sleep_until(retry_at), if !self.refused.is_empty() => {
                    retry_at = Instant::now() + RETRY;
                    self.refused.retain(|&key| self.forest.follow(self.started.elapsed(), key).is_err());
                }
                Some(_) = futures::future::OptionFuture::from(blocked.map(mpsc::Sender::reserve_owned)) => {}
            }
        }
    }

    /// Does all that is due. Returns the reader if it has no room for more.
    fn flush(&mut self) -> Option<mpsc::Sender<Event>> {
        self.follow_deferred();
        self.forest.handle_timeout(self.started.elapsed());
        while let Some(Ok(room)) = self.events.as_ref().map(mpsc::Sender::try_reserve)
            && let Some(event) = self.forest.poll_event()
        {
            room.send(event);
        }
        while let Some(output) = self.forest.poll_output() {
            match output {
                Output::LookUp(key) => self.net.look_up(key.0.into()),
                Output::Send(to, message) => {
                    if self.neighbours.get(&to).is_some_and(|neighbour| !neighbour.outlet.send(&message)) {
                        self.lose(to);
                    }
                }
            }
        }
        self.events.clone().filter(|events| events.capacity() == 0 && !events.is_closed())
    }

    fn lose(&mut self, place: Place) {
        self.neighbours.remove(&place);
        self.forest.handle_lost(self.started.elapsed(), place);
    }

    /// A leaf opens its sessions, and of two routers the one with the lesser id.
    fn open_sessions(&mut self, peers: &Peers) {
        for (peer, task) in Vec::from_iter(self.opened.extract_if(|peer, _| !peers.get(peer).is_some_and(is_router))) {
            task.abort();
            self.lose(place_of(peer));
        }
        for (&peer, _) in peers.iter().filter(|(_, state)| is_router(state)) {
            if self.sessions.role == Role::Leaf || self.net.peer_id() < peer {
                self.opened
                    .entry(peer)
                    .or_insert_with(|| tokio::spawn(self.sessions.clone().keep_open(self.net.clone(), peer)));
            }
        }
    }

    fn handle_report(&mut self, (peer, session, report): Reported) {
        let (now, place) = (self.started.elapsed(), place_of(peer));
        match report {
            Report::Opened(role, outlet) => {
                self.neighbours.insert(place, Neighbour { peer, session, outlet });
                self.forest.handle_neighbour(now, place, role);
            }
            _ if self.neighbours.get(&place).is_none_or(|neighbour| neighbour.session != session) => {}
            Report::Message(message) => self.forest.handle_message(now, place, message),
            Report::Malformed => self.forest.counters().malformed += 1,
            Report::Oversized => self.forest.counters().oversized += 1,
            Report::Closed => self.lose(place),
        }
    }

    fn handle_command(&mut self, command: Command) {
        match command {
            Command::Follow(keys) => self.follow(keys),
            Command::Ways(ways) => {
                self.ways = ways;
                self.offer_ways();
            }
            Command::Replay(key) if !self.followed.contains(&key) || self.deferred.contains_key(&key) => {}
            Command::Replay(key) => _ = self.forest.follow(self.started.elapsed(), key),
            Command::Post(packets) => {
                packets.iter().for_each(|packet| self.forest.post(self.started.elapsed(), packet))
            }
            Command::Restart(events) => {
                self.follow(BTreeSet::new());
                self.events = Some(events);
            }
            Command::Status(reply) => _ = reply.send(self.status()),
        }
    }

    /// A peer that is no longer dialled, or has turned out to be no router, is not worth waiting for.
    fn offer_ways(&mut self) {
        let peers = self.net.peers();
        let peers = peers.borrow();
        let may_open = |state: &PeerState| is_router(state) || state.link.is_none();
        let places = |ways: &[PeerId]| {
            let ways = ways.iter().filter(|&way| peers.get(way).map_or(peers.is_empty(), may_open));
            Vec::from_iter(ways.copied().map(place_of))
        };
        self.forest
            .set_ways(self.started.elapsed(), self.ways.iter().map(|(&key, ways)| (key, places(ways))).collect());
    }

    fn follow(&mut self, keys: BTreeSet<StreamKey>) {
        let now = self.started.elapsed();
        self.followed.difference(&keys).for_each(|&key| self.forest.unfollow(now, key));
        self.refused.retain(|key| keys.contains(key));
        self.deferred.retain(|key, _| keys.contains(key));
        self.deferred.extend(keys.difference(&self.followed).map(|&key| (key, now + CONNECTING)));
        self.followed = keys;
        self.follow_deferred();
    }

    /// The first router to connect may be of another network, and would call an empty tree current.
    fn follow_deferred(&mut self) {
        let now = self.started.elapsed();
        for (key, until) in std::mem::take(&mut self.deferred) {
            if now < until && self.awaits_a_way(key) {
                self.deferred.insert(key, until);
            } else if self.forest.follow(now, key).is_err() {
                self.refused.insert(key);
            }
        }
    }

    fn awaits_a_way(&self, key: StreamKey) -> bool {
        let Some(ways) = self.ways.get(&key).filter(|_| self.sessions.role == Role::Leaf) else { return false };
        let peers = self.net.peers();
        let peers = peers.borrow();
        let is_coming = |state: &PeerState| is_router(state) || state.link.is_none() && state.last_error.is_none();
        // A swarm that has just started lists no peer yet.
        let best = ways.iter().find(|&way| peers.get(way).map_or(peers.is_empty(), is_coming));
        best.is_some_and(|&way| !self.neighbours.contains_key(&place_of(way)))
    }

    fn status(&self) -> Status<PeerId> {
        let Status { routers, counters, trees } = self.forest.status();
        let trees =
            trees.into_iter().map(|TreeStatus { key, standing, parent, depth, dependants, cached, newest, own }| {
                let parent = parent.and_then(|place| self.neighbours.get(&place)).map(|neighbour| neighbour.peer);
                TreeStatus { key, standing, parent, depth, dependants, cached, newest, own }
            });
        Status { routers, counters, trees: trees.collect() }
    }
}
