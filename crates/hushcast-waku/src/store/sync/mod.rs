//! Store sync: two stores find where they differ, and each sends what the other lacks.
//!
//! [`reconcile`] is the algorithm and [`codec`] its encoding. A [`session`] runs it with one peer
//! and ends in a [`transfer`]. This module decides when, and with whom.

mod codec;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod reconcile;
mod session;
mod transfer;

use std::{
    collections::HashMap,
    io,
    ops::Range,
    sync::{Arc, Mutex},
    time::Duration,
};

use hushcast_net::{Builder, Link, Service, Stream, StreamProtocol};
use rand::seq::IteratorRandom;
use tokio::{
    sync::{Mutex as AsyncMutex, Semaphore},
    time::{Instant, sleep, timeout_at},
};

use self::codec::Scope;
use super::{Archiver, MAX_DRIFT, nanos_before};
use crate::{PeerId, StoreError, lock, relay::Relay, sharding::pubsub_topic};

/// Exchanges that peers began and that are answered at once. Further ones wait.
const MAX_ANSWERING: usize = 4;
/// Of each protocol: for an exchange that either side began.
const STREAMS_PER_PEER: usize = 2;
/// How much further back than its own range a node follows a peer, whose clock and range differ.
const LEEWAY: Duration = Duration::from_secs(120);
/// Time for a new peer to enter the meshes, from when on the relay brings its messages.
const MESHING: Duration = Duration::from_secs(3);
const LONGEST_INTERVAL: Duration = Duration::from_secs(24 * 3600);

/// How a store is kept in step with the stores of connected peers.
///
/// The relay's messages are stored only if they are dated now. With this, any peer can add ones
/// dated up to `range` ago. They reach the node's subscribers too, late and out of order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SyncConfig {
    /// The time between exchanges with a random peer, a minute by default. A new peer gets two more.
    pub interval: Duration,
    /// How far back stores are compared, an hour by default.
    pub range: Duration,
    /// Younger messages are left to the relay, which may still bring them. 20 s by default.
    pub settle: Duration,
}

impl Default for SyncConfig {
    fn default() -> Self {
        Self { interval: Duration::from_secs(60), range: Duration::from_secs(3600), settle: Duration::from_secs(20) }
    }
}

impl SyncConfig {
    pub(crate) fn check(&self) -> Result<(), String> {
        if self.interval.is_zero() || self.interval.max(self.settle) > LONGEST_INTERVAL || self.range.is_zero() {
            return Err("store sync needs a range above zero, and an interval above zero and of a day at most".into());
        }
        Ok(())
    }
}

struct Syncer {
    config: SyncConfig,
    relay: Arc<Relay>,
    archiver: Archiver,
    answering: Semaphore,
    gathering: Semaphore,
    /// Held from looking messages up until they are queued for the archive.
    intake: AsyncMutex<()>,
}

/// Serves both protocols and begins exchanges, if the node has a store.
pub(crate) fn install(builder: &mut Builder, relay: &Arc<Relay>, config: SyncConfig) {
    let Some(archiver) = relay.archiver.clone() else { return };
    let syncer = Arc::new(Syncer::new(config, relay.clone(), archiver));
    builder.serve(service(&syncer, session::PROTOCOL, |syncer, link, stream| async move {
        session::respond(&syncer, &link, stream).await
    }));
    builder.serve(service(&syncer, transfer::PROTOCOL, |syncer, link, stream| async move {
        transfer::receive(&syncer, &link, stream).await
    }));
    tokio::spawn(async move {
        let mut peers = syncer.relay.net.peers();
        tokio::select! {
            _ = peers.wait_for(|_| false) => {}
            () = syncer.run() => {}
        }
    });
}

/// Streams wait for turns that all peers share, so no peer may have more than a few of them.
fn service<F>(syncer: &Arc<Syncer>, protocol: StreamProtocol, serve: fn(Arc<Syncer>, Link, Stream) -> F) -> Service
where
    F: Future<Output = Result<(), StoreError>> + Send + 'static,
{
    let (syncer, open) = (syncer.clone(), Mutex::new(HashMap::<PeerId, Arc<Semaphore>>::new()));
    Service::streams(protocol, move |link, stream| {
        let mut open = lock(&open);
        open.retain(|_, slots| slots.available_permits() < STREAMS_PER_PEER);
        let slots = open.entry(link.peer()).or_insert_with(|| Arc::new(Semaphore::new(STREAMS_PER_PEER)));
        let (slot, serving) = (slots.clone().try_acquire_owned(), serve(syncer.clone(), link, stream));
        async move {
            let _slot = slot.map_err(|_| io::Error::other("the peer's earlier streams have not ended"))?;
            serving.await.map_err(io::Error::other)
        }
    })
}

impl Syncer {
    fn new(config: SyncConfig, relay: Arc<Relay>, archiver: Archiver) -> Self {
        let (answering, gathering) = (Semaphore::new(MAX_ANSWERING), Semaphore::new(transfer::MAX_GATHERING));
        Self { config, relay, archiver, answering, gathering, intake: AsyncMutex::new(()) }
    }

    /// The relayed shards.
    fn scope(&self) -> Scope {
        let topic = |shard| pubsub_topic(self.relay.cluster, shard);
        Scope { pubsub_topics: self.relay.shards().into_iter().map(topic).collect(), content_topics: Vec::new() }
    }

    /// The timestamps that peers may ask about and send.
    async fn accepted_window(&self) -> Result<Range<i64>, StoreError> {
        let now = self.relay.clock.now();
        let start = nanos_before(now, self.config.range.saturating_add(LEEWAY).saturating_add(self.config.settle));
        Ok(start.max(self.archiver.horizon().await?).max(0)..now.saturating_add_unsigned(MAX_DRIFT))
    }

    async fn initiate(&self, link: &Link) -> Result<(), StoreError> {
        let end = nanos_before(self.relay.clock.now(), self.config.settle);
        let start = nanos_before(end, self.config.range).max(self.accepted_window().await?.start);
        session::initiate(self, link, start..end).await
    }

    /// A new connection follows an absence, so it gets one exchange at once, and another when the
    /// last messages of that absence have settled.
    async fn run(&self) {
        let mut peers = self.relay.net.peers();
        let mut planned: HashMap<u64, Vec<Instant>> = HashMap::new();
        let mut next_round = Instant::now() + self.config.interval;
        loop {
            let now = Instant::now();
            let stores: HashMap<_, _> = (peers.borrow_and_update().values())
                .filter(|peer| peer.identity.protocols.contains(&session::PROTOCOL))
                .filter_map(|peer| peer.link.clone().map(|link| (link.session(), link)))
                .collect();
            planned.retain(|session, _| stores.contains_key(session));
            for &session in stores.keys() {
                // Both ends plan this, and whichever comes second finds nothing to send.
                let soon = now + Duration::from_millis(rand::random_range(0..500));
                planned.entry(session).or_insert_with(|| vec![soon + MESHING + self.config.settle, soon]);
            }

            let first = planned.iter_mut().filter_map(|(session, times)| Some((*times.last()?, session, times)));
            let link = match first.min().filter(|(time, ..)| *time < next_round) {
                Some((time, session, times)) if time <= now => times.pop().and(stores.get(session)),
                None if next_round <= now => {
                    next_round = now + self.config.interval;
                    stores.values().choose(&mut rand::rng())
                }
                due => {
                    let _ = timeout_at(due.map_or(next_round, |(time, ..)| time), peers.changed()).await;
                    None
                }
            };
            let Some(link) = link else { continue };
            if let Err(error) = self.initiate(link).await {
                tracing::debug!(peer = %link.peer(), %error, "store sync failed");
            }
            // However many peers come and go, the archive spends at most half its time on this.
            sleep(now.elapsed().min(self.config.interval)).await;
        }
    }
}
