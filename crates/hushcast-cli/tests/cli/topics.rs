//! Plain Waku topics as channels.

use std::fs;
use std::process::Command;

use crate::support::*;

const TOPIC: &str = "/myapp/1/alerts/critical";

fn follower(config: &str, options: &[&str]) -> Home {
    let home = Home::new();
    fs::create_dir(&home.path).unwrap();
    fs::write(home.path.join("hushcast.toml"), config).unwrap();
    home.ok(&[&["new", "ops", "--kind", "topic", "--topic", TOPIC], options].concat());
    home
}

#[test]
fn a_new_reader_fills_in_from_several_stores_and_a_light_one_hears_live() {
    let hubs = [(); 2].map(|()| Home::serving(&[]));
    let [first, second] = hubs.each_ref().map(|(_, up)| up.address.as_str());
    let writer = follower("", &[]);
    for (store, text) in [(first, "one"), (second, "two"), (first, "three")] {
        writer.ok(&["peers", "add", store]);
        writer.ok(&["send", "ops", text]);
        writer.ok(&["peers", "remove", store]);
    }
    let key = writer.ok(&["members", "ops", "--json"]).json()[0]["fingerprint"].as_str().unwrap().to_owned();

    // It has read both stores up to now for a group before it has the topic.
    let reader = Home::new();
    reader.ok(&["new", "private"]);
    [first, second].into_iter().for_each(|store| drop(reader.ok(&["peers", "add", store])));
    reader.ok(&["send", "private", "moves the cursor"]);
    reader.ok(&["listen", "private", "--once"]);
    reader.ok(&["new", "ops", "--kind", "topic", "--topic", TOPIC, "--allow", &format!("app={key}")]);
    assert_eq!((reader.news(), reader.news()), (["one", "two", "three"].map(String::from).into(), vec![]));

    let light = follower(&format!("light = true\npeer = [{first:?}, {second:?}]"), &[]);
    let listener = light.start(&["listen", "ops", "--json"]);
    assert_eq!([(); 3].map(|()| brief(&listener.event())), ["one", "two", "three"]);
    writer.ok(&["peers", "add", first]);
    writer.ok(&["send", "ops", "four"]);
    assert_eq!((&listener.event()["from"], reader.news()), (&key.into(), vec!["four".into()]));

    let _running = reader.up(&[]);
    writer.ok(&["send", "ops", "five"]);
    assert_eq!(reader.news(), ["five"]);
    reader.ok(&["new", "twin", "--kind", "topic", "--topic", TOPIC, "--since", "1h"]);
    assert_eq!(reader.ok(&["listen", "twin", "--once"]).text(), "one\ntwo\nthree\nfour\nfive\n");

    writer.run(&["invite", "ops"]).fails(2, "is a topic");
    writer.run(&["new", "odd", "--kind", "topic", "--topic", "alerts"]).fails(2, "--shard");
    writer.run(&["new", "odd", "--topic", TOPIC]).fails(2, "public");
}

#[test]
#[ignore = "needs js-waku, and a network of loopback alone"]
fn js_waku_repeats_disorder_and_invalid_alerts_come_out_once_and_in_order() {
    hushcast_testkit::require_loopback_only().unwrap();
    let hub = Home::new();
    let mut up = hub.up_on("/ip4/127.0.0.1/tcp/0/ws", &[]);
    let schema = hub.beside("schema.json");
    fs::write(&schema, r#"{"type": "object", "required": ["host"]}"#).unwrap();
    hub.ok(&["new", "ops", "--kind", "topic", "--topic", TOPIC, "--schema", &schema]);
    let away = follower(&format!("peer = {:?}", up.address), &["--schema", &schema]);

    for first in [1, 7] {
        let mut app = Command::new("node");
        app.args(["alerts.ts", &up.address, "18515", "8", &hub.beside("app.json")]);
        Ran::from(
            app.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../hushcast-testkit/js-waku")).output().unwrap(),
        )
        .ok();
        let alert =
            |seq| if seq == first + 2 { format!("rejected {seq}") } else { format!("{seq} {{\"host\":\"db{seq}\"}}") };
        for home in [&hub, &away] {
            let events = home.ok(&["listen", "ops", "--json", "--count", "6", "--min-severity", "critical"]).json();
            let (unverified, signed): (Vec<_>, Vec<_>) = events.iter().partition(|event| event["from"] == "unverified");
            let signed = signed.iter().map(|event| match event["text"].as_str() {
                Some(text) => format!("{} {text}", event["seq"]),
                None => format!("{} {}", event["event"].as_str().unwrap(), event["seq"]),
            });
            assert_eq!(signed.collect::<Vec<_>>(), (first..first + 6).map(alert).collect::<Vec<_>>());
            let unverified: Vec<_> = unverified.into_iter().map(brief).collect();
            assert_eq!(unverified, ["rejected unverified", "rejected unverified", r#"{"host":"unsigned"}"#]);
        }
        let bind = up.bind();
        assert_eq!(up.process.stop(), Some(0));
        up = hub.up_on(&bind, &[]);
        assert_eq!([hub.news(), away.news()], [[""; 0]; 2]);
    }
}
