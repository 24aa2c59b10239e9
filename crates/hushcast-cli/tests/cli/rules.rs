//! `--id`, `--schema`, and files as users save them.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use crate::support::*;

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn an_id_is_sent_once_by_commands_that_run_side_by_side() {
    let (home, _up) = Home::serving(&["ops"]);
    let send = || home.ok(&["send", "ops", "backup failed", "--id", "backup", "--json"]).json().remove(0);
    let mut answers: Vec<_> =
        std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(send)).map(|sent| sent.join().unwrap())).into();
    answers.sort_by_key(|answer| answer["count"].as_u64());
    assert_eq!(
        answers.iter().map(|answer| answer["event"].as_str().unwrap()).collect::<Vec<_>>(),
        ["duplicate", "duplicate", "duplicate", "sent"]
    );
    assert_eq!(answers[0]["id"], answers[3]["id"]);
    home.ok(&["send", "ops", "again", "--id", "backup", "--id-ttl", "0"]);
    assert_eq!(home.news(), ["backup failed", "again"]);
    home.run(&["send", "ops", "x", "--id", ""]).fails(2, "an id has 1 to");
}

#[test]
fn a_schema_is_checked_by_the_writer_and_again_by_the_reader() {
    let ((owner, _up), member) = (Home::serving(&[]), Home::new());
    let (shared, own) = (owner.beside("shared.json"), owner.beside("own.json"));
    fs::write(&shared, utf16("{\r\n  \"type\": \"number\"\r\n}\r\n")).unwrap();
    fs::write(&own, r#"{"maximum": 10}"#).unwrap();
    owner.ok(&["new", "ops", "--schema", &shared, "--as", "hub"]);
    owner.admit(&member, "web1");
    member.run(&["send", "ops", "words"]).fails(65, "it is not JSON");
    member.ok(&["set", "ops", "--schema", &own]);
    let refusal = owner.feed(&["send", "ops", "--lines"], b"1\n\n99\n3\n[]\n5\n").fails(65, "line 5: ");
    assert!(refusal.stderr.contains("The first 3 lines went"));

    let events = member.ok(&["listen", "ops", "--json", "--count", "2"]).json();
    assert_eq!(events.iter().map(brief).collect::<Vec<_>>(), ["1", "rejected hub", "3"]);
    assert_eq!((&events[1]["seq"], &events[2]["seq"]), (&2.into(), &3.into()));
    fs::write(&own, "{\"type\": 3}").unwrap();
    owner.run(&["set", "ops", "--schema", &own]).fails(2, "own.json: the schema is unusable");
    fs::write(&own, r#"{"host": "db1", "used": 91}"#).unwrap();
    owner.run(&["set", "ops", "--schema", &own]).fails(2, "not a sample message");
    owner.ok(&["set", "ops", "--no-schema"]);
    owner.ok(&["send", "ops", "words"]);
}

#[test]
fn a_schema_that_comes_in_the_middle_of_the_lines_keeps_those_before_the_refused_one() {
    let (home, _up) = Home::serving(&["ops"]);
    let listener = home.start(&["listen", "ops", "--consumer", "watching"]);
    let mut send = home.command(&["send", "ops", "--lines"]);
    let mut sender = send.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut input = sender.stdin.take().unwrap();
    input.write_all(b"words\n").unwrap();
    assert_eq!(listener.try_line().unwrap(), "words");

    fs::write(home.beside("schema.json"), r#"{"type": "number"}"#).unwrap();
    home.ok(&["set", "ops", "--schema", &home.beside("schema.json")]);
    input.write_all(b"1\n\n2\nmore words\n3\n").unwrap();
    Ran::from(sender.wait_with_output().unwrap()).fails(65, "line 5: ").fails(65, "The first 3 lines went");
    assert_eq!(home.news(), ["words", "1", "2"]);
}

#[test]
fn lines_from_windows_or_an_old_mac_are_the_same_lines() {
    let (home, _up) = Home::serving(&["ops"]);
    let in_utf8 = ["one\nt\u{fc}\n", "\u{feff}one\r\nt\u{fc}", "one\rt\u{fc}\r"].map(Vec::from);
    for input in in_utf8.into_iter().chain([utf16("one\r\nt\u{fc}\r\n")]) {
        home.feed(&["send", "ops", "--lines"], &input).ok();
        assert_eq!(home.news(), ["one", "t\u{fc}"]);
    }
    home.feed(&["send", "ops", "--lines"], b"a log\nof a terminal\r\n").ok();
    assert_eq!(home.news(), ["a log", "of a terminal\r"]);
}
