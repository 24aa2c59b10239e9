//! Many forests on a simulated network, with Kademlia's tables drawn at random.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use hushcast_tree::{
    DEFAULT_RATE, Event, Forest, InMemory, MAX_BODY, Message, Output, Place, Role, Standing, StreamKey, TreeStatus,
    Writer,
};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

const WINDOW: usize = 16;
/// For Kademlia to find a node and connect to it.
const LOOKUP: Duration = Duration::from_millis(400);

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Decides what a dishonest node sends in place of a message.
pub type Tamper = fn(Message) -> Option<Message>;

enum Happening {
    Arrive { to: usize, from: usize, message: Box<Message> },
    Wake(usize),
    Lost { at: usize, dead: usize },
    Refill { at: usize, bucket: u32 },
    LookUp(usize, Place),
}

#[derive(Default)]
pub struct Reader {
    pub got: BTreeSet<u64>,
    pub current: bool,
    backlog: VecDeque<hushcast_tree::Packet>,
    under_way: usize,
}

pub struct SimNode {
    pub place: Place,
    pub forest: Option<Forest<InMemory>>,
    pub readers: BTreeMap<StreamKey, Reader>,
    pub tamper: Option<Tamper>,
    neighbours: Vec<u32>,
    wake: Option<Duration>,
}

pub struct World {
    pub now: Duration,
    pub rng: ChaCha8Rng,
    pub nodes: Vec<SimNode>,
    /// Of every frame sent, with its length.
    pub bytes: u64,
    bucket_size: usize,
    /// The live nodes, by the first bits of their places.
    ring: BTreeMap<u64, usize>,
    index: BTreeMap<Place, usize>,
    agenda: BTreeMap<(Duration, u64), Happening>,
    scheduled: u64,
    posted: BTreeMap<StreamKey, u64>,
}

fn prefix(place: Place) -> u64 {
    u64::from_be_bytes(*place.0.first_chunk().unwrap())
}

/// From 10 to 60 ms, and always the same for two nodes.
fn latency(a: usize, b: usize) -> Duration {
    Duration::from_millis(10 + (a.min(b) * 31 + a.max(b) * 17) as u64 % 51)
}

impl World {
    /// Each node knows up to `bucket_size` others at each distance, and those that know it.
    pub fn new(seed: u64, size: usize, bucket_size: usize) -> Self {
        let mut world = Self::unconnected(seed, size, bucket_size);
        (0..size).for_each(|node| (0..64).for_each(|bucket| world.fill(node, bucket)));
        world
    }

    pub fn unconnected(seed: u64, size: usize, bucket_size: usize) -> Self {
        let mut world = Self {
            now: Duration::ZERO,
            rng: ChaCha8Rng::seed_from_u64(seed),
            nodes: Vec::new(),
            bytes: 0,
            bucket_size,
            ring: BTreeMap::new(),
            index: BTreeMap::new(),
            agenda: BTreeMap::new(),
            scheduled: 0,
            posted: BTreeMap::new(),
        };
        for _ in 0..size {
            let place = Place(world.rng.random());
            world.add(place);
        }
        world.now = seconds(5);
        world
    }

    fn add(&mut self, place: Place) -> usize {
        let forest = Forest::new(self.now, place, Role::Router, DEFAULT_RATE, InMemory::default(), self.rng.random());
        self.ring.insert(prefix(place), self.nodes.len());
        self.index.insert(place, self.nodes.len());
        let (readers, neighbours) = Default::default();
        self.nodes.push(SimNode { place, forest: Some(forest), readers, tamper: None, neighbours, wake: None });
        self.nodes.len() - 1
    }

    /// A new node fills its own table. Others' tables learn of it only where it picks them.
    pub fn join(&mut self, place: Place) -> usize {
        let node = self.add(place);
        (0..64).for_each(|bucket| self.fill(node, bucket));
        node
    }

    fn fill(&mut self, node: usize, bucket: u32) {
        let rest = u64::MAX >> 1 >> bucket;
        let first = (prefix(self.nodes[node].place) ^ (rest + 1)) & !rest;
        if self.ring.range(first..=first + rest).next().is_none() {
            return;
        }
        let start = first + self.rng.random_range(0..=rest);
        let around = self.ring.range(start..=first + rest).chain(self.ring.range(first..start));
        for other in Vec::from_iter(around.map(|(_, &other)| other).take(self.bucket_size)) {
            self.connect(node, other);
        }
    }

    pub fn connect(&mut self, a: usize, b: usize) {
        if a == b || self.nodes[a].forest.is_none() || self.nodes[a].neighbours.contains(&(b as u32)) {
            return;
        }
        for (node, other) in [(a, b), (b, a)] {
            self.nodes[node].neighbours.push(other as u32);
            let place = self.nodes[other].place;
            self.act(node, |forest, now| forest.handle_neighbour(now, place, Role::Router));
        }
    }

    pub fn kill(&mut self, dead: usize) {
        self.nodes[dead].forest = None;
        self.ring.remove(&prefix(self.nodes[dead].place));
        for at in std::mem::take(&mut self.nodes[dead].neighbours) {
            self.schedule(latency(at as usize, dead), Happening::Lost { at: at as usize, dead });
        }
    }

    pub fn live(&self) -> Vec<usize> {
        self.ring.values().copied().collect()
    }

    /// The live nodes, from the nearest to a place.
    pub fn by_distance(&self, target: Place) -> Vec<usize> {
        let mut nodes = self.live();
        nodes.sort_by_key(|&node| prefix(self.nodes[node].place) ^ prefix(target));
        nodes
    }

    pub fn writer(&mut self) -> Writer {
        Writer::new(&self.rng.random())
    }

    pub fn follow(&mut self, node: usize, key: StreamKey) {
        self.nodes[node].readers.insert(key, Reader::default());
        self.act(node, |forest, now| forest.follow(now, key).unwrap());
    }

    pub fn unfollow(&mut self, node: usize, key: StreamKey) {
        self.nodes[node].readers.remove(&key);
        self.act(node, |forest, now| forest.unfollow(now, key));
    }

    /// Queues full packets at a node that follows the stream.
    pub fn post(&mut self, node: usize, writer: &Writer, count: u64) {
        let posted = self.posted.entry(writer.key()).or_default();
        let reader = self.nodes[node].readers.get_mut(&writer.key()).unwrap();
        for _ in 0..count {
            *posted += 1;
            reader.got.insert(*posted);
            reader.backlog.push_back(writer.sign(*posted, vec![7; MAX_BODY]).unwrap());
        }
        self.act(node, |_, _| {});
    }

    fn schedule(&mut self, delay: Duration, happening: Happening) {
        self.scheduled += 1;
        self.agenda.insert((self.now + delay, self.scheduled), happening);
    }

    fn act(&mut self, at: usize, act: impl FnOnce(&mut Forest<InMemory>, Duration)) {
        let (now, node) = (self.now, &mut self.nodes[at]);
        let Some(forest) = &mut node.forest else { return };
        act(forest, now);
        loop {
            forest.handle_timeout(now);
            while let Some(event) = forest.poll_event() {
                match event {
                    Event::Packet(packet) => _ = node.readers.get_mut(&packet.key).unwrap().got.insert(packet.number),
                    Event::Current(key) => node.readers.get_mut(&key).unwrap().current = true,
                    Event::Adrift(key) => node.readers.get_mut(&key).unwrap().current = false,
                    Event::Passed(key, _) => node.readers.get_mut(&key).unwrap().under_way -= 1,
                    Event::Kept(..) | Event::Stranded(_) => {}
                }
            }
            let may_post =
                |reader: &&mut Reader| reader.current && reader.under_way < WINDOW && !reader.backlog.is_empty();
            let Some(reader) = node.readers.values_mut().find(may_post) else { break };
            reader.under_way += 1;
            forest.post(now, &reader.backlog.pop_front().unwrap());
        }
        let outputs = Vec::from_iter(std::iter::from_fn(|| forest.poll_output()));
        let tamper = node.tamper.unwrap_or(Some);
        if let Some(wake) = forest.poll_timeout().filter(|&wake| node.wake.is_none_or(|set| wake < set)) {
            node.wake = Some(wake);
            self.schedule(wake.saturating_sub(now), Happening::Wake(at));
        }
        for output in outputs {
            match output {
                Output::LookUp(key) => self.schedule(LOOKUP, Happening::LookUp(at, key.place())),
                Output::Send(to, message) => {
                    let (to, Some(message)) = (self.index[&to], tamper(message)) else { continue };
                    self.bytes += message.encode().len() as u64 + 2;
                    self.schedule(latency(at, to), Happening::Arrive { to, from: at, message: message.into() });
                }
            }
        }
    }

    pub fn run(&mut self, span: Duration) {
        let end = self.now + span;
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= end) {
            self.now = next.key().0;
            match next.remove() {
                Happening::Arrive { to, from, message } => {
                    let from = self.nodes[from].place;
                    self.act(to, |forest, now| forest.handle_message(now, from, *message));
                }
                Happening::Wake(at) if self.nodes[at].wake == Some(self.now) => {
                    self.nodes[at].wake = None;
                    self.act(at, |_, _| {});
                }
                Happening::Wake(_) => {}
                Happening::Lost { at, dead } => {
                    let place = self.nodes[dead].place;
                    self.nodes[at].neighbours.retain(|&other| other as usize != dead);
                    self.act(at, |forest, now| forest.handle_lost(now, place));
                    let bucket = (prefix(place) ^ prefix(self.nodes[at].place)).leading_zeros();
                    self.schedule(LOOKUP, Happening::Refill { at, bucket });
                }
                Happening::Refill { at, bucket } => {
                    let own = prefix(self.nodes[at].place);
                    let shared = |&other: &u32| (prefix(self.nodes[other as usize].place) ^ own).leading_zeros();
                    if self.nodes[at].neighbours.iter().all(|other| shared(other) != bucket) {
                        self.fill(at, bucket);
                    }
                }
                Happening::LookUp(at, target) => {
                    self.by_distance(target).into_iter().take(20).for_each(|other| self.connect(at, other));
                }
            }
        }
        self.now = end;
    }

    /// How long it takes for `check` to pass, to 50 ms. Panics with its complaint after `limit`.
    pub fn run_until(&mut self, limit: Duration, check: impl Fn(&Self) -> Result<(), String>) -> Duration {
        let start = self.now;
        loop {
            self.run(Duration::from_millis(50));
            match check(self) {
                Ok(()) => return self.now - start,
                Err(complaint) => assert!(self.now - start < limit, "after {limit:?}: {complaint}"),
            }
        }
    }

    pub fn tree(&self, node: usize, key: StreamKey) -> Option<TreeStatus> {
        self.nodes[node].forest.as_ref()?.tree(key).filter(|tree| tree.standing != Standing::Dormant)
    }

    pub fn followers(&self, key: StreamKey) -> impl Iterator<Item = (usize, &Reader)> {
        self.ring.values().filter_map(move |&node| Some((node, self.nodes[node].readers.get(&key)?)))
    }

    /// The nodes from this one up to its root, each strictly nearer than the last, so without a cycle.
    pub fn path(&self, mut node: usize, key: StreamKey) -> Result<Vec<usize>, String> {
        let (mut path, target) = (vec![node], key.place());
        loop {
            let tree = self.tree(node, key).ok_or_else(|| format!("{node} has dependants, and is in no tree"))?;
            match tree.parent {
                None if tree.standing == Standing::Root => return Ok(path),
                None => return Err(format!("{node} is still subscribing")),
                Some(parent) => {
                    assert!(parent.distance(target) < self.nodes[node].place.distance(target));
                    node = self.index[&parent];
                    path.push(node);
                }
            }
        }
    }

    /// Every follower is current, and hangs from `root`.
    pub fn is_rooted_at(&self, key: StreamKey, root: usize) -> Result<(), String> {
        self.followers(key).try_for_each(|(node, reader)| match self.path(node, key)?.pop() {
            top if top != Some(root) => Err(format!("{node} hangs from {top:?}, and not from {root}")),
            _ if !reader.current => Err(format!("{node} is not current")),
            _ => Ok(()),
        })
    }

    pub fn is_whole(&self, key: StreamKey) -> Result<(), String> {
        self.is_rooted_at(key, self.nearest(key))
    }

    pub fn nearest(&self, key: StreamKey) -> usize {
        let target = prefix(key.place());
        *self.ring.iter().min_by_key(|&(place, _)| place ^ target).unwrap().1
    }

    /// Every follower has the last packet, and so knows of any that it missed.
    pub fn is_delivered(&self, key: StreamKey) -> Result<(), String> {
        let behind = self.followers(key).filter(|(_, reader)| reader.got.last() != self.posted.get(&key)).count();
        if behind == 0 { Ok(()) } else { Err(format!("{behind} followers lack the last packet")) }
    }

    /// How many followers lack some packet.
    pub fn with_gaps(&self, key: StreamKey) -> usize {
        self.followers(key).filter(|(_, reader)| (reader.got.len() as u64) < self.posted[&key]).count()
    }
}
