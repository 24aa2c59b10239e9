//! A proof as a Waku message carries it, and its check.

use std::sync::LazyLock;

use prost::Message;
use rln::prelude::{
    ArkGroth16Backend, CanonicalDeserialize, Fr, PoseidonHash, RLNProofValues, RLNZkProof, default_graph_single,
    default_zkey_single, hash_to_field_le,
};

use crate::{Field, Poseidon};

pub(crate) const WAKU_IDENTIFIER: [u8; 32] = *b"rln/waku-rln-relay/v2.0.0\0\0\0\0\0\0\0";

pub(crate) static CIRCUIT: LazyLock<ArkGroth16Backend<PoseidonHash>> =
    LazyLock::new(|| ArkGroth16Backend::new(default_zkey_single().clone(), default_graph_single().clone()));

/// Says that some member of the group with this root has used one of its message ids for the epoch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Proof {
    /// The root of the group.
    pub root: Field,
    /// The number of the epoch.
    pub epoch: u64,
    /// The hash of the message.
    pub share_x: Field,
    /// With that of another message under the same id, it gives away the member's secret.
    pub share_y: Field,
    /// The same whenever a member uses the same id in the same epoch.
    pub nullifier: Field,
    pub(crate) identifier: [u8; 32],
    pub(crate) snark: [u8; 128],
}

#[derive(Message)]
struct Wire {
    #[prost(bytes = "vec", tag = "1")]
    snark: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    root: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    epoch: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    share_x: Vec<u8>,
    #[prost(bytes = "vec", tag = "5")]
    share_y: Vec<u8>,
    #[prost(bytes = "vec", tag = "6")]
    nullifier: Vec<u8>,
    #[prost(bytes = "vec", tag = "7")]
    identifier: Vec<u8>,
}

fn epoch_bytes(epoch: u64) -> [u8; 32] {
    Field(epoch.into()).to_le()
}

/// As in nwaku from v0.38.0. Earlier versions did not hash the two parts.
pub(crate) fn external_nullifier(epoch: u64, identifier: &[u8; 32]) -> Fr {
    Poseidon::hash_pair(hash_to_field_le(&epoch_bytes(epoch)), hash_to_field_le(identifier))
}

impl Proof {
    /// Reads one, at no cost worth naming.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let wire = Wire::decode(bytes).ok()?;
        let (epoch, padding) = wire.epoch.split_first_chunk()?;
        Some(Self {
            root: Field::from_le(&wire.root)?,
            epoch: (padding == [0; 24]).then_some(u64::from_le_bytes(*epoch))?,
            share_x: Field::from_le(&wire.share_x)?,
            share_y: Field::from_le(&wire.share_y)?,
            nullifier: Field::from_le(&wire.nullifier)?,
            identifier: wire.identifier.try_into().ok()?,
            snark: wire.snark.try_into().ok()?,
        })
    }

    /// Its protobuf encoding.
    pub fn encode(&self) -> Vec<u8> {
        let wire = Wire {
            snark: self.snark.into(),
            root: self.root.to_le().into(),
            epoch: epoch_bytes(self.epoch).into(),
            share_x: self.share_x.to_le().into(),
            share_y: self.share_y.to_le().into(),
            nullifier: self.nullifier.to_le().into(),
            identifier: self.identifier.into(),
        };
        wire.encode_to_vec()
    }

    /// Whether it counts against Waku's quota. Under each other identifier a member has a fresh one.
    pub fn is_for_waku(&self) -> bool {
        self.identifier == WAKU_IDENTIFIER
    }

    /// Whether it holds, for the message whose signal this is. It takes milliseconds.
    pub fn verify(&self, signal: &[u8]) -> bool {
        let values = RLNProofValues::new_single()
            .y(self.share_y.0)
            .root(self.root.0)
            .nullifier(self.nullifier.0)
            .x(self.share_x.0)
            .external_nullifier(external_nullifier(self.epoch, &self.identifier))
            .build();
        hash_to_field_le(signal) == self.share_x.0
            && rln::prelude::Proof::deserialize_compressed(&self.snark[..])
                .is_ok_and(|snark| CIRCUIT.verify(&snark, &values).unwrap_or(false))
    }
}
