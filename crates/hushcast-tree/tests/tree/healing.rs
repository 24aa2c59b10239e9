//! Trees form, heal and shrink. Run with `--nocapture` for the figures.

use std::time::Duration;

use hushcast_tree::{PACKET_BYTES, Place, StreamKey, Writer};
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::world::{World, seconds};

/// Has `count` nodes subscribe at the same instant. The first, which is not the root, is to write.
pub fn gather(world: &mut World, count: usize) -> (Writer, StreamKey, usize) {
    let writer = world.writer();
    let key = writer.key();
    let mut followers: Vec<_> = world.live().sample(&mut world.rng, count).copied().collect();
    followers.sort_by_key(|&node| std::cmp::Reverse(world.nodes[node].place.distance(key.place())));
    followers.iter().for_each(|&node| world.follow(node, key));
    (writer, key, followers[0])
}

/// Kills a node that is not `spared`, and starts another.
fn churn(world: &mut World, spared: &[usize]) {
    let victim = world.rng.random_range(0..world.nodes.len());
    if !spared.contains(&victim) && world.nodes[victim].forest.is_some() {
        world.kill(victim);
        let place = Place(world.rng.random());
        world.join(place);
    }
}

#[test]
fn ten_thousand_nodes_keep_one_root_through_churn_and_its_loss() {
    let mut world = World::new(1, 10_000, 5);
    let streams = [10_000, 1000, 10].map(|count| gather(&mut world, count));
    let all_whole = |world: &World| streams.iter().try_for_each(|(_, key, _)| world.is_whole(*key));
    let post = |world: &mut World, count| streams.iter().for_each(|(writer, _, at)| world.post(*at, writer, count));
    println!("simultaneous joins settle in {:?}", world.run_until(seconds(30), all_whole));
    for (_, key, _) in &streams {
        let depths: Vec<_> = world.followers(*key).map(|(node, _)| world.path(node, *key).unwrap().len() - 1).collect();
        let (mean, deepest) = (depths.iter().sum::<usize>() as f64 / depths.len() as f64, depths.iter().max().unwrap());
        println!("{} followers: mean depth {mean:.1}, deepest {deepest}", depths.len());
        assert!(*deepest <= 10);
    }

    let writers = streams.each_ref().map(|(_, _, at)| *at);
    for _ in 0..10 {
        post(&mut world, 1);
        world.run(seconds(1));
        (0..100).for_each(|_| churn(&mut world, &writers));
    }
    println!("after 1% churn a second for 10 s, whole in {:?}", world.run_until(seconds(30), all_whole));

    post(&mut world, 4);
    world.run(Duration::from_millis(100));
    streams.iter().for_each(|(_, key, _)| world.kill(world.nearest(*key)));
    post(&mut world, 4);
    println!("after the loss of every root, whole in {:?}", world.run_until(seconds(10), all_whole));
    for (_, key, _) in &streams {
        world.run_until(seconds(10), |world| world.is_delivered(*key));
        assert_eq!(world.with_gaps(*key), 0);
    }
}

#[test]
fn every_seed_settles_and_delivers_under_heavy_churn() {
    let seeds: u64 = std::env::var("TREE_SEEDS").map_or(12, |count| count.parse().unwrap());
    let (mut followers, mut with_gaps) = (0, 0);
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut world = World::new(seed, 200, 1 + seed as usize % 4);
        let (writer, key, at) = gather(&mut world, 25);
        for round in 0..40 {
            world.post(at, &writer, 3);
            churn(&mut world, &[at]);
            if round % 10 == 5 && world.nearest(key) != at {
                world.kill(world.nearest(key));
            }
            world.run(Duration::from_millis(250));
        }
        world.run_until(seconds(120), |world| world.is_whole(key).and(world.is_delivered(key)));
        followers += world.followers(key).count();
        with_gaps += world.with_gaps(key);
    }
    println!("{with_gaps} of {followers} followers have a gap");
}

#[test]
fn a_burst_far_longer_than_the_cache_survives_the_loss_of_root_and_branch() {
    let mut world = World::new(2, 300, 4);
    let (writer, key, at) = gather(&mut world, 30);
    world.run_until(seconds(10), |world| world.is_whole(key));
    world.post(at, &writer, 400);
    world.run(seconds(1));
    world.kill(world.nearest(key));
    world.run(seconds(4));
    let paths = world.followers(key).map(|(node, _)| world.path(node, key).unwrap());
    let branch = paths.filter(|path| path.len() > 2 && path[1] != at).map(|path| path[1]).next().unwrap();
    world.kill(branch);
    world.run_until(seconds(60), |world| world.is_delivered(key));
    assert_eq!(world.with_gaps(key), 0);
}

#[test]
fn a_nearer_node_becomes_the_root_even_if_the_old_root_never_meets_it() {
    let mut world = World::unconnected(3, 4, 1);
    let key = world.writer().key();
    let [nearest, root, dependant, far] = world.by_distance(key.place())[..] else { panic!() };
    world.connect(root, dependant);
    world.connect(dependant, far);
    world.follow(dependant, key);
    world.run_until(seconds(5), |world| world.is_rooted_at(key, root));

    // The root's search has to pass through its own dependant.
    world.connect(far, nearest);
    world.run_until(seconds(15), |world| world.is_rooted_at(key, nearest));
}

#[test]
fn a_tree_shrinks_to_nothing_and_its_packets_outlive_it_and_two_roots() {
    let mut world = World::new(4, 100, 20);
    let (writer, key, at) = gather(&mut world, 10);
    world.post(at, &writer, 40);
    world.run_until(seconds(10), |world| world.is_delivered(key));
    for node in Vec::from_iter(world.followers(key).map(|(node, _)| node)) {
        world.unfollow(node, key);
    }
    let is_gone = |world: &World| match world.live().into_iter().find(|&node| world.tree(node, key).is_some()) {
        Some(node) => Err(format!("{node} is still in the tree")),
        None => Ok(()),
    };
    world.run_until(seconds(60), is_gone);

    let newcomer = world.join(key.place());
    world.run(seconds(2));
    world.run_until(seconds(60), is_gone);
    for lose_the_root in [false, true] {
        if lose_the_root {
            world.kill(newcomer);
        }
        let place = Place(world.rng.random());
        let reader = world.join(place);
        world.follow(reader, key);
        world.run_until(seconds(10), |world| world.is_whole(key));
        assert_eq!(world.nodes[reader].readers[&key].got, (9..=40).collect());
        world.unfollow(reader, key);
        world.run_until(seconds(60), is_gone);
    }
}

#[test]
fn ten_followers_among_a_thousand_cost_a_twentieth_of_a_flood() {
    const PACKETS: u64 = 100;
    let mut world = World::new(5, 1000, 20);
    let (writer, key, at) = gather(&mut world, 11);
    for _ in 0..PACKETS {
        world.post(at, &writer, 1);
        world.run(seconds(1));
    }
    world.run_until(seconds(10), |world| world.is_delivered(key));
    assert_eq!(world.with_gaps(key), 0);

    // No flood can do better than to hand each packet to each other node once, with no overhead.
    let perfect_flood = PACKETS * 999 * PACKET_BYTES as u64;
    println!("tree {} bytes, perfect flood {perfect_flood}: {}×", world.bytes, perfect_flood / world.bytes);
    assert!(world.bytes * 20 < perfect_flood);
}
