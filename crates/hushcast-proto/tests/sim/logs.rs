//! Particular ways of losing messages, and what the reader is told.

use hushcast_proto::*;

use crate::world::*;

fn both_kinds() -> [World; 2] {
    [Kind::Group, Kind::Pair].map(|kind| World::with_channel(1, 2, kind, Change::default()))
}

/// The writer sends while the reader is away, and the store then forgets it.
fn miss(world: &mut World, writer: usize, reader: usize, texts: &[&str]) {
    world.move_to(reader, Place::Offline);
    world.send(writer, texts);
    world.run(MINUTE);
    world.pruned_before = world.time;
}

#[test]
fn the_largest_message_arrives_whole_and_a_larger_one_is_refused() {
    for mut world in both_kinds() {
        let payload: Vec<u8> = (0..limits::PAYLOAD).map(|at| (at % 251) as u8).collect();
        let content = Content {
            title: Some("t".repeat(limits::TITLE)),
            tags: vec!["g".repeat(limits::TAG); limits::TAGS],
            ..Content::from(payload)
        };
        world.act(0, |engine, cx| engine.send(cx, "ops", vec![content.clone()])).unwrap();
        let oversized = vec![Content::from("fits"), Content::from(vec![0; limits::PAYLOAD + 1])];
        assert!(matches!(world.act(0, |engine, cx| engine.send(cx, "ops", oversized)), Err(Error::TooLarge { .. })));
        world.run(SECOND);

        let events: Vec<_> = world.events(1, "ops").collect();
        assert!(matches!(events[..], [Event::Message(message)] if message.content == content));
        assert_eq!(world.status(0).progress, Progress { queued: 1, stored: 1, delivered: 1 });
    }
}

#[test]
fn messages_that_wait_share_an_envelope() {
    let mut world = World::group(2);
    world.move_to(0, Place::Offline);
    let texts = vec!["same line"; 500];
    world.send(0, &texts);
    let before = world.sent.len();
    world.move_to(0, Place::Connected);
    world.run(SECOND);
    assert_eq!(world.inbox(1), texts);
    assert_eq!(world.sent[before..].iter().filter(|sent| sent.publish.payload.len() > 1024).count(), 1);
}

#[test]
fn a_reader_catches_up_from_the_store_with_the_writer_gone() {
    for mut world in both_kinds() {
        world.move_to(1, Place::Offline);
        world.send(0, &["a", "b"]);
        world.run(3 * DAY);
        world.send(0, &["c"]);
        world.move_to(0, Place::Offline);
        world.move_to(1, Place::Connected);
        world.run(SECOND);
        assert_eq!(world.inbox(1), ["a", "b", "c"]);
    }
}

#[test]
fn what_the_store_forgot_comes_from_the_writer() {
    for lost in [1, 1000] {
        for mut world in both_kinds() {
            let texts = vec!["lost"; lost];
            miss(&mut world, 0, 1, &texts);
            world.run(30 * DAY);
            world.pruned_before = world.time;
            world.move_to(1, Place::Connected);
            world.run(2 * SECOND);
            assert_eq!(world.inbox(1), texts);
        }
    }
}

#[test]
fn what_the_store_forgot_comes_from_any_member() {
    let mut world = World::group(3);
    miss(&mut world, 1, 2, &["a", "b"]);
    world.move_to(1, Place::Offline);
    world.move_to(2, Place::Connected);
    world.run(5 * SECOND);
    assert_eq!(world.inbox(2), ["a", "b"]);
}

#[test]
fn with_the_writer_gone_the_gap_is_exact_and_the_messages_come_late() {
    for lost in [1, 1000] {
        for mut world in both_kinds() {
            world.send(0, &["first"]);
            miss(&mut world, 0, 1, &vec!["lost"; lost]);
            world.send(0, &["last"]);
            world.move_to(0, Place::Offline);
            world.move_to(1, Place::Connected);
            world.run(29 * SECOND);
            assert_eq!(world.inbox(1), ["first"]);
            world.run(2 * SECOND);
            assert_eq!(world.inbox(1), ["first", &format!("gap 2-{}", lost + 1), "last"]);

            world.move_to(0, Place::Connected);
            world.run(5 * SECOND);
            assert_eq!(world.inbox(1)[3..], vec!["lost (late)"; lost]);
        }
    }
}

#[test]
fn a_head_reveals_that_the_last_message_was_lost() {
    for mut world in both_kinds() {
        world.send(0, &["first"]);
        miss(&mut world, 0, 1, &["last"]);
        world.run(10 * MINUTE);
        world.move_to(0, Place::Offline);
        world.move_to(1, Place::Connected);
        world.run(MINUTE);
        assert_eq!(world.inbox(1), ["first", "gap 2-2"]);
    }
}

#[test]
fn acknowledged_blocks_are_pruned_and_unacknowledged_ones_never_by_age() {
    let mut world = World::group(3);
    let large = "x".repeat(50_000);
    world.send(0, &[&large, "a"]);
    world.run(SECOND);
    miss(&mut world, 0, 2, &[&large, "b"]);
    world.run(40 * DAY);
    assert!((50_000..60_000).contains(&world.homes[0].disk.item_bytes()));
    assert!(world.homes[1].disk.item_bytes() < 10_000);

    world.pruned_before = world.time;
    world.move_to(2, Place::Connected);
    world.run(2 * HOUR);
    assert_eq!(world.inbox(2), [&large, "a", &large, "b"]);
    assert!(world.homes[0].disk.item_bytes() < 10_000);
}

#[test]
fn a_strangers_envelope_writes_nothing() {
    let mut world = World::group(2);
    let stranger = world.add_home(Default::default());
    world.act(stranger, |engine, cx| engine.create(cx, "other", &NewChannel::default())).unwrap();
    world.run(SECOND);
    let before = world.homes[stranger].disk.writes;
    world.send(0, &["a", "b"]);
    assert!(world.homes[stranger].received_bytes > 0);
    assert_eq!(world.homes[stranger].disk.writes, before);
}

#[test]
fn channels_of_a_group_have_their_own_logs_and_can_be_left_unread() {
    let mut world = World::group(3);
    world.create("ops/critical", Kind::Group, Change::default());
    world.run(SECOND);
    let follow = |follow| {
        move |engine: &mut Engine, cx: &mut Context| {
            engine.change(cx, "ops/critical", &Change { follow: Some(follow), ..Change::default() })
        }
    };
    world.act(2, follow(false)).unwrap();
    world.send(1, &["routine"]);
    assert_eq!(world.send_to(1, "ops/critical", "fire").unwrap().seq, 1);
    world.run(5 * SECOND);
    assert_eq!(world.inbox_of(0, "ops/critical"), ["fire"]);
    assert_eq!((world.inbox(2), world.inbox_of(2, "ops/critical")), (vec!["routine".to_owned()], vec![]));
    assert_eq!(world.homes[1].engine.progress("ops/critical").unwrap().delivered, 1);

    world.act(2, follow(true)).unwrap();
    world.run(5 * SECOND);
    assert_eq!(world.inbox_of(2, "ops/critical"), ["fire"]);
}

#[test]
fn short_visits_add_up_to_the_wait_for_a_gap() {
    let mut world = World::group(2);
    miss(&mut world, 0, 1, &["lost"]);
    world.send(0, &["last"]);
    world.move_to(0, Place::Offline);
    for visit in 1..=4 {
        assert_eq!(world.inbox(1), [""; 0], "before visit {visit}");
        world.restart(1);
        world.move_to(1, Place::Connected);
        world.run(9 * SECOND);
        world.move_to(1, Place::Offline);
        world.run(HOUR);
    }
    assert_eq!(world.inbox(1), ["gap 1-1", "last"]);
}
