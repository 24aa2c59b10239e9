//! When to send a head, and what to put in it.

use std::collections::{BTreeMap, BTreeSet};

use super::{Ack, Check, Head, SignedHead, Tip, digest};
use crate::budget::{Claimant, Class};
use crate::carrier::Carrier;
use crate::context::{Backoff, HOUR, SECOND};
use crate::conversation::transmit::Cargo;
use crate::conversation::{Conversation, EraId};
use crate::ids::{CONTROL, LogId};
use crate::secret::prefix;
use crate::storage::Stored;
use crate::{Context, codec};

/// As many acknowledgements as leave a head in the smallest size class. They take turns.
const USUAL_ACKS: usize = 16;
pub(super) const MOST_ACKS: usize = 64;
const MOST_RANGES: usize = 2048;
/// How long a hole may be mere reordering, and how long a repair under way may pause.
const REORDERING: u64 = SECOND / 4;

/// The timers of one conversation's heads. Everyone hears every head, so all of them stretch with
/// the roster.
#[derive(Default)]
pub(in crate::conversation) struct Pulse {
    /// Something is to be said.
    soon: Option<u64>,
    /// An answer is overdue.
    probe_at: Option<u64>,
    probes: Backoff,
    /// The interval of the heartbeat, and when it is next due.
    beat: Option<(u64, u64)>,
    last: Option<u64>,
    /// The last log that had its turn to be acknowledged.
    turn: Option<LogId>,
    /// Logs that some member has named without proof. The next head says that we have none of them.
    doubted: BTreeSet<LogId>,
    /// The holes to ask for in a head that waits for the quota.
    asking: BTreeSet<LogId>,
    /// An older era to answer in as well.
    pub(in crate::conversation) stale_era: Option<EraId>,
}

fn spacing(members: usize) -> u64 {
    100 * members as u64
}

fn idle_interval(members: usize) -> u64 {
    HOUR.max(200 * SECOND * members as u64)
}

impl Pulse {
    pub(in crate::conversation) fn expect_answer(&mut self, cx: &mut Context, members: usize) {
        self.probes.reset();
        let due = cx.after(SECOND + spacing(members));
        self.probe_at = Some(self.probe_at.filter(|&at| at > cx.now.steady).map_or(due, |at| at.min(due)));
    }

    pub(super) fn doubt(&mut self, log: LogId) {
        if self.doubted.len() < USUAL_ACKS {
            self.doubted.insert(log);
        }
    }

    pub(in crate::conversation) fn is_quiet(&self) -> bool {
        self.soon.is_none()
    }
}

impl Conversation {
    /// Has a head sent as soon as the pace allows.
    pub(crate) fn speak_soon(&mut self, cx: &mut Context) {
        let members = self.charter.roster.members.len();
        let paced = self.pulse.last.map_or(0, |last| last + spacing(members));
        let due = cx.after(5 * members as u64).max(paced);
        self.pulse.soon = Some(self.pulse.soon.map_or(due, |soon| soon.min(due)));
    }

    /// Block `index` of a log has arrived.
    pub(in crate::conversation) fn acknowledge(&mut self, cx: &mut Context, id: LogId, index: u64) {
        if let Some(log) = self.logs.transient(id) {
            log.news = true;
            if index < log.tip() {
                log.asks.reset();
                log.ask_at = None;
            }
        }
        self.speak_soon(cx);
    }

    pub(in crate::conversation) fn send_head(&mut self, cx: &mut Context, carrier: &mut Carrier) -> Stored<()> {
        let members = self.charter.roster.members.len();
        if self.charter.others().next().is_none() {
            self.pulse.soon = None;
            return Ok(());
        }
        let steady = cx.now.steady;
        let asking = if carrier.is_settled() { self.due_asks(cx) } else { Vec::new() };
        let said = self.pulse.soon.is_some_and(|at| carrier.hurried || self.alarm.is_due(at, steady));
        let probing = self.probe_is_due(cx, members);
        let beating = self.beat_is_due(cx, members);
        if !(said || probing || beating || !asking.is_empty()) {
            return Ok(());
        }
        self.pulse.asking.extend(asking);
        if !self.may_send(carrier, Class::Upkeep, Claimant::Heads(self.id)) {
            self.pulse.soon = Some(steady);
            return Ok(());
        }

        let asking = Vec::from_iter(std::mem::take(&mut self.pulse.asking));
        let head = codec::encode(&self.head(cx, &asking)?);
        let signature = self.identity.sign(&digest(self.id, &head));
        let cargo = Cargo { head: Some(SignedHead { head: head.into(), signature }), ..Cargo::default() };
        let era = self.sending_era();
        for era in [Some(era), self.pulse.stale_era.take().filter(|&stale| stale != era)].into_iter().flatten() {
            self.publish(cx, carrier, era, None, &cargo, None);
        }
        self.contacts.edit_or_default(self.charter.me).heard = cx.now.wall;
        (self.pulse.soon, self.pulse.last, self.pulse.beat) = (None, Some(steady), None);
        self.beat_is_due(cx, members);
        // More had news than one head holds.
        if self.logs.iter().any(|(&id, log)| log.news && self.acknowledges(id)) {
            self.speak_soon(cx);
            self.alarm.set(self.pulse.soon.unwrap_or(steady));
        }
        Ok(())
    }

    /// The logs whose holes are to be asked for now.
    fn due_asks(&mut self, cx: &mut Context) -> Vec<LogId> {
        let members = self.charter.roster.members.len();
        let pace = REORDERING.max(spacing(members) / 4);
        let mut asking = Vec::new();
        for id in self.logs.ids() {
            let gap_wait =
                self.channels.get(&id.channel).filter(|channel| channel.follow).map(|channel| channel.gap_wait);
            let (Some(gap_wait), Some(log)) = (gap_wait, self.logs.transient(id)) else { continue };
            if log.is_whole() {
                log.ask_at = None;
                log.asks.reset();
            } else if self.alarm.is_due(*log.ask_at.get_or_insert_with(|| cx.after(pace)), cx.now.steady) {
                // A hole that is about to become a gap gets many tries; any other can wait.
                let longest = match log.is_stalled() && id.channel != CONTROL {
                    true => (gap_wait / 60).clamp(pace, pace.max(5 * SECOND)),
                    false => idle_interval(members),
                };
                let next = cx.after(log.asks.next(2 * pace, 2, longest));
                log.ask_at = Some(next);
                self.alarm.set(next);
                asking.push(id);
            }
        }
        asking
    }

    fn probe_is_due(&mut self, cx: &mut Context, members: usize) -> bool {
        if !self.awaits_answer() {
            self.pulse.probe_at = None;
            return false;
        }
        let first = SECOND + spacing(members);
        let due = *self.pulse.probe_at.get_or_insert_with(|| cx.after(first));
        if !self.alarm.is_due(due, cx.now.steady) {
            return false;
        }
        let next = cx.after(self.pulse.probes.next(2 * first, 3, idle_interval(members)));
        self.pulse.probe_at = Some(next);
        self.alarm.set(next);
        true
    }

    fn awaits_answer(&self) -> bool {
        let unheeded = |(member, every): (_, u64)| {
            self.contacts.get(&member).and_then(|contact| contact.meets).is_none_or(|meets| meets > every)
        };
        self.own_logs().into_iter().any(|log| self.debtors(log).next().is_some())
            || self.has_unheard_settings()
            || self.expected_heads().into_iter().any(unheeded)
            || self.is_renewing()
            || self.awaits_confirmation()
    }

    /// The shortest interval at which some member expects to hear from us.
    fn expected_interval(&self) -> Option<u64> {
        self.charter.others().filter_map(|(member, _)| self.contacts.get(&member)?.expects).min()
    }

    fn beat_is_due(&mut self, cx: &mut Context, members: usize) -> bool {
        // Three or four to an interval, so that two may be lost.
        let interval = self
            .expected_interval()
            .map_or(u64::MAX, |every| every / 4)
            .clamp(spacing(members), idle_interval(members));
        if self.pulse.beat.is_none_or(|(planned, _)| planned != interval) {
            let elapsed = cx.now.since(self.contacts.get(&self.charter.me).map_or(0, |own| own.heard));
            self.pulse.beat = Some((interval, cx.after(interval.saturating_sub(elapsed))));
        }
        self.pulse.beat.is_some_and(|(_, due)| self.alarm.is_due(due, cx.now.steady))
    }

    fn head(&mut self, cx: &mut Context, asking: &[LogId]) -> Stored<Head> {
        let mut tips = Vec::new();
        for log in self.own_logs() {
            let Some((state, voucher)) = self.logs.get(&log).and_then(|state| Some((state, state.top_voucher?))) else {
                continue;
            };
            tips.push(Tip {
                log,
                voucher,
                first_kept: state.kept.first_from(1).unwrap_or(1),
                awaited: self.debtors(log).collect(),
            });
        }
        let (chosen, complete) = self.choose_acks(asking);
        // Shared out, so that one writer's holes keep no other's from being asked for.
        let ranges = MOST_RANGES / chosen.len().max(4);
        let mut acks = Vec::new();
        for log in chosen {
            let Some(state) = self.logs.transient(log) else { continue };
            state.news = false;
            let mut missing = if asking.contains(&log) { state.missing() } else { Vec::new() };
            missing.extend(state.doubted.runs());
            missing.truncate(ranges);
            let vouch = std::mem::take(&mut state.vouch) || log.channel == CONTROL;
            let fork = state.fork.filter(|_| !state.superseded);
            let vouchers = state.top_voucher.filter(|_| vouch).into_iter().chain(fork.into_iter().flatten()).collect();
            let (through, top) = (state.held.through(), state.tip());
            acks.push(Ack { log, through, check: self.check(cx, log, through)?, top, vouchers, missing });
        }
        let doubted = std::mem::take(&mut self.pulse.doubted).into_iter().filter(|log| !self.logs.contains_key(log));
        acks.extend(doubted.map(|log| Ack {
            log,
            through: 0,
            check: None,
            top: 0,
            vouchers: Vec::new(),
            missing: Vec::new(),
        }));
        acks.truncate(MOST_ACKS);
        Ok(Head {
            from: self.charter.me,
            made: cx.now.wall,
            tips,
            acks,
            complete,
            settings: self.changed_settings(),
            unfollowed: self.channels.keys().copied().filter(|&channel| !self.follows(channel)).collect(),
            expects: self.expectations_of_heads(),
            meets: self.expected_interval(),
        })
    }

    /// The owner lists its own control log too: after a restore, it has to ask for it.
    fn acknowledges(&self, log: LogId) -> bool {
        log.channel == CONTROL || !self.writes(log) && self.follows(log.channel)
    }

    /// The logs with something to say, then the others in turn; and whether that is all of them.
    fn choose_acks(&mut self, asking: &[LogId]) -> (Vec<LogId>, bool) {
        let read = self.logs.iter().filter(|(id, _)| self.acknowledges(**id));
        let (urgent, rest): (Vec<_>, Vec<_>) =
            read.partition(|(id, log)| id.channel == CONTROL || log.news || asking.contains(id));
        let total = urgent.len() + rest.len();
        let mut chosen: Vec<LogId> = urgent.into_iter().map(|(&id, _)| id).collect();
        // Writers take turns, since one can have more branches than a head has room for.
        let mut turns = BTreeMap::new();
        chosen.sort_by_cached_key(|id| *turns.entry(id.writer).and_modify(|turn| *turn += 1).or_insert(0));
        chosen.truncate(MOST_ACKS);
        let mut rest: Vec<LogId> = rest.into_iter().map(|(&id, _)| id).collect();
        let had_turn = rest.partition_point(|&id| Some(id) <= self.pulse.turn);
        rest.rotate_left(had_turn);
        rest.truncate(USUAL_ACKS.saturating_sub(chosen.len()));
        self.pulse.turn = rest.last().copied().or(self.pulse.turn);
        chosen.extend(rest);
        let complete = chosen.len() == total;
        (chosen, complete)
    }

    pub(super) fn check(&self, cx: &mut Context, log: LogId, index: u64) -> Stored<Option<Check>> {
        Ok(self.label(cx, log, index)?.map(|label| prefix(&label.voucher().id())))
    }
}
