//! Noticing a writer that has gone quiet, without blaming it for our own absence.

use std::collections::BTreeMap;

use super::channel::Channel;
use super::{Conversation, Expect, Expectation};
use crate::carrier::Carrier;
use crate::context::SECOND;
use crate::ids::{ChannelId, MemberId};
use crate::storage::Stored;
use crate::{Context, Event, Timestamp};

/// After our own absence, writers get this long at most to find us again.
const GRACE: u64 = 30 * SECOND;

impl Conversation {
    /// The writers that a channel expects to hear from, what of each, and since when.
    fn expected(&self, channel: &Channel) -> Vec<(MemberId, Expectation, Timestamp)> {
        if channel.expectations.is_empty() {
            return Vec::new();
        }
        let writers = self.charter.others().map(|(id, _)| id).filter(|&id| self.charter.may_write(id));
        let expected = writers.filter_map(|id| {
            let (expectation, set) = channel.expectations.get(&Some(id)).or(channel.expectations.get(&None))?;
            Some((id, *expectation, *set))
        });
        expected.collect()
    }

    /// The writers that are to send heads for our sake, and how often.
    pub(super) fn expected_heads(&self) -> Vec<(MemberId, u64)> {
        let expected = self.channels.values().flat_map(|channel| self.expected(channel));
        expected
            .filter(|(_, expected, _)| expected.sign == Expect::Heads)
            .map(|(id, expected, _)| (id, expected.millis()))
            .collect()
    }

    /// The same, as a head says it.
    pub(super) fn expectations_of_heads(&self) -> Vec<(Option<MemberId>, u64)> {
        let mut shortest = BTreeMap::new();
        for (&member, (expected, _)) in self.channels.values().flat_map(|channel| &channel.expectations) {
            if expected.sign == Expect::Heads {
                let every = shortest.entry(member).or_insert(u64::MAX);
                *every = expected.millis().min(*every);
            }
        }
        shortest.into_iter().collect()
    }

    pub(super) fn judge_silence(&mut self, cx: &mut Context, carrier: &Carrier) -> Stored<()> {
        for id in self.channel_ids() {
            self.judge_connection(cx, carrier, id)?;
            let Some(channel) = self.channels.get(&id).filter(|_| carrier.is_settled()) else { continue };
            for (member, expected, set) in self.expected(channel) {
                self.judge_writer(cx, carrier, id, member, expected, set)?;
            }
        }
        Ok(())
    }

    fn judge_connection(&mut self, cx: &mut Context, carrier: &Carrier, id: ChannelId) -> Stored<()> {
        let Some(channel) = self.channels.get(&id) else { return Ok(()) };
        let patience = channel.expectations.values().map(|(expected, _)| expected.millis()).min();
        let event = match (carrier.cut_off, patience) {
            (None, _) if channel.offline => Event::Online,
            (Some(since), Some(patience))
                if !channel.offline && self.alarm.is_due(since.steady + patience, cx.now.steady) =>
            {
                Event::Offline { since: since.wall }
            }
            _ => return Ok(()),
        };
        if let Some(channel) = self.channels.edit(id) {
            channel.offline = !channel.offline;
        }
        self.report(cx, id, &event)
    }

    fn judge_writer(
        &mut self,
        cx: &mut Context,
        carrier: &Carrier,
        id: ChannelId,
        member: MemberId,
        expected: Expectation,
        set: Timestamp,
    ) -> Stored<()> {
        let contact = self.contacts.get(&member);
        let sign = contact.map_or(0, |contact| match expected.sign {
            Expect::Heads => contact.heard,
            Expect::Messages => contact.wrote.get(&id).copied().unwrap_or(0),
        });
        let met = contact.map_or(0, |contact| contact.met);
        let from = self.charter.member_name(member);
        let every = carrier.budget.stretch(expected.millis());
        let was_silent = self.channels.get(&id).is_some_and(|channel| channel.silent.contains(&member));

        // A writer has a full interval from when it was first expected.
        let since = if was_silent { sign } else { sign.max(set).max(met) };
        let left = every.saturating_sub(cx.now.since(since));
        let due = (cx.now.steady + left).max(carrier.returned_at + GRACE.min(every));
        let event = match was_silent {
            true if left > 0 => {
                self.alarm.set(due);
                Event::Back { from }
            }
            false if self.alarm.is_due(due, cx.now.steady) => {
                Event::Silent { from, since: if sign > 0 { sign } else { since } }
            }
            _ => return Ok(()),
        };
        if let Some(channel) = self.channels.edit(id)
            && !channel.silent.remove(&member)
        {
            channel.silent.insert(member);
        }
        self.report(cx, id, &event)
    }
}
