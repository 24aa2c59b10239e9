//! One pair or group: its roster and keys, its logs, and the rules that move them.
//!
//! A message passes through `outbox` (accept, cut into a block), `transmit` (seal), and at the other
//! end `receive` (open, check) and `deliver` (order). `heads` and `repair` mend what is lost between.

mod channel;
mod charter;
mod control;
mod deliver;
mod encore;
#[cfg(feature = "fuzzing")]
mod forge;
mod fork;
mod heads;
mod liveness;
mod log;
mod named;
mod outbox;
mod pair;
mod receive;
mod removal;
mod repair;
mod schemas;
mod settings;
mod status;
mod topics;
mod transmit;
mod tree;
mod upkeep;
mod welcome;

use std::collections::BTreeSet;
use std::sync::Arc;

use self::channel::Channel;
pub(crate) use self::channel::DEFAULT_GAP_WAIT;
pub(crate) use self::charter::{Charter, EraId};
pub use self::charter::{Kind, Role};
pub(crate) use self::deliver::AFTER_CATCH_UP;
use self::heads::{Contact, Pulse};
use self::log::Log;
pub use self::outbox::Receipt;
use self::pair::Pair;
pub(crate) use self::receive::Arrival;
use self::repair::Repairs;
pub use self::settings::{Change, Expect, Expectation};
pub use self::status::{ChannelStatus, MemberStatus, Progress};
pub(crate) use self::topics::ENVELOPES_AHEAD;
pub(crate) use self::welcome::Welcome;
#[cfg(test)]
pub(crate) use self::{charter::EpochKey, charter::Era, topics::data_context, topics::heads_context};
use crate::block::Label;
use crate::carrier::{Alarm, Carrier};
use crate::identity::Identity;
use crate::ids::{CONTROL, ChannelId, ConversationId, LogId, MAIN, MemberId};
use crate::rows::{Key, Row, Table, read};
use crate::storage::Stored;
use crate::{Context, Event, Storage, Timestamp, Topic};

pub(crate) struct Conversation {
    pub(crate) id: ConversationId,
    identity: Arc<Identity>,
    pub(crate) charter: Row<Charter>,
    /// Present in a pair, once its other end has joined.
    pair: Option<Row<Pair>>,
    channels: Table<ChannelId, Channel>,
    contacts: Table<MemberId, Contact>,
    logs: Table<LogId, Log>,
    pulse: Pulse,
    repairs: Repairs,
    /// The joins applied in this transaction.
    joins: Vec<encore::Join>,
    upkeep_at: u64,
    /// When that was last done, by the calendar.
    upkept: Timestamp,
    /// When `poll` next has work. Whoever changes the conversation sets it to zero.
    pub(crate) alarm: Alarm,
    /// It has more to send as soon as the window, or the quota, has room.
    pub(crate) waits_for_room: bool,
    /// Envelopes from this time on may have been passed over for want of a key or a topic.
    pub(crate) refetch: Option<Timestamp>,
    /// Another copy of this home was sending at this time.
    pub(crate) copy_heard: Option<Timestamp>,
    /// The keys that it listens with have changed.
    pub(crate) rekeyed: bool,
    /// The named topics whose meshes it wants to be in.
    pub(crate) meshes: BTreeSet<Topic>,
    pub(crate) meshes_changed: bool,
    pub(crate) trees: tree::PairTrees,
}

impl Conversation {
    pub(crate) fn new(id: ConversationId, identity: Arc<Identity>, charter: Row<Charter>) -> Self {
        Self {
            id,
            identity,
            charter,
            pair: None,
            channels: Table::default(),
            contacts: Table::default(),
            logs: Table::default(),
            pulse: Pulse::default(),
            repairs: Repairs::default(),
            joins: Vec::new(),
            upkeep_at: 0,
            upkept: 0,
            alarm: Alarm(0),
            waits_for_room: false,
            refetch: None,
            copy_heard: None,
            rekeyed: true,
            meshes: BTreeSet::new(),
            meshes_changed: false,
            trees: Default::default(),
        }
    }

    pub(crate) fn load(&mut self, key: Key, value: &[u8]) -> Stored<()> {
        match key {
            Key::Pair(_) => self.pair = Some(Row::loaded(read(value)?)),
            Key::Contact(_, member) => self.contacts.load(member, read(value)?),
            Key::Channel(_, channel) => self.channels.load(channel, read(value)?),
            Key::Log(_, log) => self.logs.load(log, read(value)?),
            Key::Identity | Key::Ledger | Key::Offer(_) | Key::Joining(_) | Key::Charter(_) => {}
            Key::Plain(_) | Key::Feed(_) | Key::FeedSource(..) => {}
        }
        Ok(())
    }

    /// Does whatever is due, and writes back what has changed.
    pub(crate) fn poll(&mut self, cx: &mut Context, carrier: &mut Carrier) -> Stored<()> {
        self.alarm = Alarm::NEVER;
        self.waits_for_room = false;
        if !self.charter.is_removed() {
            self.settle_joins(cx, carrier.network)?;
            self.give_up_gaps(cx, carrier)?;
            self.judge_silence(cx, carrier)?;
            self.upkeep(cx, carrier)?;
            if carrier.is_open(cx.now.steady) {
                self.transmit(cx, carrier)?;
            }
            self.choose_meshes(cx, carrier.network.light);
            self.choose_streams(cx);
        }
        self.save(cx.storage)
    }

    fn save(&mut self, storage: &mut dyn Storage) -> Stored<()> {
        let id = self.id;
        self.save_drafts(storage)?;
        self.charter.save(storage, Key::Charter(id))?;
        if let Some(pair) = &mut self.pair {
            pair.save(storage, Key::Pair(id))?;
        }
        self.channels.save(storage, |channel| Key::Channel(id, channel))?;
        self.contacts.save(storage, |member| Key::Contact(id, member))?;
        self.logs.save(storage, |log| Key::Log(id, log))
    }

    /// Erases all but the inbox.
    pub(crate) fn erase(self, storage: &mut dyn Storage) -> Stored<()> {
        let id = self.id;
        let keys = [Key::Charter(id), Key::Pair(id)]
            .into_iter()
            .chain(self.channels.keys().map(|&channel| Key::Channel(id, channel)))
            .chain(self.contacts.keys().map(|&member| Key::Contact(id, member)))
            .chain(self.logs.keys().map(|&log| Key::Log(id, log)));
        keys.map(Key::bytes).try_for_each(|key| {
            storage.put_state(&key, None)?;
            storage.delete_items(&key, crate::block::HIGHEST)
        })
    }

    /// The channels that users see.
    pub(crate) fn channel_ids(&self) -> Vec<ChannelId> {
        self.channels.keys().copied().filter(|&channel| channel != CONTROL).collect()
    }

    /// Trouble on the control channel is reported in the main one.
    fn report(&self, cx: &mut Context, channel: ChannelId, event: &Event) -> Stored<()> {
        cx.storage.append(&self.charter.channel_name(channel.max(MAIN)), event)
    }

    fn label(&self, cx: &mut Context, log: LogId, index: u64) -> Stored<Option<Label>> {
        if !self.logs.get(&log).is_some_and(|state| state.kept.contains(index)) {
            return Ok(None);
        }
        let label = cx.storage.label(&Key::Log(self.id, log).bytes(), index)?;
        label.map(|bytes| read(&bytes)).transpose()
    }

    /// A block that the log says it keeps.
    fn block(&self, cx: &mut Context, log: LogId, index: u64) -> Stored<Vec<u8>> {
        let block = cx.storage.body(&Key::Log(self.id, log).bytes(), index)?;
        block.ok_or_else(|| crate::StorageError::damaged("a block of a log"))
    }
}
