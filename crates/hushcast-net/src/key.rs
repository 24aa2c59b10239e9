//! The key that names a node on the network.

use std::fmt;

use libp2p::{
    PeerId,
    identity::{Keypair, PublicKey, secp256k1},
};
use zeroize::Zeroizing;

/// A node's secp256k1 key. The secret is wiped on drop.
#[derive(Clone)]
pub struct NodeKey(secp256k1::Keypair);

/// The bytes are not a secp256k1 secret key.
#[derive(Debug, thiserror::Error)]
#[error("not a secp256k1 secret key: it must be above zero and below the order of the curve")]
pub struct InvalidKey;

impl NodeKey {
    /// Makes a random key.
    pub fn generate() -> Self {
        Self(secp256k1::Keypair::generate())
    }

    /// Restores a key from its big-endian secret.
    pub fn from_bytes(secret: [u8; 32]) -> Result<Self, InvalidKey> {
        let mut secret = Zeroizing::new(secret);
        let key = secp256k1::SecretKey::try_from_bytes(&mut *secret).map_err(|_| InvalidKey)?;
        Ok(Self(key.into()))
    }

    /// The big-endian secret.
    pub fn to_bytes(&self) -> Zeroizing<[u8; 32]> {
        Zeroizing::new(self.0.secret().to_bytes())
    }

    /// The id under which peers know the holder of this key.
    pub fn peer_id(&self) -> PeerId {
        PublicKey::from(self.0.public().clone()).to_peer_id()
    }

    pub(crate) fn keypair(&self) -> Keypair {
        self.0.clone().into()
    }
}

impl fmt::Debug for NodeKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NodeKey({})", self.peer_id())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PEER_ID_OF_ONES: &str = "16Uiu2HAmEWQnHq2jLKJypwVnVoQeFCULuyop6atvq2eWjYSUjzNi";

    #[test]
    fn key_round_trips_and_shows_only_its_peer_id() {
        let key = NodeKey::from_bytes([1; 32]).unwrap();
        assert_eq!(*key.to_bytes(), [1; 32]);
        assert_eq!(format!("{key:?}"), format!("NodeKey({PEER_ID_OF_ONES})"));
    }

    #[test]
    fn secrets_outside_the_curve_order_are_refused() {
        assert!(NodeKey::from_bytes([0; 32]).is_err());
        assert!(NodeKey::from_bytes([0xff; 32]).is_err());
    }
}
