//! Homes that went back in time, or exist twice.

use hushcast_proto::*;

use crate::world::*;

fn messages(world: &World, home: usize) -> Vec<String> {
    world.inbox(home).into_iter().filter(|line| !line.starts_with("fork")).collect()
}

#[test]
fn a_restored_writers_messages_arrive_once_after_a_fork_event() {
    for (kind, writer) in [(Kind::Group, 0), (Kind::Group, 1), (Kind::Pair, 0), (Kind::Pair, 1)] {
        for store_remembers in [true, false] {
            for new in [&["new"][..], &["new"; 5]] {
                let (mut world, reader) = (World::with_channel(1, 2, kind, Change::default()), 1 - writer);
                world.send(writer, &["shared"]);
                world.move_to(writer, Place::Offline);
                world.send(writer, &["queued"]);
                let backup = world.homes[writer].disk.clone();
                world.move_to(writer, Place::Connected);
                world.send(writer, &["old", "old"]);
                world.run(2 * HOUR);

                world.pruned_before = if store_remembers { 0 } else { world.time };
                world.restore(writer, &backup);
                world.send(writer, new);
                world.run(MINUTE);
                let fork = format!("fork home{writer}");
                let expected = [&["shared", "queued", "old", "old", &fork][..], new].concat();
                assert_eq!(world.inbox(reader), expected, "{kind} of {writer}, store {store_remembers}");
                let mut own = messages(&world, writer);
                own.sort();
                assert_eq!(own, [new, &["old", "old", "queued", "shared"]].concat(), "{kind}, {store_remembers}");
                let Progress { queued, delivered, .. } = world.status(writer).progress;
                assert_eq!(queued, delivered);
            }
        }
    }
}

#[test]
fn a_restore_loses_and_repeats_nothing_under_loss() {
    for seed in 0..60 {
        let (kind, homes) = [(Kind::Group, 3), (Kind::Pair, 2)][seed as usize % 2];
        let mut world = World::with_channel(seed, homes, kind, Change::default());
        let writer = seed as usize / 2 % 2;
        let backup = world.homes[writer].disk.clone();
        world.send(writer, &["a", "b"]);
        if seed % 3 == 0 {
            world.change(0, Change { renew: true, ..Change::default() });
        }
        world.run(MINUTE);
        world.pruned_before = world.time;
        world.faults = Faults { loss: 0.3, duplication: 0.3, delay: 500 };
        world.restore(writer, &backup);
        world.send(writer, &["c", "d", "e", &"f".repeat(200_000)]);
        world.run(10 * MINUTE);
        world.faults.loss = 0.0;
        world.run(3 * HOUR);
        let mut texts: Vec<_> = messages(&world, 1 - writer).iter().map(|text| text[..1].to_owned()).collect();
        texts.sort();
        assert_eq!(texts, ["a", "b", "c", "d", "e", "f"], "seed {seed}");
    }
}

#[test]
fn a_restored_reader_gets_again_what_it_lost() {
    for kind in [Kind::Group, Kind::Pair] {
        let mut world = World::with_channel(1, 2, kind, Change::default());
        let backup = world.homes[1].disk.clone();
        world.send(0, &["a", "b"]);
        world.run(2 * HOUR);
        world.pruned_before = world.time;
        world.restore(1, &backup);
        world.run(10 * SECOND);
        assert_eq!(world.inbox(1), ["a", "b"], "{kind}");
    }
}

#[test]
fn two_clones_both_go_on_writing() {
    let mut world = World::group(2);
    world.send(1, &["shared"]);
    let clone = world.add_home(world.homes[1].disk.clone());
    for round in 0..3 {
        world.send(1, &[&format!("one {round}")]);
        world.send(clone, &[&format!("two {round}")]);
        world.run(10 * SECOND);
    }
    assert_eq!(messages(&world, 0), ["shared", "one 0", "two 0", "one 1", "two 1", "one 2", "two 2"]);
    assert!(world.inbox(0).contains(&"fork home1".to_owned()));
}

#[test]
fn a_restored_owner_gets_its_roster_back_and_goes_on_admitting() {
    let mut world = World::new(1, 4);
    world.create("ops", Kind::Group, Change::default());
    world.enrol(1, Role::Member);
    let backup = world.homes[0].disk.clone();
    world.enrol(2, Role::Member);
    world.change(0, Change { renew: true, ..Change::default() });
    world.run(HOUR);
    world.pruned_before = world.time;
    world.restore(0, &backup);
    world.run(5 * SECOND);
    world.enrol(3, Role::Member);
    world.send(3, &["hello"]);
    for home in 0..4 {
        assert_eq!((world.status(home).members.len(), world.inbox(home)), (4, vec!["hello".to_owned()]));
    }
}

#[test]
fn an_old_copy_of_an_owner_that_changes_the_roster_blindly_is_stopped_and_leaks_nothing() {
    let mut world = World::group(2);
    let backup = world.homes[0].disk.clone();
    world.create("ops/public", Kind::Group, Change::default());
    world.run(SECOND);
    world.move_to(0, Place::Offline);
    world.restore(0, &backup);
    world.create("ops/secret", Kind::Group, Change::default());
    world.send_to(0, "ops/secret", "secret").unwrap();
    world.move_to(0, Place::Connected);
    world.run(MINUTE);
    assert_eq!(world.inbox_of(1, "ops/public"), ["gap 1-1"]);
    assert_eq!((world.inbox(0), world.inbox(1)), (vec!["fork home0".to_owned()], vec!["fork home0".to_owned()]));
    assert_eq!(world.send_to(0, "ops", "text"), Err(Error::Split("ops".into())));
}
