//! What a home keeps for one channel.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Conversation;
use super::outbox::Outbox;
use super::settings::{Agreed, Expectation};
use crate::context::SECOND;
use crate::ids::{CONTROL, CONTROL_LOG, ChannelId, LogId, MemberId};
use crate::{Context, Schema, Timestamp};

pub(crate) const DEFAULT_GAP_WAIT: u64 = 30 * SECOND;

#[derive(Serialize, Deserialize)]
pub(super) struct Channel {
    pub(super) settings: Agreed,
    /// Settings that some member may still be using, oldest first.
    pub(super) earlier: Vec<Agreed>,
    pub(super) follow: bool,
    pub(super) gap_wait: u64,
    /// For one writer, or with `None` for all; and when each was set.
    pub(super) expectations: BTreeMap<Option<MemberId>, (Expectation, Timestamp)>,
    pub(super) silent: BTreeSet<MemberId>,
    pub(super) offline: bool,
    /// This home's own, beside the owner's.
    pub(super) schema: Option<Schema>,
    pub(super) outbox: Outbox,
}

impl Conversation {
    pub(super) fn open_channel(&mut self, cx: &mut Context, id: ChannelId, settings: Agreed) {
        let log = match id {
            CONTROL => CONTROL_LOG,
            channel => LogId { channel, writer: self.charter.me, branch: cx.random() },
        };
        let channel = Channel {
            settings,
            earlier: Vec::new(),
            follow: true,
            gap_wait: DEFAULT_GAP_WAIT,
            expectations: BTreeMap::new(),
            silent: BTreeSet::new(),
            offline: false,
            schema: None,
            outbox: Outbox::new(log),
        };
        self.channels.insert(id, channel);
    }

    /// The logs that this home is writing now.
    pub(super) fn own_logs(&self) -> Vec<LogId> {
        let logs = self.channels.values().map(|channel| channel.outbox.log);
        logs.filter(|&log| self.writes(log) && self.logs.contains_key(&log)).collect()
    }

    pub(super) fn writes(&self, log: LogId) -> bool {
        log.writer == self.charter.me
            && self.channels.get(&log.channel).is_some_and(|channel| channel.outbox.log == log)
    }

    pub(super) fn follows(&self, channel: ChannelId) -> bool {
        self.channels.get(&channel).is_some_and(|channel| channel.follow)
    }
}
