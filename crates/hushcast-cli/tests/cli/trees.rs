//! Feeds, and pairs on the tree carrier.

use std::fs;
use std::time::Duration;

use hushcast::{DEFAULT_CLUSTER, DEFAULT_SHARD_COUNT, StreamKey};
use hushcast_tree::{Event, Trees};
use hushcast_waku::{Config, Delivery, Node};
use serde_json::Value;

use crate::node::wait_for;
use crate::support::*;

type Hub = (Home, Up);

/// Nodes that carry trees, each of which names only the one before.
fn network(size: usize) -> Vec<(Home, Up)> {
    let mut nodes: Vec<(Home, Up)> = Vec::new();
    for _ in 0..size {
        let home = Home::new();
        let peer = nodes.last().into_iter().flat_map(|(_, up)| ["--peer", &up.address]);
        let up = home.up(&Vec::from_iter(peer.chain(["--trees"])));
        nodes.push((home, up));
    }
    nodes.iter().for_each(|(home, _)| wait_for(|| home.status()["trees"]["neighbours"] == size - 1));
    nodes
}

/// A home that never runs `up`, with a feed `ops` of its own.
fn passing_writer(hub: &Up, name: &str) -> Home {
    let home = Home::new();
    fs::create_dir(&home.path).unwrap();
    fs::write(home.path.join("hushcast.toml"), format!("peer = {:?}", hub.address)).unwrap();
    home.ok(&["new", "ops", "--kind", "feed", "--as", name]);
    home
}

fn follower(writer: &Home, invite: &[&str], join: &[&str]) -> Home {
    let home = Home::new();
    home.ok(&[&["join", &writer.invite(invite)], join].concat());
    home
}

fn place(home: &Home) -> Value {
    home.status()["trees"]["streams"][0].clone()
}

#[test]
fn a_feed_works_through_one_hub_with_no_other_up() {
    let hub = network(1).remove(0);
    let writer = passing_writer(&hub.1, "desk");
    let reader = follower(&writer, &[], &[]);
    writer.ok(&["send", "ops", "first"]);
    let long = "0123456789".repeat(2000);
    writer.ok(&["send", "ops", &long]);
    assert_eq!(reader.news(), ["first", &long]);
    assert_eq!(reader.news(), [""; 0]);
    reader.run(&["send", "ops", "mine"]).fails(65, "may only read");
    reader.run(&["invite", "ops", "--role", "member"]).fails(65, "may only read");
    writer.run(&["send", "ops", "second", "--wait", "delivered"]).fails(75, "nobody acknowledges");
    assert_eq!((place(&reader)["place"].as_str(), place(&hub.0)["place"].as_str()), (Some("leaf"), Some("root")));

    // Forty packets push the second message and eight more out of the cache.
    let lines: Vec<_> = (0..40).map(|number| format!("{number:0700}")).collect();
    writer.feed(&["send", "ops", "--lines"], lines.join("\n").as_bytes()).ok();
    assert_eq!(reader.news(), [&["gap 3-11".into()], &lines[8..]].concat());
    let cache = fs::read(hub.0.path.join("tree-cache")).unwrap();
    assert!(cache.len() == 32 << 10 && !cache.windows(8).any(|bytes| bytes == b"00000000"));

    // The hub forgets everything, and the writer has the recent packets still.
    let (hub_home, bind) = (hub.0, hub.1.bind());
    drop(hub.1);
    let _hub = hub_home.up_on(&bind, &["--trees"]);
    writer.ok(&["send", "ops", "last"]);
    assert_eq!(reader.news(), ["last"]);
    assert_eq!(follower(&reader, &[], &[]).news().len(), 33);
}

#[test]
fn a_burst_reaches_every_follower_across_the_death_of_the_root() {
    let mut nodes = network(5);
    let writer = Home::new();
    let peers = nodes.iter().flat_map(|(_, up)| ["--peer", &up.address]);
    let _up = writer.up(&Vec::from_iter(peers));
    writer.ok(&["new", "ops", "--kind", "feed"]);
    let code = writer.invite(&[]);
    nodes.iter().for_each(|(home, _)| _ = home.ok(&["join", &code]));
    let root = nodes.iter().position(|(home, _)| place(home)["place"] == "root").unwrap();
    let (root_home, root) = nodes.remove(root);
    let listeners: Vec<_> = nodes.iter().map(|(home, _)| home.start(&["listen", "ops", "--json"])).collect();

    let lines: Vec<_> = (0..600).map(|number| format!("{number:0700}")).collect();
    writer.feed(&["send", "ops", "--lines"], lines.join("\n").as_bytes()).ok();
    assert_eq!(brief(&listeners[0].event()), lines[0]);
    drop(root);
    for (listener, heard) in listeners.iter().zip([1, 0, 0, 0]) {
        lines[heard..].iter().for_each(|line| assert_eq!(brief(&listener.event()), *line));
    }

    let mut next = 1;
    for event in root_home.ok(&["listen", "ops", "--once", "--json"]).json() {
        assert_eq!(event.get("seq").unwrap_or(&event["first"]), next, "{event}");
        next = event.get("seq").unwrap_or(&event["last"]).as_u64().unwrap() + 1;
    }
    assert_eq!(next, 601);
}

/// Two hubs that know nothing of each other, each with three feeds that have one message. Returns names and codes.
fn two_networks() -> ([Hub; 2], Vec<(String, String)>) {
    let (hubs, mut feeds) = ([(); 2].map(|()| network(1).remove(0)), Vec::new());
    for number in 0..6 {
        let (hub, name) = (&hubs[number % 2].0, format!("feed{number}"));
        hub.ok(&["new", &name, "--kind", "feed"]);
        hub.ok(&["send", &name, &name, "--wait", "stored"]);
        let code = hub.ok(&["invite", &name]).text().trim().to_owned();
        feeds.push((name, code));
    }
    (hubs, feeds)
}

fn news_of(home: &Home, name: &str) -> Vec<String> {
    home.ok(&["listen", name, "--once", "--json"]).json().iter().map(brief).collect()
}

#[test]
fn a_leaf_reads_writes_and_passes_on_each_feed_on_its_own_network() {
    let (hubs, feeds) = two_networks();
    let (both, second_hand) = (passing_writer(&hubs[0].1, "desk"), Home::new());
    let reader = follower(&both, &[], &[]);
    for (_, code) in &feeds {
        both.ok(&["join", code]);
    }
    for (name, _) in &feeds {
        second_hand.ok(&["join", both.ok(&["invite", name]).text().trim()]);
    }
    for (number, (name, _)) in feeds.iter().enumerate() {
        hubs[number % 2].0.ok(&["send", name, "again", "--wait", "stored"]);
        for home in [&both, &second_hand] {
            assert_eq!(news_of(home, name), [name.as_str(), "again"]);
        }
    }
    both.ok(&["send", "ops", "from a leaf"]);
    assert_eq!(reader.news(), ["from a leaf"]);
    assert!(hubs.iter().all(|(hub, _)| hub.status()["trees"]["neighbours"] == 0));
}

#[test]
fn a_leaf_whose_hub_is_away_is_not_content_with_another_network() {
    let [(hub, up), (other, _other)] = [(); 2].map(|()| network(1).remove(0));
    let writer = passing_writer(&up, "desk");
    let reader = follower(&writer, &[], &[]);
    other.ok(&["new", "other", "--kind", "feed"]);
    for home in [&writer, &reader] {
        home.ok(&["join", other.ok(&["invite", "other"]).text().trim()]);
    }
    let bind = up.bind();
    drop(up);
    writer.run(&["send", "ops", "text", "--timeout", "2s"]).fails(75, "not stored");
    reader.run(&["listen", "ops", "--once"]).fails(75, "code names cannot be reached");
    assert_eq!(news_of(&reader, "other"), [""; 0]);

    let _up = hub.up_on(&bind, &["--trees"]);
    writer.ok(&["flush"]);
    assert_eq!(reader.news(), ["text"]);
}

#[test]
fn a_follower_that_carries_trees_makes_one_network_of_two() {
    let (hubs, feeds) = two_networks();
    let (reader, _up) = network(1).remove(0);
    feeds.iter().for_each(|(_, code)| _ = reader.ok(&["join", code]));
    hubs.iter().for_each(|(hub, _)| wait_for(|| hub.status()["trees"]["neighbours"] == 2));
    for (name, _) in &feeds {
        assert_eq!(brief(&reader.start(&["listen", name, "--json"]).event()), *name);
    }
}

#[test]
fn neighbours_in_trees_are_not_sent_every_shard_outside_the_mesh() {
    let nodes = network(10);
    let peers = |(_, up): &(Home, Up)| up.client().metric("waku_mesh_peers{shard=\"0\"}");
    wait_for(|| nodes.iter().map(peers).all(|count| count > 0) && peers(&nodes[0]) < 9);
}

#[test]
fn a_restored_writer_forks_and_loses_nothing() {
    let hub = network(1).remove(0);
    let writer = passing_writer(&hub.1, "desk");
    let reader = follower(&writer, &[], &[]);
    writer.ok(&["send", "ops", "one"]);
    writer.ok(&["backup", &writer.beside("copy")]);
    writer.ok(&["send", "ops", "two"]);
    let restored = Home::new();
    restored.ok(&["restore", &writer.beside("copy")]);
    restored.ok(&["send", "ops", "three"]);
    assert_eq!(reader.news(), ["one", "two", "fork desk", "three"]);
}

#[test]
fn posters_that_share_a_key_collide_when_one_posts_unheard() {
    let hub = network(1).remove(0);
    let writer = passing_writer(&hub.1, "ann");
    let (other, reader) = (follower(&writer, &["--role", "member", "--as", "bob"], &[]), follower(&writer, &[], &[]));
    writer.ok(&["send", "ops", "one"]);
    other.ok(&["send", "ops", "two"]);
    assert_eq!(reader.news(), ["one", "two"]);

    let (hub_home, bind) = (hub.0, hub.1.bind());
    drop(hub.1);
    let _hub = hub_home.up_on(&bind, &["--trees"]);
    writer.ok(&["send", "ops", "three"]);
    assert_eq!(reader.news(), ["collision ann", "three"]);
}

#[test]
fn vouches_are_followed_to_the_depth_chosen_until_withdrawn() {
    let hub = network(1).remove(0);
    let [ann, bob, eve] = ["ann", "bob", "eve"].map(|name| passing_writer(&hub.1, name));
    let bobs_code = bob.invite(&[]);
    ann.ok(&["vouch", "ops", &bobs_code]);
    bob.feed(&["vouch", "ops", "-"], format!("\u{feff}{}\r\n", eve.invite(&[])).as_bytes()).ok();
    let readers = ["0", "1", "2"].map(|depth| follower(&ann, &[], &["--depth", depth]));
    bob.ok(&["send", "ops", "from bob"]);
    eve.ok(&["send", "ops", "from eve"]);
    let sorted = |reader: &Home| Vec::from_iter(std::collections::BTreeSet::from_iter(reader.news()));
    assert_eq!(readers.each_ref().map(sorted), [&[][..], &["from bob"], &["from bob", "from eve"]]);
    let web = readers[2].ok(&["vouch", "ops", "--json"]).json();
    assert_eq!(Vec::from_iter(web.iter().map(|it| it["writer"].as_str().unwrap())), ["bob", "eve"]);

    // Following a feed directly as well brings its messages to both channels.
    let _up = readers[1].up(&[]);
    readers[1].ok(&["join", &bobs_code, "--name", "bob"]);
    assert!(readers[1].ok(&["listen", "bob", "--once"]).text().contains("from bob"));

    ann.ok(&["vouch", "ops", web[0]["stream"].as_str().unwrap(), "--withdraw"]);
    bob.ok(&["send", "ops", "unheard"]);
    assert_eq!(readers[2].news(), [""; 0]);
    ann.run(&["vouch", "ops", &bobs_code, "--withdraw"]).fails(2, "does not vouch");
    readers[0].run(&["vouch", "ops", &bobs_code]).fails(65, "may only read");
}

#[test]
fn without_a_node_that_carries_trees_a_feed_says_so_and_keeps_its_messages() {
    let hub_home = Home::new();
    let hub = hub_home.up(&[]);
    let writer = passing_writer(&hub, "desk");
    writer.run(&["send", "ops", "kept", "--timeout", "2s"]).fails(75, "hushcast up --trees");
    let reader = Home::new();
    reader.run(&["join", &writer.invite(&[])]).fails(75, "hushcast up --trees");
    reader.run(&["listen", "ops", "--once"]).fails(75, "hushcast up --trees");
    assert!(!hub_home.path.join("tree-cache").exists());

    let bind = hub.bind();
    drop(hub);
    let _hub = hub_home.up_on(&bind, &["--trees"]);
    writer.ok(&["flush"]);
    assert_eq!(reader.news(), ["kept"]);

    writer.run(&["new", "team", "--carrier", "tree"]).fails(2, "pairs and feeds");
    writer.run(&["new", "team", "--depth", "1"]).fails(2, "only a feed");
    writer.run(&["set", "ops", "--buckets", "4"]).fails(2, "is a feed");
    writer.run(&["up", "--trees", "--light"]).fails(2, "leave out --light or --trees");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pairs_messages_take_the_tree_and_not_the_shards() {
    const MESSAGES: usize = 10;
    let nodes = network(4);
    let (ann, bob) = (Home::new(), Home::new());
    let _ups = [(&ann, 0), (&bob, 3)].map(|(home, node)| home.up(&["--peer", &nodes[node].1.address]));
    ann.ok(&["new", "ops", "--kind", "pair", "--rotate", "nonce", "--carrier", "tree"]);
    ann.admit(&bob, "bob");
    let streams = |home: &Home| home.status()["trees"]["streams"].as_array().unwrap().clone();
    for home in [&ann, &bob] {
        wait_for(|| streams(home).len() >= 2 && streams(home).iter().all(|stream| stream["place"] == "leaf"));
    }

    // A stranger that relays every shard, and has learnt the streams' keys as any node on their way would.
    let config = Config {
        peers: vec![nodes[1].1.address.parse().unwrap()],
        ..Config::new(DEFAULT_CLUSTER, DEFAULT_SHARD_COUNT)
    };
    let (tap, trees) = Node::start_with(config, |builder| Trees::install(builder, Default::default())).await.unwrap();
    let (mut on_shards, mut on_trees) = (tap.subscribe(), trees.events().await);
    let key =
        |stream: &Value| hushcast_tree::StreamKey(stream["stream"].as_str().unwrap().parse::<StreamKey>().unwrap().0);
    trees.follow(streams(&ann).iter().map(key).collect()).await;
    tap.peers().wait_for(|peers| peers.iter().any(|peer| peer.mesh.len() == 8)).await.unwrap();

    // Each fills an envelope of 4 KiB, where a head takes 1 KiB.
    let text = |number: usize| format!("secret {number} ").repeat(300);
    for number in 0..MESSAGES {
        [&ann, &bob][number % 2].ok(&["send", "ops", &text(number), "--wait", "delivered"]);
    }
    assert_eq!(bob.news(), Vec::from_iter((0..MESSAGES).map(text)));
    let mut packets = Vec::new();
    while packets.len() < 5 * MESSAGES {
        if let Event::Packet(packet) =
            tokio::time::timeout(Duration::from_secs(60), on_trees.recv()).await.unwrap().unwrap()
        {
            packets.push(packet);
        }
    }
    assert!(packets.iter().all(|packet| !packet.body.windows(6).any(|bytes| bytes == b"secret")));
    let size = |delivery| if let Delivery::Message(it) = delivery { it.message.payload.len() } else { panic!() };
    let sizes: Vec<_> = std::iter::from_fn(|| on_shards.try_recv()).map(size).collect();
    let repeats = sizes.iter().filter(|&&size| size > 1024).count();
    println!("on trees: {} packets; on shards: {} heads, {repeats} messages", packets.len(), sizes.len() - repeats);
    // On a loaded machine, an acknowledgement can be late enough for a repeat.
    assert!(!sizes.is_empty() && repeats < MESSAGES / 2, "{sizes:?}");
    assert!(nodes.iter().all(|(home, _)| home.status()["channels"].as_array().unwrap().is_empty()));
}

#[test]
fn a_pair_on_trees_falls_back_on_shards_for_an_absent_reader_and_a_large_message() {
    let hub = network(1).remove(0);
    let (writer, reader) = writer_and_reader(&[&hub.1.address], &[], "pair");
    writer.ok(&["set", "ops", "--carrier", "tree"]);
    let large = "x".repeat(50_000);
    writer.ok(&["send", "ops", "small"]);
    writer.ok(&["send", "ops", &large]);
    assert_eq!(hub.0.status()["trees"]["received"], 2);

    let (hub_home, bind) = (hub.0, hub.1.bind());
    assert_eq!(hub.1.process.stop(), Some(0));
    assert!(!hub_home.path.join("tree-cache").exists());
    let _hub = hub_home.up_on(&bind, &[]);
    assert_eq!(reader.news(), ["small", &large]);
    reader.ok(&["send", "ops", "answer"]);
    assert_eq!(writer.news().last().unwrap(), "answer");
}
