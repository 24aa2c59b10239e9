//! `send` and `flush`.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use clap::{Args, ValueEnum};
use hushcast::{Content, ErrorKind, Event, Home, Receipt, Severity, Stage, TopicCarrier, limits};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::args::duration;
use crate::event::to_words;
use crate::failure::{Failure, Outcome};
use crate::output::{note, plural};
use crate::session::{Session, obstacle};

/// Without `--timeout`, a wait ends when nothing has moved for this long.
const PATIENCE: Duration = Duration::from_secs(10);
/// Lines that have come together are committed together, up to about this many bytes.
const BATCH_BYTES: usize = 256 << 10;
const BATCH_LINES: usize = 8192;

#[derive(Clone, Copy, ValueEnum)]
enum Wait {
    /// On this home's disk
    Queued,
    /// Read back from another node's store, or acknowledged by a member
    Stored,
    /// Acknowledged by every member
    Delivered,
}

#[derive(Args)]
#[command(
    after_help = "Examples:\n  hushcast send ops \"disk full\" --severity critical\n  hushcast send ops --title \"nightly report\" < report.txt\n  journalctl -f -p err | hushcast send ops --lines"
)]
pub struct Send {
    /// The channel
    name: String,
    /// The message [default: all of standard input]
    text: Option<OsString>,
    /// Send each line as a message of its own, as it comes
    #[arg(long)]
    lines: bool,
    /// A headline
    #[arg(long, allow_hyphen_values = true)]
    title: Option<String>,
    /// info, warning or critical
    #[arg(long, default_value = "info")]
    severity: Severity,
    /// A label [repeats]
    #[arg(long)]
    tag: Vec<String>,
    /// How far the message must get before the command succeeds [default: queued with `up` running, else stored]
    #[arg(long, value_name = "STAGE")]
    wait: Option<Wait>,
    /// How long to wait for that [default: until nothing has moved for 10s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
}

pub async fn send(session: &mut Session, args: Send) -> Outcome {
    let home = session.home_with(&args.name).await?;
    let channel = args.name.as_str();
    // Before any input is read: an unknown channel, or one that this home may not write in.
    home.send_all(channel, Vec::new()).await?;
    let status = home.status().await?;
    let template = Content { severity: args.severity, title: args.title, tags: args.tag, ..Content::default() };

    // `job | hushcast send` is not to page anyone when the job has nothing to say.
    let may_be_empty = args.lines || args.text.is_some() || template.title.is_some();
    let mut batches = read_input(args.text, args.lines);
    let (mut count, mut last, mut input) = (0, None, Ok(()));
    while let Some(batch) = batches.recv().await {
        let sent = match batch {
            Ok(payloads) if !may_be_empty && payloads.iter().all(Vec::is_empty) => {
                note("standard input was empty, so nothing was sent");
                break;
            }
            Ok(payloads) => {
                let contents: Vec<_> =
                    payloads.into_iter().map(|payload| Content { payload, ..template.clone() }).collect();
                let size = contents.len() as u64;
                home.send_all(channel, contents).await.map(|receipt| (size, receipt)).map_err(Failure::from)
            }
            Err(failure) => Err(failure),
        };
        match sent {
            Ok((size, receipt)) => (count, last) = (count + size, receipt),
            Err(failure) if count == 0 => return Err(failure),
            Err(Failure { kind, message }) => {
                input = Err(Failure::new(
                    kind,
                    format!("{message}. The first {} went to the outbox, and no later one", plural(count, "line")),
                ));
                break;
            }
        }
    }
    let Some(receipt) = last else {
        return Ok(session.output.result(json!({ "event": "sent", "channel": channel, "count": 0 }), "")?);
    };

    if status.channels.iter().any(|it| it.name == channel && it.kind == hushcast::Kind::Group && it.members.len() == 1)
    {
        note(format!("{channel} has no other member yet, and those who join later cannot read this"));
    }
    let (stage, word) = match args.wait.unwrap_or(if status.serving { Wait::Queued } else { Wait::Stored }) {
        Wait::Queued => (Stage::Queued, "queued"),
        Wait::Stored => (Stage::Stored, "stored"),
        Wait::Delivered => (Stage::Delivered, "delivered"),
    };
    let reached = reach(&home, channel, receipt, stage, args.timeout).await;
    let named =
        status.channels.iter().find(|it| it.name == channel).filter(|it| it.topics.carrier == TopicCarrier::Named);
    if let Some(before) = named {
        let now = home.channel(channel).await?.topics;
        if now != before.topics {
            note(to_words(&Event::Lowered { buckets: now.buckets, carrier: now.carrier }));
        }
    }
    let state = if reached.is_ok() { word } else { "queued" };
    let json = json!({ "event": "sent", "channel": channel, "seq": receipt.seq, "id": receipt.id.to_string(), "count": count, "state": state });
    session.output.result(json, "")?;
    let safe = "It is safe in the outbox, and goes out with the next `up`, `send` or `flush`; do not send it again";
    input.and(reached.map_err(|cause| Failure::unfinished(format!("not {word}: {cause}. {safe}"))))
}

/// Fails with the reason why the message has not reached `stage`.
async fn reach(
    home: &Home,
    channel: &str,
    receipt: Receipt,
    stage: Stage,
    limit: Option<Duration>,
) -> Result<(), String> {
    if let Some(reached) = patiently(home, limit, home.wait(channel, receipt, stage)).await {
        return reached.map_err(|error| error.to_string());
    }
    let status = home.channel(channel).await.map_err(|error| error.to_string())?;
    let behind: Vec<_> =
        status.members.iter().filter(|member| member.behind).map(|member| member.name.as_str()).collect();
    Err(match status.kind {
        hushcast::Kind::Pair if status.members.len() == 1 => "the other end of the pair has not joined yet".into(),
        _ if status.progress.stored >= receipt.seq => format!("no acknowledgement yet from {}", behind.join(", ")),
        _ => obstacle(home).await,
    })
}

/// `None` after `limit`, or without one after a spell in which no outbox has moved.
async fn patiently<T>(home: &Home, limit: Option<Duration>, work: impl Future<Output = T>) -> Option<T> {
    let mut work = std::pin::pin!(work);
    let progress = async || {
        let channels = home.status().await.ok()?.channels;
        Some(channels.iter().map(|channel| (channel.progress.stored, channel.progress.delivered)).collect::<Vec<_>>())
    };
    if let Ok(result) = timeout(limit.unwrap_or(PATIENCE / 10), &mut work).await {
        return Some(result);
    }
    let mut before = progress().await.filter(|_| limit.is_none())?;
    loop {
        match timeout(PATIENCE, &mut work).await {
            Ok(result) => return Some(result),
            Err(_) => before = progress().await.filter(|now| *now != before)?,
        }
    }
}

/// The payloads to send, in batches, read on a thread of their own.
fn read_input(text: Option<OsString>, lines: bool) -> mpsc::Receiver<Outcome<Vec<Vec<u8>>>> {
    if text.is_none() && io::stdin().is_terminal() {
        note("reading the message from standard input; end it with Ctrl-D");
    }
    let (batches, receiver) = mpsc::channel(2);
    std::thread::spawn(move || {
        let input: Box<dyn Read> = match text {
            Some(text) => Box::new(io::Cursor::new(text.into_vec())),
            None => Box::new(io::stdin()),
        };
        let emit = |batch| _ = batches.blocking_send(Ok(batch));
        let read = if lines { read_lines(input, emit) } else { read_whole(input).map(|payload| emit(vec![payload])) };
        if let Err(failure) = read {
            let _ = batches.blocking_send(Err(failure));
        }
    });
    receiver
}

fn too_large(what: &str) -> Failure {
    Failure::new(
        ErrorKind::Refused,
        format!("{what} is too large: the limit is 1 MiB ({} bytes); make it smaller", limits::PAYLOAD),
    )
}

fn unreadable(error: io::Error) -> Failure {
    Failure::other(format!("cannot read standard input: {error}"))
}

fn read_whole(input: impl Read) -> Outcome<Vec<u8>> {
    let mut payload = Vec::new();
    input.take(limits::PAYLOAD as u64 + 1).read_to_end(&mut payload).map_err(unreadable)?;
    if payload.len() > limits::PAYLOAD { Err(too_large("the message")) } else { Ok(payload) }
}

/// Only the line feed is taken off, so that what is listened to is what was sent, byte for byte.
pub fn read_lines(input: impl Read, mut emit: impl FnMut(Vec<Vec<u8>>)) -> Outcome {
    let mut input = BufReader::with_capacity(BATCH_BYTES, input);
    let mut batch = Vec::new();
    for number in 1_u64.. {
        let mut line = Vec::new();
        if input.by_ref().take(limits::PAYLOAD as u64 + 1).read_until(b'\n', &mut line).map_err(unreadable)? == 0 {
            break;
        }
        line.pop_if(|last| *last == b'\n');
        if line.len() > limits::PAYLOAD {
            return Err(too_large(&format!("line {number}")));
        }
        batch.push(line);
        // The next read may block, so what has come goes first.
        if batch.len() == BATCH_LINES || !input.buffer().contains(&b'\n') {
            emit(std::mem::take(&mut batch));
        }
    }
    Ok(())
}

#[derive(Args)]
pub struct Flush {
    /// How long to wait [default: until nothing has moved for 10s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
}

pub async fn flush(session: &mut Session, args: Flush) -> Outcome {
    let home = session.home().await?;
    let cause = match patiently(&home, args.timeout, home.flush()).await {
        Some(Ok(())) => {
            return Ok(session.output.result(json!({ "event": "flushed", "waiting": 0 }), "The outbox is empty.")?);
        }
        Some(Err(error)) if error.kind() != ErrorKind::Unfinished => return Err(error.into()),
        Some(Err(error)) => error.to_string(),
        None => obstacle(&home).await,
    };
    let waiting =
        home.status().await?.channels.iter().map(|channel| channel.progress.queued - channel.progress.stored).sum();
    Err(Failure::unfinished(format!("not flushed, with {} safe in the outbox: {cause}", plural(waiting, "message"))))
}
