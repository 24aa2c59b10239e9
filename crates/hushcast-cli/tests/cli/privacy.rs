//! Rotations, carriers and the crowd, over real sockets.

use std::collections::BTreeSet;

use hushcast_waku::{Config, Node, StoreQuery};

use crate::support::*;

/// The pubsub topic and content topic of everything in a node's store.
fn stored_topics(up: &Up) -> Vec<(String, String)> {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let config = Config { peers: vec![up.address.parse().unwrap()], ..Config::new(hushcast::DEFAULT_CLUSTER, 8) };
        let node = Node::start(config).await.unwrap();
        let store = node.peers().wait_for(|peers| peers.iter().any(|peer| peer.connected)).await.unwrap()[0].id;
        let (mut query, mut topics) =
            (StoreQuery { include_data: true, forward: true, ..StoreQuery::default() }, Vec::new());
        loop {
            let page = node.query(store, query.clone()).await.unwrap();
            topics.extend(
                page.entries
                    .into_iter()
                    .map(|entry| (entry.pubsub_topic.unwrap(), entry.message.unwrap().content_topic)),
            );
            let Some(cursor) = page.cursor else { return topics };
            query.cursor = Some(cursor);
        }
    })
}

fn named_count(up: &Up) -> usize {
    stored_topics(up).iter().filter(|(pubsub, _)| pubsub.starts_with("/waku/2/hushcast/")).count()
}

#[test]
fn each_rotation_delivers_on_each_carrier_across_window_edges_and_changes_of_buckets() {
    let hub = Home::new();
    let middle = hub.up(&["--volunteer", "100"]);
    let pair = [("window:1s", "100"), ("key", "64"), ("nonce", "1"), ("message", "99"), ("window:1h", "4")];
    for (kind, settings) in [("pair", &pair[..]), ("group", &pair[..2])] {
        let (writer, reader) = writer_and_reader(&[&middle.address], &[], kind);
        for (carrier, (rotation, buckets)) in
            ["shard", "named"].into_iter().flat_map(|carrier| settings.iter().map(move |it| (carrier, *it)))
        {
            let set = writer.run(&["set", "ops", "--rotate", rotation, "--buckets", buckets, "--carrier", carrier]);
            if (carrier, rotation) == ("named", "nonce") {
                set.fails(2, "cannot take the rotation nonce");
                continue;
            }
            set.ok();
            let (named_before, mut texts, mut edges) = (named_count(&middle), Vec::new(), BTreeSet::new());
            while texts.len() < 10 || rotation == "window:1s" && edges.len() < 3 {
                texts.push(format!("{rotation} {}", texts.len()));
                writer.ok(&["send", "ops", texts.last().unwrap()]);
                edges.insert(std::time::UNIX_EPOCH.elapsed().unwrap().as_secs());
            }
            assert_eq!(reader.news(), texts, "{kind} by {carrier}");
            assert_eq!(reader.status()["channels"][0]["rotate"], rotation);
            assert_eq!(named_count(&middle) - named_before >= texts.len(), carrier == "named");
        }
    }
}

#[test]
fn with_buckets_that_no_relay_serves_the_channel_lowers_them_says_so_and_loses_nothing() {
    for (volunteer, buckets, carrier) in [("8", 8, "named"), ("0", 16, "shard")] {
        let hub = Home::new();
        let middle = hub.up(&["--volunteer", volunteer]);
        let (writer, reader) = writer_and_reader(&[&middle.address], &[], "group");
        let listener = reader.start(&["listen", "ops", "--json"]);
        writer.ok(&["set", "ops", "--carrier", "named", "--buckets", "4000000000"]);
        assert!(writer.ok(&["send", "ops", "one"]).stderr.contains("had no mesh"));
        writer.ok(&["send", "ops", "two"]);

        let (lowered, messages): (Vec<_>, Vec<_>) =
            (0..3).map(|_| listener.event()).partition(|event| event["event"] == "lowered");
        assert_eq!((lowered[0]["buckets"].as_u64(), lowered[0]["carrier"].as_str()), (Some(buckets), Some(carrier)));
        assert_eq!(messages.iter().map(brief).collect::<Vec<_>>(), ["one", "two"]);
        assert_eq!(named_count(&middle) > 0, carrier == "named");
    }
}

#[test]
fn privacy_says_when_there_is_no_crowd_and_counts_one_that_there_is() {
    let hub = Home::new();
    let middle = hub.up(&[]);
    let [ours, theirs] = [(); 2].map(|()| Home::new());
    for home in [&ours, &theirs] {
        home.ok(&["new", "ops", "--buckets", "1", "--rotate", "key"]);
        home.ok(&["peers", "add", &middle.address]);
    }
    ours.ok(&["send", "ops", "text"]);
    assert!(ours.ok(&["privacy", "ops"]).text().contains("There is no crowd"));
    (0..3).for_each(|_| _ = theirs.ok(&["send", "ops", "text"]));
    assert!(ours.ok(&["privacy", "ops"]).text().contains("75% of the topic's traffic is others'"));
    assert_eq!(ours.ok(&["privacy", "ops", "--json"]).json()[0]["topic"], stored_topics(&middle)[0].1);
}

#[test]
fn the_simulation_needs_no_home_and_repeats_itself() {
    let home = Home::new();
    let simulate =
        || home.ok(&["privacy", "--conversations", "100", "--json", "--plot", &home.beside("plot.svg")]).json();
    let rows = simulate();
    assert_eq!((rows.len(), rows[32]["recommended_buckets"].as_u64()), (33, Some(4)));
    assert!(rows == simulate() && !home.path.exists());
}

#[test]
fn forty_homes_join_with_one_code_at_once_and_all_can_write() {
    let server = Home::new();
    let _up = server.up(&[]);
    server.ok(&["new", "ops"]);
    let code = server.invite(&["--uses", "40", "--as", "web"]);
    let homes: Vec<_> = (0..40).map(|_| Home::new()).collect();
    std::thread::scope(|scope| {
        for home in &homes {
            scope.spawn(|| {
                home.ok(&["join", &code, "--timeout", "100s"]);
                home.ok(&["send", "ops", "hello", "--timeout", "100s"]);
            });
        }
    });
    let events = server.ok(&["listen", "ops", "--once", "--json"]).json();
    let writers: BTreeSet<_> =
        events.iter().filter(|event| brief(event) == "hello").map(|event| event["from"].to_string()).collect();
    assert_eq!((events.len(), writers.len()), (40, 40));
    Home::new().run(&["join", &code]).fails(1, "already been used");
}
