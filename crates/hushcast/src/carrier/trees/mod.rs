//! Between the engine and the node's subscription trees.

mod lanes;

use std::collections::{BTreeMap, BTreeSet};

use hushcast_proto::{Context, Engine, Post, Secret, StreamKey, StreamNews, Streams, Ticket, Timestamp};
pub(crate) use hushcast_tree::Event;
use hushcast_tree::{Config, DEFAULT_RATE, EncryptedFile, Packet, Role, Writer};
use hushcast_waku::{Node, PeerId};
use tokio::sync::mpsc;
use tokio::time::Instant;

use self::lanes::{Incoming, Outgoing};
use crate::db::Stored;
use crate::directory::Directory;
use crate::{Error, Options, TreePlace, TreesStatus};

const _: () = assert!(
    hushcast_proto::PACKET_BODY == hushcast_tree::MAX_BODY
        && hushcast_proto::CACHED_PACKETS == hushcast_tree::CACHED_PACKETS as u64
);

pub(super) const BUILT_IN: bool = true;

pub(super) struct Trees {
    handle: hushcast_tree::Trees,
    carrying: bool,
    /// `None` until the present engine has a stream.
    events: Option<mpsc::Receiver<Event>>,
    /// What the engine wants, and what the node has been told.
    wanted: Streams,
    followed: Streams,
    /// Those that no connected node leads to.
    stranded: BTreeSet<StreamKey>,
    incoming: BTreeMap<StreamKey, Incoming>,
    outgoing: BTreeMap<StreamKey, Outgoing>,
    /// Held back until the transaction has committed.
    signed: Vec<Packet>,
}

impl Trees {
    pub(super) async fn start_node(
        config: hushcast_waku::Config,
        directory: Option<Directory>,
        options: Options,
    ) -> Result<(Node, Self), Error> {
        let carrying = !config.bind.is_empty() && options.serve.is_some_and(|serve| serve.trees);
        let mut trees = Config { rate: options.tree_rate.unwrap_or(DEFAULT_RATE), ..Config::default() };
        if carrying {
            let cache = match directory.as_ref().map(Directory::tree_cache) {
                Some(path) => EncryptedFile::create(&path).map_err(|error| Error::file(&path, error))?,
                None => EncryptedFile::over(tempfile::tempfile().map_err(Error::node)?),
            };
            (trees.role, trees.cache) = (Role::Router, Box::new(cache));
        }
        let started = Node::start_with(config, |builder| hushcast_tree::Trees::install(builder, trees));
        let (node, handle) = started.await.map_err(Error::node)?;
        Ok((node, Self::over(handle, carrying)))
    }

    fn over(handle: hushcast_tree::Trees, carrying: bool) -> Self {
        let (wanted, followed, stranded, incoming, outgoing, signed) = Default::default();
        Self { handle, carrying, events: None, wanted, followed, stranded, incoming, outgoing, signed }
    }

    /// For a new engine, which has been shown nothing.
    pub(super) fn start_over(&mut self) {
        *self = Self::over(self.handle.clone(), self.carrying);
    }

    pub(super) fn is_carrying(&self) -> bool {
        self.carrying
    }

    pub(super) fn knows_a_carrier(&self) -> bool {
        self.handle.knows_a_router()
    }

    pub(super) fn stranded(&self) -> impl Iterator<Item = StreamKey> {
        self.stranded.iter().copied()
    }

    pub(super) async fn next_event(&mut self) -> Option<Event> {
        self.events.as_mut()?.recv().await
    }

    pub(super) fn ready_event(&mut self) -> Option<Event> {
        self.events.as_mut()?.try_recv().ok()
    }

    /// Returns the envelope that the event completes, if it does.
    pub(super) fn handle(
        &mut self,
        event: Event,
        engine: &mut Engine,
        cx: &mut Context,
    ) -> Stored<Option<(Timestamp, Vec<u8>)>> {
        let (key, news) = match &event {
            Event::Packet(packet) => (packet.key, StreamNews::Packet(packet.number, &packet.body)),
            Event::Current(key) => (*key, StreamNews::Current),
            Event::Adrift(key) | Event::Stranded(key) => (*key, StreamNews::Adrift),
            Event::Kept(key, number) => (*key, StreamNews::Kept(*number)),
            Event::Passed(key, number) => (*key, StreamNews::Passed(*number)),
        };
        let key = StreamKey(key.0);
        match event {
            Event::Stranded(_) => _ = self.stranded.insert(key),
            Event::Current(_) => _ = self.stranded.remove(&key),
            _ => {}
        }
        engine.handle_stream(cx, key, news)?;
        if let Some(lane) = self.outgoing.get_mut(&key) {
            match news {
                StreamNews::Packet(number, _) => lane.newest = lane.newest.max(number),
                StreamNews::Current | StreamNews::Adrift => lane.current = matches!(news, StreamNews::Current),
                StreamNews::Passed(_) => lane.under_way = lane.under_way.saturating_sub(1),
                StreamNews::Kept(_) => {}
            }
        }
        Ok(match (event, self.incoming.get_mut(&key)) {
            (Event::Packet(packet), Some(lane)) => lane.add(packet),
            _ => None,
        })
    }

    pub(super) fn send(&mut self, seed: &Secret, ticket: Ticket, timestamp: Timestamp, envelope: &[u8]) {
        self.outgoing.entry(StreamKey::of(seed)).or_default().push(seed, ticket, timestamp, envelope);
    }

    /// Takes in what the engine wants. Returns the tickets of the envelopes that are dealt with.
    pub(super) fn carry(&mut self, streams: Streams, posts: Vec<Post>) -> Vec<Ticket> {
        if streams != self.wanted {
            self.stranded.retain(|key| streams.ways.contains_key(key));
            self.incoming.retain(|key, _| streams.incoming.contains(key));
            self.outgoing.retain(|key, lane| streams.outgoing.contains(key) || lane.deadline().is_some());
            streams.incoming.iter().for_each(|&key| _ = self.incoming.entry(key).or_default());
            streams.outgoing.iter().for_each(|&key| _ = self.outgoing.entry(key).or_default());
            self.wanted = streams;
        }
        let sign = |Post { seed, number, body }| Writer::new(seed.expose()).sign(number, body).ok();
        self.signed.extend(posts.into_iter().filter_map(sign));
        self.outgoing.values_mut().flat_map(|lane| lane.pump(&mut self.signed)).collect()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.outgoing.values().filter_map(Outgoing::deadline).min()
    }

    /// The transaction has committed.
    pub(super) async fn release(&mut self) {
        if self.wanted != self.followed {
            if self.events.is_none() {
                self.events = Some(self.handle.events().await);
            }
            let Streams { feeds, ways, incoming, outgoing } = &self.wanted;
            let peers = |ids: &[Vec<u8>]| Vec::from_iter(ids.iter().filter_map(|id| PeerId::from_bytes(id).ok()));
            let ways = ways.iter().map(|(key, ids)| (hushcast_tree::StreamKey(key.0), peers(ids)));
            self.handle.set_ways(ways.collect()).await;
            let keys = feeds.iter().map(|(key, _)| key).chain(incoming).chain(outgoing);
            self.handle.follow(keys.map(|key| hushcast_tree::StreamKey(key.0)).collect()).await;
            for (key, _) in feeds.difference(&self.followed.feeds) {
                if self.followed.feeds.range((*key, 0)..=(*key, u64::MAX)).next().is_some() {
                    self.handle.replay(hushcast_tree::StreamKey(key.0)).await;
                }
            }
            self.followed = self.wanted.clone();
        }
        if !self.signed.is_empty() {
            self.handle.post(std::mem::take(&mut self.signed)).await;
        }
    }

    /// `channels` names the streams that are this home's own.
    pub(super) fn status(&self, channels: BTreeMap<StreamKey, String>) -> impl Future<Output = TreesStatus> + use<> {
        let (handle, carrying) = (self.handle.clone(), self.carrying);
        async move {
            let Some(status) = handle.status().await else { return TreesStatus::default() };
            let places = status.trees.into_iter().map(|tree| TreePlace {
                stream: StreamKey(tree.key.0),
                channel: channels.get(&StreamKey(tree.key.0)).cloned(),
                standing: tree.standing.to_string(),
                parent: tree.parent.map(|peer| peer.to_string()),
                depth: tree.depth,
                dependants: tree.dependants,
                cached: tree.cached,
                newest: tree.newest,
            });
            let mut places: Vec<_> = places.collect();
            places.sort_by_cached_key(|it| (it.channel.is_none(), it.channel.clone(), usize::MAX - it.dependants));
            TreesStatus {
                carrying,
                neighbours: status.routers,
                sent: status.counters.sent,
                received: status.counters.received,
                dropped: status.counters.dropped().map(|(kind, count)| (kind.into(), count)).into(),
                places,
            }
        }
    }
}
