//! A few engines that all hear each other, and what must hold for each of them whatever it is sent.

#[allow(dead_code)]
#[path = "../../hushcast-proto/tests/sim/disk.rs"]
mod disk;

use std::collections::VecDeque;

use hushcast_proto::{
    Context, Engine, Event, History, Invite, InviteOptions, JoinOptions, Kind, Network, NewChannel, Now, Outcome, Post,
    Reach, Rendezvous, Role, Source, StreamKey, Timestamp, envelope,
};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use self::disk::Disk;
use crate::{Reached, variant};

pub const START: Timestamp = 1_798_874_100_000;
pub const NAMES: [&str; 3] = ["victim", "liar", "honest"];
pub const VICTIM: usize = 0;
pub const LIAR: usize = 1;
pub const HONEST: usize = 2;

/// For one input of a few kilobytes, more is runaway work.
const MOST_STORAGE_STEPS: u32 = 200_000;
const MOST_EVENTS: usize = 5000;
const MOST_ENVELOPES_AT_ONCE: usize = 2000;
const MOST_POLLS_AT_ONCE: usize = 200;
/// A wait runs this many timers, and sleeps through the rest.
const TIMERS_IN_A_WAIT: usize = 4;

pub struct Home {
    pub engine: Engine,
    pub disk: Disk,
    pub rng: ChaCha8Rng,
    pub posts: Vec<Post>,
    pub streams: Vec<StreamKey>,
    /// It hears nothing.
    pub deaf: bool,
    /// It is polled only when it is told to, and so answers nothing.
    pub passive: bool,
    wake: Option<u64>,
}

pub struct World {
    pub homes: Vec<Home>,
    pub now: Now,
    pub under_way: VecDeque<(usize, Timestamp, Vec<u8>)>,
}

/// What the homes have stored. Setting it up once spares each input the handshakes.
pub struct Stage(Vec<Disk>);

impl Stage {
    pub fn new(homes: usize, set_up: impl FnOnce(&mut World)) -> Self {
        let mut world = Self(vec![Disk::default(); homes]).open(0);
        set_up(&mut world);
        (0..homes).for_each(|home| world.poll(home));
        Self(world.homes.into_iter().map(|home| home.disk).collect())
    }

    pub fn enter(&self) -> World {
        self.open(1)
    }

    fn open(&self, act: u64) -> World {
        let now = Now { wall: START + 60_000 * act as i64, steady: 0 };
        let home = |(disk, number): (&Disk, u64)| {
            let (mut disk, mut rng) = (disk.clone(), ChaCha8Rng::seed_from_u64(10 * act + number));
            disk.crash_in = Some(MOST_STORAGE_STEPS);
            let engine = open(&mut Context { storage: &mut disk, rng: &mut rng, now });
            Home { engine, disk, rng, posts: Vec::new(), streams: Vec::new(), deaf: false, passive: false, wake: None }
        };
        World { homes: self.0.iter().zip(0..).map(home).collect(), now, under_way: VecDeque::new() }
    }
}

fn open(cx: &mut Context) -> Engine {
    let mut engine = Engine::open(cx).expect("what a home stores, it can load");
    let network = Network { reach: Reach::Store, history: History::Complete, trees: true, ..Network::default() };
    engine.handle_network(cx, network);
    engine
}

impl World {
    pub fn act<T>(&mut self, home: usize, act: impl FnOnce(&mut Engine, &mut Context) -> T) -> T {
        let Home { engine, disk, rng, .. } = &mut self.homes[home];
        act(engine, &mut Context { storage: disk, rng, now: self.now })
    }

    /// Ends a transaction, and polls for as long as something is due at once.
    pub fn poll(&mut self, home: usize) {
        for _ in 0..MOST_POLLS_AT_ONCE {
            let actions = self.act(home, |engine, cx| engine.poll(cx)).expect("no input damages a home");
            assert!(actions.refetch.is_none_or(|time| time >= 0), "the carrier reckons with this time");
            let state = &mut self.homes[home];
            state.disk.commit().unwrap();
            state.posts.extend(actions.posts);
            (state.wake, state.streams) = (actions.wake, actions.streams.feeds.iter().map(|feed| feed.0).collect());
            if actions.publish.is_empty() && actions.wake.is_none_or(|wake| wake > self.now.steady) {
                return;
            }
            for sent in actions.publish {
                assert!(sent.payload.len() <= envelope::LARGEST.max(hushcast_proto::limits::LETTER));
                self.act(home, |engine, cx| engine.handle_outcome(cx, sent.ticket, Outcome::Stored)).unwrap();
                self.under_way.push_back((home, sent.timestamp, sent.payload));
            }
        }
        panic!("{} never comes to rest", NAMES[home]);
    }

    pub fn hear(&mut self, home: usize, source: Source, timestamp: Timestamp, envelope: &[u8]) -> bool {
        let done = self.act(home, |engine, cx| engine.handle_envelope(cx, source, timestamp, envelope));
        if !self.homes[home].passive {
            self.poll(home);
        }
        done.expect("no envelope damages a home")
    }

    /// Polls a home, and carries all that follows from that.
    pub fn settle(&mut self, home: usize) {
        self.poll(home);
        for _ in 0..MOST_ENVELOPES_AT_ONCE {
            let Some((from, timestamp, envelope)) = self.under_way.pop_front() else { return };
            for to in 0..self.homes.len() {
                if to != from && !self.homes[to].deaf {
                    self.hear(to, Source::Relay, timestamp, &envelope);
                }
            }
        }
        panic!("the homes answer each other without pause");
    }

    /// Goes on to the next timer, or to `until`.
    pub fn tick(&mut self, until: u64) {
        self.sleep(self.homes.iter().filter(|home| !home.passive).filter_map(|home| home.wake).fold(until, u64::min));
    }

    fn sleep(&mut self, until: u64) {
        let span = until.saturating_sub(self.now.steady);
        self.now = Now { wall: self.now.wall + span as i64, steady: self.now.steady + span };
        for home in 0..self.homes.len() {
            if !self.homes[home].passive && self.homes[home].wake.is_none_or(|wake| wake <= until) {
                self.settle(home);
            }
        }
    }

    pub fn wait(&mut self, millis: u32) {
        let until = self.now.steady + u64::from(millis);
        (0..TIMERS_IN_A_WAIT).for_each(|_| self.tick(until));
        self.sleep(until);
    }

    pub fn restart(&mut self, home: usize) {
        self.poll(home);
        self.homes[home].engine = self.act(home, |_, cx| open(cx));
        self.settle(home);
    }

    pub fn create(&mut self, home: usize, channel: &str, kind: Kind) {
        let new = NewChannel { kind, member: Some(NAMES[home].into()), ..NewChannel::default() };
        self.act(home, |engine, cx| engine.create(cx, channel, &new)).unwrap();
    }

    pub fn invite(&mut self, owner: usize, channel: &str, role: Role) -> Invite {
        let options = InviteOptions { role: Some(role), ..InviteOptions::default() };
        self.act(owner, |engine, cx| engine.invite(cx, channel, &options, Rendezvous::default())).unwrap()
    }

    pub fn ask_to_join(&mut self, joiner: usize, invite: &Invite) {
        let options = JoinOptions { member: Some(NAMES[joiner].into()), name: None };
        self.act(joiner, |engine, cx| engine.join(cx, invite, &options)).unwrap();
    }

    pub fn admit(&mut self, owner: usize, joiner: usize, channel: &str, role: Role) {
        let invite = self.invite(owner, channel, role);
        self.ask_to_join(joiner, &invite);
        self.settle(joiner);
        self.wait(2000);
    }

    pub fn events(&self, channel: &str) -> impl Iterator<Item = &Event> {
        self.homes[VICTIM].disk.inbox.iter().filter(move |(name, _)| name == channel).map(|(_, event)| event)
    }

    /// Asks the victim all that its user and its carrier would, and looks over its inbox.
    pub fn examine(&mut self, reached: &mut Reached) {
        self.act(VICTIM, |engine, cx| {
            for channel in engine.channels() {
                let _ = (engine.status(&channel), engine.is_waiting(&channel), engine.topic(&channel, cx.now.wall));
                engine.firing(cx, &channel, "", 10).ok();
            }
            engine.handle_network(cx, Network { light: true, ..Network::default() });
            assert!(engine.interest(cx.now.wall - 1000, cx.now.wall).is_none_or(|it| it.topics.len() < 100_000));
        });
        self.restart(VICTIM);
        let inbox = &self.homes[VICTIM].disk.inbox;
        assert!(inbox.len() <= MOST_EVENTS);
        for (channel, event) in inbox {
            reached.insert(variant(event));
            let _ = (crate::event::to_json(channel, event), crate::event::to_words(event));
            match event {
                Event::Gap { first, last, .. } => assert!((1..=*last).contains(first), "{event:?}"),
                Event::Message(message) => {
                    message.content.check().unwrap();
                    reached.extend([format!("{} in {channel}", message.from)]);
                    reached.extend(message.late.then(|| "late".into()));
                }
                _ => {}
            }
        }
    }
}
