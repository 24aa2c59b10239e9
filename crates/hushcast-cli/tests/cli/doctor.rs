//! `doctor` on stores whose true state the test knows.

use serde_json::Value;

use crate::support::*;

fn about<'a>(findings: &'a [Value], check: &str, store: &Up) -> &'a Value {
    let is_it =
        |finding: &&Value| finding["check"] == check && store.address.ends_with(finding["peer_id"].as_str().unwrap());
    findings.iter().find(is_it).unwrap_or_else(|| panic!("no {check} in {findings:?}"))
}

#[test]
fn tells_a_young_store_from_one_that_prunes_and_says_when_it_cannot() {
    let hubs = [Home::new(), Home::new()];
    let (young, pruning) = (hubs[0].up(&[]), hubs[1].up(&["--retention", "capacity:3"]));
    let home = Home::new();
    home.ok(&["new", "ops"]);
    home.run(&["doctor"]).fails(1, "2 problems");
    home.ok(&["peers", "add", &young.address]);
    home.ok(&["peers", "add", &pruning.address]);
    assert_eq!(about(&home.ok(&["doctor", "--json"]).json(), "store", &young)["pruning"], "unknown");

    (0..5).for_each(|_| _ = home.ok(&["send", "ops", "text"]));
    let findings = home.ok(&["doctor", "--json", "--need-history", "1s"]).json();
    assert_eq!(about(&findings, "store", &young)["pruning"], "young");
    assert_eq!(about(&findings, "store", &pruning)["pruning"], "prunes");
    assert_eq!(about(&findings, "clock", &young)["status"], "ok");
    assert!(home.run(&["doctor", "--need-history", "1d"]).fails(1, "1 problem").text().contains("1d is not covered"));
}

#[test]
fn finds_a_store_that_lacks_messages_a_peer_that_is_gone_and_a_shard_that_nobody_relays() {
    let hubs = [Home::new(), Home::new()];
    let (whole, holed) = (hubs[0].up(&[]), hubs[1].up(&[]));
    let (writer, _reader) = writer_and_reader(&[&whole.address, &holed.address], &[], "group");
    let bind = holed.bind();
    assert_eq!(holed.process.stop(), Some(0));
    (0..3).for_each(|_| _ = writer.ok(&["send", "ops", "text"]));
    assert!(writer.run(&["doctor"]).fails(1, "1 problem").text().contains("cannot be reached"));

    let holed = hubs[1].up_on(&bind, &[]);
    let findings = writer.run(&["doctor", "--json"]).fails(1, "problem").json();
    assert_eq!(about(&findings, "agreement", &holed)["status"], "problem");
    assert!(about(&findings, "store", &holed)["missing"].as_u64() >= Some(3));

    let partial = Home::new();
    let _up = partial.up(&["--shard", "0", "--shard-count", "2"]);
    assert!(partial.run(&["doctor"]).fails(1, "1 problem").text().contains("no peer relays shards [1]"));
}
