//! An RLN quota as a budget: who may send next, and under which message id.
//!
//! Whatever wants to send asks to be [admitted](Budget::admit), which at first only notes its claim.
//! The engine then grants the best claim that the budget can afford and polls again, so that urgency
//! decides and not the order of polling. Whoever is refused keeps its messages, which go together later.

mod ledger;

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

pub(crate) use self::ledger::Ledger;
use self::ledger::Spent;
use crate::context::SECOND;
use crate::ids::{ChannelId, ConversationId};
use crate::rows::Row;
use crate::{InviteId, Timestamp};

/// Relays take a timestamp this far from their clocks, so a copy may have used ids this far ahead.
const RELAY_TOLERANCE: Timestamp = 21 * SECOND as i64;
const SHORTEST_WAIT: u64 = 20;
const MOST_REMEMBERED: usize = 4096;
/// Heads and repairs are sure of one id in so many, or a steady stream would never be mended.
const UPKEEP_EVERY: u8 = 4;

/// What the network lets this home send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    /// The length of an epoch.
    pub epoch_seconds: NonZeroU32,
    /// Envelopes in each. Zero while no proof can be made, which keeps everything in the outbox.
    pub limit: u16,
}

/// What is left of a [`Quota`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuotaStatus {
    /// Envelopes in an epoch.
    pub limit: u16,
    /// How many of them are unused in this one.
    pub left: u16,
    /// When it is whole again.
    pub renews: Timestamp,
    /// This epoch is passed over, since its ids may have been used elsewhere.
    pub skipping: bool,
    /// Messages are waiting for their turn in it.
    pub holding_back: bool,
}

/// What an envelope is for, most urgent first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    /// Rosters and handshakes, without which later messages cannot be read.
    Keys,
    Critical,
    #[default]
    Ordinary,
    /// Heads and repairs.
    Upkeep,
}

/// Claimants of one class take turns.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Claimant {
    Channel(ConversationId, ChannelId),
    Plain(u64),
    Invite(InviteId),
    Handshake(ConversationId),
    Repairs(ConversationId),
    Heads(ConversationId),
}

pub(crate) type Claim = (Class, Claimant);

pub(crate) struct Budget {
    pub(crate) quota: Option<Quota>,
    pub(crate) ledger: Row<Ledger>,
    /// Those refused in the last round of polling.
    claims: Vec<Claim>,
    granted: Option<Claim>,
    /// What the envelopes being sealed are charged as.
    class: Class,
    /// The turn at which each was last granted.
    served: BTreeMap<Claimant, usize>,
    turn: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            quota: None,
            ledger: Row::loaded(Ledger::default()),
            claims: Vec::new(),
            granted: None,
            class: Class::default(),
            served: BTreeMap::new(),
            turn: 0,
        }
    }
}

impl Quota {
    fn length(self) -> u64 {
        u64::from(self.epoch_seconds.get()) * SECOND
    }

    /// The number of the epoch, and the milliseconds of it that have passed.
    fn place(self, time: Timestamp) -> (u64, u64) {
        let time = time.max(0) as u64;
        (time / self.length(), time % self.length())
    }

    /// Half is there at the start and the rest comes evenly, so that a burst cannot silence the epoch.
    fn steps(self) -> u64 {
        self.limit.div_ceil(2).into()
    }

    /// Whether one more envelope of a class keeps to the pace. Only urgent ones get the last tenth early,
    /// and the last id at all.
    fn affords(self, class: Class, spent: Spent, elapsed: u64) -> bool {
        let limit = u64::from(self.limit);
        let released = (limit / 2 + self.steps() * elapsed / self.length()).max(1);
        let (all, upkeep) = (u64::from(spent.all), u64::from(spent.upkeep));
        self.allows(class, spent)
            && match class {
                Class::Keys | Class::Critical => all < released + limit.div_ceil(10),
                Class::Ordinary => all < released,
                Class::Upkeep => all < released && upkeep < released.div_ceil(2),
            }
    }

    fn allows(self, class: Class, spent: Spent) -> bool {
        spent.all < self.limit && (class != Class::Upkeep || spent.upkeep < (self.limit / 2).max(1))
    }
}

impl Budget {
    /// The first epoch that no copy can have used.
    fn first_trusted(&self, quota: Quota) -> u64 {
        self.ledger.doubted_until.map_or(0, |until| quota.place(until).0 + 1)
    }

    /// `None` if no id of the epoch is safe to use.
    fn spent(&self, quota: Quota, epoch: u64) -> Option<Spent> {
        self.ledger.spent(epoch).filter(|_| epoch >= self.first_trusted(quota))
    }

    /// A wait for other homes, made long enough for a head and its answer if their quotas are like ours
    /// and in full use. Not waiting at all stays so.
    pub(crate) fn stretch(&self, wait: u64) -> u64 {
        let quota = self.quota.filter(|quota| quota.limit > 0 && wait > 0);
        quota.map_or(wait, |quota| wait.max(2 * u64::from(UPKEEP_EVERY) * quota.length() / quota.steps()))
    }

    /// Whether to send one envelope now. If not, ask again in every poll.
    pub(crate) fn admit(&mut self, class: Class, claimant: Claimant) -> bool {
        let admitted = self.quota.is_none() || self.granted == Some((class, claimant));
        if admitted {
            self.class = class;
        } else {
            self.claims.push((class, claimant));
        }
        admitted
    }

    /// The id for an envelope that was admitted. What goes to several topics at once may run ahead of
    /// the pace, but never past the quota.
    pub(crate) fn spend(&mut self, time: Timestamp) -> Option<u16> {
        self.granted = None;
        let (quota, class) = (self.quota?, self.class);
        let (epoch, _) = quota.place(time);
        let allowed = quota.allows(class, self.spent(quota, epoch)?);
        allowed.then(|| self.ledger.edit().take(epoch, class == Class::Upkeep))
    }

    /// The id for a message that does not come from an outbox.
    pub(crate) fn lend(&mut self, now: Timestamp, timestamp: Timestamp, paced: bool) -> Option<u16> {
        let quota = self.quota?;
        let (epoch, elapsed) = quota.place(timestamp.min(now));
        // Any other epoch would close the present one.
        let fits = epoch == quota.place(timestamp).0 && (epoch == quota.place(now).0 || self.ledger.is_current(epoch));
        let spent = self.spent(quota, epoch).filter(|_| fits)?;
        let class = Class::Ordinary;
        let allowed = if paced { quota.affords(class, spent, elapsed) } else { quota.allows(class, spent) };
        allowed.then(|| self.ledger.edit().take(epoch, false))
    }

    /// Begins a round of polling, in which one claim may be met.
    pub(crate) fn open_round(&mut self, granted: Option<Claim>) {
        self.claims.clear();
        self.granted = granted;
        if let Some((_, claimant)) = granted {
            self.turn += 1;
            self.served.insert(claimant, self.turn);
            if self.served.len() > MOST_REMEMBERED {
                self.served.retain(|_, turn| *turn + MOST_REMEMBERED / 2 > self.turn);
            }
        }
    }

    /// The claim to grant next, if any can be afforded.
    pub(crate) fn best_claim(&self, now: Timestamp) -> Option<Claim> {
        let quota = self.quota?;
        let (epoch, elapsed) = quota.place(now);
        let spent = self.spent(quota, epoch)?;
        // The smallest quotas give their share only over several epochs.
        let overdue = u32::from(spent.upkeep) * u32::from(UPKEEP_EVERY) < u32::from(spent.all)
            || spent.all == 0 && self.ledger.since_upkeep >= UPKEEP_EVERY - 1;
        let rank = |&(class, claimant): &Claim| {
            let yields = class == Class::Ordinary && overdue || class == Class::Upkeep && !overdue;
            (class.min(Class::Ordinary), yields, self.served.get(&claimant), claimant)
        };
        self.claims.iter().copied().filter(|&(class, _)| quota.affords(class, spent, elapsed)).min_by_key(rank)
    }

    pub(crate) fn has_claims(&self) -> bool {
        !self.claims.is_empty()
    }

    /// Milliseconds until more can be afforded, if anything waits for that.
    pub(crate) fn wait(&self, now: Timestamp) -> Option<u64> {
        let quota = self.quota.filter(|quota| quota.limit > 0 && self.has_claims())?;
        let (elapsed, length, steps) = (quota.place(now).1, quota.length(), quota.steps());
        Some((((elapsed * steps / length + 1) * length).div_ceil(steps) - elapsed).max(SHORTEST_WAIT))
    }

    /// Nothing is spent until [`settle_doubt`](Self::settle_doubt) has been told a time to rely on.
    pub(crate) fn doubt(&mut self) {
        self.ledger.edit().doubtful = true;
    }

    /// A copy of this home was sending at `time`, so that epoch's ids are the copy's. One that is `running`
    /// has the next as well, or the two would begin it together.
    pub(crate) fn yield_to_copy(&mut self, now: Timestamp, time: Timestamp, running: bool) {
        let lead = self.quota.filter(|_| running).map_or(0, Quota::length);
        let until = Some(time.min(now.saturating_add(RELAY_TOLERANCE)).saturating_add_unsigned(lead));
        if until > self.ledger.doubted_until {
            self.ledger.edit().doubted_until = until;
        }
    }

    pub(crate) fn settle_doubt(&mut self, now: Timestamp) {
        if self.quota.is_some() && self.ledger.doubtful {
            self.ledger.edit().settle_doubt(now.saturating_add(RELAY_TOLERANCE));
        }
    }

    pub(crate) fn status(&self, now: Timestamp) -> Option<QuotaStatus> {
        let quota = self.quota?;
        let (epoch, _) = quota.place(now);
        let spent = self.spent(quota, epoch);
        let next = self.ledger.next_open(epoch.max(self.first_trusted(quota).saturating_sub(1)));
        Some(QuotaStatus {
            limit: quota.limit,
            left: spent.map_or(0, |spent| quota.limit.saturating_sub(spent.all)),
            renews: next.saturating_mul(quota.length()).try_into().unwrap_or(Timestamp::MAX),
            skipping: spent.is_none(),
            holding_back: self.best_claim(now).is_none() && self.claims.iter().any(|&(class, _)| class < Class::Upkeep),
        })
    }
}
