//! Noticing a feed that has gone quiet. A feed has no heads, so only messages count.

use serde::{Deserialize, Serialize};

use super::Feed;
use crate::carrier::Alarm;
use crate::storage::Stored;
use crate::{Context, Event, Now, Timestamp};

#[derive(Serialize, Deserialize)]
pub(super) struct Watch {
    pub(super) every: u64,
    since: Timestamp,
    pub(super) silent: bool,
    offline: bool,
    #[serde(skip)]
    adrift: Option<Now>,
}

impl Watch {
    pub(super) fn new(every: u64, since: Timestamp) -> Self {
        Self { every, since, silent: false, offline: false, adrift: None }
    }
}

impl Feed {
    pub(super) fn judge_silence(&mut self, cx: &mut Context, reachable: bool, alarm: &mut Alarm) -> Stored<()> {
        let source = self.sources.get(&self.state.key).filter(|source| reachable && source.current);
        let Some(watch) = &mut self.state.transient().watch else { return Ok(()) };
        let Some(source) = source else {
            let adrift = *watch.adrift.get_or_insert(cx.now);
            if !watch.offline && alarm.is_due(adrift.steady + watch.every, cx.now.steady) {
                watch.offline = true;
                return cx.storage.append(&self.state.edit().name, &Event::Offline { since: adrift.wall });
            }
            return Ok(());
        };
        watch.adrift = None;
        let mut events = Vec::from_iter(std::mem::take(&mut watch.offline).then_some(Event::Online));
        let wrote = source.logs.values().filter_map(|log| log.wrote).max();
        let left = watch.every.saturating_sub(cx.now.since(wrote.unwrap_or(0).max(watch.since)));
        let silent = alarm.is_due(cx.now.steady + left, cx.now.steady);
        if std::mem::replace(&mut watch.silent, silent) != silent {
            let since = wrote.unwrap_or(watch.since);
            let from = source.name().unwrap_or(&self.state.owner).into();
            events.push(if silent { Event::Silent { from, since } } else { Event::Back { from } });
        }
        events.iter().try_for_each(|event| cx.storage.append(&self.state.edit().name, event))
    }
}
