//! Feeds among many `up --trees` processes.

use std::io::Write;
use std::process::Stdio;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use hushcast::{DEFAULT_CLUSTER, DEFAULT_SHARD_COUNT};
use hushcast_waku::{Config, Node, WakuMessage};

use crate::nodes::{feed, network, wait_for};
use crate::support::{Home, Running, Up, brief};

const NODES: usize = 30;
const PACE: Duration = Duration::from_millis(50);

/// A line that takes a packet to itself.
fn line(number: usize) -> String {
    format!("{number:0750}")
}

fn send_paced(home: &Home, name: &str, count: usize) {
    let mut sender = home.command(&["send", name, "--lines"]).stdin(Stdio::piped()).spawn().unwrap();
    for number in 0..count {
        writeln!(sender.stdin.as_ref().unwrap(), "{}", line(number)).unwrap();
        sleep(PACE);
    }
    assert!(sender.wait().unwrap().success());
}

fn listen(home: &Home, name: &str) -> Running {
    home.start(&["listen", name, "--json"])
}

/// Fails unless every line comes, in order. Returns the longest wait between two.
fn hear(listener: &Running, count: usize) -> Duration {
    let times = Vec::from_iter((0..count).map(|number| {
        assert_eq!(brief(&listener.event()), line(number));
        Instant::now()
    }));
    times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap()
}

pub fn heal() {
    const MESSAGES: usize = 300;
    let mut nodes = network(NODES);
    let is_root = |home: &Home, name: &str| {
        let status = home.status();
        status["trees"]["streams"].as_array().unwrap().iter().any(|it| it["channel"] == name && it["place"] == "root")
    };
    let (name, root) = (0..)
        .map(|attempt| format!("feed{attempt}"))
        .find_map(|name| {
            feed(&nodes, &name);
            let root = nodes.iter().position(|(home, _)| is_root(home, &name)).unwrap();
            (root > 0).then_some((name, root))
        })
        .unwrap();
    let root = nodes.remove(root);
    let pause = scope(|scope| {
        let followers = Vec::from_iter(nodes[1..].iter().map(|(home, _)| {
            let listener = listen(home, &name);
            scope.spawn(move || hear(&listener, MESSAGES))
        }));
        let writer = &nodes[0].0;
        scope.spawn(|| send_paced(writer, &name, MESSAGES));
        sleep(PACE * MESSAGES as u32 / 3);
        root.1.process.signal("-KILL");
        followers.into_iter().map(|follower| follower.join().unwrap()).max().unwrap()
    });
    assert_eq!(nodes.iter().filter(|(home, _)| is_root(home, &name)).count(), 1);
    let followers = nodes.len() - 1;
    println!(
        "{NODES} nodes: {followers} followers got all {MESSAGES} messages across the root's kill -9; longest pause {pause:.2?}"
    );
    assert!(pause <= Duration::from_secs(10), "the feed has to go on within 10 s");
}

pub fn bytes() {
    const MESSAGES: usize = 200;
    let nodes = network(NODES);
    let tokens = Vec::from_iter(nodes.iter().map(|(home, _)| home.ok(&["token", "new"]).text()));
    let sent_by = |(up, token): (&Up, &String)| {
        let request =
            ureq::get(format!("{}/metrics", up.http)).header("Authorization", format!("Bearer {}", token.trim()));
        let metrics = request.call().unwrap().body_mut().read_to_string().unwrap();
        metrics.lines().find_map(|line| line.strip_prefix("waku_sent_bytes_total ")?.parse::<u64>().ok()).unwrap()
    };
    let total = || nodes.iter().map(|(_, up)| up).zip(&tokens).map(sent_by).sum::<u64>();
    let cost = |work: &dyn Fn()| {
        let before = total();
        work();
        sleep(Duration::from_secs(4));
        total() - before
    };
    sleep(Duration::from_secs(10));
    let idle = cost(&|| sleep(PACE * MESSAGES as u32));
    let tree = cost(&|| {
        feed(&nodes[..=10], "feed");
        send_paced(&nodes[0].0, "feed", MESSAGES);
    });
    nodes[1..=10].iter().for_each(|(home, _)| _ = hear(&listen(home, "feed"), MESSAGES));

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let config = Config { shards: Vec::new(), ..Config::new(DEFAULT_CLUSTER, DEFAULT_SHARD_COUNT) };
    let client = runtime.block_on(Node::start(config)).unwrap();
    let service = client.add_peer(nodes[0].1.address.parse().unwrap()).unwrap();
    wait_for(|| client.peers().borrow().iter().any(|peer| peer.connected));
    let flood = cost(&|| {
        for number in 0..MESSAGES {
            let message = WakuMessage {
                payload: line(number).into(),
                content_topic: "/bench/1/feed/text".into(),
                ..Default::default()
            };
            runtime.block_on(client.lightpush(service, 0, message)).unwrap();
            sleep(PACE);
        }
    });
    println!(
        "{NODES} nodes, 10 followers, {MESSAGES} messages: bytes sent by tree {tree}, by shard {flood} ({:.1}×); idle {idle}",
        flood as f64 / tree as f64
    );
}
