//! From the relay and the stores to the engine.

use std::collections::HashMap;

use hushcast_proto::{Context, Engine, Source, Timestamp};
use hushcast_waku::{Delivery, MessageHash, PeerId, WakuMessage};
use tokio::time::Instant;

use super::fetch::{Pass, Step};
use super::stores::Running;
use super::{Carrier, millis};
use crate::db::{Db, Stored};

const REMEMBERED_STRANGERS: usize = 50_000;
/// A store's progress that lies further ahead than this was recorded under a wrong clock.
const WILD: Timestamp = 2 * 24 * 3600 * 1000;

/// Recent envelopes that were not ours. They never reach the disk.
#[derive(Default)]
pub(super) struct Strangers {
    new: HashMap<MessageHash, Timestamp>,
    old: HashMap<MessageHash, Timestamp>,
}

impl Strangers {
    fn insert(&mut self, hash: MessageHash, time: Timestamp) {
        if self.new.len() == REMEMBERED_STRANGERS {
            self.old = std::mem::take(&mut self.new);
        }
        self.new.insert(hash, time);
    }

    fn time_of(&self, hash: &MessageHash) -> Option<Timestamp> {
        self.new.get(hash).or_else(|| self.old.get(hash)).copied()
    }

    fn forget_since(&mut self, since: Timestamp) {
        [&mut self.new, &mut self.old].into_iter().for_each(|known| known.retain(|_, time| *time < since));
    }
}

impl Carrier {
    pub(super) fn handle_live(&mut self, delivery: Delivery, engine: &mut Engine, db: &mut Db) -> Stored<()> {
        match delivery {
            Delivery::Message(received) => {
                let source = if self.light.is_some() { Source::Request } else { Source::Relay };
                self.take_in(&received.hash, &received.message, source, engine, db).map(drop)
            }
            Delivery::Lapse => {
                self.stores.next_round();
                Ok(())
            }
            Delivery::Missed(count) => {
                tracing::debug!(count, "fell behind the relay; catching up from the stores");
                self.stores.next_round();
                Ok(())
            }
        }
    }

    /// Returns whether the envelope was ours, and new.
    fn take_in(
        &mut self,
        hash: &MessageHash,
        message: &WakuMessage,
        source: Source,
        engine: &mut Engine,
        db: &mut Db,
    ) -> Stored<bool> {
        let (now, timestamp) = (self.clock.now(), millis(message));
        if !engine.recognises(now.wall, timestamp, &message.payload) {
            if source == Source::Request || message.content_topic.starts_with("/hushcast/") {
                self.strangers.insert(*hash, timestamp);
            }
            return Ok(false);
        }
        if db.envelope_time(hash)?.is_some() {
            return Ok(false);
        }
        let ours = engine.handle_envelope(
            &mut Context { storage: db, rng: &mut rand::rng(), now },
            source,
            timestamp,
            &message.payload,
        )?;
        match ours {
            true => db.keep_envelope(hash, timestamp)?,
            false => self.strangers.insert(*hash, timestamp),
        }
        Ok(ours)
    }

    pub(super) fn start_pass(&mut self, store: PeerId, db: &Db) -> Stored<()> {
        let now = self.clock.now().wall;
        let from =
            db.fetched_until(store)?.map_or(0, |fetched| if fetched > now + WILD { now - WILD } else { fetched });
        self.passes += 1;
        let pass = Pass { node: self.node.clone(), store, number: self.passes, news: self.reports.clone() };
        let task = self.runtime.spawn(pass.run(from)).abort_handle();
        let running = Running { number: self.passes, task, ceiling: Timestamp::MAX, round: self.stores.round };
        if let Some(state) = self.stores.stores.get_mut(&store) {
            (state.running, state.through) = (Some(running), Some(from).filter(|&from| from > 0));
        }
        Ok(())
    }

    pub(super) fn handle_step(
        &mut self,
        store: PeerId,
        number: u64,
        step: Step,
        engine: &mut Engine,
        db: &mut Db,
    ) -> Stored<()> {
        let Some(state) = self.stores.stores.get_mut(&store) else { return Ok(()) };
        let Some(ceiling) =
            state.running.as_ref().filter(|running| running.number == number).map(|running| running.ceiling)
        else {
            return Ok(());
        };
        state.answered_at = Instant::now();
        match step {
            Step::Plan(from, answer) => {
                let now = self.clock.now().wall;
                let _called_off = answer.send(engine.interest(from, now).map(|interest| {
                    let last = interest.until >= now;
                    (interest, last)
                }));
            }
            Step::Sift(hashes, answer) => {
                let known = hashes.iter().map(|hash| {
                    self.strangers.time_of(hash).map_or_else(|| db.envelope_time(hash), |time| Ok(Some(time)))
                });
                let _called_off = answer.send(known.collect::<Stored<_>>()?);
            }
            Step::Found(envelopes, through) => {
                let mut fruitful = false;
                for (hash, message) in &envelopes {
                    fruitful |= self.take_in(hash, message, Source::Request, engine, db)?;
                }
                let Some(state) = self.stores.stores.get_mut(&store) else { return Ok(()) };
                if fruitful {
                    state.fruitful_at = Instant::now();
                }
                state.through = state.through.max(through);
                // Strangers' envelopes alone write nothing until the pass ends.
                if let Some(through) = state.through.filter(|_| fruitful) {
                    db.set_fetched(store, through.min(ceiling))?;
                }
            }
            Step::Ended(result) => {
                if let Some(through) = state.through {
                    db.set_fetched(store, through.min(ceiling))?;
                }
                if let Err(error) = &result {
                    tracing::debug!(%store, error, "could not read a store");
                }
                self.stores.end_pass(store, result);
            }
        }
        Ok(())
    }

    /// The engine has keys now that it lacked when envelopes from `since` on went by.
    pub(super) fn refetch(&mut self, since: Timestamp, db: &Db) -> Stored<()> {
        self.strangers.forget_since(since);
        for running in self.stores.stores.values_mut().filter_map(|store| store.running.as_mut()) {
            running.ceiling = running.ceiling.min(since);
        }
        self.stores.next_round();
        db.rewind_stores(since)
    }
}
