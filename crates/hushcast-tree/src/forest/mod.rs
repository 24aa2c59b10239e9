//! The protocol, without sockets or clocks.

mod neighbours;
mod propagate;
mod recent;
mod slots;
mod subscribe;
mod tree;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::num::NonZeroU32;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use self::neighbours::Neighbours;
use self::slots::Shares;
use self::tree::{Requester, Tree};
use crate::sender::StreamSender;
use crate::{Cache, Counters, Distance, Message, Packet, Place, Rejection, STREAMS, Status, StreamKey, TreeStatus};

/// How many nodes a search visits beyond the nearest.
const SEARCH_HOPS: usize = 3;
/// A node that has just started is the root of everything, until it has met its neighbours.
const INTRODUCTIONS: Duration = Duration::from_secs(1);
/// Those who depended on it before a restart dial again within this long.
const REJOINING: Duration = Duration::from_secs(4);

/// What a node does for others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// It can be dialled, has a place in the key space, and carries anyone's streams.
    Router,
    /// It hangs from a router, and has no dependants.
    Leaf,
}

/// What the network is to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    /// Send this to a neighbour, after what was sent to it before.
    Send(Place, Message),
    /// Become a neighbour of the nodes nearest to this stream.
    LookUp(StreamKey),
}

/// News of a stream that this node follows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A packet with a valid signature. It may have been reported before.
    Packet(Packet),
    /// The node is subscribed, and has had the recent packets. A poster takes the next number now.
    Current(StreamKey),
    /// It is looking for a parent again.
    Adrift(StreamKey),
    /// None of the stream's ways is open, and no other router has any of it. The node goes on looking.
    Stranded(StreamKey),
    /// The posted packet of this number is where subscribers will find it.
    Kept(StreamKey, u64),
    /// It has crossed the tree, or has been waited for long enough. Keep at most 16 short of this.
    Passed(StreamKey, u64),
}

/// The node carries as many streams as it can.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("this node carries its limit of {STREAMS} streams")]
pub struct Full;

/// What the trees of one node share.
struct Node {
    place: Place,
    role: Role,
    now: Duration,
    introduced: Duration,
    rejoined: Duration,
    rng: ChaCha8Rng,
    neighbours: Neighbours,
    ways: BTreeMap<StreamKey, Vec<Place>>,
    outputs: VecDeque<Output>,
    counters: Counters,
}

impl Node {
    fn distance(&self, target: Place) -> Distance {
        if self.role == Role::Router { self.place.distance(target) } else { Distance::FARTHEST }
    }

    /// The stream's ways that are open now, the best first.
    fn open_ways(&self, key: StreamKey) -> impl Iterator<Item = Place> {
        let ways = self.ways.get(&key).into_iter().flatten().copied();
        ways.filter(|&way| self.neighbours.role(way) == Some(Role::Router))
    }

    /// Whether this router may be of another network than the stream.
    fn is_stranger(&self, key: StreamKey, router: Place) -> bool {
        self.ways.get(&key).is_some_and(|ways| !ways.is_empty() && !ways.contains(&router))
    }

    fn send(&mut self, to: Place, message: Message) {
        if self.neighbours.role(to).is_some() {
            self.outputs.push_back(Output::Send(to, message));
        }
    }
}

/// One node's part in every tree.
///
/// Make any calls, then drain [`poll_output`](Self::poll_output), and call
/// [`handle_timeout`](Self::handle_timeout) at the time that [`poll_timeout`](Self::poll_timeout)
/// gives. Times are from any fixed moment, and never go back.
pub struct Forest<C> {
    node: Node,
    cache: C,
    trees: BTreeMap<StreamKey, Tree>,
    shares: Shares,
    sender: StreamSender,
    alarms: BTreeSet<(Duration, StreamKey)>,
    news: VecDeque<StreamKey>,
}

impl<C: Cache> Forest<C> {
    /// A node without neighbours that sends `rate` packets a second at most. `seed` is for its jitter.
    pub fn new(now: Duration, place: Place, role: Role, rate: NonZeroU32, cache: C, seed: u64) -> Self {
        let node = Node {
            place,
            role,
            now,
            introduced: now + INTRODUCTIONS,
            rejoined: now + REJOINING,
            rng: ChaCha8Rng::seed_from_u64(seed),
            neighbours: Neighbours::default(),
            ways: BTreeMap::new(),
            outputs: VecDeque::new(),
            counters: Counters::default(),
        };
        Self {
            node,
            cache,
            trees: BTreeMap::new(),
            shares: Shares::default(),
            sender: StreamSender::new(rate),
            alarms: BTreeSet::new(),
            news: VecDeque::new(),
        }
    }

    /// Lets `change` work on a tree, then does what follows and lists the tree where it now belongs.
    fn with<T>(&mut self, key: StreamKey, change: impl FnOnce(&mut Tree, &mut Node, &mut C) -> T) -> Option<T> {
        let tree = self.trees.get_mut(&key)?;
        let before = (!tree.is_dormant()).then_some(tree.sponsor);
        let result = change(tree, &mut self.node, &mut self.cache);
        let alarm = tree.advance(&mut self.node);

        let after = (!tree.is_dormant()).then_some(tree.sponsor);
        if before != after {
            before.into_iter().for_each(|sponsor| self.shares.count(sponsor, -1));
            after.into_iter().for_each(|sponsor| self.shares.count(sponsor, 1));
        }
        if alarm != tree.alarm {
            std::mem::replace(&mut tree.alarm, alarm).map(|time| self.alarms.remove(&(time, key)));
            self.alarms.extend(alarm.map(|time| (time, key)));
        }
        if !tree.has_turn && tree.has_to_send() {
            tree.has_turn = true;
            self.sender.enqueue(tree.sponsor, key);
        }
        if !tree.has_news && tree.has_event(self.node.now) {
            tree.has_news = true;
            self.news.push_back(key);
        }
        if tree.is_dormant() && tree.recent.ids().is_empty() {
            self.shares.free(tree.row);
            self.trees.remove(&key);
        }
        Some(result)
    }

    fn with_each(&mut self, change: impl Fn(&mut Tree, &mut Node)) {
        for key in Vec::from_iter(self.trees.keys().copied()) {
            self.with(key, |tree, node, _| change(tree, node));
        }
    }

    fn set_time(&mut self, now: Duration) {
        self.node.now = now;
        self.sender.wake(now);
    }

    /// Subscribes to a stream, and reports its packets from the oldest in the cache, even if they have
    /// been reported before.
    pub fn follow(&mut self, now: Duration, key: StreamKey) -> Result<(), Full> {
        self.set_time(now);
        self.make_room(key, None)?;
        self.with(key, |tree, node, _| {
            let own = tree.own.get_or_insert_default();
            (own.unread, own.told_current) = (tree.recent.all(), false);
            tree.sponsor = None;
            if tree.is_dormant() {
                tree.resubscribe(node);
            }
        });
        Ok(())
    }

    /// Names the ways into each stream's network, the best first. A leaf's routers need not know of each
    /// other, so it hangs from another only while none of these is a neighbour, and only if that one has
    /// packets of the stream. A router ignores them.
    pub fn set_ways(&mut self, now: Duration, ways: BTreeMap<StreamKey, Vec<Place>>) {
        self.set_time(now);
        if self.node.role == Role::Leaf && self.node.ways != ways {
            self.node.ways = ways;
            self.with_each(|_, _| {});
        }
    }

    /// Stops following a stream. The node leaves its tree unless others depend on it.
    pub fn unfollow(&mut self, now: Duration, key: StreamKey) {
        self.set_time(now);
        self.with(key, |tree, _, _| {
            tree.own = None;
            let heir = tree.dependants().next();
            tree.sponsor = tree.sponsor.or(heir);
        });
    }

    /// Sends a packet of a stream that this node follows. It waits in the cache until there is a tree.
    pub fn post(&mut self, now: Duration, packet: &Packet) {
        self.set_time(now);
        self.with(packet.key, |tree, node, cache| tree.post(node, cache, packet));
    }

    /// There is a new ordered, reliable way to this node. An earlier one counts as lost.
    pub fn handle_neighbour(&mut self, now: Duration, place: Place, role: Role) {
        self.handle_lost(now, place);
        self.node.neighbours.add(place, role);
        if role == Role::Router {
            self.with_each(|tree, node| tree.handle_new_router(node, place));
        }
    }

    /// The way to a neighbour has closed.
    pub fn handle_lost(&mut self, now: Duration, place: Place) {
        self.set_time(now);
        if let Some(role) = self.node.neighbours.role(place) {
            self.node.neighbours.remove(place);
            self.with_each(|tree, node| tree.handle_lost(node, place, role));
        }
    }

    /// Takes in what a neighbour sent.
    pub fn handle_message(&mut self, now: Duration, from: Place, message: Message) {
        self.set_time(now);
        let Some(role) = self.node.neighbours.role(from) else { return };
        let key = message.key();
        match message {
            Message::Subscribe { request, nearest, hops, mut have, .. } => {
                have.truncate(crate::CACHED_PACKETS);
                match self.admit(from, role, key) {
                    Ok(()) => {
                        let requester = Requester { place: from, request, have };
                        self.with(key, |tree, node, _| tree.handle_subscribe(node, requester, nearest, hops));
                    }
                    Err(why) => self.node.send(from, Message::Rejected { key, request, why }),
                }
            }
            Message::Search { request, nearest, trail, .. } => self.handle_search(from, key, request, nearest, trail),
            Message::Searched { request, mut trail, nearer, kept, .. } if !trail.is_empty() => {
                if self.may_search(from, &trail)
                    && let Some(back) = trail.pop()
                {
                    let kept = self.hand_over(key) || kept;
                    self.node.send(back, Message::Searched { key, request, trail, nearer, kept });
                }
            }
            // Each is passed on to a whole subtree.
            Message::SubscribeRestarted { .. } if !self.node.neighbours.charge(now, from) => {
                self.node.counters.flooded += 1
            }
            Message::Packet { .. } if !self.trees.contains_key(&key) => self.node.counters.unsolicited += 1,
            message => _ = self.with(key, |tree, node, cache| dispatch(tree, node, cache, from, message)),
        }
    }

    fn admit(&mut self, from: Place, role: Role, key: StreamKey) -> Result<(), Rejection> {
        let (node, target) = (&mut self.node, key.place());
        if !node.neighbours.charge(node.now, from) {
            node.counters.flooded += 1;
            return Err(Rejection::Busy);
        }
        if node.role == Role::Leaf || role == Role::Router && from.distance(target) <= node.distance(target) {
            node.counters.malformed += 1;
            return Err(Rejection::NoRoute);
        }
        if !node.neighbours.may_depend(from) || self.make_room(key, Some(from)).is_err() {
            self.node.counters.refused += 1;
            return Err(Rejection::Full);
        }
        Ok(())
    }

    fn may_search(&mut self, from: Place, trail: &[Place]) -> bool {
        let node = &mut self.node;
        let sound = node.neighbours.role(from) == Some(Role::Router) && trail.len() <= SEARCH_HOPS;
        let in_rate = sound && node.neighbours.charge(node.now, from);
        node.counters.malformed += u64::from(!sound);
        node.counters.flooded += u64::from(sound && !in_rate);
        in_rate
    }

    /// A search leaves no state behind: its trail is its way back.
    fn handle_search(&mut self, from: Place, key: StreamKey, request: u32, nearest: Distance, mut trail: Vec<Place>) {
        if !self.may_search(from, &trail) || trail.last() != Some(&from) {
            return;
        }
        let next = self.node.neighbours.nearest(key.place(), |place| !trail.contains(place));
        let knows_nearer = next.is_some_and(|(distance, _)| distance < nearest).then_some(true);
        let verdict = knows_nearer.or_else(|| self.trees.get(&key)?.verdict_on_search(nearest));
        match next {
            Some((_, next)) if verdict.is_none() && trail.len() < SEARCH_HOPS => {
                trail.push(self.node.place);
                self.node.send(next, Message::Search { key, request, nearest, trail });
            }
            _ => {
                trail.pop();
                let kept = self.hand_over(key);
                self.node.send(from, Message::Searched { key, request, trail, nearer: verdict == Some(true), kept });
            }
        }
    }

    fn hand_over(&mut self, key: StreamKey) -> bool {
        self.trees.get(&key).is_some_and(|tree| self.shares.has_room(tree.sponsor))
            && self.with(key, |tree, node, _| tree.hand_over(node)) == Some(true)
    }

    /// Does what is due: timers, and the limiter's turns.
    pub fn handle_timeout(&mut self, now: Duration) {
        self.set_time(now);
        while let Some(&(time, key)) = self.alarms.first().filter(|&&(time, _)| time <= now) {
            self.alarms.remove(&(time, key));
            self.with(key, |tree, _, _| tree.alarm = None);
        }
        while let Some(key) = self.sender.turn(now) {
            let sent = self.with(key, |tree, node, cache| {
                tree.has_turn = false;
                tree.send_one(node, cache)
            });
            if sent == Some(true) {
                self.sender.charge(now);
            }
        }
    }

    /// When [`handle_timeout`](Self::handle_timeout) is next due.
    pub fn poll_timeout(&self) -> Option<Duration> {
        self.alarms.first().map(|&(time, _)| time).into_iter().chain(self.sender.due()).min()
    }

    /// The next thing for the network to do.
    pub fn poll_output(&mut self) -> Option<Output> {
        self.node.outputs.pop_front()
    }

    /// The next news for this node's own reader. Packets wait in the cache until they are asked for.
    pub fn poll_event(&mut self) -> Option<Event> {
        loop {
            let key = self.news.pop_front()?;
            let event = self.with(key, |tree, node, cache| {
                tree.has_news = false;
                tree.next_event(node, cache)
            });
            if let Some(Some(event)) = event {
                return Some(event);
            }
        }
    }

    /// For counting what was dropped before it could become a [`Message`].
    pub fn counters(&mut self) -> &mut Counters {
        &mut self.node.counters
    }

    /// This node's place in one tree.
    pub fn tree(&self, key: StreamKey) -> Option<TreeStatus> {
        self.trees.get(&key).map(Tree::status)
    }

    /// Its place in all of them.
    pub fn status(&self) -> Status {
        let trees = self.trees.values().map(Tree::status).collect();
        Status { routers: self.node.neighbours.routers().count(), counters: self.node.counters, trees }
    }
}

fn dispatch(tree: &mut Tree, node: &mut Node, cache: &mut impl Cache, from: Place, message: Message) {
    let from_parent = tree.parent == Some(from);
    match message {
        Message::Accepted { request, root, depth, have, .. } => {
            tree.handle_accepted(node, (from, request), (root, depth), &have);
        }
        Message::Rejected { request, why, .. } => tree.handle_rejected(node, from, request, why),
        Message::Searched { request, nearer, kept, .. } => tree.handle_searched(node, from, request, nearer, kept),
        Message::SubscribeRestarted { .. } if from_parent => tree.handle_restarted(node),
        Message::Resubscribed { root, depth, .. } if from_parent => tree.handle_resubscribed(node, from, root, depth),
        Message::Current { .. } if from_parent => tree.current_from = Some(node.now),
        Message::Unsubscribe { .. } => tree.handle_unsubscribe(node, from),
        Message::Packet { packet, receipt } => tree.handle_packet(node, cache, from, &packet, receipt),
        Message::Kept { id, .. } if tree.links.contains_key(&from) => tree.note_kept(&[id]),
        Message::Passed { ids, .. } => tree.handle_passed(from, &ids),
        _ => {}
    }
}
