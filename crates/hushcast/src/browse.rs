//! Looking at a channel's inbox without being one of its consumers.

use hushcast_proto::{Firing, Timestamp};
use serde::{Deserialize, Serialize};

use crate::home::reply;
use crate::request::{Reply, Request};
use crate::{Delivery, Error, Home};

/// Where in an inbox to begin.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Start {
    /// With the oldest event that is kept.
    Oldest,
    /// With this many of the newest. With none, only what is still to come.
    Newest(u64),
    /// With the first that entered the inbox at this time or later.
    Time(Timestamp),
    /// After this position.
    After(u64),
    /// After the message whose id begins with these bytes, if it is among this many of the newest events.
    AfterMessage([u8; 6], u64),
    /// Where this consumer stopped. A new name becomes a consumer.
    Consumer(String),
}

/// A place in an inbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    /// The position of the event before it.
    pub after: u64,
    /// When that event entered the inbox, if it is still there.
    pub received: Option<Timestamp>,
}

impl Home {
    /// `None` if the inbox has no such message, or has not come to that position.
    pub async fn locate(&self, channel: &str, start: Start) -> Result<Option<Bookmark>, Error> {
        reply!(self.call(Request::Locate { channel: channel.into(), start }).await?, Located)
    }

    /// The next events after a position, up to about 1 MiB. With `wait`, at least one.
    pub async fn events(&self, channel: &str, after: u64, wait: bool) -> Result<Vec<Delivery>, Error> {
        let request = Request::Read { channel: channel.into(), consumer: String::new(), after: Some(after), wait };
        reply!(self.call(request).await?, Events)
    }

    /// The alerts that are firing, the gravest first and then the oldest.
    pub async fn alerts(&self, channel: &str) -> Result<Vec<Firing>, Error> {
        let mut alerts: Vec<Firing> = Vec::new();
        loop {
            let first = alerts.last().map(|last| format!("{}\0", fingerprint(last))).unwrap_or_default();
            match self.firing(channel, first, 1000).await? {
                page if page.is_empty() => break,
                page => alerts.extend(page),
            }
        }
        alerts.sort_by_key(|alert| (std::cmp::Reverse(alert.message.content.severity), alert.since));
        Ok(alerts)
    }

    /// The alert with this fingerprint, if it is firing.
    pub async fn alert(&self, channel: &str, wanted: &str) -> Result<Option<Firing>, Error> {
        Ok(self.firing(channel, wanted.into(), 1).await?.pop().filter(|alert| fingerprint(alert) == wanted))
    }

    async fn firing(&self, channel: &str, first: String, most: usize) -> Result<Vec<Firing>, Error> {
        reply!(self.call(Request::Firing { channel: channel.into(), first, most }).await?, Firing)
    }
}

fn fingerprint(firing: &Firing) -> &str {
    firing.message.content.alert.as_ref().map_or("", |alert| &alert.fingerprint)
}
