//! The bytes queued for one connection, and the back-pressure that follows from them.
//!
//! A connection is *congested* from when its backlog passes its budget until it is down to a
//! quarter of that. Whoever feeds it waits meanwhile, but only for [`PATIENCE`]: a peer that
//! cannot keep up must not set the pace of the others. It is then left to fall behind, and
//! disconnected once it is hopeless, which tells it to catch up by other means.

use std::{
    collections::HashMap,
    pin::{Pin, pin},
    sync::{Arc, Mutex},
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, select_all},
};
use tokio::{
    sync::{Mutex as AsyncMutex, Notify},
    time::{Instant, Sleep, sleep_until, timeout, timeout_at},
};

use crate::lock;

const PATIENCE: Duration = Duration::from_secs(2);
/// A stream that takes no byte for this long is dead.
const STALL_LIMIT: Duration = Duration::from_secs(15);
/// A backlog of this many budgets is hopeless.
const HOPELESS: u64 = 8;
/// A peer takes its time by the message, so a budget's worth of tiny ones would keep what follows waiting for seconds.
const CONGESTING_MESSAGES: u64 = 2048;

#[derive(Default)]
pub(crate) struct Flow {
    state: Mutex<State>,
    progress: Notify,
    pause: Mutex<Option<BoxFuture<'static, ()>>>,
    /// Runs while the peer is ahead of its rate.
    hold: Mutex<Option<Pin<Box<Sleep>>>>,
}

#[derive(Default)]
struct State {
    /// Running totals. The backlog is their difference.
    queued: u64,
    sent: u64,
    congestion: Option<Congestion>,
    stalled_since: Option<Instant>,
    ended: bool,
}

struct Congestion {
    since: Instant,
    ends_at_backlog: u64,
}

#[derive(Debug, PartialEq)]
pub(super) enum Load {
    Light,
    Congested,
    Hopeless,
}

impl Flow {
    /// Counts a message that the router is given for this connection.
    pub(super) fn queue(&self, bytes: u64, budget: u64) -> Load {
        let mut state = lock(&self.state);
        state.queued += bytes;
        let backlog = state.queued - state.sent;
        if backlog > budget * HOPELESS {
            return Load::Hopeless;
        }
        let budget = budget.min(bytes.max(1) * CONGESTING_MESSAGES);
        if backlog > budget && state.congestion.is_none() {
            state.congestion = Some(Congestion { since: Instant::now(), ends_at_backlog: budget / 4 });
        }
        if state.congestion.is_some() { Load::Congested } else { Load::Light }
    }

    /// Counts messages that the peer asked for, unless they would take it halfway to hopeless.
    pub(super) fn queue_if_room(&self, bytes: u64, budget: u64) -> bool {
        let mut state = lock(&self.state);
        let fits = state.queued - state.sent + bytes <= budget * HOPELESS / 2;
        if fits {
            state.queued += bytes;
        }
        fits
    }

    pub(super) fn queued(&self) -> u64 {
        lock(&self.state).queued
    }

    pub(crate) fn has_carried_messages(&self) -> bool {
        self.queued() > 0
    }

    /// Records what one poll of the connection wrote, and whether the stream then took no more.
    ///
    /// The count of queued bytes is an estimate, since the router skips messages that the peer
    /// says it has. `emptied_at` corrects it: the total at a moment when the queue ran empty.
    pub(super) fn advance(&self, written: u64, blocked: bool, emptied_at: Option<u64>) {
        let mut state = lock(&self.state);
        if written > 0 || !blocked {
            state.stalled_since = None;
        }
        if blocked {
            state.stalled_since.get_or_insert_with(Instant::now);
        }
        let sent = (state.sent + written).max(emptied_at.unwrap_or(0)).min(state.queued);
        if sent > state.sent {
            state.sent = sent;
            let backlog = state.queued - sent;
            state.congestion.take_if(|congestion| backlog <= congestion.ends_at_backlog);
            drop(state);
            self.progress.notify_waiters();
        }
    }

    pub(super) fn is_stalled(&self) -> bool {
        lock(&self.state).stalled_since.is_some_and(|since| since.elapsed() > STALL_LIMIT)
    }

    /// Releases everyone who waits on this connection.
    pub(super) fn end(&self) {
        lock(&self.state).ended = true;
        self.progress.notify_waiters();
        // Two flows that wait for each other would otherwise never be freed.
        lock(&self.pause).take();
    }

    pub(crate) async fn flush(&self) {
        let target = self.queued();
        let _ = timeout(PATIENCE, self.wait_for(|state| state.sent >= target)).await;
    }

    pub(crate) fn pause(&self, relief: impl Future<Output = ()> + Send + 'static) {
        // A pause in force holds the reader's waker, and must not be replaced.
        lock(&self.pause).get_or_insert_with(|| timeout(PATIENCE, relief).map(drop).boxed());
    }

    /// Reads no gossip from this connection before `end`.
    pub(super) fn hold_until(&self, end: Instant) {
        // Resetting a timer, unlike replacing it, keeps the reader's waker.
        lock(&self.hold).get_or_insert_with(|| Box::pin(sleep_until(end))).as_mut().reset(end);
    }

    /// Ready when gossip may be read from this connection.
    pub(super) fn poll_unpaused(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut hold = lock(&self.hold);
        if let Some(timer) = hold.as_mut() {
            ready!(timer.poll_unpin(cx));
            *hold = None;
        }
        let mut pause = lock(&self.pause);
        if let Some(relief) = pause.as_mut() {
            ready!(relief.poll_unpin(cx));
            *pause = None;
        }
        Poll::Ready(())
    }

    async fn relieved(&self) {
        self.wait_for(|state| state.congestion.is_none()).await;
    }

    fn end_of_patience(&self) -> Option<Instant> {
        let since = lock(&self.state).congestion.as_ref()?.since;
        Some(since + PATIENCE).filter(|&end| end > Instant::now())
    }

    async fn wait_for(&self, condition: impl Fn(&State) -> bool) {
        loop {
            let progress = pin!(self.progress.notified());
            let done = {
                let state = lock(&self.state);
                state.ended || condition(&state)
            };
            if done {
                return;
            }
            progress.await;
        }
    }
}

/// What the last publication on each topic met. The locks are fair, which keeps publishers in order.
#[derive(Default)]
pub(crate) struct Pressures(Mutex<HashMap<String, Arc<AsyncMutex<Pressure>>>>);

impl Pressures {
    pub(crate) fn of(&self, topic: &str) -> Arc<AsyncMutex<Pressure>> {
        let mut topics = lock(&self.0);
        if let Some(pressure) = topics.get(topic) {
            return pressure.clone();
        }
        topics.retain(|_, it| Arc::strong_count(it) > 1 || it.try_lock().is_ok_and(|pressure| pressure.lasts()));
        topics.entry(topic.to_owned()).or_default().clone()
    }
}

/// The congestion that one message met.
#[derive(Default)]
pub(crate) struct Pressure {
    pub(super) congested: Vec<Arc<Flow>>,
    pub(super) recipients: usize,
    /// Set while the node as a whole is ahead of its rate of messages.
    pub(super) not_before: Option<Instant>,
}

impl Pressure {
    fn lasts(&self) -> bool {
        let is_congested = |state: &State| !state.ended && state.congestion.is_some();
        self.not_before.is_some_and(|start| start > Instant::now())
            || self.congested.iter().any(|flow| is_congested(&lock(&flow.state)))
    }

    /// Waits for the congested recipients, as long as patience with each lasts.
    pub(super) async fn ease(&self) {
        for flow in &self.congested {
            if let Some(deadline) = flow.end_of_patience() {
                let _ = timeout_at(deadline, flow.relieved()).await;
            }
        }
    }

    /// Between two of this node's own messages, also waits for as long as nobody keeps up, since
    /// then this node is the one that is too fast.
    pub(crate) async fn ease_for_publisher(&self, is_own: bool) {
        if let Some(start) = self.not_before {
            sleep_until(start).await;
        }
        self.ease().await;
        if is_own && self.recipients > 0 && self.congested.len() == self.recipients {
            let first = select_all(self.congested.iter().map(|flow| flow.relieved().boxed()));
            let _ = timeout(STALL_LIMIT, first).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn congestion_lasts_from_the_budget_down_to_a_quarter() {
        let flow = Flow::default();
        assert_eq!(flow.queue(100, 100), Load::Light);
        assert_eq!(flow.queue(1, 100), Load::Congested);
        flow.advance(70, true, None);
        assert_eq!(flow.queue(0, 100), Load::Congested);
        flow.advance(6, true, None);
        assert_eq!(flow.queue(0, 100), Load::Light);
        assert_eq!(flow.queue(800, 100), Load::Hopeless);
    }

    #[test]
    fn tiny_messages_congest_by_their_number() {
        let flow = Flow::default();
        assert!((0..CONGESTING_MESSAGES).all(|_| flow.queue(64, 2 << 20) == Load::Light));
        assert!((0..20 * CONGESTING_MESSAGES).all(|_| flow.queue(64, 2 << 20) == Load::Congested));
    }

    #[tokio::test]
    async fn second_pause_does_not_lose_the_reader() {
        let flow = Flow::default();
        let (relieve, relief) = tokio::sync::oneshot::channel::<()>();
        flow.pause(relief.map(drop));
        let mut reader = pin!(std::future::poll_fn(|cx| flow.poll_unpaused(cx)));
        assert!(reader.as_mut().now_or_never().is_none());
        flow.pause(std::future::pending());
        relieve.send(()).unwrap();
        assert!(reader.now_or_never().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn stalled_subscriber_holds_up_only_own_messages_on_its_topic() {
        for (is_own, wait) in [(true, PATIENCE + STALL_LIMIT), (false, PATIENCE)] {
            let (pressures, flow) = (Pressures::default(), Arc::new(Flow::default()));
            flow.queue(101, 100);
            *pressures.of("slow").lock().await = Pressure { congested: vec![flow], recipients: 1, not_before: None };
            for (topic, wait) in [("other", Duration::ZERO), ("slow", wait)] {
                let start = Instant::now();
                pressures.of(topic).lock().await.ease_for_publisher(is_own).await;
                assert_eq!(start.elapsed().as_secs(), wait.as_secs());
            }
        }
    }

    #[test]
    fn messages_that_the_router_skipped_leave_no_backlog() {
        let flow = Flow::default();
        assert_eq!(flow.queue(500, 100), Load::Congested);
        flow.advance(0, false, Some(flow.queued()));
        assert_eq!(flow.queue(100, 100), Load::Light);
    }
}
