//! One `up --trees` process, driven to its limits by leaves in this one.

use std::fs;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use hushcast::{DEFAULT_CLUSTER, DEFAULT_SHARD_COUNT, Kind, NewChannel, Options};
use hushcast_tree::{CACHED_PACKETS, Event, MAX_BODY, OWN_STREAMS, STREAMS, StreamKey, Trees, Writer};
use hushcast_waku::{Config, Node};
use tokio::runtime::Runtime;
use tokio::sync::mpsc::Receiver;

use crate::nodes::wait_for;
use crate::support::{Home, Up};

const TEXT: &[u8] = b"plain text";

struct Leaf {
    _node: Node,
    trees: Trees,
    events: Receiver<Event>,
}

fn writer(number: usize) -> Writer {
    Writer::new(&hushcast_tree::Place::of(&number.to_be_bytes()).0)
}

impl Leaf {
    async fn following(up: &Up, keys: impl IntoIterator<Item = StreamKey>) -> Self {
        let peers = vec![up.address.parse().unwrap()];
        let config = Config { shards: Vec::new(), peers, ..Config::new(DEFAULT_CLUSTER, DEFAULT_SHARD_COUNT) };
        let settings = hushcast_tree::Config { rate: NonZeroU32::new(20_000).unwrap(), ..Default::default() };
        let (node, trees) = Node::start_with(config, |builder| Trees::install(builder, settings)).await.unwrap();
        let events = trees.events().await;
        trees.follow(keys.into_iter().collect()).await;
        Self { _node: node, trees, events }
    }

    async fn next(&mut self) -> Event {
        tokio::time::timeout(Duration::from_secs(60), self.events.recv()).await.unwrap().unwrap()
    }

    /// Posts `count` full packets on each stream, as fast as they pass, with at most `window` under way.
    async fn post(&mut self, writers: Vec<Writer>, count: u64, window: usize) {
        for _ in 0..writers.len() {
            while !matches!(self.next().await, Event::Current(_)) {}
        }
        let mut under_way = 0;
        for turn in 0..count * writers.len() as u64 {
            let (number, writer) = (turn / writers.len() as u64 + 1, &writers[turn as usize % writers.len()]);
            self.trees.post(vec![writer.sign(number, TEXT.repeat(MAX_BODY / TEXT.len())).unwrap()]).await;
            under_way += 1;
            while under_way >= window {
                under_way -= usize::from(matches!(self.next().await, Event::Passed(..)));
            }
        }
        while under_way > 0 {
            under_way -= usize::from(matches!(self.next().await, Event::Passed(..)));
        }
    }
}

pub fn limiter() {
    const SPAN: Duration = Duration::from_secs(10);
    for rate in [50, 1000, 5000] {
        let home = Home::new();
        let up = home.up(&["--trees", "--tree-rate", &rate.to_string()]);
        Runtime::new().unwrap().block_on(async {
            // One neighbour floods on up to 32 streams, each with four readers; another posts now and then.
            let floods = || (1..=(rate / 50).min(32)).map(writer);
            let quiet = writer(0);
            let mut reader = Leaf::following(&up, floods().chain([writer(0)]).map(|it| it.key())).await;
            for _ in 0..3 {
                let mut other = Leaf::following(&up, floods().map(|it| it.key())).await;
                tokio::spawn(async move { while other.events.recv().await.is_some() {} drop(other); });
            }
            let mut poster = Leaf::following(&up, [quiet.key()]).await;
            let mut flooder = Leaf::following(&up, floods().map(|it| it.key())).await;
            let floods: Vec<_> = floods().collect();
            let window = 16 * floods.len();
            tokio::spawn(async move { flooder.post(floods, 1 << 40, window).await });
            while !matches!(poster.next().await, Event::Current(_)) {}
            while !matches!(reader.next().await, Event::Packet(_)) {}
            // A new root holds posters up for 4 s, in which the limiter has nothing to send.
            let _ = tokio::time::timeout(SPAN / 2, async { while reader.events.recv().await.is_some() {} }).await;

            let node = hushcast::Home::open(&home.path, Options::default()).await.unwrap();
            let sent = async || (node.status().await.unwrap().trees.sent, Instant::now());
            let (mut delays, (before, start)) = (Vec::new(), sent().await);
            for number in (1..).take_while(|_| start.elapsed() < SPAN) {
                let posted = Instant::now();
                poster.trees.post(vec![quiet.sign(number, Vec::new()).unwrap()]).await;
                while !matches!(reader.next().await, Event::Packet(packet) if packet.key == quiet.key()) {}
                delays.push(posted.elapsed());
                while poster.events.try_recv().is_ok() {}
                let pause = Duration::from_millis(rand::random_range(100..200));
                let _ = tokio::time::timeout(pause, async { while reader.events.recv().await.is_some() {} }).await;
            }
            let (after, end) = sent().await;
            let achieved = (after - before) as f64 / (end - start).as_secs_f64();
            delays.sort();
            println!(
                "--tree-rate {rate}: sent {achieved:.1} a second; a quiet stream's packets took {:.1?} (median), {:.1?} at most",
                delays[delays.len() / 2],
                delays[delays.len() - 1],
            );
            assert!((achieved / rate as f64 - 1.0).abs() <= 0.02, "the limiter has to keep within 2% of its rate");
        });
    }
}

pub fn full() {
    let home = Home::new();
    let up = home.up(&["--trees"]);
    let runtime = Runtime::new().unwrap();
    let leaves = runtime.block_on(async {
        let (mut leaves, mut opened) = (Vec::new(), 0);
        while opened < STREAMS - OWN_STREAMS {
            let share = (STREAMS - OWN_STREAMS - opened).div_ceil(2);
            let writers: Vec<_> = (opened..opened + share).map(writer).collect();
            let mut leaf = Leaf::following(&up, writers.iter().map(Writer::key)).await;
            leaf.post(writers, CACHED_PACKETS as u64, 256).await;
            leaves.push(leaf);
            opened += share;
        }
        let node = hushcast::Home::open(&home.path, Options::default()).await.unwrap();
        for name in (0..OWN_STREAMS).map(|number| format!("feed{number}")) {
            node.create(&name, NewChannel { kind: Kind::Feed, ..NewChannel::default() }).await.unwrap();
            node.send(&name, TEXT.repeat(2600)).await.unwrap();
        }
        leaves.push(Leaf::following(&up, [writer(STREAMS).key()]).await);
        leaves
    });
    wait_for(|| {
        let trees = &home.status()["trees"];
        let full = trees["streams"].as_array().unwrap().iter().filter(|it| it["cached"] == CACHED_PACKETS);
        full.count() == STREAMS && trees["dropped"]["refused"] != 0
    });

    let (path, status) = (home.path.join("tree-cache"), format!("/proc/{}/status", up.process.child.id()));
    let (status, bytes) = (fs::read_to_string(status).unwrap(), fs::read(&path).unwrap());
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
    assert!(!bytes.windows(TEXT.len()).any(|it| it == TEXT));
    println!(
        "{STREAMS} full streams: the file has {:.1} MiB and no plaintext; the node's peak memory is {:.1} MiB",
        bytes.len() as f64 / f64::from(1 << 20),
        peak.unwrap() / 1024.0
    );
    assert!((127 << 20..=129 << 20).contains(&bytes.len()), "the file has to be about 128 MiB");
    assert!(peak.unwrap() < 64.0 * 1024.0, "the node has to stay under 64 MiB");

    drop((leaves, up));
    assert_eq!(fs::metadata(&path).unwrap().len(), bytes.len() as u64);
    let up = home.up(&["--trees"]);
    runtime.block_on(async {
        assert!(matches!(Leaf::following(&up, [writer(0).key()]).await.next().await, Event::Current(_)))
    });
    let size = fs::metadata(&path).unwrap().len() >> 20;
    println!(
        "after kill -9 and a restart: no old packet is served, and a new file has {size} MiB of the node's own feeds"
    );
}
