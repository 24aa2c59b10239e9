//! Each mistake gets an error that names it, and harms nothing.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use crate::support::*;

#[test]
fn invites_that_are_mistyped_cut_off_used_or_expired() {
    let (server, first, second) = (Home::new(), Home::new(), Home::new());
    let _up = server.up(&[]);
    server.ok(&["new", "ops"]);
    let code = server.invite(&[]);
    let typo = format!("{}{}{}", &code[..60], if &code[60..61] == "a" { "b" } else { "a" }, &code[61..]);
    second.run(&["join", &typo]).fails(1, "mistyped");
    second.run(&["join", &code[..100]]).fails(1, "cut off");
    second.run(&["join", "hello"]).fails(1, "not an invite");
    assert!(!second.path.exists());

    let wrapped: Vec<_> = code.as_bytes().chunks(72).map(|line| str::from_utf8(line).unwrap()).collect();
    first.ok(&["join", &format!("  {} \r\n", wrapped.join("\r\n> "))]);
    first.ok(&[&["join"], &wrapped[..]].concat());
    second.run(&["join", &code]).fails(1, "already been used");
    second.run(&["join", &server.invite(&["--expires", "0s"])]).fails(1, "expired");

    let revoked = server.ok(&["invite", "ops", "--json"]).json().remove(0);
    assert_eq!(server.ok(&["invites", "--json"]).json()[0]["id"], revoked["id"]);
    server.ok(&["invites", "revoke", revoked["id"].as_str().unwrap()]);
    second.run(&["join", revoked["code"].as_str().unwrap()]).fails(1, "revoked");

    second.ok(&["new", "ops"]);
    let reader = server.invite(&["--role", "reader"]);
    second.run(&["join", &reader]).fails(1, "--name");
    second.ok(&["join", &reader, "--name", "theirs"]);
    second.run(&["send", "theirs", "text"]).fails(65, "may only read");
    second.run(&["invite", "theirs"]).fails(1, "only the owner");
}

#[test]
fn unknown_channels_bad_names_and_oversized_messages() {
    let home = Home::new();
    for command in [&["send", "ops", "text"][..], &["status"], &["listen", "ops"], &["peers"]] {
        home.run(command).fails(1, &format!("there is no home in {}", home.path.display()));
    }
    assert!(!home.path.exists());

    let _up = home.up(&[]);
    home.ok(&["new", "ops"]);
    for command in ["send", "listen", "invite", "members", "status", "set"] {
        home.run(&[command, "opz"]).fails(1, "no channel \"opz\"");
    }
    home.run(&["new", "ops"]).fails(1, "already has");
    home.run(&["new", "two words"]).fails(2, "cannot name a channel");
    home.run(&["new", "other", "--rotate", "nonce"]).fails(2, "needs a pair");
    home.run(&["new", "other", "--as", "a\x1b[2Jb"]).fails(2, "cannot name a member");
    home.run(&["peers", "add", "/ip4/127.0.0.1/tcp/1"]).fails(2, "/p2p/");

    let too_large = vec![b'x'; (1 << 20) + 1];
    home.feed(&["send", "ops"], &too_large).fails(65, "the limit is 1 MiB");
    home.run(&["send", "ops", "text", "--title", &"t".repeat(2000)]).fails(65, "the title has 2000 bytes");
    home.feed(&["send", "ops", "--lines"], &[b"fits\n", &too_large[..], b"\nlater\n"].concat())
        .fails(65, "line 2 is too large");
    assert_eq!(home.news(), ["fits"]);
    assert_eq!(home.ok(&["channels", "--json"]).json().len(), 1);

    assert!(home.feed(&["send", "ops"], b"").ok().stderr.contains("nothing was sent") && home.news().is_empty());
    home.ok(&["new", "ops/critical"]);
    home.run(&["invite", "ops/critical"]).fails(2, "the same members as all of");
    home.run(&["remove", "ops/critical", "anyone"]).fails(2, "the same members as all of");
}

#[test]
fn a_taken_port() {
    let (first, second) = (Home::new(), Home::new());
    let up = first.up(&[]);
    let port = up.bind().rsplit('/').next().unwrap().to_owned();
    second.run(&["up", "--bind", &up.bind(), "--http", "127.0.0.1:0"]).fails(1, &port);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let http = taken.local_addr().unwrap().to_string();
    second.run(&["up", "--bind", "/ip4/127.0.0.1/tcp/0", "--http", &http]).fails(1, &format!("{http} is taken"));
    second.run(&["up", "--bind", "/ip4/127.0.0.1/tcp/0", "--http", "8787"]).fails(2, "like 127.0.0.1:8787");
}

#[test]
fn a_damaged_or_newer_home_is_named_and_left_as_it_is() {
    let home = Home::new();
    home.ok(&["new", "ops"]);
    let database = home.path.join("home.db");
    let whole = fs::read(&database).unwrap();
    let mut newer = whole.clone();
    newer[63] = 2;
    let scribbled = [&whole[..4096], &vec![0xaa; whole.len() - 4096][..]].concat();
    for (bytes, cause) in [
        (&[][..], "damaged"),
        (b"some text", "damaged"),
        (&whole[..5000], "damaged"),
        (&scribbled, "damaged"),
        (&newer, "format version 2"),
    ] {
        fs::write(&database, bytes).unwrap();
        home.run(&["new", "other"]).fails(1, cause).fails(1, "home.db");
        home.run(&["send", "ops", "text"]).fails(1, cause);
        assert!(fs::read(&database).unwrap() == bytes);
    }
    fs::write(&database, whole).unwrap();
    home.ok(&["send", "ops", "text", "--wait", "queued"]);
}

#[test]
fn the_configuration_file_is_read_and_its_mistakes_are_located() {
    let home = Home::new();
    fs::create_dir(&home.path).unwrap();
    let write = |text: &str| fs::write(home.path.join("hushcast.toml"), text).unwrap();
    write(
        "\u{feff}# saved on Windows\r\ncluster = 5\r\nshard-count = 4\r\nshard = [0, 1]\r\nretention = \"time:1d\"\r\n",
    );
    let up = home.up(&["--shard-count", "2"]);
    write("retenton = \"time:30d\"\n");
    assert!(home.ok(&["new", "ops"]).stderr.contains("retenton"));
    home.ok(&["send", "ops", "disk full", "--wait", "queued"]);
    assert_eq!(home.news(), ["disk full"]);
    drop(up);
    write("");
    assert_eq!((home.status()["cluster"].as_u64(), home.status()["shard_count"].as_u64()), (Some(5), Some(2)));
    write("cluster = 5\nclustre = 6\n");
    home.run(&["status"]).fails(1, "line 2").fails(1, "clustre");
    write("retention = [\"forever\"]\n");
    home.run(&["status"]).fails(1, "\"forever\" is not a retention limit");
}

/// Runs a script in which `$HUSHCAST_HOME` is on a small file system of its own, mounted at `disk`.
fn on_a_small_disk(script: &str) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    let script = format!(
        "set -eu; mkdir disk; mount -t tmpfs -o size=6m none disk; hushcast() {{ {BINARY} \"$@\"; }}\n{script}"
    );
    let mut shell = Command::new("unshare");
    shell
        .args(["-rmpf", "sh", "-c", &script])
        .current_dir(&folder)
        .env("HUSHCAST_HOME", folder.path().join("disk/home"));
    Ran::from(shell.output().unwrap()).ok()
}

#[test]
#[ignore = "needs the right to make mount namespaces"]
fn a_read_only_home() {
    let ran = on_a_small_disk(
        "hushcast new ops >/dev/null
         mount -o remount,ro disk
         hushcast send ops lost || echo status $?
         mount -o remount,rw disk
         hushcast send ops kept --wait queued
         hushcast listen ops --once",
    );
    assert_eq!(ran.text(), "status 1\nkept\n");
    assert!(ran.stderr.contains("read-only"), "{}", ran.stderr);
}

#[test]
#[ignore = "needs the right to make mount namespaces"]
fn a_full_disk_refuses_sends_and_loses_nothing() {
    let ran = on_a_small_disk(
        r#"up() { hushcast up "$@" --bind /ip4/127.0.0.1/tcp/0 --http 127.0.0.1:0; }
           mkfifo ready
           up --home hub --json >ready &
           hub=$(head -n1 ready | grep -o '/ip4[^"]*')
           up --json --peer "$hub" >ready 2>up.log &
           head -n1 ready >/dev/null
           hushcast new ops >/dev/null
           hushcast --home other join "$(hushcast invite ops)" >/dev/null
           hushcast send ops before --wait stored
           cat /dev/zero >disk/filler 2>/dev/null || true
           head -c 900000 /dev/zero | hushcast send ops || echo status $?
           head -c 900000 /dev/zero | tr '\0' x | hushcast --home other send ops
           until grep -q 'disk is full' up.log; do sleep 0.1; done
           rm disk/filler
           hushcast listen ops --count 2 --timeout 60s | cut -c1-6
           hushcast send ops after --wait stored
           hushcast --home other listen ops --once | cut -c1-6 | sort"#,
    );
    assert_eq!(ran.text(), "status 1\nbefore\nxxxxxx\nafter\nbefore\nxxxxxx\n");
    assert!(ran.stderr.contains("the disk is full"), "{}", ran.stderr);
}
