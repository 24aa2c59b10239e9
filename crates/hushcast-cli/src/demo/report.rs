//! What the relay saw, beside what the reader got.

use std::collections::HashSet;
use std::time::Duration;

use data_encoding::HEXLOWER;
use hushcast::Message;
use hushcast_waku::WakuMessage;
use serde_json::json;

use super::saboteur::Fate;
use super::{CHANNEL, WRITER};
use crate::failure::{Failure, Outcome};
use crate::output::{Output, plural, table};

const MOST_ROWS: usize = 20;
const LONGEST_TEXT: usize = 40;
/// A shorter run of bytes can turn up in ciphertext by chance.
const TELLING: usize = 8;

pub fn show(
    output: Output,
    sent: &[Vec<u8>],
    received: &[Message],
    seen: &[(WakuMessage, Fate)],
    took: Duration,
) -> Outcome {
    let exact = received.len() == sent.len()
        && (1..)
            .zip(received.iter().zip(sent))
            .all(|(seq, (got, line))| got.seq == seq && !got.late && got.content.payload == *line);
    let secrets = sent.iter().map(Vec::as_slice).chain([CHANNEL, WRITER].map(str::as_bytes));
    let secrets: HashSet<_> = secrets.filter_map(|secret| secret.get(..TELLING)).collect();
    let leaked = seen.iter().any(|(envelope, _)| envelope.payload.windows(TELLING).any(|run| secrets.contains(run)));
    let [dropped, repeated, reordered] =
        [Fate::Dropped, Fate::Repeated, Fate::Delayed].map(|fate| seen.iter().filter(|(_, it)| *it == fate).count());

    let rows = (0..seen.len().max(received.len()).min(MOST_ROWS)).map(|row| {
        let [topic, size, start, fate] = seen.get(row).map(envelope_cells).unwrap_or_default();
        [topic, size, start, fate, "|".into(), received.get(row).map(message_cell).unwrap_or_default()]
    });
    let mut words =
        table(["THE RELAY SAW: TOPIC", "BYTES", "STARTING", "AND", "|", "THE READER GOT"], rows.collect(), "");
    if seen.len().max(received.len()) > MOST_ROWS {
        words += &format!("\n(the first {MOST_ROWS} of each)");
    }
    words += &format!(
        "\n\nOf {}, {dropped} dropped, {repeated} repeated, {reordered} reordered. The relay saw {}.\n{} of {} arrived, {}, in {:.1} s.",
        plural(seen.len() as u64, "envelope"),
        if leaked { "PLAINTEXT" } else { "no text and no name" },
        received.len(),
        plural(sent.len() as u64, "line"),
        if exact { "once each and in order" } else { "but NOT as they were sent" },
        took.as_secs_f64(),
    );
    let json = json!({
        "event": "demo", "ok": exact && !leaked, "sent": sent.len(), "received": received.len(), "envelopes": seen.len(),
        "dropped": dropped, "repeated": repeated, "reordered": reordered, "plaintext_seen": leaked, "seconds": took.as_secs_f64(),
    });
    output.result(json, format!("\n{words}"))?;
    if exact && !leaked { Ok(()) } else { Err(Failure::other("the demo failed its own check")) }
}

fn envelope_cells((envelope, fate): &(WakuMessage, Fate)) -> [String; 4] {
    let topic: String = envelope.content_topic.chars().take(18).collect();
    let start = HEXLOWER.encode(envelope.payload.get(..5).unwrap_or_default());
    [format!("{topic}…"), envelope.payload.len().to_string(), format!("{start}…"), format!("{} it", fate.word())]
}

fn message_cell(message: &Message) -> String {
    let text = String::from_utf8_lossy(&message.content.payload);
    let cut = if text.chars().nth(LONGEST_TEXT).is_some() { "…" } else { "" };
    format!("{:>2} {}{cut}", message.seq, text.chars().take(LONGEST_TEXT).collect::<String>())
}
