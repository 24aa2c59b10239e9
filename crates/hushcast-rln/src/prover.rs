//! Making proofs.

use std::{fmt::Display, sync::OnceLock};

use rln::prelude::{
    CanonicalSerialize, PartialProof, RLNMerkleProof, RLNPartialZkProof, RLNWitnessInput, hash_to_field_le,
};

use crate::{
    Field, Identity, Path, Proof, leaf,
    proof::{CIRCUIT, WAKU_IDENTIFIER, external_nullifier},
};

/// Why no proof was made.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ProveError(String);

fn failed(cause: impl Display) -> ProveError {
    ProveError(cause.to_string())
}

/// One member, in one state of its group.
pub struct Prover {
    identity: Identity,
    limit: u16,
    path: Path,
    root: Field,
    /// The work that does not depend on the message.
    partial: OnceLock<PartialProof>,
}

impl Prover {
    /// For the member whose leaf, with this limit, is at the start of `path`.
    pub fn new(identity: Identity, limit: u16, path: Path) -> Self {
        Self { root: path.root(leaf(identity.commitment(), limit)), identity, limit, path, partial: OnceLock::new() }
    }

    /// The root that its proofs name.
    pub fn root(&self) -> Field {
        self.root
    }

    /// The number of message ids in each epoch.
    pub fn limit(&self) -> u16 {
        self.limit
    }

    /// Takes tenths of a second. Two signals under one epoch and id give away the secret.
    pub fn prove(&self, signal: &[u8], epoch: u64, message_id: u16) -> Result<Proof, ProveError> {
        let path = RLNMerkleProof::new(self.path.siblings.map(|sibling| sibling.0).into(), self.path.turns());
        let witness = RLNWitnessInput::new_single()
            .identity_secret(self.identity.0.clone())
            .user_message_limit(self.limit.into())
            .merkle_proof(path)
            .x(hash_to_field_le(signal))
            .external_nullifier(external_nullifier(epoch, &WAKU_IDENTIFIER))
            .message_id(message_id.into())
            .build()
            .map_err(failed)?;
        let partial = match self.partial.get() {
            Some(partial) => partial,
            None => {
                let partial = CIRCUIT.generate_partial_proof(&(&witness).into()).map_err(failed)?;
                self.partial.get_or_init(|| partial)
            }
        };
        let (proof, values) = CIRCUIT.finish_proof(partial, &witness).map_err(failed)?;
        let (share_y, nullifier) = values.y().zip(values.nullifier()).ok_or_else(|| failed("the wrong circuit"))?;
        let mut snark = [0; 128];
        proof.serialize_compressed(&mut snark[..]).map_err(failed)?;
        Ok(Proof {
            root: self.root,
            epoch,
            share_x: Field(values.x()),
            share_y: Field(share_y),
            nullifier: Field(nullifier),
            identifier: WAKU_IDENTIFIER,
            snark,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Tree;

    #[test]
    fn a_proof_holds_for_its_signal_and_not_with_any_part_changed() {
        let identity = Identity::from_seed(&[7; 32]);
        let mut tree = Tree::new(&[leaf(Field::default(), 1)]).unwrap();
        let root = tree.push(leaf(identity.commitment(), u16::MAX)).unwrap();
        let prover = Prover::new(identity, u16::MAX, tree.path(1).unwrap());
        assert_eq!(prover.root(), root);
        assert!(prover.prove(b"signal", 5, u16::MAX).is_err());

        let proof = prover.prove(b"signal", 5, u16::MAX - 1).unwrap();
        let bytes = proof.encode();
        assert_eq!(Proof::decode(&bytes).as_ref(), Some(&proof));
        assert!(proof.verify(b"signal") && proof.is_for_waku() && !proof.verify(b"another"));
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 1;
            assert!(Proof::decode(&changed).is_none_or(|proof| !proof.verify(b"signal")), "byte {at}");
        }
    }

    #[test]
    fn a_number_has_one_encoding() {
        assert_eq!(Field::from_le(&[0xff; 32]), None);
        assert_eq!(Field::from_le(&[0; 33]), None);
    }
}
