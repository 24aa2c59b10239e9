//! The checks of time and quota, which need neither the group nor a pairing.

use std::{
    collections::{BTreeMap, HashMap},
    num::NonZeroU32,
};

use hushcast_rln::{Field, Proof};

use crate::ProofFault;

const SECOND: i64 = 1_000_000_000;
/// nwaku allows 20 s, after rounding the difference down.
const TOO_FAR: i64 = 21 * SECOND;
/// What the way from an honest relay, and its clock, can add to that.
const LEEWAY: i64 = 10 * SECOND;
/// Only members add to the log, so it takes a very large group with very long epochs to fill it.
const MOST_NULLIFIERS: usize = 1 << 20;

/// The first use of a nullifier.
struct Use {
    message: Field,
    session: Option<u64>,
    at: i64,
}

pub(super) struct Rules {
    epoch_nanos: i64,
    /// For each epoch that is still open, its nullifiers.
    log: BTreeMap<u64, HashMap<Field, Use>>,
}

impl Rules {
    pub(super) fn new(epoch_seconds: NonZeroU32) -> Self {
        Self { epoch_nanos: i64::from(epoch_seconds.get()) * SECOND, log: BTreeMap::new() }
    }

    fn epoch(&self, time: i64) -> u64 {
        (time / self.epoch_nanos).try_into().unwrap_or(0)
    }

    /// The epoch of a timestamp that relays would take now.
    pub(super) fn timely_epoch(&self, timestamp: i64, now: i64) -> Result<u64, ProofFault> {
        (timestamp.abs_diff(now) < TOO_FAR as u64).then(|| self.epoch(timestamp)).ok_or(ProofFault::Timestamp)
    }

    /// Changes nothing, since the proof has not been verified.
    pub(super) fn screen(
        &self,
        proof: &Proof,
        session: Option<u64>,
        timestamp: i64,
        now: i64,
    ) -> Result<(), ProofFault> {
        if (TOO_FAR as u64..(TOO_FAR + LEEWAY) as u64).contains(&timestamp.abs_diff(now)) {
            return Err(ProofFault::Borderline);
        }
        if proof.epoch != self.timely_epoch(timestamp, now)? {
            return Err(ProofFault::Epoch);
        }
        self.check_unused(proof, session, now)
    }

    fn check_unused(&self, proof: &Proof, session: Option<u64>, now: i64) -> Result<(), ProofFault> {
        match self.log.get(&proof.epoch).and_then(|epoch| epoch.get(&proof.nullifier)) {
            None => Ok(()),
            // Anyone can send a message again in another encoding, and honest relays pass on the first.
            Some(first) if first.message == proof.share_x => Err(ProofFault::Repeated),
            // A member gave two relays a message each, and both passed on the first that they saw.
            Some(first) if first.session != session && now.abs_diff(first.at) < LEEWAY as u64 => {
                Err(ProofFault::Contested)
            }
            Some(_) => Err(ProofFault::OverQuota),
        }
    }

    /// Takes in a proof that holds.
    pub(super) fn log(&mut self, proof: &Proof, session: Option<u64>, now: i64) -> Result<(), ProofFault> {
        if !proof.is_for_waku() {
            return Err(ProofFault::Foreign);
        }
        self.check_unused(proof, session, now)?;
        // Twice as far back, for the messages that were screened in time and are still being verified.
        let oldest = self.epoch(now.saturating_sub(2 * TOO_FAR));
        self.log.retain(|&epoch, _| epoch >= oldest);
        if self.log.values().map(HashMap::len).sum::<usize>() >= MOST_NULLIFIERS {
            return Err(ProofFault::Busy);
        }
        self.log
            .entry(proof.epoch)
            .or_default()
            .insert(proof.nullifier, Use { message: proof.share_x, session, at: now });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use hushcast_rln::{Identity, Prover, Tree, leaf};

    use super::*;

    #[test]
    fn a_nullifier_is_remembered_for_as_long_as_its_epoch_can_be_used() {
        let identity = Identity::from_seed(&[1; 32]);
        let path = Tree::new(&[leaf(identity.commitment(), 1)]).unwrap().path(0).unwrap();
        let first = Prover::new(identity, 1, path).prove(b"first", 100, 0).unwrap();
        let (mut second, mut later) = (first.clone(), first.clone());
        second.share_x = Field::default();
        let mut rules = Rules::new(NonZeroU32::new(10).unwrap());
        let (start, end) = (1000 * SECOND, 1010 * SECOND - 1);

        assert_eq!(rules.screen(&first, Some(1), start - 1, start), Err(ProofFault::Epoch));
        assert_eq!(rules.screen(&first, Some(1), end, end + TOO_FAR), Err(ProofFault::Borderline));
        assert_eq!(rules.screen(&first, Some(1), end, end + TOO_FAR + LEEWAY), Err(ProofFault::Timestamp));
        assert_eq!(rules.screen(&first, Some(1), i64::MIN, start), Err(ProofFault::Timestamp));
        assert_eq!(rules.screen(&first, Some(1), start, start - TOO_FAR + 1), Ok(()));
        assert_eq!(rules.log(&first, Some(1), start), Ok(()));
        assert_eq!(rules.log(&first, Some(1), start), Err(ProofFault::Repeated));
        assert_eq!(rules.log(&second, Some(1), start), Err(ProofFault::OverQuota));
        assert_eq!(rules.log(&second, Some(2), start), Err(ProofFault::Contested));
        assert_eq!(rules.log(&second, Some(2), start + LEEWAY), Err(ProofFault::OverQuota));

        later.epoch = 103;
        assert_eq!(rules.log(&later, Some(1), end + TOO_FAR), Ok(()));
        assert_eq!(rules.screen(&second, Some(1), end, end + TOO_FAR - 1), Err(ProofFault::OverQuota));
        later.epoch = 200;
        assert_eq!((rules.log(&later, Some(1), 2 * start), rules.log.len()), (Ok(()), 1));
    }
}
