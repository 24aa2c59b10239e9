//! The middle node's own work, under a load from two `hushcast-waku` nodes in this process.

use std::time::{Duration, Instant};

use hushcast_waku::{Config, Delivery, MessageHash, Node, PeerId, StoreQuery, WakuMessage};
use rand::Rng;
use tokio::runtime::Runtime;

use crate::middle::{CLUSTER, Middle};
use crate::{Figures, percentile};

const TOPIC: &str = "/bench/1/load/proto";
const STORED: usize = 20_000;

struct Load {
    publisher: Node,
    subscriber: Node,
    middle: PeerId,
}

impl Load {
    async fn on(middle: &Middle) -> Self {
        let start = async |shards: Vec<u16>| {
            let config = Config { shards, peers: vec![middle.address().parse().unwrap()], ..Config::new(CLUSTER, 8) };
            let node = Node::start(config).await.unwrap();
            let id = node
                .peers()
                .wait_for(|peers| peers.iter().any(|peer| peer.connected && peer.shards.contains(&0)))
                .await
                .unwrap()[0]
                .id;
            (node, id)
        };
        let ((subscriber, middle), (publisher, _)) = (start(vec![0]).await, start(Vec::new()).await);
        // For the middle node's next heartbeat, which completes its mesh.
        tokio::time::sleep(Duration::from_secs(2)).await;
        Self { publisher, subscriber, middle }
    }

    /// Returns the hashes, once every message has crossed the middle node.
    async fn run(&self, count: usize, size: usize, per_second: u32) -> Vec<MessageHash> {
        let mut subscription = self.subscriber.subscribe();
        let mut pace = tokio::time::interval(Duration::from_secs(1) / per_second);
        let publish = async {
            let mut hashes = Vec::new();
            for _ in 0..count {
                let mut payload = vec![0; size];
                rand::rng().fill_bytes(&mut payload);
                pace.tick().await;
                let message =
                    WakuMessage { payload: payload.into(), content_topic: TOPIC.into(), ..WakuMessage::default() };
                hashes.push(self.publisher.publish(0, message).await.unwrap().hash);
            }
            hashes
        };
        let receive = async {
            for _ in 0..count {
                let next = tokio::time::timeout(Duration::from_secs(20), subscription.recv()).await;
                assert!(matches!(next, Ok(Some(Delivery::Message(_)))), "a message was lost");
            }
        };
        tokio::join!(publish, receive).0
    }

    async fn time_query(&self, query: StoreQuery, entries: usize) -> f64 {
        let mut times = Vec::new();
        for _ in 0..11 {
            let started = Instant::now();
            assert_eq!(self.publisher.query(self.middle, query.clone()).await.unwrap().entries.len(), entries);
            times.push(started.elapsed());
        }
        percentile(times, 50)
    }
}

pub fn measure_relay(middle: &Middle) -> Figures {
    Runtime::new().unwrap().block_on(async {
        let load = Load::on(middle).await;
        let mut figures = vec![("Relay: memory when idle".into(), middle.resident_mib(), "MiB")];
        for (kib, per_second) in [(1, 1000), (100, 50)] {
            let (before, count) = (middle.cpu(), 5 * per_second as usize);
            load.run(count, kib << 10, per_second).await;
            let each = (middle.cpu() - before).as_secs_f64() * 1e6 / count as f64;
            figures.push((format!("Relay: CPU per message, {kib} KiB at {per_second}/s"), each, "µs"));
            figures.push((format!("Relay: memory after the {kib} KiB load"), middle.resident_mib(), "MiB"));
        }
        figures
    })
}

pub fn measure_store(middle: &Middle) -> Figures {
    Runtime::new().unwrap().block_on(async {
        let load = Load::on(middle).await;
        let before = middle.cpu();
        let hashes = load.run(STORED, 1024, 1000).await;
        let each = (middle.cpu() - before).as_secs_f64() * 1e6 / STORED as f64;

        let on = |topic: &str| StoreQuery {
            shard: Some(0),
            content_topics: vec![topic.into()],
            include_data: true,
            forward: true,
            limit: Some(100),
            ..StoreQuery::default()
        };
        let page = load.time_query(StoreQuery { cursor: Some(hashes[STORED / 2]), ..on(TOPIC) }, 100).await;
        let empty = load.time_query(on("/bench/1/none/proto"), 0).await;
        let by_hash = load
            .time_query(StoreQuery { hashes: vec![hashes[STORED / 3]], include_data: true, ..StoreQuery::default() }, 1)
            .await;
        vec![
            ("Store: CPU to relay and keep a 1 KiB message".into(), each, "µs"),
            (format!("Store: size of {STORED} such messages"), middle.store_bytes() as f64 / 1e6, "MB"),
            ("Store: a page of 100 among them".into(), page, "ms"),
            ("Store: a topic with no messages".into(), empty, "ms"),
            ("Store: one by hash".into(), by_hash, "ms"),
        ]
    })
}
