//! Finding a parent, and being one.
//!
//! A parent is strictly nearer to the key than any router that depends on it, so neither trees nor
//! waiting requests can form a cycle. Only a search goes to farther nodes, and it waits for nothing.

use std::time::Duration;

use rand::RngExt;

use super::tree::{Briefing, Link, Requester, Shunned, State, Tree};
use super::{Event, Node, Output, Role};
use crate::{Distance, Message, PacketId, Place, Rejection};

pub(super) const HOP_LIMIT: u8 = 16;
/// A request is given this long, and a little more for each hop left: the node next to a silent one
/// has to give up first, or those before it would blame each other.
const ANSWER: Duration = Duration::from_secs(1);
const ANSWER_PER_HOP: Duration = Duration::from_millis(125);
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// How long a neighbour is believed to be merely busy. Nodes far from the key add to it, for the same reason.
const BUSY: Duration = Duration::from_secs(4);
const BUSY_PER_BIT: Duration = Duration::from_millis(500);
/// For an ancestor to subscribe again. Each level adds a second, for the same reason.
const RESTART: Duration = Duration::from_secs(10);
const SHUNNED_FOR: Duration = Duration::from_secs(30);
const MOST_SHUNNED: usize = 32;
const FIRST_SEARCH: Duration = Duration::from_secs(10);
const RAREST_SEARCH: Duration = Duration::from_secs(600);
/// How long a new root waits for the nearer node, or the kept packets, that its search heard of.
const HANDOVER: Duration = Duration::from_secs(1);
/// How long posters wait for the orphans of a lost node, which must not fall out of the caches.
pub(super) const HEALING: Duration = Duration::from_secs(2);

impl Tree {
    /// Sends a request toward the key: this node's own, or one for `requester`.
    pub(super) fn subscribe(&mut self, node: &mut Node, hops: u8, requester: Option<Requester>) {
        self.restart(node);
        let (key, nearest, request) = (self.key, node.distance(self.target), node.rng.random());
        let (asked, message, hops) = match self.next_hop(node) {
            Some((distance, asked)) if distance < nearest => {
                (asked, Message::Subscribe { key, request, nearest, hops, have: self.recent.ids().into() }, hops)
            }
            _ if node.role == Role::Leaf => {
                if let Some(own) = self.own.as_mut().filter(|own| own.turned_down) {
                    own.turned_down = false;
                    own.notes.push_back(Event::Stranded(key));
                }
                self.shunned.clear();
                return self.back_off(node);
            }
            Some((_, asked)) => (asked, Message::Search { key, request, nearest, trail: vec![node.place] }, 0),
            None => return self.take_root(node, requester, Duration::ZERO),
        };
        let search = matches!(message, Message::Search { .. });
        let until = node.now + ANSWER + ANSWER_PER_HOP * hops.into();
        self.state = State::Subscribing { asked, request, search, until, requester };
        node.send(asked, message);
    }

    pub(super) fn resubscribe(&mut self, node: &mut Node) {
        self.subscribe(node, HOP_LIMIT, None);
    }

    fn next_hop(&self, node: &Node) -> Option<(Distance, Place)> {
        let eligible = |place: &Place| self.shunned.iter().all(|it| it.place != *place || it.until <= node.now);
        match node.open_ways(self.key).next() {
            Some(_) => node.open_ways(self.key).find(eligible).map(|way| (way.distance(self.target), way)),
            None => node.neighbours.nearest(self.target, eligible),
        }
    }

    /// Moves a leaf to the best of the stream's ways. Returns when one that is shunned may be tried again.
    pub(super) fn take_best_way(&mut self, node: &mut Node) -> Option<Duration> {
        node.open_ways(self.key).next()?;
        let present = if let State::Subscribing { asked, .. } = self.state { Some(asked) } else { self.parent }?;
        if self.next_hop(node).is_some_and(|(_, best)| best != present) {
            if self.parent.is_none() {
                node.send(present, Message::Unsubscribe { key: self.key });
            }
            self.resubscribe(node);
        }
        self.shunned.iter().map(|it| it.until).filter(|&until| until > node.now).min()
    }

    /// Gives up the present place in the tree, and keeps the dependants.
    fn restart(&mut self, node: &mut Node) {
        if let Some(parent) = self.parent.take() {
            self.links.remove(&parent);
            node.send(parent, Message::Unsubscribe { key: self.key });
        }
        if let State::Subscribed { restarted: None, .. } = self.state {
            self.tell_dependants(node, &Message::SubscribeRestarted { key: self.key });
        }
        (self.current_from, self.was_root) = (None, false);
    }

    fn tell_dependants(&self, node: &mut Node, message: &Message) {
        self.dependants().for_each(|dependant| node.send(dependant, message.clone()));
    }

    fn back_off(&mut self, node: &mut Node) {
        let longest = FIRST_BACKOFF.saturating_mul(1 << self.failures.min(16)).min(LONGEST_BACKOFF);
        self.failures = self.failures.saturating_add(1);
        self.state = State::Waiting { until: node.now + longest.mul_f64(node.rng.random_range(0.5..1.0)) };
    }

    fn shun(&mut self, node: &Node, place: Place) {
        let earlier = self.shunned.extract_if(.., |shunned| shunned.place == place).next();
        let span = earlier.map_or(SHUNNED_FOR, |earlier| RAREST_SEARCH.min(earlier.span * 2));
        if self.shunned.len() == MOST_SHUNNED {
            self.shunned.remove(0);
        }
        self.shunned.push(Shunned { place, until: node.now + span, span });
        self.busy = None;
    }

    fn take_root(&mut self, node: &mut Node, requester: Option<Requester>, wait: Duration) {
        let pause = FIRST_SEARCH.saturating_mul(1 << self.searches.min(16)).min(RAREST_SEARCH);
        self.searches = self.searches.saturating_add(1);
        self.next_search = self
            .shunned
            .iter()
            .map(|it| it.until)
            .filter(|&until| until > node.now)
            .fold(node.now + pause, Duration::min);
        self.current_from = Some((node.now + wait).max(node.introduced));
        self.held_until = self.held_until.max(node.rejoined);
        self.was_root = true;
        self.take_place(node, node.distance(self.target), 0, requester);
    }

    fn take_place(&mut self, node: &mut Node, root: Distance, depth: u8, requester: Option<Requester>) {
        (self.state, self.failures, self.busy) = (State::Subscribed { root, depth, restarted: None }, 0, None);
        self.tell_dependants(node, &Message::Resubscribed { key: self.key, root, depth });
        if let Some(requester) = requester {
            self.accept(node, requester, root, depth);
        }
    }

    fn accept(&mut self, node: &mut Node, Requester { place, request, have }: Requester, root: Distance, depth: u8) {
        let link = Link { owed: self.recent.lacking(&have), briefing: Briefing::Pending, ..Link::default() };
        if self.links.insert(place, link).is_none() {
            node.neighbours.count_dependency(place, 1);
        }
        let have = self.recent.ids().into();
        node.send(place, Message::Accepted { key: self.key, request, root, depth, have });
    }

    pub(super) fn handle_subscribe(&mut self, node: &mut Node, requester: Requester, nearest: Distance, hops: u8) {
        let why = match self.state {
            State::Subscribed { root, depth, restarted: None } if root <= nearest => {
                return self.accept(node, requester, root, depth);
            }
            // Running requests are never coalesced.
            State::Subscribing { .. } | State::Subscribed { restarted: Some(_), .. } => Rejection::Busy,
            State::Dormant | State::Waiting { .. } if hops > 0 => {
                self.idle_since = None;
                return self.subscribe(node, hops.min(HOP_LIMIT) - 1, Some(requester));
            }
            _ => Rejection::NoRoute,
        };
        node.send(requester.place, Message::Rejected { key: self.key, request: requester.request, why });
    }

    /// Ends the running request if this answers it, and returns whom it was for.
    fn answered(&mut self, from: Place, answer: u32, searched: bool) -> Option<Option<Requester>> {
        match &mut self.state {
            State::Subscribing { asked, request, search, requester, .. }
                if (*asked, *request, *search) == (from, answer, searched) =>
            {
                Some(requester.take())
            }
            _ => None,
        }
    }

    pub(super) fn handle_accepted(
        &mut self,
        node: &mut Node,
        (from, request): (Place, u32),
        (root, depth): (Distance, u8),
        have: &[PacketId],
    ) {
        // A request that was given up has been withdrawn already.
        let Some(requester) = self.answered(from, request, false) else { return };
        // On another network the stream would look quiet, and a post would be kept where nobody looks.
        if have.is_empty() && node.is_stranger(self.key, from) {
            self.own.iter_mut().for_each(|own| own.turned_down = true);
            node.send(from, Message::Unsubscribe { key: self.key });
            self.shun(node, from);
            return self.resubscribe(node);
        }
        self.own.iter_mut().for_each(|own| own.turned_down = false);
        self.parent = Some(from);
        self.links.insert(from, Link { owed: self.recent.lacking(have), ..Link::default() });
        self.note_kept(have);
        self.searches = 0;
        self.shunned.retain(|shunned| shunned.place != from);
        self.take_place(node, root.min(from.distance(self.target)), depth.saturating_add(1), requester);
    }

    pub(super) fn handle_rejected(&mut self, node: &mut Node, from: Place, request: u32, why: Rejection) {
        let Some(requester) = self.answered(from, request, false) else { return };
        let since = self.busy.filter(|&(busy, _)| busy == from).map_or(node.now, |(_, since)| since);
        self.busy = Some((from, since));
        if why == Rejection::Busy && node.now < since + self.patience_with(node, from) {
            self.reject(node, requester);
            self.back_off(node);
        } else {
            self.shun(node, from);
            self.subscribe(node, HOP_LIMIT, requester);
        }
    }

    fn patience_with(&self, node: &Node, busy: Place) -> Duration {
        match self.shunned.iter().any(|shunned| shunned.place == busy) {
            true => ANSWER,
            false => {
                BUSY + BUSY_PER_BIT * u32::from(HOP_LIMIT).saturating_sub(node.distance(self.target).shared_bits())
            }
        }
    }

    fn reject(&self, node: &mut Node, requester: Option<Requester>) {
        if let Some(Requester { place, request, .. }) = requester {
            node.send(place, Message::Rejected { key: self.key, request, why: Rejection::Busy });
        }
    }

    pub(super) fn handle_searched(&mut self, node: &mut Node, from: Place, request: u32, nearer: bool, kept: bool) {
        let Some(requester) = self.answered(from, request, true) else { return };
        if nearer {
            node.outputs.push_back(Output::LookUp(self.key));
        }
        self.end_search(node, requester, if nearer || kept { HANDOVER } else { Duration::ZERO });
    }

    fn end_search(&mut self, node: &mut Node, requester: Option<Requester>, wait: Duration) {
        match self.next_hop(node) {
            Some((distance, _)) if distance < node.distance(self.target) => self.subscribe(node, HOP_LIMIT, requester),
            _ => self.take_root(node, requester, wait),
        }
    }

    /// What this tree makes of another node's search: whether it ends here, and if so in a nearer root.
    pub(super) fn verdict_on_search(&self, nearest: Distance) -> Option<bool> {
        match self.state {
            State::Subscribed { root, restarted: None, .. } if root <= nearest => Some(root < nearest),
            State::Subscribing { .. } => Some(false),
            _ => None,
        }
    }

    /// Takes kept packets to the root, which may lack them. Returns whether there are any.
    pub(super) fn hand_over(&mut self, node: &mut Node) -> bool {
        let has_some = self.is_dormant() && !self.recent.ids().is_empty();
        if has_some {
            self.idle_since = None;
            self.back_off(node);
        }
        has_some
    }

    pub(super) fn handle_restarted(&mut self, node: &mut Node) {
        if let State::Subscribed { depth, restarted: restarted @ None, .. } = &mut self.state {
            *restarted = Some(node.now + RESTART + ANSWER * (*depth).into());
            self.tell_dependants(node, &Message::SubscribeRestarted { key: self.key });
        }
    }

    pub(super) fn handle_resubscribed(&mut self, node: &mut Node, from: Place, root: Distance, depth: u8) {
        if let State::Subscribed { restarted: Some(_), .. } = self.state {
            self.take_place(node, root.min(from.distance(self.target)), depth.saturating_add(1), None);
        }
    }

    pub(super) fn handle_unsubscribe(&mut self, node: &mut Node, from: Place) {
        if let State::Subscribing { requester, .. } = &mut self.state {
            requester.take_if(|requester| requester.place == from);
        }
        if self.parent != Some(from) && self.links.remove(&from).is_some() {
            node.neighbours.count_dependency(from, -1);
        }
    }

    pub(super) fn handle_new_router(&mut self, node: &mut Node, place: Place) {
        self.shunned.retain(|shunned| shunned.place != place);
        let nearer = place.distance(self.target) < node.distance(self.target);
        match self.state {
            State::Waiting { .. } if node.role == Role::Leaf => self.resubscribe(node),
            State::Subscribed { .. } if nearer && self.was_root => self.resubscribe(node),
            State::Dormant if nearer && self.was_root => _ = self.hand_over(node),
            _ => {}
        }
    }

    pub(super) fn handle_lost(&mut self, node: &mut Node, place: Place, role: Role) {
        if role == Role::Router && self.links.contains_key(&place) {
            self.held_until = self.held_until.max(node.now + HEALING);
        }
        self.handle_unsubscribe(node, place);
        match &mut self.state {
            State::Subscribing { asked, requester, .. } if *asked == place => {
                let requester = requester.take();
                self.subscribe(node, HOP_LIMIT, requester);
            }
            State::Subscribed { .. } if self.parent == Some(place) => self.resubscribe(node),
            _ => {}
        }
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        match self.state {
            State::Dormant => None,
            State::Waiting { until } | State::Subscribing { until, .. } => Some(until),
            State::Subscribed { .. } if self.is_root() => Some(self.next_search),
            State::Subscribed { restarted, .. } => restarted,
        }
    }

    pub(super) fn handle_deadline(&mut self, node: &mut Node) {
        match &mut self.state {
            State::Subscribing { search: true, requester, .. } => {
                let requester = requester.take();
                self.end_search(node, requester, Duration::ZERO);
            }
            State::Subscribing { asked, requester, .. } => {
                let (asked, requester) = (*asked, requester.take());
                node.send(asked, Message::Unsubscribe { key: self.key });
                self.shun(node, asked);
                self.reject(node, requester);
                self.resubscribe(node);
            }
            _ => {
                if let Some(stuck) = self.parent {
                    self.shun(node, stuck);
                }
                self.resubscribe(node);
            }
        }
    }

    /// Nobody listens any more.
    pub(super) fn leave(&mut self, node: &mut Node) {
        let was_root = self.was_root;
        self.restart(node);
        if let State::Subscribing { asked, requester, .. } = std::mem::replace(&mut self.state, State::Dormant) {
            node.send(asked, Message::Unsubscribe { key: self.key });
            self.reject(node, requester);
        }
        (self.was_root, self.failures, self.searches) = (was_root, 0, 0);
        (self.shunned, self.busy) = (Vec::new(), None);
    }
}
