//! Private messages from a writer to a reader through a relay, beside js-waku's ReliableChannel.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use futures::{StreamExt, TryStreamExt, stream};
use hushcast::{Event, Home, Listener, Options, Serve};

use crate::middle::{CLUSTER, Middle, cpu};
use crate::support::{Running, writer_and_reader};
use crate::table::{Figure, Table};
use crate::{block_on, floor, percentile, timed};

const SIZE: usize = 200;
const PACED: usize = 1000;

pub fn serving() -> Options {
    Options { serve: Some(Serve::on("/ip4/127.0.0.1/tcp/0".parse().unwrap())), ..Options::default() }
}

pub fn measure(table: &mut Table) {
    let [one, many] = library(&Middle::hushcast(true));
    let middle = Middle::hushcast(true);
    let (writer, reader) = writer_and_reader(&[middle.address()], &[&format!("cluster = {CLUSTER}")], "group");
    let mut sender = writer.command(&["send", "ops", "--lines"]);
    let (mut ends, count) = (Ends::new(&mut sender, &mut reader.command(&["listen", "ops"])), 100_000);
    let (delays, before) = (ends.delays(), ends.cpu() + middle.cpu(""));
    let lines = ends.rate(1, count);
    let each = Figure((ends.cpu() + middle.cpu("") - before).as_secs_f64() * 1e6 / count as f64, "µs");
    drop((ends, middle));

    table.floor(
        "CPU of writer, relay and reader for a private message of 200 B, by `send --lines`",
        each,
        floor::private_flow(SIZE),
    );
    table.floor("Its delay when it is alone", Figure(1000.0 * percentile(&delays, 50), "µs"), floor::private_delay());

    let theirs = js_waku();
    let rate = ("js-waku", theirs.as_ref().map(|(_, rate)| *rate));
    table.contest("Private messages of 200 B by library, 256 `send` at a time", Figure(many, "/s"), rate, 20.0);
    table.contest("The same, one `send` at a time", Figure(one, "/s"), rate, None);
    table.contest("Private messages of 200 B by `send --lines`", Figure(lines, "/s"), rate, 20.0);
    for (name, percent) in [("median", 50), ("99th percentile", 99)] {
        let theirs = ("js-waku", theirs.as_ref().map(|(delays, _)| percentile(delays, percent)));
        table.contest(
            &format!("Delay from `send` to `listen` at 100/s, {name}"),
            Figure(percentile(&delays, percent), "ms"),
            theirs,
            2.0,
        );
    }
}

/// A process that sends each line of its input, and one that prints them.
struct Ends {
    writer: Running,
    reader: Running,
}

impl Ends {
    fn new(writer: &mut Command, reader: &mut Command) -> Self {
        Self { reader: Running::start(reader), writer: Running::start(writer.stdin(Stdio::piped())) }
    }

    fn cpu(&self) -> Duration {
        [&self.writer, &self.reader].map(|end| cpu(format!("/proc/{}", end.child.id()).as_ref(), "")).into_iter().sum()
    }

    /// Each line's delay at 100 a second.
    fn delays(&mut self) -> Vec<Duration> {
        let (input, hear) = (self.writer.child.stdin.as_mut().unwrap(), |count| hear(&self.reader, count));
        // Until both have connected, and warmed up.
        thread::sleep(Duration::from_secs(5));
        for number in 0..20 {
            input.write_all(line(usize::MAX - number).as_bytes()).unwrap();
            hear(1);
        }
        let started = Instant::now();
        let (sent, heard) = thread::scope(|scope| {
            let send = |number| {
                thread::sleep(
                    (started + Duration::from_millis(10 * number as u64)).saturating_duration_since(Instant::now()),
                );
                let now = Instant::now();
                input.write_all(line(number).as_bytes()).unwrap();
                now
            };
            let sending = scope.spawn(|| (0..PACED).map(send).collect::<Vec<_>>());
            let heard = hear(PACED);
            (sending.join().unwrap(), heard)
        });
        heard.into_iter().map(|(number, at)| at - sent[number]).collect()
    }

    /// Lines a second, over some rounds of `count` lines given at once.
    fn rate(&mut self, rounds: usize, count: usize) -> f64 {
        let (input, hear) = (self.writer.child.stdin.as_mut().unwrap(), |count| hear(&self.reader, count));
        let round = |first: usize| {
            let lines: String = (first..first + count).map(line).collect();
            timed(|| {
                thread::scope(|scope| {
                    scope.spawn(|| input.write_all(lines.as_bytes()).unwrap());
                    let mut numbers: Vec<_> = hear(count).into_iter().map(|(number, _)| number).collect();
                    numbers.sort();
                    assert!(numbers.into_iter().eq(first..first + count));
                });
            })
        };
        let took: Duration = (PACED..).step_by(count).take(rounds).map(round).sum();
        (rounds * count) as f64 / took.as_secs_f64()
    }
}

fn line(number: usize) -> String {
    format!("{number:0SIZE$}\n")
}

fn hear(reader: &Running, count: usize) -> Vec<(usize, Instant)> {
    (0..count).map(|_| (reader.try_line().unwrap().parse().unwrap(), Instant::now())).collect()
}

/// Its two ends are light clients of the same kind of relay as hushcast's.
fn js_waku() -> Option<(Vec<Duration>, f64)> {
    let node = env::var_os("NODE")?;
    let home = crate::support::Home::new();
    let up = home.up_on("/ip4/127.0.0.1/tcp/0/ws", &["--cluster", &CLUSTER.to_string()]);
    let end = |role| {
        let mut command = Command::new(&node);
        command.args(["reliable-channel.ts", role, &up.address, &CLUSTER.to_string(), "8", "tuned"]);
        command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../hushcast-testkit/js-waku"));
        command
    };
    let mut ends = Ends::new(&mut end("writer"), &mut end("reader"));
    // Given a thousand at once, it does not deliver them all.
    Some((ends.delays(), ends.rate(10, 50)))
}

/// Two homes on disk in this process. The rates with one `send` at a time, and with many.
fn library(middle: &Middle) -> [f64; 2] {
    let folder = tempfile::tempdir().unwrap();
    block_on(async {
        let options =
            Options { cluster: Some(CLUSTER), peers: vec![middle.address().parse().unwrap()], ..Options::default() };
        let writer = Home::open(folder.path().join("writer"), options.clone()).await.unwrap();
        let reader = Home::open(folder.path().join("reader"), options).await.unwrap();
        writer.create("ops", Default::default()).await.unwrap();
        reader.join(&writer.invite("ops", Default::default()).await.unwrap(), Default::default()).await.unwrap();
        let (mut inbox, mut rates) = (reader.listen("ops", "bench").await.unwrap(), [0.0; 2]);
        for ((count, at_once), rate) in [(5000, 1), (100_000, 256)].into_iter().zip(&mut rates) {
            let started = Instant::now();
            let sends = stream::iter(0..count).map(|_| writer.send("ops", [b'x'; SIZE])).buffer_unordered(at_once);
            tokio::join!(sends.for_each(async |sent| _ = sent.unwrap()), receive(&mut inbox, count));
            *rate = count as f64 / started.elapsed().as_secs_f64();
        }
        tokio::try_join!(writer.close(), reader.close()).unwrap();
        rates
    })
}

pub async fn receive(inbox: &mut Listener, count: usize) {
    for _ in 0..count {
        assert!(matches!(inbox.try_next().await.unwrap().unwrap().event, Event::Message(_)));
    }
}
