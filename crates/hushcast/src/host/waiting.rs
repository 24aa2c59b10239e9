//! Requests that are answered when something has come about. They are looked at after each commit.

use std::time::Duration;

use hushcast_proto::{Invite, JoinState};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::worker::Worker;
use crate::request::{Answer, Reply};
use crate::{ChannelError, Error, Kind, Stage};

/// How long writers get to answer the head of a reader that has just come back. Only they can tell it
/// of messages that the stores no longer hold.
const ANSWERS: Duration = Duration::from_millis(350);

pub(super) enum Condition {
    /// With `subscribed`, a feed must also have found its tree.
    Joined {
        invite: Box<Invite>,
        subscribed: bool,
    },
    Reached {
        channel: String,
        seq: u64,
        stage: Stage,
    },
    Events {
        channel: String,
        after: u64,
        wait: bool,
    },
    CaughtUp {
        channel: Option<String>,
        answers_due: Option<Instant>,
    },
    Flushed,
}

pub(super) struct Waiter {
    pub(super) condition: Condition,
    pub(super) answer: oneshot::Sender<Answer>,
}

impl Waiter {
    /// Whether someone is waiting for an answer from the network, which makes it worth asking often.
    pub(super) fn needs_news(&self) -> bool {
        matches!(self.condition, Condition::Joined { .. } | Condition::Reached { stage: Stage::Delivered, .. })
    }

    /// A listener waits out a full disk, and a message that is queued stays queued.
    pub(super) fn needs_writes(&self) -> bool {
        matches!(self.condition, Condition::Joined { .. } | Condition::CaughtUp { .. } | Condition::Flushed)
    }

    pub(super) fn wake(&self) -> Option<Instant> {
        match self.condition {
            Condition::CaughtUp { channel: Some(_), answers_due } => {
                Some(answers_due.filter(|&due| due > Instant::now()).unwrap_or(Instant::now() + ANSWERS))
            }
            _ => None,
        }
    }
}

impl Worker {
    pub(super) fn answer_waiters(&mut self) {
        for mut waiter in std::mem::take(&mut self.waiters) {
            if waiter.answer.is_closed() {
                continue;
            }
            match self.check(&mut waiter.condition).transpose() {
                Some(answer) => self.answers.push((waiter.answer, answer)),
                None => self.waiters.push(waiter),
            }
        }
    }

    fn check(&mut self, condition: &mut Condition) -> Result<Option<Reply>, Error> {
        let done = match condition {
            Condition::Joined { invite, subscribed } => match self.engine.join_state(invite)? {
                JoinState::Joined(name) if *subscribed && !self.engine.is_subscribed(Some(&name)) => {
                    let cause =
                        |cause| Error::Unreachable(format!("joined {name:?}, but it cannot be read yet: {cause}"));
                    self.tree_obstacle(Some(&name)).map(cause).map_or(Ok(false), Err)?
                }
                JoinState::Joined(name) => return Ok(Some(Reply::Joined(name))),
                JoinState::Waiting => false,
            },
            Condition::Events { channel, after, wait } => {
                let events = self.db.events_after(channel, *after)?;
                return Ok((!*wait || !events.is_empty()).then_some(Reply::Events(events)));
            }
            Condition::Reached { channel, seq, stage } => match self.has_reached(channel, *seq, *stage)? {
                false if self.engine.is_removed(channel) => return Err(ChannelError::Removed(channel.clone()).into()),
                reached => reached,
            },
            Condition::CaughtUp { channel, answers_due } => {
                return Ok(self.has_caught_up(channel.as_deref(), answers_due)?.then_some(Reply::Done));
            }
            Condition::Flushed if self.engine.is_flushed() => {
                self.carrier.is_alone() || self.carrier.has_caught_up()? && self.engine.is_quiet()
            }
            Condition::Flushed => false,
        };
        if !done && self.carrier.is_alone() {
            return Err(Error::Unreachable(self.carrier.obstacle().unwrap_or_default()));
        }
        let by_waku = match condition {
            Condition::Joined { invite, .. } => invite.feed().is_none(),
            Condition::Reached { channel, .. } => {
                self.engine.quota(0).is_some() && self.engine.status(channel)?.kind != Kind::Feed
            }
            _ => !self.engine.is_flushed(),
        };
        if let Some(cause) = self.carrier.barred_for_now().filter(|_| by_waku && !done) {
            return Err(Error::Unreachable(cause));
        }
        Ok(done.then_some(Reply::Done))
    }

    /// What keeps this feed, or with `None` any, from its tree.
    pub(super) fn tree_obstacle(&self, channel: Option<&str>) -> Option<String> {
        let obstacle = || self.carrier.tree_obstacle().or_else(|| self.carrier.stranding(&self.engine, channel));
        self.engine.is_feed(channel).then(obstacle).flatten()
    }

    fn has_reached(&self, channel: &str, seq: u64, stage: Stage) -> Result<bool, Error> {
        let progress = self.engine.progress(channel)?;
        Ok(match stage {
            Stage::Queued => true,
            Stage::Stored => progress.stored >= seq,
            Stage::Delivered if self.engine.is_feed(Some(channel)) => {
                return Err(Error::Unreachable("nobody acknowledges a message in a feed".into()));
            }
            Stage::Delivered if progress.delivered == 0 && self.engine.status(channel)?.plain.is_some() => {
                return Err(Error::Unreachable("nobody acknowledges a message on a plain topic".into()));
            }
            Stage::Delivered if progress.delivered < seq => false,
            Stage::Delivered if self.engine.status(channel)?.members.len() > 1 => true,
            Stage::Delivered => {
                return Err(Error::Unreachable(format!("{channel:?} has no other member to deliver to; invite one")));
            }
        })
    }

    fn has_caught_up(&self, channel: Option<&str>, answers_due: &mut Option<Instant>) -> Result<bool, Error> {
        if self.carrier.is_alone() {
            return Ok(true);
        }
        let caught_up = self.carrier.has_caught_up()?;
        let Some(channel) = channel.filter(|_| caught_up) else {
            let subscribed = self.engine.is_subscribed(None) || self.carrier.stranding(&self.engine, None).is_some();
            return Ok(caught_up && (!self.carrier.has_trees() || subscribed));
        };
        if let Some(cause) = self.tree_obstacle(Some(channel)) {
            return Err(Error::Unreachable(cause));
        }
        let due = *answers_due.get_or_insert(self.carrier.caught_up_at() + ANSWERS);
        Ok(due <= Instant::now() && !self.engine.is_waiting(channel)?)
    }
}
