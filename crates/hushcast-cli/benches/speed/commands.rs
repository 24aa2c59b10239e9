//! The command line: writer and reader are processes, and start anew for every command.

use std::fs;

use crate::middle::{CLUSTER, Middle};
use crate::support::{Home, log_lines, writer_and_reader};
use crate::{Figures, median_of, percentile, timed};

pub fn measure(middle: &Middle) -> Figures {
    let network = format!("cluster = {CLUSTER}");
    let pair_of = |kind| writer_and_reader(&[middle.address()], &[&network], kind);
    let (writer, reader) = pair_of("group");
    let mut figures = Figures::new();
    let mut record = |work: &str, figure, unit| figures.push((work.into(), figure, unit));

    let sends: Vec<_> = (0..100).map(|_| timed(|| _ = writer.ok(&["send", "ops", "disk full"]))).collect();
    record("One-shot `send`, process start to read-back, median", percentile(sends.clone(), 50), "ms");
    record("The same, 99th percentile", percentile(sends, 99), "ms");
    assert_eq!(reader.news().len(), 100);
    record("One-shot `listen --once` with nothing new", median_of(5, || assert!(reader.news().is_empty())), "ms");

    let large: Vec<u8> = (0..1 << 20).map(|_| rand::random()).collect();
    let send_large = || {
        writer.feed(&["send", "ops"], &large).ok();
        assert!(reader.ok(&["listen", "ops", "--count", "1", "--raw"]).stdout == large);
    };
    record("1 MiB: `send`, then `listen`", median_of(5, send_large), "ms");

    record("Start of `up`, to its ready line", median_of(5, || drop(writer.up(&[]))), "ms");
    let up = writer.up(&[]);
    record("One-shot `join`", median_of(5, || _ = Home::new().ok(&["join", &writer.invite(&[])])), "ms");
    record("`send` through `up`", median_of(100, || _ = writer.ok(&["send", "ops", "disk full"])), "ms");
    drop(up);

    // `LOG_FILE` names a real log to use instead.
    let log = std::env::var_os("LOG_FILE").map_or_else(|| log_lines(100_000), |path| fs::read(path).unwrap());
    for (kind, log) in [("group", log.clone()), ("pair", log.clone()), ("group", log.repeat(10))] {
        let (writer, reader) = pair_of(kind);
        let count = log.iter().filter(|&&byte| byte == b'\n').count();
        let (received, wanted) = (reader.beside("received"), count.to_string());
        let listen = || {
            reader
                .command(&["listen", "ops", "--count", &wanted])
                .stdout(fs::File::create(&received).unwrap())
                .spawn()
                .unwrap()
        };
        let rate = |time: std::time::Duration| {
            assert!(fs::read(&received).unwrap() == log);
            count as f64 / time.as_secs_f64()
        };

        let mut listener = listen();
        let live = timed(|| {
            writer.feed(&["send", "ops", "--lines"], &log).ok();
            listener.wait().unwrap();
        });
        record(&format!("{count} lines, `send --lines` to `listen`, {kind}"), rate(live), "/s");
        writer.feed(&["send", "ops", "--lines"], &log).ok();
        record(
            &format!("{count} lines caught up from the store, {kind}"),
            rate(timed(|| _ = listen().wait().unwrap())),
            "/s",
        );
    }
    figures
}
