//! The derivation of topics, changes of settings, and the named carrier.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::num::NonZeroU32;

use hushcast_proto::*;
use rand::RngExt;

use crate::world::*;

const CONVERSATIONS: usize = 1000;
const WINDOWS: usize = 21;

/// How many standard deviations the buckets are from uniform, and the best guess of the next bucket from
/// chance. `histories` holds each conversation's bucket in successive windows.
fn deviations(histories: &[Vec<u32>], buckets: u32) -> (f64, f64) {
    let p = f64::from(buckets);
    // Two conversations share a bucket with a chance of 1/p only if buckets are uniform.
    let mut together = 0.0;
    for window in 0..WINDOWS {
        let mut occupants = HashMap::new();
        histories.iter().for_each(|history| *occupants.entry(history[window]).or_insert(0.0) += 1.0);
        together += occupants.values().map(|count: &f64| count * (count - 1.0) / 2.0).sum::<f64>();
    }
    let couples = (WINDOWS * CONVERSATIONS * (CONVERSATIONS - 1) / 2) as f64;

    // The observer learns from half of the conversations what follows each bucket, and the commonest step.
    let steps = |histories: &[Vec<u32>]| -> Vec<_> {
        histories.iter().flat_map(|history| history.windows(2)).map(|step| (step[0], step[1])).collect()
    };
    let (training, trial) = histories.split_at(CONVERSATIONS / 2);
    let (training, trial) = (steps(training), steps(trial));
    let distance = |&(from, to): &(u32, u32)| (to + buckets - from) % buckets;
    let mut distances = BTreeMap::new();
    training.iter().for_each(|step| *distances.entry(distance(step)).or_insert(0) += 1);
    let commonest = distances.into_iter().max_by_key(|&(_, count)| count).unwrap().0;
    let successors: HashMap<_, _> = training.into_iter().collect();
    let by_step = trial.iter().filter(|step| distance(step) == commonest).count();
    let by_table = trial.iter().filter(|(from, to)| successors.get(from) == Some(to)).count();

    let sigmas = |hits: f64, tries: f64| (hits - tries / p) / (tries / p * (1.0 - 1.0 / p)).sqrt().max(1.0);
    (sigmas(together, couples).abs(), sigmas(by_step.max(by_table) as f64, trial.len() as f64))
}

#[test]
fn buckets_are_uniform_and_unpredictable_where_the_literal_formula_is_neither() {
    for buckets in [16, 256, 1000, 65_536] {
        let mut world = World::new(buckets.into(), 1);
        let (start, numbers) = (
            world.true_time(),
            (0..buckets).map(|bucket| (Topic::of_bucket(bucket), bucket)).collect::<HashMap<_, _>>(),
        );
        let new = NewChannel {
            topic: None,
            settings: Change { buckets: NonZeroU32::new(buckets), ..Change::default() },
            ..NewChannel::default()
        };
        let history = |engine: &mut Engine, cx: &mut Context, name: String| {
            engine.create(cx, &name, &new)?;
            (0..WINDOWS as i64)
                .map(|window| Ok(numbers[&engine.topic(&name, start + window * HOUR as i64)?.0]))
                .collect()
        };
        let ours: Vec<_> = world
            .act(0, |engine, cx| (0..CONVERSATIONS).map(|number| history(engine, cx, format!("c{number}"))).collect())
            .unwrap();

        // (secret ‖ counter) mod p
        let literal = (0..CONVERSATIONS).map(|_| {
            let secret: [u8; 32] = world.rng.random();
            let reduce = |counter: u64| {
                secret
                    .iter()
                    .chain(&counter.to_be_bytes())
                    .fold(0, |rest, &byte| (rest << 8 | u32::from(byte)) % buckets)
            };
            (0..WINDOWS as u64).map(reduce).collect()
        });
        let (ours, literal) = (deviations(&ours, buckets), deviations(&literal.collect::<Vec<_>>(), buckets));
        println!(
            "p = {buckets}: standard deviations from uniform and from chance: ours {ours:.1?}, literal {literal:.1?}"
        );
        assert!(ours.0 < 4.0 && ours.1 < 4.0);
        assert!(literal.0 > 50.0 && literal.1 > 50.0);
    }
}

fn named(buckets: u32) -> Change {
    Change { carrier: Some(TopicCarrier::Named), buckets: NonZeroU32::new(buckets), ..Change::default() }
}

#[test]
fn a_named_topic_is_used_where_relays_or_members_form_its_mesh() {
    for (buckets, volunteered) in [(16, 16), (1000, 1000), (1000, 0)] {
        let mut world = World::with_channel(1, 2, Kind::Group, named(buckets));
        world.volunteered = volunteered;
        let before = world.sent.len();
        for _ in 0..3 {
            world.send(0, &["text"]);
            world.run(HOUR);
        }
        assert_eq!(world.inbox(1), ["text"; 3]);
        assert_eq!(world.sent[before..].iter().filter(|sent| sent.is_named()).count(), 3);
    }
}

#[test]
fn without_a_mesh_the_channel_lowers_its_buckets_says_so_and_loses_nothing() {
    for (volunteered, lowered) in
        [(8, "Lowered { buckets: 8, carrier: Named }"), (0, "Lowered { buckets: 16, carrier: Shard }")]
    {
        let mut world = World::with_channel(1, 2, Kind::Group, named(1_000_000));
        world.volunteered = volunteered;
        world.move_to(1, Place::Offline);
        world.send(0, &["a", "b"]);
        world.run(SECOND);
        world.move_to(0, Place::Offline);
        world.move_to(1, Place::Connected);
        world.run(SECOND);
        assert_eq!(
            (world.inbox(0), world.inbox(1)),
            (["a", lowered, "b"].map(String::from).into(), [lowered, "a", "b"].map(String::from).into())
        );
    }
}

#[test]
fn settings_changed_at_the_same_moment_converge_and_reach_a_member_that_was_away() {
    let mut world = World::new(1, 3);
    world.homes.iter_mut().for_each(|home| home.light = true);
    world.create("ops", Kind::Group, Change { buckets: NonZeroU32::new(50_000), ..Change::default() });
    (1..3).for_each(|home| world.enrol(home, Role::Member));
    world.move_to(2, Place::Offline);
    world.change(0, Change { buckets: NonZeroU32::new(60_000), ..Change::default() });
    world.change(1, Change { buckets: NonZeroU32::new(70_000), rotation: Some(Rotation::Key), ..Change::default() });
    world.send(0, &["from 0"]);
    world.send(1, &["from 1"]);
    world.run(MINUTE);
    (0..2).for_each(|home| world.move_to(home, Place::Offline));
    world.move_to(2, Place::Connected);
    world.run(SECOND);
    for home in 0..3 {
        let mut inbox = world.inbox(home);
        inbox.sort();
        assert_eq!(
            (world.status(home).topics.buckets.get(), inbox),
            (70_000, vec!["from 0".to_owned(), "from 1".to_owned()])
        );
    }
}

#[test]
fn combinations_that_cannot_work_are_refused() {
    let mut world = World::with_channel(1, 2, Kind::Pair, named(16));
    let nonce = Change { rotation: Some(Rotation::Nonce), ..Change::default() };
    assert!(matches!(world.act(1, |engine, cx| engine.change(cx, "ops", &nonce)), Err(Error::Setting(_))));
    assert_eq!(world.status(1).topics.rotation, TopicSettings::default().rotation);
}

#[test]
fn a_reader_finds_in_the_store_every_topic_that_followed_the_ratchet_while_it_was_away() {
    for rotation in ["key", "nonce", "message"] {
        let settings = Change { rotation: rotation.parse().ok(), buckets: NonZeroU32::new(99), ..Change::default() };
        let mut world = World::with_channel(1, 2, Kind::Pair, settings);
        world.move_to(1, Place::Offline);
        let texts: Vec<_> = (0..150).map(|number| number.to_string()).collect();
        for text in &texts {
            world.send(0, &[text]);
            world.run(MINUTE);
        }
        world.move_to(0, Place::Offline);
        world.move_to(1, Place::Connected);
        world.run(5 * SECOND);
        assert_eq!(world.inbox(1), texts, "{rotation}");
    }
}

fn topic_of(world: &mut World, home: usize, channel: &str) -> Topic {
    let now = world.true_time();
    world.homes[home].engine.topic(channel, now).unwrap().0
}

#[test]
fn a_groups_members_agree_on_a_topic_for_each_channel_that_is_new_with_each_key() {
    for rotation in ["key", "window:1day"] {
        let settings = Change { rotation: rotation.parse().ok(), buckets: Some(NonZeroU32::MAX), ..Change::default() };
        let mut world = World::with_channel(1, 2, Kind::Group, settings);
        world.run(HOUR);
        world.create("ops/critical", Kind::Group, Change::default());
        let (joiner, mut topics) = (world.add_home(Default::default()), BTreeSet::new());
        let changes: [&dyn Fn(&mut World); 4] = [
            &|_| {},
            &|world| world.send(1, &["no change of key"]),
            &|world| world.enrol(joiner, Role::Member),
            &|world| world.act(0, |engine, cx| engine.remove(cx, "ops", "home2")).unwrap(),
        ];
        for (change, distinct) in changes.into_iter().zip([2, 2, 4, 6]) {
            change(&mut world);
            world.run(SECOND);
            for channel in ["ops", "ops/critical"] {
                topics.extend([0, 1].map(|home| topic_of(&mut world, home, channel)));
            }
            assert_eq!(topics.len(), distinct, "{rotation}");
        }
    }
}

#[test]
fn one_bucket_is_one_topic_for_all_and_a_nonce_makes_each_pairs_its_own() {
    for (rotation, distinct) in [("key", 1), ("message", 1), ("window:1h", 1), ("nonce", 10)] {
        let settings = Change { rotation: rotation.parse().ok(), buckets: Some(NonZeroU32::MIN), ..Change::default() };
        let pair = |seed| topic_of(&mut World::with_channel(seed, 2, Kind::Pair, settings.clone()), 0, "ops");
        assert_eq!(BTreeSet::from_iter((0..10).map(pair)).len(), distinct, "{rotation}");
    }
}

#[test]
fn a_window_of_a_day_set_by_one_end_holds_for_both_whatever_the_ratchet_does() {
    let mut world = World::with_channel(1, 2, Kind::Pair, Change::default());
    world.run(2 * MINUTE);
    world
        .change(1, Change { rotation: "window:24h".parse().ok(), buckets: Some(NonZeroU32::MAX), ..Change::default() });
    world.run(SECOND);
    let mut topics = Vec::new();
    for quarter in 0..8 {
        world.send(quarter % 2, &["text"]);
        topics.extend([0, 1].map(|home| topic_of(&mut world, home, "ops")));
        world.run(DAY / 4);
    }
    assert_eq!(Vec::from_iter(topics.chunk_by(Topic::eq).map(<[_]>::len)), [8, 8]);
    assert_eq!(world.inbox(0), ["text"; 8]);
}
