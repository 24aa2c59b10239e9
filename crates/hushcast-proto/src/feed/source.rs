//! One stream as a feed reads it: from packets to each poster's messages.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::body::{Body, Branch, Cargo, Digest, digest};
use super::log::{Log, Reading};
use crate::carrier::Alarm;
use crate::context::DAY;
use crate::notes::Book;
use crate::ranges::Indices;
use crate::storage::Stored;
use crate::{CACHED_PACKETS, Context, Event, StreamKey, Timestamp};

/// Whoever has a stream's key could grow all of these.
const MOST_LOGS: usize = 256;
const MOST_RUNS: usize = 256;
const MOST_RIVALS: usize = 32;
const MOST_DIGESTS: u64 = 4096;
const MOST_WAITING_BYTES: u64 = 4 << 20;
const MOST_PARTIALS: usize = 8;
const DIGESTS_KEPT_FOR: i64 = 90 * DAY as i64;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Source {
    /// The numbers of the packets that have come.
    seen: Indices,
    pub(super) newest: u64,
    /// The latest time in a packet that took a new number.
    latest: Timestamp,
    /// Each page of its vouches, with the number of the packet that brought it.
    pub(super) pages: BTreeMap<u8, (u64, Vec<StreamKey>)>,
    pub(super) logs: BTreeMap<Branch, Log>,
    #[serde(skip)]
    pub(super) current: bool,
    /// It has been current since it was last taken up, so its vouches include no old, withdrawn one.
    #[serde(skip)]
    pub(super) informed: bool,
}

impl Source {
    pub(super) fn vouches(&self) -> impl Iterator<Item = StreamKey> {
        self.pages.values().flat_map(|(_, keys)| keys).copied()
    }

    /// What its last poster calls itself.
    pub(super) fn name(&self) -> Option<&str> {
        self.logs.values().max_by_key(|log| log.last_packet).map(|log| log.name.as_str())
    }

    pub(super) fn erase_notes(cx: &mut Context, &Reading { channel, key, .. }: &Reading) -> Stored<()> {
        let books = [Book::Packets(channel, key), Book::Waiting(channel, key), Book::Parts(channel, key)];
        books.into_iter().try_for_each(|book| book.clear(cx.storage))
    }

    /// Records a packet, and reports a collision. Returns whether it is new.
    pub(super) fn record(
        &mut self,
        cx: &mut Context,
        reading: &Reading,
        number: u64,
        (body, bytes): (&Body, &[u8]),
    ) -> Stored<bool> {
        let (book, key) = (Book::Packets(reading.channel, reading.key), (number % MOST_DIGESTS).to_be_bytes());
        let (mut rivals, packet): (Vec<(Digest, [u8; 4])>, _) = (Vec::new(), (digest(bytes), body.branch.poster));
        if self.seen.contains(number) {
            let note = book.get::<(u64, Vec<(Digest, [u8; 4])>)>(cx.storage, &key)?;
            rivals = note.filter(|(noted, _)| *noted == number).unwrap_or_default().1;
            // With its digest forgotten, only its time tells a replay from a long-restored writer's news.
            if rivals.contains(&packet) || rivals.len() == MOST_RIVALS || rivals.is_empty() && body.time <= self.latest
            {
                return Ok(false);
            }
        } else {
            self.latest = self.latest.max(body.time);
        }
        if rivals.iter().any(|&(_, poster)| poster != body.branch.poster) {
            let collision = Event::Collision { from: reading.name_of(&body.from), packet: number };
            cx.storage.append(reading.channel, &collision)?;
        }
        rivals.push(packet);
        book.put(cx.storage, &key, &(number, rivals), cx.now.wall.saturating_add(DIGESTS_KEPT_FOR))?;
        self.seen.add(number..number.saturating_add(1));
        self.newest = self.newest.max(number);
        if self.seen.run_count() > MOST_RUNS {
            let second = self.seen.runs().nth(1).map_or(0, |run| run.start);
            self.seen.add(0..second);
        }
        if let Cargo::Vouches { page, keys } = &body.cargo
            && self.pages.get(page).is_none_or(|present| *present < (number, keys.clone()))
        {
            self.pages.insert(*page, (number, keys.clone()));
        }
        Ok(true)
    }

    /// The log of a branch. A poster's second life is a fork.
    pub(super) fn log(
        &mut self,
        cx: &mut Context,
        reading: &Reading,
        branch: Branch,
        (name, base): (&str, u64),
    ) -> Stored<&mut Log> {
        if !self.logs.contains_key(&branch) {
            if self.logs.len() == MOST_LOGS
                && let Some((&quietest, _)) = self.logs.iter().min_by_key(|(_, log)| log.last_packet)
                && let Some(evicted) = self.logs.remove(&quietest)
            {
                evicted.close(cx, reading)?;
            }
            let mut log = Log::new(name.into(), branch, base);
            for (_, earlier) in self.logs.iter_mut().filter(|(other, _)| other.poster == branch.poster) {
                earlier.forked = true;
                log.report_fork(cx, reading)?;
            }
            return Ok(self.logs.entry(branch).or_insert(log));
        }
        Ok(self.logs.entry(branch).or_insert_with(|| Log::new(name.into(), branch, base)))
    }

    /// Takes the messages out of a new packet.
    pub(super) fn unpack(&mut self, cx: &mut Context, reading: &Reading, number: u64, body: Body) -> Stored<()> {
        if let Some((life, last)) = body.after {
            self.log(cx, reading, Branch { life, ..body.branch }, (&body.from, 1))?.hear_of(last);
        }
        let log = self.log(cx, reading, body.branch, (&body.from, body.base))?;
        log.last_packet = log.last_packet.max(number);
        log.hear_of(body.seq - 1);
        match body.cargo {
            Cargo::Whole(entries) => {
                (body.seq..).zip(entries).try_for_each(|(seq, it)| log.take(cx, reading, seq, &it))
            }
            Cargo::Part { digest, number, of, bytes } => {
                log.take_part(cx, reading, (body.seq, digest), (number, of), &bytes)
            }
            Cargo::Vouches { .. } => Ok(()),
        }?;
        self.shed(cx, reading)
    }

    /// Stops waiting for what is missing, as far as it takes to keep the stream's notes within their limits.
    fn shed(&mut self, cx: &mut Context, reading: &Reading) -> Stored<()> {
        while self.logs.values().map(Log::partials).sum::<usize>() > MOST_PARTIALS
            && let Some(log) = self.logs.values_mut().filter(|log| log.partials() > 0).min_by_key(|log| log.last_packet)
        {
            log.drop_partial(cx, reading)?;
        }
        while self.logs.values().map(|log| log.waiting_bytes).sum::<u64>() > MOST_WAITING_BYTES
            && let Some(log) = self.logs.values_mut().max_by_key(|log| log.waiting_bytes)
        {
            log.give_up(cx, reading)?;
        }
        Ok(())
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.logs.values().any(Log::is_stalled)
    }

    /// The oldest log that has waited long enough. Nothing is worth waiting for once it has left the caches.
    pub(super) fn overdue(&mut self, steady: u64, gap_wait: u64, alarm: &mut Alarm) -> Option<Branch> {
        let cached = self.newest.saturating_sub(CACHED_PACKETS) + 1..self.newest + 1;
        let patience = if self.seen.covers(cached) { 0 } else { gap_wait };
        let overdue = self.logs.iter_mut().filter_map(|(&branch, log)| {
            log.stalled_since = (self.current && log.is_stalled()).then(|| log.stalled_since.unwrap_or(steady));
            alarm.is_due(log.stalled_since? + patience, steady).then_some((log.last_packet, branch))
        });
        overdue.min().map(|(_, branch)| branch)
    }
}
