//! Feeds on subscription trees, among `up --trees` processes.

use std::time::Duration;

use crate::nodes::{feed, network};
use crate::support::{Home, Running};
use crate::table::{Figure, Table};
use crate::{median_of, middle, timed};

/// A line of this many bytes takes a packet to itself.
const PACKET_LINE: usize = 750;

pub fn measure(table: &mut Table) {
    table.growth(3, forwarding);

    let nodes = network(3);
    feed(&nodes, "feed");
    let (writer, listener) = (&nodes[0].0, [listen(&nodes[1].0)]);
    let millis = |work: &str, millis| vec![(work.to_owned(), Figure(millis, "ms"))];
    let short = median_of(11, || carry(writer, &listener, 5, 1));
    table.timing("A feed among three nodes: a short message, from `send` to `listen`", Figure(short, "ms"), None);
    table.growth(100 << 10, |size| millis("One of 100 KiB", median_of(1, || carry(writer, &listener, size, 1))));
    table.growth(10_000, |count| {
        millis(&format!("{count} lines of 60 B"), median_of(1, || carry(writer, &listener, 60, count)))
    });

    let passing = Home::new();
    passing.ok(&["join", &writer.ok(&["invite", "feed", "--role", "member"]).text()]);
    for (work, args) in [("send", ["send", "feed", "hello"]), ("listen --once", ["listen", "feed", "--once"])] {
        let time = Figure(median_of(5, || _ = passing.ok(&args)), "ms");
        table.timing(&format!("One-shot `{work}` on a feed"), time, None);
    }
}

fn listen(follower: &Home) -> Running {
    follower.start(&["listen", "feed", "--json"])
}

fn carry(writer: &Home, listeners: &[Running], size: usize, count: usize) {
    writer.feed(&["send", "feed", "--lines"], ("x".repeat(size) + "\n").repeat(count).as_bytes()).ok();
    for listener in listeners {
        (0..count).for_each(|_| assert_eq!(listener.event()["event"], "message"));
    }
}

/// Every node follows, so its share covers checking a packet, passing it on and keeping its message.
fn forwarding(size: usize) -> Vec<(String, Figure)> {
    let (nodes, packets) = (network(size), 500);
    feed(&nodes, "feed");
    let listeners = Vec::from_iter(nodes[1..].iter().map(|(home, _)| listen(home)));
    carry(&nodes[0].0, &listeners, 5, 1);
    let processes = Vec::from_iter(nodes.iter().map(|(_, up)| format!("/proc/{}", up.process.child.id())));
    let cpu = || processes.iter().map(|process| middle::cpu(process.as_ref(), "")).sum::<Duration>();
    let before = cpu();
    let took = timed(|| carry(&nodes[0].0, &listeners, PACKET_LINE, packets));
    let each = (cpu() - before).as_secs_f64() * 1e6 / (packets * size) as f64;
    vec![
        (format!("A feed's {packets} packets cross a tree of {size} nodes"), Figure(took.as_secs_f64(), "s")),
        ("CPU a packet and node".into(), Figure(each, "µs")),
    ]
}
