//! Feeds over a model of one tree: a cache of 32 packets a stream, which loses, repeats and reorders.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hushcast_proto::{
    CACHED_PACKETS, Change, Context, Engine, Error, Event, Expect, Expectation, InviteOptions, JoinOptions, Kind,
    Network, NewChannel, Now, PACKET_BODY, Rendezvous, Role, StreamKey, StreamNews, limits,
};
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::disk::Disk;

const FEED: &str = "feed";

type Packet = (u64, Vec<u8>);

struct Home {
    disk: Disk,
    engine: Engine,
    online: bool,
    /// What it has been shown of each stream that it follows.
    shown: BTreeMap<StreamKey, BTreeSet<Packet>>,
    /// What it was last subscribed to, and which of those streams it has been told are current.
    subscriptions: BTreeSet<(StreamKey, u64)>,
    current: BTreeSet<StreamKey>,
    /// Its posts since it was last told of them.
    posted: Vec<(StreamKey, u64)>,
}

struct Tree {
    homes: Vec<Home>,
    caches: BTreeMap<StreamKey, BTreeSet<Packet>>,
    rng: ChaCha8Rng,
    time: u64,
    loss: f64,
}

impl Tree {
    fn new(seed: u64, homes: usize) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let homes = (0..homes).map(|_| Self::open(Disk::default(), &mut rng)).collect();
        let mut tree = Self { homes, caches: BTreeMap::new(), rng, time: 0, loss: 0.0 };
        tree.create(0);
        tree
    }

    fn open(mut disk: Disk, rng: &mut ChaCha8Rng) -> Home {
        disk.crash_in = None;
        let engine = Engine::open(&mut Context { storage: &mut disk, rng, now: Now { wall: 0, steady: 0 } }).unwrap();
        disk.commit().unwrap();
        let (shown, subscriptions, current, posted) = Default::default();
        Home { disk, engine, online: true, shown, subscriptions, current, posted }
    }

    fn start_from(&mut self, home: usize, mut disk: Disk) {
        disk.roll_back();
        self.homes[home] = Self::open(disk, &mut self.rng);
    }

    /// One transaction. After a crash, the home starts again.
    fn act<T>(
        &mut self,
        at: usize,
        act: impl FnOnce(&mut Engine, &mut Context) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let Home { disk, engine, online, shown, subscriptions, current, posted } = &mut self.homes[at];
        let now = Now { wall: self.time as i64, steady: self.time };
        let mut cx = Context { storage: disk, rng: &mut self.rng, now };
        engine.handle_network(&mut cx, Network { trees: *online, ..Network::default() });
        let done = act(engine, &mut cx).and_then(|value| Ok((value, engine.poll(&mut cx)?)));
        let (value, actions) = match done.and_then(|done| Ok(disk.commit().map(|()| done)?)) {
            Err(Error::Storage(error)) => {
                assert_eq!(error.0, "crash");
                let disk = disk.clone();
                self.start_from(at, disk);
                return Err(error.into());
            }
            done => done?,
        };
        shown.retain(|key, _| actions.streams.feeds.iter().any(|(followed, _)| followed == key));
        for (key, _) in actions.streams.feeds.difference(subscriptions) {
            shown.insert(*key, BTreeSet::new());
            current.remove(key);
        }
        *subscriptions = actions.streams.feeds;
        for post in actions.posts {
            assert!(post.body.len() <= PACKET_BODY);
            let (key, packet) = (StreamKey::of(&post.seed), (post.number, post.body));
            shown.entry(key).or_default().insert(packet.clone());
            posted.push((key, post.number));
            let cache = self.caches.entry(key).or_default();
            cache.insert(packet);
            if cache.len() as u64 > CACHED_PACKETS {
                cache.pop_first();
            }
        }
        Ok(value)
    }

    fn step(&mut self, at: usize) {
        let home = &mut self.homes[at];
        let keys = Vec::from_iter(home.shown.keys().copied().filter(|&key| home.current.insert(key)));
        let mut packets = Vec::new();
        for (key, shown) in &mut home.shown {
            let cached = self.caches.get(key).into_iter().flatten();
            let new = cached.filter(|&packet| {
                let twice = self.rng.random_bool(self.loss / 4.0);
                !self.rng.random_bool(self.loss) && (shown.insert(packet.clone()) || twice)
            });
            packets.extend(new.map(|packet| (*key, packet.clone())));
        }
        if self.loss > 0.0 {
            packets.shuffle(&mut self.rng);
        }
        let posted = std::mem::take(&mut home.posted);
        let _crashed = self.act(at, |engine, cx| {
            for (key, (number, body)) in &packets {
                engine.handle_stream(cx, *key, StreamNews::Packet(*number, body))?;
            }
            for (key, number) in posted {
                engine.handle_stream(cx, key, StreamNews::Kept(number))?;
                engine.handle_stream(cx, key, StreamNews::Passed(number))?;
            }
            Ok(keys.into_iter().try_for_each(|key| engine.handle_stream(cx, key, StreamNews::Current))?)
        });
    }

    fn run(&mut self, rounds: usize) {
        for _ in 0..rounds {
            self.time += 100;
            for home in 0..self.homes.len() {
                if self.homes[home].online {
                    self.step(home);
                }
            }
        }
    }

    fn create(&mut self, home: usize) {
        let new = NewChannel { kind: Kind::Feed, member: Some(format!("home{home}")), ..NewChannel::default() };
        self.act(home, |engine, cx| engine.create(cx, FEED, &new)).unwrap();
    }

    fn join(&mut self, home: usize, role: Option<Role>) {
        let options = InviteOptions { role, member: Some(format!("home{home}")), ..InviteOptions::default() };
        let invite = self.act(0, |engine, cx| engine.invite(cx, FEED, &options, Rendezvous::default())).unwrap();
        let invite = invite.code().parse().unwrap();
        self.act(home, |engine, cx| engine.join(cx, &invite, &JoinOptions::default())).unwrap();
    }

    fn send(&mut self, home: usize, text: &str) -> Result<(), Error> {
        self.act(home, |engine, cx| engine.send(cx, FEED, vec![text.into()]).map(drop))
    }

    /// Each in a packet of its own.
    fn say(&mut self, home: usize, texts: impl IntoIterator<Item = impl ToString>) {
        for text in texts {
            self.send(home, &text.to_string()).unwrap();
            self.run(1);
        }
        self.run(3);
    }

    fn change(&mut self, home: usize, change: Change) {
        self.act(home, |engine, cx| engine.change(cx, FEED, &change)).unwrap();
    }

    fn key(&self, home: usize) -> StreamKey {
        self.homes[home].engine.status(FEED).unwrap().feed.unwrap().key
    }

    fn vouch(&mut self, home: usize, key: StreamKey, vouched: bool) -> Result<(), Error> {
        self.act(home, |engine, cx| engine.vouch(cx, FEED, key, vouched))
    }

    /// Shows a home one batch of packets of the first home's stream.
    fn show(&mut self, home: usize, packets: impl IntoIterator<Item = Packet>) {
        let key = self.key(0);
        self.act(home, |engine, cx| {
            for (number, body) in packets {
                engine.handle_stream(cx, key, StreamNews::Packet(number, &body))?;
            }
            Ok(())
        })
        .unwrap();
    }

    fn inbox(&self, home: usize) -> Vec<String> {
        let brief = |(_, event): &(String, Event)| match event {
            Event::Message(message) => String::from_utf8_lossy(&message.content.payload).into(),
            Event::Gap { first, last, .. } => format!("gap {first}-{last}"),
            other => format!("{other:?}").split(' ').next().unwrap().to_lowercase(),
        };
        self.homes[home].disk.inbox.iter().map(brief).collect()
    }
}

fn texts(numbers: impl IntoIterator<Item = u64>) -> Vec<String> {
    numbers.into_iter().map(|number| number.to_string()).collect()
}

#[test]
fn every_message_comes_once_and_in_order_or_as_a_gap_under_loss_and_crashes() {
    let (mut gaps, mut lates) = (0, 0);
    for seed in 0..60 {
        let mut tree = Tree::new(seed, 3);
        [1, 2].into_iter().for_each(|reader| tree.join(reader, None));
        tree.change(2, Change { gap_wait: Some(Duration::ZERO), ..Change::default() });
        tree.loss = [0.0, 0.2, 0.6][seed as usize % 3];
        let mut sent = Vec::new();
        for round in 0..150 {
            let text = format!("{round} ").repeat(*[1, 1, 1, 100, 260, 2000].get(tree.rng.random_range(0..6)).unwrap());
            sent.extend(tree.send(0, &text).is_ok().then_some(text));
            let home = &mut tree.homes[tree.rng.random_range(0..3)];
            match tree.rng.random_range(0..12) {
                0 => home.disk.crash_in = Some(tree.rng.random_range(0..30)),
                1 if tree.loss > 0.0 => home.online = !home.online,
                _ => {}
            }
            tree.run(1);
        }
        tree.homes.iter_mut().for_each(|home| (home.online, home.disk.crash_in) = (true, None));
        let lossless = std::mem::take(&mut tree.loss) == 0.0;
        tree.run(400);

        assert_eq!(tree.inbox(0), sent, "seed {seed}");
        assert_eq!(tree.homes[0].engine.progress(FEED).unwrap().stored, sent.len() as u64);
        for reader in [1, 2] {
            let (mut next, mut missing) = (1, BTreeSet::new());
            for (_, event) in &tree.homes[reader].disk.inbox {
                match event {
                    Event::Gap { first, last, .. } if *first == next && !(lossless && reader == 1) => {
                        missing.extend(*first..=*last);
                        (next, gaps) = (last + 1, gaps + 1);
                    }
                    Event::Message(message) => {
                        assert_eq!(message.content.payload, sent[message.seq as usize - 1].as_bytes());
                        assert!(
                            if message.late { missing.remove(&message.seq) } else { message.seq == next },
                            "seed {seed}"
                        );
                        (next, lates) = (next + u64::from(!message.late), lates + u64::from(message.late));
                    }
                    other => panic!("seed {seed}: {other:?} when {next} was due"),
                }
            }
            assert_eq!(next, sent.len() as u64 + 1, "seed {seed}");
            assert!(!tree.homes[reader].engine.is_waiting(FEED).unwrap());
        }
    }
    assert!(gaps > 0 && lates > 0);
}

#[test]
fn what_has_left_the_cache_is_a_gap_at_once() {
    let mut tree = Tree::new(0, 3);
    tree.say(0, 1..=50);
    tree.join(1, None);
    tree.run(1);
    assert_eq!(tree.inbox(1), [vec!["gap 1-18".into()], texts(19..=50)].concat());
    assert_eq!(tree.send(1, "a reader's word"), Err(Error::ReadOnly(FEED.into())));

    let largest = "x".repeat(limits::PAYLOAD);
    tree.say(0, [&largest]);
    tree.run(100);
    tree.join(2, None);
    tree.run(1);
    assert!(tree.inbox(1).last() == Some(&largest));
    assert_eq!(tree.inbox(2), ["gap 1-51"]);
}

#[test]
fn a_writer_offers_its_recent_packets_to_a_tree_that_has_lost_them() {
    let mut tree = Tree::new(0, 2);
    tree.say(0, 1..=3);
    tree.caches.clear();
    tree.start_from(0, tree.homes[0].disk.clone());
    tree.join(1, None);
    tree.run(3);
    assert_eq!(tree.inbox(1), texts(1..=3));
}

#[test]
fn a_restored_writer_loses_and_repeats_nothing_whether_or_not_the_caches_remember() {
    for caches_remember in [true, false] {
        let mut tree = Tree::new(0, 2);
        tree.join(1, None);
        tree.say(0, 1..=2);
        tree.homes[0].online = false;
        tree.send(0, "3").unwrap();
        let backup = tree.homes[0].disk.clone();
        tree.homes[0].online = true;
        tree.say(0, 4..=6);
        tree.caches.retain(|_, _| caches_remember);
        tree.start_from(0, backup);
        tree.say(0, 7..=12);
        assert_eq!(tree.inbox(1), [texts(1..=6), vec!["fork".into()], texts(7..=12)].concat());
        assert_eq!(tree.inbox(0).contains(&"5".into()), caches_remember);
    }
}

/// The writer is restored from after message 1 of 46, says `unheard` to an empty tree, and then meets its reader.
fn restored_unheard(unheard: &[String], restarts: bool, restored_before: bool) -> Vec<String> {
    let mut tree = Tree::new(0, 2);
    tree.join(1, None);
    tree.say(0, [1]);
    let backup = tree.homes[0].disk.clone();
    if restored_before {
        tree.say(0, ["first life"]);
        tree.start_from(0, backup.clone());
    }
    tree.say(0, 2..=46);
    let heard = tree.inbox(1).len();

    let readers_caches = std::mem::take(&mut tree.caches);
    tree.homes[1].online = false;
    tree.start_from(0, backup);
    for text in unheard {
        tree.say(0, [text]);
        if restarts {
            tree.start_from(0, tree.homes[0].disk.clone());
            tree.run(3);
        }
    }
    tree.caches = readers_caches;
    tree.homes[1].online = true;
    tree.run(30);
    tree.say(0, ["next"]);
    let progress = tree.homes[0].engine.progress(FEED).unwrap();
    assert_eq!(progress.stored, progress.queued);
    tree.inbox(1).split_off(heard).into_iter().filter(|it| it != "fork").collect()
}

#[test]
fn what_a_restored_writer_posted_under_old_numbers_is_posted_again() {
    for (restarts, restored_before) in [(false, false), (true, false), (false, true), (true, true)] {
        let said = ["short".to_string(), "long ".repeat(600), "next".into()];
        assert_eq!(restored_unheard(&said[..2], restarts, restored_before), said);
    }
}

#[test]
fn what_a_restored_writer_can_no_longer_post_again_is_a_gap() {
    for restarts in [false, true] {
        let heard = restored_unheard(&texts(102..=141), restarts, false);
        assert_eq!(heard, [vec!["gap 2-9".into()], texts(110..=141), vec!["next".into()]].concat());
    }
}

#[test]
fn what_a_restored_writer_vouched_under_old_numbers_is_vouched_again() {
    let (old, new) = (StreamKey([1; 32]), StreamKey([2; 32]));
    for vouched_before in [false, true] {
        let mut tree = Tree::new(0, 2);
        tree.join(1, None);
        if vouched_before {
            tree.vouch(0, old, true).unwrap();
        }
        tree.say(0, [1]);
        let backup = tree.homes[0].disk.clone();
        tree.say(0, 2..=46);
        let readers_caches = std::mem::take(&mut tree.caches);
        tree.homes[1].online = false;
        tree.start_from(0, backup);
        if vouched_before {
            tree.vouch(0, old, false).unwrap();
        }
        tree.vouch(0, new, true).unwrap();
        tree.run(3);
        (tree.caches, tree.homes[1].online) = (readers_caches, true);
        tree.run(30);
        assert_eq!(tree.homes[1].engine.status(FEED).unwrap().feed.unwrap().vouches, [new]);
    }
}

#[test]
fn a_reader_that_missed_the_end_of_a_writers_first_life_is_told() {
    let mut tree = Tree::new(0, 2);
    tree.join(1, None);
    tree.say(0, 1..=2);
    let backup = tree.homes[0].disk.clone();
    tree.homes[1].online = false;
    tree.say(0, 3..=5);
    tree.start_from(0, backup);
    tree.say(0, 6..=40);
    tree.homes[1].online = true;
    tree.run(1);
    let inbox = tree.inbox(1);
    assert!(inbox.contains(&"gap 3-5".into()) && inbox.ends_with(&texts(39..=40)), "{inbox:?}");
}

#[test]
fn posters_that_share_a_key_take_turns_or_collide() {
    let mut tree = Tree::new(0, 3);
    tree.join(1, Some(Role::Member));
    tree.join(2, None);
    tree.say(0, ["a"]);
    tree.say(1, ["b"]);
    tree.send(0, "c").unwrap();
    tree.send(1, "d").unwrap();
    tree.run(2);
    tree.say(0, ["e"]);
    for home in 0..3 {
        let mut inbox = tree.inbox(home);
        inbox[2..5].sort();
        assert_eq!(inbox, ["a", "b", "c", "collision", "d", "e"]);
    }
}

#[test]
fn vouches_are_followed_to_a_depth_outlive_the_cache_and_can_be_withdrawn() {
    let mut tree = Tree::new(0, 7);
    (1..=3).for_each(|home| tree.create(home));
    for (voucher, other) in [(0, 1), (1, 2), (2, 3), (1, 0)] {
        tree.vouch(voucher, tree.key(other), true).unwrap();
    }
    tree.say(0, 1..=100);
    for (home, depth) in [(4, 0), (5, 1), (6, 2)] {
        tree.join(home, None);
        tree.change(home, Change { depth: Some(depth), ..Change::default() });
    }
    let say_all = |tree: &mut Tree, word: &str| (1..=3).for_each(|home| tree.say(home, [format!("{word}{home}")]));
    let heard =
        |tree: &Tree, home| tree.inbox(home).into_iter().skip_while(|it| it != "100").skip(1).collect::<Vec<_>>();
    say_all(&mut tree, "a");
    // One reader is away, and must hear of the withdrawal before it reads on.
    tree.homes[6].online = false;
    tree.vouch(0, tree.key(1), false).unwrap();
    tree.run(3);
    say_all(&mut tree, "b");
    tree.start_from(6, tree.homes[6].disk.clone());
    tree.run(5);
    assert_eq!([4, 5, 6].map(|home| heard(&tree, home)), [&[][..], &["a1"], &["a1", "a2"]]);
    let Some((_, Event::Message(message))) = tree.homes[5].disk.inbox.last() else { panic!() };
    assert_eq!(message.from, format!("home1@{}", tree.key(1).short()));

    tree.vouch(0, tree.key(1), true).unwrap();
    tree.run(5);
    let mut heard = heard(&tree, 6);
    heard.sort();
    assert_eq!(heard, ["a1", "a2", "b1", "b2"]);
}

#[test]
fn a_stream_that_is_dropped_and_taken_up_again_in_one_batch_is_read_on() {
    for by_depth in [false, true] {
        let mut tree = Tree::new(0, 4);
        (1..=2).for_each(|home| tree.create(home));
        (0..2).for_each(|voucher| tree.vouch(voucher, tree.key(voucher + 1), true).unwrap());
        tree.join(3, None);
        let depth = |depth| Change { depth: Some(depth), ..Change::default() };
        tree.change(3, depth(2));
        tree.run(5);
        if by_depth {
            tree.act(3, |engine, cx| [0, 2].into_iter().try_for_each(|it| engine.change(cx, FEED, &depth(it))))
                .unwrap();
        } else {
            for vouched in [false, true] {
                tree.vouch(0, tree.key(1), vouched).unwrap();
            }
        }
        tree.send(0, "0").unwrap();
        tree.run(5);
        (1..=2).for_each(|home| tree.say(home, [home]));
        assert_eq!(tree.inbox(3), texts(0..=2));
        assert!(!tree.homes[3].engine.is_waiting(FEED).unwrap());
    }
}

/// A body as the protocol has it, with the cargo's variant and fields.
fn crafted(poster: u64, seq: u64, cargo: impl serde::Serialize) -> Vec<u8> {
    let branch = ((poster as u32).to_be_bytes(), [0_u8; 4]);
    let body = (1_u8, "stranger", branch, 1_u64, None::<u8>, seq, 0_i64, cargo);
    postcard::to_slice(&body, &mut [0; PACKET_BODY]).unwrap().to_vec()
}

/// An empty message, and padding.
fn whole(bytes: usize) -> (u8, Vec<Vec<u8>>) {
    (0, vec![vec![0; bytes]])
}

#[test]
fn a_writer_cannot_make_a_reader_keep_ever_more_notes() {
    let notes_after = |count: u64, body: fn(u64) -> Vec<u8>| {
        let mut tree = Tree::new(0, 2);
        tree.join(1, None);
        tree.show(1, (1..=count).map(|number| (number, body(number))));
        tree.homes[1].disk.note_sizes()
    };
    let no_vouches = |_| crafted(0, 1, (2_u8, 0_u8, Vec::<u8>::new()));
    assert_eq!(notes_after(5000, no_vouches).0, 4096);
    let waiting_on_new_branches = |number| crafted(number, 2, whole(15));
    assert_eq!(notes_after(1000, waiting_on_new_branches).0, 1000 + 256);
    let parts_on_new_branches = |number| crafted(number, 1, (1_u8, [0_u8; 8], 0_u16, 2_u16, vec![0_u8; 700]));
    assert_eq!(notes_after(1000, parts_on_new_branches).0, 1000 + 8);
    let every_other_message = |number: u64| crafted(0, 2 * number, whole(780));
    assert!((3 << 20..4 << 20).contains(&notes_after(7000, every_other_message).1));
}

#[test]
fn a_packet_of_entries_too_short_to_be_messages_is_dropped_whole() {
    let mut tree = Tree::new(0, 2);
    tree.join(1, None);
    tree.show(1, [(1, crafted(0, 1, (0_u8, vec![Vec::<u8>::new(); 800]))), (2, crafted(0, 1, whole(15)))]);
    assert_eq!(tree.inbox(1), [""]);
}

#[test]
fn a_full_list_of_vouches_reaches_a_late_reader_and_takes_no_more() {
    let mut tree = Tree::new(0, 2);
    let keys: Vec<_> = (0..limits::VOUCHES as u8).map(|byte| StreamKey([byte; 32])).collect();
    keys.iter().for_each(|&key| tree.vouch(0, key, true).unwrap());
    assert!(tree.vouch(0, StreamKey([200; 32]), true).is_err());
    assert!(tree.vouch(0, StreamKey([200; 32]), false).is_err());
    for round in 0..40 {
        tree.say(0, ["x".repeat(round * 200)]);
        tree.start_from(1, Disk::default());
        tree.join(1, None);
        tree.run(1);
        assert_eq!(tree.homes[1].engine.status(FEED).unwrap().feed.unwrap().vouches, keys);
    }
}

#[test]
fn a_quiet_feed_raises_an_alarm_but_not_while_its_reader_is_cut_off() {
    let mut tree = Tree::new(0, 2);
    tree.join(1, None);
    let expected = Expectation { every: Duration::from_secs(2), sign: Expect::Messages };
    tree.change(1, Change { expect: Some((None, Some(expected))), ..Change::default() });
    tree.run(30);
    tree.say(0, ["a"]);
    tree.homes[1].online = false;
    for text in ["b", "c"] {
        tree.run(25);
        tree.say(0, [text]);
        tree.act(1, |_, _| Ok(())).unwrap();
    }
    tree.homes[1].online = true;
    tree.run(1);
    assert_eq!(tree.inbox(1), ["silent", "a", "back", "offline", "b", "c", "online"]);
}
