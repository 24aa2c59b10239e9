use serde_json::{Value, json};

use super::*;
use crate::{WakuMessage, auto_shard, message::tests::hex};

pub(in crate::discovery) fn record_of(config: &Config, addresses: &[&str], capabilities: &[Capability]) -> Enr {
    let addresses: Vec<_> = addresses.iter().map(|address| address.parse().unwrap()).collect();
    Enr::sign(config, &addresses, Some(9000), capabilities).unwrap()
}

fn without_ids(record: &Enr) -> Vec<String> {
    let suffix = format!("/p2p/{}", record.peer_id());
    record.addresses().iter().map(|address| address.to_string().strip_suffix(&suffix).unwrap().to_owned()).collect()
}

#[test]
fn record_round_trips_without_the_addresses_that_only_this_machine_can_use() {
    let addresses = ["/ip4/192.0.2.1/tcp/1", "/dns4/example.org/tcp/443/wss", "/ip4/127.0.0.1/tcp/1"];
    for shard_count in [1, 63, 64, 1024] {
        let config = Config::new(7, shard_count);
        let record = record_of(&config, &addresses[..], &[Capability::Relay, Capability::Sync]);
        let record = Enr::from_rlp(&record.to_string().parse::<Enr>().unwrap().to_rlp()).unwrap();
        assert_eq!(record.peer_id(), config.key.peer_id());
        assert_eq!(record.shards(), Some((7, config.shards)));
        assert_eq!(record.capabilities(), [Capability::Relay, Capability::Sync]);
        assert_eq!(without_ids(&record), addresses[..if shard_count == 1 { 2 } else { 1 }]);
    }
}

#[test]
fn malformed_fields_are_skipped() {
    assert_eq!(decode_shard_list(&hex("0049020001")), None);
    assert_eq!(decode_shard_bits(&hex("0049ff")), None);
    let addresses: Vec<_> = decode_addresses(&hex("00000001ff0005047f0000010009")).collect();
    assert_eq!(addresses, ["/ip4/127.0.0.1".parse().unwrap()]);
}

#[test]
fn altered_record_is_refused() {
    let mut bytes = record_of(&Config::new(7, 1), &[], &[Capability::Relay]).to_rlp();
    *bytes.last_mut().unwrap() ^= 2;
    assert!(Enr::from_rlp(&bytes).is_err());
}

#[test]
#[ignore = "needs the published vectors: set WAKU_VECTORS"]
fn published_vectors_pass() {
    let path = std::env::var_os("WAKU_VECTORS").expect("set WAKU_VECTORS to the path of waku-vectors.json");
    let vectors: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let mut passed = 0;
    let mut check = |groups: &[&str], check: fn(&Value)| {
        for group in groups {
            let cases = vectors.pointer(group).and_then(Value::as_array).expect(group);
            assert!(!cases.is_empty(), "{group}");
            cases.iter().for_each(check);
            passed += cases.len();
        }
    };
    check(&["/message_hash", "/derived/message_hash_without_timestamp_nwaku"], check_hash);
    check(&["/autosharding", "/derived/autosharding_non_power_of_two"], |case| {
        assert_eq!(case["shard"], auto_shard(text(case, "content_topic"), number(&case["shard_count"])).unwrap());
    });
    check(&["/autosharding_rejected"], |case| assert!(auto_shard(text(case, "content_topic"), 8).is_err()));
    check(&["/autosharding_digest"], |case| {
        let topic = format!("/{}/{}/name/encoding", text(case, "application"), text(case, "version"));
        let tail = u64::from_str_radix(&text(case, "sha256_hex")[48..], 16).unwrap();
        assert!((1..=MAX_SHARDS).all(|count| tail % u64::from(count) == u64::from(auto_shard(&topic, count).unwrap())));
    });
    check(&["/enr_shards"], check_shards);
    check(&["/enr_records"], check_record);
    println!("{passed} vectors passed");
}

fn text<'a>(case: &'a Value, key: &str) -> &'a str {
    case[key].as_str().expect(key)
}

fn number(value: &Value) -> u16 {
    value.as_u64().unwrap().try_into().unwrap()
}

fn check_hash(case: &Value) {
    let message = WakuMessage {
        payload: hex(text(case, "payload_hex")),
        content_topic: text(case, "content_topic").to_owned(),
        meta: case["meta_hex"].as_str().map(hex),
        timestamp: case["timestamp_ns"].as_str().map(|digits| digits.parse().unwrap()),
        ..Default::default()
    };
    assert_eq!(case["hash_hex"], message.hash(text(case, "pubsub_topic")).to_string());
}

fn check_shards(case: &Value) {
    let (cluster, value) = (number(&case["cluster_id"]), hex(text(case, "value_hex")));
    let shards: Vec<_> = case["shards"].as_array().unwrap().iter().map(number).collect();
    let (encoded, decoded) = match text(case, "key") {
        SHARD_LIST => (encode_shards(cluster, &shards).1, decode_shard_list(&value)),
        _ => (encode_shard_bits(cluster, &shards), decode_shard_bits(&value)),
    };
    assert_eq!((encoded.into(), decoded), (value, Some((cluster, shards))));
}

fn check_record(case: &Value) {
    let record: Enr = text(case, "enr").parse().unwrap();
    assert_eq!(case["enr"], record.to_string());
    let signed = record.signed();
    let (cluster, shards) = record.shards().unzip();
    let names = record.capabilities().into_iter().map(|capability| format!("{capability:?}").to_lowercase());
    let listed = without_ids(&record).split_off(signed.tcp4().iter().count());
    let found = json!({
        "seq": record.sequence(),
        "size_bytes": record.to_rlp().len(),
        "peer_id": record.peer_id().to_string(),
        "ip": signed.ip4(),
        "tcp": signed.tcp4(),
        "udp": signed.udp4(),
        "capabilities": names.collect::<Vec<_>>(),
        "cluster_id": cluster,
        "shards": shards,
        "multiaddrs": Some(listed).filter(|listed| !listed.is_empty()),
    });
    for (key, value) in found.as_object().unwrap() {
        assert_eq!(*value, case["decoded"][key], "{key} of {record}");
    }
}
