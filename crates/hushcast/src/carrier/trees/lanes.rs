//! A pair's envelopes as packets. Each body is its index, the count, and a piece of the timestamp and envelope.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use hushcast_proto::{CACHED_PACKETS, PACKET_BODY, POST_WINDOW, Secret, Ticket, Timestamp};
use hushcast_tree::{Packet, Writer};
use tokio::time::Instant;

const PIECE: usize = PACKET_BODY - 2;
/// An envelope that finds no tree within this long is left to go by shard.
const PATIENCE: Duration = Duration::from_secs(3);

struct Waiting {
    ticket: Ticket,
    until: Instant,
    bytes: Vec<u8>,
}

/// The stream on which this home sends.
#[derive(Default)]
pub(super) struct Outgoing {
    pub(super) current: bool,
    pub(super) newest: u64,
    pub(super) under_way: usize,
    writer: Option<Writer>,
    queue: VecDeque<Waiting>,
}

impl Outgoing {
    pub(super) fn push(&mut self, seed: &Secret, ticket: Ticket, timestamp: Timestamp, envelope: &[u8]) {
        self.writer.get_or_insert_with(|| Writer::new(seed.expose()));
        let bytes = [&timestamp.to_le_bytes(), envelope].concat();
        self.queue.push_back(Waiting { ticket, until: Instant::now() + PATIENCE, bytes });
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.queue.front().map(|waiting| waiting.until)
    }

    /// Signs what the window has room for. Returns the tickets of that, and of what has waited too long.
    pub(super) fn pump(&mut self, packets: &mut Vec<Packet>) -> Vec<Ticket> {
        let mut done = Vec::new();
        while let Some((Waiting { until, bytes, .. }, writer)) = self.queue.front().zip(self.writer.as_ref()) {
            let count = bytes.len().div_ceil(PIECE);
            if self.current && self.under_way + count <= POST_WINDOW {
                for (index, piece) in (0..).zip(bytes.chunks(PIECE)) {
                    self.newest += 1;
                    packets.extend(writer.sign(self.newest, [&[index, count as u8], piece].concat()));
                }
                self.under_way += count;
            } else if *until > Instant::now() {
                break;
            }
            done.extend(self.queue.pop_front().map(|waiting| waiting.ticket));
        }
        done
    }
}

/// The recent packets of the stream on which the other end sends.
#[derive(Default)]
pub(super) struct Incoming(BTreeMap<u64, Vec<u8>>);

impl Incoming {
    /// Returns the envelope that this packet completes.
    pub(super) fn add(&mut self, Packet { number, body, .. }: Packet) -> Option<(Timestamp, Vec<u8>)> {
        let (&[index, count], piece) = body.split_first_chunk()?;
        if self.0.len() as u64 > CACHED_PACKETS {
            self.0.pop_first();
        }
        self.0.insert(number, piece.into());
        let first = number.checked_sub(index.into())?;
        let pieces = (first..first.checked_add(count.into())?).map(|number| self.0.get(&number).map(Vec::as_slice));
        let bytes = pieces.collect::<Option<Vec<_>>>()?.concat();
        let (timestamp, envelope) = bytes.split_first_chunk()?;
        Some((Timestamp::from_le_bytes(*timestamp), envelope.into()))
    }
}
