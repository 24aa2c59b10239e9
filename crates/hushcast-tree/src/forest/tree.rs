//! One node's part in one stream's tree.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::recent::{Recent, Slots};
use super::{Event, Node};
use crate::sender::Sponsor;
use crate::{Distance, Place, Standing, StreamKey, TreeStatus};

/// How long a node stays in a tree that it has no use for, so that a passing reader finds it standing.
pub(super) const LINGER: Duration = Duration::from_secs(5);

/// A request from a neighbour, which waits for the one that was sent on for it.
#[derive(Clone)]
pub(super) struct Requester {
    pub(super) place: Place,
    pub(super) request: u32,
    pub(super) have: Vec<crate::PacketId>,
}

pub(super) enum State {
    Dormant,
    /// Backing off, with no request under way.
    Waiting {
        until: Duration,
    },
    /// A request has gone to a nearer neighbour, or as a `search` to a farther one.
    Subscribing {
        asked: Place,
        request: u32,
        search: bool,
        until: Duration,
        requester: Option<Requester>,
    },
    /// With `restarted`, an ancestor is subscribing again, and has until then to finish.
    Subscribed {
        root: Distance,
        depth: u8,
        restarted: Option<Duration>,
    },
}

/// A neighbour to go round, for twice as long each time.
pub(super) struct Shunned {
    pub(super) place: Place,
    pub(super) until: Duration,
    pub(super) span: Duration,
}

/// The parent or a dependant.
#[derive(Default)]
pub(super) struct Link {
    /// What it has neither sent us nor been sent.
    pub(super) owed: Slots,
    /// What it was sent, and has not passed on yet.
    pub(super) awaited: Slots,
    /// What it sent, and has not been told that we have passed on.
    pub(super) debts: Slots,
    pub(super) briefing: Briefing,
}

/// How far a dependant is with the recent packets.
#[derive(Clone, Copy, Default)]
pub(super) enum Briefing {
    /// This node may lack some itself.
    Pending,
    Sending(Slots),
    #[default]
    Done,
}

/// This node's own use of the stream.
#[derive(Default)]
pub(super) struct Own {
    pub(super) unread: Slots,
    /// Its posts that no other node is known to have.
    pub(super) unkept: Slots,
    /// Its posts that have not crossed the tree.
    pub(super) unpassed: Slots,
    /// When the poster stops waiting for those.
    pub(super) patience: Option<Duration>,
    pub(super) notes: VecDeque<Event>,
    pub(super) told_current: bool,
    /// It has turned down a router that knew nothing of the stream.
    pub(super) turned_down: bool,
}

pub(super) struct Tree {
    pub(super) key: StreamKey,
    pub(super) target: Place,
    /// Which 32 slots of the cache are its.
    pub(super) row: u32,
    pub(super) sponsor: Sponsor,
    pub(super) state: State,
    pub(super) parent: Option<Place>,
    pub(super) links: BTreeMap<Place, Link>,
    pub(super) own: Option<Own>,
    pub(super) recent: Recent,
    /// From when it has the tree's recent packets.
    pub(super) current_from: Option<Duration>,
    /// Until when posters are held up, because part of the tree may be finding its way back.
    pub(super) held_until: Duration,
    pub(super) shunned: Vec<Shunned>,
    /// The neighbour that has rejected every request since this time.
    pub(super) busy: Option<(Place, Duration)>,
    pub(super) failures: u32,
    /// Of a root: when to look for a nearer node again, and how often it has.
    pub(super) next_search: Duration,
    pub(super) searches: u32,
    /// It was the root when it last was subscribed.
    pub(super) was_root: bool,
    pub(super) idle_since: Option<Duration>,

    /// Where the forest has it listed.
    pub(super) alarm: Option<Duration>,
    pub(super) has_turn: bool,
    pub(super) has_news: bool,
}

impl Tree {
    pub(super) fn new(key: StreamKey, row: u32, sponsor: Sponsor) -> Self {
        Self {
            key,
            target: key.place(),
            row,
            sponsor,
            state: State::Dormant,
            parent: None,
            links: BTreeMap::new(),
            own: None,
            recent: Recent::default(),
            current_from: None,
            held_until: Duration::ZERO,
            shunned: Vec::new(),
            busy: None,
            failures: 0,
            next_search: Duration::ZERO,
            searches: 0,
            was_root: false,
            idle_since: None,
            alarm: None,
            has_turn: false,
            has_news: false,
        }
    }

    pub(super) fn is_dormant(&self) -> bool {
        matches!(self.state, State::Dormant)
    }

    pub(super) fn is_subscribed(&self) -> bool {
        matches!(self.state, State::Subscribed { .. })
    }

    pub(super) fn is_root(&self) -> bool {
        self.is_subscribed() && self.parent.is_none()
    }

    pub(super) fn is_current(&self, now: Duration) -> bool {
        self.current_from.is_some_and(|from| from <= now)
    }

    pub(super) fn dependants(&self) -> impl Iterator<Item = Place> {
        self.links.keys().copied().filter(|&place| Some(place) != self.parent)
    }

    pub(super) fn is_wanted(&self) -> bool {
        self.own.is_some() || self.dependants().next().is_some()
    }

    /// Does what is due after any change. Returns when more will be.
    pub(super) fn advance(&mut self, node: &mut Node) -> Option<Duration> {
        if self.is_wanted() {
            self.idle_since = None;
        } else if !self.is_dormant() && *self.idle_since.get_or_insert(node.now) + LINGER <= node.now {
            if self.has_to_send() {
                self.idle_since = Some(node.now);
            } else {
                self.leave(node);
            }
        }
        if self.deadline().is_some_and(|deadline| deadline <= node.now) {
            self.handle_deadline(node);
        }
        let retry = self.take_best_way(node);
        self.settle(node);
        self.brief(node);
        if self.is_dormant() {
            return None;
        }
        let patience = self.own.as_ref().and_then(|own| own.patience);
        let idle = self.idle_since.map(|since| since + LINGER);
        let times = [self.deadline(), self.current_from, Some(self.held_until), patience, idle, retry];
        times.into_iter().flatten().filter(|&time| time > node.now).min()
    }

    pub(super) fn status(&self) -> TreeStatus {
        let dependants = self.dependants().count();
        let (standing, depth) = match self.state {
            State::Dormant => (Standing::Dormant, None),
            State::Waiting { .. } | State::Subscribing { .. } => (Standing::Subscribing, None),
            State::Subscribed { depth, .. } if self.parent.is_none() => (Standing::Root, Some(depth)),
            State::Subscribed { depth, .. } if dependants == 0 => (Standing::Leaf, Some(depth)),
            State::Subscribed { depth, .. } => (Standing::Branch, Some(depth)),
        };
        TreeStatus {
            key: self.key,
            standing,
            parent: self.parent,
            depth,
            dependants,
            cached: self.recent.ids().len(),
            newest: self.recent.newest().unwrap_or(0),
            own: self.own.is_some(),
        }
    }
}
