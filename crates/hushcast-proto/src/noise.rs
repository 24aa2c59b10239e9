//! Noise handshakes, in the payload framing of 35/WAKU2-NOISE.
//!
//! ```text
//! nametag (16) | protocol id | length of keys | keys | length of the rest (8, LE) | the rest
//! ```
//!
//! A handshake draws its ephemeral key from a seed, so one in progress is restored by building it
//! again and replaying its frames. Never replay one with another payload: that reuses a nonce.

use rand::rngs::ChaCha20Rng;
use rand::{Rng, SeedableRng};
use snow::params::{CipherChoice, DHChoice, HashChoice};
use snow::resolvers::{CryptoResolver, DefaultResolver};
use snow::types::{Cipher, Dh, Hash, Random};
use zeroize::Zeroizing;

use crate::secret::{ExchangeKey, Secret};

const NAMETAG: usize = 16;
const LONGEST_MESSAGE: usize = 65535;

/// A Noise pattern, with the keys that it needs beforehand.
#[derive(Clone, Debug)]
pub enum Pattern {
    /// Each end knows the other's static key.
    K1K1 {
        /// The other end's static key.
        remote: ExchangeKey,
    },
    /// The initiator knows the responder's static key.
    XK1 {
        /// That key, for the initiator; `None` for the responder.
        responder: Option<ExchangeKey>,
    },
    /// Neither knows the other.
    XX,
    /// As `XX`, between ends that share a secret.
    XXpsk0 {
        /// The shared secret.
        psk: Secret,
    },
}

/// A public key in a frame: its flag, and its length.
type KeyField = (u8, usize);
const CLEAR: KeyField = (0, 32);
const ENCRYPTED: KeyField = (1, 48);

impl Pattern {
    /// The name, the protocol id and the keys that each of the three messages carries.
    fn layout(&self) -> (&'static str, u8, [&'static [KeyField]; 3]) {
        match self {
            Self::K1K1 { .. } => ("K1K1", 10, [&[CLEAR], &[CLEAR], &[]]),
            Self::XK1 { .. } => ("XK1", 11, [&[CLEAR], &[CLEAR], &[ENCRYPTED]]),
            Self::XX => ("XX", 12, [&[CLEAR], &[CLEAR, ENCRYPTED], &[ENCRYPTED]]),
            Self::XXpsk0 { .. } => ("XXpsk0", 13, [&[CLEAR], &[CLEAR, ENCRYPTED], &[ENCRYPTED]]),
        }
    }
}

/// Which end of a handshake this is. The initiator writes the first and third frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// Writes, reads, writes.
    Initiator,
    /// Reads, writes, reads.
    Responder,
}

/// Why a handshake cannot go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HandshakeError {
    /// The bytes are not the frame that this pattern has next.
    #[error("not the next frame of this handshake")]
    Framing,
    /// All three frames must pass before there is a session.
    #[error("the handshake is not finished")]
    Unfinished,
    /// Noise itself refused: wrong keys, a changed frame, or a call out of turn.
    #[error("the Noise handshake failed: {0}")]
    Noise(#[from] snow::Error),
}

/// One end of a handshake in progress.
pub struct Handshake {
    state: snow::HandshakeState,
    protocol_id: u8,
    keys: [&'static [KeyField]; 3],
    frames: usize,
}

/// What a finished handshake leaves.
#[derive(Debug)]
pub struct Session {
    /// From Noise's split. The handshake hash would not do: it is public.
    pub secret: Secret,
    /// The other end's static key, which it has proved to hold.
    pub remote: ExchangeKey,
}

impl Handshake {
    /// Begins a handshake. Both ends must give the same `prologue`; `seed` must be fresh.
    pub fn new(
        pattern: &Pattern,
        side: Side,
        local: &Secret,
        prologue: &[u8],
        seed: &Secret,
    ) -> Result<Self, HandshakeError> {
        let (name, protocol_id, keys) = pattern.layout();
        let params = format!("Noise_{name}_25519_ChaChaPoly_SHA256").parse()?;
        let builder = snow::Builder::with_resolver(params, Box::new(Seeded(seed.clone())))
            .local_private_key(local.expose())?
            .prologue(prologue)?;
        let builder = match pattern {
            Pattern::K1K1 { remote } | Pattern::XK1 { responder: Some(remote) } => builder.remote_public_key(remote)?,
            Pattern::XXpsk0 { psk } => builder.psk(0, psk.expose())?,
            Pattern::XK1 { responder: None } | Pattern::XX => builder,
        };
        let state = match side {
            Side::Initiator => builder.build_initiator()?,
            Side::Responder => builder.build_responder()?,
        };
        Ok(Self { state, protocol_id, keys, frames: 0 })
    }

    /// Writes this end's next frame. Its nametag is left zero for the carrier to fill in.
    pub fn write(&mut self, payload: &[u8]) -> Result<Vec<u8>, HandshakeError> {
        let fields = self.next_keys()?;
        let mut message = vec![0; (payload.len() + 128).min(LONGEST_MESSAGE)];
        let length = self.state.write_message(payload, &mut message)?;
        let mut rest = &message[..length];

        let mut frame = vec![0; NAMETAG];
        frame.extend([self.protocol_id, length_of(fields)]);
        for &(flag, length) in fields {
            frame.push(flag);
            frame.extend(rest.split_off(..length).ok_or(HandshakeError::Framing)?);
        }
        frame.extend((rest.len() as u64).to_le_bytes());
        frame.extend(rest);
        self.frames += 1;
        Ok(frame)
    }

    /// Reads the other end's next frame and returns its payload.
    pub fn read(&mut self, frame: &[u8]) -> Result<Zeroizing<Vec<u8>>, HandshakeError> {
        let message = self.unframe(self.next_keys()?, frame).ok_or(HandshakeError::Framing)?;
        let mut payload = Zeroizing::new(vec![0; message.len()]);
        let length = self.state.read_message(&message, &mut payload)?;
        payload.truncate(length);
        self.frames += 1;
        Ok(payload)
    }

    /// Ends the handshake after its third frame.
    pub fn finish(mut self) -> Result<Session, HandshakeError> {
        let remote = self.state.get_remote_static().and_then(|key| key.try_into().ok());
        let remote = remote.filter(|_| self.state.is_handshake_finished()).ok_or(HandshakeError::Unfinished)?;
        let (first, second) = self.state.dangerously_get_raw_split();
        let secret = Secret::from(first).derive("noise/session", Secret::from(second).expose());
        Ok(Session { secret, remote })
    }

    fn next_keys(&self) -> Result<&'static [KeyField], HandshakeError> {
        self.keys.get(self.frames).copied().ok_or(HandshakeError::Framing)
    }

    fn unframe(&self, fields: &[KeyField], frame: &[u8]) -> Option<Vec<u8>> {
        let mut rest = frame.get(NAMETAG..)?.strip_prefix(&[self.protocol_id, length_of(fields)])?;
        let mut message = Vec::new();
        for &(flag, length) in fields {
            rest = rest.strip_prefix(&[flag])?;
            message.extend(rest.split_off(..length)?);
        }
        let (length, rest) = rest.split_first_chunk()?;
        message.extend(rest);
        (u64::from_le_bytes(*length) == rest.len() as u64).then_some(message)
    }
}

fn length_of(fields: &[KeyField]) -> u8 {
    fields.iter().map(|(_, length)| 1 + *length as u8).sum()
}

/// `snow`'s own primitives, with randomness from a seed.
struct Seeded(Secret);

impl CryptoResolver for Seeded {
    fn resolve_rng(&self) -> Option<Box<dyn Random>> {
        Some(Box::new(SeededRandom(ChaCha20Rng::from_seed(*self.0.expose()))))
    }

    fn resolve_dh(&self, choice: &DHChoice) -> Option<Box<dyn Dh>> {
        DefaultResolver.resolve_dh(choice)
    }

    fn resolve_hash(&self, choice: &HashChoice) -> Option<Box<dyn Hash>> {
        DefaultResolver.resolve_hash(choice)
    }

    fn resolve_cipher(&self, choice: &CipherChoice) -> Option<Box<dyn Cipher>> {
        DefaultResolver.resolve_cipher(choice)
    }
}

struct SeededRandom(ChaCha20Rng);

impl Random for SeededRandom {
    fn try_fill_bytes(&mut self, dest: &mut [u8]) -> Result<(), snow::Error> {
        self.0.fill_bytes(dest);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secret(byte: u8) -> Secret {
        Secret::from([byte; 32])
    }

    fn ends(ours: &Pattern, theirs: &Pattern) -> (Handshake, Handshake) {
        (
            Handshake::new(ours, Side::Initiator, &secret(1), b"test", &secret(3)).unwrap(),
            Handshake::new(theirs, Side::Responder, &secret(2), b"test", &secret(4)).unwrap(),
        )
    }

    #[test]
    fn every_pattern_agrees_on_a_secret_and_on_who_is_there() {
        let (alice, bob) = (secret(1).exchange_key(), secret(2).exchange_key());
        let psk = Pattern::XXpsk0 { psk: secret(9) };
        for (ours, theirs, id) in [
            (Pattern::K1K1 { remote: bob }, Pattern::K1K1 { remote: alice }, 10),
            (Pattern::XK1 { responder: Some(bob) }, Pattern::XK1 { responder: None }, 11),
            (Pattern::XX, Pattern::XX, 12),
            (psk.clone(), psk, 13),
        ] {
            let (mut initiator, mut responder) = ends(&ours, &theirs);
            let first = initiator.write(b"one").unwrap();
            assert_eq!(first[16..19], [id, 33, 0]);
            assert_eq!(*responder.read(&first).unwrap(), b"one");
            assert_eq!(*initiator.read(&responder.write(b"two").unwrap()).unwrap(), b"two");
            assert_eq!(*responder.read(&initiator.write(b"three").unwrap()).unwrap(), b"three");

            let (initiator, responder) = (initiator.finish().unwrap(), responder.finish().unwrap());
            assert_eq!(initiator.secret.expose(), responder.secret.expose());
            assert_eq!((initiator.remote, responder.remote), (bob, alice));
        }
    }

    #[test]
    fn a_wrong_key_or_a_cut_frame_is_refused() {
        let (mut initiator, mut responder) =
            ends(&Pattern::XXpsk0 { psk: secret(8) }, &Pattern::XXpsk0 { psk: secret(9) });
        let first = initiator.write(&[]).unwrap();
        for cut in 0..first.len() {
            assert!(matches!(responder.read(&first[..cut]), Err(HandshakeError::Framing)));
        }
        assert!(matches!(responder.read(&first), Err(HandshakeError::Noise(_))));
        assert!(matches!(initiator.finish(), Err(HandshakeError::Unfinished)));
    }
}
