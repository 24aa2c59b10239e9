//! Reading other nodes' clocks. A stock Waku node does not tell the time, but its store keeps only
//! what is stamped within 20 s of it.

use std::time::Duration;

use hushcast_proto::{Timestamp, Topic, envelope};
use hushcast_waku::{MessageHash, PeerId, StoreQuery, WakuMessage};
use tokio::time::{Instant, sleep, timeout};

use super::{Examination, QUERY_TIMEOUT};
use crate::carrier::{NANOS, publish, system_time};

const MINUTE: i64 = 60_000;
const READ_BACK: Duration = Duration::from_millis(1500);

impl Examination {
    pub(super) async fn clock_of(&self, peer: PeerId) -> Option<(String, i64)> {
        let reading = timeout(QUERY_TIMEOUT, self.node.peer_time(peer)).await.ok()?.ok()?;
        Some((peer.to_string(), reading.time / NANOS - system_time()))
    }

    /// Whether a store keeps what is published now; and if not, how far ahead its clock seems to be.
    pub(super) async fn probe(&self, store: PeerId, newest: Option<Timestamp>) -> Result<(), Option<i64>> {
        if self.first_kept(store, &[0]).await.is_some() {
            return Ok(());
        }
        // Clocks go wrong by minutes through drift, and by hours through time zones.
        let errors = [1, 2, 3, 5, 10, 15, 30].into_iter().chain((1..=24).map(|hours| hours * 60));
        let errors = errors.flat_map(|minutes| [minutes * MINUTE, -minutes * MINUTE]);
        Err(self.first_kept(store, &errors.chain(newest.map(|newest| newest - self.now())).collect::<Vec<_>>()).await)
    }

    /// Publishes noise under each offset from our clock, and returns the first that the store keeps.
    async fn first_kept(&self, store: PeerId, offsets: &[i64]) -> Option<i64> {
        let shards = self.peers.iter().find(|peer| peer.id == store).map(|peer| &peer.shards[..]).unwrap_or_default();
        let shard = shards.first().copied().unwrap_or(0);
        let mut hashes: Vec<MessageHash> = Vec::new();
        for offset in offsets {
            let message = WakuMessage {
                payload: rand::random::<[u8; envelope::SMALLEST]>().to_vec().into(),
                content_topic: Topic::of_bucket(u32::MAX).content_topic(),
                timestamp: Some(self.now().saturating_add(*offset).saturating_mul(NANOS)),
                ..WakuMessage::default()
            };
            hashes.push(message.hash(&self.node.pubsub_topic(shard)));
            publish(&self.node, shard, message).await;
        }
        let deadline = Instant::now() + READ_BACK;
        while Instant::now() < deadline {
            let page = self.query(store, StoreQuery { hashes: hashes.clone(), ..StoreQuery::default() }).await.ok()?;
            if let Some(at) = hashes.iter().position(|hash| page.entries.iter().any(|entry| entry.hash == *hash)) {
                return offsets.get(at).copied();
            }
            sleep(READ_BACK / 30).await;
        }
        None
    }
}
