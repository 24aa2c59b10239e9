//! The peers that a node has heard of, and which of them to dial or leave. It does no I/O.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    time::{Duration, Instant, SystemTime},
};

use rand::{
    Rng, RngExt,
    seq::{IteratorRandom, SliceRandom},
};

use super::{
    Bootstrap, Capability, Enr,
    offer::{Need, Offer},
    record::may_dial,
};
use crate::{Config, Multiaddr, PeerId, multiaddr::Protocol};

const MAX_ENTRIES: usize = 1024;
const MAX_ADDRESSES: usize = 4;
const MAX_DIALS_AT_ONCE: usize = 16;
const MAX_OUTBOUND: usize = 128;
/// Peers beyond each need that are kept rather than hung up on.
const SPARE: usize = 3;
/// Time for a connection to be made, identified and admitted.
const DIAL_TIMEOUT: Duration = Duration::from_secs(25);
/// A peer's subscriptions arrive just after it has connected. Until then its record speaks for it.
const SETTLING: Duration = Duration::from_secs(3);
/// A connection that ends sooner is a failure: a full nwaku accepts peers and then drops them.
const STABLE_AFTER: Duration = Duration::from_secs(30);
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);
/// With no peer at all, the fault is probably here, and may be mended at any moment.
const LONGEST_BACKOFF_ALONE: Duration = Duration::from_secs(10);
/// About an hour of attempts to win a lost peer back.
const PURSUIT: u32 = 20;
/// How often one peer is dialled without need, so that no part of a network stays closed off.
const EXPLORE_EVERY: Duration = Duration::from_secs(120);
/// The same while a mesh is thin although there are peers enough: their own meshes are full.
const EXPLORE_EVERY_IF_THIN: Duration = Duration::from_secs(5);

/// How a peer was heard of.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    /// From the application.
    Bootstrap,
    /// From a list in the DNS that the application named.
    Listed,
    /// It was connected in an earlier run: until this time by a dial, or else as a visitor.
    Met(Option<SystemTime>),
    /// From discv5.
    #[cfg(any(feature = "discv5", test))]
    Dht,
    /// From another peer.
    Exchange,
}

/// A connected peer.
pub(super) struct Neighbour {
    pub offer: Offer,
    pub wanted: bool,
    /// The shards on which this node forwards to it.
    pub mesh: Vec<u16>,
}

#[derive(Default)]
pub(super) struct Plan {
    pub dial: Vec<(PeerId, Vec<Multiaddr>)>,
    pub hang_up: Option<PeerId>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Idle,
    Dialling(Instant),
    /// Connected since then, by a dial of this book's.
    Outbound(Instant),
}

#[derive(Default)]
struct Entry {
    record: Option<Enr>,
    addresses: Vec<Multiaddr>,
    offer: Offer,
    state: State,
    is_bootstrap: bool,
    /// Heard of only by peer exchange, and not passed on before it has been connected.
    is_hearsay: bool,
    /// When it was last connected by a dial of this book's.
    last_met: Option<SystemTime>,
    /// It has been connected in some way. Anyone can dial in, so that earns it no standing.
    is_acquainted: bool,
    /// It went away by itself. After a partition each side has all the peers it needs, and only
    /// dialling these again joins the sides.
    is_lost: bool,
    failures: u32,
    /// When the last attempt ended, and the share of the back-off to wait.
    rest: Option<(Instant, f64)>,
}

impl Entry {
    fn fail(&mut self, now: Instant, rng: &mut impl Rng) {
        (self.state, self.rest) = (State::Idle, Some((now, rng.random_range(0.5..1.0))));
        self.failures = self.failures.saturating_add(1);
        self.is_lost &= self.failures < PURSUIT;
    }

    fn is_rested(&self, now: Instant, longest: Duration) -> bool {
        let backoff = longest.min(FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(self.failures)));
        self.rest.is_none_or(|(since, share)| now >= since + backoff.mul_f64(share))
    }

    /// Higher is better.
    fn standing(&self) -> impl Ord + use<> {
        (Reverse(self.failures), self.last_met.is_some())
    }
}

pub(super) struct Book {
    own: PeerId,
    pub cluster: u16,
    public_only: bool,
    needs: Vec<Need>,
    entries: BTreeMap<PeerId, Entry>,
    explored: Option<Instant>,
    short_of_peers: bool,
}

impl Book {
    pub(super) fn new(config: &Config, public_only: bool) -> Self {
        let (own, cluster, needs) = (config.key.peer_id(), config.cluster, Need::of(config));
        Self { own, cluster, public_only, needs, entries: BTreeMap::new(), explored: None, short_of_peers: true }
    }

    /// Takes note of a peer, unless it is of another network or cannot be dialled.
    pub(super) fn learn(&mut self, contact: &Bootstrap, source: Source) {
        let (record, mut addresses) = match contact {
            Bootstrap::Enr(record) => (Some(record), record.addresses()),
            Bootstrap::Address(address) => (None, vec![address.clone()]),
            Bootstrap::Tree(_) => return,
        };
        let is_bootstrap = source == Source::Bootstrap;
        addresses.retain(|address| is_bootstrap || may_dial(address, self.public_only));
        addresses.truncate(MAX_ADDRESSES);
        let Some(Protocol::P2p(peer)) = addresses.first().and_then(|address| address.iter().last()) else { return };
        let is_foreign = record.and_then(Enr::shards).is_some_and(|(cluster, _)| cluster != self.cluster);
        if is_foreign || peer == self.own || !(self.entries.contains_key(&peer) || self.make_room(source)) {
            return;
        }

        let entry = self.entries.entry(peer).or_insert_with(|| Entry { is_hearsay: true, ..Entry::default() });
        entry.is_bootstrap |= is_bootstrap;
        entry.is_hearsay &= source == Source::Exchange;
        if let Source::Met(time) = source {
            (entry.last_met, entry.is_acquainted) = (time, true);
        }
        if let Some(record) = record {
            if entry.record.as_ref().is_some_and(|known| known.sequence() >= record.sequence()) {
                return;
            }
            // A newer record means a restart or a move, so earlier failures say little.
            (entry.record, entry.offer, entry.failures) = (Some(record.clone()), Offer::claimed(record), 0);
        }
        // An older address may be the one that works from here, so it only moves down the list.
        entry.addresses.retain(|known| !addresses.contains(known));
        entry.addresses.splice(..0, addresses);
        entry.addresses.truncate(MAX_ADDRESSES);
    }

    /// Records are free to make, so a flood of them displaces no peer that is in good standing.
    fn make_room(&mut self, source: Source) -> bool {
        if self.entries.len() < MAX_ENTRIES {
            return true;
        }
        let is_dispensable = |entry: &Entry| {
            let is_doubtful = entry.failures > 0 || entry.last_met.is_none() && source != Source::Exchange;
            entry.state == State::Idle && !entry.is_bootstrap && !entry.is_lost && is_doubtful
        };
        let worst = self.entries.iter().filter(|(_, entry)| is_dispensable(entry)).min_by_key(|(_, it)| it.standing());
        worst.map(|(&peer, _)| peer).and_then(|peer| self.entries.remove(&peer)).is_some()
    }

    pub(super) fn dial_failed(&mut self, peer: PeerId, now: Instant, rng: &mut impl Rng) {
        if let Some(entry) = self.entries.get_mut(&peer).filter(|entry| matches!(entry.state, State::Dialling(_))) {
            entry.fail(now, rng);
        }
    }

    /// Follows the connected peers, and decides what to change.
    ///
    /// Peers that dialled in meet no need: they chose this node, and could choose to surround it.
    pub(super) fn plan(
        &mut self,
        neighbours: &BTreeMap<PeerId, Neighbour>,
        (now, date): (Instant, SystemTime),
        rng: &mut impl Rng,
    ) -> Plan {
        self.observe(neighbours, now, date, rng);
        let supply = self.supply(neighbours, |state| matches!(state, State::Outbound(_)));
        self.short_of_peers = self.needs.iter().zip(&supply).any(|(need, &count)| count < need.peers);

        let hang_up = self.surplus(neighbours, &supply, now);
        if let Some(entry) = hang_up.and_then(|peer| self.entries.get_mut(&peer)) {
            (entry.state, entry.rest) = (State::Idle, Some((now + LONGEST_BACKOFF, 1.0)));
        }
        let supply = self.supply(neighbours, |state| state != State::Idle);
        Plan { dial: self.dials(neighbours, supply, now, rng), hang_up }
    }

    fn observe(
        &mut self,
        neighbours: &BTreeMap<PeerId, Neighbour>,
        now: Instant,
        date: SystemTime,
        rng: &mut impl Rng,
    ) {
        for (peer, entry) in &mut self.entries {
            if neighbours.contains_key(peer) {
                (entry.is_acquainted, entry.is_hearsay, entry.is_lost) = (true, false, false);
            }
            match (entry.state, neighbours.get(peer)) {
                (_, Some(Neighbour { wanted: true, .. })) => entry.state = State::Idle,
                (State::Dialling(_), Some(_)) => {
                    (entry.state, entry.last_met) = (State::Outbound(now), Some(date));
                }
                (State::Dialling(since), None) if now >= since + DIAL_TIMEOUT => entry.fail(now, rng),
                (State::Outbound(since), Some(neighbour)) if now >= since + SETTLING => {
                    (entry.offer, entry.last_met) = (neighbour.offer.clone(), Some(date));
                    entry.failures = if now >= since + STABLE_AFTER { 0 } else { entry.failures };
                }
                (State::Outbound(_), None) => {
                    entry.is_lost = true;
                    entry.fail(now, rng);
                }
                _ => {}
            }
        }
    }

    /// For each need, how many meet it: of the wanted peers, and of the entries whose state `counts`.
    fn supply(&self, neighbours: &BTreeMap<PeerId, Neighbour>, counts: fn(State) -> bool) -> Vec<usize> {
        let wanted = neighbours.values().filter(|peer| peer.wanted).map(|peer| &peer.offer);
        let chosen = self.entries.values().filter(|entry| counts(entry.state)).map(|entry| &entry.offer);
        let offers: Vec<_> = wanted.chain(chosen).collect();
        self.needs.iter().map(|need| offers.iter().filter(|offer| offer.meets(need)).count()).collect()
    }

    /// A peer that no need would miss: the oldest, and outside the meshes if there is such a one.
    fn surplus(&self, neighbours: &BTreeMap<PeerId, Neighbour>, supply: &[usize], now: Instant) -> Option<PeerId> {
        let spare = self.entries.iter().filter_map(|(&peer, entry)| {
            let State::Outbound(since) = entry.state else { return None };
            let mut met = self.needs.iter().zip(supply).filter(|(need, _)| entry.offer.meets(need));
            let is_spare = now >= since + STABLE_AFTER && met.all(|(need, &count)| count > need.peers + SPARE);
            is_spare.then(|| (neighbours.get(&peer).is_some_and(|neighbour| !neighbour.mesh.is_empty()), since, peer))
        });
        spare.min().map(|(_, _, peer)| peer)
    }

    fn dials(
        &mut self,
        neighbours: &BTreeMap<PeerId, Neighbour>,
        mut supply: Vec<usize>,
        now: Instant,
        rng: &mut impl Rng,
    ) -> Vec<(PeerId, Vec<Multiaddr>)> {
        let states = || self.entries.values().map(|entry| entry.state).filter(|&state| state != State::Idle);
        let dialling = states().filter(|state| matches!(state, State::Dialling(_))).count();
        let room = MAX_DIALS_AT_ONCE.saturating_sub(dialling).min(MAX_OUTBOUND.saturating_sub(states().count()));
        let longest = if neighbours.is_empty() { LONGEST_BACKOFF_ALONE } else { LONGEST_BACKOFF };
        let meshes = || neighbours.values().map(|neighbour| &neighbour.mesh[..]);
        let thin = self.needs.iter().filter(|need| need.has_thin_mesh(meshes())).choose(rng);
        let interval = if thin.is_some() { EXPLORE_EVERY_IF_THIN } else { EXPLORE_EVERY };
        let mut exploring = now >= *self.explored.get_or_insert(now) + interval;
        if exploring {
            self.explored = Some(now);
        }

        let mut candidates: Vec<_> = (self.entries.iter_mut())
            .filter(|(peer, it)| {
                it.state == State::Idle && !neighbours.contains_key(peer) && it.is_rested(now, longest)
            })
            .collect();
        candidates.shuffle(rng);
        if !exploring {
            candidates.sort_by_key(|(_, entry)| Reverse(entry.standing()));
        }
        let mut dials = Vec::new();
        for (&peer, entry) in candidates {
            let mut met: Vec<_> = self.needs.iter().zip(&mut supply).filter(|(it, _)| entry.offer.meets(it)).collect();
            // A node that meets no need can still tell of others.
            let is_needed = met.iter().any(|(need, count)| **count < need.peers)
                || neighbours.is_empty() && dialling == 0 && dials.is_empty();
            let is_promising = thin.map_or(!met.is_empty(), |need| entry.offer.meets(need));
            if dials.len() < room && (is_needed || entry.is_lost || is_promising && std::mem::take(&mut exploring)) {
                met.iter_mut().for_each(|(_, count)| **count += 1);
                entry.state = State::Dialling(now);
                dials.push((peer, entry.addresses.clone()));
            }
        }
        dials
    }

    pub(super) fn is_short_of_peers(&self) -> bool {
        self.short_of_peers
    }

    /// Random records to tell others of. None has failed here, and none rests on hearsay.
    pub(super) fn sample(&self, count: usize, except: PeerId, rng: &mut impl Rng) -> Vec<Enr> {
        let is_sound = |entry: &Entry| !entry.is_hearsay && (entry.failures == 0 || entry.state != State::Idle);
        let sound = self.entries.iter().filter(|&(&peer, entry)| peer != except && is_sound(entry));
        sound.filter_map(|(_, entry)| entry.record.as_ref()).sample(rng, count).into_iter().cloned().collect()
    }

    /// Records from which discv5 can begin: those of the peers in the best standing.
    #[cfg(feature = "discv5")]
    pub(super) fn entry_points(&self, count: usize, rng: &mut impl Rng) -> Vec<Enr> {
        let mut entries: Vec<_> = self.entries.values().collect();
        entries.shuffle(rng);
        entries.sort_by_key(|entry| Reverse(entry.standing()));
        entries.into_iter().filter_map(|entry| entry.record.clone()).take(count).collect()
    }

    /// The peers that have been connected, and when each last answered a dial, the latest first.
    pub(super) fn met(&self) -> Vec<(Bootstrap, Option<SystemTime>)> {
        let contact = |entry: &Entry| match &entry.record {
            Some(record) => Some(Bootstrap::Enr(record.clone())),
            None => entry.addresses.first().cloned().map(Bootstrap::Address),
        };
        let mut met: Vec<_> = self.entries.values().filter(|entry| entry.is_acquainted).collect();
        met.sort_by_key(|entry| Reverse(entry.last_met));
        met.into_iter().filter_map(|entry| Some((contact(entry)?, entry.last_met))).collect()
    }

    /// One address each of the bootstrap nodes and the peers that have been connected, the best first.
    pub(super) fn proven_addresses(&self) -> Vec<Multiaddr> {
        let mut proven: Vec<_> = self.entries.values().filter(|it| it.is_bootstrap || it.is_acquainted).collect();
        proven.sort_by_key(|entry| {
            let stores = entry.offer.capabilities.as_ref().is_none_or(|served| served.contains(&Capability::Store));
            Reverse((Reverse(entry.failures), entry.is_bootstrap, entry.last_met.is_some(), stores, entry.last_met))
        });
        proven.into_iter().filter_map(|entry| entry.addresses.first().cloned()).collect()
    }
}

#[cfg(test)]
mod tests;
