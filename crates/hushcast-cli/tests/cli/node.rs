//! `up` as a Waku node: its REST API, WebSocket listeners and metrics.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use hushcast_testkit::{Response, http, self_signed};

use crate::support::*;

fn get(url: &str, path: &str) -> Response {
    http(url.rsplit(':').next().unwrap().parse().unwrap(), "GET", path, &[], "").unwrap()
}

/// Keeps asking, for what gives no sign when it has happened.
#[track_caller]
pub fn wait_for(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn rest_api_shows_envelopes_and_nothing_of_the_channel() {
    let home = Home::new();
    let listen = ["--bind", "/ip4/127.0.0.1/tcp/0", "--http", "127.0.0.1:0", "--waku-rest", "127.0.0.1:0"];
    let up = home.start(&[&["up", "--json"], &listen[..]].concat());
    let ready = up.event();
    let rest = ready["waku_rest"].as_str().unwrap();
    assert!(get(rest, "/info").body.contains(ready["addrs"][0].as_str().unwrap()));

    home.ok(&["new", "ops"]);
    home.admit(&Home::new(), "reader");
    home.ok(&["send", "ops", "disk full", "--wait", "queued"]);
    wait_for(|| get(rest, "/store/v3/messages?includeData=true").body.contains("/hushcast/"));
    for path in ["/ops/json", "/v1/channels", "/metrics", "/"] {
        assert_eq!(get(rest, path).status, 404, "{path}");
    }
    assert!(Client::new(&home.path, ready["http"].as_str().unwrap(), &[]).metric("waku_relay_messages_total") > 0);
    assert_eq!(up.stop(), Some(0));
}

#[test]
fn channel_works_over_websocket_and_secure_websocket() {
    let hub = Home::new();
    let plain = hub.up_on("/ip4/127.0.0.1/tcp/0/ws", &[]);
    let (writer, reader) = writer_and_reader(&[&plain.address], &[], "group");
    writer.ok(&["send", "ops", "hello"]);
    assert_eq!(reader.news(), ["hello"]);
    drop(plain);

    let wss = "/ip4/127.0.0.1/tcp/0/wss";
    hub.run(&["up", "--bind", wss]).fails(2, "--tls-cert-file");
    let (chain, key) = self_signed(Path::new(&hub.beside(""))).unwrap();
    let tls = ["--tls-cert-file", chain.to_str().unwrap(), "--tls-key-file", key.to_str().unwrap()];
    let secure = hub.up_on(wss, &tls);
    let other = Home::new();
    let other = other.up(&[&tls[..], &["--peer", &secure.address]].concat());
    wait_for(|| other.client().metric("waku_connected_peers") == 1);
}

#[test]
fn light_node_refuses_the_options_of_a_service_node() {
    let home = Home::new();
    home.run(&["up", "--light", "--shard", "0"]).fails(2, "--shard");
    std::fs::create_dir_all(&home.path).unwrap();
    std::fs::write(home.path.join("hushcast.toml"), "light = true").unwrap();
    home.run(&["up", "--bind", "/ip4/127.0.0.1/tcp/0"]).fails(2, "light");
}
