//! From the relay and the stores to the engine.

use std::collections::BTreeSet;
use std::sync::Once;
use std::time::Duration;

use hushcast_proto::envelope::VERSION;
use hushcast_proto::{CLOCK_SKEW, Context, Engine, History, Source, Timestamp};
use hushcast_waku::{Delivery, MessageHash, PeerId, WakuMessage};
use tokio::time::Instant;

use super::fetch::{Pass, Step};
use super::stores::Running;
use super::{Carrier, News, millis};
use crate::db::{Db, Stored};

/// Progress that lies in the future was recorded under a fast clock, ours or the store's. The store is
/// then read again from this long ago.
const REREAD: Timestamp = 2 * 24 * 3600 * 1000;
/// Going back to the very millisecond would point at the envelope that caused it.
const REWIND_STEP: Timestamp = 60 * 1000;
/// How often a long pass records its progress.
const SAVE_INTERVAL: Duration = Duration::from_millis(500);

fn is_envelope(message: &WakuMessage) -> bool {
    message.content_topic.starts_with("/hushcast/")
}

fn warn_of_newer(version: u8) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        tracing::warn!(
            "an envelope for this home has format version {version}, and this hushcast reads version {VERSION}; \
             if a member has upgraded, upgrade too"
        );
    });
}

impl Carrier {
    /// Deals with a live message that is none of this home's, which needs no transaction. Returns whether it was one.
    pub(crate) fn turn_away(&mut self, news: &News, engine: &mut Engine) -> bool {
        let News::Live(Delivery::Message(received)) = news else { return false };
        self.is_strangers(&received.hash, &received.message, engine)
    }

    fn is_strangers(&mut self, hash: &MessageHash, message: &WakuMessage, engine: &mut Engine) -> bool {
        if !is_envelope(message) {
            return !engine.reads(&message.content_topic);
        }
        let strangers = !engine.recognises(self.clock.now().wall, millis(message), &message.payload);
        if strangers {
            if let Some(version) = engine.newer_version(self.clock.now().wall, millis(message), &message.payload) {
                warn_of_newer(version);
            }
            self.seen.insert(*hash, millis(message));
            self.strangers.keep(*hash, message);
        }
        strangers
    }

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
    pub(super) fn take_in(
        &mut self,
        hash: &MessageHash,
        message: &WakuMessage,
        source: Source,
        engine: &mut Engine,
        db: &mut Db,
    ) -> Stored<bool> {
        if self.is_strangers(hash, message, engine) {
            return Ok(false);
        }
        let (now, timestamp, payload) = (self.clock.now(), millis(message), &message.payload);
        self.seen.insert(*hash, timestamp);
        if !is_envelope(message) {
            let cx = &mut Context { storage: db, rng: &mut rand::rng(), now };
            return engine.handle_plain(cx, source, &message.content_topic, hash.0, timestamp, payload).map(|()| true);
        }
        if db.has_envelope(payload)? {
            return Ok(false);
        }
        let done = engine.handle_envelope(
            &mut Context { storage: db, rng: &mut rand::rng(), now },
            source,
            timestamp,
            payload,
        )?;
        db.keep_envelope(payload, hash, timestamp, done)?;
        if !done {
            self.premature.keep(*hash, message);
        }
        Ok(done)
    }

    pub(super) fn start_pass(&mut self, store: PeerId, db: &Db) -> Stored<()> {
        let now = self.clock.now().wall;
        let from = db
            .fetched_until(store)?
            .map_or(0, |fetched| if fetched > now + CLOCK_SKEW { now - REREAD } else { fetched });
        self.passes += 1;
        let pass = Pass { node: self.node.clone(), store, number: self.passes, news: self.reports.clone() };
        let task = self.runtime.spawn(pass.run(from)).abort_handle();
        let running = Running {
            number: self.passes,
            task,
            ceiling: Timestamp::MAX,
            round: self.stores.round,
            started_at: Instant::now(),
            saved_at: Instant::now(),
        };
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
        if state.running.as_ref().is_none_or(|running| running.number != number) {
            return Ok(());
        }
        state.answered_at = Instant::now();
        match step {
            Step::Plan(from, answer) => {
                let now = self.clock.now().wall;
                let _called_off = answer.send(engine.interest(from, now).map(|interest| {
                    self.asked_for = (interest.from, interest.topics.clone());
                    let last = interest.until >= now;
                    (interest, last)
                }));
            }
            Step::Sift(hashes, answer) => {
                let known = hashes.iter().map(|hash| self.seen.time_of(hash, db));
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
                if state.running.as_ref().is_some_and(|running| running.saved_at.elapsed() > SAVE_INTERVAL) {
                    self.save_progress(store, db)?;
                }
            }
            Step::Ended(result) => {
                self.save_progress(store, db)?;
                if let Err(error) = &result {
                    tracing::debug!(%store, error, "could not read a store");
                }
                self.stores.end_pass(store, result);
            }
        }
        Ok(())
    }

    fn save_progress(&mut self, store: PeerId, db: &Db) -> Stored<()> {
        let state = self.stores.stores.get_mut(&store);
        let Some((running, through)) = state.and_then(|state| state.running.as_mut().zip(state.through)) else {
            return Ok(());
        };
        running.saved_at = Instant::now();
        let fetched = through.min(running.ceiling).min(self.clock.now().wall);
        self.seen.save(fetched, db)?;
        db.set_fetched(store, fetched)
    }

    /// A new plain topic may want messages that went to another channel, and those are not kept at hand.
    pub(crate) fn expect_new_topic(&mut self) {
        self.premature.lose_until(self.clock.now().wall);
    }

    /// The engine has keys or topics now that it lacked when envelopes from `since` on went by. Going
    /// back to the stores shows them that something then concerned us, so it is the last resort.
    pub(super) fn refetch(&mut self, since: Timestamp, engine: &mut Engine, db: &mut Db) -> Stored<()> {
        let (mut at_hand, mut complete) = self.premature.take_since(since);
        if engine.take_new_keys() {
            let (strangers, all_there) = self.strangers.take_since(since);
            at_hand.extend(strangers);
            complete &= all_there;
        }
        for (hash, message) in at_hand {
            self.take_in(&hash, &message, Source::Request, engine, db)?;
        }
        // The first spans may be those of a plain topic alone.
        let (mut from, now) = (since, self.clock.now().wall);
        let mut topics = BTreeSet::new();
        while let Some(interest) = engine.interest(from, now) {
            (topics, from) = (interest.topics, interest.until + 1);
            if !topics.is_empty() || from > now {
                break;
            }
        }
        let (asked_from, asked_for) = &self.asked_for;
        let asked = topics == *asked_for || topics.is_subset(asked_for) && *asked_from <= since;
        if complete && asked {
            return Ok(());
        }
        let since = since - since.rem_euclid(REWIND_STEP);
        if !complete {
            self.seen.forget_since(since, db)?;
        }
        for running in self.stores.stores.values_mut().filter_map(|store| store.running.as_mut()) {
            running.ceiling = running.ceiling.min(since);
        }
        self.stores.next_round();
        self.told.history = self.told.history.min(History::Partial);
        db.rewind_stores(since)
    }
}
