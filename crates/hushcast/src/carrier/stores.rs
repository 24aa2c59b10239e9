//! Which stores to read, when, and when catch-up counts as over. Each is read at its own pace, so one
//! that is slow, empty, lying or gone delays none of the others.

use std::collections::BTreeMap;
use std::time::Duration;

use hushcast_proto::{History, Timestamp};
use hushcast_waku::{Peer, PeerId};
use tokio::task::AbortHandle;
use tokio::time::Instant;

/// Stores that came to us unasked, and are read as well as the named ones.
const UNNAMED_STORES: usize = 3;
/// The relay brings envelopes at once; these passes catch what it dropped.
const INTERVAL: Duration = Duration::from_secs(10);
/// The first pass can end before the mesh has formed, so the second follows soon.
const SECOND_PASS: Duration = Duration::from_millis(1200);
/// While a command waits for an answer from the network.
const EAGER_INTERVAL: Duration = Duration::from_millis(400);
/// Or this many times as long as the last pass took.
const EAGER_REST: u32 = 8;
/// Once one store has been read, writing waits this much longer for the others…
const STRAGGLERS: Duration = Duration::from_millis(250);
/// …and the end of catch-up this long for one that is silent, or has yet to connect.
const SILENCE: Duration = Duration::from_secs(3);
/// A store that pages on for this long with nothing for us may be doing so for ever.
const FRUITLESS: Duration = Duration::from_secs(10);
/// The longest that writing waits for any store, and that catch-up waits for a silent only one.
const PATIENCE: Duration = Duration::from_secs(5);

/// The stores whose word counts for "stored": the named ones, or failing those a few others.
pub(super) fn witnesses(peers: &[Peer]) -> Vec<PeerId> {
    let stores = || peers.iter().filter(|peer| peer.connected && peer.store);
    let named: Vec<_> = stores().filter(|peer| peer.wanted).map(|peer| peer.id).collect();
    if named.is_empty() { stores().map(|peer| peer.id).take(UNNAMED_STORES).collect() } else { named }
}

pub(super) struct Running {
    pub(super) number: u64,
    pub(super) task: AbortHandle,
    /// Its progress may not be recorded past this, because a refetch came while it ran.
    pub(super) ceiling: Timestamp,
    pub(super) round: u64,
    pub(super) started_at: Instant,
    pub(super) saved_at: Instant,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub(super) struct Store {
    session: u64,
    named: bool,
    pub(super) running: Option<Running>,
    /// The last round that a pass over it finished.
    finished: u64,
    passes: u32,
    ended_at: Instant,
    /// How long the last pass took.
    took: Duration,
    pub(super) answered_at: Instant,
    pub(super) fruitful_at: Instant,
    pub(super) through: Option<Timestamp>,
    pub(super) error: Option<String>,
}

pub(super) struct Stores {
    own: PeerId,
    pub(super) stores: BTreeMap<PeerId, Store>,
    /// Goes up whenever every store has to be read once more.
    pub(super) round: u64,
    /// When the present absence ended, and when the first store had been read since.
    back_at: Instant,
    first_read: Option<Instant>,
    may_write: bool,
    /// When this round began, and whether it has been complete.
    round_at: Instant,
    was_complete: bool,
}

impl Stores {
    pub(super) fn new(own: PeerId) -> Self {
        let now = Instant::now();
        Self {
            own,
            stores: BTreeMap::new(),
            round: 1,
            back_at: now,
            first_read: None,
            may_write: false,
            round_at: now,
            was_complete: false,
        }
    }

    /// Follows the connected peers. `archive` says whether this node has a store of its own, and
    /// `unnamed_too` whether stores that nobody named are read.
    pub(super) fn follow(&mut self, peers: &[Peer], archive: bool, unnamed_too: bool) {
        let available = || peers.iter().filter(|peer| peer.connected && peer.store && (peer.wanted || unnamed_too));
        self.stores.retain(|id, store| {
            *id == self.own || available().any(|peer| peer.id == *id && peer.session == store.session)
        });
        let own = archive.then_some((self.own, 0, true));
        for (id, session, named) in available().map(|peer| (peer.id, peer.session, peer.wanted)).chain(own) {
            let room = named || self.stores.values().filter(|store| !store.named).count() < UNNAMED_STORES;
            if let Some(store) = self.stores.get_mut(&id) {
                store.named = named;
            } else if room {
                let now = Instant::now();
                let store = Store {
                    session,
                    named,
                    running: None,
                    finished: 0,
                    passes: 0,
                    ended_at: now,
                    took: Duration::ZERO,
                    answered_at: now,
                    fruitful_at: if named { now } else { self.round_at },
                    through: None,
                    error: None,
                };
                self.stores.insert(id, store);
            }
        }
    }

    /// Every store is to be read again, from where it stands.
    pub(super) fn next_round(&mut self) {
        self.round += 1;
        (self.round_at, self.was_complete) = (Instant::now(), false);
        for store in self.stores.values_mut().filter(|store| store.running.is_none()) {
            (store.answered_at, store.fruitful_at) = (Instant::now(), Instant::now());
        }
    }

    /// We have been away, so nothing is written before a store has been read.
    pub(super) fn come_back(&mut self) {
        (self.back_at, self.first_read, self.may_write) = (Instant::now(), None, false);
        self.stores.values_mut().for_each(|store| store.running = None);
        self.next_round();
    }

    pub(super) fn end_pass(&mut self, id: PeerId, result: Result<(), String>) {
        let Some(store) = self.stores.get_mut(&id) else { return };
        let Some(running) = store.running.take() else { return };
        (store.finished, store.ended_at) = (running.round, Instant::now());
        store.took = running.started_at.elapsed();
        store.passes = store.passes.saturating_add(1);
        store.error = result.err();
        if id != self.own && store.error.is_none() {
            self.first_read.get_or_insert(store.ended_at);
        }
    }

    /// When each idle store is next to be read.
    pub(super) fn schedule(&self, eager: bool) -> Vec<(PeerId, Instant)> {
        let idle = self.stores.iter().filter(|(_, store)| store.running.is_none());
        let scheduled = idle.filter_map(|(&id, store)| {
            let pause = match store.passes {
                _ if store.finished < self.round => Duration::ZERO,
                // All that enters our own archive has come to us live.
                _ if id == self.own && store.error.is_none() => return None,
                // A crowd that waits for news from a busy store must not be what keeps it busy.
                _ if eager => (EAGER_REST * store.took).clamp(EAGER_INTERVAL, INTERVAL),
                1 => SECOND_PASS,
                _ => INTERVAL,
            };
            Some((id, store.ended_at + pause))
        });
        scheduled.collect()
    }

    /// How far catch-up has come, and when that may change by itself. `dialling` is until when some
    /// named peer may still turn up.
    pub(super) fn history(&mut self, dialling: Option<Instant>) -> (History, Option<Instant>) {
        let now = Instant::now();
        let read =
            |id: &PeerId, store: &Store| *id != self.own && store.finished == self.round && store.error.is_none();
        let any_read = self.stores.iter().any(|(id, store)| read(id, store));
        let unfinished = self.stores.iter().filter(|(_, store)| store.finished < self.round);
        // Anyone can connect as a store, so those that we did not name cannot reopen a round.
        let holds = unfinished.filter(|(_, store)| store.named || !self.was_complete).map(|(id, store)| {
            let silent_at = store.answered_at + if any_read { SILENCE } else { PATIENCE };
            let only_source = *id == self.own || store.named && !any_read;
            if only_source { silent_at } else { silent_at.min(store.fruitful_at + FRUITLESS) }
        });
        let dialling = dialling.map(|until| self.first_read.map_or(until, |read| until.min(read + SILENCE)));
        let Some(complete_at) = holds.chain(dialling).max().filter(|&at| at > now) else {
            (self.may_write, self.was_complete) = (true, true);
            return (History::Complete, None);
        };
        let write_at = self.first_read.map_or(self.back_at + PATIENCE, |read| read + STRAGGLERS);
        self.may_write |= write_at <= now;
        if self.may_write {
            (History::Partial, Some(complete_at))
        } else {
            (History::Unread, Some(write_at.min(complete_at)))
        }
    }

    /// Why this round has read no other node's store, though there is one.
    pub(super) fn failure(&self, unnamed_too: bool) -> Option<String> {
        let others = || self.stores.iter().filter(|(id, store)| **id != self.own && (store.named || unnamed_too));
        let (id, store) = others().next()?;
        let read = others().any(|(_, store)| store.finished == self.round && store.error.is_none());
        (!read).then(|| {
            format!("the store {id} could not be read: {}", store.error.as_deref().unwrap_or("it does not answer"))
        })
    }

    /// While some store is being caught up with: the time up to which all have been read.
    pub(super) fn progress(&self) -> Option<Timestamp> {
        self.stores.values().filter(|store| store.finished < self.round).filter_map(|store| store.through).min()
    }
}
