//! The command line: writer and reader are processes, and start anew for every command.

use std::fs;
use std::process::Child;
use std::time::Duration;

use rand::distr::{Alphanumeric, SampleString};

use crate::middle::{CLUSTER, Middle};
use crate::support::{Home, log_lines, writer_and_reader};
use crate::table::{Figure, Table};
use crate::{median_of, percentile, timed};

fn ends(middle: &Middle, kind: &str) -> (Home, Home) {
    writer_and_reader(&[middle.address()], &[&format!("cluster = {CLUSTER}")], kind)
}

pub fn measure(table: &mut Table) {
    let middle = Middle::hushcast(true);
    let (writer, reader) = ends(&middle, "group");
    let mut record = |work: &str, millis| table.timing(work, Figure(millis, "ms"), None);

    let sends: Vec<_> = (0..100).map(|_| timed(|| _ = writer.ok(&["send", "ops", "disk full"]))).collect();
    record("One-shot `send`, from process start to read-back, median", percentile(&sends, 50));
    record("The same, 99th percentile", percentile(&sends, 99));
    assert_eq!(reader.news().len(), 100);
    record("One-shot `listen --once` with nothing new", median_of(5, || assert!(reader.news().is_empty())));
    let up = writer.up(&[]);
    record("One-shot `join`", median_of(5, || _ = Home::new().ok(&["join", &writer.invite(&[])])));
    record("`send` through `up`", median_of(100, || _ = writer.ok(&["send", "ops", "disk full"])));
    drop(up);
    reader.news();

    table.growth(100 << 10, |size| {
        let large: Vec<u8> = (0..size).map(|_| rand::random()).collect();
        let send = || {
            writer.feed(&["send", "ops"], &large).ok();
            assert!(reader.ok(&["listen", "ops", "--count", "1", "--raw"]).stdout == large);
        };
        vec![("100 KiB: `send`, then `listen`".into(), Figure(median_of(5, send), "ms"))]
    });

    // `LOG_FILE` names a real log to use instead.
    let log = std::env::var_os("LOG_FILE").map_or_else(|| log_lines(100_000), |path| fs::read(path).unwrap());
    for kind in ["group", "pair"] {
        table.growth(1, |times| {
            let ((writer, reader), log) = (ends(&middle, kind), log.repeat(times));
            let (listener, count) = listen(&reader, &log);
            let took = timed(|| {
                writer.feed(&["send", "ops", "--lines"], &log).ok();
                finish(listener, &reader, &log);
            });
            vec![(
                format!("A log of {count} lines from `send --lines` to `listen`, in a {kind}"),
                Figure(count as f64 / took.as_secs_f64(), "/s"),
            )]
        });
    }
}

fn listen(reader: &Home, lines: &[u8]) -> (Child, usize) {
    let count = lines.iter().filter(|&&byte| byte == b'\n').count();
    let mut command = reader.command(&["listen", "ops", "--count", &count.to_string()]);
    (command.stdout(fs::File::create(reader.beside("received")).unwrap()).spawn().unwrap(), count)
}

fn finish(mut listener: Child, reader: &Home, lines: &[u8]) {
    listener.wait().unwrap();
    assert!(fs::read(reader.beside("received")).unwrap() == lines);
}

/// From the start of a reader that was away until it has printed them all.
pub fn catch_up(count: usize, size: usize) -> Duration {
    let middle = Middle::hushcast(true);
    let (writer, reader) = ends(&middle, "group");
    let lines: String = (0..count).map(|_| Alphanumeric.sample_string(&mut rand::rng(), size) + "\n").collect();
    writer.feed(&["send", "ops", "--lines"], lines.as_bytes()).ok();
    timed(|| finish(listen(&reader, lines.as_bytes()).0, &reader, lines.as_bytes()))
}
