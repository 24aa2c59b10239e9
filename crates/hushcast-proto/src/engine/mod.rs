//! The engine: every conversation of one home, behind one synchronous interface.

mod channels;
mod directory;
mod feeds;
#[cfg(feature = "fuzzing")]
pub mod forge;
mod join;
mod offer;
mod once;
mod publics;
mod quota;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use self::channels::NewChannel;
use self::directory::{Directory, Listener};
use self::join::Joining;
pub use self::join::{JoinOptions, JoinState};
use self::offer::Offer;
pub use self::offer::{InviteOptions, InviteStatus};
pub use self::once::Once;
use self::publics::Publics;
use crate::carrier::{Alarm, Carrier};
use crate::context::{DAY, SECOND};
use crate::conversation::{Arrival, Conversation};
use crate::envelope::Nametag;
use crate::feed::Feed;
use crate::identity::Identity;
use crate::ids::ConversationId;
use crate::plain::Plain;
use crate::rows::{Key, Row, Table, read};
use crate::window::day_of;
use crate::{
    Context, History, InviteId, Network, Outcome, PlainTopic, Post, Publish, Reach, Refusal, Secret, StorageError,
    Streams, Ticket, Timestamp, Topic,
};

/// Stores take timestamps within 20 s of their own clocks, so two members' may be twice that apart.
pub const CLOCK_SKEW: i64 = 45 * SECOND as i64;
/// The pause after nobody took an envelope.
const PAUSE: u64 = SECOND / 5;
/// How many windows one [`Interest`] spans at most, where each needs its own topics.
const WINDOWS_AT_ONCE: u64 = 24;

/// What to do once the transaction has committed.
#[derive(Debug, Default)]
pub struct Actions {
    /// Envelopes to publish, in this order.
    pub publish: Vec<Publish>,
    /// Show again the envelopes since this time that were not dealt with for good; strangers' too, if there are
    /// [new keys](Engine::take_new_keys). Record it in the same transaction.
    pub refetch: Option<Timestamp>,
    /// The named topics whose meshes to be in from now on, if they have changed.
    pub meshes: Option<BTreeSet<Topic>>,
    /// The streams to be subscribed to from now on.
    pub streams: Streams,
    /// Packets to post on them, in this order.
    pub posts: Vec<Post>,
    /// The steady time at which to call [`Engine::poll`] again, if nothing else happens first.
    pub wake: Option<u64>,
}

/// What to ask a store for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interest {
    /// The start of the span, which is later than asked if nothing earlier can concern this home.
    pub from: Timestamp,
    /// Its end, which may fall short of the end asked for.
    pub until: Timestamp,
    /// The topics that may hold something for this home in that span.
    pub topics: BTreeSet<Topic>,
    /// The plain topics that this home reads in that span.
    pub plain: BTreeSet<PlainTopic>,
}

/// How an envelope reached this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// With everything else on its shard.
    Relay,
    /// By asking a store or a filter for topics.
    Request,
}

/// All the protocol state of one home.
///
/// Within one transaction, make any number of requests and `handle_*` calls, then call
/// [`poll`](Self::poll), commit, and only then act on its [`Actions`] and answer the requests.
pub struct Engine {
    identity: Arc<Identity>,
    conversations: BTreeMap<ConversationId, Conversation>,
    names: BTreeMap<String, ConversationId>,
    publics: Publics,
    offers: Table<InviteId, Offer>,
    joinings: Table<InviteId, Joining>,
    refusals: BTreeMap<InviteId, Refusal>,
    directory: Directory,
    carrier: Carrier,
    /// A new plain topic wants the history from this time.
    refetch: Option<Timestamp>,
}

impl Engine {
    /// Loads a home's state, giving it an identity if it has none.
    pub fn open(cx: &mut Context) -> Result<Self, StorageError> {
        let mut rows = Vec::new();
        for (key, value) in cx.storage.states()? {
            rows.push((read::<Key>(&key)?, value));
        }
        // In the order of `Key`, each row comes after the rows that it needs.
        rows.sort_by_key(|(key, _)| *key);
        let seed = match rows.first() {
            Some((Key::Identity, seed)) => read(seed)?,
            Some(_) => return Err(StorageError::damaged("its identity")),
            None => {
                let seed = Secret::random(cx.rng);
                Key::Identity.put(cx.storage, Some(&seed))?;
                seed
            }
        };
        let mut engine = Self {
            identity: Arc::new(Identity::from_seed(&seed)),
            conversations: BTreeMap::new(),
            names: BTreeMap::new(),
            publics: Publics::default(),
            offers: Table::default(),
            joinings: Table::default(),
            refusals: BTreeMap::new(),
            directory: Directory::default(),
            carrier: Carrier::default(),
            refetch: None,
        };
        engine.carrier.cut_off = Some(cx.now);
        for (key, value) in rows {
            match key {
                Key::Identity => {}
                Key::Ledger => engine.carrier.budget.ledger = Row::loaded(read(&value)?),
                Key::Offer(id) => engine.offers.load(id, read(&value)?),
                Key::Joining(id) => engine.joinings.load(id, read(&value)?),
                Key::Plain(id) => engine.publics.plain.push(Plain::new(id, Row::loaded(read(&value)?))),
                Key::Feed(id) => engine.publics.feeds.push(Feed::new(id, Row::loaded(read(&value)?))),
                Key::FeedSource(id, key) => {
                    let feed = engine.publics.feeds.iter_mut().find(|feed| feed.id == id);
                    feed.ok_or_else(|| StorageError::damaged("a feed"))?.sources.load(key, read(&value)?);
                }
                Key::Charter(id) => {
                    engine.add(Conversation::new(id, engine.identity.clone(), Row::loaded(read(&value)?)))
                }
                Key::Pair(id) | Key::Contact(id, _) | Key::Channel(id, _) | Key::Log(id, _) => {
                    let conversation = engine.conversations.get_mut(&id);
                    conversation.ok_or_else(|| StorageError::damaged("a channel"))?.load(key, &value)?;
                }
            }
        }
        Ok(engine)
    }

    fn add(&mut self, conversation: Conversation) {
        self.names.insert(conversation.charter.name.clone(), conversation.id);
        self.conversations.insert(conversation.id, conversation);
        self.directory.invalidate();
    }

    /// Marks the conversation as having work to do.
    fn touch(&mut self, id: ConversationId) -> Option<&mut Conversation> {
        let conversation = self.conversations.get_mut(&id)?;
        conversation.alarm = Alarm(0);
        Some(conversation)
    }

    /// This home's fingerprint, as other members see it.
    pub fn fingerprint(&self) -> String {
        self.identity.public.fingerprint()
    }

    /// Whether an envelope is meant for this home. It costs one short MAC for each live key, and
    /// needs no transaction.
    pub fn recognises(&mut self, now: Timestamp, timestamp: Timestamp, envelope: &[u8]) -> bool {
        Nametag::of(envelope).is_some_and(|nametag| !self.listeners(now, timestamp, nametag).is_empty())
    }

    /// The version of an envelope that bears one of this home's nametags, and is too new to be opened. Anyone can
    /// copy a nametag, so it is only a hint.
    pub fn newer_version(&mut self, now: Timestamp, timestamp: Timestamp, envelope: &[u8]) -> Option<u8> {
        let (nametag, version) = Nametag::of_newer(envelope)?;
        (!self.listeners(now, timestamp, nametag).is_empty()).then_some(version)
    }

    /// Takes in a Waku payload and its timestamp. Returns whether it is dealt with for good; if not, it
    /// is a stranger's, which writes nothing, or is to be shown again on a [refetch](Actions::refetch).
    pub fn handle_envelope(
        &mut self,
        cx: &mut Context,
        source: Source,
        timestamp: Timestamp,
        envelope: &[u8],
    ) -> Result<bool, StorageError> {
        let Some(nametag) = Nametag::of(envelope) else { return Ok(false) };
        let light = self.carrier.network.light;
        for listener in self.listeners(cx.now.wall, timestamp, nametag) {
            let keys = self.keys(listener, day_of(timestamp));
            let Some(plaintext) = keys.and_then(|keys| keys.open(timestamp, envelope)) else { continue };
            if self.directory.has_seen(nametag) {
                return Ok(true);
            }
            match listener {
                Listener::Offer(id) => self.handle_request(id, timestamp, &plaintext),
                Listener::Joining(id) => self.handle_answer(cx, id, &plaintext)?,
                Listener::Conversation(id, era) => {
                    let Some(conversation) = self.touch(id) else { continue };
                    let arrival = Arrival { era, timestamp, asked_for: source == Source::Request, light };
                    let understood = conversation.handle_packet(cx, arrival, &plaintext)?;
                    let copy_heard = conversation.copy_heard.take();
                    if std::mem::take(&mut conversation.rekeyed) {
                        self.directory.invalidate();
                    }
                    if let Some(time) = copy_heard {
                        self.carrier.budget.yield_to_copy(cx.now.wall, time, source == Source::Relay);
                    }
                    if !understood {
                        return Ok(false);
                    }
                }
            }
            self.directory.remember(nametag);
            return Ok(true);
        }
        Ok(false)
    }

    /// Reports what became of an envelope.
    pub fn handle_outcome(&mut self, cx: &mut Context, ticket: Ticket, outcome: Outcome) -> Result<(), StorageError> {
        if outcome == Outcome::Failed {
            self.carrier.paused_until = cx.now.steady + PAUSE;
        }
        let Some(sent) = self.carrier.land(ticket) else {
            return self.publics.iter_mut().try_for_each(|public| public.handle_outcome(cx, ticket, outcome));
        };
        self.touch(sent.conversation).map_or(Ok(()), |conversation| conversation.handle_outcome(cx, sent, outcome))
    }

    /// Reports a change in the network. A new engine takes it to be out of reach and unread.
    pub fn handle_network(&mut self, cx: &mut Context, network: Network) {
        let before = std::mem::replace(&mut self.carrier.network, network);
        if before == network {
            return;
        }
        self.carrier.absent |= before.reach == Reach::Nowhere || before.history == History::Unread;
        if self.carrier.is_settled() && std::mem::take(&mut self.carrier.absent) {
            self.carrier.returned_at = cx.now.steady;
        }
        self.carrier.cut_off = (network.reach == Reach::Nowhere).then(|| self.carrier.cut_off.unwrap_or(cx.now));
        for conversation in self.conversations.values_mut() {
            conversation.alarm = Alarm(0);
            if network.reach > before.reach {
                conversation.retry_now();
            }
        }
    }

    /// Reports the named topics that have a mesh: those that a peer relays, or this node for others.
    pub fn handle_meshes(&mut self, meshes: BTreeSet<Topic>) {
        self.carrier.meshes = meshes;
    }

    /// Has every conversation, or that of one channel, send a head soon. That is how a home that has
    /// been away learns of what the stores no longer hold.
    pub fn announce(&mut self, cx: &mut Context, channel: Option<&str>) {
        let only = channel.map(|name| self.find(name).ok().map(|(id, _)| id));
        for conversation in self.conversations.values_mut().filter(|c| only.is_none_or(|id| id == Some(c.id))) {
            conversation.alarm = Alarm(0);
            conversation.speak_soon(cx);
        }
    }

    /// The process is about to exit: acknowledgements and repairs no longer wait their turn.
    pub fn hurry(&mut self) {
        self.carrier.hurried = true;
        self.conversations.values_mut().for_each(|conversation| conversation.alarm = Alarm(0));
    }

    /// Whether nothing is under way or about to be sent. What waits for the quota is not.
    pub fn is_quiet(&self) -> bool {
        self.carrier.is_empty()
            && (self.carrier.budget.has_claims() || self.conversations.values().all(Conversation::is_quiet))
    }

    /// Whether another node has everything that this home has written.
    pub fn is_flushed(&self) -> bool {
        self.conversations.values().all(Conversation::is_flushed)
            && self.publics.iter().all(|public| public.is_flushed())
    }

    /// Whether this home has no channel and is joining none.
    pub fn is_empty(&self) -> bool {
        self.conversations.is_empty() && self.joinings.is_empty() && self.publics.iter().next().is_none()
    }

    /// Without a quota, this is all of [`poll`](Self::poll).
    fn poll_round(&mut self, cx: &mut Context) -> Result<Actions, StorageError> {
        let steady = cx.now.steady;
        let mut alarm = Alarm::NEVER;
        let paused = !alarm.is_due(self.carrier.paused_until, steady);
        if self.carrier.is_open(steady) {
            self.send_requests(cx, &mut alarm);
            if self.carrier.network.history == History::Complete {
                self.answer_requests(cx)?;
            }
        }

        let (mut refetch, mut meshes_changed) = (self.refetch.take(), false);
        for conversation in self.conversations.values_mut() {
            // A claim on the quota has to be made again in every round.
            let may_have_room = self.carrier.has_room() || self.carrier.budget.quota.is_some();
            if conversation.alarm.0 <= steady || conversation.waits_for_room && may_have_room {
                conversation.poll(cx, &mut self.carrier)?;
                if paused {
                    conversation.alarm.set(self.carrier.paused_until);
                }
            }
            alarm.set(conversation.alarm.0);
            meshes_changed |= std::mem::take(&mut conversation.meshes_changed);
            refetch = refetch.into_iter().chain(conversation.refetch.take()).min();
            if std::mem::take(&mut conversation.rekeyed) {
                self.directory.invalidate();
            }
        }
        for public in self.publics.iter_mut() {
            alarm.set(public.poll(cx, &mut self.carrier)?);
        }
        self.offers.save(cx.storage, Key::Offer)?;
        self.joinings.save(cx.storage, Key::Joining)?;
        Ok(Actions {
            publish: std::mem::take(&mut self.carrier.ready),
            refetch: refetch.map(|time: Timestamp| time.saturating_sub(CLOCK_SKEW).max(0)),
            meshes: meshes_changed.then(|| self.conversations.values().flat_map(|it| &it.meshes).copied().collect()),
            streams: self.streams(),
            posts: std::mem::take(&mut self.carrier.posts),
            wake: Some(alarm.0).filter(|&time| time != Alarm::NEVER.0),
        })
    }

    /// What to fetch for the time from `from` to `until`. `None` if this home has no channel.
    pub fn interest(&mut self, from: Timestamp, until: Timestamp) -> Option<Interest> {
        let network @ Network { light, .. } = self.carrier.network;
        let conversations = self.conversations.values().filter(|conversation| !conversation.charter.is_removed());
        let starts = conversations
            .map(|conversation| conversation.horizon(network))
            .chain(self.joinings.values().map(|joining| network.earliest(joining.since)));
        let private = starts.min();
        let horizons = self.publics.plain.iter().map(|plain| network.earliest(plain.horizon(until)));
        let from = from.max(horizons.chain(private).min()?);
        let window = self.conversations.values().filter_map(|c| c.shortest_named_window(light)).min();
        // Some stores refuse a span of more than a day.
        let span = window.map_or(DAY, |window| DAY.min(window * WINDOWS_AT_ONCE));
        let until = until.clamp(from, from.saturating_add(span as i64 - 1));

        let read = self.publics.plain.iter().filter(|plain| network.earliest(plain.horizon(until)) <= until);
        let plain = read.map(|plain| plain.topic().clone()).collect();
        let mut topics = BTreeSet::new();
        // A plain topic's history is no reason to fetch the crowd's.
        if let Some(private) = private.filter(|&private| from < private) {
            return Some(Interest { from, until: until.min(private - 1), topics, plain });
        }
        for conversation in self.conversations.values_mut().filter(|conversation| !conversation.charter.is_removed()) {
            conversation.interest(from, until, network, &mut topics);
        }
        let doors =
            self.offers.values().map(|offer| &offer.door).chain(self.joinings.values().map(|joining| &joining.door));
        doors.for_each(|door| door.interest(light, &mut topics));
        Some(Interest { from, until, topics, plain })
    }
}
