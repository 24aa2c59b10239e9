//! One pass over one store: list the hashes since the last pass, and download those that are new.

use std::collections::VecDeque;
use std::time::Duration;

use futures::future::try_join_all;
use hushcast_proto::{CLOCK_SKEW, Interest, Timestamp, Topic};
use hushcast_waku::{MessageHash, Node, PeerId, StorePage, StoreQuery, WakuMessage};
use tokio::sync::{mpsc, oneshot};

use super::{NANOS, News};

/// Long enough for a full page over a slow line.
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
/// Queries whose pages are merged by time. They cover every bucket of a node that fetches them all.
const MERGED_QUERIES: usize = 4;

/// What a pass asks of, or tells, the home's thread.
pub(crate) enum Step {
    /// What to fetch from a time on, and whether that reaches the present.
    Plan(Timestamp, oneshot::Sender<Option<(Interest, bool)>>),
    /// The timestamps of those of the envelopes that are known already.
    Sift(Vec<MessageHash>, oneshot::Sender<Vec<Option<Timestamp>>>),
    /// New envelopes, and the time before which the store now has nothing more.
    Found(Vec<(MessageHash, WakuMessage)>, Option<Timestamp>),
    Ended(Result<(), String>),
}

#[derive(Clone)]
pub(super) struct Pass {
    pub(super) node: Node,
    pub(super) store: PeerId,
    /// Tells this pass's steps from those of one that was called off.
    pub(super) number: u64,
    pub(super) news: mpsc::Sender<News>,
}

/// An envelope's timestamp, and the envelope unless it is known already.
type Listed = (Timestamp, Option<(MessageHash, WakuMessage)>);

struct Listing {
    /// `None` once the last page has been read.
    query: Option<StoreQuery>,
    ahead: VecDeque<Listed>,
}

impl Pass {
    pub(super) async fn run(self, from: Timestamp) {
        let result = self.read(from).await;
        let _stopping = self.tell(Step::Ended(result)).await;
    }

    async fn tell(&self, step: Step) -> Result<(), String> {
        self.news.send(News::Pass(self.store, self.number, step)).await.map_err(|_| "the home is closing".to_owned())
    }

    async fn ask<T>(&self, step: impl FnOnce(oneshot::Sender<T>) -> Step) -> Result<T, String> {
        let (answer, answered) = oneshot::channel();
        self.tell(step(answer)).await?;
        answered.await.map_err(|_| "the pass was called off".to_owned())
    }

    async fn read(&self, mut from: Timestamp) -> Result<(), String> {
        while let Some((interest, last)) = self.ask(|answer| Step::Plan(from, answer)).await? {
            let plain = interest.plain.iter().map(|topic| topic.content_topic.clone());
            let topics: Vec<String> = interest.topics.iter().map(Topic::content_topic).chain(plain).collect();
            let queries: Vec<_> = topics
                .chunks(StoreQuery::MAX_CONTENT_TOPICS)
                .map(|topics| StoreQuery {
                    content_topics: topics.to_vec(),
                    start: Some(interest.from.saturating_mul(NANOS)),
                    // Our clock may be slow, so the present has no end.
                    end: (!last).then(|| interest.until.saturating_mul(NANOS).saturating_add(NANOS - 1)),
                    ..StoreQuery::default()
                })
                .collect();
            let mut newest = None;
            for merged in queries.chunks(MERGED_QUERIES) {
                newest = newest.max(self.merge(merged, queries.len() <= MERGED_QUERIES).await?);
            }
            // Our clock may be fast, too. So progress is what the store has shown, less the disorder
            // that it allows; an empty span counts only up to its start.
            let through = newest.map(|newest: Timestamp| newest - CLOCK_SKEW).or((!last).then_some(interest.from));
            self.tell(Step::Found(Vec::new(), through)).await?;
            if last {
                break;
            }
            from = interest.until + 1;
        }
        Ok(())
    }

    /// Hands over the queries' envelopes in order of time, and returns the newest timestamp.
    /// If they are `everything` that is asked for in their span, progress is recorded on the way.
    async fn merge(&self, queries: &[StoreQuery], everything: bool) -> Result<Option<Timestamp>, String> {
        let mut listings: Vec<_> =
            queries.iter().map(|query| Listing { query: Some(query.clone()), ahead: VecDeque::new() }).collect();
        let mut newest = None;
        while !listings.is_empty() {
            let empty = listings.iter_mut().filter(|listing| listing.ahead.is_empty());
            try_join_all(empty.map(|listing| self.refill(listing))).await?;

            let mut envelopes = Vec::new();
            while listings.iter().all(|listing| listing.query.is_none() || !listing.ahead.is_empty()) {
                let heads = listings.iter_mut().filter(|listing| !listing.ahead.is_empty());
                let earliest = heads.min_by_key(|listing| listing.ahead[0].0);
                let Some((time, envelope)) = earliest.and_then(|listing| listing.ahead.pop_front()) else { break };
                if newest.is_none() {
                    let _stopping = self.news.send(News::Oldest(self.store, time)).await;
                }
                newest = newest.max(Some(time));
                envelopes.extend(envelope);
            }
            listings.retain(|listing| listing.query.is_some() || !listing.ahead.is_empty());
            self.tell(Step::Found(envelopes, newest.filter(|_| everything).map(|newest| newest - CLOCK_SKEW))).await?;
        }
        Ok(newest)
    }

    async fn refill(&self, listing: &mut Listing) -> Result<(), String> {
        let Some(query) = listing.query.take() else { return Ok(()) };
        let page = self.query(query.clone()).await?;
        if page.cursor.is_some() && (page.cursor == query.cursor || page.entries.is_empty()) {
            return Err("its pages do not move on".into());
        }
        listing.query = page.cursor.map(|cursor| StoreQuery { cursor: Some(cursor), ..query });
        let hashes: Vec<_> = page.entries.iter().take(StoreQuery::MAX_HASHES).map(|entry| entry.hash).collect();
        if hashes.is_empty() {
            return Ok(());
        }

        let known = self.ask(|answer| Step::Sift(hashes.clone(), answer)).await?;
        let mut listed: Vec<Listed> = known.iter().flatten().map(|&time| (time, None)).collect();
        let mut wanted: Vec<_> =
            hashes.into_iter().zip(known).filter(|(_, known)| known.is_none()).map(|(hash, _)| hash).collect();
        // Pages of large envelopes come short.
        while !wanted.is_empty() {
            let before = wanted.len();
            let page =
                self.query(StoreQuery { hashes: wanted.clone(), include_data: true, ..StoreQuery::default() }).await?;
            for (message, topic) in page.entries.into_iter().filter_map(|entry| entry.message.zip(entry.pubsub_topic)) {
                // Taken on trust, a hash would let one store hide an envelope that another has.
                let hash = message.hash(&topic);
                if let Some(at) = wanted.iter().position(|wanted| *wanted == hash) {
                    wanted.swap_remove(at);
                    listed.push((super::millis(&message), Some((hash, message))));
                }
            }
            if wanted.len() == before {
                break;
            }
        }
        listed.sort_by_key(|(time, _)| *time);
        listing.ahead = listed.into();
        Ok(())
    }

    async fn query(&self, query: StoreQuery) -> Result<StorePage, String> {
        let query = StoreQuery { forward: true, limit: Some(StoreQuery::MAX_PAGE_SIZE), ..query };
        self::query(&self.node, self.store, query, QUERY_TIMEOUT).await
    }
}

/// Fails with words for a user.
pub(crate) async fn query(node: &Node, store: PeerId, query: StoreQuery, limit: Duration) -> Result<StorePage, String> {
    let page = tokio::time::timeout(limit, node.query(store, query)).await;
    page.map_err(|_| "it did not answer in time".to_owned())?.map_err(|error| error.to_string())
}
