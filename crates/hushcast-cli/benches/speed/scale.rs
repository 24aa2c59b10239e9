//! Features at a usual size and at ten times that, to show what grows.

use futures::future::join_all;
use hushcast::Content;
use hushcast_waku::{Delivery, FilterTopic};
use serde_json::json;

use crate::load::{Load, TOPIC, client, random_message};
use crate::middle::Middle;
use crate::support::Home;
use crate::table::{Figure, Table};
use crate::{block_on, median_of, timed};

type Figures = Vec<(String, Figure)>;

pub fn measure(table: &mut Table) {
    table.growth(100_000, inbox);
    table.growth(1000, alerts);
    table.growth(50, fan_out);
    table.growth(20, schema);
}

fn millis(work: &str, millis: f64) -> (String, Figure) {
    (work.into(), Figure(millis, "ms"))
}

fn inbox(count: usize) -> Figures {
    let home = Home::new();
    home.ok(&["new", "ops"]);
    let lines: String = (0..count).map(|number| format!("{number:0100}\n")).collect();
    home.feed(&["send", "ops", "--lines", "--wait", "queued"], lines.as_bytes()).ok();
    let start = median_of(5, || drop(home.up(&[])));
    let up = home.up(&[]);
    let all = timed(|| assert!(home.ok(&["listen", "ops", "--count", &count.to_string()]).stdout == lines.as_bytes()));
    let page = || {
        ["/v1/channels", "/v1/status", "/v1/events?last=100", "/v1/channels/ops/alerts"]
            .map(|path| up.client().get(path).lines())
    };
    vec![
        millis(&format!("Start of `up` with an inbox of {count} messages"), start),
        ("`listen` to them all".into(), Figure(count as f64 / all.as_secs_f64(), "/s")),
        millis("`alerts` on that inbox", median_of(5, || _ = home.ok(&["alerts", "ops"]))),
        millis("The web inbox's requests on opening it", median_of(5, || assert_eq!(page()[2].len(), 100))),
    ]
}

fn alerts(count: usize) -> Figures {
    let (home, up) = Home::serving(&["ops"]);
    let alerts = (0..count).map(|host| json!({ "labels": { "alertname": "Down", "instance": host.to_string() }, "startsAt": "2027-01-02T07:15:00Z" }));
    let body = json!({ "alerts": alerts.collect::<Vec<_>>() }).to_string();
    vec![
        millis(
            &format!("A webhook with {count} alerts"),
            median_of(1, || _ = up.client().post("/hooks/alertmanager/ops", &body).json()),
        ),
        millis(
            "`alerts` with those firing",
            median_of(3, || assert_eq!(home.ok(&["alerts", "ops"]).text().lines().count(), count + 1)),
        ),
    ]
}

fn fan_out(clients: usize) -> Figures {
    let middle = Middle::hushcast(false);
    block_on(async {
        let subscribe = async |_| {
            let (node, _) = client(middle.address(), Vec::new()).await;
            let (filter, mut pushes) = node.filter();
            filter.set_topics([FilterTopic { shard: 0, content_topic: TOPIC.into() }]);
            assert_eq!(pushes.recv().await, Some(Delivery::Lapse));
            (node, filter, pushes)
        };
        let mut subscribed = join_all((0..clients).map(subscribe)).await;
        let (load, count) = (Load::on(&middle).await, 20);
        let before = middle.cpu("");
        load.run(count, Some(5.0), || random_message(1024)).await.unwrap();
        for (.., pushes) in &mut subscribed {
            for _ in 0..count {
                assert!(matches!(pushes.recv().await, Some(Delivery::Message(_))));
            }
        }
        let each = (middle.cpu("") - before).as_secs_f64() * 1e6 / (count * clients) as f64;
        vec![(format!("CPU per push to one of {clients} filter clients"), Figure(each, "µs"))]
    })
}

fn schema(items: usize) -> Figures {
    let item = json!({ "type": "object", "required": ["host"], "properties": { "host": { "pattern": "^db" }, "used": { "maximum": 100 } } });
    let schema: hushcast::Schema = json!({ "items": item }).to_string().parse().unwrap();
    let message = Content::from(json!(vec![json!({ "host": "db1", "used": 91.5 }); items]).to_string());
    let checking = median_of(1001, || schema.check(&message.payload).unwrap());
    vec![(format!("Checking a message of {items} objects against a schema"), Figure(checking * 1000.0, "µs"))]
}
