//! Alertmanager's and Grafana's webhooks, from bodies like theirs and from real Alertmanagers.

use std::fs;
use std::process::{Command, Stdio};

use hushcast_testkit::{free_port, http, require_loopback_only};
use serde_json::{Value, json};

use crate::node::wait_for;
use crate::support::*;

const NEVER: &str = "0001-01-01T00:00:00Z";

fn alert(host: &str, starts: &str, ends: &str, summary: &str) -> Value {
    json!({
        "status": if ends == NEVER { "firing" } else { "resolved" }, "fingerprint": host, "startsAt": starts, "endsAt": ends,
        "labels": { "alertname": "DiskFull", "instance": host, "severity": "warning" }, "annotations": { "summary": summary },
    })
}

fn titles(home: &Home) -> Vec<String> {
    let events = home.ok(&["listen", "ops", "--once", "--json"]).json();
    events
        .iter()
        .map(|event| format!("{} {}", event["severity"].as_str().unwrap(), event["title"].as_str().unwrap()))
        .collect()
}

#[test]
fn an_alert_pages_when_it_starts_and_ends_whoever_repeats_it() {
    let (home, up) = Home::serving(&["ops"]);
    let post = |replica: &str, alerts: Vec<Value>| {
        up.client()
            .post("/hooks/alertmanager/ops", json!({ "version": "4", "externalURL": replica, "alerts": alerts }))
            .json();
    };
    let firing = || home.ok(&["alerts", "ops", "--json"]).json();
    let start = "2026-03-09T04:00:00.5Z";
    post("a", vec![alert("db1", start, NEVER, "91%"), alert("db2", start, NEVER, "91%")]);
    post("b", vec![alert("db1", "2026-03-09T05:00:08+01:00", NEVER, "92%")]);
    post("a", vec![alert("db1", start, NEVER, "95%")]);
    assert_eq!(titles(&home), ["warning [FIRING] DiskFull on db1", "warning [FIRING] DiskFull on db2"]);
    assert!(
        firing()[0]["text"].as_str().unwrap().starts_with("95%\n") && firing()[0]["starts"] == "2026-03-09T04:00:00Z"
    );

    let mut resolved = alert("db1", start, "2026-03-09T08:00:00Z", "");
    resolved["labels"]["severity"] = Value::Null;
    ["a", "b", "a"].into_iter().for_each(|replica| post(replica, vec![resolved.clone()]));
    post("b", vec![alert("db1", start, NEVER, "a straggler")]);
    assert_eq!((titles(&home), firing().len()), (vec!["warning [RESOLVED] DiskFull on db1".into()], 1));
    post("b", vec![alert("db1", "2026-03-10T01:00:00Z", NEVER, "90%")]);
    assert_eq!(titles(&home), ["warning [FIRING] DiskFull on db1"]);
}

#[test]
fn nothing_in_a_group_is_refused_for_its_size_or_lost_unnoticed() {
    let (home, up) = Home::serving(&["ops"]);
    let post = |body: Value| up.client().ask("PUT", "/hooks/grafana/ops", &[], format!("\u{feff}{body}"));
    let mut alerts: Vec<_> =
        (0..3000).map(|host| alert(&format!("db{host}"), "2026-03-09T04:00:00Z", NEVER, "full")).collect();
    let huge = "é".repeat(1 << 20);
    alerts.push(json!({ "labels": { "alertname": huge, "severity": "sev1" }, "annotations": { "summary": huge }, "values": null }));
    post(json!({ "alerts": alerts, "truncatedAlerts": 17, "groupKey": "disks" })).json();
    let paged = titles(&home);
    assert!(paged.len() == 3002 && paged[3000].starts_with("critical [FIRING] éé"));
    assert_eq!(
        (&*paged[3001], home.ok(&["alerts", "ops", "--json"]).json().len()),
        ("critical [FIRING] AlertsTruncated", 3002)
    );
    for (replica, left_out) in [("a", 18), ("a", 0), ("b", 18), ("b", 0)] {
        post(
            json!({ "alerts": [alerts[0]], "truncatedAlerts": left_out, "groupKey": "disks", "externalURL": replica }),
        )
        .json();
    }
    assert_eq!(titles(&home), ["critical [RESOLVED] AlertsTruncated"]);
    post(json!({ "text": "a template's body" })).fails(400, "alerts");
    post(json!({ "alerts": [{ "startsAt": "yesterday" }, {}] })).fails(400, "alert 1: its startsAt");
    assert_eq!(titles(&home), ["critical [FIRING] Alert"]);
}

struct Alertmanager {
    _process: Running,
    port: u16,
}

impl Alertmanager {
    fn start(home: &Home, up: &Up) -> Self {
        let (config, port) = (home.beside("alertmanager.yml"), free_port().unwrap());
        let webhook = json!({
            "url": format!("{}/hooks/alertmanager/ops", up.http), "http_config": { "authorization": { "credentials": up.client().token } },
        });
        let route =
            json!({ "receiver": "hushcast", "group_wait": "100ms", "group_interval": "1s", "repeat_interval": "2s" });
        fs::write(
            &config,
            json!({ "route": route, "receivers": [{ "name": "hushcast", "webhook_configs": [webhook] }] }).to_string(),
        )
        .unwrap();
        let mut command = Command::new("prometheus-alertmanager");
        command.args([
            "--config.file",
            &config,
            "--storage.path",
            &home.beside("alertmanager"),
            "--cluster.listen-address=",
        ]);
        let process =
            Running::start(command.arg(format!("--web.listen-address=127.0.0.1:{port}")).stderr(Stdio::null()));
        wait_for(|| http(port, "GET", "/-/ready", &[], "").is_ok_and(|response| response.status == 200));
        Self { _process: process, port }
    }

    /// As Prometheus would. The start is the Alertmanager's own time, so no two agree on it.
    fn tell(&self, resolved: bool) {
        let ends = resolved.then(|| humantime::format_rfc3339_nanos(std::time::SystemTime::now()).to_string());
        let alerts =
            ["db1", "db2"].map(|host| json!({ "labels": { "alertname": "Down", "instance": host }, "endsAt": ends }));
        let headers = [("Content-Type", "application/json")];
        assert_eq!(
            http(self.port, "POST", "/api/v2/alerts", &headers, &json!(alerts).to_string()).unwrap().status,
            200
        );
    }
}

#[test]
#[ignore = "needs Alertmanager, and a network of loopback alone"]
fn two_real_alertmanagers_on_two_members_page_a_reader_once_also_across_restarts() {
    require_loopback_only().unwrap();
    let (reader, mut reading) = Home::serving(&["ops"]);
    let members = ["am1", "am2"].map(|name| {
        let home = Home::new();
        reader.admit(&home, name);
        home
    });
    let mut ups = members.each_ref().map(|home| Some(home.up(&[])));
    let managers = [0, 1].map(|number| Alertmanager::start(&members[number], ups[number].as_ref().unwrap()));
    let listener = reader.start(&["listen", "ops", "--json"]);
    let sent = |home: &Home| home.status()["channels"][0]["outbox"]["queued"].as_u64().unwrap();

    for (round, status) in ["firing", "resolved", "firing", "resolved", "firing", "resolved"].into_iter().enumerate() {
        // From the second episode on, a receiving member and the reader's node are killed in turn, as the news comes.
        let down =
            (round >= 2).then(|| ups[round % 2].take()).flatten().map(|up| (up.bind(), up.http.replace("http://", "")));
        let before = members.each_ref().map(sent);
        managers.iter().for_each(|manager| manager.tell(status == "resolved"));
        if round >= 3 {
            let bind = reading.bind();
            drop(reading);
            reading = reader.up_on(&bind, &[]);
        }
        let mut hosts = [(); 2].map(|()| listener.event()).map(|event| {
            assert_eq!(
                (event["status"].as_str(), &event["severity"]),
                (Some(status), &json!("critical")),
                "round {round}: {event}"
            );
            event["labels"]["instance"].as_str().unwrap().to_owned()
        });
        hosts.sort();
        assert_eq!(hosts, ["db1", "db2"]);
        if let Some((bind, http)) = down {
            ups[round % 2] = Some(members[round % 2].up_at(&bind, &http, &[]));
        }
        // Both have reported, and repeated what fires.
        let reports = if status == "firing" { 4 } else { 2 };
        wait_for(|| members.iter().zip(before).all(|(home, before)| sent(home) >= before + reports));
    }
    for home in &members {
        home.ok(&["send", "ops", "the end", "--wait", "delivered", "--timeout", "100s"]);
        assert_eq!(listener.event()["text"], "the end");
    }
    assert_eq!(reader.ok(&["alerts", "ops"]).text(), "");
}
