//! The webhooks and ntfy's ways to publish: the command's own handlers, around a home that only checks messages.

#[path = "../../../hushcast-cli/src/http/body.rs"]
mod body;
#[path = "../../../hushcast-cli/src/http/hooks.rs"]
mod hooks;
mod ntfy;
#[path = "../../../hushcast-cli/src/http/problem.rs"]
mod problem;
mod stand_ins;

use std::sync::{Arc, LazyLock};

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use hushcast::{Event, Message, MessageId};
use serde_json::json;
use tokio::runtime::Runtime;

use self::stand_ins::{self as access, Api, App, Caller, channel_of};
use crate::{Reached, Target, runtime, script};

pub const TARGET: Target =
    Target { run, seeds, goals: &["Hook", "Plain", "Json", "firing", "resolved", "AlertsTruncated", "encoded é"] };

#[derive(Clone, Copy, Debug, PartialEq)]
enum Route {
    Hook,
    /// After the body come the query and the headers.
    Plain,
    Json,
}

fn run(input: &[u8], reached: &mut Reached) {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(runtime);
    let (route, pieces) = script::read(input, &[Route::Hook, Route::Plain, Route::Json]);
    let api = Arc::new(Api::default());
    let status = RUNTIME.block_on(async {
        if route != Route::Hook {
            return ntfy::publish(&api, route == Route::Json, &pieces).await;
        }
        let answer = hooks::receive(State(api.clone()), Caller, Path("ops".into()), pieces[0].to_vec().into()).await;
        let status = answer.into_response().status();
        assert_ne!(status, StatusCode::PAYLOAD_TOO_LARGE, "no alert is refused for its size");
        status
    });
    assert!(!status.is_server_error(), "the sender would try again for ever");
    reached.extend(status.is_success().then(|| format!("{route:?}")));

    for content in api.home.take() {
        reached.extend(content.title.clone().filter(|title| title == "encoded é"));
        reached.extend(content.alert.as_ref().and_then(|alert| alert.labels.get("alertname").cloned()));
        let (from, id) = ("sender".into(), MessageId([0; 32]));
        let event = Event::Message(Message { from, verified: true, seq: 1, id, time: 0, late: false, content });
        reached.extend(crate::event::to_json("ops", &event)["status"].as_str().map(String::from));
        assert!(!crate::event::to_words(&event).contains('\x1b'), "text stays text on a terminal");
        ntfy::show(event);
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let alert = |status: &str| {
        json!({
            "status": status, "startsAt": "2027-01-02T07:15:00.5+01:00", "endsAt": "0001-01-01T00:00:00Z",
            "labels": { "alertname": "Disk", "instance": "db1", "severity": "warning", "n": 1, "none": null },
            "annotations": { "summary": "full\n", "runbook": "r\u{1b}" }, "generatorURL": "http://localhost/g",
        })
    };
    let alertmanager = json!({
        "status": "firing", "alerts": [alert("firing"), alert("resolved")], "groupKey": "{}", "truncatedAlerts": 3,
        "groupLabels": { "alertname": "Disk" }, "externalURL": "http://localhost",
    });
    let grafana =
        json!({ "alerts": [{ "fingerprint": "f", "values": { "A": 1.5 }, "labels": { "a": "é".repeat(600) } }] });
    let long_title =
        json!({ "alerts": [{ "labels": { "alertname": "é".repeat(600) } }], "externalURL": "é".repeat(200) });
    let utf16 = "\u{feff}{\"alerts\":[{}]}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let hooks =
        [alertmanager, grafana, long_title].map(|json| json.to_string().into_bytes()).into_iter().chain([utf16]);
    let form = json!({
        "topic": "ops__inner", "message": "m", "title": "t", "priority": 4, "tags": ["a"], "click": "https://localhost",
        "attach": "a", "delay": "", "email": null, "call": "",
    });
    let requests: [&[&str]; 3] = [
        &["text", "p=high&tags=a,%20b", "title:=?UTF-8?B?ZW5jb2RlZCDDqQ==?=", "priority:u=1", "idempotency-key:k"],
        &[
            "",
            "m=a%5Cnb&attach=x&f=y&click=http://localhost&id=t0000a",
            "x-title:=?iso-8859-1?Q?a=E9_b?=",
            "x-priority:5",
        ],
        &["text", "delay=10m&e=no"],
    ];
    let requests = requests.map(|pieces| script::write(Route::Plain as usize, pieces));
    let hooks = hooks.map(|body| script::write(Route::Hook as usize, &[body]));
    hooks.chain(requests).chain([script::write(Route::Json as usize, &[form.to_string()])]).collect()
}
