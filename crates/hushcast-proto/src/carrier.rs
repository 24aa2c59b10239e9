//! The engine's side of the network: what it is told, what it hands over, and how much at a time.

use std::collections::{BTreeMap, BTreeSet};

use crate::budget::Budget;
use crate::ids::{ConversationId, LogId};
use crate::ranges::Indices;
use crate::{PlainTopic, Post, Secret, Timestamp, Topic};

/// The window: no more is sealed while this many bytes, or envelopes, await their outcome.
const WINDOW_BYTES: usize = 2 << 20;
const WINDOW_ENVELOPES: usize = 32;
/// Each needs a proof, and all of those have to be made within 20 s of the sealing.
const WINDOW_PROOFS: usize = 4;

/// How far an envelope can get just now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// Nobody would get it.
    #[default]
    Nowhere,
    /// A relay or this node's own archive would take it, but no other node can confirm that.
    Relay,
    /// Another node's store would take it, and can be asked whether it did.
    Store,
}

/// How much of what passed in our absence has been read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum History {
    /// Too little to write by: the roster may have changed, or this home may be an old copy.
    #[default]
    Unread,
    /// Enough to write by, but what looks missing may still come.
    Partial,
    /// Catch-up is over: what is missing now is really missing.
    Complete,
}

/// The state of the network, as far as the engine cares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Network {
    /// How far an envelope can get.
    pub reach: Reach,
    /// How far catch-up has come.
    pub history: History,
    /// This node asks for its own topics only.
    pub light: bool,
    /// Some node that carries trees is within reach, or this is one.
    pub trees: bool,
    /// How many milliseconds this machine's clock is known to be fast. A channel made or joined before
    /// that was known began earlier than its record says.
    pub clock_lead: u32,
    /// How many it is known to be slow. A message accepted before that was known is younger than it says.
    pub clock_lag: u64,
    /// This node keeps a store of its own.
    pub archive: bool,
}

impl Network {
    /// The earliest timestamp that an envelope can have, if it was sent after `time` on our clock.
    pub(crate) fn earliest(self, time: Timestamp) -> Timestamp {
        time.saturating_sub(crate::CLOCK_SKEW + i64::from(self.clock_lead))
    }

    /// The latest that another member's clock can have shown, when ours showed `time`.
    pub(crate) fn latest(self, time: Timestamp) -> Timestamp {
        time.saturating_add(crate::CLOCK_SKEW).saturating_add_unsigned(self.clock_lag)
    }
}

/// Names one attempt to publish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// Where an envelope goes.
#[derive(Clone, Debug)]
pub enum Destination {
    /// A content topic on its shard.
    Shard(Topic),
    /// A topic's own mesh.
    Named(Topic),
    /// Some Waku app's content topic. What goes there is not sealed.
    Plain(PlainTopic),
    /// The stream that this Ed25519 seed writes.
    Tree(Secret),
}

/// An envelope to publish. Every ticket must get one [`Outcome`].
#[derive(Clone, Debug)]
pub struct Publish {
    /// For reporting the outcome.
    pub ticket: Ticket,
    /// Where it goes.
    pub destination: Destination,
    /// The Waku timestamp, to the millisecond. The seal covers it.
    pub timestamp: Timestamp,
    /// The Waku payload.
    pub payload: Vec<u8>,
    /// Under a [`Quota`](crate::Quota), the id to prove it with, in the epoch of its timestamp.
    pub message_id: Option<u16>,
}

/// What became of an envelope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Read back from another node's store.
    Stored,
    /// Handed over, but not seen in any other node's store.
    Unconfirmed,
    /// Nobody took it.
    Failed,
}

/// A topic, and whether to go by its own mesh.
pub(crate) type Route = (Topic, bool);

/// Blocks of our own log that wait for an outcome.
pub(crate) struct Consignment {
    pub(crate) conversation: ConversationId,
    pub(crate) log: LogId,
    pub(crate) indices: Indices,
}

#[derive(Default)]
pub(crate) struct Carrier {
    pub(crate) network: Network,
    /// The named topics that some other node relays.
    pub(crate) meshes: BTreeSet<Topic>,
    /// The steady time at which catch-up first ended after the last absence, and whether that is still to come.
    pub(crate) returned_at: u64,
    pub(crate) absent: bool,
    /// When `network.reach` last became nowhere, on both clocks.
    pub(crate) cut_off: Option<crate::Now>,
    /// The process is about to exit, so nothing waits for its timer.
    pub(crate) hurried: bool,
    pub(crate) paused_until: u64,
    pub(crate) budget: Budget,
    pub(crate) ready: Vec<Publish>,
    pub(crate) posts: Vec<Post>,
    flights: BTreeMap<Ticket, (usize, Option<Consignment>)>,
    /// Those of them that have a message id.
    proving: BTreeSet<Ticket>,
    bytes: usize,
    tickets: u64,
}

impl Carrier {
    pub(crate) fn is_open(&self, steady: u64) -> bool {
        self.network.reach > Reach::Nowhere && self.network.history > History::Unread && steady >= self.paused_until
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.network.reach > Reach::Nowhere && self.network.history == History::Complete
    }

    pub(crate) fn has_room(&self) -> bool {
        self.bytes < WINDOW_BYTES && self.flights.len() < WINDOW_ENVELOPES
    }

    pub(crate) fn has_room_to_prove(&self) -> bool {
        self.proving.len() < WINDOW_PROOFS
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.flights.is_empty()
    }

    /// By shard, with nothing waiting for the outcome.
    pub(crate) fn publish(&mut self, topic: Topic, timestamp: Timestamp, payload: Vec<u8>) {
        self.consign((topic, false), timestamp, payload, None);
    }

    pub(crate) fn consign(
        &mut self,
        (topic, named): Route,
        timestamp: Timestamp,
        payload: Vec<u8>,
        consignment: Option<Consignment>,
    ) {
        let destination = if named { Destination::Named(topic) } else { Destination::Shard(topic) };
        self.hand_over(destination, timestamp, payload, consignment);
    }

    pub(crate) fn hand_over(
        &mut self,
        destination: Destination,
        timestamp: Timestamp,
        payload: Vec<u8>,
        consignment: Option<Consignment>,
    ) -> Ticket {
        self.tickets += 1;
        let ticket = Ticket(self.tickets);
        let by_waku = !matches!(destination, Destination::Tree(_));
        let message_id = by_waku.then(|| self.budget.spend(timestamp)).flatten();
        // The first envelope of whatever was admitted has an id. A further copy may not, and is as good as lost.
        if by_waku && message_id.is_none() && self.budget.quota.is_some() {
            return ticket;
        }
        self.proving.extend(message_id.map(|_| ticket));
        self.bytes += payload.len();
        self.flights.insert(ticket, (payload.len(), consignment));
        self.ready.push(Publish { ticket, destination, timestamp, payload, message_id });
        ticket
    }

    pub(crate) fn land(&mut self, ticket: Ticket) -> Option<Consignment> {
        let (bytes, consignment) = self.flights.remove(&ticket)?;
        self.proving.remove(&ticket);
        self.bytes -= bytes;
        consignment
    }
}

/// The earliest of the times at which something is to be done.
#[derive(Clone, Copy)]
pub(crate) struct Alarm(pub(crate) u64);

impl Alarm {
    pub(crate) const NEVER: Self = Self(u64::MAX);

    /// Whether `time` has come. If it has not, the alarm is set for it.
    pub(crate) fn is_due(&mut self, time: u64, steady: u64) -> bool {
        if time > steady {
            self.set(time);
        }
        time <= steady
    }

    pub(crate) fn set(&mut self, time: u64) {
        self.0 = self.0.min(time);
    }
}
