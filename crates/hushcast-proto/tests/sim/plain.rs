//! Plain topics, written to by an app that knows only the documented format.

use std::time::Duration;

use data_encoding::HEXLOWER;
use ed25519_dalek::{Signer, SigningKey};
use hushcast_proto::*;
use rand::RngExt;
use rand::seq::SliceRandom;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::world::*;

const TOPIC: &str = "/myapp/1/alerts/critical";

pub fn readers(seed: u64, count: usize, settings: Change) -> World {
    let mut world = World::new(seed, count);
    let topic = PlainTopic { content_topic: TOPIC.into(), shard: None };
    let topic = Some(NewTopic { topic, history: Duration::from_millis(DAY) });
    let new = NewChannel { kind: Kind::Topic, topic, settings, member: None };
    (0..count).for_each(|home| world.insist(home, |engine, cx| engine.create(cx, "ops", &new)).unwrap());
    world.run(3 * SECOND);
    world
}

fn key(app: u8) -> SigningKey {
    SigningKey::from_bytes(&[app; 32])
}

fn letter(world: &mut World, app: u8, seq: u64, text: &str) -> Vec<u8> {
    let nonce = world.rng.random::<u64>().to_string();
    let body = json!({ "seq": seq, "time": world.true_time(), "nonce": nonce, "text": text }).to_string();
    let signature = HEXLOWER.encode(&key(app).sign(format!("hushcast/1\n{TOPIC}\n{body}").as_bytes()).to_bytes());
    let key = HEXLOWER.encode(key(app).verifying_key().as_bytes());
    json!({ "hushcast": 1, "key": key, "body": body, "signature": signature }).to_string().into_bytes()
}

fn publish_at(world: &mut World, time: Timestamp, payload: &[u8]) {
    let hash = world.rng.random();
    world.insist(0, |engine, cx| Ok(engine.handle_plain(cx, Source::Request, TOPIC, hash, time, payload)?)).unwrap();
}

fn publish(world: &mut World, payload: &[u8]) {
    publish_at(world, world.true_time(), payload);
}

fn write(world: &mut World, app: u8, seq: u64, text: &str) {
    let letter = letter(world, app, seq, text);
    publish(world, &letter);
}

#[test]
fn repeats_disorder_and_crashes_leave_each_senders_alerts_once_and_in_order() {
    for seed in 0..100 {
        let mut world = readers(seed, 1, Change::default());
        let all = (1..=3).flat_map(|app| (1..=20).map(move |seq| (app, seq)));
        let mut letters: Vec<_> = all.map(|(app, seq)| letter(&mut world, app, seq, &format!("{app} {seq}"))).collect();
        letters.extend_from_within(..);
        letters.shuffle(&mut world.rng);
        for letter in &letters {
            world.homes[0].disk.crash_in = world.rng.random_bool(0.2).then(|| world.rng.random_range(0..12));
            publish(&mut world, letter);
            world.run(100);
        }
        let inbox = world.inbox(0);
        assert_eq!(inbox.len(), 60, "seed {seed}: {inbox:?}");
        for app in 1..=3 {
            let from_app = inbox.iter().filter(|text| text.starts_with(&format!("{app} "))).cloned();
            assert!(from_app.eq((1..=20).map(|seq| format!("{app} {seq}"))), "seed {seed}: {inbox:?}");
        }
    }
}

#[test]
fn a_missing_number_is_waited_for_then_reported_then_delivered_late() {
    let mut world = readers(1, 1, Change::default());
    write(&mut world, 1, 1, "one");
    write(&mut world, 1, 3, "three");
    world.run(20 * SECOND);
    write(&mut world, 1, 5, "five");
    world.restart(0);
    world.run(9 * SECOND);
    assert_eq!(world.inbox(0), ["one"]);
    world.run(2 * SECOND);
    assert_eq!(world.inbox(0), ["one", "gap 2-2", "three"]);
    write(&mut world, 1, 4, "four");
    let two = letter(&mut world, 1, 2, "two");
    (0..2).for_each(|_| publish(&mut world, &two));
    assert_eq!(world.inbox(0)[3..], ["four", "five", "two (late)"]);
}

#[test]
fn a_sender_met_in_history_has_no_gap_before_it_and_one_that_counts_anew_loses_nothing() {
    let mut world = readers(1, 1, Change::default());
    let [ancient, older, old] =
        [(498, "ancient"), (499, "older"), (500, "old")].map(|(seq, text)| letter(&mut world, 1, seq, text));
    let before = world.true_time() - HOUR as i64;
    publish_at(&mut world, before - DAY as i64, &ancient);
    publish_at(&mut world, before, &old);
    world.run(3 * SECOND);
    assert_eq!(world.inbox(0), ["old"]);
    write(&mut world, 2, 1, "first");
    write(&mut world, 2, 1, "first again");
    write(&mut world, 2, 2, "second");
    let inbox = world.inbox(0);
    assert!(inbox[2].starts_with("fork") && inbox[3..] == ["first again", "second"], "{inbox:?}");
    publish_at(&mut world, before, &older);
    write(&mut world, 1, 2, "anew 2");
    write(&mut world, 1, 1, "anew 1");
    let inbox = &world.inbox(0)[5..];
    assert!(
        inbox[0] == "older (late)" && inbox[1].starts_with("fork") && inbox[2..] == ["anew 1", "anew 2"],
        "{inbox:?}"
    );
}

#[test]
fn an_invalid_alert_takes_its_number_and_a_forged_one_takes_nobodys() {
    let schema = Some(Some(r#"{"required":["host"]}"#.parse().unwrap()));
    let mut world = readers(1, 1, Change { schema, ..Change::default() });
    let forged = String::from_utf8(letter(&mut world, 1, 2, r#"{"host":"good"}"#)).unwrap().replace("good", "evil");
    publish(&mut world, forged.as_bytes());
    write(&mut world, 1, 2, r#"{"host":"db1"}"#);
    write(&mut world, 1, 1, "{}");
    publish(&mut world, br#"{"host":"db2","severity":"warning"}"#);
    let events: Vec<_> = world.events(0, "ops").collect();
    let [
        Event::Rejected { from, reason, .. },
        Event::Rejected { seq: 1, .. },
        Event::Message(signed),
        Event::Message(plain),
    ] = events[..]
    else {
        panic!("{events:?}");
    };
    assert!(from == "unverified" && reason.contains("signature"));
    assert_eq!((signed.seq, signed.verified, signed.content.severity), (2, true, Severity::Critical));
    assert_eq!((&*plain.from, plain.verified, plain.content.severity), ("unverified", false, Severity::Warning));
}

#[test]
fn with_allowed_senders_nobody_else_is_heard_or_writes_anything() {
    let allow = Some(vec![("db1".into(), key(1).verifying_key().to_bytes())]);
    let mut world = readers(1, 1, Change { allow, ..Change::default() });
    let writes = world.homes[0].disk.writes;
    write(&mut world, 2, 1, "a stranger");
    publish(&mut world, b"unsigned");
    assert_eq!(world.homes[0].disk.writes, writes);
    write(&mut world, 1, 1, "ours");
    assert!(
        matches!(world.events(0, "ops").collect::<Vec<_>>()[..], [Event::Message(message)] if message.from == "db1")
    );
}

#[test]
fn a_flood_of_senders_with_holes_is_held_within_a_limit() {
    let mut world = readers(1, 1, Change::default());
    for app in 0..=255 {
        write(&mut world, app, 2, "held");
    }
    assert!(world.inbox(0).is_empty());
    let mut other = readers(2, 1, Change::default());
    other.send(0, &["one", "two"]);
    world.run(SECOND);
    publish(&mut world, &other.sent[1].publish.payload);
    assert_eq!(world.inbox(0), ["gap 1-1", "held"]);
}

#[test]
fn what_a_home_sends_is_repeated_until_it_is_stored() {
    let mut world = readers(3, 2, Change::default());
    world.faults = Faults { loss: 0.5, duplication: 0.3, delay: 2 * SECOND };
    let texts: Vec<_> = (1..=50).map(|number| number.to_string()).collect();
    world.send(0, &texts.iter().map(String::as_str).collect::<Vec<_>>());
    world.restart(0);
    world.run(10 * MINUTE);
    assert_eq!((world.inbox(0), world.inbox(1)), (texts.clone(), texts));
    assert_eq!((world.status(0).progress.stored, world.homes[0].disk.item_bytes()), (50, 0));
    assert!(matches!(world.send_to(0, "ops", vec![b'x'; limits::LETTER]), Err(Error::TooLarge { .. })));
}

#[test]
fn what_is_sent_with_no_store_in_reach_goes_out_once_and_is_kept_for_one() {
    let mut world = readers(1, 2, Change::default());
    world.move_to(0, Place::Partitioned);
    world.send(0, &["alert"]);
    world.restart(0);
    world.run(HOUR);
    assert_eq!((world.sent.len(), world.homes[0].engine.is_flushed()), (1, false));
    world.move_to(0, Place::Connected);
    world.run(SECOND);
    assert_eq!((world.inbox(1), world.homes[0].disk.item_bytes()), (vec!["alert".to_owned()], 0));
}

#[test]
fn without_any_store_only_the_latest_letters_are_kept_for_one() {
    let mut world = readers(1, 1, Change::default());
    world.move_to(0, Place::Partitioned);
    world.act(0, |engine, cx| engine.send(cx, "ops", vec![Content::from("alert"); 1010])).unwrap();
    world.run(HOUR);
    assert_eq!(world.sent.len(), 1010);
    world.move_to(0, Place::Connected);
    world.run(HOUR);
    assert_eq!((world.sent.len(), world.homes[0].disk.item_bytes()), (2010, 0));
}

#[test]
fn an_id_is_the_hash_of_payload_time_nonce_and_key_and_time_decides_no_order() {
    let mut world = readers(1, 1, Change::default());
    let second = letter(&mut world, 1, 2, "second");
    world.run(HOUR);
    publish(&mut world, &second);
    write(&mut world, 1, 1, "first");
    assert_eq!(world.inbox(0), ["first", "second"]);

    let outer: serde_json::Value = serde_json::from_slice(&second).unwrap();
    let body: serde_json::Value = serde_json::from_str(outer["body"].as_str().unwrap()).unwrap();
    let (time, nonce) = (body["time"].as_i64().unwrap().to_be_bytes(), body["nonce"].as_str().unwrap());
    let mut hash = Sha256::new();
    for field in [b"second", &time[..], nonce.as_bytes(), key(1).verifying_key().as_bytes()] {
        hash.update([&(field.len() as u32).to_be_bytes(), field].concat());
    }
    let Some(Event::Message(message)) = world.events(0, "ops").last() else { panic!() };
    assert_eq!(message.id.0[..], hash.finalize()[..]);
}

#[test]
fn only_the_whole_topic_matches_and_an_unsigned_repeat_is_known_by_its_hash() {
    let mut world = readers(1, 1, Change::default());
    let others = ["/myapp/1/alerts", "/myapp/1/alerts/critical/x", "/myapp/1/alerts/*", "/myapp/1/alerts/Critical"];
    for (topic, hash) in others.into_iter().zip(2..).chain([(TOPIC, 0), (TOPIC, 0), (TOPIC, 1)]) {
        let time = world.true_time();
        world
            .act(0, |engine, cx| Ok(engine.handle_plain(cx, Source::Relay, topic, [hash; 32], time, b"text")?))
            .unwrap();
        world.run(DAY);
        world.restart(0);
    }
    assert_eq!(world.inbox(0), ["text"; 2]);
}
