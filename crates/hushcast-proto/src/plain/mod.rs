//! A plain Waku content topic as a channel. Any Waku app can publish on it, and anyone can read it.
//!
//! `letter` is the format, `receive` removes repeats and restores the order, and `outbox` publishes.

mod letter;
mod outbox;
mod receive;

use std::collections::BTreeMap;
use std::time::Duration;

use data_encoding::HEXLOWER;
use serde::{Deserialize, Serialize};

use self::outbox::Outbox;
use self::receive::Backlog;
use crate::carrier::{Alarm, Carrier};
use crate::context::{DAY, millis};
use crate::conversation::DEFAULT_GAP_WAIT;
use crate::error::check_member_name;
use crate::identity::Identity;
use crate::public::{Public, lacks};
use crate::rows::{Key, Row};
use crate::storage::Stored;
use crate::{
    Change, ChannelStatus, Content, Context, Error, Kind, MemberStatus, Outcome, Progress, Receipt, Role, Schema,
    Secret, Ticket, Timestamp, TopicSettings, limits,
};

/// No store is asked for anything older, so that the ids remembered cover every catch-up.
const HORIZON: u64 = 30 * DAY;

/// The Ed25519 key of a sender on a plain topic.
pub type SenderKey = [u8; 32];

/// Where a Waku app publishes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PlainTopic {
    /// Matched as a whole.
    pub content_topic: String,
    /// Where it is published, and where a light node asks for it. `None` leaves that to autosharding.
    pub shard: Option<u16>,
}

/// What a channel of [`Kind::Topic`] reads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewTopic {
    /// The topic.
    pub topic: PlainTopic,
    /// How much of the stores' history to begin with, up to 30 days.
    pub history: Duration,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct State {
    name: String,
    topic: PlainTopic,
    /// What this home calls itself. Other readers see only its key.
    me: String,
    /// Of this topic alone, so that it links to no other channel.
    seed: Secret,
    created: Timestamp,
    since: Timestamp,
    schema: Option<Schema>,
    gap_wait: u64,
    /// If there are any, nobody else is heard.
    allowed: BTreeMap<SenderKey, String>,
    unverified: u64,
    backlogs: BTreeMap<SenderKey, Backlog>,
    outbox: Outbox,
}

pub(crate) struct Plain {
    id: u64,
    identity: Identity,
    state: Row<State>,
}

impl Plain {
    pub(crate) fn create(cx: &mut Context, name: &str, me: String, new: &NewTopic) -> Result<Self, Error> {
        let NewTopic { topic, history } = new.clone();
        let content_topic = &topic.content_topic;
        if !(1..=limits::CONTENT_TOPIC).contains(&content_topic.len()) || content_topic.starts_with("/hushcast/") {
            let most = limits::CONTENT_TOPIC;
            return Err(Error::Setting(format!("a plain topic has 1 to {most} bytes, and is not under /hushcast/")));
        }
        if millis(history) > HORIZON {
            return Err(Error::Setting("a topic can begin with at most 30 days of history".into()));
        }
        let state = State {
            name: name.into(),
            topic,
            me,
            seed: Secret::random(cx.rng),
            created: cx.now.wall,
            since: cx.now.wall.saturating_sub(millis(history) as i64),
            schema: None,
            gap_wait: DEFAULT_GAP_WAIT,
            allowed: BTreeMap::new(),
            unverified: 0,
            backlogs: BTreeMap::new(),
            outbox: Outbox::default(),
        };
        Ok(Self::new(u64::from_le_bytes(cx.random()), Row::new(state)))
    }

    pub(crate) fn new(id: u64, state: Row<State>) -> Self {
        Self { id, identity: Identity::from_seed(&state.seed), state }
    }

    pub(crate) fn topic(&self) -> &PlainTopic {
        &self.state.topic
    }

    /// Nothing earlier is fetched.
    pub(crate) fn horizon(&self, now: Timestamp) -> Timestamp {
        self.state.since.max(now.saturating_sub(HORIZON as i64))
    }

    fn key(&self) -> &SenderKey {
        &self.identity.public.signing
    }

    fn name_of(&self, key: &SenderKey) -> String {
        let own = (key == self.key()).then_some(&self.state.me);
        own.or(self.state.allowed.get(key)).cloned().unwrap_or_else(|| HEXLOWER.encode(key))
    }
}

impl Public for Plain {
    fn name(&self) -> &str {
        &self.state.name
    }

    fn kind(&self) -> Kind {
        Kind::Topic
    }

    fn change(&mut self, _: &mut Context, change: &Change) -> Result<(), Error> {
        if change.buckets.is_some() || change.rotation.is_some() || change.carrier.is_some() || change.renew {
            return Err(lacks(self, "buckets, rotation, carrier or secret"));
        }
        if change.expect.is_some() || change.follow.is_some() || change.depth.is_some() {
            return Err(lacks(self, "members to expect or to stop following, and no vouches"));
        }
        change.allow.iter().flatten().try_for_each(|(name, _)| check_member_name(name))?;
        let state = self.state.edit();
        state.gap_wait = change.gap_wait.map_or(state.gap_wait, millis);
        if let Some(schema) = &change.schema {
            state.schema.clone_from(schema);
        }
        if let Some(allowed) = &change.allow {
            state.allowed = allowed.iter().map(|(name, key)| (*key, name.clone())).collect();
        }
        Ok(())
    }

    fn accept(&mut self, cx: &mut Context, contents: Vec<Content>) -> Result<Vec<Receipt>, Error> {
        self.write(cx, contents)
    }

    fn handle_outcome(&mut self, cx: &mut Context, ticket: Ticket, outcome: Outcome) -> Stored<()> {
        self.land(cx, ticket, outcome)
    }

    fn poll(&mut self, cx: &mut Context, carrier: &mut Carrier) -> Stored<u64> {
        let mut alarm = Alarm::NEVER;
        self.give_up_gaps(cx, carrier, &mut alarm)?;
        self.transmit(cx, carrier, &mut alarm)?;
        self.state.save(cx.storage, Key::Plain(self.id))?;
        Ok(alarm.0)
    }

    fn status(&self) -> ChannelStatus {
        let others = self.state.allowed.keys().filter(|key| *key != self.key());
        let members = std::iter::once(self.key()).chain(others).map(|key| MemberStatus {
            name: self.name_of(key),
            role: Role::Member,
            fingerprint: HEXLOWER.encode(key),
            me: key == self.key(),
            acknowledged: 0,
            behind: false,
            knows_roster: true,
            heard: None,
            silent: false,
        });
        ChannelStatus {
            name: self.state.name.clone(),
            kind: Kind::Topic,
            me: self.state.me.clone(),
            role: Role::Member,
            removed: false,
            follow: true,
            topics: TopicSettings::default(),
            plain: Some(self.state.topic.clone()),
            feed: None,
            streams: Vec::new(),
            schemas: self.state.schema.iter().cloned().collect(),
            gap_wait: Duration::from_millis(self.state.gap_wait),
            expectations: Vec::new(),
            progress: self.progress(),
            members: members.collect(),
        }
    }

    fn progress(&self) -> Progress {
        self.state.outbox.progress()
    }

    fn is_waiting(&self) -> bool {
        !self.state.backlogs.is_empty()
    }

    fn is_flushed(&self) -> bool {
        self.state.outbox.is_empty()
    }
}
