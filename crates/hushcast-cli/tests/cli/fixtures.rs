//! What format 1 wrote stays readable, whatever the date, and a newer format is refused untouched.
//!
//! `UPDATE_FIXTURES=1 cargo test --test cli fixtures` makes the files anew. Once a format has been released, its
//! files must stay as they are: give the next format a folder beside them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use data_encoding::{BASE32_NOPAD, BASE64};
use hushcast::system_time;
use hushcast_testkit::http;
use rusqlite::Connection;
use rusqlite::config::DbConfig;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::node::wait_for;
use crate::support::*;

const SERVING: [&str; 5] = ["--trees", "--retention", "capacity:1000", "--waku-rest", "127.0.0.1:0"];
const HOOK: &str = "/hooks/alertmanager/ops";

fn fixture(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/1");
        if std::env::var_os("UPDATE_FIXTURES").is_some() {
            make(&folder);
        }
        folder
    });
    FOLDER.join(name)
}

fn text(name: &str) -> String {
    fs::read_to_string(fixture(name)).unwrap().trim().into()
}

fn envelopes() -> Vec<Value> {
    text("envelopes.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn alert(status: &str) -> Value {
    json!({ "alerts": [{ "status": status, "labels": { "alertname": "Disk" }, "startsAt": "2020-01-01T00:00:00Z" }] })
}

fn stored_since(up: &Up, time: i64) -> Vec<Value> {
    let path = format!("/store/v3/messages?includeData=true&ascending=true&pageSize=100&startTime={time}000000");
    let page: Value = serde_json::from_str(&http(up.rest_port(), "GET", &path, &[], "").unwrap().body).unwrap();
    page["messages"].as_array().unwrap().iter().map(|entry| entry["message"].clone()).collect()
}

fn publish(up: &Up, envelope: &Value) {
    let (path, json) = ("/relay/v1/auto/messages", [("Content-Type", "application/json")]);
    // The store refuses a message this old, but the node's own home hears it.
    http(up.rest_port(), "POST", path, &json, &envelope.to_string()).unwrap();
}

/// The next events that `consumer` has not read.
fn next(home: &Home, channel: &str, consumer: &str, count: usize) -> Vec<Value> {
    let count = count.to_string();
    home.ok(&["listen", channel, "--consumer", consumer, "--count", &count, "--json", "--timeout", "100s"]).json()
}

fn texts(events: Vec<Value>) -> Vec<String> {
    events.iter().map(brief).collect()
}

/// `desk` owns a group, a pair and a feed. `web1` is in the first two, and keeps the archive.
fn make(folder: &Path) {
    let (desk, web1) = (Home::new(), Home::new());
    let up = web1.up(&SERVING);
    for (channel, kind) in [("ops", "group"), ("two", "pair"), ("news", "feed")] {
        desk.ok(&["new", channel, "--kind", kind, "--as", "desk"]);
    }
    let invite = desk.invite(&["--as", "newcomer", "--expires", "36500d"]);
    let codes = ["ops", "two"].map(|channel| desk.ok(&["invite", channel, "--as", "web1"]).text());
    desk.ok(&["peers", "add", &up.address]);
    let answering = desk.start(&["listen", "news", "--consumer", "answering"]);
    codes.iter().for_each(|code| drop(web1.ok(&["join", code.trim()])));
    desk.ok(&["send", "news", "posted"]);
    for channel in ["ops", "two"] {
        web1.ok(&["send", channel, "first", "--wait", "delivered"]);
    }
    up.client().post(HOOK, alert("firing")).json();
    wait_for(|| !desk.ok(&["alerts", "ops", "--json"]).json().is_empty());
    answering.stop();
    next(&desk, "ops", "pager", 1);

    // No fixture may dial a peer, whose port would later be a stranger's.
    desk.ok(&["peers", "remove", up.address.rsplit('/').next().unwrap()]);
    let token = desk.ok(&["token", "new"]).text();
    let apart = system_time();
    for channel in ["ops", "two", "news"] {
        desk.ok(&["send", channel, "unsent", "--id", "once", "--wait", "queued"]);
    }
    for channel in ["ops", "two"] {
        web1.ok(&["send", channel, "under way", "--wait", "queued"]);
    }
    wait_for(|| stored_since(&up, apart).len() >= 2);
    let envelopes: String = stored_since(&up, apart).iter().map(|envelope| format!("{envelope}\n")).collect();
    assert_eq!(up.process.stop(), Some(0));
    assert!([&desk, &web1].iter().all(|home| home.ok(&["peers", "--json"]).json().is_empty()));

    fs::create_dir_all(folder).unwrap();
    for (home, file, name) in
        [(&desk, "home.db", "desk.db"), (&web1, "home.db", "web1.db"), (&web1, "archive.db", "archive.db")]
    {
        fs::copy(home.path.join(file), folder.join(name)).unwrap();
    }
    for (name, text) in [("invite.txt", invite + "\n"), ("token.txt", token), ("envelopes.jsonl", envelopes)] {
        fs::write(folder.join(name), text).unwrap();
    }
}

fn home_with(files: &[(&str, &str)]) -> Home {
    let home = Home::new();
    fs::create_dir(&home.path).unwrap();
    files.iter().for_each(|(name, file)| _ = fs::copy(fixture(name), home.path.join(file)).unwrap());
    home
}

/// Keeps what would have expired by now, and spares it a search of the stores for each day since.
fn woken(home: Home) -> Home {
    let sql = format!("UPDATE notes SET until = {}; UPDATE stores SET fetched = {}", i64::MAX, system_time());
    Connection::open(home.path.join("home.db")).unwrap().execute_batch(&sql).unwrap();
    home
}

#[test]
fn homes_an_archive_an_invite_and_envelopes_of_format_1_are_used() {
    let mut desk = woken(home_with(&[("desk.db", "home.db")]));
    let log = desk.beside("log");
    desk.wrapper = ["sh", "-c", r#"exec "$@" 2>>"$0""#, &log].map(String::from).into();
    let up = desk.up(&SERVING);
    desk.wrapper.clear();

    let client = Client { url: up.http.clone(), token: text("token.txt") };
    assert_eq!(client.get("/two/json?poll=1").lines()[0]["message"], "first");
    assert_eq!(desk.ok(&["alerts", "ops", "--json"]).json()[0]["labels"]["alertname"], "Disk");
    let unread = next(&desk, "ops", "pager", 2);
    assert_eq!((&unread[0]["status"], &unread[1]["text"]), (&json!("firing"), &json!("unsent")));

    // A later version's envelope is named in the log, and does not use up its nametag.
    for mut envelope in envelopes() {
        let mut payload = BASE64.decode(envelope["payload"].as_str().unwrap().as_bytes()).unwrap();
        payload[26] = 2;
        envelope["payload"] = BASE64.encode(&payload).into();
        publish(&up, &envelope);
    }
    wait_for(|| fs::read_to_string(&log).unwrap().contains("has format version 2, and this hushcast reads version 1"));
    envelopes().iter().for_each(|envelope| publish(&up, envelope));
    assert_eq!(texts(next(&desk, "ops", "pager", 1)), ["under way"]);
    assert_eq!(texts(next(&desk, "two", "new", 3)), ["first", "unsent", "under way"]);

    let web1 = woken(home_with(&[("web1.db", "home.db"), ("archive.db", "archive.db")]));
    let other = web1.up(&[&SERVING[..], &["--peer", &up.address]].concat());
    let archived = stored_since(&other, 1);
    assert!(envelopes().iter().all(|envelope| archived.contains(envelope)));
    assert_eq!(texts(next(&web1, "two", "new", 3)), ["first", "under way", "unsent"]);
    assert_eq!(texts(next(&web1, "ops", "new", 4))[2..], ["under way", "unsent"]);
    other.client().post(HOOK, alert("resolved")).json();
    assert_eq!(next(&desk, "ops", "pager", 1)[0]["status"], "resolved");

    let newcomer = home_with(&[]);
    fs::write(newcomer.path.join("hushcast.toml"), format!("peer = {:?}", up.address)).unwrap();
    newcomer.ok(&["join", &text("invite.txt"), "--timeout", "100s"]);
    newcomer.ok(&["send", "ops", "hello"]);
    assert_eq!(next(&desk, "ops", "pager", 1)[0]["from"], "newcomer");
    newcomer.ok(&["join", desk.ok(&["invite", "news"]).text().trim()]);
    assert_eq!(texts(next(&newcomer, "news", "new", 2)), ["posted", "unsent"]);
}

#[test]
fn a_newer_home_backup_or_archive_is_refused_untouched_even_after_a_crash() {
    let up = ["up", "--bind", "/ip4/127.0.0.1/tcp/0", "--http", "127.0.0.1:0"];
    for (file, cause) in [("home.db", "format version 2"), ("archive.db", "format 2")] {
        for crashed in [false, true] {
            let home = home_with(&[("web1.db", "home.db"), ("archive.db", "archive.db")]);
            let path = home.path.join(file);
            let newer = Connection::open(&path).unwrap();
            newer.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, crashed).unwrap();
            newer.pragma_update(None, "user_version", 2).unwrap();
            drop(newer);
            let bytes = || [path.clone(), path.with_extension("db-wal")].map(|path| fs::read(path).unwrap_or_default());
            let before = bytes();
            home.run(&up).fails(1, cause).fails(1, file).fails(1, "upgrade");
            if file == "home.db" && !crashed {
                let restored = Home::new();
                restored.run(&["restore", path.to_str().unwrap()]).fails(1, cause);
                assert!(restored.files().iter().all(|file| !file.to_string_lossy().contains("home.db")));
            }
            assert!(bytes() == before, "{file}, crashed: {crashed}");
        }
    }
}

#[test]
fn a_newer_invite_is_refused_before_a_home_is_made() {
    let mut bytes = BASE32_NOPAD.decode(text("invite.txt")["hush1".len()..].to_uppercase().as_bytes()).unwrap();
    bytes[0] = 2;
    let (signed, checksum) = bytes.split_last_chunk_mut::<4>().unwrap();
    checksum.copy_from_slice(&Sha256::digest(signed)[..4]);
    let home = Home::new();
    home.run(&["join", &format!("hush1{}", BASE32_NOPAD.encode(&bytes))])
        .fails(1, "format version 2")
        .fails(1, "upgrade");
    assert!(!home.path.exists());
}
