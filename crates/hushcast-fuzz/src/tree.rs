//! One node of the trees, whose neighbours say anything, and have the streams' keys.

#[allow(dead_code)]
#[path = "../../hushcast/src/carrier/trees/lanes.rs"]
mod lanes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use hushcast_tree::{
    CACHED_PACKETS, DEFAULT_RATE, Distance, Event, Forest, InMemory, Message, Output, Packet, PacketId, Place,
    Rejection, Role, Standing, StreamKey, Writer,
};
use serde::{Deserialize, Serialize};

use crate::script::{self, encode, step};
use crate::{Reached, Target, variant};

pub const TARGET: Target = Target {
    run,
    seeds,
    goals: &[
        "Subscribe",
        "Accepted",
        "Rejected",
        "Search",
        "Searched",
        "SubscribeRestarted",
        "Resubscribed",
        "Unsubscribe",
        "Packet",
        "Kept",
        "Passed",
        "Current",
        "Adrift",
        "Branch",
        "Root",
        "envelope",
    ],
};

static WRITERS: LazyLock<[Writer; 2]> = LazyLock::new(|| [1, 2].map(|byte| Writer::new(&[byte; 32])));

#[derive(Serialize, Deserialize)]
enum Step {
    /// The rest is a message after its key. A `request` of 0 stands for the node's latest, and in a
    /// place or a packet's id, the first byte or the number stands for the real one.
    Say {
        from: u8,
        variant: u8,
        stream: u8,
    },
    /// A run of signed packets.
    Packets {
        from: u8,
        stream: u8,
        first: u64,
        count: u8,
        rival: bool,
        receipt: bool,
    },
    Post {
        stream: u8,
        number: u64,
    },
    Follow(u8),
    Unfollow(u8),
    Meet(u8, Role),
    Lose(u8),
    Ways(u8, Vec<u8>),
    Wait(u32),
    /// The rest is the body of a packet on a pair's stream.
    Piece(u64),
}

fn key(stream: u8) -> StreamKey {
    WRITERS[usize::from(stream % 2)].key()
}

/// The lower the number, the nearer to stream 0. The node itself is 4.
fn place(number: u8) -> Place {
    let mut place = key(0).place();
    place.0[0] ^= number % 8 * 32 + 1;
    place
}

/// Signing would take most of the time, so the usual ones are kept.
fn packet(stream: u8, number: u64, rival: bool) -> Packet {
    static SIGNED: Mutex<BTreeMap<(u8, u64, bool), Packet>> = Mutex::new(BTreeMap::new());
    let sign = || WRITERS[usize::from(stream % 2)].sign(number, vec![rival.into()]).unwrap();
    if number > 1000 {
        sign()
    } else {
        SIGNED.lock().unwrap().entry((stream % 2, number, rival)).or_insert_with(sign).clone()
    }
}

struct Play<'a> {
    forest: Forest<InMemory>,
    now: Duration,
    neighbours: BTreeSet<Place>,
    requests: BTreeMap<StreamKey, u32>,
    signed: Vec<Packet>,
    events: Vec<Event>,
    pieces: lanes::Incoming,
    reached: &'a mut Reached,
}

fn run(input: &[u8], reached: &mut Reached) {
    let (role, pieces) = script::read(input, &[Role::Router, Role::Leaf]);
    let forest = Forest::new(Duration::ZERO, place(4), role, DEFAULT_RATE, InMemory::default(), 0);
    let (now, neighbours, requests, signed, events, lane) = Default::default();
    let mut play = Play { forest, now, neighbours, requests, signed, events, pieces: lane, reached };
    for (step, rest) in script::steps(pieces) {
        play.take(step, rest);
        play.drain();
    }
    for tree in play.forest.status().trees {
        play.reached.insert(variant(&tree.standing));
        assert!(tree.cached <= CACHED_PACKETS && tree.parent.is_none_or(|parent| play.neighbours.contains(&parent)));
        let distance = |place: Place| place.distance(tree.key.place());
        assert!(role == Role::Leaf || tree.parent.is_none_or(|parent| distance(parent) < distance(place(4))));
    }
    if role == Role::Router {
        play.check_recovery();
    }
}

impl Play<'_> {
    fn take(&mut self, step: Step, rest: &[u8]) {
        let (forest, now) = (&mut self.forest, self.now);
        match step {
            Step::Say { from, variant, stream } => {
                if let Some(message) = Message::decode(&[&[variant][..], &key(stream).0, rest].concat()) {
                    assert_eq!(Message::decode(&message.encode()).as_ref(), Some(&message));
                    if let Message::Packet { packet: said, .. } = &message {
                        self.signed.extend([false, true].map(|rival| packet(stream, said.number, rival)));
                    }
                    let message = self.complete(message, stream);
                    self.forest.handle_message(now, place(from), message);
                }
            }
            Step::Packets { from, stream, first, count, rival, receipt } => {
                for number in first..=first.saturating_add((count % 40).into()) {
                    let packet = packet(stream, number, rival);
                    self.signed.push(packet.clone());
                    forest.handle_message(now, place(from), Message::Packet { packet, receipt });
                }
            }
            Step::Post { stream, number } => {
                self.signed.push(packet(stream, number, false));
                forest.post(now, &packet(stream, number, false));
            }
            Step::Follow(stream) => forest.follow(now, key(stream)).unwrap(),
            Step::Unfollow(stream) => forest.unfollow(now, key(stream)),
            Step::Meet(number, role) if place(number) != place(4) => {
                self.neighbours.insert(place(number));
                forest.handle_neighbour(now, place(number), role);
            }
            Step::Meet(..) => {}
            Step::Lose(number) => {
                self.neighbours.remove(&place(number));
                forest.handle_lost(now, place(number));
            }
            Step::Ways(stream, ways) => {
                forest.set_ways(now, [(key(stream), ways.into_iter().map(place).collect())].into())
            }
            Step::Wait(millis) => self.wait(millis),
            Step::Piece(number) => {
                let mut piece = packet(0, 0, false);
                (piece.number, piece.body) = (number, rest.into());
                self.reached.extend(self.pieces.add(piece).map(|_| "envelope".into()));
            }
        }
    }

    /// Puts in what a neighbour would know, and a fuzzer would not guess.
    fn complete(&self, mut message: Message, stream: u8) -> Message {
        use Message::*;
        if let Accepted { key, request, .. } | Rejected { key, request, .. } | Searched { key, request, .. } =
            &mut message
        {
            *request ^= self.requests.get(key).unwrap_or(&0);
        }
        let ids: &mut [PacketId] = match &mut message {
            Subscribe { have: ids, .. } | Accepted { have: ids, .. } | Passed { ids, .. } => ids,
            Kept { id, .. } => std::slice::from_mut(id),
            Search { trail, .. } | Searched { trail, .. } => {
                trail.iter_mut().for_each(|passed| *passed = place(passed.0[0]));
                &mut []
            }
            _ => &mut [],
        };
        ids.iter_mut().filter(|id| id.number < 100).for_each(|id| *id = packet(stream, id.number, false).id());
        message
    }

    /// Runs the first timers, and sleeps through the rest.
    fn wait(&mut self, millis: u32) {
        let until = self.now + Duration::from_millis(millis.into());
        for _ in 0..100 {
            let Some(due) = self.forest.poll_timeout().filter(|&due| due < until) else { break };
            self.pass_to(due.max(self.now));
        }
        self.pass_to(until);
    }

    fn pass_to(&mut self, time: Duration) {
        self.now = time;
        self.forest.handle_timeout(time);
        assert!(self.forest.poll_timeout().is_none_or(|due| due > time), "the node never comes to rest");
        self.drain();
    }

    fn drain(&mut self) {
        for _ in 0..10_000 {
            if let Some(event) = self.forest.poll_event() {
                match &event {
                    Event::Packet(packet) => assert!(self.signed.contains(packet), "a forgery was read"),
                    _ => _ = self.reached.insert(variant(&event)),
                }
                self.events.push(event);
            } else if let Some(output) = self.forest.poll_output() {
                let Output::Send(to, message) = output else { continue };
                assert!(self.neighbours.contains(&to));
                match &message {
                    Message::Subscribe { key, request, .. } | Message::Search { key, request, .. } => {
                        self.requests.insert(*key, *request);
                    }
                    Message::Packet { packet, .. } => assert!(self.signed.contains(packet), "a forgery was passed on"),
                    _ => {}
                }
                self.reached.insert(variant(&message));
            } else {
                return;
            }
        }
        panic!("the node talks without end");
    }

    /// Once the others have gone, a router serves its own reader again.
    fn check_recovery(&mut self) {
        (0..8).for_each(|number| {
            self.take(Step::Lose(number), &[]);
            self.drain();
        });
        self.events.clear();
        self.take(Step::Follow(0), &[]);
        self.wait(30_000);
        assert!(self.events.contains(&Event::Current(key(0))));
        assert_eq!(self.forest.tree(key(0)).map(|tree| tree.standing), Some(Standing::Root));
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let (key, request, near, far) = (key(0), 0, place(0).distance(key(0).place()), Distance::FARTHEST);
    let say = |from, message: Message| {
        let bytes = message.encode();
        step(Step::Say { from, variant: bytes[0], stream: 0 }, &bytes[33..])
    };
    let id = |number| packet(0, number, false).id();
    let (meet, wait) = (|number, role| encode(Step::Meet(number, role)), |millis| encode(Step::Wait(millis)));
    let packets =
        |from, first, count| encode(Step::Packets { from, stream: 0, first, count, rival: false, receipt: true });
    let subscribe = |from| say(from, Message::Subscribe { key, request, nearest: far, hops: 5, have: vec![id(1)] });
    let accepted = |from| say(from, Message::Accepted { key, request, root: near, depth: 1, have: vec![id(2)] });
    let rejected = |why| say(1, Message::Rejected { key, request, why });
    let searched = |trail| say(6, Message::Searched { key, request, trail, nearer: true, kept: true });
    let (follow, post) = (encode(Step::Follow(0)), encode(Step::Post { stream: 0, number: 50 }));

    let met = [1, 2, 6].map(|number| meet(number, Role::Router)).into_iter().chain([meet(7, Role::Leaf)]);
    let stories = [
        vec![
            subscribe(7),
            accepted(1),
            follow.clone(),
            packets(1, 1, 3),
            say(1, Message::Current { key }),
            wait(100),
            post.clone(),
            wait(10),
            say(1, Message::Kept { key, id: id(50) }),
            say(7, Message::Passed { key, ids: vec![id(1), id(50)] }),
            wait(5000),
        ],
        vec![
            subscribe(6),
            accepted(1),
            say(1, Message::SubscribeRestarted { key }),
            subscribe(7),
            say(1, Message::Resubscribed { key, root: near, depth: 2 }),
            packets(6, 1, 35),
            say(6, Message::Unsubscribe { key }),
            wait(12_000),
        ],
        vec![follow.clone(), rejected(Rejection::Busy), wait(100), rejected(Rejection::Full), accepted(2), wait(9000)],
        vec![
            follow.clone(),
            accepted(1),
            say(1, Message::Current { key }),
            encode(Step::Lose(2)),
            encode(Step::Lose(1)),
            searched(vec![]),
            wait(5000),
            post,
            subscribe(7),
            wait(100),
        ],
        vec![
            say(6, Message::Search { key, request, nearest: near, trail: vec![Place([6; 32])] }),
            searched(vec![Place([1; 32])]),
            say(1, Message::Packet { packet: packet(0, 1, true), receipt: false }),
        ],
        vec![follow, encode(Step::Ways(0, vec![6, 2])), accepted(6), encode(Step::Unfollow(0)), wait(6000)],
        vec![step(Step::Piece(2), [1, 2, 0, 0, 0, 0]), step(Step::Piece(1), [0, 2, 0, 0, 0, 0, 0])],
    ];
    let story = |story: &Vec<Vec<u8>>| Vec::from_iter(met.clone().chain(story.iter().cloned()));
    [0, 1].into_iter().flat_map(|role| stories.iter().map(move |it| script::write(role, &story(it)))).collect()
}
