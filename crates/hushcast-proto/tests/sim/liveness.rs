//! Silent writers, and readers that were away themselves.

use std::time::Duration;

use hushcast_proto::*;

use crate::world::*;

fn expecting(sign: Expect) -> World {
    let mut world = World::group(2);
    let expectation = Expectation { every: Duration::from_secs(300), sign };
    world.change(0, Change { expect: Some((None, Some(expectation))), ..Change::default() });
    world
}

#[test]
fn a_writer_that_stops_is_reported_once_and_again_when_it_is_back() {
    let mut world = expecting(Expect::Heads);
    world.faults.loss = 0.02;
    world.run(6 * HOUR);
    world.move_to(1, Place::Offline);
    world.run(200 * SECOND);
    assert_eq!(world.inbox(0), [""; 0]);
    world.run(101 * SECOND);
    assert_eq!(world.inbox(0), ["silent home1"]);
    world.restart(0);
    world.run(HOUR);
    world.move_to(1, Place::Connected);
    world.run(MINUTE);
    assert_eq!(world.inbox(0), ["silent home1", "back home1"]);
}

#[test]
fn heads_do_not_count_where_messages_are_expected() {
    let mut world = expecting(Expect::Messages);
    world.run(4 * MINUTE);
    world.send(1, &["backup done"]);
    world.run(4 * MINUTE);
    assert_eq!(world.inbox(0), ["backup done"]);
    world.restart(1);
    world.run(2 * MINUTE);
    assert_eq!(world.inbox(0), ["backup done", "silent home1"]);
}

#[test]
fn a_reader_that_was_away_accuses_nobody() {
    let mut world = expecting(Expect::Heads);
    world.run(MINUTE);
    world.move_to(0, Place::Offline);
    world.run(8 * HOUR);
    world.move_to(0, Place::Connected);
    world.run(HOUR);
    assert_eq!(world.inbox(0), ["offline", "Online"]);
}

#[test]
fn an_old_head_is_no_sign_of_life() {
    let mut world = expecting(Expect::Heads);
    world.run(MINUTE);
    let before = world.sent.len();
    world.losing_all(|world| world.run(2 * MINUTE));
    world.move_to(1, Place::Offline);
    world.run(HOUR);
    let delayed = (before..world.sent.len()).find(|&number| world.sent[number].by == 1).unwrap();
    assert_eq!(world.show(0, delayed, Source::Relay), Ok(true));
    assert_eq!(world.inbox(0), ["silent home1"]);
}

#[test]
fn catching_up_again_and_again_puts_off_no_alarm() {
    let mut world = expecting(Expect::Heads);
    world.move_to(1, Place::Offline);
    for history in [History::Partial, History::Complete].repeat(160) {
        let network = Network { reach: Reach::Store, history, ..Network::default() };
        world.tell(0, network).unwrap();
        world.run(SECOND);
    }
    assert_eq!(world.inbox(0), ["silent home1"]);
}

#[test]
fn a_clock_that_lags_by_less_than_stores_allow_is_not_silence() {
    let mut world = World::group(2);
    world.homes[1].clock = -15_000;
    let expectation = Expectation { every: Duration::from_secs(5), sign: Expect::Heads };
    world.change(0, Change { expect: Some((None, Some(expectation))), ..Change::default() });
    world.run(2 * MINUTE);
    assert_eq!(world.inbox(0), [""; 0]);
}
