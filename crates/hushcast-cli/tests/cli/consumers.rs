//! Named consumers: pipes, commands and webhooks.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;

use serde_json::Value;

use crate::support::*;

fn home_with(lines: &str) -> Home {
    let home = Home::new();
    home.ok(&["new", "ops", "--as", "me"]);
    home.feed(&["send", "ops", "--lines", "--wait", "queued"], lines.as_bytes()).ok();
    home
}

fn shell(home: &Home, script: &str) -> String {
    let output = Command::new("sh").args(["-c", script]).env("H", BINARY).env("HUSHCAST_HOME", &home.path).output();
    Ran::from(output.unwrap()).ok().text()
}

#[test]
fn each_consumer_has_its_own_place_and_one_listener() {
    let home = home_with("a\nb\nc\n");
    assert_eq!(home.ok(&["listen", "ops", "--count", "2"]).text(), "a\nb\n");
    let pager = home.start(&["listen", "ops", "--consumer", "pager"]);
    assert_eq!(pager.try_line().unwrap(), "a");
    home.run(&["listen", "ops", "--consumer", "pager"]).fails(1, "another listener");
    assert_eq!(
        home.run(&["listen", "ops", "--count", "2", "--timeout", "1s"]).fails(75, "got 1 message of 2").text(),
        "c\n"
    );
}

#[test]
fn a_severity_filter_passes_over_messages_for_good() {
    let home = home_with("routine\n");
    home.ok(&["send", "ops", "fire", "--severity", "critical", "--wait", "queued"]);
    assert_eq!(home.ok(&["listen", "ops", "--count", "1", "--min-severity", "warning"]).text(), "fire\n");
    assert_eq!(home.news(), [""; 0]);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "elsewhere the last line that was read may come again")]
fn a_closed_pipe_loses_nothing() {
    let lines: String = (1..=3000).map(|number| format!("{number}\n")).collect();
    let home = home_with(&lines);
    assert_eq!(
        shell(&home, "$H listen ops | true; $H listen ops | head -n2; $H listen ops --once | head -n1"),
        "1\n2\n3\n"
    );
    let slow = shell(
        &home,
        "$H listen ops --consumer slow --count 5 | (sleep 2; head -n1); $H listen ops --consumer slow --count 1",
    );
    assert_eq!(slow, "1\n2\n");
    assert!(shell(&home, "$H listen ops --once | head -n1500").ends_with("\n1503\n"));
    // What `head` read in bulk may come again, but nothing is passed over.
    let rest = home.ok(&["listen", "ops", "--once"]).text();
    assert!(lines.ends_with(&rest) && rest.contains("\n1504\n"));
    assert_eq!(home.news(), [""; 0]);
}

#[test]
fn a_command_gets_the_message_as_data_and_is_retried_under_the_same_id() {
    let home = home_with("");
    let (text, out) = ("$(touch hacked) `id`; \"quoted\"\nsecond line", home.beside("out"));
    let sent = home
        .ok(&["send", "ops", text, "--title", "$HOME", "--tag", "a", "--tag", "b", "--wait", "queued", "--json"])
        .json()
        .remove(0);
    let command = format!(
        r#"echo "$HUSHCAST_ID $HUSHCAST_FROM $HUSHCAST_TITLE $HUSHCAST_TAGS" >>{out}; [ $(wc -l <{out}) = 3 ] && cat >>{out}"#
    );
    assert!(home.ok(&["listen", "ops", "--once", "--exec", &command]).stderr.contains("trying again"));
    let attempt = format!("{} me $HOME a,b\n", sent["id"].as_str().unwrap());
    assert_eq!(fs::read_to_string(out).unwrap(), attempt.repeat(3) + text);
    assert_eq!(home.news(), [""; 0]);
}

#[test]
fn an_outage_gives_nothing_up_and_a_bad_message_holds_nothing_up() {
    let home = home_with("good 1\nbad\nbad\ngood 2\n");
    home.run(&["listen", "ops", "--once", "--retry-for", "0s", "--exec", "false"]).fails(75, "keeps failing");
    let command =
        r#"case $HUSHCAST_TEXT in bad) exit 3;; good*) echo "$HUSHCAST_TEXT";; *) echo "$HUSHCAST_EVENT";; esac"#;
    let mut printed = home.ok(&["listen", "ops", "--once", "--retry-for", "300ms", "--exec", command]).text();
    printed += &home.ok(&["listen", "ops", "--once", "--exec", command]).text();
    assert_eq!(printed, "good 1\ngood 2\nfailed\nfailed\n");
    let all = home.ok(&["listen", "ops", "--once", "--json", "--consumer", "other"]).json();
    assert_eq!(
        (&all[4]["id"], all[4]["reason"].as_str()),
        (&all[1]["id"], Some("the command ended with exit status: 3"))
    );
}

#[test]
fn a_webhook_advances_only_on_success() {
    let home = home_with("one\ntwo\n");
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/hook", server.local_addr().unwrap());
    let mut listener = home.start(&["listen", "ops", "--count", "2", "--webhook", &url]);
    let texts = ["503 Busy", "302 Found\r\nLocation: /elsewhere", "204 No Content", "200 OK"].map(|status| {
        let mut request = BufReader::new(server.accept().unwrap().0);
        let head: Vec<_> = request
            .by_ref()
            .lines()
            .map(|line| line.unwrap().to_lowercase())
            .take_while(|line| !line.is_empty())
            .collect();
        let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)).unwrap();
        let body: Value =
            serde_json::from_reader(request.by_ref().take(header("content-length: ").parse().unwrap())).unwrap();
        assert_eq!((&head[0][..], Some(header("idempotency-key: "))), ("post /hook http/1.1", body["id"].as_str()));
        write!(request.into_inner(), "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n").unwrap();
        brief(&body)
    });
    assert_eq!(texts, ["one", "one", "one", "two"]);
    assert!(listener.child.wait().unwrap().success());
    assert_eq!(home.news(), [""; 0]);
}

#[test]
fn a_receiver_that_says_it_is_away_gets_everything_in_order_when_it_is_back() {
    let home = home_with("1\n2\n3\n");
    let tries = home.beside("tries");
    let command = format!("echo >>{tries}; [ $(wc -l <{tries}) -gt 3 ] || exit 75; echo $HUSHCAST_TEXT");
    let listener = home.start(&["listen", "ops", "--retry-for", "0s", "--exec", &command]);
    assert_eq!([(); 3].map(|()| listener.try_line().unwrap()), ["1", "2", "3"]);
}

#[test]
fn listening_once_through_up_always_ends() {
    let home = home_with("a\nb\n");
    let _up = home.up(&[]);
    for consumer in (0..100).map(|number| number.to_string()) {
        home.ok(&["listen", "ops", "--count", "1", "--consumer", &consumer]);
        let listener = home.start(&["listen", "ops", "--once", "--consumer", &consumer]);
        assert_eq!((listener.try_line().as_deref(), listener.try_line()), (Some("b"), None));
    }
}

#[test]
fn a_message_that_is_overtaken_is_marked_late_and_is_not_given_up_to_an_outage() {
    let home = home_with("1\n2\n3\n");
    let tries = home.beside("tries");
    let command = format!(
        "echo >>{tries}; case $(($(wc -l <{tries}))) in 1) exit 1;; 3) exit 75;; esac; echo $HUSHCAST_TEXT $HUSHCAST_LATE"
    );
    let listener = home.start(&["listen", "ops", "--retry-for", "0s", "--exec", &command]);
    assert_eq!([(); 3].map(|()| listener.try_line().unwrap()), ["2 false", "1 true", "3 false"]);
}

#[test]
fn a_receiver_that_takes_only_trouble_does_not_lose_one_message_after_another() {
    let home = home_with("bad\ngood\n");
    let only = |text| format!(r#"[ $HUSHCAST_EVENT != message ] || [ "$HUSHCAST_TEXT" = {text} ]"#);
    let stalled = ["listen", "ops", "--once", "--retry-for", "0s", "--exec"];
    home.ok(&["send", "ops", "waits", "--wait", "queued"]);
    for _ in 0..2 {
        home.run(&[&stalled[..], &[&only("good")]].concat()).fails(75, "keeps failing");
    }
    assert_eq!(home.news()[0], "waits");
}
