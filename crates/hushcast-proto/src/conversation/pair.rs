//! What a pair has beyond a group of two: the ratchet around its cargo, a new handshake when the ends
//! fall out of step, and the renewal of its window secret.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::charter::Era;
use super::receive::Arrival;
use super::transmit::Cargo;
use super::{Conversation, EraId};
use crate::budget::{Claimant, Class};
use crate::carrier::Carrier;
use crate::context::{Backoff, DAY, MINUTE, SECOND};
use crate::ids::{MemberId, OWNER};
use crate::noise::{Handshake, Pattern, Side};
use crate::ratchet::{Header, Ratchet, SessionId, Unreadable};
use crate::{Context, Secret, Timestamp, codec};

const RETIRED_SESSIONS: usize = 32;
const RENEWAL_INTERVAL: u64 = 30 * DAY;

#[derive(Serialize, Deserialize)]
pub(super) struct Pair {
    pub(super) ratchet: Ratchet,
    /// Kept for the envelopes that were under way during a new handshake.
    previous: Option<Ratchet>,
    /// Sessions whose envelopes are old news, and no reason for another handshake.
    retired: VecDeque<SessionId>,
    /// The era that the other end is known to have.
    era: EraId,
    /// The timestamp of the other end's newest envelope.
    newest: Timestamp,
    /// The step of the ratchet at which to renew the window secret once more.
    renew_at: Option<u64>,
    /// The seed of a handshake that we began.
    calling: Option<Secret>,
    /// The seed and first frame of one that the other end began.
    answering: Option<(Secret, ByteBuf)>,
    /// The last frame of our handshake. It rides on every envelope until we hear back.
    confirmation: Option<ByteBuf>,

    #[serde(skip)]
    answer: Option<(EraId, ByteBuf)>,
    #[serde(skip)]
    call_at: u64,
    #[serde(skip)]
    calls: Backoff,
}

/// The plaintext of a pair's envelope.
#[derive(Serialize, Deserialize)]
pub(super) struct PairPacket {
    from: MemberId,
    body: Body,
}

#[derive(Serialize, Deserialize)]
enum Body {
    Ratcheted { header: Header, sealed: ByteBuf, confirmation: Option<ByteBuf> },
    Call(ByteBuf),
    Answer(ByteBuf),
}

impl Pair {
    pub(super) fn new(cx: &mut Context, handshake: &Secret, side: Side, era: EraId) -> Self {
        Self {
            ratchet: Ratchet::new(cx.rng, handshake, side),
            previous: None,
            retired: VecDeque::new(),
            era,
            newest: cx.now.wall,
            renew_at: None,
            calling: None,
            answering: None,
            confirmation: None,
            answer: None,
            call_at: 0,
            calls: Backoff::default(),
        }
    }

    fn retire(&mut self, session: SessionId) {
        if !self.retired.contains(&session) {
            self.retired.truncate(RETIRED_SESSIONS - 1);
            self.retired.push_front(session);
        }
    }

    fn start_over(&mut self, cx: &mut Context, handshake: &Secret, side: Side, era: EraId) {
        let old = std::mem::replace(self, Self::new(cx, handshake, side, era));
        self.retired = old.retired;
        self.retire(old.ratchet.session);
        self.previous = Some(old.ratchet);
        // Two clones of one end would otherwise take the session from each other without pause.
        self.call_at = cx.after(SECOND);
    }

    fn call(&mut self, cx: &mut Context, session: SessionId) {
        self.retire(session);
        self.calling.get_or_insert_with(|| Secret::random(cx.rng));
    }
}

impl Conversation {
    pub(super) fn sending_era(&self) -> EraId {
        let known = self.pair.as_ref().map(|pair| pair.era);
        known.filter(|&id| self.charter.eras.iter().any(|era| era.id == id)).unwrap_or(self.charter.newest_era())
    }

    pub(super) fn is_renewing(&self) -> bool {
        self.sending_era() != self.charter.newest_era()
    }

    pub(super) fn is_shaking_hands(&self) -> bool {
        self.pair.as_ref().is_some_and(|pair| pair.calling.is_some())
    }

    /// A thief of the keys can still read this renewal, but not one that comes two round trips later.
    pub(super) fn renew_pair_twice(&mut self, cx: &mut Context) {
        if let Some(pair) = self.pair.as_mut().map(|pair| pair.edit()) {
            pair.renew_at = Some(pair.ratchet.step() + 4);
        }
        self.renew_pair(cx);
    }

    /// A fresh window secret, which reaches the other end inside the ratchet.
    fn renew_pair(&mut self, cx: &mut Context) {
        let id = (self.charter.newest_era().0.saturating_add(1), cx.rng.next_u64());
        let in_use = self.sending_era().0;
        self.charter.edit().add_era(Era::new(id, &Secret::random(cx.rng), cx.now.wall), in_use);
        self.rekeyed = true;
        self.speak_soon(cx);
    }

    /// Sends what a handshake has due. Returns whether the ratchet is fit to carry cargo.
    pub(super) fn tend_pair(&mut self, cx: &mut Context, carrier: &mut Carrier) -> bool {
        let Some(pair) = self.pair.as_mut().map(|pair| pair.transient()) else { return false };
        let due = pair.answer.is_some() || pair.calling.is_some() && pair.call_at <= cx.now.steady;
        if due && !carrier.budget.admit(Class::Keys, Claimant::Handshake(self.id)) {
            self.waits_for_room = true;
            return false;
        }
        let mut bodies = Vec::from_iter(pair.answer.take().map(|(era, frame)| (era, Body::Answer(frame))));
        let seed = pair.calling.clone();
        if let Some(seed) = seed.as_ref().filter(|_| self.alarm.is_due(pair.call_at, cx.now.steady)) {
            pair.call_at = cx.after(pair.calls.next(SECOND, 2, 10 * MINUTE));
            self.alarm.set(pair.call_at);
            bodies.extend(self.as_caller(seed).map(|(_, frame)| (self.sending_era(), Body::Call(frame))));
        }
        for (era, body) in bodies {
            let packet = PairPacket { from: self.charter.me, body };
            for topic in self.head_topics(era, cx.now.wall) {
                if let Some(envelope) = self.seal(cx, era, &packet) {
                    carrier.publish(topic, cx.now.wall, envelope);
                }
            }
        }
        let age = self.charter.eras.last().map_or(0, |era| cx.now.since(era.began));
        let healed = self.pair.as_mut().filter(|pair| pair.renew_at.is_some_and(|step| pair.ratchet.step() >= step));
        let healed = healed.is_some_and(|pair| pair.edit().renew_at.take().is_some());
        if healed || self.charter.me == OWNER && age > RENEWAL_INTERVAL && !self.is_renewing() {
            self.renew_pair(cx);
        }
        seed.is_none()
    }

    /// `None` in a group.
    pub(super) fn ratchet_cargo(&mut self, cx: &mut Context, era: EraId, cargo: &Cargo) -> Option<PairPacket> {
        let renewal = self.charter.eras.last().filter(|newest| newest.id != era);
        let plaintext = self.pair.as_ref().map(|_| codec::encode_secret(&(cargo, renewal)))?;
        self.ratchet(cx, &plaintext)
    }

    pub(super) fn ratchet(&mut self, cx: &mut Context, plaintext: &[u8]) -> Option<PairPacket> {
        let pair = self.pair.as_mut()?.edit();
        let (header, sealed) = pair.ratchet.seal(cx.rng, plaintext);
        let body = Body::Ratcheted { header, sealed: sealed.into(), confirmation: pair.confirmation.clone() };
        Some(PairPacket { from: self.charter.me, body })
    }

    pub(super) fn open_pair_packet(&mut self, cx: &mut Context, arrival: Arrival, plaintext: &[u8]) -> Option<Cargo> {
        let PairPacket { from, body } = codec::decode(plaintext)?;
        match body {
            Body::Ratcheted { header, .. } if from == self.charter.me => self.check_own(cx, arrival, &header),
            _ if from == self.charter.me => None,
            Body::Call(frame) => self.handle_call(cx, arrival.era, frame),
            Body::Answer(frame) => self.handle_answer(cx, arrival.era, &frame),
            Body::Ratcheted { header, sealed, confirmation } => {
                if let Some(frame) = confirmation {
                    self.handle_confirmation(cx, arrival.era, &frame);
                }
                return self.open_ratcheted(cx, arrival, &header, &sealed);
            }
        };
        None
    }

    /// An envelope of ours that this state cannot have sealed shows that the state is an old copy.
    fn check_own(&mut self, cx: &mut Context, arrival: Arrival, header: &Header) -> Option<()> {
        let pair = self.pair.as_mut()?;
        let ours = match header.session == pair.ratchet.session {
            true => pair.ratchet.sealed(header),
            false => pair.retired.contains(&header.session),
        };
        if !ours {
            pair.edit().call(cx, header.session);
        }
        // After the first, the copy's envelopes are of a retired session.
        pair.calling.is_some().then(|| self.hear_copy(arrival.timestamp))
    }

    fn open_ratcheted(&mut self, cx: &mut Context, arrival: Arrival, header: &Header, sealed: &[u8]) -> Option<Cargo> {
        let pair = self.pair.as_mut()?.edit();
        let current = header.session == pair.ratchet.session;
        let opened = match &mut pair.previous {
            _ if current => pair.ratchet.open(cx.rng, header, sealed),
            Some(old) if old.session == header.session => old.open(cx.rng, header, sealed).or(Err(Unreadable::Stale)),
            _ if pair.retired.contains(&header.session) => Err(Unreadable::Stale),
            _ => Err(Unreadable::OutOfStep),
        };
        if opened.as_ref().err() == Some(&Unreadable::OutOfStep) {
            pair.era = pair.era.min(arrival.era);
            pair.call(cx, header.session);
            return None;
        }
        if !(current && opened.is_ok()) {
            // If the sender is an old copy of its home, it learns so from failing to open our answer.
            self.pulse.stale_era = Some(arrival.era);
            self.speak_soon(cx);
        }
        let opened = opened.ok()?;
        let (cargo, renewal): (Cargo, Option<Era>) = codec::decode(&opened.plaintext)?;

        let pair = self.pair.as_mut()?.edit();
        // The envelopes that this one passed over came after the newest before it.
        let unsought = if pair.ratchet.has_skipped() { pair.newest.min(arrival.timestamp) } else { arrival.timestamp };
        if current && opened.newest {
            (pair.confirmation, pair.newest) = (None, arrival.timestamp);
            // When both ends renew at once, the lesser era is never used.
            let offered = renewal.as_ref().map(|era| era.id).filter(|&id| id >= self.charter.newest_era());
            pair.era = offered.unwrap_or(arrival.era);
        }
        if let Some(era) = renewal.filter(|era| era.id > self.charter.newest_era()) {
            self.refetch_from(era.began);
            self.charter.edit().add_era(era, u32::MAX);
            self.rekeyed = true;
            self.speak_soon(cx);
        }
        if arrival.asked_for && self.topics_follow_ratchet(arrival.light) {
            self.refetch_from(unsought);
        }
        Some(cargo)
    }

    fn handshake(&self, side: Side, seed: &Secret) -> Option<Handshake> {
        let (_, other) = self.charter.others().next()?;
        let pattern = Pattern::K1K1 { remote: other.identity.exchange };
        Handshake::new(&pattern, side, &self.identity.exchange, &self.id.0, seed).ok()
    }

    /// Our handshake after its first frame, and that frame.
    fn as_caller(&self, seed: &Secret) -> Option<(Handshake, ByteBuf)> {
        let mut handshake = self.handshake(Side::Initiator, seed)?;
        let frame = handshake.write(&[]).ok()?;
        Some((handshake, frame.into()))
    }

    /// The other end's handshake after its second frame, and that frame.
    fn as_callee(&self, seed: &Secret, call: &[u8]) -> Option<(Handshake, ByteBuf)> {
        let mut handshake = self.handshake(Side::Responder, seed)?;
        handshake.read(call).ok()?;
        let frame = handshake.write(&[]).ok()?;
        Some((handshake, frame.into()))
    }

    fn handle_call(&mut self, cx: &mut Context, era: EraId, call: ByteBuf) -> Option<()> {
        let pair = self.pair.as_mut()?.edit();
        // When both ends call at once, the owner's call is the one that counts.
        if self.charter.me == OWNER && pair.calling.is_some() {
            pair.era = era;
            pair.call_at = pair.call_at.min(cx.after(SECOND));
            return None;
        }
        let repeated = pair.answering.clone().filter(|(_, first)| *first == call);
        let seed = repeated.map_or_else(|| Secret::random(cx.rng), |(seed, _)| seed);
        let (_, answer) = self.as_callee(&seed, &call)?;
        let pair = self.pair.as_mut()?.edit();
        pair.answering = Some((seed, call));
        pair.answer = Some((era, answer));
        Some(())
    }

    fn handle_answer(&mut self, cx: &mut Context, era: EraId, answer: &[u8]) -> Option<()> {
        let (mut handshake, _) = self.as_caller(self.pair.as_ref()?.calling.as_ref()?)?;
        handshake.read(answer).ok()?;
        let confirmation = handshake.write(&[]).ok()?;
        self.start_session(cx, handshake, Side::Initiator, era)?.confirmation = Some(confirmation.into());
        Some(())
    }

    fn handle_confirmation(&mut self, cx: &mut Context, era: EraId, confirmation: &[u8]) -> Option<()> {
        let (seed, call) = self.pair.as_ref()?.answering.as_ref()?;
        let (mut handshake, _) = self.as_callee(seed, call)?;
        handshake.read(confirmation).ok()?;
        self.start_session(cx, handshake, Side::Responder, era).map(drop)
    }

    fn start_session(&mut self, cx: &mut Context, handshake: Handshake, side: Side, era: EraId) -> Option<&mut Pair> {
        let session = handshake.finish().ok()?;
        self.speak_soon(cx);
        self.pulse.expect_answer(cx, 2);
        let pair = self.pair.as_mut()?.edit();
        pair.start_over(cx, &session.secret, side, era);
        Some(pair)
    }

    /// The other end has yet to be heard in a session that we began.
    pub(super) fn awaits_confirmation(&self) -> bool {
        self.pair.as_ref().is_some_and(|pair| pair.confirmation.is_some())
    }

    /// Once nothing is missing, the keys kept for lost envelopes could only serve a thief.
    pub(super) fn forget_spare_keys(&mut self) {
        let Some(pair) = self.pair.as_mut().filter(|pair| pair.ratchet.has_skipped() || pair.previous.is_some()) else {
            return;
        };
        if pair.confirmation.is_none() && self.logs.values().all(|log| log.is_whole()) {
            let pair = pair.edit();
            pair.ratchet.forget_skipped();
            pair.previous = None;
        }
    }
}
