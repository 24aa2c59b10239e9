//! What a newcomer does first.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::json;

use crate::support::*;

#[test]
fn the_demo_checks_itself_and_leaves_nothing_behind() {
    let (home, scratch) = (Home::new(), tempfile::tempdir().unwrap());
    let samples = Ran::from(home.command(&["demo"]).env("TMPDIR", scratch.path()).output().unwrap()).ok();
    assert!(samples.text().contains("8 of 8 lines arrived, once each and in order"));
    assert!(!home.path.exists() && scratch.path().read_dir().unwrap().next().is_none());

    assert!(home.ok(&["demo", "only line"]).text().contains(" 1 only line"));
    let report = home.feed(&["demo", "--json"], &log_lines(3000)).ok().json().remove(0);
    assert_eq!((&report["ok"], &report["received"]), (&json!(true), &json!(3000)));
    assert!(["dropped", "repeated", "reordered"].iter().all(|fault| report[fault].as_u64() > Some(0)), "{report}");
}

#[test]
fn up_new_invite_join_send_listen() {
    let (server, web1) = (Home::new(), Home::new());
    let up = server.up(&[]);
    server.ok(&["new", "ops", "--as", "hub"]);
    assert!(server.ok(&["send", "ops", "anyone?"]).stderr.contains("no other member yet"));
    assert_eq!(server.news(), ["anyone?"]);
    let code = server.invite(&["--as", "web1"]);
    let listener = server.start(&["listen", "ops", "--json"]);
    web1.ok(&["join", &code]);
    web1.ok(&["join", &code]);
    let sent = web1.ok(&["send", "ops", "disk full", "--severity", "critical", "--json"]).json().remove(0);

    let event = listener.event();
    let expected = json!({
        "event": "message", "channel": "ops", "from": "web1", "seq": 1, "id": sent["id"], "time": event["time"],
        "severity": "critical", "text": "disk full", "late": false,
    });
    assert_eq!((event.to_string(), &sent["state"]), (expected.to_string(), &json!("stored")));
    server.ok(&["send", "ops", "on it"]);
    assert_eq!(web1.news(), ["disk full", "on it"]);
    assert_eq!(web1.news(), [""; 0]);

    server.ok(&["flush"]);
    for home in [&server, &web1] {
        let members = home.ok(&["members", "ops", "--json"]).json();
        assert_eq!((&members[0]["role"], &members[1]["member"]), (&json!("owner"), &json!("web1")));
        assert_eq!(members[1]["fingerprint"], web1.status()["fingerprint"]);
        assert!(home.ok(&["channels"]).text().contains("ops"));
        assert_eq!(home.status()["channels"][0]["outbox"]["waiting"], 0);
        home.ok(&["flush"]);
        for path in home.files().iter().chain([&home.path]) {
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
        }
    }
    assert_eq!(web1.ok(&["peers", "--json"]).json()[0]["addrs"][0], up.address);
    assert!(server.ok(&["status"]).text().contains(&up.address));

    let mut http = TcpStream::connect(up.http.trim_start_matches("http://")).unwrap();
    http.write_all(b"GET /health HTTP/1.0\r\n\r\n").unwrap();
    let mut response = String::new();
    http.read_to_string(&mut response).unwrap();
    assert!(response.starts_with("HTTP/1.0 200"), "{response}");
    assert_eq!((up.process.stop(), listener.stop()), (Some(0), Some(0)));
}

#[test]
fn up_takes_the_home_from_a_listener_and_gives_it_back() {
    let hub = Home::new();
    let middle = hub.up(&[]);
    let (writer, reader) = writer_and_reader(&[&middle.address], &[], "group");
    let listener = reader.start(&["listen", "ops", "--json"]);
    let pass = |text| {
        writer.ok(&["send", "ops", text]);
        assert_eq!(brief(&listener.event()), text);
    };
    pass("before");
    let up = reader.up(&[]);
    reader
        .run(&["up", "--bind", "/ip4/127.0.0.1/tcp/0", "--http", "127.0.0.1:0"])
        .fails(1, "another `hushcast up` is running");
    pass("during");
    drop(up);
    pass("after");
}

#[test]
fn a_join_that_timed_out_resumes_and_the_ends_need_not_run_at_once() {
    let (hub, owner, joiner) = (Home::new(), Home::new(), Home::new());
    let middle = hub.up(&["--cluster", "77", "--shard-count", "3"]);
    drop(owner.up(&["--cluster", "77", "--shard-count", "3", "--peer", &middle.address]));
    owner.ok(&["new", "ops", "--kind", "pair"]);
    let code = owner.invite(&[]);
    joiner.run(&["join", &code, "--as", "me", "--timeout", "2s"]).fails(75, "The same command resumes");
    joiner.run(&["send", "ops", "text"]).fails(1, "run the same `hushcast join` again");
    owner.ok(&["flush"]);
    owner.ok(&["send", "ops", "welcome"]);
    assert_eq!(joiner.feed(&["join", "-"], code.as_bytes()).ok().text(), "Joined ops as me.\n");
    assert_eq!(joiner.news(), ["welcome"]);
}

#[test]
fn a_deep_home_works() {
    let mut home = Home::new();
    home.path.push("a".repeat(200));
    let _up = home.up(&[]);
    home.ok(&["new", "ops"]);
    home.ok(&["send", "ops", "deep"]);
    assert_eq!(home.news(), ["deep"]);
}

#[test]
#[ignore = "needs the right to make network namespaces"]
fn as_typed_between_two_network_namespaces() {
    let script = r#"
        set -eu
        mount -t tmpfs none /run
        for host in a b; do ip netns add $host; ip -n $host link set lo up; done
        ip link add a0 netns a type veth peer name b0 netns b
        ip -n a addr add 192.0.2.1/24 dev a0; ip -n a link set a0 up
        ip -n b addr add 192.0.2.2/24 dev b0; ip -n b link set b0 up
        on() { host=$1; shift; HOME=$PWD/$host ip netns exec "$host" "$@"; }
        on a hushcast up >/dev/null &
        on a hushcast new ops
        code=$(on a hushcast invite ops --as web1)
        on b hushcast join "$code"
        on b hushcast send ops "disk full" --severity critical
        on a hushcast listen ops --count 1 --timeout 60s
    "#;
    let folder = tempfile::tempdir().unwrap();
    let path = format!("{}:{}", BINARY.trim_end_matches("/hushcast"), std::env::var("PATH").unwrap());
    let mut shell = Command::new("unshare");
    // Its own process namespace takes `up` along when the script ends.
    shell.args(["-rnmpf", "sh", "-c", script]).current_dir(&folder).env_clear().env("PATH", path);
    assert!(Ran::from(shell.output().unwrap()).ok().text().ends_with("Joined ops as web1.\ndisk full\n"));
    assert!(folder.path().join("b/.local/share/hushcast/home.db").exists());
}
