//! The frames of reconciliation, as nwaku writes them.
//!
//! Numbers are varints. A frame lists pubsub topics, content topics and a first timestamp; then for
//! each range the time it spans, its kind and its claim. A frame without ranges is one zero byte.

use bytes::{Buf, BufMut};
use prost::encoding::{decode_varint, encode_varint};

use crate::{MessageHash, store::archive::Id};

const SKIP: u8 = 0;
const FINGERPRINT: u8 = 1;
const ITEMS: u8 = 2;
/// Twice what a full view is ever split into. A range is two bytes on the wire and many in memory.
const MAX_RANGES: usize = 65_536;
const MAX_TOPICS: u64 = 1024;

/// The exclusive-or of some hashes.
pub(super) type Fingerprint = [u8; 32];

/// What one side says about its messages in a range.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Claim {
    /// Nothing is left to do here.
    Skip,
    Fingerprint(Fingerprint),
    /// All of them. `reconciled` means that the sender needs no list in return.
    Items {
        ids: Vec<Id>,
        reconciled: bool,
    },
}

/// Adjoining ranges of time, each given by its exclusive end.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Ranges {
    pub start: i64,
    pub claims: Vec<(i64, Claim)>,
}

impl Ranges {
    pub(super) fn end(&self) -> i64 {
        self.claims.last().map_or(self.start, |&(end, _)| end)
    }

    /// Whether this ends the exchange.
    pub(super) fn is_settled(&self) -> bool {
        self.claims.iter().all(|(_, claim)| *claim == Claim::Skip)
    }
}

/// The topics that an exchange is about. An empty list means all.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Scope {
    pub pubsub_topics: Vec<String>,
    pub content_topics: Vec<String>,
}

pub(super) fn encode(scope: &Scope, ranges: &Ranges) -> Vec<u8> {
    if ranges.is_settled() {
        return vec![0];
    }
    let mut out = Vec::new();
    for topics in [&scope.pubsub_topics, &scope.content_topics] {
        encode_varint(topics.len() as u64, &mut out);
        for topic in topics {
            encode_varint(topic.len() as u64, &mut out);
            out.put_slice(topic.as_bytes());
        }
    }
    let mut time = 0;
    put_time(&mut out, &mut time, ranges.start);
    for (end, claim) in &ranges.claims {
        put_time(&mut out, &mut time, *end);
        match claim {
            Claim::Skip => out.put_u8(SKIP),
            Claim::Fingerprint(fingerprint) => {
                out.put_u8(FINGERPRINT);
                out.put_slice(fingerprint);
            }
            Claim::Items { ids, reconciled } => {
                out.put_u8(ITEMS);
                encode_varint(ids.len() as u64, &mut out);
                let mut time = 0;
                for id in ids {
                    put_time(&mut out, &mut time, id.timestamp);
                    out.put_slice(&id.hash.0);
                }
                out.put_u8((*reconciled).into());
            }
        }
    }
    out
}

fn put_time(out: &mut Vec<u8>, last: &mut i64, time: i64) {
    encode_varint(time.abs_diff(std::mem::replace(last, time)), out);
}

pub(super) fn decode(mut frame: &[u8]) -> Option<(Scope, Ranges)> {
    if frame.len() <= 1 {
        return Some(Default::default());
    }
    let frame = &mut frame;
    let scope = Scope { pubsub_topics: take_topics(frame)?, content_topics: take_topics(frame)? };
    let mut ranges = Ranges { start: take_time(frame, 0)?, claims: Vec::new() };
    while !frame.is_empty() {
        let end = take_time(frame, ranges.end())?;
        if end > ranges.end() {
            ranges.claims.push((end, take_claim(frame)?));
        } else {
            // This range ends at a prefix of a hash. nwaku starts the next at the same timestamp's
            // lowest hash all the same, so that one covers it.
            let prefix = frame.try_get_u8().ok()?;
            frame.split_off(..usize::from(prefix))?;
            take_claim(frame)?;
        }
        if ranges.claims.len() > MAX_RANGES {
            return None;
        }
    }
    Some((scope, ranges))
}

fn take_topics(frame: &mut &[u8]) -> Option<Vec<String>> {
    let count = decode_varint(frame).ok().filter(|&count| count <= MAX_TOPICS)?;
    let topic = |_| {
        let length = decode_varint(frame).ok()?.try_into().ok()?;
        String::from_utf8(frame.split_off(..length)?.to_vec()).ok()
    };
    (0..count).map(topic).collect()
}

fn take_time(frame: &mut &[u8], last: i64) -> Option<i64> {
    last.checked_add_unsigned(decode_varint(frame).ok()?)
}

fn take_hash(frame: &mut &[u8]) -> Option<[u8; 32]> {
    frame.split_off(..32)?.try_into().ok()
}

fn take_claim(frame: &mut &[u8]) -> Option<Claim> {
    match frame.try_get_u8().ok()? {
        SKIP => Some(Claim::Skip),
        FINGERPRINT => take_hash(frame).map(Claim::Fingerprint),
        ITEMS => {
            let (count, mut timestamp) = (decode_varint(frame).ok()?, 0);
            let id = |_| {
                timestamp = take_time(frame, timestamp)?;
                Some(Id { timestamp, hash: MessageHash(take_hash(frame)?) })
            };
            let ids = (0..count).map(id).collect::<Option<_>>()?;
            Some(Claim::Items { ids, reconciled: frame.try_get_u8().ok()? != 0 })
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::tests::hex;

    #[test]
    fn frame_has_the_layout_that_nwaku_reads_and_no_damage_to_it_panics() {
        let scope = Scope { pubsub_topics: vec!["a".to_owned()], content_topics: Vec::new() };
        let ids = [308, 309].map(|timestamp| Id { timestamp, hash: MessageHash([0xbb; 32]) }).into();
        let items = Claim::Items { ids, reconciled: true };
        let claims = vec![(301, Claim::Skip), (303, Claim::Fingerprint([0xaa; 32])), (310, items)];
        let ranges = Ranges { start: 300, claims };
        let (a, b) = ("aa".repeat(32), "bb".repeat(32));
        let frame = hex(&format!("01016100ac0201000201{a}070202b402{b}01{b}01"));
        assert_eq!(encode(&scope, &ranges), frame);
        assert_eq!(decode(&frame), Some((scope, ranges)));

        assert_eq!(decode(&frame[..frame.len() - 1]), None);
        for at in 0..frame.len() {
            decode(&frame[..at]);
            decode(&[&frame[..at], &[0xff; 9], &frame[at..]].concat());
        }
    }

    #[test]
    fn range_that_ends_within_a_timestamp_is_passed_over() {
        let (_, ranges) = decode(&hex("00000500021234000100")).unwrap();
        assert_eq!(ranges, Ranges { start: 5, claims: vec![(6, Claim::Skip)] });
    }
}
