//! A node's place in each subscription tree, as `status` reports it.

use hushcast::{TreePlace, TreesStatus};
use serde_json::{Map, Value, json};

use crate::output::{plural, table};

/// Of others' streams, the text lists only the busiest.
const OTHERS_LISTED: usize = 20;

pub fn trees_json(trees: &TreesStatus) -> Value {
    let places = trees.places.iter().map(|place| {
        json!({
            "stream": place.stream.to_string(), "channel": place.channel, "place": place.standing, "parent": place.parent,
            "depth": place.depth, "dependants": place.dependants, "cached": place.cached, "newest": place.newest,
        })
    });
    let dropped: Map<_, _> = trees.dropped.iter().map(|(kind, count)| (kind.clone(), json!(count))).collect();
    json!({
        "carrying": trees.carrying, "neighbours": trees.neighbours, "sent": trees.sent, "received": trees.received,
        "dropped": dropped, "streams": places.collect::<Vec<_>>(),
    })
}

/// Adds the counters to the node's metrics, which end with a line of their own.
pub fn add_tree_metrics(metrics: &mut String, trees: &TreesStatus) {
    const DROPPED: &str = "hushcast_tree_dropped";
    let mut lines = String::new();
    for (name, kind, suffix, value) in [
        ("streams", "gauge", "", trees.places.len() as u64),
        ("sent_packets", "counter", "_total", trees.sent),
        ("received_packets", "counter", "_total", trees.received),
    ] {
        lines += &format!("# TYPE hushcast_tree_{name} {kind}\nhushcast_tree_{name}{suffix} {value}\n");
    }
    lines += &format!("# TYPE {DROPPED} counter\n");
    lines.extend(trees.dropped.iter().map(|(kind, count)| format!("{DROPPED}_total{{kind=\"{kind}\"}} {count}\n")));
    metrics.insert_str(metrics.rfind("# EOF").unwrap_or(metrics.len()), &lines);
}

/// `None` for a node that has nothing to do with trees.
pub fn trees_words(trees: &TreesStatus) -> Option<String> {
    if !trees.carrying && trees.places.is_empty() {
        return None;
    }
    let mut words = format!(
        "\ntrees: {}, {}, {}; {} sent, {} received",
        if trees.carrying { "carrying" } else { "as a leaf" },
        plural(trees.neighbours as u64, "neighbour"),
        plural(trees.places.len() as u64, "stream"),
        plural(trees.sent, "packet"),
        trees.received,
    );
    let dropped = trees.dropped.iter().filter(|(_, count)| *count > 0);
    let dropped: Vec<_> = dropped.map(|(kind, count)| format!("{count} {}", kind.replace('_', "-"))).collect();
    words.extend((!dropped.is_empty()).then(|| format!("\n  dropped: {}", dropped.join(", "))));
    let listed = trees.places.iter().filter(|place| place.channel.is_some()).count() + OTHERS_LISTED;
    let rows = trees.places.iter().take(listed).map(row).collect();
    words += "\n";
    words += table(["STREAM", "CHANNEL", "PLACE", "DEPTH", "DEPENDANTS", "CACHED", "PARENT"], rows, "  ").trim_end();
    let unlisted = trees.places.len().saturating_sub(listed);
    words.extend((unlisted > 0).then(|| format!("\n  and {unlisted} more; --json lists them all")));
    Some(words.trim_end().into())
}

fn row(place: &TreePlace) -> [String; 7] {
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    [
        place.stream.short(),
        or_dash(place.channel.clone()),
        place.standing.clone(),
        or_dash(place.depth.map(|depth| depth.to_string())),
        place.dependants.to_string(),
        place.cached.to_string(),
        or_dash(place.parent.clone()),
    ]
}
