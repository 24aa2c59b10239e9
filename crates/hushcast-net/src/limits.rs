//! How much peers may ask of a swarm, one by one and together.
//!
//! Counts are enforced by refusal, and rates by making the peer wait.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit},
    time::{Instant, sleep_until},
};

use crate::{lock, metrics::Metrics};

/// Requests of one peer that are worked on at once. Further ones wait.
const MAX_ACTIVE_REQUESTS: usize = 8;
/// Streams that a peer may hold even when the total is reached, so that none can be locked out.
const ASSURED_STREAMS: usize = 8;
/// How far ahead of their rate requests may run.
const REQUEST_BURST: Duration = Duration::from_secs(1);

/// A limit for each peer, and one for all of them together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Quota {
    /// For each peer.
    pub per_peer: u32,
    /// For all together.
    pub total: u32,
}

/// What peers may ask of a node. The defaults suit a server with a few cores.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Limits {
    /// Connections accepted at once, if [their share](crate::FileShare) of the open files allows.
    /// Those that this node dials do not count.
    pub connections: u32,
    /// Connections accepted at once from one IPv4 address or IPv6 /64. Loopback is exempt, as it
    /// may be a proxy.
    pub connections_per_address: u32,
    /// Streams that peers hold open. Further ones are reset.
    pub streams: Quota,
    /// Requests a second. Further ones wait their turn.
    pub requests_per_second: Quota,
    /// Bytes of requests and their replies a second. Further requests wait their turn.
    pub request_bytes_per_second: Quota,
    /// New gossip messages a second, after a burst of 30 seconds' worth. Further ones are left
    /// unread meanwhile. This is what bounds the cache of message ids. With less for one peer than
    /// for all, a node falls behind a hub that passes on a flood.
    pub messages_per_second: Quota,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 2048,
            connections_per_address: 512,
            streams: Quota { per_peer: 128, total: 16_384 },
            requests_per_second: Quota { per_peer: 1000, total: 20_000 },
            request_bytes_per_second: Quota { per_peer: 64 << 20, total: 256 << 20 },
            messages_per_second: Quota { per_peer: 5000, total: 5000 },
        }
    }
}

/// Holds work to a rate by giving out start times, first come first served.
pub(crate) struct Pace {
    per_second: u32,
    burst: Duration,
    /// When everything charged so far will have been paid for.
    paid_at: Mutex<Instant>,
}

impl Pace {
    pub(crate) fn new(per_second: u32, burst: Duration) -> Self {
        Self { per_second: per_second.max(1), burst, paid_at: Mutex::new(Instant::now()) }
    }

    /// Charges for some work, and returns when to go on unless that is now.
    pub(crate) fn charge(&self, units: usize) -> Option<Instant> {
        let now = Instant::now();
        let mut paid_at = lock(&self.paid_at);
        *paid_at = now.max(*paid_at) + Duration::from_secs(units as u64) / self.per_second;
        (*paid_at > now + self.burst).then(|| *paid_at - self.burst)
    }

    /// Charges for some work only if it need not wait.
    pub(crate) fn try_charge(&self, units: usize) -> bool {
        let now = Instant::now();
        let mut paid_at = lock(&self.paid_at);
        let later = now.max(*paid_at) + Duration::from_secs(units as u64) / self.per_second;
        let fits = later <= now + self.burst;
        if fits {
            *paid_at = later;
        }
        fits
    }
}

/// The little that a sender may gossip without waiting for others' floods or slow reading: 4 small messages a
/// second, after a burst of 32.
pub(crate) struct Quiet(Pace);

impl Default for Quiet {
    fn default() -> Self {
        Self(Pace::new(4, Duration::from_secs(8)))
    }
}

impl Quiet {
    pub(crate) fn allows(&self, bytes: usize) -> bool {
        self.0.try_charge(1 + bytes / 4096)
    }
}

/// The allowance of one peer, or of all.
struct Meters {
    streams: Arc<Semaphore>,
    requests: Pace,
    bytes: Pace,
}

impl Meters {
    fn new(limits: &Limits, part: fn(Quota) -> u32) -> Self {
        Self {
            streams: Arc::new(Semaphore::new(part(limits.streams) as usize)),
            requests: Pace::new(part(limits.requests_per_second), REQUEST_BURST),
            bytes: Pace::new(part(limits.request_bytes_per_second), REQUEST_BURST),
        }
    }
}

/// What all peers draw on.
pub(crate) struct Commons {
    limits: Limits,
    meters: Meters,
    pub metrics: Metrics,
}

impl Commons {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { meters: Meters::new(&limits, |quota| quota.total), limits, metrics: Metrics::default() }
    }
}

/// What one peer draws on, over all its connections.
pub(crate) struct Allowance {
    commons: Arc<Commons>,
    meters: Meters,
    active_requests: Semaphore,
}

impl Allowance {
    pub(crate) fn new(commons: Arc<Commons>) -> Self {
        let meters = Meters::new(&commons.limits, |quota| quota.per_peer);
        Self { commons, meters, active_requests: Semaphore::new(MAX_ACTIVE_REQUESTS) }
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        &self.commons.metrics
    }

    /// Room for one more stream, for as long as the permits are held.
    pub(crate) fn take_stream(&self) -> Option<(OwnedSemaphorePermit, Option<OwnedSemaphorePermit>)> {
        let own = self.meters.streams.clone().try_acquire_owned().ok()?;
        let common = self.commons.meters.streams.clone().try_acquire_owned().ok();
        let held = self.commons.limits.streams.per_peer as usize - self.meters.streams.available_permits();
        (common.is_some() || held <= ASSURED_STREAMS).then_some((own, common))
    }

    /// Waits until a request may be worked on.
    ///
    /// A peer joins the common queue only once it is within its own rates, and with only a few
    /// requests at a time. So one that floods takes no more turns than one that does not.
    pub(crate) async fn take_turn(&self) -> Option<SemaphorePermit<'_>> {
        let turn = self.active_requests.acquire().await.ok();
        for meters in [&self.meters, &self.commons.meters] {
            if let Some(start) = meters.requests.charge(1).max(meters.bytes.charge(0)) {
                self.metrics().slowed_requests.inc();
                sleep_until(start).await;
            }
        }
        turn
    }

    /// Counts the size of an exchange against later ones.
    pub(crate) fn charge_bytes(&self, bytes: usize) {
        self.meters.bytes.charge(bytes);
        self.commons.meters.bytes.charge(bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_peers(limits: Limits) -> [Allowance; 2] {
        let commons = Arc::new(Commons::new(limits));
        [(); 2].map(|()| Allowance::new(commons.clone()))
    }

    #[tokio::test(start_paused = true)]
    async fn flood_is_held_to_its_rate_and_delays_no_other_peer() {
        let requests_per_second = Quota { per_peer: 100, total: 400 };
        let [flooder, other] = two_peers(Limits { requests_per_second, ..Limits::default() });
        let start = Instant::now();
        for _ in 0..1100 {
            drop(flooder.take_turn().await);
        }
        assert_eq!(start.elapsed().as_secs(), 10);

        let start = Instant::now();
        drop(other.take_turn().await);
        assert_eq!(start.elapsed(), Duration::ZERO);
    }

    #[tokio::test(start_paused = true)]
    async fn bytes_delay_the_next_request() {
        let request_bytes_per_second = Quota { per_peer: 1000, total: 1000 };
        let [reader, other] = two_peers(Limits { request_bytes_per_second, ..Limits::default() });
        reader.charge_bytes(4000);
        let start = Instant::now();
        drop(other.take_turn().await);
        assert_eq!(start.elapsed().as_secs(), 3);
    }

    #[tokio::test]
    async fn full_house_still_has_a_few_streams_for_each_peer() {
        let [hog, other] = two_peers(Limits { streams: Quota { per_peer: 20, total: 20 }, ..Limits::default() });
        let take_all = |peer: &Allowance| Vec::from_iter(std::iter::from_fn(|| peer.take_stream()));
        let hogged = take_all(&hog);
        assert_eq!((hogged.len(), take_all(&other).len()), (20, ASSURED_STREAMS));
    }
}
