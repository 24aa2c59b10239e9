//! Homes, the network between them and the passing of time.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use hushcast_proto::*;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::disk::Disk;

pub const SECOND: u64 = 1000;
pub const MINUTE: u64 = 60 * SECOND;
pub const HOUR: u64 = 60 * MINUTE;
pub const DAY: u64 = 24 * HOUR;
/// A minute before midnight, so that runs cross a window's edge and the secret's daily step.
const START: Timestamp = 20_820 * DAY as i64 - MINUTE as i64;
const STORE_TOLERANCE: i64 = 20 * SECOND as i64;
const FETCH_INTERVAL: u64 = 10 * SECOND;

/// Where a home is. Homes in the same place hear each other; only `Connected` has the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Connected,
    Partitioned,
    Offline,
}

#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub loss: f64,
    pub duplication: f64,
    /// The longest delay, which reorders.
    pub delay: u64,
}

pub struct Sent {
    pub by: usize,
    pub at: u64,
    pub stored: bool,
    pub publish: Publish,
}

impl Sent {
    /// A plain topic has none.
    pub fn topic(&self) -> Option<Topic> {
        match self.publish.destination {
            Destination::Shard(topic) | Destination::Named(topic) => Some(topic),
            _ => None,
        }
    }

    pub fn is_on(&self, topics: &BTreeSet<Topic>) -> bool {
        self.topic().is_some_and(|topic| topics.contains(&topic))
    }

    fn matches(&self, interest: &Interest) -> bool {
        self.is_on(&interest.topics)
            || matches!(&self.publish.destination, Destination::Plain(topic) if interest.plain.contains(topic))
    }

    pub fn is_named(&self) -> bool {
        matches!(self.publish.destination, Destination::Named(_))
    }
}

pub struct Home {
    pub disk: Disk,
    pub engine: Engine,
    pub place: Place,
    pub clock: i64,
    pub light: bool,
    pub received_bytes: usize,
    /// The named topics that it subscribes to.
    meshes: BTreeSet<Topic>,
    life: u32,
    wake: Option<u64>,
    fetch_at: Option<u64>,
    strangers: BTreeSet<usize>,
    /// Recognised, and not yet understood.
    premature: BTreeSet<usize>,
}

enum Happening {
    Arrive(usize),
    Land(u32, Ticket, Outcome),
    Wake,
    Fetch,
}

pub struct World {
    pub rng: ChaCha8Rng,
    pub time: u64,
    pub homes: Vec<Home>,
    pub faults: Faults,
    /// Every envelope ever published. The store is those marked as stored.
    pub sent: Vec<Rc<Sent>>,
    /// The store has dropped what was published before this time.
    pub pruned_before: u64,
    /// The relays and the store volunteer for this many buckets' named topics.
    pub volunteered: u32,
    /// What each home may send, and the ids that each has used in each epoch.
    pub quota: Option<Quota>,
    message_ids: BTreeSet<(usize, i64, u16)>,
    agenda: BTreeMap<(u64, u64), (usize, Happening)>,
    entries: u64,
}

pub fn name(home: usize) -> String {
    format!("home{home}")
}

impl World {
    pub fn new(seed: u64, homes: usize) -> Self {
        let mut world = Self {
            rng: ChaCha8Rng::seed_from_u64(seed),
            time: 0,
            homes: Vec::new(),
            faults: Faults::default(),
            sent: Vec::new(),
            pruned_before: 0,
            volunteered: 0,
            quota: None,
            message_ids: BTreeSet::new(),
            agenda: BTreeMap::new(),
            entries: 0,
        };
        (0..homes).for_each(|_| _ = world.add_home(Disk::default()));
        world
    }

    /// Home 0 owns `ops`, and all the others have joined.
    pub fn with_channel(seed: u64, homes: usize, kind: Kind, settings: Change) -> Self {
        let mut world = Self::new(seed, homes);
        world.create("ops", kind, settings);
        (1..homes).for_each(|home| world.enrol(home, Role::Member));
        world
    }

    pub fn group(homes: usize) -> Self {
        Self::with_channel(1, homes, Kind::Group, Change::default())
    }

    pub fn add_home(&mut self, mut disk: Disk) -> usize {
        let now = Now { wall: self.true_time(), steady: self.time };
        let engine = Engine::open(&mut Context { storage: &mut disk, rng: &mut self.rng, now }).unwrap();
        disk.commit().unwrap();
        self.homes.push(Home {
            disk,
            engine,
            place: Place::Connected,
            clock: 0,
            light: false,
            received_bytes: 0,
            meshes: BTreeSet::new(),
            life: 0,
            wake: None,
            fetch_at: None,
            strangers: BTreeSet::new(),
            premature: BTreeSet::new(),
        });
        self.move_to(self.homes.len() - 1, Place::Connected);
        self.homes.len() - 1
    }

    pub fn true_time(&self) -> Timestamp {
        START + self.time as i64
    }

    fn now(&self, home: usize) -> Now {
        Now { wall: self.true_time() + self.homes[home].clock, steady: self.time }
    }

    fn volunteered_topics(&self) -> impl Iterator<Item = Topic> {
        (0..self.volunteered).map(Topic::of_bucket)
    }

    fn plan(&mut self, at: u64, home: usize, happening: Happening) {
        self.entries += 1;
        self.agenda.insert((at, self.entries), (home, happening));
    }

    /// One transaction. `Err(Storage)` means that the home crashed in it, and has restarted.
    pub fn act<T>(
        &mut self,
        home: usize,
        act: impl FnOnce(&mut Engine, &mut Context) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let now = self.now(home);
        let place = self.homes[home].place;
        let neighbours = self.homes.iter().enumerate().filter(|(other, state)| *other != home && state.place == place);
        let meshes =
            neighbours.flat_map(|(_, state)| state.meshes.iter().copied()).chain(self.volunteered_topics()).collect();
        let Home { disk, engine, .. } = &mut self.homes[home];
        engine.handle_meshes(meshes);
        engine.handle_quota(self.quota);
        let mut cx = Context { storage: disk, rng: &mut self.rng, now };
        let result = act(engine, &mut cx);
        let polled = match &result {
            Err(Error::Storage(error)) => Err(error.clone()),
            _ => engine.poll(&mut cx),
        };
        match polled.and_then(|actions| disk.commit().map(|()| actions)) {
            Ok(actions) => self.carry_out(home, actions),
            Err(error) => {
                assert_eq!(error.0, "crash");
                self.restart(home);
                return Err(error.into());
            }
        }
        result
    }

    /// Repeats a request through crashes, as a client does.
    pub fn insist<T>(
        &mut self,
        home: usize,
        act: impl Fn(&mut Engine, &mut Context) -> Result<T, Error>,
    ) -> Result<T, Error> {
        loop {
            match self.act(home, &act) {
                Err(Error::Storage(_)) => {}
                result => return result,
            }
        }
    }

    pub fn restart(&mut self, home: usize) {
        let now = self.now(home);
        let state = &mut self.homes[home];
        state.disk.roll_back();
        state.engine = Engine::open(&mut Context { storage: &mut state.disk, rng: &mut self.rng, now }).unwrap();
        state.life += 1;
        state.strangers.clear();
        state.premature.clear();
        self.move_to(home, self.homes[home].place);
    }

    pub fn restore(&mut self, home: usize, backup: &Disk) {
        let place = std::mem::replace(&mut self.homes[home].place, Place::Offline);
        self.homes[home].disk = backup.clone();
        self.restart(home);
        self.insist(home, |engine, _| {
            engine.skip_epoch();
            Ok(())
        })
        .unwrap();
        self.move_to(home, place);
    }

    pub fn move_to(&mut self, home: usize, place: Place) {
        self.homes[home].place = place;
        let history = if place == Place::Partitioned { History::Complete } else { History::Unread };
        let network = self.network(home, history);
        let _crashed = self.act(home, |engine, cx| {
            engine.handle_network(cx, network);
            engine.announce(cx, None);
            Ok(())
        });
        self.plan_fetch(home, 10);
    }

    pub fn tell(&mut self, home: usize, network: Network) -> Result<(), Error> {
        self.act(home, |engine, cx| {
            engine.handle_network(cx, network);
            Ok(())
        })
    }

    fn network(&self, home: usize, history: History) -> Network {
        let reach = match self.homes[home].place {
            Place::Connected => Reach::Store,
            Place::Partitioned => Reach::Relay,
            Place::Offline => Reach::Nowhere,
        };
        Network { reach, history, light: self.homes[home].light, ..Network::default() }
    }

    fn plan_fetch(&mut self, home: usize, delay: u64) {
        let at = self.time + delay;
        if self.homes[home].fetch_at.is_none_or(|planned| planned > at) {
            self.homes[home].fetch_at = Some(at);
            self.plan(at, home, Happening::Fetch);
        }
    }

    fn carry_out(&mut self, home: usize, actions: Actions) {
        if let Some(since) = actions.refetch {
            let state = &mut self.homes[home];
            state.disk.fetched = state.disk.fetched.min(since);
            state.premature.clear();
            if state.engine.take_new_keys() {
                state.strangers.clear();
            }
            self.plan_fetch(home, 10);
        }
        if let Some(at) = actions.wake.filter(|&at| self.homes[home].wake != Some(at)) {
            self.plan(at.max(self.time), home, Happening::Wake);
        }
        self.homes[home].wake = actions.wake;
        if let Some(meshes) = actions.meshes {
            self.homes[home].meshes = meshes;
        }
        actions.publish.into_iter().for_each(|publish| self.publish(home, publish));
    }

    fn publish(&mut self, home: usize, publish: Publish) {
        let Faults { loss, duplication, delay } = self.faults;
        let place = self.homes[home].place;
        assert_ne!(place, Place::Offline);
        if let Some(Quota { epoch_seconds, limit }) = self.quota {
            let (epoch, id) = (publish.timestamp / 1000 / i64::from(epoch_seconds.get()), publish.message_id.unwrap());
            assert!(id < limit && self.message_ids.insert((home, epoch, id)), "id {id} is past the quota or was used");
        }
        let timely = (publish.timestamp - self.true_time()).abs() <= STORE_TOLERANCE;
        let relayed = match publish.destination {
            Destination::Named(named) => self.volunteered_topics().any(|topic| topic == named),
            _ => true,
        };
        let stored = place == Place::Connected && timely && relayed && !self.rng.random_bool(loss);
        let outcome = if stored { Outcome::Stored } else { Outcome::Unconfirmed };
        self.plan(self.time + 20, home, Happening::Land(self.homes[home].life, publish.ticket, outcome));

        let number = self.sent.len();
        self.homes[home].disk.ours.insert(number);
        self.sent.push(Rc::new(Sent { by: home, at: self.time, stored, publish }));
        for other in (0..self.homes.len()).filter(|&other| other != home) {
            let copies = 1 + usize::from(self.rng.random_bool(duplication));
            for _ in 0..copies {
                if self.homes[other].place == place && !self.rng.random_bool(loss) {
                    let at = self.time + 5 + self.rng.random_range(0..=delay);
                    self.plan(at, other, Happening::Arrive(number));
                } else if stored {
                    self.plan_fetch(other, FETCH_INTERVAL);
                }
            }
        }
    }

    /// Shows a home an envelope, as a relay or a store would.
    pub fn show(&mut self, home: usize, number: usize, source: Source) -> Result<bool, Error> {
        let sent = self.sent[number].clone();
        let Publish { destination, timestamp, payload, .. } = &sent.publish;
        self.homes[home].received_bytes += payload.len();
        let ours = self.act(home, |engine, cx| match destination {
            Destination::Plain(topic) => Ok(engine
                .handle_plain(cx, source, &topic.content_topic, [0; 32], *timestamp, payload)
                .map(|()| true)?),
            _ => Ok(engine.handle_envelope(cx, source, *timestamp, payload)?),
        })?;
        let (now, state) = (self.now(home).wall, &mut self.homes[home]);
        let seen = match ours {
            true => &mut state.disk.ours,
            false if state.engine.recognises(now, *timestamp, payload) => &mut state.premature,
            false => &mut state.strangers,
        };
        seen.insert(number);
        Ok(ours)
    }

    fn arrive(&mut self, home: usize, number: usize) {
        let wall = self.now(home).wall;
        let state = &mut self.homes[home];
        if state.place == Place::Offline {
            return;
        }
        let sent = self.sent[number].clone();
        if sent.is_named() && !sent.is_on(&state.meshes) {
            return self.plan_fetch(home, FETCH_INTERVAL);
        }
        let mut subscribed = |time| state.engine.interest(time, time).is_some_and(|it| sent.matches(&it));
        let source = match state.light {
            false => Source::Relay,
            true if subscribed(wall) || subscribed(self.sent[number].publish.timestamp.min(wall)) => Source::Request,
            true => return self.plan_fetch(home, FETCH_INTERVAL),
        };
        let _crashed = self.show(home, number, source);
    }

    fn fetch(&mut self, home: usize) -> Result<(), Error> {
        let end = self.true_time() + STORE_TOLERANCE;
        let mut from = self.homes[home].disk.fetched;
        // Set first, so that a refetch during the pass has the last word.
        self.homes[home].disk.fetched = self.true_time() - STORE_TOLERANCE;
        let before = from;
        while let Some(interest @ Interest { from: start, until, .. }) = self.homes[home].engine.interest(from, end) {
            let first = self.sent.partition_point(|sent| START + (sent.at as i64) < start - STORE_TOLERANCE);
            for number in first..self.sent.len() {
                let (Sent { at, stored, publish, .. }, state) = (&*self.sent[number], &self.homes[home]);
                let seen = [&state.disk.ours, &state.strangers, &state.premature].iter().any(|it| it.contains(&number));
                let matches = (start..=until).contains(&publish.timestamp) && self.sent[number].matches(&interest);
                if *stored && *at >= self.pruned_before && matches && !seen {
                    self.show(home, number, Source::Request).inspect_err(|_| {
                        let disk = &mut self.homes[home].disk;
                        disk.fetched = disk.fetched.min(before);
                    })?;
                }
            }
            if until >= end {
                break;
            }
            from = until + 1;
        }
        let network = self.network(home, History::Complete);
        let again = self.homes[home].fetch_at.is_some_and(|at| at <= self.time + 10);
        if again { Ok(()) } else { self.tell(home, network) }
    }

    pub fn run(&mut self, duration: u64) {
        let end = self.time + duration;
        while let Some(entry) = self.agenda.first_entry().filter(|entry| entry.key().0 <= end) {
            let ((at, _), (home, happening)) = entry.remove_entry();
            self.time = at;
            let state = &mut self.homes[home];
            let _crashed = match happening {
                Happening::Arrive(number) => {
                    self.arrive(home, number);
                    Ok(())
                }
                Happening::Land(life, ticket, outcome) if life == state.life => {
                    self.act(home, |engine, cx| Ok(engine.handle_outcome(cx, ticket, outcome)?))
                }
                Happening::Wake if state.wake.take_if(|wake| *wake <= at).is_some() => self.act(home, |_, _| Ok(())),
                Happening::Fetch
                    if state.fetch_at.take_if(|planned| *planned == at).is_some()
                        && state.place == Place::Connected =>
                {
                    self.fetch(home)
                }
                _ => Ok(()),
            };
        }
        self.time = end;
    }

    pub fn create(&mut self, channel: &str, kind: Kind, settings: Change) {
        let new = NewChannel { kind, member: Some(name(0)), topic: None, settings };
        self.insist(0, |engine, cx| engine.create(cx, channel, &new)).unwrap();
    }

    pub fn invite(&mut self, options: InviteOptions) -> Invite {
        self.insist(0, |engine, cx| engine.invite(cx, "ops", &options, Rendezvous::default())).unwrap()
    }

    pub fn ask_to_join(&mut self, home: usize, invite: &Invite) -> Result<(), Error> {
        let options = JoinOptions { member: Some(name(home)), name: None };
        self.insist(home, |engine, cx| engine.join(cx, invite, &options))
    }

    pub fn enrol(&mut self, home: usize, role: Role) {
        let invite = self.invite(InviteOptions { role: Some(role), ..InviteOptions::default() });
        self.ask_to_join(home, &invite).unwrap();
        self.run(SECOND);
        assert_eq!(self.homes[home].engine.join_state(&invite), Ok(JoinState::Joined("ops".into())));
    }

    pub fn change(&mut self, home: usize, change: Change) {
        self.insist(home, |engine, cx| engine.change(cx, "ops", &change)).unwrap();
    }

    pub fn send_to(&mut self, home: usize, channel: &str, payload: impl Into<Vec<u8>>) -> Result<Receipt, Error> {
        let content = Content::from(payload);
        self.insist(home, |engine, cx| Ok(engine.send(cx, channel, vec![content.clone()])?[0]))
    }

    /// Sends each text in an envelope of its own.
    pub fn send(&mut self, home: usize, texts: &[&str]) {
        for text in texts {
            self.send_to(home, "ops", *text).unwrap();
            self.run(100);
        }
    }

    pub fn events<'a>(&'a self, home: usize, channel: &'a str) -> impl Iterator<Item = &'a Event> {
        self.homes[home].disk.inbox.iter().filter(move |(name, _)| name == channel).map(|(_, event)| event)
    }

    /// An inbox in brief: each message's text, and a word for each other event.
    pub fn inbox_of(&self, home: usize, channel: &str) -> Vec<String> {
        let brief = self.events(home, channel).map(|event| match event {
            Event::Message(Message { content, late, .. }) => {
                format!("{}{}", String::from_utf8_lossy(&content.payload), if *late { " (late)" } else { "" })
            }
            Event::Gap { first, last, .. } => format!("gap {first}-{last}"),
            Event::Fork { from } => format!("fork {from}"),
            Event::Silent { from, .. } => format!("silent {from}"),
            Event::Back { from } => format!("back {from}"),
            Event::Offline { .. } => "offline".into(),
            other => format!("{other:?}"),
        });
        brief.collect()
    }

    pub fn inbox(&self, home: usize) -> Vec<String> {
        self.inbox_of(home, "ops")
    }

    pub fn status(&self, home: usize) -> ChannelStatus {
        self.homes[home].engine.status("ops").unwrap()
    }

    /// Runs `during` while every envelope is lost, on its way to the store too.
    pub fn losing_all(&mut self, during: impl FnOnce(&mut Self)) {
        let before = std::mem::replace(&mut self.faults.loss, 1.0);
        during(self);
        self.faults.loss = before;
    }
}
