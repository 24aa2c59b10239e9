//! What one dishonest node can do. Run with `--nocapture` for the figures.

use hushcast_tree::{Message, StreamKey, Writer};

use crate::healing::gather;
use crate::world::{Tamper, World, seconds};

/// A hundred followers among 500 nodes, the nearest of which sends what `tamper` makes of its messages.
fn under_a_bad_root(tamper: Tamper) -> (World, Writer, StreamKey, usize) {
    let mut world = World::new(6, 500, 8);
    let (writer, key, at) = gather(&mut world, 100);
    let bad = world.nearest(key);
    world.unfollow(bad, key);
    world.nodes[bad].tamper = Some(tamper);
    (world, writer, key, at)
}

#[test]
fn a_nearest_node_that_is_silent_or_refuses_is_gone_round() {
    let refuse: Tamper = |message| match message {
        Message::Accepted { key, request, .. } => {
            Some(Message::Rejected { key, request, why: hushcast_tree::Rejection::Full })
        }
        _ => None,
    };
    for (name, tamper) in [("silent", (|_| None) as Tamper), ("refusing", refuse)] {
        let (mut world, writer, key, at) = under_a_bad_root(tamper);
        let second = world.by_distance(key.place())[1];
        let healed = world.run_until(seconds(60), |world| world.is_rooted_at(key, second));
        println!("a {name} nearest node is gone round in {healed:?}");
        world.post(at, &writer, 20);
        world.run_until(seconds(20), |world| world.is_delivered(key));
        assert_eq!(world.with_gaps(key), 0);
    }
}

#[test]
fn a_nearest_node_that_is_busy_for_ever_is_gone_round() {
    let (mut world, _, key, _) = under_a_bad_root(|message| match message {
        Message::Accepted { key, request, .. } => {
            Some(Message::Rejected { key, request, why: hushcast_tree::Rejection::Busy })
        }
        _ => None,
    });
    let second = world.by_distance(key.place())[1];
    let healed = world.run_until(seconds(120), |world| world.is_rooted_at(key, second));
    println!("a nearest node that is always busy is gone round in {healed:?}");
}

#[test]
fn a_root_that_alters_packets_splits_the_tree_and_deceives_nobody() {
    let (mut world, writer, key, at) = under_a_bad_root(|mut message| {
        if let Message::Packet { packet, .. } = &mut message {
            packet.body[0] ^= 1;
        }
        Some(message)
    });
    world.run_until(seconds(20), |world| world.is_whole(key));
    world.post(at, &writer, 10);
    world.run(seconds(10));

    let branch = |node| world.path(node, key).unwrap().into_iter().rev().nth(1);
    for (node, reader) in world.followers(key) {
        assert_eq!(reader.got.len(), if branch(node) == branch(at) { 10 } else { 0 });
    }
    let forged: u64 = world.nodes.iter().map(|node| node.forest.as_ref().unwrap().status().counters.forged).sum();
    println!("a bad root cuts off {} of {} followers", world.with_gaps(key), world.followers(key).count());
    assert!(forged >= 10);

    world.kill(world.nearest(key));
    world.run_until(seconds(10), |world| world.is_delivered(key));
    assert_eq!(world.with_gaps(key), 0);
}

#[test]
fn a_branch_that_drops_packets_cuts_off_only_those_below_it() {
    let (mut world, writer, key, at) = under_a_bad_root(Some);
    world.run_until(seconds(20), |world| world.is_whole(key));
    let writers_path = world.path(at, key).unwrap();
    let below = |world: &World, bad| {
        world.followers(key).filter(|&(node, _)| world.path(node, key).unwrap()[1..].contains(&bad)).count()
    };
    let others =
        world.live().into_iter().filter(|node| !writers_path.contains(node) && world.tree(*node, key).is_some());
    let bad = others.max_by_key(|&node| below(&world, node)).unwrap();
    world.nodes[bad].tamper = Some(|message| Some(message).filter(|it| !matches!(it, Message::Packet { .. })));
    world.post(at, &writer, 10);
    world.run(seconds(10));
    println!("the busiest other node cuts off {} of {}", world.with_gaps(key), world.followers(key).count());
    assert_eq!(world.with_gaps(key), below(&world, bad));
}

#[test]
fn a_follower_that_never_passes_anything_slows_the_poster_and_no_more() {
    let (mut world, writer, key, at) = under_a_bad_root(Some);
    world.run_until(seconds(20), |world| world.is_whole(key));
    let bad = world.followers(key).map(|(node, _)| node).find(|&node| node != at).unwrap();
    world.nodes[bad].tamper = Some(|message| Some(message).filter(|it| !matches!(it, Message::Passed { .. })));
    world.post(at, &writer, 160);
    let took = world.run_until(seconds(30), |world| world.is_delivered(key));
    println!("a follower that stalls holds 160 packets to {took:?}");
    assert_eq!(world.with_gaps(key), 0);
}
