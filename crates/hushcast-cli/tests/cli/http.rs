//! Tokens, other origins, and `/v1` against its description.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;

use data_encoding::{BASE64, BASE64URL_NOPAD};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_token_does_what_it_was_made_for_until_it_is_revoked() {
    let (home, up) = Home::serving(&["ops", "ops/critical"]);
    let nobody = up.client().with_token("");
    let description = up.client().get("/v1/openapi.json").json();
    for (path, methods) in description["paths"].as_object().unwrap() {
        for method in
            methods.as_object().unwrap().keys().filter(|method| (&**path, &***method) != ("/v1/session", "post"))
        {
            let path = path.replace(['{', '}'], "");
            nobody.ask(&method.to_uppercase(), &path, &[], "").fails(401, "hushcast token new");
        }
    }
    for path in ["/metrics", "/ops/json", "/ops/trigger", "/hooks/grafana/ops", "/unknown", "/"] {
        assert_eq!(nobody.get(path).status, 401, "{path}");
    }
    assert_eq!(nobody.get("/health").status, 200);
    nobody.post("/v1/session", json!({ "code": "" })).fails(401, "link");

    let writer = Client::new(&home.path, &up.http, &["--channel", "ops", "--write"]);
    let reader = Client::new(&home.path, &up.http, &["--read"]);
    writer.post("/ops", "one").json();
    for refused in
        [writer.post("/ops/critical", "x"), writer.get("/ops/json"), writer.get("/metrics"), reader.post("/ops", "x")]
    {
        refused.fails(403, "may not");
    }
    for client in [&writer, &reader] {
        client.post("/v1/tokens", "{}").fails(403, "manage");
        client.ask("PUT", "/v1/channels/ops/consumers/default", &[], r#"{"position":1}"#).fails(403, "may not");
    }
    assert_eq!(writer.get("/v1/channels").json(), json!([]));
    up.client().post("/v1/tokens", json!({ "write": false })).fails(400, "leave out both");

    let basic = |pair: String| format!("Basic {}", BASE64.encode(pair.as_bytes()));
    for authorization in [basic(format!("anyone:{}", reader.token)), basic(format!(":{}", reader.token))] {
        nobody.ask("GET", "/ops/auth", &[("Authorization", &authorization)], "").json();
        nobody.get(&format!("/ops/auth?auth={}", BASE64URL_NOPAD.encode(authorization.as_bytes()))).json();
    }

    let mut stream = reader.stream("/ops/json");
    assert!(stream.next().unwrap().contains("open"));
    let listed = home.ok(&["token", "list", "--json"]);
    assert!(!listed.text().contains(&reader.token) && !home.files().iter().any(|file| contains(file, &reader.token)));
    home.ok(&["token", "revoke", listed.json()[2]["id"].as_str().unwrap()]);
    assert_eq!(stream.next(), None);
    reader.get("/ops/auth").fails(401, "revoked");
    Client::new(&home.path, &up.http, &["--expires", "0s"]).get("/ops/auth").fails(401, "expired");
}

fn contains(file: &std::path::Path, text: &str) -> bool {
    std::fs::read(file).is_ok_and(|bytes| bytes.windows(text.len()).any(|window| window == text.as_bytes()))
}

#[test]
fn another_origin_is_refused_even_with_a_token() {
    let (_home, up) = Home::serving(&["ops"]);
    let post = |headers: &[(&str, &str)]| up.client().ask("POST", "/ops", headers, "hello").status;
    assert_eq!(post(&[("Origin", &up.http)]), 200);
    assert_eq!(post(&[("Origin", "https://proxy.example"), ("Sec-Fetch-Site", "same-origin")]), 200);
    for header in [("Origin", "http://127.0.0.1:1"), ("Origin", "null"), ("Sec-Fetch-Site", "same-site")] {
        assert_eq!(post(&[header]), 403, "{header:?}");
    }
}

#[test]
fn connections_that_say_nothing_keep_no_sender_out() {
    let (_home, up) = Home::serving(&["ops"]);
    let mut subscriber = up.client().stream("/ops/raw");
    let connect = |_| TcpStream::connect(up.http.trim_start_matches("http://")).unwrap();
    let mut idle: Vec<_> = (0..600).map(connect).collect();
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0, "the oldest is closed");
    up.client().post("/ops", "through").json();
    assert_eq!(subscriber.nth(1).unwrap(), "through");

    let head = format!(
        "POST /ops HTTP/1.1\r\nAuthorization: Bearer {}\r\nContent-Length: 9999999999\r\n\r\n",
        up.client().token
    );
    let (huge, mut answer) = (&mut idle[599], [0; 12]);
    huge.write_all(head.as_bytes()).and_then(|()| huge.read_exact(&mut answer)).unwrap();
    assert_eq!(&answer, b"HTTP/1.1 413");
}

/// Checks each request and answer against the description, and notes which operations were used.
struct Tour {
    client: Client,
    description: Value,
    used: BTreeSet<String>,
}

impl Tour {
    #[track_caller]
    fn check(&self, content: &Value, instance: &Value) {
        let mut schema = content.as_object().unwrap().values().next().unwrap()["schema"].clone();
        schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
        schema["components"] = self.description["components"].clone();
        let schema: hushcast::Schema = schema.to_string().parse().unwrap();
        assert_eq!(schema.check(instance.to_string().as_bytes()), Ok(()), "{instance}");
    }

    #[track_caller]
    fn call(&mut self, id: &str, arguments: &[&str], body: Value) -> Vec<Value> {
        let paths = self.description["paths"].as_object().unwrap();
        let mut all =
            paths.iter().flat_map(|(path, methods)| methods.as_object().unwrap().iter().map(move |it| (path, it)));
        let (path, (method, operation)) = all.find(|(_, (_, operation))| operation["operationId"] == id).unwrap();
        let mut arguments = arguments.iter().copied();
        let parts: Vec<_> =
            path.split('/').map(|part| if part.starts_with('{') { arguments.next().unwrap() } else { part }).collect();
        let path = parts.join("/") + arguments.next().unwrap_or_default();
        if !body.is_null() {
            self.check(&operation["requestBody"]["content"], &body);
        }
        let answer = self.client.ask(
            &method.to_uppercase(),
            &path,
            &[],
            if body.is_null() { String::new() } else { body.to_string() },
        );
        let (lines, response) = (answer.lines(), &operation["responses"][answer.status.to_string()]);
        assert!(response.is_object(), "{id} answered {}", answer.status);
        lines.iter().for_each(|line| self.check(&response["content"], line));
        self.used.insert(id.into());
        lines
    }
}

#[test]
fn every_described_operation_works_as_described() {
    let ((home, up), (other, other_up)) = (Home::serving(&[]), Home::serving(&["theirs"]));
    let description = up.client().get("/v1/openapi.json").json();
    let mut tour = Tour { client: up.client().clone(), description, used: ["logIn".into()].into() };
    let word = |answer: Vec<Value>, field: &str| answer[0][field].as_str().unwrap().to_owned();
    let none = Value::Null;

    tour.call(
        "createChannel",
        &[],
        json!({ "name": "ops", "as": "hub", "settings": { "buckets": 4, "gap_wait": "5s" } }),
    );
    tour.call("createChannel", &[], json!({ "name": "ops/db" }));
    tour.call("createChannel", &[], json!({ "name": "app", "kind": "topic", "topic": "/app/1/alerts/json" }));
    let changed =
        tour.call("changeChannel", &["ops__db"], json!({ "schema": { "type": "number" }, "expect_every": 300 }));
    assert_eq!((&changed[0]["buckets"], &changed[0]["schemas"]), (&json!(4), &json!([{ "type": "number" }])));
    up.client().post("/v1/channels/ops%2Fdb/messages", json!({ "text": "words" })).fails(422, "schema");
    up.client().post("/v1/channels/ops/messages", json!({ "txet": "typo" })).fails(400, "txet");

    let code = word(tour.call("invite", &["ops"], json!({ "as": "web1" })), "code");
    other.ok(&["join", &code]);
    let spare = word(tour.call("invite", &["ops"], json!({})), "id");
    assert_eq!(tour.call("listInvites", &[], none.clone())[0][0]["id"], spare);
    tour.call("revokeInvite", &[&spare], none.clone());
    let code = other.ok(&["invite", "theirs"]).text();
    assert_eq!(word(tour.call("join", &[], json!({ "code": code, "timeout": "100s" })), "channel"), "theirs");

    let message =
        json!({ "text": "disk full", "severity": "critical", "id": "job", "wait": "delivered", "timeout": 100 });
    assert_eq!(word(tour.call("send", &["ops"], message.clone()), "state"), "delivered");
    assert_eq!(word(tour.call("send", &["ops"], message), "event"), "duplicate");
    assert_eq!(word(tour.call("send", &["app"], json!({ "base64": "/w==", "wait": "delivered" })), "state"), "queued");
    up.client().post("/hooks/alertmanager/ops", json!({ "alerts": [{ "labels": { "alertname": "Down" } }] })).json();
    assert_eq!(tour.call("listAlerts", &["ops"], none.clone())[0][0]["labels"]["alertname"], "Down");
    assert_eq!(tour.call("readEvents", &["ops", "?consumer=pager"], none.clone()).len(), 2);
    tour.call("acknowledge", &["ops", "pager"], json!({ "position": 1 }));
    assert_eq!(word(tour.call("readEvents", &["ops", "?consumer=pager"], none.clone()), "status"), "firing");
    assert_eq!(home.ok(&["listen", "ops", "--consumer", "pager", "--once", "--json"]).json().len(), 2);
    let all = tour.call("readAllEvents", &["?last=5"], none.clone());
    assert_eq!(all.iter().map(|event| event["channel"].as_str().unwrap()).collect::<Vec<_>>(), ["ops", "app", "ops"]);

    for id in
        ["describeApi", "describeSession", "listChannels", "status", "examine", "flush", "listPeers", "listTokens"]
    {
        tour.call(id, &[], none.clone());
    }
    tour.call("createChannel", &[], json!({ "name": "news", "kind": "feed", "settings": { "depth": 1 } }));
    let key = "ab".repeat(32);
    assert_eq!(tour.call("vouch", &["news", &key], none.clone())[0]["vouches"], json!([key]));
    assert_eq!(tour.call("withdrawVouch", &["news", &key], none.clone())[0]["vouches"], json!([]));
    let follower = Home::new();
    follower.run(&["join", &word(tour.call("invite", &["news"], json!({})), "code")]).fails(75, "--trees");
    follower.run(&["send", "news", "a reader's word"]).fails(65, "may only read");
    tour.call("describeChannel", &["app"], none.clone());
    for (channel, public) in [("ops", false), ("app", true)] {
        assert_eq!(tour.call("measurePrivacy", &[channel], none.clone())[0]["public"], public);
    }
    assert_eq!(tour.call("removeMember", &["ops", "web1"], none.clone())[0]["members"].as_array().unwrap().len(), 1);
    tour.call("addPeer", &[], json!({ "addr": other_up.address }));
    tour.call("removePeer", &[other_up.address.rsplit('/').next().unwrap()], none.clone());
    let token = word(tour.call("newToken", &[], json!({ "read": true, "expires": "1h" })), "id");
    tour.call("revokeToken", &[&token], none.clone());
    tour.call("logOut", &[], none);
    assert_eq!(tour.used.len(), tour.description.to_string().matches("operationId").count());
}
