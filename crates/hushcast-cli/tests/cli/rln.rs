//! Networks with RLN, as users set them up.

use std::fs;
use std::time::{Duration, Instant};

use hushcast_testkit::{Evm, free_port, http};

use crate::support::*;

/// So long an epoch that no test meets the end of one.
const NO_END: &str = "90years";

#[track_caller]
fn assert_nothing_was_refused(up: &Up) {
    let metrics = up.client().get("/metrics").body;
    assert!(
        metrics.contains("waku_relay_rejected_total 0") && !metrics.contains("waku_rln_refused_total{"),
        "{metrics}"
    );
}

fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "it never came about");
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn new_credential(home: &Home, limit: &str) -> String {
    home.ok(&["rln", "new", "--limit", limit]).text()
}

/// A hub that owns `ops`, and a member that runs no `up`.
struct Network {
    hub: Home,
    up: Up,
    member: Home,
    list: String,
}

impl Network {
    fn new(limit: &str, epoch: &str) -> Self {
        let (hub, member) = (Home::new(), Home::new());
        let list = hub.beside("members.txt");
        fs::write(&list, new_credential(&hub, limit) + &new_credential(&member, limit)).unwrap();
        let up = hub.up(&["--rln-members", &list, "--rln-epoch", epoch]);
        hub.ok(&["new", "ops", "--as", "hub"]);
        member.ok(&["join", &hub.invite(&["--as", "web1"]), "--rln-members", &list, "--timeout", "100s"]);
        Self { hub, up, member, list }
    }
}

#[test]
fn a_thousand_alerts_on_ten_an_epoch_arrive_in_order_across_kills() {
    let Network { hub, up, member, .. } = Network::new("10", "30s");
    let reader = hub.start(&["listen", "ops", "--json"]);
    let alerts: Vec<_> = (0..1000).map(|number| format!("disk {number} is full")).collect();
    let mut sender = member.up(&[]);
    let mut unsent = alerts.iter();
    while member.status()["rln"]["holding_back"] == false {
        member.ok(&["send", "ops", unsent.next().expect("the quota never held anything back")]);
    }
    for (round, batch) in unsent.as_slice().chunks(200).enumerate() {
        member.feed(&["send", "ops", "--lines"], batch.join("\n").as_bytes()).ok();
        // Some kills come with messages waiting, and the others just after an id was used.
        eventually(|| round % 2 == 0 || member.status()["rln"]["holding_back"] == false);
        drop(sender);
        sender = member.up(&[]);
    }
    for alert in &alerts {
        assert_eq!(brief(&reader.event()), *alert);
    }
    // The hub checks every proof: an id past the limit has none, and one that was used before is refused.
    assert_nothing_was_refused(&up);
    println!("{} envelopes, the hub's own included", up.client().metric("waku_relay_messages_total"));
}

#[test]
fn a_joiner_is_told_each_step_and_a_restored_home_waits() {
    let Network { hub, up, member, list } = Network::new("100", NO_END);
    member.ok(&["send", "ops", "without up", "--timeout", "100s"]);
    assert_eq!(hub.news(), ["without up"]);
    let quota = &member.status()["rln"];
    assert!(quota["limit"] == 100 && (80..99).contains(&quota["left"].as_u64().unwrap()), "{quota}");
    assert!(member.ok(&["doctor"]).text().contains("of 100 left in this epoch"));
    member.run(&["rln", "new"]).fails(1, "--force");

    let (newcomer, code) = (Home::new(), hub.invite(&["--as", "web2"]));
    newcomer.run(&["join", &code]).fails(1, "run `hushcast rln new`");
    let line = new_credential(&newcomer, "20");
    assert_eq!(newcomer.ok(&["rln", "show"]).text(), line);
    newcomer.run(&["join", &code, "--rln-rpc", "http://127.0.0.1:1"]).fails(2, "join with --rln-members");
    newcomer
        .run(&["join", &code, "--rln-members", &newcomer.beside("none")])
        .fails(1, "cannot use the RLN member list");
    newcomer.run(&["join", &code, "--rln-members", &list]).fails(1, "not in the group").fails(1, line.trim());
    let members = fs::read_to_string(&list).unwrap();
    fs::write(&list, format!("{members}{line}")).unwrap();
    newcomer.ok(&["join", &code, "--timeout", "100s"]);

    let backup = member.beside("backup");
    member.ok(&["backup", &backup]);
    member.ok(&["send", "ops", "after the backup", "--timeout", "100s"]);
    member.ok(&["restore", &backup, "--force"]);
    member.run(&["send", "ops", "held", "--timeout", "3s"]).fails(75, "safe in the outbox");
    eventually(|| member.status()["obstacle"].as_str().is_some_and(|words| words.contains("this epoch is skipped")));
    assert_nothing_was_refused(&up);

    fs::write(&list, members).unwrap();
    newcomer.run(&["send", "ops", "removed"]).fails(75, "not in the group");
    newcomer.run(&["doctor"]).fails(1, "problem");
    newcomer.run(&["rln"]).fails(1, "not in the group");
    assert_eq!(hub.news(), ["after the backup"]);
}

#[test]
fn a_removed_member_does_not_get_in_through_its_own_store() {
    let Network { hub, up: _up, member, list } = Network::new("100", NO_END);
    let (members, old_copy) = (fs::read_to_string(&list).unwrap(), member.beside("members.txt"));
    fs::write(&old_copy, &members).unwrap();
    fs::write(&list, members.lines().next().unwrap()).unwrap();
    eventually(|| hub.status()["rln"]["members"] == 1);
    let _sender = member.up(&["--rln-members", &old_copy]);
    member.ok(&["send", "ops", "removed"]);
    eventually(|| member.status()["obstacle"].as_str().is_some_and(|words| words.contains("does not keep")));
    assert_eq!(hub.news(), [""; 0]);

    fs::write(&list, members).unwrap();
    member.ok(&["flush", "--timeout", "100s"]);
    assert_eq!(hub.news(), ["removed"]);
}

#[test]
fn a_home_that_was_copied_or_put_back_skips_the_epoch() {
    let (home, copy) = (Home::new(), Home::new());
    let (list, database) = (home.beside("members.txt"), home.beside("home.db"));
    fs::write(&list, new_credential(&home, "10")).unwrap();
    let skips = |home: &Home| {
        let up = home.up(&["--rln-members", &list, "--rln-epoch", NO_END]);
        let skipping = home.status()["rln"]["skipping"].as_bool().unwrap();
        assert_eq!(up.process.stop(), Some(0));
        skipping
    };
    assert!(!skips(&home));
    assert!(std::process::Command::new("cp").arg("-a").args([&home.path, &copy.path]).status().unwrap().success());
    assert!(skips(&copy));

    fs::copy(home.path.join("home.db"), &database).unwrap();
    assert!(!skips(&home));
    fs::copy(&database, home.path.join("home.db")).unwrap();
    assert!(skips(&home));
}

#[test]
fn the_rest_api_spends_the_quota_and_no_more() {
    let hub = Home::new();
    let list = hub.beside("members.txt");
    fs::write(&list, "").unwrap();
    let up = hub.up(&["--rln-members", &list, "--rln-epoch", NO_END, "--waku-rest", "127.0.0.1:0"]);
    let port = up.rest_port();
    let body = r#"{"payload":"aGk=","contentTopic":"/app/1/chat/proto"}"#;
    let post = || http(port, "POST", "/relay/v1/auto/messages", &[("Content-Type", "application/json")], body).unwrap();
    assert!(post().body.contains("no RLN credential"));

    fs::write(&list, new_credential(&hub, "2")).unwrap();
    eventually(|| hub.status()["rln"]["left"] == 2);
    assert_eq!([post().status, post().status], [200, 200]);
    assert!(post().body.contains("quota"));
    drop(up);
    let _up = hub.up(&[]);
    assert_eq!(hub.status()["rln"]["left"], 0);
}

#[test]
fn bad_settings_of_rln_are_refused_with_their_cause() {
    let home = Home::new();
    let up =
        |args: &[&str]| home.run(&[&["up", "--bind", "/ip4/127.0.0.1/tcp/0", "--http", "127.0.0.1:0"], args].concat());
    let (list, contract) = (home.beside("members.txt"), "0x".to_owned() + &"1".repeat(40));
    let nowhere = format!("http://127.0.0.1:{}/a-key-that-is-a-secret", free_port().unwrap());
    home.run(&["rln", "show"]).fails(1, "no home");
    home.run(&["rln", "new", "--limit", "0"]).fails(2, "--limit");
    up(&["--rln-members", &list]).fails(1, "No such file");
    fs::write(&list, "# members\nweb1\n").unwrap();
    up(&["--rln-members", &list]).fails(1, "line 2");
    up(&["--rln-members", &list, "--rln-epoch", "1500ms"]).fails(2, "whole number of seconds");
    up(&["--rln-members", &list, "--rln-rpc", &nowhere]).fails(2, "a list or a registry");
    up(&["--rln-epoch", "1m"]).fails(2, "needs a group");
    up(&["--rln-rpc", &nowhere]).fails(2, "--rln-contract");
    up(&["--rln-rpc", &nowhere, "--rln-contract", "0x12"]).fails(2, "40 hexadecimal digits");
    for (url, status, cause) in [
        ("wss://127.0.0.1/secret", 2, "must look like"),
        ("http://127.0.0.1:secret#1@127.0.0.1:1/", 2, "%23"),
        (&nowhere, 1, "cannot be reached"),
    ] {
        assert!(!up(&["--rln-rpc", url, "--rln-contract", &contract]).fails(status, cause).stderr.contains("secret"));
    }
    home.run(&["rln", "import", &list]).fails(1, "not an RLN keystore");
    home.run(&["rln"]).fails(1, "RLN is off");
}

#[test]
#[ignore = "needs anvil and solc"]
fn a_network_on_a_chain_keeps_its_messages_while_the_chain_is_away() {
    let (evm, hub, member) = (Evm::start().unwrap(), Home::new(), Home::new());
    let commitments = [&hub, &member].map(|home| home.ok(&["rln", "new", "--json"]).json()[0]["commitment"].clone());
    let [hubs, members] = commitments.each_ref().map(|commitment| commitment.as_str().unwrap());
    evm.register(hubs, 100).unwrap();
    let url = evm.url();
    let twn = ["up", "--preset", "twn", "--rln-rpc", &url, "--bind", "/ip4/127.0.0.1/tcp/0", "--discv5-port", "0"];
    Home::new().run(&twn).fails(1, "serves chain 1234, and the RLN registry is on chain 59141");
    Home::new().run(&[&twn[..], &["--rln-chain-id", "1234"]].concat()).fails(1, "no RLN registry at 0xb9cd878c");
    let elsewhere = Home::new();
    let on_twn = elsewhere.up(&[&twn[1..5], &["--rln-chain-id", "1234", "--rln-contract", Evm::REGISTRY]].concat());
    let status = elsewhere.status();
    assert!(status["cluster"] == 1 && status["rln"]["epoch_seconds"] == 600 && status["rln"]["root"].is_string());
    drop(on_twn);

    let _up = hub.up(&["--rln-rpc", &url, "--rln-contract", Evm::REGISTRY]);
    hub.ok(&["new", "ops", "--as", "hub"]);
    let code = hub.invite(&["--as", "web1"]);
    member.run(&["join", &code]).fails(1, &format!("{} on chain 1234", Evm::REGISTRY));
    member.run(&["join", &code, "--rln-rpc", &url]).fails(1, &format!("register the commitment {members}"));
    evm.register(members, 50).unwrap();
    member.ok(&["join", &code, "--timeout", "100s"]);
    assert_eq!(member.status()["rln"]["limit"], 50);

    evm.while_away(|| {
        member.run(&["send", "ops", "kept", "--timeout", "1s"]).fails(75, "has not answered");
    })
    .unwrap();
    member.ok(&["flush", "--timeout", "100s"]);
    assert_eq!(hub.news(), ["kept"]);

    drop(evm);
    member.run(&["send", "ops", "kept too"]).fails(75, "the chain cannot be reached");
    let _waiting = member.up(&[]);
    assert_eq!(member.status()["channels"][0]["outbox"]["waiting"], 1);
}

#[test]
#[ignore = "needs anvil, solc and nwaku: set NWAKU"]
fn a_keystore_that_nwaku_wrote_is_imported() {
    let (evm, home) = (Evm::start().unwrap(), Home::new());
    let keystore = home.beside("rlnKeystore.json");
    for limit in [20, 30] {
        evm.nwaku_keystore(keystore.as_ref(), "open sesame", limit).unwrap();
    }
    home.feed(&["rln", "import", &keystore], b"sesame\n").fails(1, "the password is wrong");
    home.feed(&["rln", "import", &keystore], b"open sesame").fails(1, "pick one with --index");
    home.feed(&["rln", "import", &keystore, "--index", "1"], b"\xef\xbb\xbfopen sesame\r\n").ok();
    let _up = home.up(&["--rln-rpc", &evm.url(), "--rln-contract", Evm::REGISTRY, "--rln-epoch", "2s"]);
    let status = &home.ok(&["rln", "--json"]).json()[0];
    assert!(status["limit"] == 30 && status["left"] == 0 && status["skipping"] == true, "{status}");
    eventually(|| home.status()["rln"]["left"] == 30);
}

#[test]
fn what_takes_a_tree_needs_no_quota() {
    let (hub, other, follower) = (Home::new(), Home::new(), Home::new());
    let list = hub.beside("members.txt");
    fs::write(&list, new_credential(&hub, "20") + &new_credential(&other, "20")).unwrap();
    let options = ["--trees", "--rln-members", &list, "--rln-epoch", NO_END];
    let up = hub.up(&options);
    let _other = other.up(&[&options[..], &["--peer", &up.address]].concat());
    hub.ok(&["new", "ops", "--kind", "pair", "--carrier", "tree"]);
    other.ok(&["join", &hub.invite(&["--as", "other"]), "--timeout", "100s"]);
    let reader = other.start(&["listen", "ops", "--json"]);
    for number in 0..25 {
        hub.ok(&["send", "ops", &number.to_string()]);
        assert_eq!(brief(&reader.event()), number.to_string());
    }

    hub.ok(&["new", "news", "--kind", "feed"]);
    follower.ok(&["join", hub.ok(&["invite", "news"]).text().trim(), "--timeout", "100s"]);
    let following = follower.start(&["listen", "news", "--json"]);
    hub.ok(&["send", "news", "for all"]);
    assert_eq!(brief(&following.event()), "for all");
    assert_nothing_was_refused(&up);
}
