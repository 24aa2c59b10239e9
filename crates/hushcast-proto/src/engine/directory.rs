//! Finding out whose an envelope is.

use std::collections::{BTreeMap, HashSet, VecDeque};

use super::Engine;
use crate::conversation::EraId;
use crate::envelope::{EnvelopeKeys, Nametag, TagKey};
use crate::ids::ConversationId;
use crate::window::{CLOCK_TOLERANCE, day_of};
use crate::{InviteId, Timestamp};

const CACHED_DAYS: usize = 16;
const REMEMBERED_ENVELOPES: usize = 4096;

#[derive(Clone, Copy)]
pub(super) enum Listener {
    Conversation(ConversationId, EraId),
    Offer(InviteId),
    Joining(InviteId),
}

#[derive(Default)]
pub(super) struct Directory {
    /// The live keys of each day, side by side so that a stranger's envelope is turned away quickly.
    days: BTreeMap<i64, Vec<(TagKey, Listener)>>,
    /// A repeated head would otherwise ask for its repairs again.
    recent: HashSet<Nametag>,
    order: VecDeque<Nametag>,
    has_new_keys: bool,
}

impl Directory {
    pub(super) fn invalidate(&mut self) {
        self.days.clear();
        self.has_new_keys = true;
    }

    pub(super) fn has_seen(&self, nametag: Nametag) -> bool {
        self.recent.contains(&nametag)
    }

    pub(super) fn remember(&mut self, nametag: Nametag) {
        self.recent.insert(nametag);
        self.order.push_back(nametag);
        if self.order.len() > REMEMBERED_ENVELOPES
            && let Some(oldest) = self.order.pop_front()
        {
            self.recent.remove(&oldest);
        }
    }
}

impl Engine {
    /// Whether envelopes that it did not [recognise](Self::recognises) may have become this home's since the last call.
    pub fn take_new_keys(&mut self) -> bool {
        std::mem::take(&mut self.directory.has_new_keys)
    }

    /// The timestamp only picks the day's keys: sender and reader need not agree on the time.
    pub(super) fn listeners(&mut self, now: Timestamp, timestamp: Timestamp, nametag: Nametag) -> Vec<Listener> {
        let day = day_of(timestamp);
        if day > day_of(now) + CLOCK_TOLERANCE {
            return Vec::new();
        }
        if !self.directory.days.contains_key(&day) {
            let keys = self.live_keys(day);
            if self.directory.days.len() == CACHED_DAYS {
                self.directory.days.pop_first();
            }
            self.directory.days.insert(day, keys);
        }
        let keys = self.directory.days.get(&day).into_iter().flatten();
        keys.filter(|(key, _)| key.made(nametag)).map(|&(_, listener)| listener).collect()
    }

    fn live_keys(&mut self, day: i64) -> Vec<(TagKey, Listener)> {
        let eras = self.conversations.values().flat_map(|conversation| {
            conversation.charter.eras.iter().map(|era| Listener::Conversation(conversation.id, era.id))
        });
        let listeners: Vec<_> = eras
            .chain(self.offers.keys().copied().map(Listener::Offer))
            .chain(self.joinings.keys().copied().map(Listener::Joining))
            .collect();
        listeners.into_iter().filter_map(|listener| Some((self.keys(listener, day)?.tag, listener))).collect()
    }

    pub(super) fn keys(&mut self, listener: Listener, day: i64) -> Option<EnvelopeKeys> {
        Some(match listener {
            Listener::Conversation(id, era) => {
                self.conversations.get_mut(&id)?.charter.transient().era(era)?.window.keys(day)
            }
            Listener::Offer(id) => self.offers.get(&id)?.door.request_keys(),
            Listener::Joining(id) => self.joinings.get(&id)?.door.answer_keys(),
        })
    }
}
