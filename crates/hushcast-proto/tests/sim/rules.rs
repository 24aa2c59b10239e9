//! Schemas, producers' ids and alert state.

use std::time::Duration;

use hushcast_proto::*;

use crate::world::*;

fn schema(text: &str) -> Change {
    Change { schema: Some(Some(text.parse().unwrap())), ..Change::default() }
}

#[test]
fn the_owners_schema_binds_every_member_and_a_members_own_only_itself() {
    for kind in [Kind::Group, Kind::Pair] {
        let mut world = World::with_channel(1, 2, kind, schema(r#"{"type":"object"}"#));
        assert!(matches!(world.send_to(1, "ops", "[]"), Err(Error::Rejected { index: 0, .. })));
        world.change(1, schema(r#"{"required":["host"]}"#));
        world.send(0, &["{}", r#"{"host":1}"#]);
        world.run(SECOND);
        let events: Vec<_> = world.events(1, "ops").collect();
        assert!(
            matches!(events[..], [Event::Rejected { seq: 1, .. }, Event::Message(Message { seq: 2, .. })]),
            "{events:?}"
        );
    }
}

#[test]
fn a_writer_that_has_not_heard_of_a_schema_is_checked_by_its_readers() {
    let mut world = World::group(3);
    world.move_to(1, Place::Offline);
    world.change(0, schema(r#"{"type":"number"}"#));
    world.send(1, &["text", "7"]);
    world.move_to(1, Place::Connected);
    world.run(MINUTE);
    assert!(world.inbox(2)[0].starts_with("Rejected") && world.inbox(2)[1..] == ["7"]);
    assert!(world.send_to(1, "ops", "text").is_err());
    world.change(0, Change { schema: Some(None), ..Change::default() });
    world.run(MINUTE);
    assert!(world.send_to(1, "ops", "text").is_ok());
}

#[test]
fn an_id_is_sent_once_within_its_time_to_live() {
    let mut world = World::group(2);
    let send = |world: &mut World, id, text: &str| {
        let ttl = Duration::from_millis(HOUR);
        world.insist(0, |engine, cx| engine.send_once(cx, "ops", id, ttl, text.into())).unwrap()
    };
    let first = send(&mut world, "job", "first");
    world.run(HOUR - 1);
    world.restart(0);
    assert_eq!(send(&mut world, "job", "repeat"), Once { repeat: true, ..first });
    assert!(!send(&mut world, "jo", "other").repeat);
    world.run(1);
    assert!(!send(&mut world, "job", "later").repeat);
    world.run(SECOND);
    assert_eq!(world.inbox(1), ["first", "other", "later"]);
}

#[test]
fn two_writers_that_bring_one_alert_page_each_reader_once() {
    for seed in 0..30 {
        let mut world = World::with_channel(seed, 3, Kind::Group, Change::default());
        world.faults = Faults { loss: 0.3, duplication: 0.3, delay: 3 * SECOND };
        let report = |world: &mut World, text: &str, starts: i64, ends: Option<i64>| {
            for home in 0..2 {
                let alert =
                    Alert { fingerprint: "f".into(), starts: starts + 7000 * home as i64, ends, ..Alert::default() };
                let content = Content { alert: Some(alert.into()), ..text.into() };
                world.homes[2].disk.crash_in = Some(seed as u32);
                world.insist(home, |engine, cx| engine.send(cx, "ops", vec![content.clone()])).unwrap();
            }
            world.run(2 * MINUTE);
        };
        let firing = |world: &mut World| {
            let firing = world.insist(2, |engine, cx| engine.firing(cx, "ops", "", 10)).unwrap();
            firing
                .into_iter()
                .map(|alert| String::from_utf8(alert.message.content.payload).unwrap())
                .collect::<Vec<_>>()
        };
        let start = world.true_time();
        report(&mut world, "91%", start, None);
        report(&mut world, "95%", start, None);
        assert_eq!(firing(&mut world), ["95%"], "seed {seed}");
        report(&mut world, "over", start, Some(start + 200_000));
        assert!(firing(&mut world).is_empty(), "seed {seed}");
        report(&mut world, "again", start + 300_000, None);
        (0..3).for_each(|home| assert_eq!(world.inbox(home), ["91%", "over", "again"], "seed {seed}"));
    }
}
