//! Getting envelopes onto the network, and reading them back from a store to know that they are.

use std::collections::HashMap;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use hushcast_proto::{Destination, Outcome, Publish, Ticket};
use hushcast_waku::{MessageHash, Node, Peer, PeerId, StoreQuery, WakuMessage};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};

use super::{Carrier, NANOS, News, shard_of, stores};
use crate::db::{Db, Remembered, Stored};

/// Waku's payload version for Noise.
const NOISE_PAYLOAD: u32 = 2;
/// A store that has not shown an envelope after this long is taken not to have it.
const READ_BACK: Duration = Duration::from_secs(3);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// With no store to confirm anything, this is what paces the window.
const BLIND_PACE: Duration = Duration::from_millis(10);
const LIGHTPUSH_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Outgoing {
    pub(super) ticket: Ticket,
    pub(super) shard: u16,
    /// The pubsub topic to take in place of the shard.
    pub(super) named: Option<String>,
    pub(super) hash: MessageHash,
    pub(super) message: WakuMessage,
    /// Under RLN, what to prove it with.
    pub(super) message_id: Option<u16>,
}

/// What the stores that were asked did about an envelope that none of them showed.
#[derive(Clone, Copy)]
pub(crate) enum Absence {
    /// This one answered, without it.
    NotKept(PeerId),
    NoAnswer,
}

pub(crate) struct Landing {
    pub(super) ticket: Ticket,
    pub(super) outcome: Outcome,
    pub(super) absence: Option<Absence>,
}

impl Carrier {
    /// Puts envelopes in Waku messages, and records them as seen in the transaction that sealed them.
    pub(super) fn seal_for_waku(&mut self, envelopes: Vec<Publish>, db: &Db) -> Stored<()> {
        let slot = NANOS / envelopes.len().clamp(1, NANOS as usize) as i64;
        for (order, Publish { ticket, destination, timestamp, payload, message_id }) in (0..).zip(envelopes) {
            let Remembered { cluster, shard_count, .. } = self.remembered;
            let (content_topic, shard, named) = match &destination {
                Destination::Shard(topic) => (topic.content_topic(), topic.shard(shard_count), None),
                Destination::Named(topic) => {
                    (topic.content_topic(), topic.shard(shard_count), Some(topic.pubsub_topic(cluster)))
                }
                Destination::Plain(topic) => {
                    (topic.content_topic.clone(), shard_of(topic, shard_count).unwrap_or(0), None)
                }
                Destination::Tree(_) => continue,
            };
            let sealed = !matches!(destination, Destination::Plain(_));
            // Stores sort by timestamp. A plain count would keep the order too, but mark the sender.
            let within_the_millisecond = (order * slot + rand::random_range(0..slot)).min(NANOS - 1);
            let message = WakuMessage {
                payload: payload.into(),
                content_topic,
                version: sealed.then_some(NOISE_PAYLOAD),
                timestamp: Some(timestamp.saturating_mul(NANOS).saturating_add(within_the_millisecond)),
                ..WakuMessage::default()
            };
            let hash = message.hash(&named.clone().unwrap_or_else(|| self.node.pubsub_topic(shard)));
            if sealed {
                db.keep_envelope(&message.payload, &hash, timestamp, true)?;
                // Stores know that it is ours in any case, since it is read back from them.
                db.keep_seen(&hash, timestamp)?;
            }
            self.sealed.push(Outgoing { ticket, shard, named, hash, message, message_id });
        }
        Ok(())
    }
}

/// Publishes each batch in order, until the queue closes.
pub(super) async fn run(node: Node, mut queue: mpsc::Receiver<Vec<Outgoing>>, news: mpsc::Sender<News>) {
    let (to_confirm, published) = mpsc::channel(64);
    let publishing = async {
        let to_confirm = to_confirm;
        while let Some(batch) = queue.recv().await {
            let (mut taken, mut failed) = (Vec::new(), Vec::new());
            for Outgoing { ticket, shard, named, hash, mut message, message_id } in batch {
                let proven = match node.rln().zip(message_id) {
                    Some((rln, id)) => rln.prove(&mut message, id).await,
                    None => Ok(()),
                };
                let published = match named {
                    _ if proven.inspect_err(|error| tracing::debug!(%error, "not proven")).is_err() => false,
                    Some(topic) => node.publish_named(&topic, message).await.is_ok(),
                    None => publish(&node, shard, message).await,
                };
                match published {
                    true => taken.push((ticket, hash)),
                    false => failed.push(Landing { ticket, outcome: Outcome::Failed, absence: None }),
                }
            }
            let _stopping = to_confirm.send(taken).await;
            if !failed.is_empty() {
                let _stopping = news.send(News::Landed(failed)).await;
            }
        }
    };
    tokio::join!(publishing, confirm(&node, published, &news));
}

/// By relay where a peer relays the shard, and otherwise through one that will publish for us. A light
/// node asks first, and hands the envelope to a relay itself only if all refuse.
pub(crate) async fn publish(node: &Node, shard: u16, message: WakuMessage) -> bool {
    let light = node.shards().is_empty();
    let pushers: Vec<PeerId> = {
        let peers = node.peers();
        let peers = peers.borrow();
        let relayed = peers.iter().any(|peer| peer.connected && peer.shards.contains(&shard));
        let suits = |peer: &Peer| if light && relayed { peer.shards.contains(&shard) } else { !relayed && peer.wanted };
        let offers = |peer: &&Peer| peer.connected && peer.lightpush && suits(peer);
        peers.iter().filter(offers).map(|peer| peer.id).collect()
    };
    for peer in pushers {
        if let Ok(Ok(_)) = timeout(LIGHTPUSH_TIMEOUT, node.lightpush(peer, shard, message.clone())).await {
            return true;
        }
    }
    node.publish(shard, message).await.inspect_err(|error| tracing::debug!(%error, "not published")).is_ok()
}

struct Unconfirmed {
    ticket: Ticket,
    hash: MessageHash,
    since: Instant,
    absence: Absence,
}

/// When a store is next asked, unless it is being asked, and the pause before the time after.
type Turn = (Option<Instant>, Duration);

/// Asks every store at once, each with one query at a time, and takes the first that has an envelope.
async fn confirm(node: &Node, mut published: mpsc::Receiver<Vec<(Ticket, MessageHash)>>, news: &mpsc::Sender<News>) {
    let mut waiting: Vec<Unconfirmed> = Vec::new();
    let mut turns: HashMap<PeerId, Turn> = HashMap::new();
    let mut queries = FuturesUnordered::new();
    loop {
        let now = Instant::now();
        let stores = stores::witnesses(&node.peers().borrow());
        let patience = if stores.is_empty() { BLIND_PACE } else { READ_BACK };
        let given_up = waiting.extract_if(.., |envelope| envelope.since + patience <= now);
        let mut landed: Vec<_> = given_up
            .map(|envelope| Landing {
                ticket: envelope.ticket,
                outcome: Outcome::Unconfirmed,
                absence: (!stores.is_empty()).then_some(envelope.absence),
            })
            .collect();

        turns.retain(|store, (next, _)| stores.contains(store) || next.is_none());
        for &store in stores.iter().filter(|_| !waiting.is_empty()) {
            let (next, _) = turns.entry(store).or_insert((Some(now), FIRST_PAUSE));
            if next.take_if(|next| *next <= now).is_some() {
                let hashes =
                    waiting.iter().map(|envelope| envelope.hash).take(StoreQuery::MAX_PAGE_SIZE as usize).collect();
                queries.push(look_up(node, store, hashes).map(move |found| (store, found)));
            }
        }

        let due = waiting
            .first()
            .map(|oldest| turns.values().filter_map(|(next, _)| *next).fold(oldest.since + patience, Instant::min));
        tokio::select! {
            biased;
            () = std::future::ready(()), if !landed.is_empty() => {}
            Some((store, answer)) = queries.next() => {
                let (asked, found) = answer.unwrap_or_default();
                let stored = waiting.extract_if(.., |envelope| found.contains(&envelope.hash));
                landed.extend(stored.map(|envelope| Landing { ticket: envelope.ticket, outcome: Outcome::Stored, absence: None }));
                waiting.iter_mut().filter(|envelope| asked.contains(&envelope.hash)).for_each(|envelope| envelope.absence = Absence::NotKept(store));
                if let Some((next, pause)) = turns.get_mut(&store) {
                    *pause = if found.is_empty() { (*pause * 3 / 2).min(LONGEST_PAUSE) } else { FIRST_PAUSE };
                    let had_all = !found.is_empty() && found.len() >= asked.len();
                    *next = Some(Instant::now() + if had_all { Duration::ZERO } else { *pause });
                }
            }
            batch = published.recv() => {
                let Some(batch) = batch else { return };
                let since = Instant::now();
                waiting.extend(batch.into_iter().map(|(ticket, hash)| Unconfirmed { ticket, hash, since, absence: Absence::NoAnswer }));
                turns.values_mut().for_each(|turn| *turn = (turn.0.map(|_| since), FIRST_PAUSE));
            }
            () = sleep_until(due.unwrap_or(now)), if due.is_some() => {}
        }
        if !landed.is_empty() && news.send(News::Landed(landed)).await.is_err() {
            return;
        }
    }
}

/// The hashes asked for and those found, if the store answers.
async fn look_up(node: &Node, store: PeerId, hashes: Vec<MessageHash>) -> Option<(Vec<MessageHash>, Vec<MessageHash>)> {
    let query = StoreQuery { hashes: hashes.clone(), limit: Some(StoreQuery::MAX_PAGE_SIZE), ..StoreQuery::default() };
    let page = super::query(node, store, query, READ_BACK).await.ok()?;
    Some((hashes, page.entries.into_iter().map(|entry| entry.hash).collect()))
}
