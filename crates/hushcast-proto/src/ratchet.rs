//! A pair's double ratchet: a Diffie-Hellman step each round trip, a hash step each envelope.
//!
//! Headers travel inside the outer seal, where they cannot link one envelope to the next.

use std::collections::BTreeMap;

use rand::CryptoRng;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::codec;
use crate::noise::Side;
use crate::secret::{ExchangeKey, Secret};

/// Keys kept for envelopes that have not come yet. Past it, their contents are sent again instead.
const MOST_SKIPPED: usize = 10_000;
/// The earliest of those whose topics are looked for at a time.
const SOUGHT: usize = 32;
/// A longer run of lost envelopes is mended with a new handshake. The other end names the length, and
/// the hashing holds up every channel.
const LONGEST_SKIP: u64 = 1 << 15;

pub(crate) type SessionId = [u8; 8];

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Header {
    pub(crate) session: SessionId,
    /// Counts Diffie-Hellman steps: the handshake's initiator has the odd ones.
    step: u64,
    key: ExchangeKey,
    number: u64,
    /// How many envelopes the sender's previous chain had.
    previous: u64,
}

/// Where the envelopes of one direction are, for the rotations that follow the ratchet.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Course {
    pub(crate) topic_secret: Secret,
    pub(crate) next: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Chain {
    step: u64,
    key: Secret,
    course: Course,
}

impl Chain {
    /// The topic secret comes from the root *before* the step, which the other end already has.
    fn step(root: &mut Secret, step: u64, agreed: &Secret) -> Self {
        let course = Self::course_after(root);
        let key = root.derive("ratchet/chain", agreed.expose());
        *root = root.derive("ratchet/root", agreed.expose());
        Self { step, key, course }
    }

    fn course_after(root: &Secret) -> Course {
        Course { topic_secret: root.derive("ratchet/topic", &[]), next: 0 }
    }

    fn advance(&mut self) -> Secret {
        let envelope_key = self.key.derive("ratchet/envelope", &[]);
        self.key = self.key.derive("ratchet/next", &[]);
        self.course.next += 1;
        envelope_key
    }

    fn skip_to(&mut self, number: u64, skipped: &mut Skipped) -> Result<(), Unreadable> {
        if number.saturating_sub(self.course.next) > LONGEST_SKIP {
            return Err(Unreadable::OutOfStep);
        }
        while self.course.next < number {
            keep(skipped, (self.step, self.course.next), (self.advance(), self.course.topic_secret.clone()));
        }
        Ok(())
    }
}

/// By step and number: an envelope's key, and the secret of its topic.
type Skipped = BTreeMap<(u64, u64), (Secret, Secret)>;

fn keep(skipped: &mut Skipped, position: (u64, u64), secrets: (Secret, Secret)) {
    skipped.insert(position, secrets);
    if skipped.len() > MOST_SKIPPED {
        skipped.pop_first();
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Unreadable {
    /// Its key was used or dropped: a repeat, or a sender that went back in time.
    Stale,
    /// The two ends no longer share a state.
    OutOfStep,
}

pub(crate) struct Opened {
    pub(crate) plaintext: Zeroizing<Vec<u8>>,
    /// No envelope sent after it has been opened.
    pub(crate) newest: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Ratchet {
    pub(crate) session: SessionId,
    root: Secret,
    own: Secret,
    own_public: ExchangeKey,
    sending: Chain,
    previous: u64,
    receiving: Option<Chain>,
    skipped: Skipped,
}

impl Ratchet {
    /// Step 0 is derived from the handshake alone, so that either end may write first.
    pub(crate) fn new(rng: &mut dyn CryptoRng, secret: &Secret, side: Side) -> Self {
        let mut root = secret.derive("ratchet/start", &[]);
        let own = secret.derive("ratchet/first-key", &[]);
        let first_key = own.exchange_key();
        let first = Chain::step(&mut root, 0, &own);
        let mut ratchet = Self {
            session: secret.derive_bytes("ratchet/session", &[]),
            root,
            own,
            own_public: first_key,
            sending: first.clone(),
            previous: 0,
            receiving: None,
            skipped: Skipped::new(),
        };
        if side == Side::Initiator {
            ratchet.turn(rng, first, &first_key);
        }
        ratchet
    }

    /// Takes up the other end's new chain, and answers it with a fresh key.
    fn turn(&mut self, rng: &mut dyn CryptoRng, receiving: Chain, theirs: &ExchangeKey) {
        self.own = Secret::random(rng);
        self.own_public = self.own.exchange_key();
        self.previous = self.sending.course.next;
        self.sending = Chain::step(&mut self.root, receiving.step + 1, &self.own.agree(theirs));
        self.receiving = Some(receiving);
    }

    pub(crate) fn seal(&mut self, rng: &mut dyn CryptoRng, plaintext: &[u8]) -> (Header, Vec<u8>) {
        let header = Header {
            session: self.session,
            step: self.sending.step,
            key: self.own_public,
            number: self.sending.course.next,
            previous: self.previous,
        };
        (header, self.sending.advance().seal(rng, &codec::encode(&header), plaintext))
    }

    /// Changes nothing unless the envelope is authentic.
    pub(crate) fn open(
        &mut self,
        rng: &mut dyn CryptoRng,
        header: &Header,
        sealed: &[u8],
    ) -> Result<Opened, Unreadable> {
        let aad = codec::encode(header);
        let position = (header.step, header.number);
        if let Some((key, _)) = self.skipped.get(&position) {
            let plaintext = key.open(&aad, sealed).ok_or(Unreadable::Stale)?;
            self.skipped.remove(&position);
            return Ok(Opened { plaintext, newest: false });
        }

        let mut skipped = Skipped::new();
        let mut root = self.root.clone();
        let turns = header.step == self.sending.step + 1;
        let mut chain = match self.receiving.clone() {
            receiving if turns => {
                if let Some(mut ending) = receiving {
                    ending.skip_to(header.previous, &mut skipped)?;
                }
                Chain::step(&mut root, header.step, &self.own.agree(&header.key))
            }
            Some(chain) if header.step == chain.step && header.number >= chain.course.next => chain,
            _ if header.step < self.sending.step => return Err(Unreadable::Stale),
            _ => return Err(Unreadable::OutOfStep),
        };
        chain.skip_to(header.number, &mut skipped)?;
        let plaintext = chain.advance().open(&aad, sealed).ok_or(Unreadable::OutOfStep)?;

        for (position, secrets) in skipped {
            keep(&mut self.skipped, position, secrets);
        }
        if turns {
            self.root = root;
            self.turn(rng, chain, &header.key);
        } else {
            self.receiving = Some(chain);
        }
        Ok(Opened { plaintext, newest: true })
    }

    /// Whether this state can have sealed `header`. If not, a later copy of this home did.
    pub(crate) fn sealed(&self, header: &Header) -> bool {
        header.step < self.sending.step || header.key == self.own_public && header.number < self.sending.course.next
    }

    /// Goes up by two with each round trip.
    pub(crate) fn step(&self) -> u64 {
        self.sending.step
    }

    pub(crate) fn has_skipped(&self) -> bool {
        !self.skipped.is_empty()
    }

    /// For when all that the skipped envelopes held has come another way.
    pub(crate) fn forget_skipped(&mut self) {
        self.skipped.clear();
    }

    pub(crate) fn outgoing(&self) -> &Course {
        &self.sending.course
    }

    /// The other end's present chain, the one it will start when it next hears from us, and the
    /// envelopes that were passed over.
    pub(crate) fn incoming(&self) -> impl Iterator<Item = Course> {
        let present = self.receiving.as_ref().map(|chain| chain.course.clone());
        let skipped = self
            .skipped
            .iter()
            .take(SOUGHT)
            .map(|(&(_, next), (_, secret))| Course { topic_secret: secret.clone(), next });
        present.into_iter().chain([Chain::course_after(&self.root)]).chain(skipped)
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::ChaCha8Rng;

    use super::*;

    type Sealed = (Header, Vec<u8>);

    fn ends() -> (ChaCha8Rng, Ratchet, Ratchet) {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let secret = Secret::random(&mut rng);
        let alice = Ratchet::new(&mut rng, &secret, Side::Initiator);
        let bob = Ratchet::new(&mut rng, &secret, Side::Responder);
        (rng, alice, bob)
    }

    fn open(rng: &mut ChaCha8Rng, end: &mut Ratchet, sealed: &Sealed) -> Result<Vec<u8>, Unreadable> {
        end.open(rng, &sealed.0, &sealed.1).map(|opened| opened.plaintext.to_vec())
    }

    fn pass(rng: &mut ChaCha8Rng, from: &mut Ratchet, to: &mut Ratchet) -> Sealed {
        let expected = from.outgoing().topic_secret.clone();
        assert!(to.incoming().any(|course| course.topic_secret.expose() == expected.expose()));
        let sealed = from.seal(rng, b"text");
        assert_eq!(open(rng, to, &sealed).unwrap(), b"text");
        sealed
    }

    #[test]
    fn either_end_writes_first_and_each_envelope_opens_once_in_any_order() {
        let (mut rng, mut alice, mut bob) = ends();
        let rng = &mut rng;
        pass(rng, &mut bob, &mut alice);
        let delayed = alice.seal(rng, b"delayed");
        for _ in 0..3 {
            pass(rng, &mut alice, &mut bob);
            pass(rng, &mut bob, &mut alice);
        }
        assert_eq!(open(rng, &mut bob, &delayed).unwrap(), b"delayed");
        assert_eq!(open(rng, &mut bob, &delayed), Err(Unreadable::Stale));
    }

    #[test]
    fn a_long_run_of_losses_strands_nobody_and_keeps_few_keys() {
        let (mut rng, mut alice, mut bob) = ends();
        for _ in 0..3 * MOST_SKIPPED {
            alice.sending.advance();
        }
        pass(&mut rng, &mut alice, &mut bob);
        assert_eq!(bob.skipped.len(), MOST_SKIPPED);
    }

    #[test]
    fn a_forgery_changes_nothing() {
        let (mut rng, mut alice, mut bob) = ends();
        let before = codec::encode(&bob);
        let (header, sealed) = alice.seal(&mut rng, b"text");
        let forged = (Header { number: 500, ..header }, sealed);
        assert_eq!(open(&mut rng, &mut bob, &forged), Err(Unreadable::OutOfStep));
        assert_eq!(codec::encode(&bob), before);
    }

    #[test]
    fn a_stolen_state_opens_nothing_earlier_and_nothing_two_round_trips_later() {
        let (mut rng, mut alice, mut bob) = ends();
        let rng = &mut rng;
        let earlier = [pass(rng, &mut alice, &mut bob), pass(rng, &mut alice, &mut bob)];
        let mut thief: Ratchet = codec::decode(&codec::encode(&bob)).unwrap();
        for sealed in &earlier {
            assert!(open(rng, &mut thief, sealed).is_err());
        }
        let readable: Vec<bool> = (0..4)
            .map(|_| {
                pass(rng, &mut bob, &mut alice);
                let sealed = pass(rng, &mut alice, &mut bob);
                open(rng, &mut thief, &sealed).is_ok()
            })
            .collect();
        assert_eq!(readable, [true, false, false, false]);
    }
}
