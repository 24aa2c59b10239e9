//! Waku's frames, into the handlers of a node that has a store and one peer on loopback.

use std::time::Duration;

use hushcast_waku::fuzzing::{Reader, Subject, sign};
use hushcast_waku::{Bootstrap, Config, Node, Retention, StoreConfig};
use prost::encoding::encode_varint;
use tokio::runtime::Runtime;

use crate::script::{self, encode};
use crate::{Reached, Target, runtime, variant};

pub const TARGET: Target = Target {
    run,
    seeds,
    goals: &[
        "Gossip",
        "Lightpush",
        "LegacyLightpush",
        "Transfer",
        "StoreRequest",
        "StoreResponse",
        "Reconciliation",
        "Filter",
        "Metadata",
        "Exchange",
        "Record",
        "RecordFields",
        "DnsEntry",
        "frame",
        "proof",
    ],
};

/// Its key is the generator of secp256k1.
pub const TREE: &str = "enrtree://AJ434ZT67HOLXLCVUBRJLTUHBMDQFG743MW44KGZLHZICWYW7ALZQ@nodes.invalid";
const CLUSTER: u16 = 7;
const SHARD: &str = "/waku/2/rs/7/0";
const NOW: i64 = crate::world::START * 1_000_000;

/// `None` is for what needs no node.
const READERS: [Option<Reader>; 14] = {
    use Reader::*;
    [
        Some(Gossip),
        Some(Lightpush),
        Some(LegacyLightpush),
        Some(Transfer),
        Some(StoreRequest),
        Some(StoreResponse),
        Some(Reconciliation),
        Some(Filter),
        Some(Metadata),
        Some(Exchange),
        Some(Record),
        Some(RecordFields),
        Some(DnsEntry),
        None,
    ]
};

fn start() -> (Subject, Node, Runtime) {
    let runtime = runtime();
    let (subject, peer) = runtime.block_on(async {
        let mut config = Config::new(CLUSTER, 1);
        config.bind = vec!["/ip4/127.0.0.1/tcp/0".parse().unwrap()];
        config.store = Some(StoreConfig { retention: vec![Retention::Capacity(200)], ..StoreConfig::default() });
        let node = Node::start(config.clone()).await.unwrap();
        let light = Config { shards: Vec::new(), peers: node.addresses(), ..Config::new(CLUSTER, 1) };
        let peer = Node::start(light).await.unwrap();
        let Ok(Bootstrap::Tree(tree)) = TREE.parse() else { panic!("not a list") };
        let mut peers = node.peers();
        loop {
            if let Some(subject) = Subject::new(&node, &config, peer.peer_id(), &tree) {
                break (subject, peer);
            }
            tokio::time::timeout(Duration::from_secs(60), peers.changed()).await.unwrap().unwrap();
        }
    });
    (subject, peer, runtime)
}

fn run(input: &[u8], reached: &mut Reached) {
    static STARTED: std::sync::LazyLock<(Subject, Node, Runtime)> = std::sync::LazyLock::new(start);
    let ((reader, frames), (subject, _, runtime)) = (script::read(input, &READERS), &*STARTED);
    runtime.block_on(async {
        let Some(reader) = reader else {
            if let Some(proof) = hushcast_rln::Proof::decode(frames[0]) {
                assert_eq!(hushcast_rln::Proof::decode(&proof.encode()), Some(proof));
                reached.insert("proof".into());
            }
            if let Ok(frame) = hushcast_net::read_frame(&mut &*frames[0], 1000).await {
                assert!(frame.len() <= 1000);
                reached.insert("frame".into());
            }
            return;
        };
        reached.extend(subject.read(reader, NOW, &frames).await.then(|| variant(&reader)));
        // Lets the tasks that it started end.
        tokio::task::yield_now().await;
    });
}

fn number(tag: u64, value: u64) -> Vec<u8> {
    let mut field = Vec::new();
    [tag << 3, value].into_iter().for_each(|number| encode_varint(number, &mut field));
    field
}

fn bytes(tag: u64, value: impl AsRef<[u8]>) -> Vec<u8> {
    encode((tag << 3 | 2, value.as_ref()))
}

fn seeds() -> Vec<Vec<u8>> {
    let (topic, id) = ("/app/1/name/proto", bytes(1, "id"));
    let message = |text: &str| {
        let optional = [number(3, 2), bytes(11, "meta"), bytes(21, "proof"), number(31, 0)].concat();
        [bytes(1, text), bytes(2, topic), number(10, 2 * NOW as u64), optional].concat()
    };
    let query = [id.clone(), number(2, 1), bytes(10, SHARD), bytes(11, topic), number(52, 1), number(53, 2)].concat();
    let entry = [bytes(1, [1; 32]), bytes(2, message("kept")), bytes(3, SHARD)].concat();
    let filter = |action| [id.clone(), number(2, action), bytes(10, SHARD), bytes(11, topic), bytes(11, "b")].concat();
    let ranges = |claims: Vec<u8>| [encode((vec![SHARD], vec![topic], 100_u64)), claims].concat();
    let fields: [&[u8]; 6] = [
        b"ip:\xc0\x00\x02\x01",
        b"tcp:\x01\x01",
        b"waku2:\x0f",
        b"rs:\x00\x07\x01\x00\x00",
        b"multiaddrs:\x00\x08\x04\xc0\x00\x02\x02\x06\x00\x01",
        b"ip6:0123456789abcdef",
    ];
    let record = sign(&Config::new(CLUSTER, 1), fields.into_iter()).unwrap();
    let proof = [bytes(1, [0; 128]), (2..8).flat_map(|tag| bytes(tag, [0; 32])).collect()].concat();
    let root = format!("enrtree-root:v1 e=A l=B seq=1 sig={}", data_encoding::BASE64URL_NOPAD.encode(&[1; 65]));

    let frames: [(usize, Vec<Vec<u8>>); 23] = [
        (0, vec![message("gossiped")]),
        (1, vec![[id.clone(), bytes(20, SHARD), bytes(21, message("pushed"))].concat()]),
        (1, vec![[id.clone(), bytes(21, message("sharded"))].concat()]),
        (2, vec![[id.clone(), bytes(2, [bytes(1, SHARD), bytes(2, message("old"))].concat())].concat()]),
        (3, ["one", "two"].map(|text| [bytes(1, SHARD), bytes(2, message(text))].concat()).into()),
        (4, vec![query.clone()]),
        (4, vec![[query, number(12, 2), number(13, u64::MAX - 1), bytes(51, [1; 32])].concat()]),
        (4, vec![[id.clone(), bytes(20, [1; 32])].concat()]),
        (5, vec![[id.clone(), number(10, 200), bytes(11, "OK"), bytes(20, entry), bytes(51, [1; 32])].concat()]),
        (6, vec![ranges(encode((900_u64, 1_u8, [1_u8; 32]))), ranges(encode((5_u64, 0_u8, 0_u64, 1_u8, 1_u8, 0_u8)))]),
        (6, vec![ranges(encode((200_u64, 2_u8, vec![(221_u64, [1_u8; 32])], false)))]),
        (7, [1, 0, 2, 1, 3].map(filter).into()),
        (8, vec![[number(1, CLUSTER.into()), number(2, 0), bytes(3, [0, 1])].concat()]),
        (9, vec![[bytes(1, number(1, 5)), bytes(2, [bytes(1, bytes(1, &record)), number(10, 200)].concat())].concat()]),
        (10, vec![record.clone()]),
        (11, fields.map(Vec::from).into()),
        (11, vec![[&b"rsv:\x00\x07"[..], &[1; 128]].concat()]),
        (12, vec![root.into()]),
        (12, vec![TREE.into()]),
        (12, vec!["enrtree-branch:AA,BB".into()]),
        (12, vec![format!("enr:{}", data_encoding::BASE64URL_NOPAD.encode(&record)).into()]),
        (13, vec![proof]),
        (13, vec![encode("frame")]),
    ];
    frames.iter().map(|(reader, frames)| script::write(*reader, frames)).collect()
}
