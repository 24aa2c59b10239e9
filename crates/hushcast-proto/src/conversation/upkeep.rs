//! Letting go: of old blocks, old secrets and members long removed.

use super::Conversation;
use crate::carrier::Carrier;
use crate::context::{DAY, HOUR};
use crate::ids::{CONTROL, LogId};
use crate::ranges::Indices;
use crate::rows::Key;
use crate::storage::Stored;
use crate::window::day_of;
use crate::{Context, Event, limits};

/// Blocks are kept for repairs, and window secrets for catch-up, as long as a store keeps envelopes
/// by default.
const KEPT_FOR: u64 = 7 * DAY;
const OLD_KEYS_KEPT_FOR: u64 = 30 * DAY;

impl Conversation {
    pub(super) fn upkeep(&mut self, cx: &mut Context, carrier: &Carrier) -> Stored<()> {
        // The clock was ahead when this home came, and has been put right.
        if cx.now.wall < self.charter.since {
            self.charter.edit().since = cx.now.wall;
        }
        if carrier.is_settled() {
            self.forget_spare_keys();
        }
        // The steady clock stands still while the machine sleeps.
        let overdue = cx.now.since(self.upkept) > 2 * HOUR;
        let hourly = carrier.is_settled() && (overdue || self.alarm.is_due(self.upkeep_at, cx.now.steady));
        for id in self.logs.ids() {
            // A member that comes back after any time needs the whole control log.
            if id.channel != CONTROL && (hourly || self.logs.get(&id).is_some_and(|log| log.bytes > limits::LOG_BYTES))
            {
                self.prune(cx, id)?;
            }
        }
        if hourly {
            (self.upkeep_at, self.upkept) = (cx.after(HOUR), cx.now.wall);
            self.alarm.set(self.upkeep_at);
            self.erase_old_secrets(cx)?;
            self.channel_ids().into_iter().for_each(|channel| self.drop_unused_settings(channel));
        }
        Ok(())
    }

    /// Drops blocks that are old and acknowledged, and any blocks while the log is over its limit.
    /// The last block stays: the next one names it.
    fn prune(&mut self, cx: &mut Context, id: LogId) -> Stored<()> {
        let Some(log) = self.logs.get(&id) else { return Ok(()) };
        let own = self.writes(id);
        let debtors: Vec<_> = if own { self.debtors(id).collect() } else { Vec::new() };
        let acked = debtors.iter().map(|&member| self.acked(member, id.channel).index).min().unwrap_or(u64::MAX);
        // Going well under the limit makes for few events.
        let target = if log.bytes > limits::LOG_BYTES { limits::LOG_BYTES / 10 * 9 } else { u64::MAX };

        let (mut bytes, mut last) = (log.bytes, 0);
        let mut unacknowledged: Option<(u64, u64)> = None;
        for index in log.kept.runs().flatten().take_while(|&index| index < log.passed.index) {
            let Some(label) = self.label(cx, id, index)? else { break };
            if bytes <= target && (index > acked || cx.now.since(label.kept) < KEPT_FOR) {
                break;
            }
            if index > acked {
                let first = unacknowledged.map_or(label.header.seq_before() + 1, |(first, _)| first);
                unacknowledged = Some((first, label.header.mark.end.seq));
            }
            (bytes, last) = (bytes.saturating_sub(label.size.into()), index);
        }
        if last == 0 {
            return Ok(());
        }

        let log = self.logs.edit_or_default(id);
        log.bytes = bytes;
        log.kept.remove(0..last + 1);
        cx.storage.delete_items(&Key::Log(self.id, id).bytes(), last + 1)?;
        if own {
            self.confirm(cx, id, &Indices::from(1..last + 1))?;
        }
        let Some((first, last_seq)) = unacknowledged else { return Ok(()) };
        let behind = debtors.into_iter().filter(|&member| self.acked(member, id.channel).index < last);
        let members = behind.map(|member| self.charter.member_name(member)).collect();
        self.report(cx, id.channel, &Event::Dropped { first, last: last_seq, members })
    }

    fn erase_old_secrets(&mut self, cx: &mut Context) -> Stored<()> {
        // Our own clock alone is not trusted with something that cannot be undone.
        let others = self.charter.others().filter_map(|(id, _)| self.contacts.get(&id));
        let Some(witnessed) = others.map(|contact| contact.heard.min(cx.now.wall)).max() else { return Ok(()) };
        let oldest_in_use = self.oldest_era_in_use();

        let first_day = day_of(witnessed - KEPT_FOR as i64);
        if self.charter.eras.iter().any(|era| era.window.first_day() < first_day) {
            for era in &mut self.charter.edit().eras {
                era.window = era.window.starting(first_day);
            }
            self.rekeyed = true;
        }

        let settled =
            |era: &&super::charter::Era| era.id.0 <= oldest_in_use && era.began < witnessed - OLD_KEYS_KEPT_FOR as i64;
        let Some(first_era) = self.charter.eras.iter().rfind(settled).map(|era| era.id.0) else { return Ok(()) };
        let first_era = first_era.min(self.charter.roster.epoch.era);
        if self.charter.keys.iter().any(|key| key.epoch.era < first_era) {
            let charter = self.charter.edit();
            charter.keys.retain(|key| key.epoch.era >= first_era);
            charter.recent_key = None;
            charter
                .roster
                .members
                .retain(|_, member| member.removed.as_ref().is_none_or(|removal| removal.era > first_era));
            for member in self.contacts.ids().into_iter().filter(|&id| self.charter.member(id).is_none()) {
                self.contacts.remove(member);
            }
            for log in self.logs.ids() {
                if self.charter.member(log.writer).is_none() {
                    self.forget_log(cx, log)?;
                }
            }
        }
        Ok(())
    }
}
