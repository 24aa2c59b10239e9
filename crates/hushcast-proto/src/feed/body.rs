//! What a feed's packets carry.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::error::check_member_name;
use crate::{StreamKey, Timestamp, codec, limits};

const VERSION: u8 = 1;
/// What is left of a packet beside the longest header.
pub(super) const ROOM: usize = 784;
/// A message's title, tags and alert are small beside its payload.
const MOST_PARTS: u16 = ((limits::PAYLOAD + (64 << 10)) / ROOM) as u16;
pub(super) const PAGE: usize = ROOM / 32;
pub(super) const PAGES: u8 = (limits::VOUCHES / PAGE) as u8;
/// A time, a nonce and empty content. Anything shorter could only fill an inbox with rejections.
const SHORTEST_ENTRY: usize = 15;
/// Leaves room to count on from any number that is accepted.
const HIGHEST_SEQ: u64 = 1 << 62;

/// One poster's log. A poster that finds itself restored or cloned begins another life.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Branch {
    pub(super) poster: [u8; 4],
    pub(super) life: [u8; 4],
}

#[derive(Serialize, Deserialize)]
pub(super) struct Body {
    pub(super) from: String,
    pub(super) branch: Branch,
    /// The number of the branch's first message.
    pub(super) base: u64,
    /// The poster's life before, and the last message known of it.
    pub(super) after: Option<([u8; 4], u64)>,
    /// The number of the first message here, or else of the next.
    pub(super) seq: u64,
    pub(super) time: Timestamp,
    pub(super) cargo: Cargo,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Cargo {
    Whole(Vec<ByteBuf>),
    /// `digest` is of the whole entry.
    Part {
        digest: Digest,
        number: u16,
        of: u16,
        bytes: ByteBuf,
    },
    /// Replaces that page of the feeds that this one vouches for.
    Vouches {
        page: u8,
        keys: Vec<StreamKey>,
    },
}

pub(super) type Digest = [u8; 8];

pub(super) fn digest(bytes: &[u8]) -> Digest {
    crate::secret::prefix(blake3::hash(bytes).as_bytes())
}

impl Body {
    pub(super) fn encode(&self) -> Vec<u8> {
        codec::encode(&(VERSION, self))
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (VERSION, body) = codec::decode::<(u8, Self)>(bytes)? else { return None };
        let sound = match &body.cargo {
            Cargo::Whole(entries) => !entries.is_empty() && entries.iter().all(|it| it.len() >= SHORTEST_ENTRY),
            Cargo::Part { number, of, .. } => number < of && *of <= MOST_PARTS,
            Cargo::Vouches { page, keys } => *page < PAGES && keys.len() <= PAGE,
        };
        let numbered =
            (1..=body.seq).contains(&body.base) && body.seq.max(body.after.unwrap_or_default().1) < HIGHEST_SEQ;
        (sound && numbered && check_member_name(&body.from).is_ok()).then_some(body)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortest_entry_is_an_empty_message() {
        let entry = crate::message::Entry { time: 0, nonce: [0; 8], content: "".into() };
        assert_eq!(codec::size(&entry), SHORTEST_ENTRY);
    }

    #[test]
    fn the_largest_bodies_fit_a_packet() {
        for cargo in [
            Cargo::Part { digest: [0; 8], number: MOST_PARTS - 1, of: MOST_PARTS, bytes: vec![0; ROOM].into() },
            Cargo::Whole(vec![vec![0; ROOM].into()]),
            Cargo::Vouches { page: PAGES - 1, keys: vec![StreamKey([0; 32]); PAGE] },
        ] {
            let (from, seq) = ("x".repeat(limits::NAME), HIGHEST_SEQ - 1);
            let after = Some(([0; 4], seq));
            let bytes = Body { from, branch: Branch::default(), base: seq, after, seq, time: i64::MIN, cargo }.encode();
            assert!(bytes.len() <= crate::PACKET_BODY && Body::decode(&bytes).is_some());
        }
    }
}
