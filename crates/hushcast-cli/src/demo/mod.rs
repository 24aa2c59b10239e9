//! `demo`: the user's lines across a faulty network of real nodes.
//!
//! ```text
//! writer -- relay ~~ drops, repeats, reorders ~~ relay -- reader
//!                                                  \-- store --/
//! ```

mod report;
mod saboteur;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::{Duration, Instant};

use clap::Args;
use futures::TryStreamExt;
use hushcast::{Content, Event, Home, InviteOptions, Listener, Message, Multiaddr, NewChannel, Options, Serve, Stage};
use tokio::time::timeout;

use self::saboteur::Saboteur;
use crate::event::to_words;
use crate::failure::{Failure, Outcome};
use crate::input::read_lines;
use crate::output::{Output, note};
use crate::signals;

const SAMPLES: [&str; 8] = [
    "deploy 4812 started",
    "disk 91% full on db1",
    "disk 91% full on db1",
    "replica lag 42 s",
    "deploy 4812 finished",
    "certificate expires in 6 days",
    "disk 78% full on db1",
    "all checks green",
];
const CHANNEL: &str = "demo-channel";
const WRITER: &str = "demo-writer";
/// The lines are sent in this many goes at most, so that there are several envelopes to mistreat.
const GOES: usize = 24;
const PACE: Duration = Duration::from_millis(30);
/// No step takes anywhere near this long.
const STUCK: Duration = Duration::from_secs(60);
/// Standard input that stays open and silent for this long was not meant for us.
const SILENT_INPUT: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Demo {
    /// The lines to send [default: standard input, or a few samples]
    lines: Vec<OsString>,
}

pub async fn run(output: Output, args: Demo) -> Outcome {
    let lines = choose_lines(args.lines)?;
    let stop = signals::stop_requested()?;
    let folder = tempfile::Builder::new().prefix("hushcast-demo-").tempdir()?;
    let mut homes = Vec::new();
    let result = tokio::select! {
        result = play(output, &lines, folder.path(), &mut homes) => result,
        () = stop => Err(Failure::other("the demo was interrupted")),
    };
    for home in homes {
        home.close().await?;
    }
    folder.close()?;
    result
}

fn choose_lines(arguments: Vec<OsString>) -> Outcome<Vec<Vec<u8>>> {
    use rustix::event::{PollFd, PollFlags, poll};
    let mut lines: Vec<_> = arguments.into_iter().map(OsString::into_vec).collect();
    let stdin = io::stdin();
    if lines.is_empty() && !stdin.is_terminal() {
        let patience = SILENT_INPUT.try_into().ok();
        match poll(&mut [PollFd::new(&stdin, PollFlags::IN)], patience.as_ref()).map_err(io::Error::from)? {
            0 => note("nothing came on standard input, so the samples are sent"),
            _ => read_lines(stdin, |batch| lines.extend(batch))?,
        }
    }
    Ok(if lines.is_empty() { SAMPLES.map(Vec::from).into() } else { lines })
}

async fn play(output: Output, lines: &[Vec<u8>], folder: &Path, homes: &mut Vec<Home>) -> Outcome {
    let started = Instant::now();
    let mut open = async |name: &str, options: Options| {
        Home::open(folder.join(name), options).await.inspect(|home| homes.push(home.clone()))
    };
    let loopback: Multiaddr = "/ip4/127.0.0.1/tcp/0".parse().map_err(Failure::other)?;

    note("starting two relays, a store, a writer and a reader on loopback");
    let saboteur = Saboteur::start(&loopback).await?;
    let [near, far] =
        saboteur.relays.each_ref().map(|relay| Options { peers: relay.addresses(), ..Options::default() });
    let store = open("store", Options { serve: Some(Serve::on(loopback)), ..far.clone() }).await?;
    let writer = open("writer", near.clone()).await?;
    let reader = open("reader", far).await?;
    for address in store.status().await?.addresses {
        reader.add_peer(&address.parse().map_err(Failure::other)?, None, None).await?;
    }

    reader.create(CHANNEL, NewChannel::default()).await?;
    let mut invite =
        reader.invite(CHANNEL, InviteOptions { member: Some(WRITER.into()), ..InviteOptions::default() }).await?;
    // With the invite's addresses, the writer would go around the bad link.
    invite.rendezvous_mut().addresses.clear();
    step("joining", writer.join(&invite, Default::default())).await?;

    saboteur.begin();
    let (early, late) = lines.split_at(lines.len() / 2);
    note(format!(
        "sending {} while a relay drops, repeats and reorders envelopes",
        crate::output::plural(lines.len() as u64, "line")
    ));
    let mut received = Vec::new();
    send(&writer, early).await?;
    receive(reader.listen(CHANNEL, "demo").await?, early.len(), &mut received).await?;

    note("the reader goes offline, and the writer goes on");
    reader.close().await?;
    let last = send(&writer, late).await?;

    note("the reader is back: it catches up from the store, and asks the writer for what was dropped");
    let reader = open("reader", Options::default()).await?;
    receive(reader.listen(CHANNEL, "demo").await?, lines.len(), &mut received).await?;
    if let Some(receipt) = last {
        step("acknowledging", writer.wait(CHANNEL, receipt, Stage::Delivered)).await?;
    }
    // Anything that came twice would show here.
    let mut rest = reader.listen_once(CHANNEL, "demo").await?;
    while let Some(delivery) = step("catching up", rest.try_next()).await? {
        received.push(message_of(delivery.event)?);
    }
    report::show(output, lines, &received, &saboteur.seen(), started.elapsed())
}

async fn step<T>(what: &str, work: impl Future<Output = Result<T, hushcast::Error>>) -> Outcome<T> {
    Ok(timeout(STUCK, work).await.map_err(|_| Failure::other(format!("the demo got stuck {what}")))??)
}

async fn send(writer: &Home, lines: &[Vec<u8>]) -> Outcome<Option<hushcast::Receipt>> {
    let mut last = None;
    for go in lines.chunks(lines.len().div_ceil(GOES / 2).max(1)) {
        last = writer.send_all(CHANNEL, go.iter().cloned().map(Content::from).collect()).await?;
        tokio::time::sleep(PACE).await;
    }
    Ok(last)
}

async fn receive(mut listener: Listener, count: usize, received: &mut Vec<Message>) -> Outcome {
    while received.len() < count
        && let Some(delivery) = step("waiting for a line", listener.try_next()).await?
    {
        if received.len() + 1 == count {
            listener.acknowledge(&delivery).await?;
        }
        received.push(message_of(delivery.event)?);
    }
    Ok(())
}

fn message_of(event: Event) -> Outcome<Message> {
    match event {
        Event::Message(message) => Ok(message),
        trouble => Err(Failure::other(format!("the demo failed: {}", to_words(&trouble)))),
    }
}
