//! One poster's messages: put together, put in order, and delivered once.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};

use super::body::{Branch, Digest, digest};
use crate::context::DAY;
use crate::message::Entry;
use crate::notes::Book;
use crate::ranges::Indices;
use crate::storage::Stored;
use crate::{Context, Event, Message, MessageId, Schema, StreamKey, Timestamp, codec, inbox};

const MOST_PARTIAL: usize = 4;
/// What a note takes beside its entry.
const NOTE_BYTES: u64 = 128;
const MOST_GAPS: usize = 256;
/// Whatever is dropped after this long ends in a gap.
const KEPT_FOR: i64 = 30 * DAY as i64;

/// A feed, and the stream of it that is being read.
pub(super) struct Reading<'a> {
    pub(super) channel: &'a str,
    pub(super) schema: Option<&'a Schema>,
    pub(super) key: StreamKey,
    /// It is another feed's, which this one vouches for.
    pub(super) vouched: bool,
}

impl Reading<'_> {
    /// Posters pick their own names, so a stranger's is given with its key.
    pub(super) fn name_of(&self, poster: &str) -> String {
        if self.vouched { format!("{poster}@{}", self.key.short()) } else { poster.into() }
    }

    pub(super) fn message(&self, poster: &str, seq: u64, entry: Entry, late: bool) -> Message {
        let id = MessageId::of(&entry.content.payload, entry.time, &entry.nonce, &self.key.0);
        Message { from: self.name_of(poster), verified: true, seq, id, time: entry.time, late, content: entry.content }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Log {
    pub(super) name: String,
    branch: Branch,
    /// The next message to deliver.
    next: u64,
    /// The last that is known to have been sent whole.
    pub(super) known: u64,
    given_up: Indices,
    /// What its waiting messages take in storage, at most.
    pub(super) waiting_bytes: u64,
    /// The parts that have come of each long message.
    partial: BTreeMap<(u64, Digest), Indices>,
    /// Its numbers no longer tell what has been delivered.
    pub(super) forked: bool,
    pub(super) last_packet: u64,
    /// When its last message was written.
    pub(super) wrote: Option<Timestamp>,
    #[serde(skip)]
    pub(super) stalled_since: Option<u64>,
}

impl Log {
    pub(super) fn new(name: String, branch: Branch, base: u64) -> Self {
        Self {
            name,
            branch,
            next: base,
            known: base - 1,
            given_up: Indices::default(),
            waiting_bytes: 0,
            partial: BTreeMap::new(),
            forked: false,
            last_packet: 0,
            wrote: None,
            stalled_since: None,
        }
    }

    pub(super) fn hear_of(&mut self, seq: u64) {
        self.known = self.known.max(seq);
    }

    /// This home's own messages entered the inbox when they were accepted.
    pub(super) fn pass_own(&mut self, seq: u64, packet: u64) {
        (self.known, self.next, self.last_packet) = (seq, seq + 1, packet);
    }

    pub(super) fn report_fork(&mut self, cx: &mut Context, reading: &Reading) -> Stored<()> {
        if std::mem::replace(&mut self.forked, true) {
            return Ok(());
        }
        cx.storage.append(reading.channel, &Event::Fork { from: reading.name_of(&self.name) })
    }

    /// Notes sort by branch and number.
    fn note_key(&self, seq: u64, rest: &[u8]) -> Vec<u8> {
        [&self.branch.poster[..], &self.branch.life, &seq.to_be_bytes(), rest].concat()
    }

    pub(super) fn take(&mut self, cx: &mut Context, reading: &Reading, seq: u64, entry: &[u8]) -> Stored<()> {
        let had_backlog = self.known > seq.max(self.next);
        self.hear_of(seq);
        if seq > self.next {
            let (book, until) = (Book::Waiting(reading.channel, reading.key), cx.now.wall.saturating_add(KEPT_FOR));
            self.waiting_bytes += entry.len() as u64 + NOTE_BYTES;
            return book.put(cx.storage, &self.note_key(seq, &digest(entry)), &(seq, Bytes::new(entry)), until);
        }
        self.deliver(cx, reading, seq, entry)?;
        if had_backlog { self.release(cx, reading).map(drop) } else { Ok(()) }
    }

    fn deliver(&mut self, cx: &mut Context, reading: &Reading, seq: u64, entry: &[u8]) -> Stored<()> {
        let late = self.given_up.contains(seq);
        if late {
            self.given_up.remove(seq..seq + 1);
        } else if seq == self.next {
            (self.next, self.stalled_since) = (seq + 1, None);
        } else {
            self.report_fork(cx, reading)?;
        }
        let Some(entry) = codec::decode::<Entry>(entry).filter(|entry| entry.content.check().is_ok()) else {
            let (from, id) = (reading.name_of(&self.name), MessageId::of(entry, 0, &[0; 8], &reading.key.0));
            return cx
                .storage
                .append(reading.channel, &Event::Rejected { from, seq, id, reason: "it is malformed".into() });
        };
        self.wrote = self.wrote.max(Some(entry.time.min(cx.now.wall)));
        let mut message = reading.message(&self.name, seq, entry, late);
        if reading.vouched {
            // Being vouched for is no licence to end the voucher's alerts.
            message.content.alert = None;
        }
        if self.forked && cx.storage.holds(reading.channel, &message.id)? {
            return Ok(());
        }
        inbox::admit(cx, reading.channel, reading.schema, message)
    }

    /// Delivers the waiting messages that are next. Returns the number of the first that still waits.
    fn release(&mut self, cx: &mut Context, reading: &Reading) -> Stored<Option<u64>> {
        let (book, first) = (Book::Waiting(reading.channel, reading.key), self.note_key(0, &[]));
        loop {
            let note = book.list::<(u64, ByteBuf)>(cx.storage, &first, 1)?.pop();
            match note.filter(|(key, _)| key.starts_with(&first[..size_of::<Branch>()])) {
                Some((key, (seq, entry))) if seq <= self.next => {
                    book.erase(cx.storage, &key)?;
                    self.waiting_bytes = self.waiting_bytes.saturating_sub(entry.len() as u64 + NOTE_BYTES);
                    self.deliver(cx, reading, seq, &entry)?;
                }
                Some((_, (seq, _))) => return Ok(Some(seq)),
                None => {
                    self.waiting_bytes = 0;
                    return Ok(None);
                }
            }
        }
    }

    pub(super) fn take_part(
        &mut self,
        cx: &mut Context,
        reading: &Reading,
        message: (u64, Digest),
        (number, of): (u16, u16),
        bytes: &[u8],
    ) -> Stored<()> {
        let (book, until) = (Book::Parts(reading.channel, reading.key), cx.now.wall.saturating_add(KEPT_FOR));
        let key = self.note_key(message.0, &[&message.1[..], &number.to_be_bytes()].concat());
        book.put(cx.storage, &key, &Bytes::new(bytes), until)?;
        let parts = self.partial.entry(message).or_default();
        parts.add(number.into()..u64::from(number) + 1);
        if parts.covers(0..of.into()) {
            let entry = self.gather(cx, reading, message)?;
            self.hear_of(message.0);
            if digest(&entry) == message.1 {
                self.take(cx, reading, message.0, &entry)?;
            }
        } else if self.partial.len() > MOST_PARTIAL {
            self.drop_partial(cx, reading)?;
        }
        Ok(())
    }

    pub(super) fn partials(&self) -> usize {
        self.partial.len()
    }

    /// The oldest long message that is incomplete becomes a gap.
    pub(super) fn drop_partial(&mut self, cx: &mut Context, reading: &Reading) -> Stored<()> {
        let Some(&oldest) = self.partial.keys().next() else { return Ok(()) };
        self.hear_of(oldest.0);
        self.gather(cx, reading, oldest).map(drop)
    }

    /// Delivers or gives up all that it has in storage.
    pub(super) fn close(mut self, cx: &mut Context, reading: &Reading) -> Stored<()> {
        while !self.partial.is_empty() {
            self.drop_partial(cx, reading)?;
        }
        while self.is_stalled() {
            self.give_up(cx, reading)?;
        }
        Ok(())
    }

    /// Takes a message's parts out of storage.
    fn gather(&mut self, cx: &mut Context, reading: &Reading, message: (u64, Digest)) -> Stored<Vec<u8>> {
        let count = self.partial.remove(&message).map_or(0, |parts| parts.runs().flatten().count());
        let (book, first) = (Book::Parts(reading.channel, reading.key), self.note_key(message.0, &message.1));
        let mut entry = Vec::new();
        for (key, part) in book.list::<ByteBuf>(cx.storage, &first, count)? {
            if key.starts_with(&first) {
                book.erase(cx.storage, &key)?;
                entry.extend(part);
            }
        }
        Ok(entry)
    }

    /// The last message that should be here by now. One whose end is still to come is not.
    fn expected(&self) -> u64 {
        let has_hole = |parts: &Indices| parts.run_count() > 1 || !parts.contains(0);
        self.partial.iter().filter(|(_, parts)| has_hole(parts)).map(|((seq, _), _)| *seq).fold(self.known, u64::max)
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.expected() >= self.next
    }

    /// Reports the first run of missing messages, and delivers what waited behind it.
    pub(super) fn give_up(&mut self, cx: &mut Context, reading: &Reading) -> Stored<()> {
        let end = self.release(cx, reading)?.unwrap_or(self.expected() + 1);
        if end > self.next {
            let gap = Event::Gap { from: reading.name_of(&self.name), first: self.next, last: end - 1 };
            cx.storage.append(reading.channel, &gap)?;
            self.given_up.add(self.next..end);
            self.next = end;
        }
        let oldest = self.given_up.runs().next().filter(|_| self.given_up.run_count() > MOST_GAPS);
        self.given_up.remove(oldest.unwrap_or_default());
        self.release(cx, reading).map(drop)
    }
}
