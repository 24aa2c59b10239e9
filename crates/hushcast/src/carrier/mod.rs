//! Between the engine and the Waku node. It runs on the home's thread; whatever waits for the network
//! runs as a task, and reports back as [`News`].

mod clock;
mod fetch;
mod inbound;
mod light;
mod named;
mod peers;
mod publish;
mod quota;
mod report;
mod seen;
mod stores;
mod streams;
mod timekeepers;
#[cfg_attr(not(feature = "trees"), path = "no_trees.rs")]
mod trees;
mod unopened;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use hushcast_proto::{CLOCK_SKEW, Context, Engine, History, Network, Outcome, PlainTopic, Reach, Timestamp, Topic};
use hushcast_waku::{Delivery, Node, Peer, PeerId, Subscription, WakuMessage, auto_shard};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use self::clock::Clock;
pub use self::clock::system_time;
pub(crate) use self::fetch::query;
use self::light::Light;
pub(crate) use self::publish::publish;
use self::publish::{Absence, Landing, Outgoing};
use self::quota::{Loan, Proving};
use self::seen::Seen;
use self::stores::Stores;
pub(crate) use self::streams::add_ways;
use self::trees::Trees;
use self::unopened::Unopened;
use crate::db::{Db, Remembered, Stored};
use crate::directory::Directory;
use crate::{ChannelError, Error, Options};

/// In a millisecond.
pub(crate) const NANOS: i64 = 1_000_000;
/// One batch takes no more live envelopes once it holds this many bytes.
const BATCH_BYTES: usize = 4 << 20;
/// How long a named peer that has neither answered nor refused is waited for.
const DIALLING: Duration = Duration::from_secs(5);

const NOT_BUILT_IN: &str = "this program was built without trees; turn on the `trees` feature of the hushcast crate";

pub(crate) enum News {
    Tree(trees::Event),
    Live(Delivery),
    Peers,
    Pass(PeerId, u64, fetch::Step),
    /// A store was seen to hold a message of this time.
    Oldest(PeerId, Timestamp),
    Landed(Vec<Landing>),
    /// How many milliseconds ahead a peer's clock is, if it has a say in ours.
    Time(PeerId, Option<i64>),
    /// The RLN group has changed, or whether it can be read.
    Group,
    Loan(Loan),
}

pub(crate) fn millis(message: &WakuMessage) -> Timestamp {
    message.timestamp.unwrap_or(0).div_euclid(NANOS)
}

pub(crate) fn shard_of(topic: &PlainTopic, shard_count: u16) -> Result<u16, Error> {
    let shard = topic.shard.map_or_else(|| auto_shard(&topic.content_topic, shard_count), Ok);
    let usable = match shard {
        Ok(shard) if shard < shard_count => return Ok(shard),
        Ok(shard) => format!("this network has shards 0 to {}, and no shard {shard}", shard_count - 1),
        Err(error) => format!("{error}, unless --shard says where it travels"),
    };
    Err(ChannelError::Setting(usable).into())
}

pub(crate) struct Carrier {
    directory: Option<Directory>,
    options: Options,
    runtime: Handle,
    remembered: Remembered,
    /// The home has changed networks or RLN groups, so the node is started again after the commit.
    moving: bool,
    pub(crate) clock: Clock,

    node: Node,
    trees: Trees,
    nodes: watch::Sender<Node>,
    peers: Vec<Peer>,
    peer_changes: watch::Receiver<Vec<Peer>>,
    dialling_since: Instant,
    /// Only while the home has channels, so that a plain relay never wakes this thread.
    live: Option<Subscription>,
    /// What feeds `live` on a light node.
    light: Option<Light>,
    news: mpsc::Receiver<News>,
    reports: mpsc::Sender<News>,
    publisher: mpsc::Sender<Vec<Outgoing>>,
    sealed: Vec<Outgoing>,
    proving: Proving,
    /// The named topics that this node relays for its own channels, and those that it is to after the commit.
    joined: BTreeSet<Topic>,
    to_join: Option<BTreeSet<Topic>>,
    /// The engine has yet to be told which named topics the peers relay.
    peers_changed: bool,

    stores: Stores,
    passes: u64,
    seen: Seen,
    /// Apart, since strangers' envelopes are many and matter only after a change of keys.
    strangers: Unopened,
    premature: Unopened,
    /// The start and the topics of the latest pass.
    asked_for: (Timestamp, BTreeSet<Topic>),
    /// The session in which each named peer was last asked the time, when, and whether it has yet to say.
    timekeepers: BTreeMap<PeerId, (u64, Instant, bool)>,
    /// What the engine was last told.
    told: Network,
    caught_up_at: Option<Instant>,
    /// The channels, or with `None` all, in which a head has announced this process.
    announced: HashSet<Option<String>>,
    absence: Option<Absence>,
}

impl Carrier {
    pub(crate) async fn start(
        db: &Db,
        directory: Option<Directory>,
        options: Options,
        runtime: Handle,
    ) -> Result<Self, Error> {
        let mut remembered = peers::recall(db, &options)?;
        let proving = Proving::new();
        let (node, trees) =
            peers::start_node(&mut remembered, (db, directory.as_ref()), &proving, &options, &runtime).await?;
        db.remember(&remembered)?;
        let (reports, news) = mpsc::channel(8);
        let gone_by = db.furthest_fetched()? + CLOCK_SKEW;
        let mut carrier = Self {
            directory,
            runtime,
            remembered,
            moving: false,
            clock: Clock::new(),
            nodes: watch::Sender::new(node.clone()),
            peers: Vec::new(),
            peer_changes: node.peers(),
            dialling_since: Instant::now(),
            live: None,
            light: None,
            news,
            reports,
            publisher: mpsc::channel(1).0,
            sealed: Vec::new(),
            proving,
            joined: BTreeSet::new(),
            to_join: None,
            peers_changed: true,
            stores: Stores::new(node.peer_id()),
            passes: 0,
            seen: Seen::default(),
            strangers: Unopened::new(gone_by),
            premature: Unopened::new(gone_by),
            asked_for: Default::default(),
            timekeepers: BTreeMap::new(),
            told: Network::default(),
            caught_up_at: None,
            announced: options.serve.iter().map(|_| None).collect(),
            absence: None,
            options,
            node,
            trees,
        };
        carrier.connect();
        Ok(carrier)
    }

    /// Ties a new engine or a new node in. Reports meant for an earlier one find no receiver.
    fn connect(&mut self) {
        (self.reports, self.news) = mpsc::channel(8);
        let (publisher, queue) = mpsc::channel(1024);
        self.runtime.spawn(publish::run(self.node.clone(), queue, self.reports.clone()));
        self.publisher = publisher;
        self.peer_changes = self.node.peers();
        self.stores = Stores::new(self.node.peer_id());
        self.timekeepers.clear();
        self.seen = Seen::default();
        self.to_join = Some(BTreeSet::new());
        self.sealed.clear();
        self.proving.connect(&self.node);
        self.trees.start_over();
        self.light = None;
        (self.live, self.told, self.caught_up_at) = (None, Network::default(), None);
        self.follow_peers();
    }

    /// After a failed transaction: the engine is new, and has lost what it was shown.
    pub(crate) fn start_over(&mut self, db: &Db) -> Stored<()> {
        self.remembered = db.remembered()?.unwrap_or_else(|| self.remembered.clone());
        self.moving = false;
        self.connect();
        Ok(())
    }

    pub(crate) async fn stop(self) {
        drop((self.stores, self.publisher, self.news));
        let node = self.node;
        let _runtime_gone = self.runtime.spawn(async move { node.shutdown().await }).await;
        if let Some(directory) = self.directory.filter(|_| self.trees.is_carrying()) {
            // Without its key it is only in the way.
            let _gone = std::fs::remove_file(directory.tree_cache());
        }
    }

    pub(crate) fn nodes(&self) -> watch::Receiver<Node> {
        self.nodes.subscribe()
    }

    pub(crate) fn is_serving(&self) -> bool {
        self.options.serve.is_some()
    }

    /// Whether the stores have been read to the end since the last absence.
    pub(crate) fn is_current(&self) -> bool {
        self.told.reach > Reach::Nowhere && self.told.history == History::Complete
    }

    /// Whether envelopes can leave now.
    pub(crate) fn is_open(&self) -> bool {
        self.told.reach > Reach::Nowhere && self.told.history > History::Unread
    }

    /// When catch-up first ended after the last absence.
    pub(crate) fn caught_up_at(&self) -> Instant {
        self.caught_up_at.unwrap_or_else(Instant::now)
    }

    pub(crate) fn catch_up_again(&mut self) {
        self.stores.next_round();
    }

    pub(crate) fn is_first_announcement(&mut self, channel: Option<&str>) -> bool {
        let first = !self.announced.contains(&None) && self.announced.insert(channel.map(str::to_owned));
        self.caught_up_at = self.caught_up_at.map(|at| if first { Instant::now() } else { at });
        first
    }

    pub(crate) async fn news(&mut self) -> News {
        let live = futures::future::OptionFuture::from(self.live.as_mut().map(Subscription::recv));
        tokio::select! {
            Some(news) = self.news.recv() => news,
            Ok(()) = self.peer_changes.changed() => News::Peers,
            Some(news) = self.proving.news() => news,
            Some(event) = self.trees.next_event() => News::Tree(event),
            Some(Some(delivery)) = live => News::Live(delivery),
        }
    }

    /// Adds what else has come, up to one batch's worth.
    pub(crate) fn more_news(&mut self, news: &mut Vec<News>) {
        news.extend(std::iter::from_fn(|| self.news.try_recv().ok()).take(8));
        news.extend(std::iter::from_fn(|| self.trees.ready_event()).take(BATCH_BYTES >> 10).map(News::Tree));
        let mut bytes = 0;
        while bytes < BATCH_BYTES
            && let Some(delivery) = self.live.as_mut().and_then(Subscription::try_recv)
        {
            bytes += if let Delivery::Message(received) = &delivery { received.message.payload.len() + 256 } else { 0 };
            news.push(News::Live(delivery));
        }
    }

    pub(crate) fn handle(&mut self, news: News, engine: &mut Engine, db: &mut Db) -> Stored<()> {
        match news {
            News::Live(delivery) => self.handle_live(delivery, engine, db)?,
            News::Tree(event) => self.handle_tree(event, engine, db)?,
            News::Peers => self.follow_peers(),
            News::Pass(store, number, step) => self.handle_step(store, number, step, engine, db)?,
            News::Oldest(store, time) => db.note_earliest(store, time)?,
            News::Landed(landings) => {
                let mut cx = Context { storage: db, rng: &mut rand::rng(), now: self.clock.now() };
                for Landing { ticket, outcome, absence } in landings {
                    self.absence = if outcome == Outcome::Stored { None } else { absence.or(self.absence) };
                    engine.handle_outcome(&mut cx, ticket, outcome)?;
                }
            }
            News::Time(peer, ahead) => self.handle_time(peer, ahead),
            News::Group => self.log_group(),
            News::Loan(loan) => self.lend(loan, engine),
        }
        Ok(())
    }

    fn follow_peers(&mut self) {
        self.peers = self.peer_changes.borrow_and_update().clone();
        self.peers_changed = true;
        let archive = !self.remembered.light && self.options.serve.as_ref().is_some_and(|serve| serve.store.is_some());
        // Stores keep no proofs, so under RLN any peer could pass in its own what the relay refused. Only a
        // home that depends on discovery for its history has no choice.
        let has_named = self.peers.iter().any(|peer| peer.connected && peer.store && peer.wanted);
        let unnamed_too = self.remembered.rln.is_none() || !has_named && self.is_searching();
        self.stores.follow(&self.peers, archive, unnamed_too);
    }

    fn began_dialling(&mut self) {
        self.dialling_since = Instant::now();
    }

    /// Until when some named peer or a first discovered store may still turn up, or say what time it is.
    fn dialling(&self) -> Option<Instant> {
        let until = self.dialling_since + DIALLING;
        let decided = |id: &PeerId| {
            self.peers.iter().any(|peer| peer.id == *id && (is_usable(peer) || peer.last_error.is_some()))
        };
        let searching = self.is_searching() && !self.peers.iter().any(|peer| peer.store && is_usable(peer));
        (until > Instant::now() && (searching || !self.named_peers().iter().all(decided))).then_some(until)
    }

    fn has_archive(&self) -> bool {
        self.stores.stores.contains_key(&self.node.peer_id())
    }

    fn reach(&self) -> Reach {
        match self.peers.iter().any(is_usable) {
            true if stores::witnesses(&self.peers).is_empty() => Reach::Relay,
            true => Reach::Store,
            // A node that names no peer is the network: the others come to it.
            false if self.is_serving() && self.has_archive() && !self.remembered.names_a_way_in() => Reach::Relay,
            false => Reach::Nowhere,
        }
    }

    /// Ends a transaction's work: tells the engine about the network, polls it, and starts the passes
    /// that are due. Returns when to be called again.
    pub(crate) fn poll(&mut self, engine: &mut Engine, db: &mut Db, eager: bool) -> Stored<Option<Instant>> {
        if self.live.is_none() && !engine.is_empty() {
            let (light, pushes) = self.remembered.light.then(|| Light::start(&self.node)).unzip();
            (self.light, self.live) = (light, pushes.or_else(|| Some(self.node.subscribe())));
            self.stores.next_round();
        }
        let reach = self.reach();
        let returning = self.told.reach == Reach::Nowhere && reach > Reach::Nowhere;
        if returning {
            self.stores.come_back();
            (self.caught_up_at, self.absence) = (None, None);
        }
        let timeless = self.ask_the_time();
        let (history, history_changes) = self.stores.history(self.dialling());
        let clock_lead = self.clock.correction.saturating_neg().clamp(0, u32::MAX.into()) as u32;
        self.told = Network {
            reach,
            history: if timeless { History::Unread } else { history },
            light: self.remembered.light,
            trees: !engine.is_empty() && self.reaches_trees(reach),
            clock_lead,
            clock_lag: self.clock.correction.try_into().unwrap_or(0),
            archive: self.has_archive(),
        };
        if self.told.history == History::Complete {
            self.caught_up_at.get_or_insert_with(Instant::now);
        }

        let mut cx = Context { storage: db, rng: &mut rand::rng(), now: self.clock.now() };
        engine.handle_network(&mut cx, self.told);
        engine.handle_quota(self.quota());
        if !engine.is_empty() && std::mem::take(&mut self.peers_changed) {
            engine.handle_meshes(self.meshes());
        }
        for channel in self.announced.iter().filter(|_| returning) {
            engine.announce(&mut cx, channel.as_deref());
        }
        let engine_wake = loop {
            let mut actions =
                engine.poll(&mut Context { storage: db, rng: &mut rand::rng(), now: self.clock.now() })?;
            let landed = self.hand_to_trees(&mut actions.publish, (actions.streams, actions.posts), engine, db)?;
            self.seal_for_waku(actions.publish, db)?;
            self.to_join = actions.meshes.or(self.to_join.take());
            match actions.refetch {
                Some(since) => self.refetch(since, engine, db)?,
                None if landed => {}
                None => break actions.wake,
            }
        };

        let (now, shard_count) = (self.clock.now().wall, self.remembered.shard_count);
        let topics_change = self.light.as_mut().map(|light| light.follow(engine, now, shard_count));
        let mut wake = [
            engine_wake.and_then(|steady| self.clock.instant(steady)),
            history_changes,
            topics_change,
            self.trees.deadline(),
            self.dialling(),
        ]
        .into_iter()
        .flatten()
        .min();
        // nwaku keeps a node that has just restarted out of its mesh for a minute.
        let feeds_us = |peer: &Peer| if self.told.light { peer.filter } else { peer.clock || !peer.mesh.is_empty() };
        let unmeshed = !self.peers.iter().any(feeds_us);
        // Where a pass starts and ends depends on the time, so it waits until that is known.
        for (store, due) in self.stores.schedule(eager || unmeshed).into_iter().filter(|_| !timeless) {
            if due <= Instant::now() {
                self.start_pass(store, db)?;
            } else if !engine.is_empty() {
                wake = wake.into_iter().chain([due]).min();
            }
        }
        Ok(wake)
    }

    /// The transaction has committed, so its envelopes may leave.
    pub(crate) async fn release(&mut self, db: &Db) -> Result<(), Error> {
        self.proving.release(&self.node);
        if let Some(wanted) = self.to_join.take() {
            self.join_meshes(wanted).await;
        }
        self.trees.release().await;
        if !self.sealed.is_empty() {
            // The engine's window keeps far fewer batches under way than the queue holds.
            self.publisher.send(std::mem::take(&mut self.sealed)).await.map_err(|_| Error::Closed)?;
        }
        if std::mem::take(&mut self.moving) {
            let home = (db, self.directory.as_ref());
            (self.node, self.trees) =
                peers::start_node(&mut self.remembered, home, &self.proving, &self.options, &self.runtime).await?;
            self.nodes.send_replace(self.node.clone());
            self.connect();
        }
        Ok(())
    }
}

/// Whether a peer would take an envelope.
fn is_usable(peer: &Peer) -> bool {
    peer.connected && (!peer.shards.is_empty() || peer.wanted && peer.lightpush)
}
