//! What an observer or a thief gets from the envelopes.

use std::collections::{BTreeSet, HashSet};

use hushcast_proto::*;

use crate::world::*;

/// The protocol id, the length of the keys, the length of the rest and the version.
const FRAMING: std::ops::Range<usize> = 16..27;

#[test]
fn nothing_but_framing_repeats_and_sizes_fall_in_classes() {
    let mut capture = Vec::new();
    for (seed, kind) in [(1, Kind::Group), (2, Kind::Pair)] {
        let mut world = World::new(seed, 2);
        world.create("ops", kind, Change::default());
        world.faults = Faults { loss: 0.4, duplication: 0.0, delay: 100 };
        let invite = world.invite(InviteOptions::default());
        world.ask_to_join(1, &invite).unwrap();
        world.run(10 * MINUTE);
        for length in [0, 10, 10, 10, 3000, 3000, 200_000] {
            world.send(0, &[&"x".repeat(length)]);
            world.send(1, &["the same again"]);
        }
        world.run(3 * HOUR);
        assert_eq!(world.inbox(1).len(), 14);
        capture.extend(world.sent.iter().map(|sent| sent.publish.payload.clone()));
    }
    assert!(capture.len() > 80);

    let mut seen = HashSet::new();
    for envelope in &capture {
        assert!(envelope.len().is_power_of_two() && (envelope::SMALLEST..=envelope::LARGEST).contains(&envelope.len()));
        let framing = [&[0, 0][..], &(envelope.len() as u64 - 26).to_le_bytes(), &[envelope::VERSION]].concat();
        assert_eq!(envelope[FRAMING], framing);
        for run in envelope[..FRAMING.start].windows(8).chain(envelope[FRAMING.end..].windows(8)) {
            assert!(seen.insert(run), "{run:?} repeats");
        }
    }
}

#[test]
fn each_rotation_changes_the_topic_when_it_should() {
    // The topics of four messages: two in a row, one after a round trip, one in the next hour.
    for (rotation, distinct) in [("window:1h", 2), ("key", 3), ("nonce", 3), ("message", 4)] {
        let settings =
            Change { rotation: rotation.parse().ok(), buckets: u32::MAX.try_into().ok(), ..Change::default() };
        let mut world = World::with_channel(1, 2, Kind::Pair, settings);
        let mut topics = BTreeSet::new();
        for pause in [0, 10, SECOND, HOUR] {
            if pause > 0 {
                world.run(pause);
            }
            let now = world.true_time();
            let (announced, _) = world.homes[0].engine.topic("ops", now).unwrap();
            let before = world.sent.len();
            world.send_to(0, "ops", "text").unwrap();
            assert_eq!(world.sent[before].topic(), Some(announced));
            topics.insert(announced);
        }
        assert_eq!(topics.len(), distinct, "{rotation}");
    }
}

#[test]
fn a_full_node_asks_for_every_bucket_and_a_light_one_for_its_own() {
    let mut world = World::group(2);
    let now = world.true_time();
    let all: BTreeSet<_> = (0..16).map(Topic::of_bucket).collect();
    assert_eq!(world.homes[1].engine.interest(now, now).unwrap().topics, all);
    world.homes[1].light = true;
    world.restart(1);
    assert!(world.homes[1].engine.interest(now, now).unwrap().topics.len() <= 3);
}

#[test]
fn a_thief_of_a_pairs_keys_reads_nothing_earlier_soon_nothing_later_and_then_loses_the_topics() {
    let mut world =
        World::with_channel(1, 2, Kind::Pair, Change { buckets: u32::MAX.try_into().ok(), ..Change::default() });
    world.send(0, &["earlier"]);
    world.run(SECOND);
    let keys = world.homes[1].disk.keys_only();
    let theft = world.sent.len();
    for text in ["at once", "one round trip later", "two round trips later", "three"] {
        world.send(0, &[text]);
        world.run(SECOND);
    }
    world.change(1, Change { renew: true, ..Change::default() });
    world.run(5 * SECOND);
    let renewed = world.sent.len();
    world.send(0, &["renewed"]);
    world.run(2 * HOUR);

    world.pruned_before = world.time;
    world.move_to(0, Place::Offline);
    let thief = world.add_home(keys);
    world.move_to(thief, Place::Offline);
    let (from, until) = (world.true_time() - 3 * HOUR as i64, world.true_time());
    let topics = world.homes[thief].engine.interest(from, until).unwrap().topics;
    assert!(world.sent[theft].is_on(&topics));
    for number in 0..world.sent.len() {
        let recognised = world.show(thief, number, Source::Request).unwrap();
        assert!(number < renewed || !recognised && !world.sent[number].is_on(&topics));
    }
    assert_eq!(world.inbox(thief), ["at once"]);
}

#[test]
fn the_secrets_of_old_windows_are_erased() {
    let mut world = World::group(2);
    let old = world.sent.len();
    world.send(0, &["old"]);
    world.run(9 * DAY);
    let recent = world.sent.len();
    world.send(0, &["recent"]);
    world.run(DAY);
    world.pruned_before = world.time;
    let thief = world.add_home(world.homes[1].disk.keys_only());
    assert_eq!(
        (world.show(thief, old, Source::Request), world.show(thief, recent, Source::Request)),
        (Ok(false), Ok(true))
    );
}

#[test]
fn a_renewal_straight_after_a_theft_still_shakes_the_thief_off() {
    let mut world = World::with_channel(1, 2, Kind::Pair, Change::default());
    let (keys, theft) = (world.homes[1].disk.keys_only(), world.sent.len());
    world.change(0, Change { renew: true, ..Change::default() });
    for _ in 0..4 {
        world.send(0, &["text"]);
        world.run(SECOND);
    }
    world.send(0, &["last"]);
    world.pruned_before = world.time;
    let (thief, last) = (world.add_home(keys), world.sent.len() - 1);
    world.move_to(thief, Place::Offline);
    let recognised: Vec<_> = (theft..=last).map(|number| world.show(thief, number, Source::Request).unwrap()).collect();
    assert_eq!((recognised.first(), recognised.last()), (Some(&true), Some(&false)));
}
