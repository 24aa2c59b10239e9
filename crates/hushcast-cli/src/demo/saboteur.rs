//! Two real relays with a bad link between them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use hushcast::{DEFAULT_CLUSTER, DEFAULT_SHARD_COUNT, Multiaddr};
use hushcast_net::lock;
use hushcast_waku::{Config, Delivery, Node, Received, Subscription, WakuMessage};
use rand::seq::SliceRandom;
use tokio::task::JoinSet;

use crate::failure::{Failure, Outcome};

/// Long enough for later envelopes to overtake.
const DELAY: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Passed,
    Dropped,
    Repeated,
    Delayed,
}

impl Fate {
    pub fn word(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Dropped => "dropped",
            Self::Repeated => "repeated",
            Self::Delayed => "reordered",
        }
    }
}

#[derive(Default)]
struct Record {
    at_work: bool,
    /// Shuffled, so that each fault comes once in every few envelopes.
    deck: Vec<Fate>,
    seen: Vec<(WakuMessage, Fate)>,
}

pub struct Saboteur {
    pub relays: [Node; 2],
    record: Arc<Mutex<Record>>,
    _links: JoinSet<()>,
}

impl Saboteur {
    pub async fn start(loopback: &Multiaddr) -> Outcome<Self> {
        let relay = async || {
            let config = Config { bind: vec![loopback.clone()], ..Config::new(DEFAULT_CLUSTER, DEFAULT_SHARD_COUNT) };
            Node::start(config).await.map_err(Failure::other)
        };
        let relays = [relay().await?, relay().await?];
        let record = Arc::<Mutex<Record>>::default();
        let mut links = JoinSet::new();
        links.spawn(link(relays[0].subscribe(), relays[1].clone(), Some(record.clone())));
        links.spawn(link(relays[1].subscribe(), relays[0].clone(), None));
        Ok(Self { relays, record, _links: links })
    }

    pub fn begin(&self) {
        lock(&self.record).at_work = true;
    }

    /// What went from the first relay toward the second since `begin`.
    pub fn seen(&self) -> Vec<(WakuMessage, Fate)> {
        lock(&self.record).seen.clone()
    }
}

impl Record {
    fn judge(&mut self, message: &WakuMessage) -> Fate {
        if !self.at_work {
            return Fate::Passed;
        }
        if self.deck.is_empty() {
            self.deck = vec![Fate::Passed, Fate::Dropped, Fate::Repeated, Fate::Delayed];
            self.deck.shuffle(&mut rand::rng());
        }
        let fate = self.deck.pop().unwrap_or(Fate::Passed);
        self.seen.push((message.clone(), fate));
        fate
    }
}

async fn link(mut from: Subscription, to: Node, record: Option<Arc<Mutex<Record>>>) {
    let mut copies = JoinSet::new();
    while let Some(delivery) = from.recv().await {
        // What has crossed is marked in `meta`, so that it does not cross back.
        let Delivery::Message(received) = delivery else { continue };
        let Received { shard: Some(shard), message: message @ WakuMessage { meta: None, .. }, .. } = &*received else {
            continue;
        };
        let fate = record.as_ref().map_or(Fate::Passed, |record| lock(record).judge(message));
        let delays: &[Duration] = match fate {
            Fate::Passed => &[Duration::ZERO],
            Fate::Dropped => &[],
            Fate::Repeated => &[Duration::ZERO, DELAY],
            Fate::Delayed => &[DELAY],
        };
        for (number, &delay) in (1..).zip(delays) {
            // Relays pass identical bytes only once, so each copy has a mark of its own.
            let (to, shard, copy) =
                (to.clone(), *shard, WakuMessage { meta: Some(vec![number].into()), ..message.clone() });
            copies.spawn(async move {
                tokio::time::sleep(delay).await;
                let _nobody_there = to.publish(shard, copy).await;
            });
        }
        while copies.try_join_next().is_some() {}
    }
}
