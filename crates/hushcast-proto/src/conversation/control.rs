//! The roster's changes: the owner writes them to the control log, and everyone, the owner included,
//! applies them in that order.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::charter::{EpochKey, Era, MOST_STEPS, Member, Removal};
use super::settings::Agreed;
use super::{Conversation, Kind, Role};
use crate::block::{Header, Position, Shape, Voucher};
use crate::error::{check_channel_name, check_member_name};
use crate::identity::PublicIdentity;
use crate::ids::{CONTROL, CONTROL_LOG, ChannelId, Epoch, LogId, MAIN, MemberId, OWNER};
use crate::secret::ExchangeKey;
use crate::storage::Stored;
use crate::{Change, Context, Error, Schema, Secret, Timestamp, TopicSettings, codec, limits};

/// The logs of a removed member that one decree can name.
const MOST_LOGS: usize = 256;

/// A removed member, and the last block that counts in each of its logs.
type Farewell = (MemberId, Vec<(LogId, Voucher)>);

#[derive(Serialize, Deserialize)]
pub(super) enum Decree {
    Admit {
        id: MemberId,
        name: String,
        identity: PublicIdentity,
        role: Role,
    },
    /// A new era's seed, wrapped for each member that stays.
    Rekey {
        removed: Option<Farewell>,
        ephemeral: ExchangeKey,
        wraps: Vec<(MemberId, ByteBuf)>,
    },
    AddChannel {
        name: String,
        settings: TopicSettings,
    },
    SetSchema {
        channel: ChannelId,
        schema: Option<Schema>,
    },
}

impl Conversation {
    /// A member is taken to know the roster as it stands when we first learn of the member.
    pub(super) fn meet(&mut self, cx: &Context, member: MemberId, control: u64) {
        let contact = self.contacts.edit_or_default(member);
        (contact.met, contact.heard) = (cx.now.wall, 0);
        contact.era = self.charter.newest_era().0;
        contact.acked.insert(CONTROL, Position { index: control, seq: control });
    }

    pub(crate) fn check_is_owner(&self) -> Result<(), Error> {
        if self.charter.me == OWNER {
            return Ok(());
        }
        Err(Error::NotOwner { channel: self.charter.name.clone(), owner: self.charter.member_name(OWNER) })
    }

    pub(super) fn check_may_decree(&self) -> Result<(), Error> {
        let name = || self.charter.name.clone();
        if self.charter.kind == Kind::Pair {
            return Err(Error::Pair(name()));
        }
        self.check_is_owner()?;
        self.check_not_split()?;
        if self.knows_roster() { Ok(()) } else { Err(Error::Behind(name())) }
    }

    /// Two copies of the owner's home have each changed the roster, and no key is sure to be shared.
    pub(super) fn check_not_split(&self) -> Result<(), Error> {
        let split = self.charter.me == OWNER && self.logs.get(&CONTROL_LOG).is_some_and(|log| log.fork.is_some());
        if split { Err(Error::Split(self.charter.name.clone())) } else { Ok(()) }
    }

    /// The epoch after the last decree that the owner is known to have signed. Writing under it reaches a
    /// joiner even while the decree itself has not reached us.
    pub(super) fn writing_epoch(&self) -> Epoch {
        let epoch = self.charter.roster.epoch;
        let signed = self.logs.get(&CONTROL_LOG).filter(|log| log.is_stalled()).map(|log| log.top.epoch);
        let step = signed
            .filter(|signed| signed.era == epoch.era && signed.step < MOST_STEPS)
            .map_or(0, |signed| signed.step + 1);
        Epoch { step: epoch.step.max(step), ..epoch }
    }

    /// The oldest era that some other member is known to be in.
    pub(super) fn oldest_era_in_use(&self) -> u32 {
        self.charter
            .others()
            .filter_map(|(id, _)| self.contacts.get(&id))
            .map(|contact| contact.era)
            .min()
            .unwrap_or(u32::MAX)
    }

    /// No member has shown that the control log goes further than we have it.
    pub(crate) fn knows_roster(&self) -> bool {
        self.logs.get(&CONTROL_LOG).is_none_or(|log| log.is_whole())
    }

    pub(crate) fn has_vacancy(&self) -> bool {
        match self.charter.kind {
            Kind::Group => self.charter.active().count() < limits::MEMBERS,
            _ => self.pair.is_none(),
        }
    }

    pub(super) fn make_room_for_step(&mut self, cx: &mut Context) -> Result<(), Error> {
        if self.charter.roster.epoch.step < MOST_STEPS { Ok(()) } else { self.rekey(cx, None) }
    }

    pub(super) fn find_member(&self, name: &str) -> Result<MemberId, Error> {
        let found = self.charter.active().find(|(_, member)| member.name == name);
        let unknown = || Error::UnknownMember { channel: self.charter.name.clone(), member: name.into() };
        found.map(|(id, _)| id).ok_or_else(unknown)
    }

    pub(crate) fn remove(&mut self, cx: &mut Context, name: &str) -> Result<MemberId, Error> {
        self.check_may_decree()?;
        match self.find_member(name)? {
            OWNER => Err(Error::Setting("the owner cannot be removed from its group".into())),
            member => self.rekey(cx, Some(member)).map(|()| member),
        }
    }

    /// Starts a new era, without `removed`.
    pub(super) fn rekey(&mut self, cx: &mut Context, removed: Option<MemberId>) -> Result<(), Error> {
        self.check_may_decree()?;
        let (seed, ephemeral) = (Secret::random(cx.rng), Secret::random(cx.rng));
        let staying = self.charter.active().filter(|(id, _)| Some(*id) != removed);
        let wraps = staying.map(|(id, member)| {
            let key = wrapping_key(&ephemeral, &member.identity.exchange);
            (id, key.seal(cx.rng, &[], seed.expose()).into())
        });
        let wraps = wraps.collect();
        let removed = removed.map(|member| {
            let logs = self.logs.iter().filter(|(id, _)| id.writer == member);
            (member, logs.filter_map(|(&id, log)| Some((id, log.top_voucher?))).take(MOST_LOGS).collect())
        });
        Ok(self.decree(cx, &Decree::Rekey { removed, ephemeral: ephemeral.exchange_key(), wraps })?)
    }

    pub(crate) fn add_channel(&mut self, cx: &mut Context, name: &str, change: &Change) -> Result<(), Error> {
        self.check_may_decree()?;
        let settings = change.topics(self.charter.kind, self.topic_settings(MAIN))?;
        self.check_schema_fits(CONTROL, change.schema.as_ref().and_then(Option::as_ref))?;
        check_channel_name(name)?;
        let group = self.charter.name.clone();
        if self.charter.find_channel(name).is_some() {
            return Err(Error::ChannelExists(format!("{group}/{name}")));
        }
        if self.channel_ids().len() >= limits::CHANNELS {
            return Err(Error::Full { channel: group, what: "channels".into(), limit: limits::CHANNELS });
        }
        self.make_room_for_step(cx)?;
        Ok(self.decree(cx, &Decree::AddChannel { name: name.into(), settings })?)
    }

    pub(super) fn decree(&mut self, cx: &mut Context, decree: &Decree) -> Stored<()> {
        let plaintext = codec::encode(&(cx.now.wall, decree));
        self.write(cx, CONTROL_LOG, self.charter.roster.epoch, (Shape::Whole { entries: 1 }, None), &plaintext)?;
        self.advance(cx, CONTROL_LOG, Position::default())
    }

    /// Applies the next block of the control log.
    pub(super) fn apply(&mut self, cx: &mut Context, header: &Header, plaintext: &[u8]) -> Stored<()> {
        let Some((time, decree)) = codec::decode::<(Timestamp, Decree)>(plaintext) else { return Ok(()) };
        if self.charter.me != OWNER {
            self.refetch_from(time);
        }
        self.repairs.restart_reminders(cx);
        let before = self.charter.roster.epoch;
        if !matches!(decree, Decree::Rekey { .. }) {
            self.charter.edit().roster.epoch.step = (before.step + 1).min(MOST_STEPS);
        }
        match decree {
            Decree::Admit { id, name, identity, role } => {
                let fits = self.has_vacancy() || self.charter.member(id).is_some();
                if fits && check_member_name(&name).is_ok() {
                    if self.charter.me != OWNER && self.charter.member(id).is_none() {
                        self.joins.push((time, before, self.charter.roster.epoch));
                    }
                    self.enrol(cx, id, name, identity, role, header.index());
                }
            }
            Decree::AddChannel { name, settings } => {
                let count = self.channel_ids().len();
                if count < limits::CHANNELS && check_channel_name(&name).is_ok() {
                    self.charter.edit().roster.channels.push(name);
                    self.open_channel(cx, MAIN + count as ChannelId, Agreed::first(settings));
                }
            }
            Decree::SetSchema { channel, schema } => {
                if self.channels.contains_key(&channel) && self.has_room_for_schema(channel, schema.as_ref()) {
                    self.share_schema(channel, schema);
                }
            }
            Decree::Rekey { removed, ephemeral, wraps } => {
                let ours = wraps.iter().find(|(member, _)| *member == self.charter.me);
                let seed = ours.and_then(|(_, wrap)| wrapping_key(&self.identity.exchange, &ephemeral).open(&[], wrap));
                let seed = seed.and_then(|seed| <[u8; 32]>::try_from(&seed[..]).ok()).map(Secret::from);
                self.enter_era(cx, time, seed, removed)?;
            }
        }
        Ok(())
    }

    pub(super) fn enrol(
        &mut self,
        cx: &Context,
        id: MemberId,
        name: String,
        identity: PublicIdentity,
        role: Role,
        control: u64,
    ) {
        let roster = &mut self.charter.edit().roster;
        let since = roster.members.get(&id).map_or(roster.epoch, |returning| returning.since);
        roster.members.insert(id, Member { name, identity, role, since, removed: None });
        roster.next_member = roster.next_member.max(id.saturating_add(1));
        self.meet(cx, id, control);
    }

    fn enter_era(
        &mut self,
        cx: &mut Context,
        time: Timestamp,
        seed: Option<Secret>,
        removed: Option<Farewell>,
    ) -> Stored<()> {
        let in_use = self.oldest_era_in_use();
        let charter = self.charter.edit();
        let era = charter.roster.epoch.era + 1;
        let (removed, last) = removed.unzip();
        let removed = if seed.is_some() { removed } else { Some(charter.me) };
        if let Some(member) = removed.and_then(|id| charter.roster.members.get_mut(&id)) {
            member.removed = Some(Removal {
                era,
                time,
                gaps: Vec::new(),
                last: last.iter().flatten().map(|(log, voucher)| (*log, voucher.mark.end.index)).collect(),
            });
        }
        let Some(seed) = seed else { return self.report_own_removal(cx, &last.unwrap_or_default()) };
        charter.roster.epoch = Epoch { era, step: 0 };
        charter.keys.push(EpochKey::first(era, &seed));
        charter.add_era(Era::new((era, 0), &seed, time), in_use);
        self.rekeyed = true;

        // So that whoever misses its last messages asks for them, or reports the gap.
        let mut ends = last.iter().flatten().filter(|(log, _)| log.channel != CONTROL);
        ends.try_for_each(|(log, voucher)| self.handle_voucher(cx, (era, 0), *log, voucher))
    }

    pub(super) fn refetch_from(&mut self, time: Timestamp) {
        self.refetch = Some(self.refetch.map_or(time, |earlier| earlier.min(time)));
    }
}

pub(super) fn wrapping_key(ours: &Secret, theirs: &ExchangeKey) -> Secret {
    ours.agree(theirs).derive("era/wrap", &[])
}
