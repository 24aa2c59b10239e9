//! Messages whose verdicts take time.
//!
//! Each connection's are settled in the order in which they came. A connection with many waiting is
//! not read until few are, so a slow check holds back its source and nobody else.

use std::{
    collections::{HashMap, VecDeque},
    task::{Context, Poll},
};

use futures::{FutureExt, future::BoxFuture};
use libp2p::swarm::ConnectionId;
use tokio::sync::watch;

use super::{Flow, Incoming, Verdict};

const MANY: usize = 32;
const FEW: usize = 16;

/// A validator's answer.
pub enum Judgement {
    /// The verdict.
    Now(Verdict),
    /// It is polled on the swarm's task once the connection's earlier ones are done, so the work itself
    /// belongs elsewhere, and so does a limit on all connections together. The router forgets a message
    /// after a few heartbeats.
    Later(BoxFuture<'static, Verdict>),
}

impl From<Verdict> for Judgement {
    fn from(verdict: Verdict) -> Self {
        Self::Now(verdict)
    }
}

#[derive(Default)]
struct Queue {
    messages: VecDeque<(Incoming, BoxFuture<'static, Verdict>)>,
    short: watch::Sender<()>,
}

#[derive(Default)]
pub(crate) struct Deferred(HashMap<ConnectionId, Queue>);

impl Deferred {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn push(&mut self, message: Incoming, verdict: BoxFuture<'static, Verdict>, source: Option<&Flow>) {
        let queue = self.0.entry(message.connection).or_default();
        queue.messages.push_back((message, verdict));
        if let Some(source) = source.filter(|_| queue.messages.len() >= MANY) {
            let mut short = queue.short.subscribe();
            source.pause(async move { _ = short.changed().await });
        }
    }

    pub(crate) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<(Incoming, Verdict)> {
        let settled = self.0.values_mut().find_map(|queue| {
            let Poll::Ready(verdict) = queue.messages.front_mut()?.1.poll_unpin(cx) else { return None };
            if queue.messages.len() == FEW {
                queue.short.send_replace(());
            }
            Some((queue.messages.pop_front()?.0, verdict))
        });
        self.0.retain(|_, queue| !queue.messages.is_empty());
        settled.map_or(Poll::Pending, Poll::Ready)
    }
}
