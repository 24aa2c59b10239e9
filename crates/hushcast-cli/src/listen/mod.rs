//! `listen`: a channel's events, printed or handed to a command or a webhook.

mod action;
mod pipe;
mod print;
mod retry;

use std::time::Duration;

use clap::Args;
use futures::{FutureExt, StreamExt};
use hushcast::{Delivery, Event, Home, Listener, Severity};
use tokio::time::{Instant, sleep};

use self::action::Action;
use self::print::Format;
use crate::args::duration;
use crate::failure::{Failure, Outcome};
use crate::output::{note, plural, rfc3339, rough};
use crate::session::Session;
use crate::signals;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Listen {
    /// The channel
    name: String,
    /// Catch up, and exit
    #[arg(long)]
    once: bool,
    /// Exit after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Exit after this long; with status 75 if --once or --count is not done by then
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// Whose place in the channel to keep; a new name begins at the start
    #[arg(long, value_name = "NAME", default_value = "default")]
    consumer: String,
    /// Pass over messages below info, warning or critical; never over trouble
    #[arg(long, value_name = "SEVERITY", default_value = "info")]
    min_severity: Severity,
    /// Print only the messages' bytes, with nothing between them
    #[arg(long, group = "sink", conflicts_with = "json")]
    raw: bool,
    /// Run this shell command for each event, with the message on its standard input and HUSHCAST_* set
    #[arg(long, value_name = "COMMAND", group = "sink")]
    exec: Option<String>,
    /// POST each event here, as JSON
    #[arg(long, value_name = "URL", group = "sink")]
    webhook: Option<String>,
    /// How long an event that fails may hold up the later ones
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    retry_for: Duration,
}

/// A listener, cut off at `--count`.
struct Events {
    listener: Listener,
    min_severity: Severity,
    /// Messages still wanted.
    wanted: u64,
    ended: Option<Outcome>,
}

impl Events {
    fn is_shown(&self, delivery: &Delivery) -> bool {
        !matches!(&delivery.event, Event::Message(message) if message.content.severity < self.min_severity)
    }

    /// `None` at the end, and `ended` then says how it went.
    async fn next(&mut self) -> Option<Delivery> {
        if self.wanted == 0 {
            self.ended.get_or_insert(Ok(()));
        }
        if self.ended.is_some() {
            return None;
        }
        match self.listener.next().await.transpose() {
            Ok(Some(delivery)) => {
                self.wanted -= u64::from(matches!(delivery.event, Event::Message(_)) && self.is_shown(&delivery));
                return Some(delivery);
            }
            Ok(None) => self.ended = Some(Ok(())),
            Err(error) => self.ended = Some(Err(Failure::new(error.kind(), format!("could not catch up: {error}")))),
        }
        None
    }

    fn next_if_ready(&mut self) -> Option<Delivery> {
        self.next().now_or_never().flatten()
    }
}

pub async fn run(session: &mut Session, args: Listen) -> Outcome {
    let action = Action::new(&args.name, args.exec, args.webhook.as_deref(), session.output.json)?;
    let stop = signals::stop_requested()?;
    let home = session.home_with(&args.name).await?;
    let (channel, consumer) = (args.name.as_str(), args.consumer.as_str());
    let listener =
        if args.once { home.listen_once(channel, consumer).await? } else { home.listen(channel, consumer).await? };
    let mut events =
        Events { listener, min_severity: args.min_severity, wanted: args.count.unwrap_or(u64::MAX), ended: None };

    if home.channel(channel).await?.removed {
        note(format!("this home was removed from {channel}, so nothing new will come"));
    }
    let deadline = args.timeout.map(|timeout| Instant::now() + timeout);
    let interruption = std::pin::pin!(async {
        tokio::select! {
            () = stop => {}
            () = sleep(args.timeout.unwrap_or_default()), if deadline.is_some() => {}
        }
    });
    let progress = tokio::spawn(show_progress(home.clone()));
    let consumed = match action {
        Some(action) => retry::consume(&mut events, &action, consumer, args.retry_for, interruption).await,
        None => print::consume(&mut events, channel, Format::choose(session.output.json, args.raw), interruption).await,
    };
    progress.abort();

    let timed_out = args.timeout.filter(|_| deadline.is_some_and(|deadline| deadline <= Instant::now()));
    match (consumed?, timed_out, args.count) {
        (true, ..) => events.ended.unwrap_or(Ok(())),
        (false, Some(timeout), Some(count)) if !args.once => {
            let got = plural(count - events.wanted, "message");
            Err(Failure::unfinished(format!(
                "got {got} of {count} within {}; the next listen goes on from there",
                rough(timeout)
            )))
        }
        (false, Some(timeout), _) if args.once => Err(Failure::unfinished(format!(
            "not caught up within {}; the next listen goes on from there",
            rough(timeout)
        ))),
        (false, ..) => Ok(()),
    }
}

/// Says how far a long catch-up has come, and what stands in the way of hearing anything.
async fn show_progress(home: Home) {
    let (mut read, mut unreachable) = (None, false);
    loop {
        sleep(PROGRESS_INTERVAL).await;
        let Ok(status) = home.status().await else { return };
        if let Some(time) = status.catching_up.filter(|&time| read.replace(time) != Some(time)) {
            note(format!("catching up: read up to {}", rfc3339(time)));
        }
        let obstacle = status.obstacle.filter(|_| !status.peers.iter().any(|peer| peer.connected));
        if std::mem::replace(&mut unreachable, obstacle.is_some()) != unreachable {
            note(obstacle.unwrap_or_else(|| "connected again".into()));
        }
    }
}
