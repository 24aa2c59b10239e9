//! Range-based set reconciliation: finding the messages that a peer lacks. It does no I/O.
//!
//! The sides compare fingerprints of a range of time, split the ranges that differ, and list the
//! messages of those that are small. Traffic grows with the difference, not with the stores.

use std::{collections::BTreeSet, ops::Range};

use super::codec::{Claim, Fingerprint, Ranges};
use crate::store::archive::Id;

/// Both as in nwaku.
const PARTS: usize = 8;
const SMALL: usize = 100;

/// One side of an exchange.
pub(super) struct Reconciler {
    /// The time that this side knows about, and takes part for.
    span: Range<i64>,
    /// Its messages there, in order.
    held: Vec<Id>,
    /// Those of them that the peer has been found to lack.
    pub owed: BTreeSet<Id>,
}

impl Reconciler {
    pub(super) fn new(span: Range<i64>, held: Vec<Id>) -> Self {
        Self { span, held, owed: BTreeSet::new() }
    }

    pub(super) fn opening(&self) -> Ranges {
        Ranges { start: self.span.start, claims: vec![(self.span.end, Claim::Fingerprint(fingerprint(&self.held)))] }
    }

    pub(super) fn answer(&mut self, theirs: Ranges) -> Ranges {
        let mut start = theirs.start;
        let mut answer = Ranges { start: start.max(self.span.start), claims: Vec::new() };
        for (end, claim) in theirs.claims {
            let asked = std::mem::replace(&mut start, end)..end;
            let range = asked.start.max(self.span.start)..asked.end.min(self.span.end);
            if range.is_empty() {
                continue;
            }
            let ours = within(&self.held, &range);
            match claim {
                // Over different times, fingerprints cannot be compared.
                Claim::Fingerprint(_) if range != asked => {
                    answer.claims.push((range.end, Claim::Fingerprint(fingerprint(ours))));
                }
                Claim::Fingerprint(theirs) if theirs != fingerprint(ours) => split(ours, range.end, &mut answer),
                Claim::Items { mut ids, reconciled } => {
                    ids.sort_unstable();
                    self.owed.extend(ours.iter().filter(|id| ids.binary_search(id).is_err()));
                    match reconciled {
                        true => skip(range.end, &mut answer),
                        false => answer.claims.push((range.end, Claim::Items { ids: ours.to_vec(), reconciled: true })),
                    }
                }
                Claim::Fingerprint(_) | Claim::Skip => skip(range.end, &mut answer),
            }
        }
        answer
    }
}

fn within<'a>(ids: &'a [Id], range: &Range<i64>) -> &'a [Id] {
    let position = |time| ids.partition_point(|id| id.timestamp < time);
    &ids[position(range.start)..position(range.end)]
}

fn fingerprint(ids: &[Id]) -> Fingerprint {
    ids.iter().fold([0; 32], |sum, id| std::array::from_fn(|at| sum[at] ^ id.hash.0[at]))
}

fn skip(end: i64, answer: &mut Ranges) {
    answer.claims.pop_if(|(_, claim)| *claim == Claim::Skip);
    answer.claims.push((end, Claim::Skip));
}

/// Parts of equal count rather than equal time, so that a burst takes no more rounds than a trickle.
/// nwaku cannot follow a cut between two messages of one timestamp, so those stay together.
fn split(ids: &[Id], end: i64, answer: &mut Ranges) {
    let mut ends = Vec::new();
    if ids.len() > SMALL {
        let cuts = (1..PARTS).map(|part| ids[ids.len() * part / PARTS].timestamp);
        ends.extend(cuts.filter(|&cut| cut > ids[0].timestamp));
        ends.dedup();
    }
    ends.push(end);
    for &end in &ends {
        let part = within(ids, &(answer.end()..end));
        let is_divisible = part.len() > SMALL && ends.len() > 1 && end.abs_diff(answer.end()) >= PARTS as u64;
        let claim = match is_divisible {
            true => Claim::Fingerprint(fingerprint(part)),
            false => Claim::Items { ids: part.to_vec(), reconciled: false },
        };
        answer.claims.push((end, claim));
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::{MessageHash, store::sync::codec};

    /// Runs an exchange over the real encoding, and returns its bytes and frames.
    fn exchange(sides: &mut [Reconciler; 2]) -> (usize, usize) {
        let (mut ranges, mut bytes, mut frames) = (sides[0].opening(), 0, 0);
        while !ranges.is_settled() {
            let frame = codec::encode(&Default::default(), &ranges);
            (bytes, frames) = (bytes + frame.len(), frames + 1);
            assert!(frames < 20);
            ranges = sides[frames % 2].answer(codec::decode(&frame).unwrap().1);
        }
        (bytes, frames)
    }

    fn random_ids(rng: &mut StdRng, count: usize, times: i64) -> BTreeSet<Id> {
        (0..count).map(|_| Id { timestamp: rng.random_range(0..times), hash: MessageHash(rng.random()) }).collect()
    }

    #[test]
    fn each_side_owes_exactly_what_the_other_lacks_where_their_spans_overlap() {
        for seed in 0..200 {
            let rng = &mut StdRng::seed_from_u64(seed);
            let times = [1, 20, 1 << 40][rng.random_range(..3_usize)];
            let count = rng.random_range(0..2000);
            let all = random_ids(rng, count, times);
            let mut sides = [(); 2].map(|()| {
                let share = [0.0, 0.5, 0.99, 1.0][rng.random_range(..4_usize)];
                let span = rng.random_range(0..=times / 4)..times - rng.random_range(0..=times / 4);
                let held = all.iter().filter(|id| span.contains(&id.timestamp) && rng.random_bool(share));
                Reconciler::new(span.clone(), held.copied().collect())
            });
            exchange(&mut sides);
            for (side, other) in [(&sides[0], &sides[1]), (&sides[1], &sides[0])] {
                let lacks = |id: &&Id| other.span.contains(&id.timestamp) && other.held.binary_search(id).is_err();
                assert_eq!(side.owed, side.held.iter().filter(lacks).copied().collect(), "seed {seed}");
            }
        }
    }

    #[test]
    fn one_difference_among_many_costs_a_few_small_frames() {
        let mut held = Vec::from_iter(random_ids(&mut StdRng::seed_from_u64(0), 50_000, 1 << 40));
        let all = Reconciler::new(0..1 << 40, held.clone());
        let missing = held.remove(12_345);
        let mut sides = [all, Reconciler::new(0..1 << 40, held)];
        let (bytes, frames) = exchange(&mut sides);
        assert_eq!(sides[0].owed, [missing].into());
        println!("{bytes} bytes in {frames} frames");
        assert!(bytes < 100_000 && frames <= 6, "{bytes} bytes in {frames} frames");
    }
}
