//! The rules of subscribing and propagation, one at a time.

use std::time::Duration;

use hushcast_tree::{
    Counters, DEFAULT_RATE, Event, Forest, InMemory, Message, Packet, Place, Rejection, Role, StreamKey,
};

use crate::scripted::{Scripted, at, leaf, subscribe, writer};

const MOMENT: Duration = Duration::from_millis(50);

/// A node between the root `at(key, 1)` and the leaves 0 and 1.
fn branch() -> (Scripted, StreamKey, Place) {
    let key = writer(0).key();
    let (mut node, parent) = (Scripted::new(at(key, 8), 1000), at(key, 1));
    node.meet(parent);
    let [(_, Message::Subscribe { request, .. })] = node.hear(leaf(0), subscribe(key))[..] else { panic!() };
    node.hear(parent, Message::Accepted { key, request, root: parent.distance(key.place()), depth: 0, have: vec![] });
    let accepted = node.hear(leaf(1), subscribe(key));
    assert!(matches!(accepted[..], [(to, Message::Accepted { depth: 1, .. })] if to == leaf(1)));
    (node, key, parent)
}

#[test]
fn a_request_goes_on_with_the_nearest_distance_and_is_never_coalesced() {
    let key = writer(0).key();
    let mut node = Scripted::new(at(key, 8), 1000);
    [2, 1, 9].into_iter().for_each(|distance| _ = node.meet(at(key, distance)));
    let [(to, Message::Subscribe { nearest, hops, .. })] = node.hear(leaf(0), subscribe(key))[..] else { panic!() };
    assert_eq!((to, nearest, hops), (at(key, 1), at(key, 8).distance(key.place()), 15));
    let busy = Message::Rejected { key, request: 7, why: Rejection::Busy };
    assert_eq!(node.hear(leaf(1), subscribe(key)), [(leaf(1), busy)]);
}

#[test]
fn a_subscribed_node_accepts_only_if_its_root_is_as_near_as_the_request_has_been() {
    let (mut node, key, root) = branch();
    for (been_at, accepted) in [(at(key, 0), false), (root, true), (at(key, 2), true)] {
        let nearest = been_at.distance(key.place());
        let answer = node.hear(leaf(2), Message::Subscribe { key, request: 7, nearest, hops: 16, have: vec![] });
        assert_eq!(matches!(answer[..], [(_, Message::Accepted { .. })]), accepted);
    }
}

#[test]
fn a_rejected_client_backs_off_exponentially() {
    let key = writer(0).key();
    let mut node = Scripted::new(at(key, 8), 1000);
    node.meet(at(key, 1));
    node.forest.follow(node.now, key).unwrap();
    let mut sent = node.sent();
    for longest in [50, 100, 200, 400, 800, 1600].map(Duration::from_millis) {
        let [(to, Message::Subscribe { request, .. })] = sent[..] else { panic!("{sent:?}") };
        assert_eq!(node.hear(to, Message::Rejected { key, request, why: Rejection::Busy }), []);
        let pause = node.forest.poll_timeout().unwrap() - node.now;
        assert!((longest / 2..=longest).contains(&pause), "{pause:?}");
        sent = node.wait(pause);
    }
}

#[test]
fn a_leaf_hangs_from_its_best_way_and_from_a_stranger_only_if_that_has_the_stream() {
    let key = writer(0).key();
    let (stranger, second, best) = (at(key, 1), at(key, 2), at(key, 3));
    let forest = Forest::new(Duration::ZERO, leaf(0), Role::Leaf, DEFAULT_RATE, InMemory::default(), 0);
    let mut node = Scripted { forest, now: Duration::ZERO };
    node.forest.set_ways(node.now, [(key, vec![best, second])].into());
    node.forest.follow(node.now, key).unwrap();
    let asked = |sent: Vec<(Place, Message)>| match sent.last() {
        Some(&(to, Message::Subscribe { request, .. })) => (to, request),
        _ => panic!("{sent:?}"),
    };
    let offer = |node: &mut Scripted, (from, request): (Place, u32), have| {
        node.hear(from, Message::Accepted { key, request, root: from.distance(key.place()), depth: 0, have });
        node.forest.tree(key).unwrap().parent
    };
    let accept = |node: &mut Scripted, request| offer(node, request, vec![]).unwrap();
    let request = asked(node.meet(stranger));
    assert_eq!((offer(&mut node, request, vec![]), node.forest.poll_event()), (None, Some(Event::Stranded(key))));
    let again = asked(node.wait(Duration::from_secs(1)));
    assert_eq!(offer(&mut node, again, vec![writer(0).sign(1, vec![]).unwrap().id()]), Some(stranger));
    let request = asked(node.meet(second));
    assert_eq!(accept(&mut node, request), second);

    let (_, request) = asked(node.meet(best));
    let round = asked(node.hear(best, Message::Rejected { key, request, why: Rejection::Full }));
    assert_eq!(accept(&mut node, round), second);
    let back = asked(node.wait(Duration::from_secs(30)));
    assert_eq!(accept(&mut node, back), best);
    assert_eq!(node.meet(at(key, 0)), []);
}

#[test]
fn a_resubscribe_is_announced_to_all_dependants() {
    let (mut node, key, parent) = branch();
    node.meet(at(key, 2));
    node.forest.handle_lost(node.now, parent);
    let sent = node.sent();
    for dependant in [leaf(0), leaf(1)] {
        assert!(sent.contains(&(dependant, Message::SubscribeRestarted { key })));
    }
    assert!(matches!(sent.last(), Some((to, Message::Subscribe { .. })) if *to == at(key, 2)));
}

#[test]
fn a_dependant_lets_a_request_through_only_after_subscribe_restarted() {
    let (mut node, key, parent) = branch();
    node.meet(at(key, 9));
    let search = Message::Search { key, request: 1, nearest: parent.distance(key.place()), trail: vec![parent] };
    assert!(matches!(node.hear(parent, search.clone())[..], [(to, Message::Searched { .. })] if to == parent));
    assert_eq!(node.hear(parent, Message::SubscribeRestarted { key }).len(), 2);
    assert!(matches!(node.hear(parent, search)[..], [(to, Message::Search { .. })] if to == at(key, 9)));
}

#[test]
fn a_parent_cannot_flood_a_subtree_with_restarts() {
    let (mut node, key, parent) = branch();
    let resubscribed = Message::Resubscribed { key, root: parent.distance(key.place()), depth: 0 };
    let restart = [Message::SubscribeRestarted { key }, resubscribed];
    let passed_on: usize = restart.iter().cycle().take(20_000).map(|it| node.hear(parent, it.clone()).len()).sum();
    assert_eq!((passed_on, node.forest.status().counters.flooded), (4 * 2001, 10_000 - 2001));
}

#[test]
fn a_nearer_router_and_a_spent_hop_limit_are_turned_away() {
    let key = writer(0).key();
    let mut node = Scripted::new(at(key, 8), 1000);
    node.meet(at(key, 1));
    let spent =
        Message::Subscribe { key, request: 7, nearest: hushcast_tree::Distance::FARTHEST, hops: 0, have: vec![] };
    for (from, request) in [(at(key, 1), subscribe(key)), (leaf(0), spent)] {
        assert_eq!(node.hear(from, request), [(from, Message::Rejected { key, request: 7, why: Rejection::NoRoute })]);
    }
    assert_eq!(node.forest.status().trees, []);
}

#[test]
fn a_packet_goes_to_all_who_have_not_sent_it_by_the_time_of_its_turn() {
    let (mut node, _, parent) = branch();
    let [first, second] = [1, 2].map(|number| writer(0).sign(number, vec![1]).unwrap());
    node.packet(leaf(0), &first);
    assert_eq!(node.packets_within(MOMENT), [(parent, first.clone()), (leaf(1), first)]);
    node.packet(leaf(0), &second);
    node.packet(parent, &second);
    assert_eq!(node.packets_within(MOMENT), [(leaf(1), second)]);
}

#[test]
fn two_packets_of_one_number_both_travel() {
    let (mut node, _, parent) = branch();
    [1, 2].into_iter().for_each(|body| node.packet(parent, &writer(0).sign(1, vec![body]).unwrap()));
    assert_eq!(node.packets_within(MOMENT).len(), 4);
}

#[test]
fn bad_packets_are_dropped_and_counted() {
    let (mut node, _, parent) = branch();
    let sign = |number| writer(0).sign(number, vec![1]).unwrap();
    (2..=33).for_each(|number| node.packet(parent, &sign(number)));
    node.wait(Duration::from_millis(99));
    let before = node.forest.status();

    let altered = |change: fn(&mut Packet)| {
        let mut packet = sign(34);
        change(&mut packet);
        packet
    };
    for packet in [
        altered(|packet| packet.body[0] = 2),
        altered(|packet| packet.number = 35),
        altered(|packet| packet.body.resize(921, 0)),
        sign(33),
        sign(1),
        sign(u64::MAX),
        writer(1).sign(1, vec![1]).unwrap(),
    ] {
        node.packet(leaf(0), &packet);
    }
    node.packet(leaf(2), &sign(34));

    assert_eq!(node.packets_within(MOMENT), []);
    let counters = Counters { forged: 2, oversized: 1, replayed: 2, far_future: 1, unsolicited: 2, ..before.counters };
    assert_eq!(node.forest.status(), hushcast_tree::Status { counters, ..before });
}
