//! Compares what each consumer printed with what was sent.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::Value;

/// The messages numbered from 1 to `count`.
pub struct Sent {
    pub from: &'static str,
    pub channel: &'static str,
    pub count: u64,
}

#[derive(Default)]
struct Tally {
    due: u64,
    lost: u64,
    repeated: u64,
    out_of_order: u64,
    /// Gaps, forks and the like.
    trouble: usize,
}

/// The file's name has the machine, the channel and the consumer.
fn name(output: &Path) -> &str {
    output.file_stem().unwrap().to_str().unwrap()
}

fn tally(output: &Path, sent: &[Sent]) -> Tally {
    let text = fs::read_to_string(output).unwrap_or_default();
    let events: Vec<Value> = text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let (messages, trouble): (Vec<_>, Vec<_>) = events.iter().partition(|event| event["event"] == "message");
    let mut tally = Tally { trouble: trouble.len(), ..Tally::default() };
    for sent in sent.iter().filter(|sent| name(output).split(' ').nth(1) == Some(sent.channel)) {
        let mut seen = BTreeSet::new();
        for message in messages.iter().filter(|message| message["from"] == sent.from) {
            let number: u64 = message["text"].as_str().unwrap().trim().parse().unwrap();
            if !seen.insert(number) {
                tally.repeated += 1;
            } else if seen.last() != Some(&number) {
                tally.out_of_order += 1;
            }
        }
        tally.due += sent.count;
        tally.lost += (1..=sent.count).filter(|number| !seen.contains(number)).count() as u64;
    }
    tally
}

pub fn is_complete(output: &Path, sent: &[Sent]) -> bool {
    tally(output, sent).lost == 0
}

/// Prints a table, and returns whether all is well.
pub fn report(folder: &Path, sent: &[Sent]) -> bool {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let outputs: BTreeSet<_> = files.filter(|file| file.extension().is_some_and(|it| it == "jsonl")).collect();
    println!("| Machine, channel, consumer | Sent | Lost | Repeated | Out of order | Other events |");
    println!("|---|---|---|---|---|---|");
    let mut is_well = true;
    for output in &outputs {
        let Tally { due, lost, repeated, out_of_order, trouble } = tally(output, sent);
        println!("| {} | {due} | {lost} | {repeated} | {out_of_order} | {trouble} |", name(output));
        // A consumer that is killed before it has acknowledged an event gets it again.
        let may_repeat = name(output).ends_with("pager");
        is_well &= due > 0 && lost + out_of_order == 0 && trouble == 0 && (repeated == 0 || may_repeat);
    }
    println!();
    is_well
}
