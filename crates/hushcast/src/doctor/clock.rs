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
        let (hashes, taken) = self.publish_noise(store, &[0]).await;
        // Under RLN, noise that did not leave had no proof, which says nothing about the store.
        let limited = self.node.rln().is_some();
        if limited && !taken || self.first_kept(store, &hashes).await.is_some() {
            return Ok(());
        }
        // Relays would hold a wrong timestamp against us.
        if limited {
            return Err(None);
        }
        // Clocks go wrong by minutes through drift, and by hours through time zones.
        let errors = [1, 2, 3, 5, 10, 15, 30].into_iter().chain((1..=24).map(|hours| hours * 60));
        let errors = errors.flat_map(|minutes| [minutes * MINUTE, -minutes * MINUTE]);
        let offsets: Vec<_> = errors.chain(newest.map(|newest| newest - self.now())).collect();
        let (hashes, _) = self.publish_noise(store, &offsets).await;
        Err(self.first_kept(store, &hashes).await.map(|at| offsets[at]))
    }

    /// Publishes noise under each offset from our clock. Returns its hashes, and whether any of it left.
    async fn publish_noise(&self, store: PeerId, offsets: &[i64]) -> (Vec<MessageHash>, bool) {
        let shards = self.peers.iter().find(|peer| peer.id == store).map(|peer| &peer.shards[..]).unwrap_or_default();
        let shard = shards.first().copied().unwrap_or(0);
        let (mut hashes, mut taken) = (Vec::new(), false);
        for offset in offsets {
            let message = WakuMessage {
                payload: rand::random::<[u8; envelope::SMALLEST]>().to_vec().into(),
                content_topic: Topic::of_bucket(u32::MAX).content_topic(),
                timestamp: Some(self.now().saturating_add(*offset).saturating_mul(NANOS)),
                ..WakuMessage::default()
            };
            hashes.push(message.hash(&self.node.pubsub_topic(shard)));
            taken |= publish(&self.node, shard, message).await;
        }
        (hashes, taken)
    }

    /// The position of the first of the hashes that the store keeps.
    async fn first_kept(&self, store: PeerId, hashes: &[MessageHash]) -> Option<usize> {
        let deadline = Instant::now() + READ_BACK;
        while Instant::now() < deadline {
            let page = self.query(store, StoreQuery { hashes: hashes.to_vec(), ..StoreQuery::default() }).await.ok()?;
            if let Some(at) = hashes.iter().position(|hash| page.entries.iter().any(|entry| entry.hash == *hash)) {
                return Some(at);
            }
            sleep(READ_BACK / 30).await;
        }
        None
    }
}
