//! Envelopes that are properly sealed and signed, whatever is in them. For fuzzing only, and not a stable interface.

use serde::{Serialize, Serializer};
use serde_bytes::{ByteBuf, Bytes};

use super::Engine;
use super::offer::{Door, Verdict, request_id, welcome_key};
use crate::invite::Pass;
use crate::noise::Side;
use crate::window::day_of;
use crate::{Context, Invite, Role, Secret, codec};

/// Bytes that are encoded already.
struct Verbatim<'a>(&'a [u8]);

impl Serialize for Verbatim<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeTuple;
        let mut tuple = serializer.serialize_tuple(self.0.len())?;
        self.0.iter().try_for_each(|byte| tuple.serialize_element(byte))?;
        tuple.end()
    }
}

/// The plaintext of the envelope that a script describes.
pub fn plaintext(liar: &mut Engine, cx: &mut Context, channel: &str, script: &[u8]) -> Option<Vec<u8>> {
    liar.edit(channel).ok()?.0.forge(cx, script).filter(|bytes| bytes.len() <= crate::envelope::CAPACITY)
}

/// That envelope, in the newest era or `eras_back` before it.
pub fn envelope(liar: &mut Engine, cx: &mut Context, channel: &str, eras_back: u8, script: &[u8]) -> Option<Vec<u8>> {
    let plaintext = plaintext(liar, cx, channel, script)?;
    let (conversation, _) = liar.edit(channel).ok()?;
    let era = conversation.charter.transient().eras.iter_mut().nth_back(eras_back.into())?;
    Some(era.window.keys(day_of(cx.now.wall)).seal(cx.rng, cx.now.wall, &Verbatim(&plaintext)))
}

/// A request to join. `bytes` are the payload of a valid frame if `framed`, and otherwise the frame.
pub fn request(cx: &mut Context, invite: &Invite, framed: bool, bytes: &[u8]) -> Option<Vec<u8>> {
    let Pass::Handshake(pass) = &invite.pass else { return None };
    let door = Door { conversation: pass.conversation, psk: pass.psk.clone(), buckets: pass.buckets };
    let frame = if framed {
        let mut handshake = door.handshake(Side::Responder, &Secret::from([1; 32]), &Secret::random(cx.rng)).ok()?;
        handshake.read(&pass.opening).ok()?;
        handshake.write(bytes).ok()?
    } else {
        bytes.into()
    };
    Some(door.request_keys().seal(cx.rng, cx.now.wall, &Bytes::new(&frame)))
}

/// The answer to a joiner's request. `bytes` are the welcome if `framed`, and otherwise the whole verdict.
pub fn answer(inviter: &Engine, joiner: &Engine, cx: &mut Context, framed: bool, bytes: &[u8]) -> Option<Vec<u8>> {
    let (id, joining) = joiner.joinings.first_key_value()?;
    let (_, request) = joining.replay(&joiner.identity).ok()?;
    let verdict = if framed {
        let seed = inviter.offers.get(id)?.seed.as_ref().ok()?;
        let mut handshake = joining.door.handshake(Side::Initiator, &inviter.identity.exchange, seed).ok()?;
        handshake.write(&[]).and_then(|_| handshake.read(&request)).ok()?;
        let frame = ByteBuf::from(handshake.write(&[]).ok()?);
        let sealed = welcome_key(&handshake.finish().ok()?.secret).seal(cx.rng, &[], bytes).into();
        codec::encode(&Verdict::Welcome { frame, sealed })
    } else {
        bytes.into()
    };
    Some(joining.door.answer_keys().seal(cx.rng, cx.now.wall, &(request_id(&request), Verbatim(&verdict))))
}

/// Admits the joiner, and returns its welcome in the clear.
pub fn welcome(inviter: &mut Engine, joiner: &Engine, cx: &mut Context, channel: &str) -> Option<Vec<u8>> {
    let (member, asked) = (("joiner", joiner.identity.public, Role::Member), cx.now.wall);
    let welcome = inviter.edit(channel).ok()?.0.admit(cx, member, &Secret::from([0; 32]), asked).ok()?;
    Some(codec::encode(&welcome))
}
