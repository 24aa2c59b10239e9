//! Homes under an RLN quota. The world itself fails any run that exceeds one or uses an id twice.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use hushcast_proto::*;
use rand::RngExt;

use crate::world::*;

const EPOCH: u64 = 10 * MINUTE;

fn quota(limit: u16) -> Option<Quota> {
    Some(Quota { epoch_seconds: NonZeroU32::new((EPOCH / SECOND) as u32).unwrap(), limit })
}

/// At the start of an epoch, with nothing under way.
fn limited(mut world: World, limit: u16) -> World {
    world.run(MINUTE + EPOCH);
    world.run(EPOCH - world.true_time() as u64 % EPOCH);
    world.quota = quota(limit);
    world
}

fn with_channels(names: &[&str], limit: u16) -> World {
    let mut world = World::group(2);
    names.iter().for_each(|name| world.create(name, Kind::Group, Change::default()));
    limited(world, limit)
}

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

fn left(world: &World, home: usize) -> u16 {
    world.homes[home].engine.quota(world.true_time()).unwrap().left
}

#[test]
fn a_thousand_alerts_arrive_in_order_on_ten_an_epoch_across_crashes() {
    for seed in 0..10 {
        let kind = [Kind::Group, Kind::Pair][seed as usize % 2];
        let mut world = limited(World::with_channel(seed, 2, kind, Change::default()), 10);
        let (texts, before) = (numbers(1000), world.sent.len());
        for text in &texts {
            if world.rng.random_bool(0.05) {
                world.homes[0].disk.crash_in = Some(world.rng.random_range(0..12));
            }
            world.send_to(0, "ops", &**text).unwrap();
            let pause = world.rng.random_range(0..3 * SECOND);
            world.run(pause);
        }
        world.homes[0].disk.crash_in = None;
        world.run(2 * EPOCH);
        assert_eq!(world.inbox(1), texts, "seed {seed}");
        assert_eq!(world.status(0).progress.delivered, 1000);
        assert!(world.sent[before..].iter().filter(|sent| sent.by == 0).count() <= 40);
    }
}

#[test]
fn losses_are_mended_while_every_id_is_wanted() {
    for seed in 0..10 {
        let settings = Change { gap_wait: Some(Duration::from_millis(DAY)), ..Change::default() };
        let mut world = limited(World::with_channel(seed, 3, Kind::Group, Change::default()), 20);
        world.change(1, settings);
        world.faults = Faults { loss: 0.3, duplication: 0.1, delay: 2000 };
        let texts = numbers(1000);
        for text in &texts {
            world.send_to(0, "ops", &**text).unwrap();
            world.run(10 * SECOND);
        }
        assert!(world.inbox(1).len() > 500, "seed {seed}: {}", world.inbox(1).len());
        world.run(6 * HOUR);
        assert_eq!(world.inbox(1), texts, "seed {seed}");
    }
}

#[test]
fn a_critical_message_goes_first_and_takes_its_logs_earlier_ones_along() {
    let mut world = with_channels(&["ops/a", "ops/b"], 10);
    for _ in 0..20 {
        world.send_to(0, "ops", vec![b'x'; 100_000]).unwrap();
    }
    world.run(SECOND);
    world.send_to(0, "ops/a", "waits").unwrap();
    world.send_to(0, "ops/b", "earlier").unwrap();
    world.run(SECOND);
    assert!(world.homes[0].engine.quota(world.true_time()).unwrap().holding_back);
    assert!(world.inbox_of(1, "ops/b").is_empty());

    let critical = Content { severity: Severity::Critical, ..Content::from("fire") };
    world.act(0, |engine, cx| engine.send(cx, "ops/b", vec![critical])).unwrap();
    world.run(SECOND);
    assert_eq!(world.inbox_of(1, "ops/b"), ["earlier", "fire"]);
    assert!(world.inbox_of(1, "ops/a").is_empty());

    // The channels take turns, so the short one does not wait for the long one to end.
    world.run(EPOCH);
    assert_eq!(world.inbox_of(1, "ops/a"), ["waits"]);
    assert!(world.inbox(1).len() < 20);
}

#[test]
fn heads_and_repairs_take_half_at_most_and_leave_room_for_a_message() {
    let mut world = limited(World::group(2), 11);
    let expect = Expectation { every: Duration::from_secs(10), sign: Expect::Heads };
    world.change(1, Change { expect: Some((None, Some(expect))), ..Change::default() });
    let before = world.sent.len();
    world.run(5 * EPOCH + 1);
    let mut heads = BTreeMap::new();
    for sent in world.sent[before..].iter().filter(|sent| sent.by == 0) {
        *heads.entry(sent.publish.timestamp as u64 / EPOCH).or_insert(0) += 1;
    }
    assert_eq!(heads.values().max(), Some(&5));
    world.send(0, &["at once"]);
    assert!(world.inbox(1).contains(&"at once".into()));
}

#[test]
fn a_restored_home_skips_the_epoch() {
    let mut world = limited(World::group(2), 10);
    let backup = world.homes[0].disk.clone();
    world.send(0, &["one", "two"]);
    assert!(left(&world, 0) <= 8);
    world.restore(0, &backup);
    let before = world.sent.len();
    world.send(0, &["three"]);
    world.restart(0);
    world.run(EPOCH - MINUTE);
    assert!(left(&world, 0) == 0 && world.sent[before..].iter().all(|sent| sent.by != 0));
    world.run(2 * EPOCH);
    assert!(world.inbox(1).contains(&"three".into()));
}

#[test]
fn a_restored_home_skips_the_epoch_whatever_length_it_learns_of_later() {
    let mut world = limited(World::group(2), 10);
    world.run(DAY - world.true_time() as u64 % DAY);
    let backup = world.homes[0].disk.clone();
    let daily = Some(Quota { epoch_seconds: NonZeroU32::new((DAY / SECOND) as u32).unwrap(), limit: 10 });
    world.quota = daily;
    world.send(0, &["one"]);
    world.quota = quota(10);
    world.restore(0, &backup);
    world.run(MINUTE);
    world.quota = daily;
    world.send(0, &["two"]);
    let status = world.homes[0].engine.quota(world.true_time()).unwrap();
    assert!(status.skipping && (status.renews as u64).is_multiple_of(DAY));
    world.run(2 * DAY);
    assert!(world.inbox(1).contains(&"two".into()));
}

#[test]
fn a_restored_home_skips_the_epochs_since_its_backup_too() {
    let mut world = limited(World::group(2), 10);
    let backup = world.homes[0].disk.clone();
    for text in numbers(5) {
        world.send(0, &[&text]);
        world.run(EPOCH);
    }
    world.restore(0, &backup);
    world.run(MINUTE);
    let before = world.sent.len();
    world.homes[0].clock = -3 * EPOCH as i64;
    world.send(0, &["after"]);
    assert!(world.sent[before..].iter().all(|sent| sent.by != 0));
    world.homes[0].clock = 0;
    world.run(4 * EPOCH);
    assert!(world.inbox(1).contains(&"after".into()));
}

#[test]
fn restoring_again_is_the_way_back_from_a_clock_that_was_ahead() {
    let mut world = limited(World::group(2), 10);
    let backup = world.homes[0].disk.clone();
    world.homes[0].clock = DAY as i64;
    world.restore(0, &backup);
    world.run(MINUTE);
    world.homes[0].clock = 0;
    world.send(0, &["held"]);
    world.run(2 * EPOCH);
    assert!(world.inbox(1).is_empty());
    let backup = world.homes[0].disk.clone();
    world.restore(0, &backup);
    world.run(2 * EPOCH);
    assert_eq!(world.inbox(1), ["held"]);
}

#[test]
fn the_smallest_quotas_mend_a_loss_with_or_without_a_steady_stream() {
    for (limit, count) in [(1, 1), (1, 30), (2, 30)] {
        let mut world = limited(World::group(2), limit);
        let texts = numbers(count);
        world.losing_all(|world| world.send(0, &[&texts[0]]));
        for text in &texts[1..] {
            world.send(0, &[text]);
            world.run(EPOCH);
        }
        world.run(if count == 1 { 6 * EPOCH } else { 0 });
        assert!(world.inbox(1).iter().any(|text| text.starts_with('0')), "limit {limit}: {:?}", world.inbox(1));
    }
}

#[test]
fn letters_that_no_store_keeps_hold_up_no_critical_one() {
    let mut world = limited(crate::plain::readers(1, 2, Change::default()), 10);
    world.losing_all(|world| {
        world.send(0, &["lost"]);
        world.run(30 * SECOND);
    });
    let before = world.sent.len();
    let critical = Content { severity: Severity::Critical, ..Content::from("fire") };
    world.act(0, |engine, cx| engine.send(cx, "ops", vec![critical])).unwrap();
    world.run(SECOND);
    assert!(String::from_utf8_lossy(&world.sent[before].publish.payload).contains("fire"));
    world.run(2 * EPOCH);
    assert_eq!(world.status(0).progress.stored, 2);
}

#[test]
fn a_gap_is_waited_for_until_its_repair_can_be_paid_for() {
    let mut world = limited(World::group(2), 3);
    world.losing_all(|world| world.send(0, &["lost"]));
    let critical = Content { severity: Severity::Critical, ..Content::from("fire") };
    world.act(0, |engine, cx| engine.send(cx, "ops", vec![critical])).unwrap();
    world.run(3 * EPOCH);
    assert_eq!(world.inbox(1), ["lost", "fire"]);
}

#[test]
fn a_writer_is_not_called_silent_for_heads_that_it_cannot_pay_for() {
    let mut world = limited(World::group(2), 10);
    let expect = Expectation { every: Duration::from_secs(10), sign: Expect::Heads };
    world.change(1, Change { expect: Some((None, Some(expect))), ..Change::default() });
    world.run(5 * EPOCH);
    assert_eq!(world.inbox(1), [""; 0]);
    world.move_to(0, Place::Offline);
    world.run(2 * EPOCH);
    assert_eq!(world.inbox(1), ["silent home0"]);
}

#[test]
fn a_clock_that_jumps_reuses_no_id_and_blocks_nothing_for_long() {
    let mut world = limited(World::group(2), 10);
    for (number, error) in [0, 30 * DAY as i64, 0, -(EPOCH as i64), EPOCH as i64, 0].into_iter().enumerate() {
        world.homes[0].clock = error;
        world.send(0, &[&number.to_string()]);
        world.run(SECOND);
    }
    world.run(4 * EPOCH);
    assert_eq!(world.inbox(1), numbers(6));
}

#[test]
fn nothing_leaves_or_is_lost_while_no_proof_can_be_made() {
    let mut world = limited(World::group(2), 0);
    let before = world.sent.len();
    world.send(0, &["kept"]);
    world.run(HOUR);
    assert!(world.sent.len() == before && world.homes[0].engine.is_quiet());
    world.quota = quota(1);
    world.act(0, |_, _| Ok(())).unwrap();
    world.run(SECOND);
    assert_eq!(world.inbox(1), ["kept"]);
}

#[test]
fn joins_removals_and_changes_of_settings_fit_in_a_small_quota() {
    let mut world = World::new(1, 6);
    world.quota = quota(6);
    world.create("ops", Kind::Group, Change::default());
    let invite = world.invite(InviteOptions { uses: 5, ..InviteOptions::default() });
    (1..6).for_each(|home| world.ask_to_join(home, &invite).unwrap());
    world.run(4 * EPOCH);
    assert_eq!(world.status(0).members.len(), 6);
    world.change(0, Change { buckets: NonZeroU32::new(1000), ..Change::default() });
    world.insist(0, |engine, cx| engine.remove(cx, "ops", &name(5))).unwrap();
    world.send(0, &["after"]);
    world.run(4 * EPOCH);
    for home in 1..5 {
        assert!(world.inbox(home) == ["after"] && world.status(home).topics.buckets.get() == 1000);
    }
    assert!(!world.inbox(5).contains(&"after".into()));
}

#[test]
fn plain_topics_and_lent_ids_spend_the_same_quota() {
    let mut world = limited(crate::plain::readers(1, 2, Change::default()), 10);
    let now = world.true_time();
    let lend = |world: &mut World, time, paced| world.act(0, |engine, _| Ok(engine.lend_message_id(now, time, paced)));
    assert_eq!(lend(&mut world, now, true), Ok(Some(0)));
    assert_eq!(lend(&mut world, now - SECOND as i64, false), Ok(None));
    let texts = numbers(20);
    for text in &texts {
        // By its name, the topic would make them critical.
        let content = Content { severity: Severity::Warning, ..text.as_str().into() };
        world.insist(0, |engine, cx| engine.send(cx, "ops", vec![content.clone()])).unwrap();
        world.run(100);
    }
    assert_eq!((world.inbox(1).len(), left(&world, 0)), (4, 5));
    assert_eq!((lend(&mut world, now, true), lend(&mut world, now, false)), (Ok(None), Ok(Some(5))));
    world.run(3 * EPOCH);
    assert_eq!(world.inbox(1), texts);
}

#[test]
fn a_home_that_was_rolled_back_unawares_finds_its_own_envelopes_and_skips_the_epoch() {
    for kind in [Kind::Group, Kind::Pair] {
        // The one wrote after the snapshot, and the other only acknowledged.
        for home in 0..2 {
            let mut world = limited(World::with_channel(1, 2, kind, Change::default()), 10);
            let snapshot = world.homes[home].disk.clone();
            for text in ["one", "two"] {
                world.send(0, &[text]);
                world.run(EPOCH / 2 + MINUTE);
            }
            world.send(0, &["three"]);
            world.run(MINUTE);
            world.homes[home].disk = snapshot;
            world.restart(home);
            world.send(home, &["after"]);
            assert_eq!(left(&world, home), 0, "{kind} of {home}");
            world.run(3 * EPOCH);
            assert!(world.inbox(1 - home).contains(&"after".into()), "{kind} of {home}");
        }
    }
}

#[test]
fn of_two_running_copies_of_a_home_one_gives_way() {
    let mut world = limited(World::group(2), 10);
    let copy = world.add_home(world.homes[1].disk.clone());
    world.move_to(copy, Place::Offline);
    world.send(1, &["first"]);
    world.move_to(copy, Place::Connected);
    let before = world.sent.len();
    for _ in 0..40 {
        [1, copy].into_iter().for_each(|home| world.send(home, &["text"]));
        world.run(MINUTE);
    }
    assert!(world.sent[before..].iter().all(|sent| sent.by != copy));
    world.move_to(1, Place::Offline);
    world.run(3 * EPOCH);
    assert_eq!(world.inbox(0).iter().filter(|line| *line == "text").count(), 80);
}
