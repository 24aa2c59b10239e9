//! The inviter's half of a join.
//!
//! The handshake is XXpsk0. Its first frame is in the invite, the second is the joiner's request and
//! the third our answer, so one round trip is enough and the two ends need never be online at once.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::Engine;
use crate::budget::{Claimant, Class};
use crate::context::DAY;
use crate::envelope::EnvelopeKeys;
use crate::error::check_member_name;
use crate::identity::PublicIdentity;
use crate::ids::{ConversationId, MAIN, MemberId};
use crate::invite::{HandshakePass, LONGEST_ADDRESS, MOST_ADDRESSES, Pass};
use crate::noise::{Handshake, HandshakeError, Pattern, Side};
use crate::secret::prefix;
use crate::storage::Stored;
use crate::topic::CROWD_BUCKETS;
use crate::{
    Context, Error, Invite, InviteId, Kind, Refusal, Rendezvous, Role, Secret, Timestamp, Topic, codec, limits,
};

/// After its end, an invite goes on explaining itself to latecomers for this long.
pub(super) const AFTERLIFE: u64 = 7 * DAY;
const LONGEST_REQUEST: usize = 512;
/// For each joiner that has yet to be heard from, the milliseconds between repeats of an answer. Every joiner hears every
/// answer, so a crowd that asks again while its answers are queued would otherwise keep itself waiting.
const REPEAT_SPACING: u64 = 100;

/// What an invite allows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InviteOptions {
    /// The joiner's name. Without one, the joiner picks it.
    pub member: Option<String>,
    /// Member or reader. By default a member, and in a feed a reader: its members get its secret key.
    pub role: Option<Role>,
    /// How many homes may join with it. Nobody answers a feed's code, so this and `lifetime` do not bind it.
    pub uses: u32,
    /// How long it works.
    pub lifetime: Duration,
}

impl Default for InviteOptions {
    fn default() -> Self {
        Self { member: None, role: None, uses: 1, lifetime: Duration::from_millis(7 * DAY) }
    }
}

/// An invite that can still be used.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InviteStatus {
    /// Its public name.
    pub id: InviteId,
    /// The channel that it leads to.
    pub channel: String,
    /// The name that it gives.
    pub member: Option<String>,
    /// The role that it gives.
    pub role: Role,
    /// How many more homes it admits.
    pub uses_left: u32,
    /// When it stops working.
    pub expires: Timestamp,
}

/// Where the two ends of an invite meet. Their frames travel inside ordinary envelopes, so that a
/// repeated one does not show as such.
#[derive(Serialize, Deserialize)]
pub(super) struct Door {
    pub(super) conversation: ConversationId,
    pub(super) psk: Secret,
    pub(super) buckets: NonZeroU32,
}

impl Door {
    pub(super) fn request_keys(&self) -> EnvelopeKeys {
        EnvelopeKeys::derive(&self.psk.derive("invite/request", &[]))
    }

    pub(super) fn answer_keys(&self) -> EnvelopeKeys {
        EnvelopeKeys::derive(&self.psk.derive("invite/answer", &[]))
    }

    pub(super) fn topic(&self) -> Topic {
        Topic::derive(&self.request_keys().topic, &[], self.buckets)
    }

    pub(super) fn interest(&self, light: bool, topics: &mut BTreeSet<Topic>) {
        if light || self.buckets.get() > CROWD_BUCKETS {
            topics.insert(self.topic());
        } else {
            topics.extend((0..self.buckets.get()).map(Topic::of_bucket));
        }
    }

    pub(super) fn handshake(&self, side: Side, local: &Secret, seed: &Secret) -> Result<Handshake, HandshakeError> {
        let pattern = Pattern::XXpsk0 { psk: self.psk.derive("invite/psk", &[]) };
        Handshake::new(&pattern, side, local, &self.conversation.0, seed)
    }
}

/// The payload of the joiner's frame.
#[derive(Serialize, Deserialize)]
pub(super) struct Introduction {
    pub(super) name: String,
    pub(super) signing: [u8; 32],
}

pub(super) type RequestId = [u8; 16];

pub(super) fn request_id(frame: &[u8]) -> RequestId {
    prefix(blake3::hash(frame).as_bytes())
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Verdict {
    /// The last frame, and the welcome under the handshake's secret: a roster may outgrow a Noise message.
    Welcome {
        frame: ByteBuf,
        sealed: ByteBuf,
    },
    Refused(Refusal),
}

pub(super) fn welcome_key(handshake: &Secret) -> Secret {
    handshake.derive("invite/welcome", &[])
}

#[derive(Serialize, Deserialize)]
pub(super) struct Offer {
    pub(super) door: Door,
    /// The seed of our ephemeral key, or why the invite is closed and the seed erased.
    pub(super) seed: Result<Secret, Refusal>,
    member: Option<String>,
    role: Role,
    uses_left: u32,
    expires: Timestamp,
    /// Requests wait here until catch-up is over, in case this home is an old copy.
    requests: BTreeMap<RequestId, (Timestamp, ByteBuf)>,
    /// Those admitted. The answer is kept, for repeating, until the joiner has been heard from.
    admitted: BTreeMap<RequestId, (MemberId, Option<Verdict>)>,
    /// The steady time before which each of those answers is not repeated.
    #[serde(skip)]
    under_way: BTreeMap<RequestId, u64>,
}

impl Offer {
    fn close(&mut self, reason: Refusal) {
        if self.seed.is_ok() {
            self.seed = Err(reason);
        }
    }
}

impl Engine {
    /// Makes an invite to a pair, a feed, or a group with all its channels.
    pub fn invite(
        &mut self,
        cx: &mut Context,
        name: &str,
        options: &InviteOptions,
        mut rendezvous: Rendezvous,
    ) -> Result<Invite, Error> {
        options.member.as_deref().map(check_member_name).transpose()?;
        if options.role == Some(Role::Owner) || options.uses == 0 {
            return Err(Error::Setting("an invite admits at least one home, as a member or a reader".into()));
        }
        rendezvous.addresses.retain(|address| address.len() <= LONGEST_ADDRESS);
        rendezvous.addresses.truncate(MOST_ADDRESSES);
        if let Some(invite) = self.invite_to_feed(name, options, &rendezvous) {
            return invite;
        }

        let local = self.identity.exchange.clone();
        let conversation = self.edit_whole(name)?;
        conversation.check_is_owner()?;
        let channel = conversation.charter.name.clone();
        match conversation.charter.kind {
            Kind::Pair if options.uses > 1 || !conversation.has_vacancy() => return Err(Error::Pair(channel)),
            _ if !conversation.has_vacancy() => {
                return Err(Error::Full { channel, what: "members".into(), limit: limits::MEMBERS });
            }
            _ => {}
        }

        let buckets = conversation.topic_settings(MAIN).buckets;
        let door = Door { conversation: conversation.id, psk: Secret::random(cx.rng), buckets };
        let seed = Secret::random(cx.rng);
        let opening = door.handshake(Side::Initiator, &local, &seed).and_then(|mut handshake| handshake.write(&[]));
        let opening = opening.map_err(|error| Error::Setting(error.to_string()))?;
        let expires = cx.now.wall.saturating_add(options.lifetime.as_millis().try_into().unwrap_or(i64::MAX));
        let pass = HandshakePass { conversation: door.conversation, psk: door.psk.clone(), opening, expires, buckets };
        let invite = Invite { channel, rendezvous, pass: Pass::Handshake(pass) };
        let offer = Offer {
            door,
            seed: Ok(seed),
            member: options.member.clone(),
            role: options.role.unwrap_or(Role::Member),
            uses_left: options.uses,
            expires,
            requests: BTreeMap::new(),
            admitted: BTreeMap::new(),
            under_way: BTreeMap::new(),
        };
        self.offers.insert(invite.id(), offer);
        self.directory.invalidate();
        Ok(invite)
    }

    /// The invites that can still be used.
    pub fn invites(&self, now: Timestamp) -> Vec<InviteStatus> {
        let open = self.offers.iter().filter(|(_, offer)| offer.seed.is_ok() && offer.expires > now);
        let statuses = open.filter_map(|(&id, offer)| {
            let channel = self.conversations.get(&offer.door.conversation)?.charter.name.clone();
            Some(InviteStatus {
                id,
                channel,
                member: offer.member.clone(),
                role: offer.role,
                uses_left: offer.uses_left,
                expires: offer.expires,
            })
        });
        statuses.collect()
    }

    /// Closes the invite with this id, as [`InviteId`] prints it. Those who have used it stay.
    pub fn revoke(&mut self, id: &str) -> Result<(), Error> {
        let found =
            self.offers.iter().find(|(key, offer)| offer.seed.is_ok() && key.to_string() == id).map(|(&key, _)| key);
        let offer = found.and_then(|key| self.offers.edit(key));
        offer.map(|offer| offer.close(Refusal::Revoked)).ok_or_else(|| Error::UnknownInvite(id.into()))
    }

    pub(super) fn revoke_invites_of(&mut self, conversation: ConversationId, member: MemberId) {
        let admitted = |offer: &Offer| {
            offer.door.conversation == conversation && offer.admitted.values().any(|(id, _)| *id == member)
        };
        for id in self.offers.ids() {
            if let Some(offer) = self.offers.edit(id).filter(|offer| admitted(offer)) {
                offer.close(Refusal::Revoked);
            }
        }
    }

    pub(super) fn handle_request(&mut self, id: InviteId, timestamp: Timestamp, plaintext: &[u8]) {
        let frame = codec::decode::<ByteBuf>(plaintext).filter(|frame| frame.len() <= LONGEST_REQUEST);
        if let (Some(frame), Some(offer)) = (frame, self.offers.edit(id))
            && offer.requests.len() < limits::MEMBERS
        {
            offer.requests.insert(request_id(&frame), (timestamp, frame));
        }
    }

    pub(super) fn answer_requests(&mut self, cx: &mut Context) -> Stored<()> {
        for id in self.offers.ids() {
            self.tidy_offer(cx, id);
            let Some(offer) = self.offers.get(&id).filter(|offer| !offer.requests.is_empty()) else { continue };
            if !self.conversations.get(&offer.door.conversation).is_some_and(|conversation| conversation.knows_roster())
            {
                continue;
            }
            let mut requests = Vec::from_iter(offer.requests.iter().map(|(&request, &(asked, _))| (asked, request)));
            requests.sort_unstable();
            for (asked, request) in requests {
                let repeat_at = self.offers.get(&id).and_then(|offer| offer.under_way.get(&request));
                let too_soon = repeat_at.is_some_and(|&at| cx.now.steady < at);
                if !too_soon && !self.carrier.budget.admit(Class::Ordinary, Claimant::Invite(id)) {
                    break;
                }
                let taken = self.offers.edit(id).and_then(|offer| offer.requests.remove(&request));
                let Some((_, frame)) = taken.filter(|_| !too_soon) else { continue };
                let verdict = self.judge(cx, id, request, asked, &frame)?;
                if let (Some(verdict), Some(offer)) = (verdict, self.offers.transient(id)) {
                    if offer.admitted.contains_key(&request) {
                        let awaited = offer.admitted.values().filter(|(_, answer)| answer.is_some()).count() as u64;
                        offer.under_way.insert(request, cx.now.steady + REPEAT_SPACING * awaited);
                    }
                    let envelope = offer.door.answer_keys().seal(cx.rng, cx.now.wall, &(request, verdict));
                    self.carrier.publish(offer.door.topic(), cx.now.wall, envelope);
                }
            }
        }
        Ok(())
    }

    fn tidy_offer(&mut self, cx: &Context, id: InviteId) {
        let Some(offer) = self.offers.get(&id) else { return };
        let conversation = self.conversations.get(&offer.door.conversation);
        let arrived = |(member, answer): &(MemberId, Option<Verdict>)| {
            answer.is_some() && conversation.is_none_or(|c| !c.has_yet_to_hear(*member))
        };
        let expired = offer.seed.is_ok() && cx.now.wall >= offer.expires;
        if cx.now.since(offer.expires) > AFTERLIFE {
            self.offers.remove(id);
            self.directory.invalidate();
        } else if (expired || offer.admitted.values().any(arrived))
            && let Some(offer) = self.offers.edit(id)
        {
            offer.admitted.values_mut().filter(|answer| arrived(answer)).for_each(|(_, answer)| *answer = None);
            if expired {
                offer.close(Refusal::Expired);
            }
        }
    }

    /// `None` where there is nothing to say.
    fn judge(
        &mut self,
        cx: &mut Context,
        id: InviteId,
        request: RequestId,
        asked: Timestamp,
        frame: &[u8],
    ) -> Stored<Option<Verdict>> {
        let Some(offer) = self.offers.edit(id) else { return Ok(None) };
        if let Some((_, answer)) = offer.admitted.get(&request) {
            return Ok(answer.clone());
        }
        let seed = match &offer.seed {
            Ok(seed) => seed,
            Err(reason) => return Ok(Some(Verdict::Refused(*reason))),
        };
        let shaken = (|| {
            let mut handshake = offer.door.handshake(Side::Initiator, &self.identity.exchange, seed).ok()?;
            handshake.write(&[]).ok()?;
            let introduction: Introduction = codec::decode(&handshake.read(frame).ok()?)?;
            check_member_name(&introduction.name).ok()?;
            Some((introduction, handshake.write(&[]).ok()?, handshake.finish().ok()?))
        })();
        let conversation = self.conversations.get_mut(&offer.door.conversation);
        let (Some((introduction, frame, session)), Some(conversation)) = (shaken, conversation) else {
            return Ok(None);
        };

        conversation.alarm.set(0);
        let name = offer.member.as_ref().unwrap_or(&introduction.name);
        let identity = PublicIdentity { signing: introduction.signing, exchange: session.remote };
        let welcome = match conversation.admit(cx, (name, identity, offer.role), &session.secret, asked) {
            Ok(welcome) => welcome,
            Err(Error::Storage(error)) => return Err(error),
            Err(Error::Refused(reason)) => return Ok(Some(Verdict::Refused(reason))),
            Err(_) => return Ok(None),
        };
        let sealed = welcome_key(&session.secret).seal(cx.rng, &[], &codec::encode_secret(&welcome));
        let verdict = Verdict::Welcome { frame: frame.into(), sealed: sealed.into() };
        offer.admitted.insert(request, (welcome.me, Some(verdict.clone())));
        offer.uses_left -= 1;
        if offer.uses_left == 0 {
            offer.close(Refusal::Used);
        }
        Ok(Some(verdict))
    }
}
