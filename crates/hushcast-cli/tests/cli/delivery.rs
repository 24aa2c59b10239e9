//! The main job: a writer, a node that is no member, and a reader.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use hushcast_testkit::Nwaku;

use crate::support::*;

/// `LOG_FILE` names a real log to use instead.
fn log() -> Vec<u8> {
    std::env::var_os("LOG_FILE").map_or_else(|| log_lines(100_000), |path| fs::read(path).unwrap())
}

fn carries_a_log_a_large_message_and_what_came_while_the_reader_was_off(writer: &Home, reader: &Home) {
    let (log, received) = (log(), reader.beside("received"));
    let count = log.iter().filter(|&&byte| byte == b'\n').count().to_string();
    let mut listen = reader.command(&["listen", "ops", "--count", &count, "--timeout", "5m"]);
    let mut listener = listen.stdout(fs::File::create(&received).unwrap()).spawn().unwrap();
    writer.feed(&["send", "ops", "--lines"], &log).ok();
    assert!(listener.wait().unwrap().success());
    assert!(fs::read(received).unwrap() == log);

    let large: Vec<u8> = (0..1 << 20).map(|_| rand::random()).collect();
    writer.feed(&["send", "ops"], &large).ok();
    assert!(reader.ok(&["listen", "ops", "--once", "--raw"]).stdout == large);

    let while_off = log_lines(5000);
    writer.feed(&["send", "ops", "--lines"], &while_off).ok();
    assert!(reader.ok(&["listen", "ops", "--once"]).stdout == while_off);
}

fn hold_nothing_readable(files: Vec<PathBuf>) {
    let contents: Vec<_> = files.iter().filter(|path| path.is_file()).map(|path| fs::read(path).unwrap()).collect();
    assert!(contents.iter().map(Vec::len).sum::<usize>() > 2 << 20, "the envelopes are there");
    for (text, secret) in contents.iter().map(|bytes| String::from_utf8_lossy(bytes)).flat_map(|text| {
        ["status installed", "very same complaint", "writer-of-logs", "reader-of-logs", "payroll-alerts"]
            .map(|secret| (text.contains(secret), secret))
    }) {
        assert!(!text, "{secret} was kept in the clear");
    }
}

/// A name too long to turn up in ciphertext by chance.
fn use_a_channel_with_a_telling_name(writer: &Home, reader: &Home) {
    writer.ok(&["new", "ops/payroll-alerts"]);
    writer.ok(&["send", "ops/payroll-alerts", "text"]);
    assert_eq!(reader.ok(&["listen", "ops/payroll-alerts", "--once"]).text(), "text\n");
}

#[test]
fn through_a_hushcast_node_that_learns_nothing() {
    let hub = Home::new();
    let middle = hub.up(&[]);
    let (writer, reader) = writer_and_reader(&[&middle.address], &[], "group");
    carries_a_log_a_large_message_and_what_came_while_the_reader_was_off(&writer, &reader);
    use_a_channel_with_a_telling_name(&writer, &reader);
    hold_nothing_readable(hub.files());
}

pub fn nwaku_store() -> Nwaku {
    Nwaku::start(42, 8, &["--store=true", "--store-message-db-url=sqlite://store.sqlite3"]).unwrap()
}

#[test]
#[ignore = "needs nwaku: set NWAKU"]
fn through_a_stock_nwaku_that_learns_nothing() {
    let nwaku = nwaku_store();
    let (writer, reader) = writer_and_reader(&[nwaku.multiaddr()], &["cluster = 42"], "group");
    carries_a_log_a_large_message_and_what_came_while_the_reader_was_off(&writer, &reader);
    use_a_channel_with_a_telling_name(&writer, &reader);
    hold_nothing_readable(nwaku.directory().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect());
}

#[test]
fn twenty_sends_at_once_on_one_home_arrive_once_each() {
    let hub = Home::new();
    let middle = hub.up(&[]);
    for kind in ["group", "pair"] {
        let (writer, reader) = writer_and_reader(&[&middle.address], &[], kind);
        let texts: BTreeSet<_> = (0..20).map(|number| format!("alert {number}")).collect();
        let senders: Vec<_> = texts
            .iter()
            .map(|text| writer.command(&["send", "ops", text]).stderr(Stdio::piped()).spawn().unwrap())
            .collect();
        senders.into_iter().for_each(|sender| _ = Ran::from(sender.wait_with_output().unwrap()).ok());
        let mut news = reader.news();
        assert_eq!(news, writer.news());
        news.sort();
        assert_eq!(news, Vec::from_iter(texts));
    }
}

#[test]
fn what_cannot_be_sent_waits_in_the_outbox() {
    let hub = Home::new();
    let middle = hub.up(&[]);
    let (writer, reader) = writer_and_reader(&[&middle.address], &[], "group");
    let bind = middle.bind();
    drop(middle);
    writer
        .run(&["send", "ops", "one", "--timeout", "500ms"])
        .fails(75, "no peer can be reached")
        .fails(75, "safe in the outbox");
    writer.ok(&["send", "ops", "two", "--wait", "queued"]);
    writer.run(&["flush", "--timeout", "500ms"]).fails(75, "2 messages safe in the outbox");
    reader.run(&["listen", "ops", "--once"]).fails(75, "no peer can be reached");

    let _middle = hub.up_on(&bind, &[]);
    writer.ok(&["flush"]);
    writer
        .run(&["send", "ops", "three", "--wait", "delivered", "--timeout", "2s"])
        .fails(75, "no acknowledgement yet from reader-of-logs");
    assert_eq!(reader.news(), ["one", "two", "three"]);
    let _listener = reader.start(&["listen", "ops"]);
    writer.ok(&["send", "ops", "four", "--wait", "delivered"]);
    assert_eq!(writer.status()["channels"][0]["members"][1]["acknowledged"], 4);
}
