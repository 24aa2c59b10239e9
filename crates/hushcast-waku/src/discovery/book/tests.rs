use std::collections::BTreeSet;

use rand::{SeedableRng, rngs::StdRng};

use super::*;
use crate::discovery::record::tests::record_of;

const SECOND: Duration = Duration::from_secs(1);

/// A book among peers that answer at once, unless they are down.
struct World {
    book: Book,
    shards: BTreeMap<PeerId, Vec<u16>>,
    down: BTreeSet<PeerId>,
    /// Those that have no room in their meshes.
    full: BTreeSet<PeerId>,
    neighbours: BTreeMap<PeerId, Neighbour>,
    dials: Vec<PeerId>,
    now: Instant,
    rng: StdRng,
}

fn relay_of(cluster: u16, shards: &[u16], address: &str) -> Enr {
    record_of(&Config { shards: shards.to_vec(), ..Config::new(cluster, 2) }, &[address], &[Capability::Relay])
}

impl World {
    fn new() -> Self {
        Self {
            book: Book::new(&Config::new(7, 2), false),
            shards: BTreeMap::new(),
            down: BTreeSet::new(),
            full: BTreeSet::new(),
            neighbours: BTreeMap::new(),
            dials: Vec::new(),
            now: Instant::now(),
            rng: StdRng::seed_from_u64(1),
        }
    }

    fn add(&mut self, count: usize, shards: &[u16]) -> Vec<PeerId> {
        let add = |_| {
            let record = relay_of(7, shards, "/ip4/192.0.2.1/tcp/1");
            self.book.learn(&Bootstrap::Enr(record.clone()), Source::Dht);
            self.shards.insert(record.peer_id(), shards.to_vec());
            record.peer_id()
        };
        (0..count).map(add).collect()
    }

    fn connect(&mut self, peer: PeerId) {
        let offer = Offer { shards: Some(self.shards[&peer].clone()), capabilities: Some(vec![Capability::Relay]) };
        let mesh = if self.full.contains(&peer) { Vec::new() } else { self.shards[&peer].clone() };
        self.neighbours.insert(peer, Neighbour { offer, wanted: false, mesh });
    }

    fn run(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.now += SECOND;
            self.neighbours.retain(|peer, _| !self.down.contains(peer));
            let plan = self.book.plan(&self.neighbours, (self.now, SystemTime::UNIX_EPOCH), &mut self.rng);
            self.neighbours.retain(|peer, _| plan.hang_up != Some(*peer));
            for (peer, _) in plan.dial {
                self.dials.push(peer);
                match self.down.contains(&peer) {
                    true => self.book.dial_failed(peer, self.now, &mut self.rng),
                    false => self.connect(peer),
                }
            }
        }
    }

    fn connected(&self, among: &[PeerId]) -> usize {
        among.iter().filter(|peer| self.neighbours.contains_key(peer)).count()
    }
}

#[test]
fn each_shard_gets_a_mesh_of_peers_that_this_node_chose() {
    let mut world = World::new();
    let (common, rare, useless) = (world.add(30, &[0]), world.add(6, &[1]), world.add(3, &[5]));
    common[..10].iter().for_each(|&peer| world.connect(peer));
    world.run(60);
    assert_eq!([&common, &rare, &useless].map(|peers| world.connected(peers)), [16, 6, 0]);
}

#[test]
fn more_peers_are_tried_until_enough_have_room_in_their_meshes() {
    let mut world = World::new();
    world.full = world.add(6, &[0, 1]).into_iter().collect();
    world.run(2);
    let roomy = world.add(10, &[0, 1]);
    world.run(60);
    assert_eq!((world.connected(&roomy), world.neighbours.len()), (4, 6 + SPARE));
}

#[test]
fn dead_peer_is_dialled_ever_more_rarely_unless_the_node_is_alone() {
    for (company, dials) in [(1, 15..35), (0, 360..730)] {
        let mut world = World::new();
        world.add(company, &[0]);
        world.down = world.add(1, &[0]).into_iter().collect();
        world.run(3600);
        assert!(dials.contains(&world.dials.len()), "{} dials", world.dials.len());
    }
}

#[test]
fn sides_of_a_partition_meet_again_although_each_has_enough_peers() {
    let mut world = World::new();
    let far = world.add(6, &[0, 1]);
    world.run(40);
    let near = world.add(12, &[0, 1]);
    world.down = far.iter().copied().collect();
    world.run(10);
    assert_eq!((world.connected(&far), world.connected(&near) >= 6), (0, true));

    world.down.clear();
    world.run(30);
    assert_eq!(world.connected(&far), 6);
}

#[test]
fn exploring_turns_peers_over_without_piling_them_up() {
    let mut world = World::new();
    world.add(30, &[0, 1]);
    world.run(3660);
    assert_eq!((world.dials.len(), world.neighbours.len()), (6 + 30, 6 + SPARE));
}

#[test]
fn foreign_and_unreachable_records_are_ignored() {
    let mut book = Book::new(&Config::new(7, 2), true);
    for (cluster, address) in [
        (8, "/ip4/192.0.2.1/tcp/1"),
        (7, "/ip4/127.0.0.1/tcp/1"),
        (7, "/ip4/10.0.0.1/tcp/1"),
        (7, "/ip6/fe80::1/tcp/1"),
        (7, "/ip6/::ffff:127.0.0.1/tcp/1/ws"),
        (7, "/ip4/0.0.0.0/tcp/1"),
    ] {
        book.learn(&Bootstrap::Enr(relay_of(cluster, &[0], address)), Source::Dht);
        assert!(book.entries.is_empty(), "{address}");
    }
}

#[test]
fn hearsay_is_passed_on_only_after_it_has_answered() {
    let mut world = World::new();
    let record = relay_of(7, &[0], "/ip4/192.0.2.1/tcp/1");
    world.book.learn(&Bootstrap::Enr(record.clone()), Source::Exchange);
    world.shards.insert(record.peer_id(), vec![0]);
    assert_eq!(world.book.sample(9, world.book.own, &mut world.rng), []);
    world.run(2);
    assert_eq!(world.book.sample(9, record.peer_id(), &mut world.rng), []);
    assert_eq!(world.book.sample(9, world.book.own, &mut world.rng), [record]);
}

#[test]
fn flood_of_strangers_is_bounded_and_displaces_no_good_peer() {
    let mut world = World::new();
    let good = world.add(6, &[0]);
    world.run(2);
    for _ in 0..MAX_ENTRIES + 100 {
        let address = "/ip4/192.0.2.9/tcp/1".parse::<Multiaddr>().unwrap().with(Protocol::P2p(PeerId::random()));
        world.book.learn(&Bootstrap::Address(address), Source::Dht);
    }
    assert_eq!(world.book.entries.len(), MAX_ENTRIES);
    assert!(good.iter().all(|peer| world.book.entries.contains_key(peer)));
}

#[test]
fn address_with_a_second_host_is_ignored() {
    for (hosts, entries) in [
        ("/ip4/192.0.2.1", 1),
        ("/ip4/192.0.2.1/tcp/1/ip4/127.0.0.1", 0),
        ("/dns4/node.example/ip4/127.0.0.1", 0),
        ("/tcp/1/ip4/127.0.0.1", 0),
    ] {
        let mut book = Book::new(&Config::new(7, 2), true);
        let address = format!("{hosts}/tcp/1/p2p/{}", PeerId::random()).parse().unwrap();
        book.learn(&Bootstrap::Address(address), Source::Exchange);
        assert_eq!(book.entries.len(), entries, "{hosts}");
    }
}
