//! Printing events, and acknowledging those that have been taken.

use std::io::{self, IsTerminal};
use std::pin::Pin;
use std::time::Duration;

use hushcast::{Delivery, Event};

use super::Events;
use super::pipe::Sink;
use crate::event::{to_json, to_words};
use crate::failure::Outcome;
use crate::output::{json_line, note};

const BATCH_BYTES: usize = 1 << 20;
/// How often a pipe with lines not yet taken is looked at.
const PIPE_CHECK: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub enum Format {
    Json,
    Words,
    Lines,
    Raw,
}

impl Format {
    pub fn choose(json: bool, raw: bool) -> Self {
        match (json, raw, io::stdout().is_terminal()) {
            (true, ..) => Self::Json,
            (_, _, true) => Self::Words,
            (_, true, _) => Self::Raw,
            _ => Self::Lines,
        }
    }

    fn render(self, channel: &str, event: &Event, out: &mut Vec<u8>) -> io::Result<()> {
        match (self, event) {
            (Self::Json, _) => out.extend(json_line(&to_json(channel, event)).bytes()),
            (Self::Words, _) => out.extend(to_words(event).bytes()),
            (Self::Lines, Event::Message(message)) => {
                let payload = &message.content.payload;
                out.extend(payload.strip_suffix(b"\n").unwrap_or(payload));
            }
            (Self::Raw, Event::Message(message)) => return io::Write::write_all(out, &message.content.payload),
            (Self::Lines | Self::Raw, _) => {
                note(to_words(event));
                return Ok(());
            }
        }
        out.push(b'\n');
        Ok(())
    }
}

/// Returns whether the events came to their end, rather than being interrupted.
pub(super) async fn consume(
    events: &mut Events,
    channel: &str,
    format: Format,
    mut interruption: Pin<&mut impl Future>,
) -> Outcome<bool> {
    let mut sink = Sink::new()?;
    let printed = loop {
        let first = tokio::select! {
            biased;
            _ = &mut interruption => break Ok(false),
            first = events.next() => first,
            () = tokio::time::sleep(PIPE_CHECK), if sink.is_holding() => None,
        };
        let step = match first {
            Some(first) => print_batch(events, channel, format, &mut sink, first),
            None if events.ended.is_some() => break Ok(true),
            None => Ok(()),
        };
        if let Err(error) = step.and_then(|()| sink.look()) {
            break Err(error);
        }
        acknowledge(events, &mut sink).await?;
    };
    let printed = printed.and_then(|ended| {
        if ended && !sink.finish()? {
            note("the last lines have not left the pipe, so the next listen prints them again");
        }
        sink.look().map(|()| ended)
    });
    acknowledge(events, &mut sink).await?;
    Ok(printed?)
}

fn print_batch(
    events: &mut Events,
    channel: &str,
    format: Format,
    sink: &mut Sink<Delivery>,
    first: Delivery,
) -> io::Result<()> {
    let (mut out, mut count) = (Vec::new(), 0);
    let mut next = Some(first);
    while let Some(delivery) = next {
        if events.is_shown(&delivery) {
            format.render(channel, &delivery.event, &mut out)?;
            count += 1;
        }
        next = if out.len() < BATCH_BYTES { events.next_if_ready() } else { None };
        if next.is_none() || sink.is_careful() {
            sink.write(&out, std::mem::take(&mut count), delivery)?;
            out.clear();
        }
    }
    Ok(())
}

async fn acknowledge(events: &Events, sink: &mut Sink<Delivery>) -> Outcome {
    match sink.taken() {
        Some(delivery) => Ok(events.listener.acknowledge(&delivery).await?),
        None => Ok(()),
    }
}
