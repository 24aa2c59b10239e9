//! A feed: a public, signed stream on a subscription tree, and the streams that it vouches for.
//!
//! `body` is the format. `outbox` posts; `source` and `log` read; `trust` decides what is read.

mod body;
mod log;
mod outbox;
mod silence;
mod source;
mod trust;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::body::{Body, Digest};
use self::log::Reading;
use self::outbox::Outbox;
use self::silence::Watch;
pub(crate) use self::source::Source;
use crate::carrier::{Alarm, Carrier};
use crate::context::{SECOND, millis};
use crate::conversation::DEFAULT_GAP_WAIT;
use crate::invite::FeedPass;
use crate::public::{Public, lacks};
use crate::rows::{Key, Row, Table};
use crate::storage::Stored;
use crate::{
    Change, ChannelStatus, Content, Context, Error, Expect, Expectation, Kind, MemberStatus, Outcome, Progress,
    Receipt, Role, Schema, Secret, StreamKey, StreamNews, Ticket, TopicCarrier, TopicSettings, limits,
};

/// Two codes' worth.
const MOST_WAYS: usize = 16;

/// What only a feed has to say about itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FeedStatus {
    /// Its stream.
    pub key: StreamKey,
    /// How many steps of vouches this home follows.
    pub depth: u8,
    /// The feeds that it vouches for.
    pub vouches: Vec<StreamKey>,
    /// The other feeds that this home reads through it, the nearest first.
    pub followed: Vec<Followed>,
    /// More are within the depth than [`limits::FOLLOWED`].
    pub beyond_limit: bool,
}

/// A feed that is read because another vouches for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Followed {
    /// Its stream.
    pub key: StreamKey,
    /// How many vouches away it is.
    pub steps: u8,
    /// What its writer calls itself, once that has been heard.
    pub writer: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct State {
    name: String,
    key: StreamKey,
    /// Only a poster has it.
    seed: Option<Secret>,
    role: Role,
    me: String,
    owner: String,
    schema: Option<Schema>,
    gap_wait: u64,
    depth: u8,
    /// The ids of the peers that its codes have named, the earliest first.
    ways: Vec<Vec<u8>>,
    watch: Option<Watch>,
    outbox: Outbox,
}

impl State {
    fn reading(&self, key: StreamKey) -> Reading<'_> {
        Reading { channel: &self.name, schema: self.schema.as_ref(), key, vouched: key != self.key }
    }
}

/// A stream that is read.
#[derive(Clone, Copy)]
struct Strand {
    /// How many vouches away it is.
    steps: u8,
    /// In which weave it was taken up.
    since: u64,
}

pub(crate) struct Feed {
    pub(crate) id: u64,
    state: Row<State>,
    pub(crate) sources: Table<StreamKey, Source>,
    followed: BTreeMap<StreamKey, Strand>,
    weaves: u64,
    beyond_limit: bool,
    /// Some vouch has changed since `followed` was worked out.
    rewoven: bool,
    /// The long message that is being cut into parts.
    long_draft: Option<(Digest, Vec<u8>)>,
}

impl Feed {
    pub(crate) fn begin(cx: &mut Context, name: String, me: String, role: Role, pass: FeedPass) -> Self {
        let state = State {
            name,
            key: pass.key,
            seed: pass.seed,
            role,
            me,
            owner: pass.owner,
            schema: None,
            gap_wait: DEFAULT_GAP_WAIT,
            depth: 0,
            ways: Vec::new(),
            watch: None,
            outbox: Outbox::new(cx),
        };
        Self::new(u64::from_le_bytes(cx.random()), Row::new(state))
    }

    pub(crate) fn new(id: u64, state: Row<State>) -> Self {
        let followed = BTreeMap::from([(state.key, Strand { steps: 0, since: 0 })]);
        Self {
            id,
            state,
            sources: Table::default(),
            followed,
            weaves: 0,
            beyond_limit: false,
            rewoven: true,
            long_draft: None,
        }
    }

    pub(crate) fn key(&self) -> StreamKey {
        self.state.key
    }

    pub(crate) fn streams(&self) -> impl Iterator<Item = StreamKey> {
        self.followed.keys().copied()
    }

    /// A stream that is dropped and taken up again between two polls has another number, and so is replayed.
    pub(crate) fn subscriptions(&self) -> impl Iterator<Item = (StreamKey, u64)> {
        self.followed.iter().map(|(&key, strand)| (key, self.id.wrapping_add(strand.since)))
    }

    pub(crate) fn ways(&self) -> &[Vec<u8>] {
        &self.state.ways
    }

    /// New ways go last, because the followers so far know only the old ones.
    pub(crate) fn add_ways(&mut self, named: &[Vec<u8>]) {
        let named = &named[..named.len().min(MOST_WAYS)];
        let ways = &mut self.state.edit().ways;
        for way in named {
            if !ways.contains(way) {
                ways.push(way.clone());
            }
        }
        if ways.len() > MOST_WAYS {
            ways.retain(|way| named.contains(way));
        }
    }

    /// Whether it has had the recent packets of every stream that it reads.
    pub(crate) fn is_current(&self) -> bool {
        self.streams().all(|key| self.sources.get(&key).is_some_and(|source| source.current))
    }

    /// Anyone can pass a feed on to a reader, and only a poster to another poster.
    pub(crate) fn pass(&self, role: Role, member: Option<String>) -> Result<FeedPass, Error> {
        if role != Role::Reader {
            self.check_may_write()?;
        }
        let seed = self.state.seed.clone().filter(|_| role != Role::Reader);
        Ok(FeedPass { key: self.state.key, seed, owner: self.state.owner.clone(), member })
    }

    /// A reader that is given the key becomes a poster.
    pub(crate) fn promote(&mut self, seed: Secret, me: Option<String>) {
        if self.state.seed.is_none() {
            let state = self.state.edit();
            (state.seed, state.role) = (Some(seed), Role::Member);
            state.me = me.unwrap_or_else(|| state.me.clone());
        }
    }

    pub(crate) fn handle(&mut self, cx: &mut Context, key: StreamKey, news: StreamNews) -> Stored<()> {
        if std::mem::take(&mut self.rewoven) {
            self.weave(cx)?;
        }
        if !self.followed.contains_key(&key) {
            return Ok(());
        }
        if !self.sources.contains_key(&key) {
            self.sources.load(key, Source::default());
        }
        match news {
            StreamNews::Packet(number, bytes) => self.receive(cx, key, number, bytes)?,
            StreamNews::Current | StreamNews::Adrift => {
                if let Some(source) = self.sources.transient(key) {
                    source.current = matches!(news, StreamNews::Current);
                    self.rewoven |= source.current && !std::mem::replace(&mut source.informed, true);
                }
            }
            _ if key != self.state.key => {}
            StreamNews::Kept(number) => self.handle_kept(number),
            StreamNews::Passed(number) => self.handle_passed(number),
        }
        Ok(())
    }

    fn receive(&mut self, cx: &mut Context, key: StreamKey, number: u64, bytes: &[u8]) -> Stored<()> {
        // The messages in a packet that makes no sense are reported as a gap by the next.
        let Some(body) = Body::decode(bytes).filter(|_| (1..u64::MAX / 2).contains(&number)) else { return Ok(()) };
        let Some(source) = self.sources.transient(key) else { return Ok(()) };
        if !source.record(cx, &self.state.reading(key), number, (&body, bytes))? {
            return Ok(());
        }
        self.rewoven |= matches!(body.cargo, body::Cargo::Vouches { .. });
        if key == self.state.key && self.state.outbox.is_overtaken_by(number, &body) {
            self.begin_another_life(cx, &body)?;
        }
        self.sources.edit_or_default(key).unpack(cx, &self.state.reading(key), number, body)
    }

    fn give_up_gaps(&mut self, cx: &mut Context, alarm: &mut Alarm) -> Stored<()> {
        for &key in self.followed.keys() {
            while let Some(source) = self.sources.transient(key)
                && let Some(branch) = source.overdue(cx.now.steady, self.state.gap_wait, alarm)
                && let Some(log) = self.sources.edit(key).and_then(|source| source.logs.get_mut(&branch))
            {
                log.give_up(cx, &self.state.reading(key))?;
            }
        }
        Ok(())
    }

    fn members(&self) -> Vec<MemberStatus> {
        let (state, mut posters) = (&self.state, BTreeMap::new());
        for (branch, log) in self.sources.get(&state.key).into_iter().flat_map(|source| &source.logs) {
            if branch.poster != state.outbox.branch.poster {
                let heard: &mut Option<_> = posters.entry(&log.name).or_default();
                *heard = log.wrote.max(*heard);
            }
        }
        if state.role != Role::Owner {
            posters.entry(&state.owner).or_default();
        }
        let member = |name: &String, role, me, heard| MemberStatus {
            name: name.clone(),
            role,
            fingerprint: if role == Role::Reader { String::new() } else { state.key.to_string() },
            me,
            acknowledged: 0,
            behind: false,
            knows_roster: true,
            heard,
            silent: !me && state.watch.as_ref().is_some_and(|watch| watch.silent),
        };
        let role = |name| if state.role != Role::Owner && name == &state.owner { Role::Owner } else { Role::Member };
        let others = posters.into_iter().map(|(name, heard)| member(name, role(name), false, heard));
        others.chain([member(&state.me, state.role, true, None)]).collect()
    }
}

impl Public for Feed {
    fn name(&self) -> &str {
        &self.state.name
    }

    fn kind(&self) -> Kind {
        Kind::Feed
    }

    fn change(&mut self, cx: &mut Context, change: &Change) -> Result<(), Error> {
        let other_carrier = change.carrier.is_some_and(|carrier| carrier != TopicCarrier::Tree);
        if change.buckets.is_some() || change.rotation.is_some() || other_carrier || change.renew {
            return Err(lacks(self, "buckets, rotation or secret, and no carrier but its tree"));
        }
        if matches!(change.expect, Some((Some(_), _))) || change.follow.is_some() || change.allow.is_some() {
            return Err(lacks(self, "roster, so it takes no --member, --follow or --allow"));
        }
        let every = change.expect.as_ref().map(|(_, expected)| expected.map(|expected| millis(expected.every)));
        if every.flatten().is_some_and(|every| every < SECOND) {
            return Err(Error::Setting("a writer can be expected at most once a second".into()));
        }
        if change.depth.is_some_and(|depth| depth > limits::DEPTH) {
            return Err(Error::Setting(format!("vouches are followed for 0 to {} steps", limits::DEPTH)));
        }
        let state = self.state.edit();
        state.gap_wait = change.gap_wait.map_or(state.gap_wait, millis);
        state.depth = change.depth.unwrap_or(state.depth);
        if let Some(schema) = &change.schema {
            state.schema.clone_from(schema);
        }
        if let Some(every) = every {
            state.watch = every.map(|every| Watch::new(every, cx.now.wall));
        }
        Ok(self.weave(cx)?)
    }

    fn accept(&mut self, cx: &mut Context, contents: Vec<Content>) -> Result<Vec<Receipt>, Error> {
        self.write(cx, contents)
    }

    fn handle_outcome(&mut self, _: &mut Context, _: Ticket, _: Outcome) -> Stored<()> {
        Ok(())
    }

    fn poll(&mut self, cx: &mut Context, carrier: &mut Carrier) -> Stored<u64> {
        let mut alarm = Alarm::NEVER;
        if carrier.network.trees && alarm.is_due(self.state.outbox.paused_until, cx.now.steady) {
            self.transmit(cx, &mut carrier.posts)?;
        }
        if std::mem::take(&mut self.rewoven) {
            self.weave(cx)?;
        }
        self.give_up_gaps(cx, &mut alarm)?;
        self.judge_silence(cx, carrier.network.trees, &mut alarm)?;
        self.state.save(cx.storage, Key::Feed(self.id))?;
        self.sources.save(cx.storage, |key| Key::FeedSource(self.id, key))?;
        Ok(alarm.0)
    }

    fn status(&self) -> ChannelStatus {
        let state = &self.state;
        let others = self.followed.iter().filter(|(_, strand)| strand.steps > 0);
        let writer = |key| Some(self.sources.get(key)?.name()?.into());
        let mut followed: Vec<_> =
            others.map(|(key, strand)| Followed { key: *key, steps: strand.steps, writer: writer(key) }).collect();
        followed.sort_by_key(|followed| followed.steps);
        let vouches = self.vouches().into_iter().collect();
        let expected =
            |watch: &Watch| Expectation { every: Duration::from_millis(watch.every), sign: Expect::Messages };
        ChannelStatus {
            name: state.name.clone(),
            kind: Kind::Feed,
            me: state.me.clone(),
            role: state.role,
            removed: false,
            follow: true,
            topics: TopicSettings { carrier: TopicCarrier::Tree, ..TopicSettings::default() },
            plain: None,
            feed: Some(FeedStatus {
                key: state.key,
                depth: state.depth,
                vouches,
                followed,
                beyond_limit: self.beyond_limit,
            }),
            streams: self.streams().collect(),
            schemas: state.schema.iter().cloned().collect(),
            gap_wait: Duration::from_millis(state.gap_wait),
            expectations: state.watch.iter().map(|watch| (None, expected(watch))).collect(),
            progress: self.progress(),
            members: self.members(),
        }
    }

    fn progress(&self) -> Progress {
        self.state.outbox.progress()
    }

    fn is_waiting(&self) -> bool {
        !self.is_current() || self.streams().any(|key| self.sources.get(&key).is_some_and(Source::is_stalled))
    }

    fn is_flushed(&self) -> bool {
        self.state.outbox.is_empty()
    }
}
