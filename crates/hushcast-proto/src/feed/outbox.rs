//! Posting: subscribe, read the recent packets, and send with the next number.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::Feed;
use super::body::{Body, Branch, Cargo, ROOM, digest};
use crate::context::SECOND;
use crate::message::Entry;
use crate::rows::{Key, read};
use crate::storage::Stored;
use crate::{
    CACHED_PACKETS, Content, Context, Error, POST_WINDOW, Post, Progress, Receipt, Secret, StorageError, StreamKey,
    Timestamp, codec, inbox, limits,
};

const MOST_RUNS: usize = 64;

/// The first packet that one process posted. A copy of a home parts from the original at one of these.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Run {
    seq: u64,
    number: u64,
    time: Timestamp,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Outbox {
    pub(super) branch: Branch,
    /// How many messages came before the branch, and in which life.
    before: u64,
    former_life: Option<[u8; 4]>,
    /// The number of the last message accepted, of the last in packets, and of the last in a tree.
    accepted: u64,
    cut: u64,
    stored: u64,
    /// How many parts of the next are in packets.
    parts_cut: u16,
    draft_bytes: u64,
    /// Vouches to add or withdraw, once the present list has been read.
    pub(super) edits: BTreeMap<StreamKey, bool>,
    /// The latest of those, posted or not, and when each was made.
    past_edits: VecDeque<(StreamKey, bool, Timestamp)>,
    /// How many packets this home has made. It keeps a cache's worth, in case the tree has lost them.
    posted: u64,
    /// The packets that no tree is known to have, each with the last message that ends in or before it.
    unkept: BTreeMap<u64, u64>,
    /// The first message of each packet that it keeps of this life. Drafts stay from the oldest on.
    kept: VecDeque<u64>,
    runs: VecDeque<Run>,

    /// The last of `runs` is this process's.
    #[serde(skip)]
    running: bool,
    #[serde(skip)]
    pub(super) paused_until: u64,
    /// Its pages of vouches may have had numbers too low for any cache.
    #[serde(skip)]
    pub(super) pages_in_doubt: bool,
    #[serde(skip)]
    flying: BTreeSet<u64>,
    #[serde(skip)]
    offered: bool,
}

impl Outbox {
    pub(super) fn new(cx: &mut Context) -> Self {
        Self { branch: Branch { poster: cx.random(), life: cx.random() }, ..Self::default() }
    }

    pub(super) fn progress(&self) -> Progress {
        Progress { queued: self.accepted, stored: self.stored, delivered: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.cut == self.accepted && self.edits.is_empty() && self.unkept.is_empty()
    }

    pub(super) fn edit_vouch(&mut self, key: StreamKey, vouched: bool, time: Timestamp) {
        self.edits.insert(key, vouched);
        self.past_edits.retain(|edit| edit.0 != key);
        self.past_edits.truncate(limits::VOUCHES - 1);
        self.past_edits.push_front((key, vouched, time));
    }

    /// Whether another copy of this home wrote this new packet: on its branch, or before this one took
    /// a number that was no higher.
    pub(super) fn is_overtaken_by(&self, number: u64, body: &Body) -> bool {
        let unaware = self.runs.iter().any(|run| run.time > body.time && run.number <= number);
        body.branch == self.branch || body.branch.poster == self.branch.poster && unaware
    }

    fn note_packet(&mut self, packet: Run) {
        self.kept.push_back(packet.seq);
        if self.kept.len() as u64 > CACHED_PACKETS {
            self.kept.pop_front();
        }
        if !std::mem::replace(&mut self.running, true) {
            self.runs.push_back(packet);
        }
        if self.runs.len() > MOST_RUNS
            && let Some(oldest) = self.runs.pop_front()
        {
            self.runs[0] = Run { time: self.runs[0].time, ..oldest };
        }
    }

    /// The first message that may have been posted unaware of a packet of this time.
    fn first_in_doubt(&self, time: Timestamp) -> Option<u64> {
        let present = self.runs.back().filter(|_| self.running);
        self.runs.iter().find(|run| run.time > time).or(present).map(|run| run.seq)
    }

    fn first_draft(&self) -> u64 {
        self.kept.front().copied().unwrap_or(self.cut + 1)
    }
}

impl Feed {
    /// What this copy posted unaware of `other` may have had numbers too low for any cache. The new life
    /// begins there: it posts again the drafts that are left, and readers get a gap for any before them.
    pub(super) fn begin_another_life(&mut self, cx: &mut Context, other: &Body) -> Stored<()> {
        let (key, series) = (self.state.key, Key::Feed(self.id).bytes());
        let (reading, outbox) = (self.state.reading(key), &self.state.outbox);
        let doubt = outbox.first_in_doubt(other.time);
        let (base, in_doubt) = (doubt.unwrap_or(outbox.cut + 1), doubt.is_some());
        let again = base.max(outbox.first_draft());
        let source = self.sources.edit_or_default(key);
        source.log(cx, &reading, other.branch, (&other.from, other.base))?.forked = true;
        if let Some(log) = source.logs.get_mut(&outbox.branch).filter(|_| in_doubt) {
            log.pass_own(base - 1, log.last_packet);
        }

        let outbox = &mut self.state.edit().outbox;
        for seq in again..=outbox.cut {
            outbox.draft_bytes += cx.storage.body(&series, seq)?.map_or(0, |draft| draft.len() as u64);
        }
        outbox.former_life = Some(std::mem::replace(&mut outbox.branch.life, cx.random()));
        (outbox.before, outbox.cut, outbox.parts_cut) = (base - 1, again - 1, 0);
        outbox.stored = outbox.stored.min(again - 1);
        outbox.unkept.values_mut().for_each(|through| *through = (again - 1).min(*through));
        (outbox.kept, outbox.runs, outbox.running) = Default::default();
        if in_doubt {
            // The other copy's later packets are on their way, and have to be numbered past.
            (outbox.paused_until, outbox.pages_in_doubt) = (cx.now.steady + SECOND, true);
            let later = outbox.past_edits.iter().filter(|edit| edit.2 > other.time);
            outbox.edits.extend(later.map(|&(key, vouched, _)| (key, vouched)));
        }
        self.long_draft = None;
        Ok(())
    }

    pub(super) fn check_may_write(&self) -> Result<(), Error> {
        self.state.seed.as_ref().map(drop).ok_or_else(|| Error::ReadOnly(self.state.name.clone()))
    }

    pub(super) fn write(&mut self, cx: &mut Context, contents: Vec<Content>) -> Result<Vec<Receipt>, Error> {
        self.check_may_write()?;
        inbox::check(&self.state.name, &self.state.schema, &contents)?;
        if self.state.outbox.draft_bytes >= limits::LOG_BYTES {
            return Err(Error::OutboxFull(self.state.name.clone()));
        }
        let mut receipts = Vec::with_capacity(contents.len());
        for content in contents {
            let entry = Entry { time: cx.now.wall, nonce: cx.random(), content };
            let (outbox, bytes) = (&mut self.state.edit().outbox, codec::encode(&entry));
            outbox.accepted += 1;
            outbox.draft_bytes += bytes.len() as u64;
            let seq = outbox.accepted;
            cx.storage.put_item(&Key::Feed(self.id).bytes(), seq, &[], &bytes)?;
            let message = self.state.reading(self.state.key).message(&self.state.me, seq, entry, false);
            receipts.push(Receipt { seq, id: message.id });
            inbox::admit(cx, &self.state.name, None, message)?;
        }
        Ok(receipts)
    }

    fn posted_series(&self) -> Vec<u8> {
        Key::FeedSource(self.id, self.state.key).bytes()
    }

    pub(super) fn transmit(&mut self, cx: &mut Context, posts: &mut Vec<Post>) -> Stored<()> {
        let current = self.sources.get(&self.state.key).is_some_and(|source| source.current);
        let Some(seed) = self.state.seed.clone().filter(|_| current) else { return Ok(()) };
        if !std::mem::replace(&mut self.state.transient().outbox.offered, true) {
            self.offer_again(cx, &seed, posts)?;
        }
        while self.state.outbox.flying.len() < POST_WINDOW {
            let seq = self.state.outbox.cut + 1;
            let cargo = match self.next_page() {
                Some(page) => page,
                None if seq <= self.state.outbox.accepted => self.cut(cx)?,
                None => break,
            };
            let (number, body) = self.number(cx, seq, cargo)?;
            self.state.transient().outbox.flying.insert(number);
            posts.push(Post { seed: seed.clone(), number, body });
        }
        Ok(())
    }

    /// Caches last only as long as their nodes. What the tree has already goes no further than this node.
    fn offer_again(&mut self, cx: &mut Context, seed: &Secret, posts: &mut Vec<Post>) -> Stored<()> {
        let (series, posted) = (self.posted_series(), self.state.outbox.posted);
        for index in posted.saturating_sub(CACHED_PACKETS)..posted {
            let item =
                cx.storage.body(&series, index)?.ok_or_else(|| StorageError::damaged("a packet in the outbox"))?;
            let (number, body): (u64, ByteBuf) = read(&item)?;
            self.state.transient().outbox.flying.insert(number);
            posts.push(Post { seed: seed.clone(), number, body: body.into_vec() });
        }
        Ok(())
    }

    /// As many whole drafts as fit in a packet, or the next part of a long one.
    fn cut(&mut self, cx: &mut Context) -> Stored<Cargo> {
        let (series, outbox) = (Key::Feed(self.id).bytes(), &mut self.state.edit().outbox);
        let mut draft =
            |seq| cx.storage.body(&series, seq)?.ok_or_else(|| StorageError::damaged("a message in the outbox"));
        let (first, mut size);
        (first, self.long_draft) = match self.long_draft.take() {
            Some(long) => (long, None),
            None => (draft(outbox.cut + 1).map(|bytes| (digest(&bytes), bytes))?, None),
        };
        size = first.1.len();
        let cargo = if size > ROOM {
            let (number, of) = (outbox.parts_cut, size.div_ceil(ROOM) as u16);
            let bytes = first.1.chunks(ROOM).nth(number.into()).unwrap_or_default().to_vec().into();
            let part = Cargo::Part { digest: first.0, number, of, bytes };
            outbox.parts_cut = (number + 1) % of;
            if outbox.parts_cut > 0 {
                self.long_draft = Some(first);
                return Ok(part);
            }
            part
        } else {
            let mut entries = vec![first.1.into()];
            while outbox.cut + 1 < outbox.accepted {
                let next = draft(outbox.cut + 2)?;
                // Each has its length before it.
                if size + next.len() + 2 * entries.len() > ROOM {
                    break;
                }
                (size, outbox.cut) = (size + next.len(), outbox.cut + 1);
                entries.push(next.into());
            }
            Cargo::Whole(entries)
        };
        outbox.cut += 1;
        outbox.draft_bytes = outbox.draft_bytes.saturating_sub(size as u64);
        Ok(cargo)
    }

    /// Gives cargo the stream's next number, and keeps the packet.
    fn number(&mut self, cx: &mut Context, seq: u64, cargo: Cargo) -> Stored<(u64, Vec<u8>)> {
        let (series, reading) = (self.posted_series(), self.state.reading(self.state.key));
        let source = self.sources.edit_or_default(reading.key);
        let Outbox { branch, before, former_life, cut, posted, .. } = self.state.outbox;
        let after =
            former_life.map(|life| (life, source.logs.get(&Branch { life, ..branch }).map_or(0, |log| log.known)));
        let body = Body { from: self.state.me.clone(), branch, base: before + 1, after, seq, time: cx.now.wall, cargo };
        let (number, bytes) = (source.newest + 1, body.encode());
        source.record(cx, &reading, number, (&body, &bytes))?;
        source.log(cx, &reading, branch, (&body.from, body.base))?.pass_own(cut, number);
        self.rewoven |= matches!(body.cargo, Cargo::Vouches { .. });

        cx.storage.put_item(&series, posted, &[], &codec::encode(&(number, serde_bytes::Bytes::new(&bytes))))?;
        cx.storage.delete_items(&series, (posted + 1).saturating_sub(CACHED_PACKETS))?;
        let outbox = &mut self.state.edit().outbox;
        outbox.posted += 1;
        outbox.unkept.insert(number, cut);
        outbox.note_packet(Run { seq, number, time: body.time });
        cx.storage.delete_items(&Key::Feed(self.id).bytes(), outbox.first_draft())?;
        Ok((number, bytes))
    }

    pub(super) fn handle_kept(&mut self, number: u64) {
        if self.state.outbox.unkept.contains_key(&number) {
            let outbox = &mut self.state.edit().outbox;
            let through = outbox.unkept.remove(&number).unwrap_or_default();
            match outbox.unkept.range_mut(..number).next_back() {
                Some((_, earlier)) => *earlier = through,
                None => outbox.stored = through,
            }
        }
    }

    pub(super) fn handle_passed(&mut self, number: u64) {
        self.state.transient().outbox.flying.remove(&number);
    }
}
