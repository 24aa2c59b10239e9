//! How much of a channel's topic is other people's traffic.

use std::collections::HashSet;
use std::time::Duration;

use hushcast_proto::{Timestamp, Topic};
use hushcast_waku::{Node, PeerId, StoreQuery};
use serde::{Deserialize, Serialize};

use crate::carrier::{NANOS, query};

const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
/// Pages counted in one store, newest first.
const MOST_PAGES: usize = 50;

/// A channel's topic, and who else is on it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Crowd {
    /// The Waku content topic of the channel's next message.
    pub topic: String,
    /// When that changes, if time decides it.
    pub changes: Option<Timestamp>,
    /// The count covers the time from here to now.
    pub since: Timestamp,
    /// The topic's envelopes that this home sent or opened, and those of others. `None` if no store
    /// could be read.
    pub envelopes: Option<(u64, u64)>,
}

pub(crate) struct Census {
    pub(crate) node: Node,
    pub(crate) stores: Vec<PeerId>,
    pub(crate) topic: Topic,
    /// Asked for in the same way, so that no store learns which topic is ours.
    pub(crate) cover: Vec<Topic>,
    /// The starts of the hashes of this home's envelopes.
    pub(crate) ours: HashSet<Vec<u8>>,
    pub(crate) changes: Option<Timestamp>,
    pub(crate) since: Timestamp,
}

impl Census {
    pub(crate) async fn run(self) -> Crowd {
        let counts = self.stores.iter().map(async |&store| {
            let mut counted = None;
            let own = store == self.node.peer_id();
            for topic in if own || self.cover.is_empty() { std::slice::from_ref(&self.topic) } else { &self.cover } {
                let count = self.count(store, topic).await?;
                counted = counted.or((*topic == self.topic).then_some(count));
            }
            counted
        });
        let envelopes =
            futures::future::join_all(counts).await.into_iter().flatten().max_by_key(|(ours, others)| ours + others);
        Crowd { topic: self.topic.content_topic(), changes: self.changes, since: self.since, envelopes }
    }

    async fn count(&self, store: PeerId, topic: &Topic) -> Option<(u64, u64)> {
        let mut next = StoreQuery {
            content_topics: vec![topic.content_topic()],
            start: Some(self.since.saturating_mul(NANOS)),
            limit: Some(StoreQuery::MAX_PAGE_SIZE),
            ..StoreQuery::default()
        };
        let (mut ours, mut all) = (0, 0);
        for _ in 0..MOST_PAGES {
            let page = query(&self.node, store, next.clone(), QUERY_TIMEOUT).await.ok()?;
            all += page.entries.len() as u64;
            ours += page.entries.iter().filter(|entry| self.ours.contains(crate::db::short_hash(&entry.hash))).count()
                as u64;
            next.cursor = page.cursor;
            if next.cursor.is_none() {
                break;
            }
        }
        Some((ours, all - ours))
    }
}
