//! The carrier's dealings with trees, whether or not they are built in.

use hushcast_proto::{
    Context, Destination, Engine, Outcome, Post, Publish, Reach, Rendezvous, Source, StreamKey, Streams,
};
use hushcast_waku::{Multiaddr, WakuMessage};

use super::peers::peer_of;
use super::{Carrier, NANOS, NOT_BUILT_IN, trees};
use crate::Status;
use crate::db::{Db, Stored};

/// How many of a feed's ways lead its code. The rest is room for this node's own addresses.
const LEADING_WAYS: usize = 3;

fn peer_at(address: &[u8]) -> Option<Vec<u8>> {
    Some(peer_of(&Multiaddr::try_from(address.to_vec()).ok()?)?.to_bytes())
}

/// Ties a feed to the peers that its code names. Returns all its ways, the best first.
pub(crate) fn add_ways<'a>(engine: &'a mut Engine, key: StreamKey, rendezvous: &Rendezvous) -> &'a [Vec<u8>] {
    engine.add_ways(key, &Vec::from_iter(rendezvous.addresses.iter().filter_map(|address| peer_at(address))))
}

impl Carrier {
    /// What a code for the channel names. A feed's ways come first, so that all its leaves prefer the same.
    pub(crate) fn rendezvous_for(&self, engine: &mut Engine, channel: &str) -> Rendezvous {
        let mut rendezvous = self.rendezvous();
        let Some(key) = engine.feed_key(channel) else { return rendezvous };
        let mut led = 0;
        for way in add_ways(engine, key, &rendezvous) {
            if led < LEADING_WAYS
                && let Some(at) = rendezvous.addresses.iter().position(|it| peer_at(it).as_ref() == Some(way))
            {
                rendezvous.addresses[led..=at].rotate_right(1);
                led += 1;
            }
        }
        rendezvous
    }

    /// A node that carries trees is a root by itself, unless it is cut off from the network that it names.
    pub(super) fn reaches_trees(&self, reach: Reach) -> bool {
        let is_a_root = reach > Reach::Nowhere || !self.remembered.names_a_way_in();
        self.trees.knows_a_carrier() || self.trees.is_carrying() && is_a_root
    }

    pub(crate) fn has_trees(&self) -> bool {
        self.told.trees
    }

    /// What keeps feeds from moving, once it is clear that something does.
    pub(crate) fn tree_obstacle(&self) -> Option<String> {
        match self.told.reach {
            _ if self.told.trees || self.dialling().is_some() => None,
            _ if !trees::BUILT_IN => Some(NOT_BUILT_IN.into()),
            Reach::Nowhere if self.remembered.names_a_way_in() => self.obstacle(),
            _ => Some(
                "a feed needs a node that carries trees, and no connected peer does; run `hushcast up --trees` here or \
                 on a peer"
                    .into(),
            ),
        }
    }

    /// Why this feed, or with `None` any, is not to be found on the trees that are within reach.
    pub(crate) fn stranding(&self, engine: &Engine, channel: Option<&str>) -> Option<String> {
        let reads = |key, channel| engine.status(channel).is_ok_and(|status| status.streams.contains(&key));
        self.trees.stranded().any(|key| channel.is_none_or(|channel| reads(key, channel))).then(|| {
            "the peers that a feed's code names cannot be reached, and no other has any of it; `hushcast peers` shows \
             each, and `hushcast peers remove` gives up one that is gone for good"
                .into()
        })
    }

    pub(super) fn handle_tree(&mut self, event: trees::Event, engine: &mut Engine, db: &mut Db) -> Stored<()> {
        let mut cx = Context { storage: db, rng: &mut rand::rng(), now: self.clock.now() };
        let Some((timestamp, envelope)) = self.trees.handle(event, engine, &mut cx)? else { return Ok(()) };
        let message = WakuMessage {
            payload: envelope.into(),
            content_topic: "/hushcast/1/tree/noise".into(),
            timestamp: Some(timestamp.saturating_mul(NANOS)),
            ..WakuMessage::default()
        };
        self.take_in(&message.hash(""), &message, Source::Relay, engine, db).map(drop)
    }

    /// Takes out of `publish` what goes by tree. Returns whether the engine has had news by that.
    pub(super) fn hand_to_trees(
        &mut self,
        publish: &mut Vec<Publish>,
        (streams, posts): (Streams, Vec<Post>),
        engine: &mut Engine,
        db: &mut Db,
    ) -> Stored<bool> {
        publish.retain(|Publish { ticket, destination, timestamp, payload, .. }| {
            let Destination::Tree(seed) = destination else { return true };
            self.trees.send(seed, *ticket, *timestamp, payload);
            false
        });
        let landed = self.trees.carry(streams, posts);
        let mut cx = Context { storage: db, rng: &mut rand::rng(), now: self.clock.now() };
        // A cache is no store: only the other end's acknowledgement confirms these.
        landed.iter().try_for_each(|&ticket| engine.handle_outcome(&mut cx, ticket, Outcome::Unconfirmed))?;
        Ok(!landed.is_empty())
    }

    pub(crate) fn with_trees(&self, status: Status) -> impl Future<Output = Status> + use<> {
        let channels = status.channels.iter().flat_map(|it| it.streams.iter().map(|&key| (key, it.name.clone())));
        let own = status.channels.iter().filter_map(|it| Some((it.feed.as_ref()?.key, it.name.clone())));
        let trees = self.trees.status(channels.chain(own).collect());
        async move { Status { trees: trees.await, ..status } }
    }
}
