//! Random histories under every fault at once, checked against the promises.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::panic::catch_unwind;

use hushcast_proto::*;
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::world::*;

/// The default, which the homes here keep.
const GAP_WAIT: u64 = 30 * SECOND;
const QUICK_SEEDS: std::ops::Range<u64> = 0..200;

#[test]
fn every_message_arrives_once_and_in_order_or_is_reported() {
    let seeds = std::env::var("SIM_SEEDS").map_or(QUICK_SEEDS, |text| {
        let (first, end) = text.split_once("..").expect("SIM_SEEDS=FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let mut totals = Tally::default();
    let mut failed = Vec::new();
    for seed in seeds {
        match catch_unwind(|| Run::new(seed).play()) {
            Ok(tally) => totals = Tally(totals.0 + tally.0, totals.1 + tally.1, totals.2 + tally.2),
            Err(_) => {
                println!("seed {seed} failed; repeat it with SIM_SEEDS={seed}..{}", seed + 1);
                failed.push(seed);
            }
        }
    }
    assert_eq!(failed, [0; 0], "these seeds failed");
    println!("{} deliveries, {} of them late, after {} gaps", totals.0, totals.1, totals.2);
}

/// Deliveries, those that were late, and gaps.
#[derive(Default)]
struct Tally(usize, usize, usize);

struct Written {
    id: MessageId,
    payload: Vec<u8>,
    /// Those whom the writer knew as members when it wrote.
    readers: Vec<usize>,
}

struct Run {
    world: World,
    kind: Kind,
    invite: Invite,
    /// Each writer's messages, by number.
    written: Vec<BTreeMap<u64, Written>>,
    /// Since when each two homes have been able to help each other.
    in_touch: BTreeMap<(usize, usize), u64>,
    /// When each home got each writer's message.
    held: BTreeMap<(usize, usize, u64), u64>,
    checked: Vec<usize>,
}

fn random_settings(world: &mut World, kind: Kind) -> Change {
    let rotations = ["window:1h", "window:5s", "key", "nonce", "message"];
    let allowed = if kind == Kind::Pair { &rotations[..] } else { &rotations[..3] };
    let rotation = allowed.choose(&mut world.rng).unwrap().parse().unwrap();
    let named = rotation != Rotation::Nonce && world.rng.random_bool(0.3);
    Change {
        rotation: Some(rotation),
        carrier: Some(if named { TopicCarrier::Named } else { TopicCarrier::Shard }),
        buckets: NonZeroU32::new(*[1, 16, 16, 1000, 65_536].choose(&mut world.rng).unwrap()),
        ..Change::default()
    }
}

impl Run {
    fn new(seed: u64) -> Self {
        let kind = if seed.is_multiple_of(3) { Kind::Pair } else { Kind::Group };
        let homes = if kind == Kind::Pair { 2 } else { 2 + seed as usize / 3 % 3 };
        let mut world = World::new(seed, homes);
        let settings = random_settings(&mut world, kind);
        world.create("ops", kind, settings);
        world.volunteered = *[0, 4, 16].choose(&mut world.rng).unwrap();
        world.faults = Faults {
            loss: *[0.0, 0.05, 0.2, 0.5, 0.5].choose(&mut world.rng).unwrap(),
            duplication: world.rng.random_range(0.0..0.5),
            delay: *[0, 50, 2000].choose(&mut world.rng).unwrap(),
        };
        let invite = world.invite(InviteOptions { uses: homes as u32 - 1, ..InviteOptions::default() });
        for home in 0..homes {
            world.homes[home].light = world.rng.random_bool(0.2);
            world.restart(home);
        }
        world.ask_to_join(1, &invite).unwrap();
        let written = (0..homes).map(|_| BTreeMap::new()).collect();
        Self { world, kind, invite, written, in_touch: BTreeMap::new(), held: BTreeMap::new(), checked: vec![0; homes] }
    }

    fn play(mut self) -> Tally {
        for _ in 0..70 {
            self.disturb();
            let pause = *[0, 10, 300, 1000, 1000, 1000, 12_000].choose(&mut self.world.rng).unwrap();
            self.pass(pause);
        }
        self.pass(2 * GAP_WAIT);

        // A writer may be gone for good, and then all that the others know of is all there is.
        let gone = (self.world.rng.random_bool(0.25)).then(|| self.any_home());
        self.world.faults.loss = 0.0;
        for home in 0..self.world.homes.len() {
            (self.world.homes[home].clock, self.world.homes[home].disk.crash_in) = (0, None);
            self.world.move_to(home, if Some(home) == gone { Place::Offline } else { Place::Connected });
        }
        self.pass(3 * GAP_WAIT);
        self.world.run(3 * HOUR);
        self.verdict(gone)
    }

    fn any_home(&mut self) -> usize {
        self.world.rng.random_range(0..self.world.homes.len())
    }

    /// The homes that `home` knows as members.
    fn roster(&self, home: usize) -> Vec<usize> {
        let members = self.world.homes[home].engine.status("ops").map(|status| status.members).unwrap_or_default();
        BTreeSet::from_iter(members.iter().map(|member| number_of(&member.name))).into_iter().collect()
    }

    fn disturb(&mut self) {
        let home = self.any_home();
        let member = !self.roster(home).is_empty();
        match self.world.rng.random_range(0..100) {
            0..55 if member => self.write(home),
            0..55 => self.world.ask_to_join(home, &self.invite).unwrap(),
            55..70 => self.world.homes[home].disk.crash_in = Some(self.world.rng.random_range(0..25)),
            70..73 => self.world.restart(home),
            73..78 => self.world.move_to(home, Place::Offline),
            78..82 => self.world.move_to(home, Place::Partitioned),
            82..92 => self.world.move_to(home, Place::Connected),
            92..95 => {
                let jump = *[0, 0, 10 * MINUTE, DAY].choose(&mut self.world.rng).unwrap() as i64;
                self.world.homes[home].clock = if self.world.rng.random() { jump } else { -jump };
            }
            95..96 => self.world.pruned_before = self.world.time,
            96..98 if member => {
                let settings = random_settings(&mut self.world, self.kind);
                self.world.change(home, settings);
            }
            98.. if member && (home == 0 || self.kind == Kind::Pair) => {
                self.world.change(home, Change { renew: true, ..Change::default() });
            }
            _ => {}
        }
    }

    fn write(&mut self, home: usize) {
        let payload = match self.world.rng.random_range(0..60) {
            0 => vec![home as u8; self.world.rng.random_range(100_000..300_000)],
            1..5 => Vec::new(),
            _ => format!("line {}", self.world.rng.random_range(0..3)).into_bytes(),
        };
        let readers = self.roster(home);
        let receipt = self.world.send_to(home, "ops", payload.clone()).unwrap();
        assert_eq!(receipt.seq, self.written[home].len() as u64 + 1);
        self.written[home].insert(receipt.seq, Written { id: receipt.id, payload, readers });
    }

    fn pass(&mut self, mut duration: u64) {
        loop {
            self.observe();
            let step = duration.min(2 * SECOND);
            self.world.run(step);
            duration -= step;
            if duration == 0 {
                return self.observe();
            }
        }
    }

    /// Fails on a gap for a message that someone held, within reach, for the whole wait.
    fn observe(&mut self) {
        let (now, count) = (self.world.time, self.world.homes.len());
        let rosters: Vec<_> = (0..count).map(|home| self.roster(home)).collect();
        for (reader, helper) in (0..count).flat_map(|a| (0..count).map(move |b| (a, b))) {
            let (a, b) = (&self.world.homes[reader], &self.world.homes[helper]);
            // A light node listens where its own clock says that the topic is.
            let hears = !(a.light || b.light) || a.clock == b.clock;
            let close = (a.clock - b.clock).abs() <= DAY as i64;
            if a.place == b.place && a.place != Place::Offline && hears && close && rosters[reader] == rosters[helper] {
                self.in_touch.entry((reader, helper)).or_insert(now);
            } else {
                self.in_touch.remove(&(reader, helper));
            }
        }
        for reader in 0..count {
            for event in self.world.events(reader, "ops").skip(self.checked[reader]) {
                self.checked[reader] += 1;
                match event {
                    Event::Message(message) => {
                        _ = self.held.insert((reader, number_of(&message.from), message.seq), now)
                    }
                    Event::Gap { from, first, last } => {
                        let long_ago =
                            |since: Option<&u64>| since.is_some_and(|since| since + GAP_WAIT + 4 * SECOND <= now);
                        for helper in (0..count).filter(|&helper| long_ago(self.in_touch.get(&(reader, helper)))) {
                            // What its writer sent before it knew of a joiner, the joiner cannot read in another's copy.
                            let readable = |seq: &u64| self.written[number_of(from)][seq].readers.contains(&reader);
                            let holds =
                                |seq: &u64| readable(seq) && long_ago(self.held.get(&(helper, number_of(from), *seq)));
                            assert_eq!(
                                (*first..=*last).find(holds),
                                None,
                                "home{reader}: {event:?}, but home{helper} held it"
                            );
                        }
                    }
                    _ => {}
                }
            }
        }
    }

    fn verdict(&self, gone: Option<usize>) -> Tally {
        let mut tally = Tally::default();
        let count = self.world.homes.len();
        let received = |reader, writer| self.received(reader, writer, &mut Tally::default());
        for (reader, writer) in (0..count).flat_map(|a| (0..count).map(move |b| (a, b))) {
            let (delivered, reported) = self.received(reader, writer, &mut tally);
            if Some(reader) == gone || gone == Some(0) && self.roster(reader) != self.roster(0) {
                continue;
            }
            let present = (0..count).filter(|&home| Some(home) != gone && self.roster(home) == self.roster(reader));
            let with_others: BTreeSet<u64> = present.flat_map(|home| received(home, writer).0).collect();
            for (seq, _) in self.written[writer].iter().filter(|(_, written)| written.readers.contains(&reader)) {
                let context = format!("home{reader}, message {seq} of home{writer}");
                assert!(delivered.contains(seq) || !with_others.contains(seq), "{context}: never repaired");
                let passed = delivered.last().is_some_and(|last| last > seq);
                assert!(delivered.contains(seq) || reported.contains(seq) || !passed, "{context}: lost without a gap");
            }
            if gone.is_none() && !self.roster(reader).is_empty() && self.roster(reader).len() > 1 {
                let Progress { queued, stored, delivered } = self.world.status(reader).progress;
                assert_eq!((stored, delivered), (queued, queued), "home{reader}: {:?}", self.world.status(reader));
            }
        }
        tally
    }

    /// The numbers delivered and those reported as gaps, having checked their order and contents.
    fn received(&self, reader: usize, writer: usize, tally: &mut Tally) -> (BTreeSet<u64>, BTreeSet<u64>) {
        let (mut delivered, mut reported) = (BTreeSet::new(), BTreeSet::new());
        let mut frontier = None;
        for event in self.world.events(reader, "ops") {
            let context = || format!("home{reader} after {frontier:?} of home{writer}");
            let (first, last) = match event {
                Event::Message(message) if number_of(&message.from) == writer => {
                    let written = &self.written[writer][&message.seq];
                    assert!(message.id == written.id && message.content.payload == written.payload, "{}", context());
                    assert!(delivered.insert(message.seq), "{}: {} came twice", context(), message.seq);
                    assert_eq!(message.late, reported.contains(&message.seq), "{}: {}", context(), message.seq);
                    let before_joining = writer == 0 && self.kind == Kind::Group && !written.readers.contains(&reader);
                    assert!(!before_joining, "{}: read {} from before it joined", context(), message.seq);
                    tally.0 += 1;
                    if message.late {
                        tally.1 += 1;
                        continue;
                    }
                    (message.seq, message.seq)
                }
                Event::Gap { from, first, last } if number_of(from) == writer => {
                    reported.extend(*first..=*last);
                    tally.2 += 1;
                    (*first, *last)
                }
                Event::Message(_) | Event::Gap { .. } | Event::Lowered { .. } => continue,
                other => panic!("home{reader}: {other:?}"),
            };
            // What a writer repeats for a joiner that it heard of late may be reported after later messages.
            let repeated = !self.written[writer][&first].readers.contains(&reader);
            if repeated && frontier.is_some_and(|frontier| last <= frontier) && matches!(event, Event::Gap { .. }) {
                continue;
            }
            assert!(frontier.is_none_or(|frontier| first == frontier + 1), "{}: {first} is out of order", context());
            frontier = Some(last);
        }
        (delivered, reported)
    }
}

fn number_of(name: &str) -> usize {
    name.strip_prefix("home").unwrap().parse().unwrap()
}
