//! Handing each event to a command or webhook until it succeeds.
//!
//! An event is given up only once a later one has succeeded, which shows that the fault is the event's.
//! So an outage of any length loses nothing, and one bad event holds up the rest only for a while.

use std::collections::VecDeque;
use std::pin::Pin;
use std::time::Duration;

use hushcast::{Delivery, Event};
use tokio::time::{Instant, sleep_until};

use super::Events;
use super::action::{Action, Setback};
use crate::failure::{Failure, Outcome};
use crate::output::{note, rough};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How many failing events in a row can be got past.
const MOST_AHEAD: usize = 256;
/// Later events tried in one round, so that a receiver that is down is not flooded.
const TRIED_AT_ONCE: usize = 8;

struct Consumer<'a> {
    events: &'a mut Events,
    action: &'a Action,
    name: &'a str,
    retry_for: Duration,
    /// Read and not yet acknowledged.
    queue: VecDeque<Delivery>,
    /// The position of the one among them that has succeeded out of turn.
    ahead: Option<u64>,
}

/// Returns whether the events came to their end, rather than being interrupted. An attempt under way
/// is finished first.
pub(super) async fn consume(
    events: &mut Events,
    action: &Action,
    name: &str,
    retry_for: Duration,
    mut interruption: Pin<&mut impl Future>,
) -> Outcome<bool> {
    let mut consumer = Consumer { events, action, name, retry_for, queue: VecDeque::new(), ahead: None };
    loop {
        tokio::select! {
            biased;
            _ = &mut interruption, if consumer.ahead.is_none() => return Ok(false),
            next = consumer.events.next(), if consumer.queue.is_empty() => match next {
                Some(delivery) => consumer.queue.push_back(delivery),
                None => return Ok(true),
            },
            () = std::future::ready(()), if !consumer.queue.is_empty() => {}
        }
        if !consumer.settle_first(interruption.as_mut()).await? {
            return Ok(false);
        }
    }
}

impl Consumer<'_> {
    fn is_own_report(&self, delivery: &Delivery) -> bool {
        matches!(&delivery.event, Event::Failed { consumer, .. } if consumer == self.name)
    }

    async fn attempt_first(&mut self) -> Result<(), Setback> {
        let delivery = &self.queue[0];
        if self.ahead.take_if(|position| *position == delivery.position).is_some() || !self.events.is_shown(delivery) {
            return Ok(());
        }
        let result = self.action.attempt(delivery).await;
        // The report of our own failure gets one try: it is likely to fail for the same reason.
        if self.is_own_report(delivery) { Ok(()) } else { result }
    }

    /// Deals with the first event in the queue. Returns false if it was interrupted.
    async fn settle_first(&mut self, mut interruption: Pin<&mut impl Future>) -> Outcome<bool> {
        let patience = Instant::now() + self.retry_for;
        let (mut pause, mut tried) = (FIRST_PAUSE, 0);
        while let Err(Setback { reason, outage }) = self.attempt_first().await {
            if self.ahead.is_some() && !outage {
                return self.give_up_first(&reason).await.map(|()| true);
            }
            let id = self.action.id_of(&self.queue[0]);
            let mut retry_at = Instant::now() + pause;
            if Instant::now() < patience {
                retry_at = retry_at.min(patience);
            } else {
                let later = if outage { None } else { self.next_to_try(&mut tried).await };
                if let Some(at) = later {
                    // The first is tried again before any other, so that it leads if the receiver is back.
                    if self.overtake(at).await || !tried.is_multiple_of(TRIED_AT_ONCE) {
                        continue;
                    }
                } else if self.events.ended.is_some() {
                    return Err(Failure::unfinished(format!(
                        "{id} keeps failing: {reason}; the next listen tries it again"
                    )));
                }
            }
            note(format!("{id}: {reason}; trying again in {}", rough(retry_at - Instant::now())));
            pause = (pause * 2).min(LONGEST_PAUSE);

            // Reading on meanwhile shows whether anything is being held up.
            loop {
                tokio::select! {
                    _ = &mut interruption => return Ok(false),
                    () = sleep_until(retry_at) => break,
                    next = self.events.next(), if self.events.ended.is_none() && self.queue.len() < MOST_AHEAD => {
                        let next = next.filter(|delivery| self.events.is_shown(delivery));
                        self.queue.extend(next);
                    }
                }
            }
        }
        if let Some(done) = self.queue.pop_front() {
            self.events.listener.acknowledge(&done).await?;
        }
        Ok(true)
    }

    /// The place in the queue of the next later event to try; `None` once in each sweep, at its end.
    async fn next_to_try(&mut self, tried: &mut usize) -> Option<usize> {
        while self.queue.len() < MOST_AHEAD
            && let Ok(Some(delivery)) = tokio::time::timeout(FIRST_PAUSE / 5, self.events.next()).await
        {
            self.queue.extend(self.events.is_shown(&delivery).then_some(delivery));
        }
        *tried = (*tried + 1) % self.queue.len();
        Some(*tried).filter(|&at| at > 0)
    }

    /// Tries a later event. If that succeeds, the receiver may only just have come back, so each before it
    /// gets one more try, as a late one.
    async fn overtake(&mut self, at: usize) -> bool {
        // Each message that is given up makes such a report, which would be the proof against the next.
        if self.is_own_report(&self.queue[at]) || self.action.attempt(&self.queue[at]).await.is_err() {
            return false;
        }
        self.ahead = Some(self.queue[at].position);
        for overtaken in self.queue.range_mut(..at) {
            if let Event::Message(message) = &mut overtaken.event {
                message.late = true;
            }
        }
        true
    }

    async fn give_up_first(&mut self, reason: &str) -> Outcome {
        let Some(delivery) = self.queue.pop_front() else { return Ok(()) };
        note(format!("gave up on {}: {reason}; a new --consumer would get it again", self.action.id_of(&delivery)));
        Ok(self.events.listener.give_up(&delivery, reason).await?)
    }
}
