//! The joiner's half of a join. It is stored from the start, and goes on in whichever process next
//! opens the home.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::Engine;
use super::offer::{AFTERLIFE, Door, Introduction, RequestId, Verdict, request_id, welcome_key};
use crate::budget::{Claimant, Class};
use crate::carrier::Alarm;
use crate::context::{Backoff, HOUR, SECOND};
use crate::conversation::{Conversation, Welcome};
use crate::error::check_member_name;
use crate::identity::Identity;
use crate::invite::Pass;
use crate::noise::{Handshake, HandshakeError, Side};
use crate::public::Public;
use crate::storage::Stored;
use crate::{Context, Error, Invite, InviteId, Refusal, Secret, Timestamp, codec};

/// How long answers to others can put off a request of ours.
const LONGEST_QUEUE: u64 = 30 * SECOND;

/// How to join.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JoinOptions {
    /// This home's name in the channel, unless the invite gives one.
    pub member: Option<String>,
    /// What this home calls the channel. By default, what the inviter does.
    pub name: Option<String>,
}

/// Where a join stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JoinState {
    /// The inviter has not answered yet.
    Waiting,
    /// The channel is usable, under this name.
    Joined(String),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Joining {
    pub(super) door: Door,
    pub(super) name: String,
    pub(super) since: Timestamp,
    expires: Timestamp,
    opening: ByteBuf,
    seed: Secret,
    /// Fixed for good: the same seed with another payload would reuse a nonce.
    member: String,
    #[serde(skip)]
    ask_at: u64,
    #[serde(skip)]
    asked_at: Option<u64>,
    #[serde(skip)]
    asks: Backoff,
    /// The name of our frame. Everyone who holds the invite hears the answers to all, and only ours is worth a handshake.
    #[serde(skip)]
    request: Option<RequestId>,
}

impl Joining {
    /// The handshake after our frame, and that frame.
    pub(super) fn replay(&self, identity: &Identity) -> Result<(Handshake, ByteBuf), HandshakeError> {
        let mut handshake = self.door.handshake(Side::Responder, &identity.exchange, &self.seed)?;
        handshake.read(&self.opening)?;
        let introduction = Introduction { name: self.member.clone(), signing: identity.public.signing };
        let frame = handshake.write(&codec::encode(&introduction))?;
        Ok((handshake, frame.into()))
    }
}

impl Engine {
    /// Begins a join, or spurs one that has begun. Ask [`join_state`](Self::join_state) for the result.
    pub fn join(&mut self, cx: &mut Context, invite: &Invite, options: &JoinOptions) -> Result<(), Error> {
        let pass = match &invite.pass {
            Pass::Handshake(pass) => pass,
            Pass::Feed(pass) => return self.join_feed(cx, (&invite.channel, pass), options),
        };
        let id = invite.id();
        self.refusals.remove(&id);
        if let Some(joining) = self.joinings.transient(id) {
            (joining.ask_at, joining.asks) = (0, Backoff::default());
            return Ok(());
        }
        let former = self.conversations.get(&pass.conversation).map(|conversation| &conversation.charter);
        match former {
            Some(charter) if !charter.is_removed() => return Ok(()),
            Some(charter) if charter.invite == Some(id) => return Err(Error::Removed(charter.name.clone())),
            _ if cx.now.wall >= pass.expires => return Err(Refusal::Expired.into()),
            _ => {}
        }
        let member = options.member.clone().unwrap_or_else(|| "member".into());
        check_member_name(&member)?;
        let former = former.map(|charter| charter.name.clone());
        let name = former.clone().or(options.name.clone()).unwrap_or_else(|| invite.channel.clone());

        // A new invite to the same channel takes over from one that was never answered.
        let same = |joining: &Joining| joining.door.conversation == pass.conversation;
        let earlier =
            self.joinings.iter().find(|(_, joining)| same(joining)).map(|(&id, joining)| (id, joining.name == name));
        if former.is_none() && earlier.is_none_or(|(_, same_name)| !same_name) {
            self.check_name_is_free(&name)?;
        }
        let joining = Joining {
            door: Door { conversation: pass.conversation, psk: pass.psk.clone(), buckets: pass.buckets },
            name,
            since: cx.now.wall,
            expires: pass.expires,
            opening: pass.opening.clone().into(),
            seed: Secret::random(cx.rng),
            member,
            ask_at: 0,
            asked_at: None,
            asks: Backoff::default(),
            request: None,
        };
        joining
            .replay(&self.identity)
            .map_err(|_| Error::Setting("the invite is damaged; ask for a new one".into()))?;
        if let Some((earlier, _)) = earlier {
            self.joinings.remove(earlier);
        }
        self.joinings.insert(id, joining);
        self.directory.invalidate();
        Ok(())
    }

    /// Where the join with this invite stands.
    pub fn join_state(&self, invite: &Invite) -> Result<JoinState, Error> {
        let Pass::Handshake(pass) = &invite.pass else {
            let feed = self.publics.feeds.iter().find(|feed| Some(feed.key()) == invite.feed());
            return Ok(feed.map_or(JoinState::Waiting, |feed| JoinState::Joined(feed.name().into())));
        };
        let charter = self.conversations.get(&pass.conversation).map(|conversation| &conversation.charter);
        match (charter.filter(|charter| !charter.is_removed()), self.refusals.get(&invite.id())) {
            (Some(charter), _) => Ok(JoinState::Joined(charter.name.clone())),
            (None, Some(&refusal)) => Err(refusal.into()),
            (None, None) => Ok(JoinState::Waiting),
        }
    }

    /// The names of the channels whose inviters have yet to answer.
    pub fn joining(&self) -> Vec<String> {
        self.joinings.values().map(|joining| joining.name.clone()).collect()
    }

    pub(super) fn send_requests(&mut self, cx: &mut Context, alarm: &mut Alarm) {
        for id in self.joinings.ids() {
            if self.joinings.get(&id).is_some_and(|joining| cx.now.wall < joining.since)
                && let Some(joining) = self.joinings.edit(id)
            {
                joining.since = cx.now.wall;
            }
            let Some(joining) = self.joinings.transient(id) else { continue };
            if cx.now.since(joining.expires) > AFTERLIFE {
                self.end_joining(id, Some(Refusal::Expired));
            } else if alarm.is_due(joining.ask_at, cx.now.steady)
                && self.carrier.budget.admit(Class::Ordinary, Claimant::Invite(id))
            {
                joining.ask_at = cx.after(joining.asks.next(SECOND, 2, HOUR));
                joining.asked_at = Some(cx.now.steady);
                alarm.set(joining.ask_at);
                if let Ok((_, frame)) = joining.replay(&self.identity) {
                    let envelope = joining.door.request_keys().seal(cx.rng, cx.now.wall, &frame);
                    self.carrier.publish(joining.door.topic(), cx.now.wall, envelope);
                }
            }
        }
    }

    fn end_joining(&mut self, id: InviteId, refusal: Option<Refusal>) -> Option<Joining> {
        self.refusals.extend(refusal.map(|refusal| (id, refusal)));
        self.directory.invalidate();
        self.joinings.remove(id)
    }

    pub(super) fn handle_answer(&mut self, cx: &mut Context, id: InviteId, plaintext: &[u8]) -> Stored<()> {
        let answer = codec::decode::<(RequestId, Verdict)>(plaintext);
        let (Some((request, verdict)), Some(joining)) = (answer, self.joinings.transient(id)) else { return Ok(()) };
        if joining.request.is_some_and(|ours| ours != request) {
            // The inviter is working through a queue, which asking again would only lengthen.
            let queued_until = joining.asked_at.map_or(0, |at| cx.after(2 * SECOND).min(at + LONGEST_QUEUE));
            joining.ask_at = joining.ask_at.max(queued_until);
            return Ok(());
        }
        let Ok((mut handshake, frame)) = joining.replay(&self.identity) else { return Ok(()) };
        joining.request = Some(request_id(&frame));
        let (last, sealed) = match verdict {
            _ if joining.request != Some(request) => return Ok(()),
            Verdict::Welcome { frame, sealed } => (frame, sealed),
            Verdict::Refused(refusal) => {
                self.end_joining(id, Some(refusal));
                return Ok(());
            }
        };
        let Some(session) = handshake.read(&last).ok().and_then(|_| handshake.finish().ok()) else { return Ok(()) };
        let welcome =
            welcome_key(&session.secret).open(&[], &sealed).and_then(|bytes| codec::decode::<Welcome>(&bytes));
        let Some(welcome) = welcome.filter(|welcome| welcome.is_sound(&self.identity.public, &session.remote)) else {
            return Ok(());
        };
        let Some(Joining { door, name, since, .. }) = self.end_joining(id, None) else { return Ok(()) };

        if let Some(former) = self.conversations.remove(&door.conversation) {
            former.erase(cx.storage)?;
        }
        let conversation = Conversation::begin(cx, door.conversation, self.identity.clone(), name, since, welcome);
        self.add(conversation.joined(cx, id, &session.secret));
        Ok(())
    }
}
