//! From a payload on a plain topic to the inbox: once, and in each sender's order or after a reported gap.

use serde::{Deserialize, Serialize};

use super::letter::{self, Letter, Payload};
use super::{HORIZON, Plain, SenderKey};
use crate::carrier::{Alarm, Carrier};
use crate::context::DAY;
use crate::conversation::AFTER_CATCH_UP;
use crate::notes::Book;
use crate::ranges::Indices;
use crate::storage::Stored;
use crate::{Context, Event, Message, MessageId, Timestamp, inbox};

/// The name under which unsigned payloads come.
const UNVERIFIED: &str = "unverified";
const SEEN_FOR: i64 = (HORIZON + DAY) as i64;
const SENDERS_KEPT_FOR: i64 = 400 * DAY as i64;
/// Keys are free to make. Past these, the longest wait for a missing message ends early.
const MOST_BACKLOGS: usize = 256;
const MOST_HELD_BYTES: u64 = 64 << 20;
/// Of one sender's gaps, the latest are remembered.
const MOST_GAPS: usize = 256;

#[derive(Default, Serialize, Deserialize)]
struct Sender {
    /// Every number up to here has been delivered or given up.
    passed: u64,
    given_up: Indices,
    /// The number and time of the first message, if the sender was met midway.
    met: Option<(u64, Timestamp)>,
}

/// A sender's messages that wait for an earlier one.
#[derive(Serialize, Deserialize)]
pub(super) struct Backlog {
    since: Timestamp,
    /// The holes below this number have been waited for since then.
    horizon: u64,
    highest: u64,
    bytes: u64,
    /// The sender was first met in history from before the channel, so it began long before what was read.
    met_midway: bool,
}

impl Plain {
    /// `hash` is the Waku message's.
    pub(crate) fn receive(
        &mut self,
        cx: &mut Context,
        hash: [u8; 32],
        timestamp: Timestamp,
        payload: &[u8],
    ) -> Stored<()> {
        let (id, open) = (MessageId(hash), self.state.allowed.is_empty());
        let unsigned = match letter::read(&self.state.topic.content_topic, payload) {
            Payload::Signed(letter) => {
                let heard = open || self.state.allowed.contains_key(&letter.sender) || letter.sender == *self.key();
                return if heard { self.take_in(cx, letter, timestamp) } else { Ok(()) };
            }
            Payload::Unsigned(content) => Ok(content),
            Payload::Broken(reason) => Err(reason),
        };
        if !open || !self.is_new(cx, &id)? {
            return Ok(());
        }
        self.state.edit().unverified += 1;
        let (from, seq) = (UNVERIFIED.into(), self.state.unverified);
        let time = if timestamp > 0 { timestamp } else { cx.now.wall };
        match unsigned {
            Ok(content) => self.admit(cx, Message { from, verified: false, seq, id, time, late: false, content }),
            Err(reason) => self.report(cx, &Event::Rejected { from, seq, id, reason }),
        }
    }

    fn is_new(&self, cx: &mut Context, id: &MessageId) -> Stored<bool> {
        let seen = Book::Seen(&self.state.name);
        if seen.get::<()>(cx.storage, &id.0)?.is_some() {
            return Ok(false);
        }
        seen.put(cx.storage, &id.0, &(), cx.now.wall.saturating_add(SEEN_FOR)).map(|()| true)
    }

    fn admit(&self, cx: &mut Context, message: Message) -> Stored<()> {
        inbox::admit(cx, &self.state.name, &self.state.schema, message)
    }

    fn report(&self, cx: &mut Context, event: &Event) -> Stored<()> {
        cx.storage.append(&self.state.name, event)
    }

    fn sender(&self, cx: &mut Context, key: &SenderKey) -> Stored<Option<Sender>> {
        Book::Senders(&self.state.name).get(cx.storage, key)
    }

    fn keep_sender(&self, cx: &mut Context, key: &SenderKey, sender: &Sender) -> Stored<()> {
        Book::Senders(&self.state.name).put(cx.storage, key, sender, cx.now.wall.saturating_add(SENDERS_KEPT_FOR))
    }

    pub(super) fn take_in(&mut self, cx: &mut Context, letter: Letter, published: Timestamp) -> Stored<()> {
        let Letter { sender: key, seq, id, time, content } = letter;
        if !self.is_new(cx, &id)? {
            return Ok(());
        }
        let from = self.name_of(&key);
        let message = Message { from, verified: true, seq: seq.unwrap_or(0), id, time, late: false, content };
        // Its id would be forgotten by now if it had come before, and anyone can publish it again.
        let ancient = cx.now.since(time) > HORIZON;
        let Some(seq) = seq else {
            let (from, reason) = (message.from.clone(), "it has no seq, and was written over 30 days ago".into());
            return if ancient {
                self.report(cx, &Event::Rejected { from, seq: 0, id, reason })
            } else {
                self.admit(cx, message)
            };
        };
        let known = self.sender(cx, &key)?;
        let met_midway = known.is_none() && published < self.state.created;
        let mut sender = known.unwrap_or_default();
        let counts_anew = sender.met.is_some_and(|(first, written)| seq < first && time > written);
        if sender.given_up.contains(seq) && !counts_anew {
            sender.given_up.remove(seq..seq + 1);
            self.keep_sender(cx, &key, &sender)?;
            return self.admit(cx, Message { late: true, ..message });
        }
        if seq <= sender.passed {
            if ancient {
                return Ok(());
            }
            self.advance(cx, &key, &mut sender, u64::MAX)?;
            self.report(cx, &Event::Fork { from: message.from.clone() })?;
            sender = Sender::default();
        }
        if seq == sender.passed + 1 {
            sender.passed = seq;
            self.admit(cx, message)?;
            self.advance(cx, &key, &mut sender, 0)?;
            return self.keep_sender(cx, &key, &sender);
        }
        self.keep_sender(cx, &key, &sender)?;
        self.hold(cx, key, &message, met_midway)
    }

    fn hold(&mut self, cx: &mut Context, key: SenderKey, message: &Message, met_midway: bool) -> Stored<()> {
        let place = [&message.seq.to_be_bytes()[..], &message.id.0].concat();
        Book::Held(&self.state.name, &key).put(cx.storage, &place, message, Timestamp::MAX)?;
        let first = Backlog { since: cx.now.wall, horizon: message.seq, highest: 0, bytes: 0, met_midway };
        let backlog = self.state.edit().backlogs.entry(key).or_insert(first);
        (backlog.highest, backlog.bytes) = (backlog.highest.max(message.seq), backlog.bytes + cost(message));

        let backlogs = &self.state.backlogs;
        let full =
            backlogs.len() > MOST_BACKLOGS || backlogs.values().map(|it| it.bytes).sum::<u64>() > MOST_HELD_BYTES;
        match backlogs.iter().filter(|_| full).min_by_key(|(_, backlog)| backlog.since) {
            Some((&longest, _)) => self.give_up(cx, &longest, u64::MAX),
            None => Ok(()),
        }
    }

    /// Delivers the held messages that are next, and passes the holes below `horizon`.
    fn advance(&mut self, cx: &mut Context, key: &SenderKey, sender: &mut Sender, horizon: u64) -> Stored<()> {
        let Some(mut backlog) =
            self.state.backlogs.contains_key(key).then(|| self.state.edit().backlogs.remove(key)).flatten()
        else {
            return Ok(());
        };
        let held = Book::Held(&self.state.name, key);
        while let Some((place, message)) = held.list::<Message>(cx.storage, &[], 1)?.pop() {
            let hole = sender.passed + 1..message.seq;
            if !hole.is_empty() && message.seq > horizon {
                if message.seq > backlog.horizon {
                    // Later holes start their own wait.
                    (backlog.since, backlog.horizon) = (cx.now.wall, backlog.highest);
                }
                backlog.met_midway &= sender.passed == 0;
                self.state.edit().backlogs.insert(*key, backlog);
                break;
            }
            if backlog.met_midway && sender.passed == 0 {
                sender.met = Some((message.seq, message.time));
            } else if !hole.is_empty() {
                self.report(cx, &Event::Gap { from: message.from.clone(), first: hole.start, last: hole.end - 1 })?;
            }
            sender.given_up.add(hole);
            let oldest = sender.given_up.runs().next();
            if let Some(oldest) = oldest.filter(|_| sender.given_up.run_count() > MOST_GAPS) {
                sender.given_up.remove(oldest);
            }
            (sender.passed, backlog.bytes) = (message.seq, backlog.bytes.saturating_sub(cost(&message)));
            held.erase(cx.storage, &place)?;
            self.admit(cx, message)?;
        }
        Ok(())
    }

    fn give_up(&mut self, cx: &mut Context, key: &SenderKey, horizon: u64) -> Stored<()> {
        let mut sender = self.sender(cx, key)?.unwrap_or_default();
        self.advance(cx, key, &mut sender, horizon)?;
        self.keep_sender(cx, key, &sender)
    }

    /// Waits run on the calendar, so that those of short-lived commands add up.
    pub(super) fn give_up_gaps(&mut self, cx: &mut Context, carrier: &Carrier, alarm: &mut Alarm) -> Stored<()> {
        let (now, gap_wait) = (cx.now, carrier.budget.stretch(self.state.gap_wait));
        let mut due = Vec::new();
        for (key, backlog) in self.state.backlogs.iter().filter(|_| carrier.is_settled()) {
            let wait = if backlog.met_midway { gap_wait.min(AFTER_CATCH_UP) } else { gap_wait };
            let deadline = now.steady + wait.saturating_sub(now.wall.abs_diff(backlog.since));
            if alarm.is_due(deadline.max(carrier.returned_at + AFTER_CATCH_UP.min(gap_wait)), now.steady) {
                due.push((*key, backlog.horizon));
                alarm.set(now.steady);
            }
        }
        due.into_iter().try_for_each(|(key, horizon)| self.give_up(cx, &key, horizon))
    }

    /// The highest number that a sender is known to have used.
    pub(super) fn highest(&self, cx: &mut Context, key: &SenderKey) -> Stored<u64> {
        let held = self.state.backlogs.get(key).map_or(0, |backlog| backlog.highest);
        Ok(self.sender(cx, key)?.map_or(0, |sender| sender.passed).max(held))
    }
}

fn cost(message: &Message) -> u64 {
    crate::codec::size(message) as u64
}
