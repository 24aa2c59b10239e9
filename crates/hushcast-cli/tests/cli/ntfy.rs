//! ntfy's API, by hand and with ntfy's own client.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

fn texts(answer: Answer) -> Vec<String> {
    answer.lines().iter().map(|object| object["message"].as_str().unwrap().into()).collect()
}

#[test]
fn every_way_to_publish_gives_the_message_that_was_meant() {
    let (home, up) = Home::serving(&["ops", "ops/db", "health"]);
    let client = up.client();
    let headers = [
        ("X-Title", "=?UTF-8?B?R3LDvMOfZQ==?="),
        ("prio", "urgent"),
        ("ta", "disk, 日本"),
        ("Click", "https://status.example/1"),
        ("md", "yes"),
    ];
    let answer = client.ask("PUT", "/ops?title=loses", &headers, " disk full\n").json();
    client.ask("GET", "/ops/trigger?m=one%5Cntwo&p=4", &[("Priority", "u=3, i")], "").json();
    client
        .post("/", json!({ "topic": "ops", "message": "form", "tags": ["a"], "attach": "https://files.example/log" }))
        .json();
    client.ask("POST", "/ops", &[], b"\xff\x00").json();
    (0..2).for_each(|_| drop(client.ask("POST", "/ops", &[("Idempotency-Key", "job-1")], "").json()));

    let events = home.ok(&["listen", "ops", "--once", "--json"]).json();
    let fields =
        |event: &Value| ["title", "severity", "tags", "link", "text", "base64"].map(|name| event[name].clone());
    assert_eq!(
        json!(events.iter().map(fields).collect::<Vec<_>>()),
        json!([
            ["Grüße", "critical", ["disk", "日本"], "https://status.example/1", "disk full", null],
            [null, "warning", null, null, "one\ntwo", null],
            [null, "info", ["a"], null, "form\nhttps://files.example/log", null],
            [null, "info", null, null, null, "/wA="],
            [null, "info", null, null, "triggered", null],
        ])
    );
    assert!(events[0]["id"].as_str().unwrap().starts_with(answer["id"].as_str().unwrap()) && answer["priority"] == 5);

    for path in ["/ops/db", "/ops__db", "/health"] {
        client.post(path, path).json();
    }
    assert_eq!(texts(client.get("/health,ops__db/json?poll=1")), ["/ops/db", "/ops__db", "/health"]);
    client.post("/ops?priority=9", "x").fails(400, "40007");
    client.post("/ops?in=10m", "x").fails(400, "no delayed messages");
    client.post("/other", "x").fails(404, "no channel");
    client.get("/ops/json?since=soon").fails(400, "40008");
}

#[test]
fn a_subscriber_resumes_filters_and_hears_of_trouble_in_every_format() {
    let (home, up) = Home::serving(&["ops"]);
    let client = up.client();
    let first = client.post("/ops?tags=a,b", "one").json();
    client.post("/ops?p=5", "two").json();
    let poll = |query: &str| texts(client.get(&format!("/ops/json?poll=1&{query}")));
    for since in ["all", "1h", "1", "unknownid123"] {
        assert_eq!(poll(&format!("since={since}")), ["one", "two"], "{since}");
    }
    for query in [&format!("since={}", first["id"].as_str().unwrap()), "since=latest", "priority=high,urgent", "m=two"]
    {
        assert_eq!(poll(query), ["two"], "{query}");
    }
    assert_eq!((poll("tags=b,a"), poll("since=none"), poll("since=99999999999")), (vec!["one".into()], vec![], vec![]));

    let [mut json, sse, raw] = ["json?p=5", "sse", "raw"].map(|format| client.stream(&format!("/ops/{format}")));
    let auth = data_encoding::BASE64URL_NOPAD.encode(format!("Bearer {}", client.token).as_bytes());
    let (mut socket, _) =
        tungstenite::connect(format!("{}/ops/ws?auth={auth}", up.http.replace("http", "ws"))).unwrap();
    client.post("/ops?click=javascript:alert(1)", "three\n\nevent: forged").json();
    let sse: Vec<_> = sse.take(5).collect();
    assert!(
        sse[0] == "event: open" && sse[3].starts_with("data: {") && sse[4].is_empty() && !sse[3].contains("script"),
        "{sse:?}"
    );
    assert_eq!(raw.take(2).collect::<Vec<_>>(), ["", "three  event: forged"]);
    let frames = [(); 2].map(|()| socket.read().unwrap().to_string());
    assert!(frames[0].contains("\"open\"") && frames[1].contains("three"), "{frames:?}");

    home.admit(&Home::new(), "web1");
    home.ok(&["set", "ops", "--expect-every", "1s"]);
    let trouble: Value = serde_json::from_str(&json.find(|line| line.contains("\"message\"")).unwrap()).unwrap();
    assert_eq!(trouble["title"], "hushcast: silent");
    client.post("/ops", "four").json();
    assert_eq!(poll(&format!("since={}", trouble["id"].as_str().unwrap())), ["four"]);
}

#[test]
#[ignore = "needs ntfy and curl, and a network of loopback alone"]
fn the_real_client_and_curl_publish_and_subscribe() {
    hushcast_testkit::require_loopback_only().unwrap();
    let (home, up) = Home::serving(&["ops", "ops/db"]);
    let (token, topic) = (&up.client().token, format!("{}/ops__db", up.http));
    let ntfy = |args: &[&str]| {
        let mut command = Command::new(std::env::var_os("NTFY").expect("set NTFY to the path of ntfy"));
        command.env("HOME", &home.path).env("XDG_CONFIG_HOME", &home.path).args(args);
        command
    };
    let run = |command: &mut Command| Ran::from(command.output().unwrap()).ok();
    let first = run(&mut ntfy(&["publish", "-k", token, "-t", "Grüße", "-p", "high", "--tags", "a,b", &topic, "one"]));
    let first = first.json().remove(0);
    assert_eq!((&first["title"], &first["priority"], &first["tags"]), (&json!("Grüße"), &json!(4), &json!(["a", "b"])));
    run(Command::new("curl").args(["-fsS", "-u", &format!(":{token}"), "-d", "two", &topic]));

    let poll = |since: &str| {
        let objects =
            run(&mut ntfy(&["subscribe", "-u", &format!("me:{token}"), "--poll", "--since", since, &topic])).json();
        objects.iter().map(|object| object["message"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!([poll("all"), poll("10m")], [["one", "two"]; 2]);
    assert_eq!(poll(first["id"].as_str().unwrap()), ["two"]);

    let follower =
        Running::start(&mut ntfy(&["subscribe", "-k", token, "--since", "latest", &topic, r#"echo "$m $p""#]));
    assert!(follower.try_line().unwrap().starts_with("two"));
    home.feed(&["send", "ops/db"], &[b'a'; 70_000]).ok();
    assert!(follower.try_line().unwrap().contains("aaa… (too long for ntfy"));
    home.ok(&["send", "ops/db", "three", "--severity", "critical"]);
    assert_eq!(follower.try_line().unwrap(), "three 5");
    assert!(!ntfy(&["publish", &topic, "no token"]).output().unwrap().status.success());
}
