//! Invites, joins and removals.

use std::time::Duration;

use hushcast_proto::*;

use crate::world::*;

fn unjoined(homes: usize) -> World {
    let mut world = World::new(1, homes);
    world.create("ops", Kind::Group, Change::default());
    world
}

fn outcome(world: &mut World, home: usize, invite: &Invite) -> Result<JoinState, Error> {
    world.ask_to_join(home, invite)?;
    world.run(SECOND);
    world.homes[home].engine.join_state(invite)
}

fn joined() -> Result<JoinState, Error> {
    Ok(JoinState::Joined("ops".into()))
}

#[test]
fn the_two_ends_need_never_be_online_at_once() {
    let mut world = unjoined(2);
    let invite = world.invite(InviteOptions::default());
    world.move_to(0, Place::Offline);
    assert_eq!(outcome(&mut world, 1, &invite), Ok(JoinState::Waiting));
    for (away, present) in [(1, 0), (0, 1)] {
        world.move_to(away, Place::Offline);
        world.run(DAY);
        world.restart(present);
        world.move_to(present, Place::Connected);
        world.run(SECOND);
        world.send(present, &[&name(present)]);
    }
    assert_eq!(world.inbox(1), ["home0", "home1"]);
}

#[test]
fn a_used_expired_or_revoked_invite_says_so() {
    let mut world = unjoined(3);
    let used = world.invite(InviteOptions::default());
    assert_eq!(outcome(&mut world, 1, &used), joined());
    assert_eq!(outcome(&mut world, 1, &used), joined());
    assert_eq!(outcome(&mut world, 2, &used), Err(Refusal::Used.into()));

    let revoked = world.invite(InviteOptions::default());
    world.act(0, |engine, _| engine.revoke(&revoked.id().to_string())).unwrap();
    assert_eq!(outcome(&mut world, 2, &revoked), Err(Refusal::Revoked.into()));

    let expired = world.invite(InviteOptions { lifetime: Duration::from_secs(5), ..InviteOptions::default() });
    world.run(6 * SECOND);
    assert_eq!(outcome(&mut world, 2, &expired), Err(Refusal::Expired.into()));
    world.homes[2].clock = -10_000;
    assert_eq!(outcome(&mut world, 2, &expired), Err(Refusal::Expired.into()));
    assert_eq!(world.status(0).members.len(), 2);
}

#[test]
fn forty_homes_join_with_one_code_at_once_and_all_can_write() {
    let mut world = unjoined(42);
    world.faults = Faults { loss: 0.1, duplication: 0.1, delay: 200 };
    let invite = world.invite(InviteOptions { member: Some("web".into()), uses: 40, ..InviteOptions::default() });
    (1..=41).for_each(|home| world.ask_to_join(home, &invite).unwrap());
    world.run(MINUTE);
    let (members, refused): (Vec<_>, Vec<_>) =
        (1..=41).partition(|&home| world.homes[home].engine.join_state(&invite) == joined());
    assert_eq!((members.len(), refused.len()), (40, 1));

    members.iter().for_each(|&home| world.send(home, &[&name(home)]));
    world.run(MINUTE);
    let mut names: Vec<_> = world.status(0).members.into_iter().map(|member| member.name).collect();
    names.dedup();
    assert_eq!((names.len(), &names[1][..], &names[40][..]), (41, "web", "web-40"));
    for home in members.into_iter().chain([0]) {
        assert_eq!(world.events(home, "ops").filter(|event| matches!(event, Event::Message(_))).count(), 40);
        assert_eq!(world.inbox(home).len(), 40);
    }
}

#[test]
fn a_joiner_reads_nothing_older_and_sees_no_gap_there() {
    let mut world = unjoined(3);
    world.send(0, &["alone"]);
    world.enrol(1, Role::Member);
    world.send(0, &["before"]);
    world.send(1, &["before"]);
    world.enrol(2, Role::Member);
    (0..world.sent.len()).for_each(|number| _ = world.show(2, number, Source::Request).unwrap());
    world.run(2 * HOUR);
    world.send(1, &["after"]);
    world.run(2 * HOUR);
    assert_eq!(world.inbox(2), ["after"]);
    assert_eq!(world.inbox(1), ["before", "before", "after"]);
}

#[test]
fn a_writer_that_missed_a_join_still_reaches_the_joiner() {
    let mut world = unjoined(3);
    world.enrol(1, Role::Member);
    world.move_to(1, Place::Offline);
    world.enrol(2, Role::Member);
    world.move_to(0, Place::Offline);
    world.run(8 * DAY);
    world.pruned_before = world.time - DAY;
    world.move_to(1, Place::Connected);
    world.send(1, &["alert"]);
    world.run(SECOND);
    assert_eq!(world.inbox(2), ["alert"]);
}

#[test]
fn a_pair_keeps_what_is_sent_before_its_other_end_joins_and_takes_no_third() {
    let mut world = World::new(1, 3);
    world.create("ops", Kind::Pair, Change::default());
    world.send(0, &["early"]);
    let spare = world.invite(InviteOptions::default());
    world.enrol(1, Role::Member);
    assert_eq!(world.inbox(1), ["early"]);
    assert_eq!(outcome(&mut world, 2, &spare), Err(Refusal::Full.into()));
}

#[test]
fn only_the_owner_invites_and_a_reader_cannot_write() {
    let mut world = unjoined(2);
    world.enrol(1, Role::Reader);
    assert_eq!(world.send_to(1, "ops", "text"), Err(Error::ReadOnly("ops".into())));
    let invited = world.act(1, |engine, cx| engine.invite(cx, "ops", &InviteOptions::default(), Rendezvous::default()));
    assert!(matches!(invited, Err(Error::NotOwner { .. })));
    world.send(0, &["news"]);
    assert_eq!(world.inbox(1), ["news"]);
}

#[test]
fn a_removed_member_that_keeps_its_keys_recognises_nothing_and_is_not_heard() {
    let mut world =
        World::with_channel(1, 3, Kind::Group, Change { buckets: u32::MAX.try_into().ok(), ..Change::default() });
    world.send(2, &["counts"]);
    let keys = world.homes[2].disk.keys_only();
    world.act(0, |engine, cx| engine.remove(cx, "ops", "home2")).unwrap();
    assert!(!world.status(0).members[1].knows_roster);
    world.run(SECOND);
    assert!(world.status(0).members[1].knows_roster);
    assert_eq!(world.inbox(2), ["counts", "Removed"]);
    assert_eq!(world.send_to(2, "ops", "text"), Err(Error::Removed("ops".into())));

    // The old state, on a node that never fetches the news of its removal.
    let after = world.sent.len();
    world.pruned_before = world.time;
    let ghost = world.add_home(keys);
    world.send(ghost, &["forged"]);
    world.send(0, &["secret"]);
    world.send(1, &["secret"]);
    world.run(MINUTE);
    let (from, until) = (world.true_time() - HOUR as i64, world.true_time() + HOUR as i64);
    let topics = world.homes[ghost].engine.interest(from, until).unwrap().topics;
    for number in after..world.sent.len() {
        if world.sent[number].by != ghost {
            assert!(!world.sent[number].is_on(&topics));
            assert_eq!(world.show(ghost, number, Source::Request), Ok(false));
        }
    }
    assert_eq!(world.inbox(1), ["counts", "secret", "secret"]);
}

#[test]
fn a_member_that_missed_a_removal_is_brought_along_and_a_removed_one_can_be_invited_again() {
    let mut world = World::group(3);
    world.move_to(1, Place::Offline);
    world.act(0, |engine, cx| engine.remove(cx, "ops", "home2")).unwrap();
    world.send(0, &["new key"]);
    world.run(60 * DAY);
    world.pruned_before = world.time;
    world.move_to(1, Place::Connected);
    world.send(1, &["old key"]);
    world.run(5 * SECOND);
    world.enrol(2, Role::Member);
    world.send(2, &["again"]);
    assert_eq!(world.inbox(0), ["new key", "old key", "again"]);
    assert_eq!(world.inbox(1), ["old key", "new key", "again"]);
    assert_eq!(world.inbox(2), ["Removed", "again"]);
}

#[test]
fn a_group_of_200_is_cheap_to_change_and_to_keep() {
    let mut world = unjoined(200);
    let invite = world.invite(InviteOptions { uses: 199, ..InviteOptions::default() });
    (1..199).for_each(|home| world.ask_to_join(home, &invite).unwrap());
    world.run(10 * MINUTE);

    let cost_to_owner = |world: &mut World, change: &dyn Fn(&mut World)| {
        let before = world.sent.len();
        change(world);
        world.run(10 * MINUTE);
        world.sent[before..].iter().filter(|sent| sent.by == 0).count()
    };
    let join = cost_to_owner(&mut world, &|world| world.ask_to_join(199, &invite).unwrap());
    assert_eq!(world.status(7).members.len(), 200);

    let before = world.homes[7].received_bytes;
    world.run(DAY);
    let daily = world.homes[7].received_bytes - before;

    let removal =
        cost_to_owner(&mut world, &|world| world.act(0, |engine, cx| engine.remove(cx, "ops", "home9")).unwrap());
    assert!(world.status(0).members.iter().all(|member| member.knows_roster));
    println!(
        "the owner's envelopes: {join} for a join, {removal} for a removal; idle: {daily} bytes a day to each member"
    );
    assert!(join <= 5 && removal <= 5 && daily < 1_000_000);
}

#[test]
fn no_member_can_write_as_another() {
    let mut world = World::group(3);
    // All that home 1 has, shared keys and place in the roster included, but home 2's own keys.
    let forger = world.homes[1].disk.with_identity_of(&world.homes[2].disk);
    let forger = world.add_home(forger);
    world.send(forger, &["forged"]);
    world.run(MINUTE);
    world.send(1, &["genuine"]);
    assert!(world.sent.iter().any(|sent| sent.by == forger));
    assert_eq!((world.inbox(0), world.inbox(1)), (vec!["genuine".to_owned()], vec!["genuine".to_owned()]));
}

#[test]
fn a_writer_that_hears_of_a_join_late_repeats_for_the_joiner_what_it_wrote_since() {
    let mut world = unjoined(4);
    world.enrol(1, Role::Member);
    world.send(1, &["before"]);
    world.move_to(1, Place::Partitioned);
    world.enrol(2, Role::Member);
    let large = "x".repeat(200_000);
    world.send(1, &["after one join", &large]);
    world.enrol(3, Role::Member);
    world.send(1, &["after both"]);
    world.move_to(1, Place::Connected);
    world.run(SECOND);
    world.send(1, &["last"]);
    world.run(MINUTE);
    let all = ["before", "after one join", &large, "after both", "last"];
    assert!(world.inbox(0) == all && world.inbox(1) == all && world.inbox(2) == all[1..] && world.inbox(3) == all[3..]);
    assert!(matches!(world.events(3, "ops").next(), Some(Event::Message(message)) if message.seq == 4));
    assert_eq!(world.status(1).progress, Progress { queued: 5, stored: 5, delivered: 5 });
}

#[test]
fn a_removal_closes_the_invite_that_admitted_the_member_and_reports_its_lost_messages() {
    let mut world = unjoined(4);
    world.enrol(1, Role::Member);
    let invite = world.invite(InviteOptions { uses: 5, ..InviteOptions::default() });
    assert_eq!(outcome(&mut world, 2, &invite), joined());
    world.move_to(1, Place::Offline);
    world.send(2, &["last words"]);
    world.run(SECOND);
    world.pruned_before = world.time;
    world.act(0, |engine, cx| engine.remove(cx, "ops", "home2")).unwrap();
    assert_eq!(outcome(&mut world, 3, &invite), Err(Refusal::Revoked.into()));

    world.move_to(0, Place::Offline);
    world.move_to(1, Place::Connected);
    world.run(MINUTE);
    assert_eq!(world.inbox(1), ["gap 1-1"]);
}

#[test]
fn a_member_that_missed_a_hundred_renewals_is_brought_along() {
    let mut world = World::group(2);
    world.move_to(1, Place::Offline);
    (0..100).for_each(|_| world.change(0, Change { renew: true, ..Change::default() }));
    world.send(0, &["text"]);
    world.run(MINUTE);
    world.pruned_before = world.time;
    world.move_to(1, Place::Connected);
    world.run(MINUTE);
    assert_eq!(world.inbox(1), ["text"]);
}

#[test]
fn members_that_hold_different_leftovers_of_removed_writers_fall_quiet() {
    let mut world = World::group(5);
    for (writer, reader) in [(3, 1), (4, 2)] {
        [writer, reader].into_iter().for_each(|home| world.move_to(home, Place::Partitioned));
        world.send(writer, &["past the cut"]);
        [writer, reader].into_iter().for_each(|home| world.move_to(home, Place::Offline));
    }
    for name in ["home3", "home4"] {
        world.act(0, |engine, cx| engine.remove(cx, "ops", name)).unwrap();
    }
    (1..3).for_each(|home| world.move_to(home, Place::Connected));
    world.run(MINUTE);
    let before = world.sent.len();
    world.run(10 * MINUTE);
    assert!(world.sent.len() - before < 10);
}

#[test]
fn a_joiner_cannot_read_what_was_waiting_in_an_outbox_before_it_joined() {
    for store_remembers in [true, false] {
        let mut world = unjoined(4);
        world.enrol(1, Role::Member);
        world.move_to(1, Place::Offline);
        let large = "x".repeat(200_000);
        for (texts, joiner) in [(&[&large, "before both"][..], 2), (&["between"], 3)] {
            world.send(1, texts);
            world.run(MINUTE);
            world.enrol(joiner, Role::Member);
        }
        world.send(1, &["after both"]);
        world.run(MINUTE);
        world.pruned_before = if store_remembers { 0 } else { world.time };
        world.move_to(1, Place::Connected);
        world.run(MINUTE);
        let all = [&large, "before both", "between", "after both"];
        assert!(world.inbox(0) == all);
        assert_eq!(world.inbox(2), all[2..], "store {store_remembers}");
        assert_eq!(world.inbox(3), all[3..], "store {store_remembers}");
    }
}

#[test]
fn a_joiner_gets_what_a_writer_with_a_slow_clock_queued_after_the_join() {
    for (slow, known) in [(30 * SECOND, 0), (DAY, DAY)] {
        let mut world = unjoined(3);
        world.enrol(1, Role::Member);
        world.move_to(1, Place::Offline);
        let since = world.sent.len();
        world.enrol(2, Role::Member);
        world.homes[1].clock = -(slow as i64);
        world.send(1, &["alert"]);
        world.homes[1].clock = 0;
        world.tell(1, Network { clock_lag: known, ..Network::default() }).unwrap();
        (since..world.sent.len()).for_each(|number| _ = world.show(1, number, Source::Request).unwrap());
        world.move_to(1, Place::Connected);
        world.run(SECOND);
        assert_eq!(world.inbox(2), ["alert"]);
    }
}

#[test]
fn a_joiner_is_told_of_a_repeat_that_it_lost_with_the_writer_gone() {
    let mut world = unjoined(3);
    world.enrol(1, Role::Member);
    world.send(1, &["before"]);
    world.move_to(1, Place::Partitioned);
    let since = world.sent.len();
    world.enrol(2, Role::Member);
    world.send(1, &["two", "three"]);
    world.move_to(0, Place::Offline);
    (since..world.sent.len()).for_each(|number| _ = world.show(1, number, Source::Request).unwrap());
    world.run(SECOND);
    let last = world.sent.len();
    world.send(1, &["four"]);
    world.move_to(1, Place::Offline);
    world.show(2, last, Source::Relay).unwrap();
    world.run(MINUTE);
    assert_eq!(world.inbox(2), ["gap 2-3", "four"]);
    world.move_to(1, Place::Connected);
    world.run(MINUTE);
    assert_eq!(world.inbox(2)[2..], ["two (late)", "three (late)"]);
}

#[test]
fn what_a_removal_cuts_off_is_reported_to_the_writer_and_to_its_readers() {
    let mut world = World::group(2);
    world.send(1, &["heard"]);
    world.run(SECOND);
    world.move_to(0, Place::Offline);
    world.send(1, &["stored"]);
    world.move_to(1, Place::Offline);
    world.send(1, &["queued"]);
    world.act(0, |engine, cx| engine.remove(cx, "ops", "home1")).unwrap();
    for home in 0..2 {
        world.move_to(home, Place::Connected);
        world.run(MINUTE);
    }
    assert_eq!(world.inbox(0), ["heard", "gap 2-2"]);
    assert_eq!(world.inbox(1)[3..], [r#"Dropped { first: 2, last: 3, members: ["home0"] }"#, "Removed"]);
}

#[test]
fn requests_that_cross_their_answer_get_no_second_one() {
    let mut world = World::group(20);
    let (joiner, invite) = (world.add_home(Default::default()), world.invite(InviteOptions::default()));
    world.run(SECOND);
    let before = world.sent.len();
    (0..10).for_each(|_| world.ask_to_join(joiner, &invite).unwrap());
    world.run(SECOND);
    assert_eq!(world.homes[joiner].engine.join_state(&invite), joined());
    // Nothing else is as large as a welcome with this roster.
    assert_eq!(world.sent[before..].iter().filter(|sent| sent.publish.payload.len() > 1024).count(), 1);
}

#[test]
fn answers_to_others_do_not_put_off_a_first_request() {
    let mut world = unjoined(5);
    let invite = world.invite(InviteOptions { uses: 4, ..InviteOptions::default() });
    world.move_to(4, Place::Offline);
    world.ask_to_join(4, &invite).unwrap();
    (1..4).for_each(|home| assert_eq!(outcome(&mut world, home, &invite), joined()));
    world.move_to(4, Place::Connected);
    world.run(SECOND);
    assert_eq!(world.homes[4].engine.join_state(&invite), joined());
}
