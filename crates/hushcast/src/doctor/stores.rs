//! How far back each store goes, whether it prunes, and whether it holds what the others hold.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use hushcast_proto::Timestamp;
use hushcast_waku::{MessageHash, PeerId, StoreQuery};
use serde::{Deserialize, Serialize};

use super::Examination;
use crate::carrier::{NANOS, millis};

/// A store that prunes as it goes shows that between two looks this far apart.
const BETWEEN_LOOKS: Duration = Duration::from_millis(1200);
/// Pages of each other store's newest messages that a store is checked for.
const COMPARED_PAGES: usize = 10;

/// Whether the start of a store's history is its birth or its retention.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pruning {
    /// It has dropped something that this home saw in it.
    Prunes,
    /// Its oldest message is still the one that this home saw there before.
    Young,
    /// This home has not seen enough of it to tell.
    #[default]
    Unknown,
}

/// One store, as measured.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StoreReport {
    /// Its node's id.
    pub peer_id: String,
    /// It is this node's own.
    pub own: bool,
    /// Why it could not be examined. If this is set, the rest says nothing.
    pub error: Option<String>,
    /// The timestamp of its oldest message, on any topic.
    pub oldest: Option<Timestamp>,
    /// Why its history starts there.
    pub pruning: Pruning,
    /// It kept a message published now.
    pub keeps_new: bool,
    /// If it did not: about how many milliseconds its clock is ahead, where that could be found.
    pub clock_ahead: Option<i64>,
    /// How many of the other stores' recent messages, since its own oldest, it was asked for.
    pub compared: usize,
    /// How many of those it lacks.
    pub missing: usize,
}

impl Examination {
    pub(super) async fn examine_stores(&self) -> Vec<StoreReport> {
        let started = self.now();
        let reports = self.stores.iter().map(async |(&store, &earliest)| {
            let report =
                StoreReport { peer_id: store.to_string(), own: store == self.node.peer_id(), ..StoreReport::default() };
            let examined = self.examine(store, earliest, started, report.clone()).await;
            examined.unwrap_or_else(|error| StoreReport { error: Some(error), ..report })
        });
        join_all(reports).await
    }

    async fn examine(
        &self,
        store: PeerId,
        earliest: Option<Timestamp>,
        started: Timestamp,
        mut report: StoreReport,
    ) -> Result<StoreReport, String> {
        let (first_look, newest) = tokio::try_join!(self.end_of(store, true), self.end_of(store, false))?;
        let probe = async { if report.own { Ok(()) } else { self.probe(store, newest).await } };
        let (kept, ()) = tokio::join!(probe, tokio::time::sleep(BETWEEN_LOOKS));
        (report.keeps_new, report.clock_ahead) = (kept.is_ok(), kept.err().flatten());

        report.oldest = self.end_of(store, true).await?;
        let seen = earliest.into_iter().chain(first_look).min();
        report.pruning = match (seen, report.oldest) {
            (Some(seen), oldest) if oldest.is_none_or(|oldest| oldest > seen) => Pruning::Prunes,
            (Some(_), oldest) if oldest == earliest => Pruning::Young,
            _ => Pruning::Unknown,
        };

        // By now, whatever was published before the examination began has had time to arrive.
        let from = report.oldest.filter(|_| first_look.is_some() || report.pruning == Pruning::Prunes);
        let mut expected = BTreeSet::new();
        for &other in self.stores.keys().filter(|&&other| other != store && (from.is_some() || seen.is_none())) {
            // That one's own report says it if it cannot be read.
            expected.extend(self.newest_hashes(other, store, from, started).await.unwrap_or_default());
        }
        report.compared = expected.len();
        for hashes in Vec::from_iter(expected).chunks(StoreQuery::MAX_PAGE_SIZE as usize) {
            let query =
                StoreQuery { hashes: hashes.to_vec(), limit: Some(StoreQuery::MAX_PAGE_SIZE), ..StoreQuery::default() };
            report.missing += hashes.len().saturating_sub(self.query(store, query).await?.entries.len());
        }
        Ok(report)
    }

    /// The timestamp of a store's oldest or newest message.
    async fn end_of(&self, store: PeerId, oldest: bool) -> Result<Option<Timestamp>, String> {
        let query = StoreQuery { forward: oldest, limit: Some(1), include_data: true, ..StoreQuery::default() };
        Ok(self.query(store, query).await?.entries.first().and_then(|entry| entry.message.as_ref()).map(millis))
    }

    /// What `holder` has between two times, on the shards that `store` relays.
    async fn newest_hashes(
        &self,
        holder: PeerId,
        store: PeerId,
        from: Option<Timestamp>,
        until: Timestamp,
    ) -> Result<Vec<MessageHash>, String> {
        let relayed = self.peers.iter().find(|peer| peer.id == store).map_or(&self.served_shards, |peer| &peer.shards);
        let all = relayed.len() >= usize::from(self.shard_count);
        let mut hashes = Vec::new();
        for shard in if all { vec![None] } else { relayed.iter().copied().map(Some).collect() } {
            let mut query = StoreQuery {
                shard,
                start: from.map(|from| from.saturating_add(1).saturating_mul(NANOS)),
                end: Some(until.saturating_mul(NANOS)),
                limit: Some(StoreQuery::MAX_PAGE_SIZE),
                ..StoreQuery::default()
            };
            for _ in 0..COMPARED_PAGES {
                let page = self.query(holder, query.clone()).await?;
                hashes.extend(page.entries.iter().map(|entry| entry.hash));
                query.cursor = page.cursor;
                if query.cursor.is_none() {
                    break;
                }
            }
        }
        Ok(hashes)
    }
}
