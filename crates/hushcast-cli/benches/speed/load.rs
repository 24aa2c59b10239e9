//! A load on the middle node, from two `hushcast-waku` nodes in this process.

use std::time::Duration;

use futures::StreamExt;
use hushcast_waku::{Config, Delivery, MessageHash, Node, PeerId, Quota, WakuMessage};
use rand::Rng;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::middle::{CLUSTER, Middle};

pub const TOPIC: &str = "/bench/1/load/proto";

pub struct Load {
    pub publisher: Node,
    subscriber: Node,
    pub middle: PeerId,
}

pub struct Run {
    pub hashes: Vec<MessageHash>,
    /// Of each message, from when it was handed to the publisher.
    pub delays: Vec<Duration>,
    pub took: Duration,
}

pub fn random_message(size: usize) -> WakuMessage {
    let mut payload = vec![0; size];
    rand::rng().fill_bytes(&mut payload);
    WakuMessage { payload: payload.into(), content_topic: TOPIC.into(), ..WakuMessage::default() }
}

/// A node of the load, which no limit of its own holds back.
pub async fn client(address: &str, shards: Vec<u16>) -> (Node, PeerId) {
    let mut config = Config { shards, peers: vec![address.parse().unwrap()], ..Config::new(CLUSTER, 8) };
    config.limits.messages_per_second = Quota { per_peer: u32::MAX, total: u32::MAX };
    let node = Node::start(config).await.unwrap();
    let mut peers = node.peers();
    let id = peers.wait_for(|peers| peers.iter().any(|peer| peer.connected && peer.shards.contains(&0))).await.unwrap()
        [0]
    .id;
    (node, id)
}

impl Load {
    pub async fn on(middle: &Middle) -> Self {
        let ((subscriber, id), (publisher, _)) =
            (client(middle.address(), vec![0]).await, client(middle.address(), Vec::new()).await);
        // For the middle node's next heartbeat, which completes its mesh.
        sleep(Duration::from_secs(2)).await;
        Self { publisher, subscriber, middle: id }
    }

    /// `None` unless every message crosses the middle node. Without a rate, they go as fast as it takes them.
    pub async fn run(&self, count: usize, per_second: Option<f64>, message: impl Fn() -> WakuMessage) -> Option<Run> {
        let (mut subscription, started) = (self.subscriber.subscribe(), Instant::now());
        let publish = async |number: usize| {
            let message = message();
            if let Some(per_second) = per_second {
                sleep_until(started + Duration::from_secs_f64(number as f64 / per_second)).await;
            }
            Some(self.publisher.publish(0, message).await.ok()?.hash)
        };
        let receive = async {
            let mut delays = Vec::with_capacity(count);
            for _ in 0..count {
                let Delivery::Message(received) =
                    timeout(Duration::from_secs(10), subscription.recv()).await.ok()??
                else {
                    return None;
                };
                let sent = Duration::from_nanos(received.message.timestamp? as u64);
                delays.push(std::time::UNIX_EPOCH.elapsed().unwrap().saturating_sub(sent));
            }
            Some(delays)
        };
        let (hashes, delays) = tokio::join!(futures::stream::iter(0..count).then(publish).collect::<Vec<_>>(), receive);
        Some(Run { hashes: hashes.into_iter().collect::<Option<_>>()?, delays: delays?, took: started.elapsed() })
    }

    /// A run at a rate, and the microseconds of CPU that a message took the middle node's threads of that name.
    pub async fn cost(
        &self,
        (middle, threads): (&Middle, &str),
        count: usize,
        per_second: f64,
        message: impl Fn() -> WakuMessage,
    ) -> (Run, f64) {
        let before = middle.cpu(threads);
        let run = self.run(count, Some(per_second), message).await.expect("a message was lost");
        (run, (middle.cpu(threads) - before).as_secs_f64() * 1e6 / count as f64)
    }
}
