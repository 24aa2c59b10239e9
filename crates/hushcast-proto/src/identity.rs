//! Who a home is: one key to sign with and one to agree on secrets with.

use data_encoding::HEXLOWER;
use ed25519_dalek::{Signer, SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::secret::{ExchangeKey, Secret};

pub(crate) type Signature = serde_bytes::ByteArray<64>;

pub(crate) struct Identity {
    signing: SigningKey,
    pub(crate) exchange: Secret,
    pub(crate) public: PublicIdentity,
}

impl Identity {
    pub(crate) fn from_seed(seed: &Secret) -> Self {
        let signing = SigningKey::from_bytes(seed.derive("identity/signing", &[]).expose());
        let exchange = seed.derive("identity/exchange", &[]);
        let public = PublicIdentity { signing: signing.verifying_key().to_bytes(), exchange: exchange.exchange_key() };
        Self { signing, exchange, public }
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Signature {
        self.signing.sign(message).to_bytes().into()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PublicIdentity {
    pub(crate) signing: [u8; 32],
    pub(crate) exchange: ExchangeKey,
}

impl PublicIdentity {
    pub(crate) fn signed(&self, digest: &[u8; 32], signature: &Signature) -> bool {
        is_signed(&self.signing, digest, signature)
    }

    /// 128 bits of a hash of both keys, in groups that two people can read to each other.
    pub(crate) fn fingerprint(&self) -> String {
        let hash = Sha256::new()
            .chain_update("hushcast fingerprint")
            .chain_update(self.signing)
            .chain_update(self.exchange)
            .finalize();
        let groups: Vec<_> = hash[..16].chunks(2).map(|pair| HEXLOWER.encode(pair)).collect();
        groups.join("-")
    }
}

pub(crate) fn is_signed(key: &[u8; 32], message: &[u8], signature: &[u8; 64]) -> bool {
    let signature = ed25519_dalek::Signature::from_bytes(signature);
    VerifyingKey::from_bytes(key).is_ok_and(|key| key.verify_strict(message, &signature).is_ok())
}
