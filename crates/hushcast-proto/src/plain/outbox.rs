//! This home's own letters on a plain topic. Nobody acknowledges them, so each is kept until a store has it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Plain, letter};
use crate::budget::{Claimant, Class};
use crate::carrier::{Alarm, Carrier, Destination, Network, Reach};
use crate::context::{Backoff, MINUTE, SECOND};
use crate::public::lacks;
use crate::ranges::Indices;
use crate::rows::Key;
use crate::storage::Stored;
use crate::{Content, Context, Error, Outcome, Progress, Receipt, Severity, StorageError, Ticket, inbox, limits};

/// A network may have no store at all, and there the outbox must not fill up with what has gone out.
const MOST_CARRIED: usize = 1000;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Outbox {
    accepted: u64,
    stored: u64,
    /// The number of the last critical letter.
    critical: u64,
    /// The numbers of the letters in storage that have yet to get out, and their size.
    waiting: Indices,
    bytes: u64,
    /// Those that went out with no store in reach, and go again when one is.
    carried: Indices,
    /// The number and size of each letter under way, and the network that it went into.
    #[serde(skip)]
    flying: BTreeMap<Ticket, (u64, u64, Network)>,
    /// Those that a store failed to keep, which go again at `retry_at`.
    #[serde(skip)]
    unconfirmed: Indices,
    /// Those that were ever among them, and still wait.
    #[serde(skip)]
    repeats: Indices,
    #[serde(skip)]
    retry_at: u64,
    #[serde(skip)]
    retries: Backoff,
}

impl Outbox {
    pub(super) fn progress(&self) -> Progress {
        Progress { queued: self.accepted, stored: self.stored, delivered: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }
}

impl Plain {
    pub(super) fn write(&mut self, cx: &mut Context, contents: Vec<Content>) -> Result<Vec<Receipt>, Error> {
        inbox::check(&self.state.name, &self.state.schema, &contents)?;
        if contents.iter().any(|content| content.alert.is_some()) {
            return Err(lacks(self, "alert state; send the alerts to a group"));
        }
        if self.state.outbox.bytes >= limits::LOG_BYTES {
            return Err(Error::OutboxFull(self.state.name.clone()));
        }
        // A restored home learns from the topic which numbers it has used.
        let first = self.highest(cx, self.key())?.max(self.state.outbox.accepted) + 1;
        let topic = &self.state.topic.content_topic;
        let sign =
            |(seq, content)| (seq, letter::sign(&self.identity, topic, (seq, cx.now.wall, cx.random()), content));
        let letters: Vec<_> = (first..).zip(contents).map(sign).collect();
        if let Some(size) = letters.iter().map(|(_, (_, bytes))| bytes.len()).find(|&size| size > limits::LETTER) {
            let what = "the signed message".into();
            return Err(Error::TooLarge { what, size, limit: limits::LETTER, unit: "bytes".into() });
        }
        let mut receipts = Vec::new();
        for (seq, (letter, bytes)) in letters {
            cx.storage.put_item(&Key::Plain(self.id).bytes(), seq, &[], &bytes)?;
            let outbox = &mut self.state.edit().outbox;
            (outbox.accepted, outbox.bytes) = (seq, outbox.bytes + bytes.len() as u64);
            outbox.waiting.add(seq..seq + 1);
            if letter.content.severity == Severity::Critical {
                outbox.critical = seq;
            }
            receipts.push(Receipt { seq, id: letter.id });
            self.take_in(cx, letter, cx.now.wall)?;
        }
        Ok(receipts)
    }

    pub(super) fn transmit(&mut self, cx: &mut Context, carrier: &mut Carrier, alarm: &mut Alarm) -> Stored<()> {
        let destination = Destination::Plain(self.state.topic.clone());
        let outbox = &mut self.state.transient().outbox;
        if outbox.waiting.is_empty() || !carrier.is_open(cx.now.steady) {
            return Ok(());
        }
        if !outbox.unconfirmed.is_empty() && alarm.is_due(outbox.retry_at, cx.now.steady) {
            outbox.unconfirmed = Indices::default();
        }
        let mut due = outbox.waiting.clone();
        due.remove_all(&outbox.unconfirmed);
        if carrier.network.reach < Reach::Store {
            due.remove_all(&outbox.carried);
        }
        outbox.flying.values().for_each(|&(seq, ..)| due.remove(seq..seq + 1));
        // What a store keeps failing to take is upkeep, and holds up no new letter.
        let futile = if outbox.retries.is_fresh() { Indices::default() } else { due.shared_with(&outbox.repeats) };
        due.remove_all(&futile);
        for (letters, class) in [(futile, Some(Class::Upkeep)), (due, None)] {
            for seq in letters.runs().flatten() {
                // Every channel may have one envelope under way, however much the others are sending.
                if !carrier.has_room() && !outbox.flying.is_empty() {
                    break;
                }
                let class = class.unwrap_or(if seq <= outbox.critical { Class::Critical } else { Class::Ordinary });
                if !carrier.budget.admit(class, Claimant::Plain(self.id)) {
                    break;
                }
                let bytes = cx.storage.body(&Key::Plain(self.id).bytes(), seq)?;
                let bytes = bytes.ok_or_else(|| StorageError::damaged("a message in the outbox"))?;
                let flight = (seq, bytes.len() as u64, carrier.network);
                outbox.flying.insert(carrier.hand_over(destination.clone(), cx.now.wall, bytes, None), flight);
            }
        }
        Ok(())
    }

    pub(super) fn land(&mut self, cx: &mut Context, ticket: Ticket, outcome: Outcome) -> Stored<()> {
        let Some((mut seq, mut size, network)) = self.state.transient().outbox.flying.remove(&ticket) else {
            return Ok(());
        };
        let outbox = &mut self.state.edit().outbox;
        match outcome {
            Outcome::Failed => return Ok(()),
            Outcome::Unconfirmed if network.reach == Reach::Store => {
                if outbox.unconfirmed.is_empty() {
                    outbox.retry_at = cx.after(outbox.retries.next(SECOND / 4, 2, MINUTE));
                }
                outbox.unconfirmed.add(seq..seq + 1);
                outbox.repeats.add(seq..seq + 1);
                return Ok(());
            }
            Outcome::Unconfirmed if network.archive => {}
            Outcome::Unconfirmed => {
                outbox.carried.add(seq..seq + 1);
                if outbox.carried.runs().flatten().nth(MOST_CARRIED).is_none() {
                    return Ok(());
                }
                seq = outbox.carried.first_from(0).unwrap_or(seq);
                size = cx.storage.body(&Key::Plain(self.id).bytes(), seq)?.map_or(0, |bytes| bytes.len() as u64);
            }
            Outcome::Stored => outbox.retries.reset(),
        }
        outbox.waiting.remove(seq..seq + 1);
        outbox.repeats.remove(seq..seq + 1);
        outbox.carried.remove(seq..seq + 1);
        outbox.bytes = outbox.bytes.saturating_sub(size);
        let oldest = outbox.waiting.first_from(0).unwrap_or(outbox.accepted + 1);
        if outcome == Outcome::Stored {
            outbox.stored = oldest - 1;
        }
        cx.storage.delete_items(&Key::Plain(self.id).bytes(), oldest)
    }
}
