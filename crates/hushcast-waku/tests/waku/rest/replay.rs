//! One recorded run of nwaku v0.38.1's REST API, played against nodes of ours with the same keys and roles.
//!
//! A refusal must have the recorded status, and an answer the recorded JSON. Left out of that are
//! the wording of explanations, random ids and ports, and the times at which nodes stamped messages.

use std::{
    collections::{BTreeMap, HashSet},
    env, fs,
    path::Path,
    time::{Duration, SystemTime},
};

use data_encoding::{BASE64, HEXLOWER};
use hushcast_testkit::Response;
use hushcast_waku::{Config, DiscoveryConfig, Multiaddr, NodeKey, WakuMessage};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{JSON, Served};
use crate::support::*;

const SECOND: i64 = 1_000_000_000;

/// The deliberate differences: the exchanges, our status for them, and why. `docs/waku-node.md` lists them.
const DIFFERENCES: &[(&[u64], u16, &str)] = &[
    (&[3, 4], 200, "the version is ours"),
    (&[37, 38, 41], 403, "no web page is allowed"),
    (&[35], 200, "HEAD is answered like GET"),
    (&[55, 56, 57, 58, 277], 400, "a topic that is no shard of the cluster is refused"),
    (&[278], 503, "a filter that nobody can serve is refused"),
    (&[97, 112], 400, "a message that no peer would take is refused"),
    (&[122], 200, "a full cache stays in order"),
    (&[123, 125], 200, "autosharding is always on"),
    (&[272], 503, "autosharding is always on"),
    (&[322, 323], 505, "autosharding is always on"),
    (&[153, 209], 400, "a query for more than ten content topics is refused"),
    (&[231], 200, "a cursor of zeros is an unknown cursor"),
    (&[298, 319, 421], 200, "a repeated message succeeds, and is relayed once"),
    (&[438, 440, 441], 200, "a node that stores a message has published it"),
    (&[295], 404, "a client over the rate waits"),
    (&[442, 443, 444, 445, 446, 447], 200, "a client over the rate waits"),
    (&[27], 200, "service nodes are connected from the start"),
    (&[339, 349, 350], 200, "the two relays mesh, which in the recording they did not"),
    (&[338, 340, 341, 361, 371], 200, "a light node lists the relay protocol, with no shards"),
    (&[436], 200, "unsubscribing leaves the node's own shards relayed"),
    (&[367], 400, "a peer of another cluster is refused"),
    (&[373, 374, 375, 376], 404, "the log level is not set through the API"),
    (&[448], 200, "the admin routes are always on"),
];

struct Replay {
    recorded_nodes: Value,
    nodes: BTreeMap<String, Served>,
    /// What is added to the system's clock to get the recording's time.
    offset: i64,
    /// The timestamps and hashes of the messages that recorded requests spell out.
    known: HashSet<String>,
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the recordings: set WAKU_RECORDINGS to their folder"]
async fn recorded_exchanges_get_the_same_answers() {
    let folder = env::var_os("WAKU_RECORDINGS").expect("set WAKU_RECORDINGS");
    let read = |path: &Path| serde_json::from_str::<Value>(&fs::read_to_string(path).unwrap()).unwrap();
    let files = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    let recordings = files.filter(|path| path.file_name().unwrap().to_string_lossy().starts_with("rest_"));
    let mut exchanges: Vec<Value> = recordings.filter_map(|path| read(&path).as_array().cloned()).flatten().collect();
    exchanges.sort_by_key(|exchange| exchange["seq"].as_u64());

    let mut replay = Replay {
        recorded_nodes: read(&Path::new(&folder).join("rest_nodes.json")),
        nodes: BTreeMap::new(),
        offset: 0,
        known: exchanges.iter().flat_map(spelled_out).collect(),
    };
    let (mut answers, mut refusals, mut differences, mut failures) = (0, 0, 0, Vec::new());
    for exchange in &exchanges {
        let seq = exchange["seq"].as_u64().unwrap();
        replay.prepare(seq, exchange).await;
        let difference = DIFFERENCES.iter().find(|(listed, ..)| listed.contains(&seq));
        let (status, mismatch) = replay.play(exchange, difference.is_none()).await;
        match (difference, mismatch) {
            (None, None) if status == 200 => answers += 1,
            (None, None) => refusals += 1,
            (Some(&(_, listed, _)), Some(_)) if listed == status => differences += 1,
            (_, mismatch) => failures.push(format!("{seq} {} gave {status}: {mismatch:?}", exchange["case"])),
        }
    }
    println!("{answers} same answers, {refusals} same refusals, {differences} deliberate differences");
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(answers > 0);
}

impl Replay {
    /// Does what the recorder did between exchanges.
    async fn prepare(&mut self, seq: u64, exchange: &Value) {
        match seq {
            0 => self.start(&["service", "lonely"]).await,
            23 => self.start(&["relay", "light"]).await,
            122 => self.publish_unrecorded(1, "/toy/1/cap/proto", 55, true).await,
            251 => self.publish_unrecorded(0, "/toy/1/many/proto", 105, false).await,
            // The subscription that nwaku refused at 123.
            126 => _ = self.nodes["relay"].send("DELETE", "/relay/v1/auto/subscriptions", json!(["/toy/1/a/proto"])),
            296 => _ = self.nodes["relay"].get("/relay/v1/messages/%2Fwaku%2F2%2Frs%2F16%2F0"),
            362 => self.start(&["other_cluster"]).await,
            372 => self.stop("other_cluster").await,
            377 => self.stop("service").await,
            382 => self.start(&["auto_service", "auto_relay", "auto_light"]).await,
            438 => self.stop("auto_relay").await,
            439 => self.start(&["limited_service", "limited_light"]).await,
            _ => {}
        }
        // Clocks go back only by a lot, so that messages stamped in a row keep their order.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as i64;
        let offset = exchange["at_ns"].as_i64().unwrap() - now;
        if !(offset..offset + SECOND).contains(&self.offset) {
            self.offset = offset;
        }
        self.nodes.values().for_each(|served| served.node.correct_clock(self.offset));
    }

    async fn start(&mut self, names: &[&str]) {
        for &name in names {
            let flags = self.recorded_nodes[name]["args"].as_array().unwrap().iter().filter_map(Value::as_str);
            let flags: Vec<_> = flags.filter_map(|flag| flag.strip_prefix("--")?.split_once('=')).collect();
            let all = |name: &'static str| flags.iter().filter(move |flag| flag.0 == name).map(|flag| flag.1);
            let is = |name, value| all(name).any(|given| given == value);
            let key = HEXLOWER.decode(all("nodekey").next().unwrap().as_bytes()).unwrap();
            let named = ["staticnode", "storenode"].into_iter().flat_map(all);
            let mut config = Config {
                key: NodeKey::from_bytes(key.try_into().unwrap()).unwrap(),
                bind: relay().bind,
                peers: named.map(|address| self.with_our_ports(address).parse().unwrap()).collect(),
                store: store().store.filter(|_| is("store", "true")),
                serve_lightpush: is("lightpush", "true"),
                filter_server: relay().filter_server.filter(|_| is("filter", "true")),
                discovery: Some(DiscoveryConfig { peer_exchange: false, ..Default::default() }),
                ..Config::new(all("cluster-id").next().unwrap().parse().unwrap(), 8)
            };
            if is("relay", "false") || all("shard").next().is_some() {
                config.shards = all("shard").map(|shard| shard.parse().unwrap()).collect();
            }
            let served = Served::new(start(config).await).await;
            let mut peers = served.node.peers();
            soon(peers.wait_for(|peers| peers.iter().all(|peer| !peer.shards.is_empty()))).await.unwrap();
            self.nodes.insert(name.to_owned(), served);
        }
    }

    async fn stop(&self, name: &str) {
        let stopped = &self.nodes[name].node;
        stopped.shutdown().await;
        for mut peers in self.nodes.values().map(|served| served.node.peers()) {
            let gone = peers.wait_for(|peers| peers.iter().all(|it| it.id != stopped.peer_id() || !it.connected));
            let _stopped_too = soon(gone).await;
        }
    }

    async fn publish_unrecorded(&self, shard: u16, content_topic: &str, count: u64, ephemeral: bool) {
        let mut arrivals = self.nodes["service"].node.subscribe();
        for number in 0..count {
            let (content_topic, ephemeral) = (content_topic.to_owned(), Some(ephemeral));
            let message = WakuMessage { content_topic, ephemeral, ..message(number, 8) };
            let hash = self.nodes["relay"].node.publish(shard, message).await.unwrap().hash;
            while next_hash(&mut arrivals).await != hash {}
        }
    }

    fn with_our_ports(&self, text: &str) -> String {
        self.nodes.iter().fold(text.to_owned(), |text, (name, served)| {
            let (theirs, ours) = (self.recorded_nodes[name]["addr"].as_str().unwrap(), served.node.addresses());
            let (ours, escaped) = (ours[0].to_string(), |address: &str| address.replace('/', "%2F"));
            text.replace(theirs, &ours).replace(&escaped(theirs), &escaped(&ours))
        })
    }

    /// Returns our status, and how our answer differs. The recorder paused for messages to travel;
    /// a `patient` replay asks again instead, and adds up what it reads from a cache.
    async fn play(&self, exchange: &Value, patient: bool) -> (u16, Option<String>) {
        let text = |field: &str| exchange[field].as_str().unwrap_or_default();
        let (method, path) = (text("method"), self.with_our_ports(text("path")));
        let body = self.with_our_ports(&request_body(exchange));
        let headers = match exchange["request_headers"].as_object() {
            Some(headers) => headers.iter().map(|(name, value)| (name.as_str(), value.as_str().unwrap())).collect(),
            None => vec![JSON],
        };
        let is_cache = path.contains("/messages/");
        let (deadline, mut read) = (Instant::now() + Duration::from_secs(10), Vec::new());
        loop {
            let mut response = self.nodes[text("node")].call(method, &path, &headers, &body);
            if let (true, Ok(Value::Array(more))) = (is_cache, serde_json::from_str(&response.body)) {
                read.extend(more);
                response.body = json!(read).to_string();
            }
            let mismatch = self.compare(exchange, &response);
            if mismatch.is_none() || method != "GET" || !patient || Instant::now() > deadline {
                return (response.status, mismatch);
            }
            sleep(Duration::from_millis(20)).await;
        }
    }

    fn compare(&self, exchange: &Value, ours: &Response) -> Option<String> {
        let (status, content_type) = (&exchange["status"], exchange["content_type"].as_str().unwrap_or_default());
        let is_json = content_type == "application/json";
        if *status != ours.status || is_json != (ours.content_type == "application/json") {
            return Some(format!("nwaku gave {status} in {content_type}; ours is {ours:?}"));
        }
        let same = match exchange["response_body"].as_str() {
            Some(theirs) if is_json => {
                let [theirs, ours] = [theirs, &ours.body].map(|body| self.essence(serde_json::from_str(body).unwrap()));
                return (theirs != ours).then(|| format!("nwaku gave {theirs}; ours is {ours}"));
            }
            Some(theirs) => ours.status != 200 || theirs == ours.body,
            None => ours.body.starts_with(exchange["response_body"]["prefix"].as_str().unwrap()),
        };
        (!same).then(|| format!("ours is {:.200}", ours.body))
    }

    /// An answer without what no two runs, or no two programs, have in common.
    fn essence(&self, value: Value) -> Value {
        let fields = match value {
            Value::Object(fields) => fields,
            Value::Array(items) => {
                let mut items: Vec<_> = items.into_iter().map(|item| self.essence(item)).collect();
                items.retain(|item| item.get("Rendezvous").is_none());
                items.sort_by_key(|item| (item["multiaddr"].to_string(), item["shard"].as_u64()));
                return items.into();
            }
            other => return other,
        };
        let is_store_answer = fields.contains_key("messages");
        let field = |(name, value): (String, Value)| {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let value = match name.as_str() {
                "score" => return None,
                "desc" | "agent" | "origin" | "enrUri" => json!("given"),
                "statusDesc" => json!(text == "OK"),
                "requestId" if is_store_answer => json!(text.is_empty()),
                "timestamp" | "messageHash" | "paginationCursor" if !self.known.contains(&text) => json!("unrecorded"),
                "multiaddr" => peer_of(&value),
                "listenAddresses" => value.as_array()?.iter().map(peer_of).collect(),
                // The relay joins shard 5 on the way. nwaku shows that only to peers that connect later.
                "shards" => value.as_array()?.iter().filter(|shard| **shard != 5).cloned().collect(),
                "protocols" => services(&value),
                _ => self.essence(value),
            };
            Some((name, value))
        };
        Value::Object(fields.into_iter().filter_map(field).collect())
    }
}

fn peer_of(address: &Value) -> Value {
    address.as_str().unwrap().parse::<Multiaddr>().unwrap().pop().unwrap().to_string().into()
}

/// The Waku protocols in a list that both programs have.
fn services(protocols: &Value) -> Value {
    let mut protocols: Vec<_> = protocols.as_array().unwrap().iter().filter_map(Value::as_str).collect();
    protocols.retain(|protocol| protocol.starts_with("/vac/waku/") && !protocol.contains("rendezvous"));
    protocols.sort_unstable();
    protocols.into()
}

/// Of a long body the recording has the start and the length. The rest is a run of `x` in base64,
/// and the fields of an ephemeral message.
fn request_body(exchange: &Value) -> String {
    let body = &exchange["request_body"];
    let Some(prefix) = body["prefix"].as_str() else {
        return body.as_str().unwrap_or_default().to_owned();
    };
    let start = &prefix[..prefix.find("eHh4").unwrap()];
    let end = "}".repeat(start.matches('{').count());
    let end =
        format!(r#"", "contentTopic": "/toy/1/big/proto", "timestamp": {}, "ephemeral": true{end}"#, exchange["at_ns"]);
    let payload = body["length"].as_u64().unwrap() as usize - start.len() - end.len();
    format!("{start}{}{end}", "eHh4".repeat(payload / 4))
}

/// The timestamp of the message in a request, and its hash on each shard.
fn spelled_out(exchange: &Value) -> Vec<String> {
    let body: Value = serde_json::from_str(exchange["request_body"].as_str().unwrap_or_default()).unwrap_or_default();
    let fields = body.get("message").unwrap_or(&body);
    let bytes = |name: &str| {
        let mut text = fields[name].as_str()?.to_owned();
        text.extend(std::iter::repeat_n('=', text.len().next_multiple_of(4) - text.len()));
        BASE64.decode(text.as_bytes()).ok().map(Into::into)
    };
    let message = WakuMessage {
        payload: bytes("payload").unwrap_or_default(),
        content_topic: fields["contentTopic"].as_str().unwrap_or_default().to_owned(),
        timestamp: fields["timestamp"].as_i64(),
        meta: bytes("meta"),
        ..Default::default()
    };
    let hashes = (0..8).map(|shard| format!("0x{}", message.hash(&format!("/waku/2/rs/16/{shard}"))));
    hashes.chain([fields["timestamp"].to_string()]).collect()
}
