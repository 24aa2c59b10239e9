//! `send` and `flush`.

use std::ffi::OsString;
use std::time::Duration;

use clap::{Args, ValueEnum};
use hushcast::{ChannelError, Content, ErrorKind, Event, Home, Once, Receipt, Severity, Stage, TopicCarrier};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::args::duration;
use crate::event::to_words;
use crate::failure::{Failure, Outcome};
use crate::input::read_input;
use crate::output::{note, plural};
use crate::session::{Session, obstacle};

/// Without `--timeout`, a wait ends when nothing has moved for this long.
const PATIENCE: Duration = Duration::from_secs(10);
pub const DEFAULT_ID_TTL: Duration = Duration::from_secs(3600);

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
    /// Where to learn more
    #[arg(long, value_name = "URL")]
    link: Option<String>,
    /// Send nothing if this home has already sent something in the channel under this key
    #[arg(long, value_name = "KEY", allow_hyphen_values = true, conflicts_with = "lines")]
    id: Option<String>,
    /// How long that key is remembered [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = duration, requires = "id")]
    id_ttl: Option<Duration>,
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
    let template =
        Content { severity: args.severity, title: args.title, tags: args.tag, link: args.link, ..Content::default() };

    // `job | hushcast send` is not to page anyone when the job has nothing to say.
    let may_be_empty = args.lines || args.text.is_some() || template.title.is_some();
    let mut batches = read_input(args.text, args.lines);
    let mut sender = Sender {
        home: &home,
        channel,
        once: args.id.map(|id| (id, args.id_ttl.unwrap_or(DEFAULT_ID_TTL))),
        skips_blank: args.lines && status.channels.iter().any(|it| it.name == channel && !it.schemas.is_empty()),
        read: 0,
        count: 0,
        last: None,
    };
    let mut input = Ok(());
    while input.is_ok()
        && let Some(batch) = batches.recv().await
    {
        input = match batch {
            Ok(payloads) if !may_be_empty && payloads.iter().all(Vec::is_empty) => {
                note("standard input was empty, so nothing was sent");
                break;
            }
            Ok(payloads) => sender.send(&template, payloads, args.lines).await,
            Err(failure) => Err(failure),
        };
    }
    let Sender { count, last, .. } = sender;
    let Some(sent @ Once { receipt, repeat }) = last else {
        input?;
        return Ok(session.output.result(json!({ "event": "sent", "channel": channel, "count": 0 }), "")?);
    };
    let input = input.map_err(|Failure { kind, message }| {
        Failure::new(
            kind,
            format!("{message}. The first {} went to the outbox, and no later one", plural(count, "line")),
        )
    });
    if repeat {
        note(format!("not sent again: message {} had this id", receipt.seq));
    }

    if status.channels.iter().any(|it| it.name == channel && it.kind == hushcast::Kind::Group && it.members.len() == 1)
    {
        note(format!("{channel} has no other member yet, and those who join later cannot read this"));
    }
    let (stage, word) = match args.wait.unwrap_or(if status.serving { Wait::Queued } else { Wait::Stored }) {
        Wait::Queued => (Stage::Queued, "queued"),
        Wait::Stored => (Stage::Stored, "stored"),
        Wait::Delivered => (Stage::Delivered, "delivered"),
    };
    let barred = status.rln.as_ref().and_then(|rln| rln.barred.as_ref());
    if let Some(cause) = barred.filter(|_| stage == Stage::Queued && status.uses_waku()) {
        note(format!("it stays in the outbox for now: {cause}"));
    }
    let reached = reach(&home, channel, receipt, stage, args.timeout).await;
    let named =
        status.channels.iter().find(|it| it.name == channel).filter(|it| it.topics.carrier == TopicCarrier::Named);
    if let Some(before) = named {
        let now = home.channel(channel).await?.topics;
        if now != before.topics {
            note(to_words(&Event::Lowered { buckets: now.buckets, carrier: now.carrier }));
        }
    }
    session.output.result(sent_json(channel, sent, count, if reached.is_ok() { stage } else { Stage::Queued }), "")?;
    let safe = "It is safe in the outbox, and goes out with the next `up`, `send` or `flush`; do not send it again";
    input.and(reached.map_err(|Failure { kind, message }| match kind {
        ErrorKind::Refused => Failure::new(kind, format!("not {word}: {message}")),
        _ => Failure::unfinished(format!("not {word}: {message}. {safe}")),
    }))
}

/// `count` is of the messages that were given, of which `sent` is the last.
pub fn sent_json(channel: &str, Once { receipt, repeat }: Once, count: u64, stage: Stage) -> Value {
    json!({
        "event": if repeat { "duplicate" } else { "sent" }, "channel": channel, "seq": receipt.seq,
        "id": receipt.id.to_string(), "count": if repeat { 0 } else { count }, "state": stage,
    })
}

struct Sender<'a> {
    home: &'a Home,
    channel: &'a str,
    once: Option<(String, Duration)>,
    /// Between lines of JSON, a blank one is no message.
    skips_blank: bool,
    read: usize,
    count: u64,
    last: Option<Once>,
}

impl Sender<'_> {
    /// Sends the payloads up to the first that is refused.
    async fn send(&mut self, template: &Content, payloads: Vec<Vec<u8>>, lines: bool) -> Outcome {
        let first = self.read + 1;
        self.read += payloads.len();
        let mut numbered: Vec<_> = (first..).zip(payloads).collect();
        let mut refusal = Ok(());
        loop {
            numbered.retain(|(_, payload)| !(self.skips_blank && payload.trim_ascii().is_empty()));
            let contents = numbered.iter().map(|(_, payload)| Content { payload: payload.clone(), ..template.clone() });
            // Only a schema can refuse one line of many, and it may have come since the command began.
            match self.commit(contents.collect()).await {
                Err(hushcast::Error::Channel(ChannelError::Rejected { .. })) if lines && !self.skips_blank => {
                    self.skips_blank = true;
                }
                Err(error @ hushcast::Error::Channel(ChannelError::Rejected { index, .. })) if lines => {
                    refusal = Err(Failure::new(error.kind(), format!("line {}: {error}", numbered[index].0)));
                    numbered.truncate(index);
                }
                result => return result.map_err(Failure::from).and(refusal),
            }
        }
    }

    async fn commit(&mut self, mut contents: Vec<Content>) -> Result<(), hushcast::Error> {
        let count = contents.len() as u64;
        let sent = match self.once.as_ref().and_then(|once| Some((once, contents.pop()?))) {
            Some(((id, ttl), content)) => Some(self.home.send_once(self.channel, id, *ttl, content).await?),
            None => self.home.send_all(self.channel, contents).await?.map(|receipt| Once { receipt, repeat: false }),
        };
        (self.count, self.last) = (self.count + count, sent.or(self.last));
        Ok(())
    }
}

/// Fails with the reason why the message has not reached `stage`.
async fn reach(home: &Home, channel: &str, receipt: Receipt, stage: Stage, limit: Option<Duration>) -> Outcome {
    if let Some(reached) = patiently(home, limit, home.wait(channel, receipt, stage)).await {
        return Ok(reached?);
    }
    let status = home.channel(channel).await?;
    let behind: Vec<_> =
        status.members.iter().filter(|member| member.behind).map(|member| member.name.as_str()).collect();
    Err(Failure::unfinished(match status.kind {
        hushcast::Kind::Pair if status.members.len() == 1 => "the other end of the pair has not joined yet".into(),
        _ if status.progress.stored >= receipt.seq => format!("no acknowledgement yet from {}", behind.join(", ")),
        _ => obstacle(home).await,
    }))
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
