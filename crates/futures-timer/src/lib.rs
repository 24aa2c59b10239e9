//! libp2p's timeouts, on tokio's timers.
//!
//! libp2p makes a timeout for each message that it queues and each stream that it opens. The crate of this name wakes a
//! thread of its own for each, and again when it is dropped, which costs a relay more than its ciphers. A program that
//! embeds hushcast's libraries gets that crate, and behaves the same.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

/// Far enough to be never, and near enough for any clock.
const LONGEST: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// Completes after a time. It can be made anywhere, and has to be polled within a tokio runtime.
#[derive(Debug)]
pub struct Delay {
    deadline: Instant,
    sleep: Option<Pin<Box<Sleep>>>,
}

impl Delay {
    /// The time runs from now.
    pub fn new(duration: Duration) -> Self {
        Self { deadline: Instant::now() + duration.min(LONGEST), sleep: None }
    }

    /// Starts over. A task that is waiting goes on waiting.
    pub fn reset(&mut self, duration: Duration) {
        self.deadline = Self::new(duration).deadline;
        if let Some(sleep) = &mut self.sleep {
            sleep.as_mut().reset(self.deadline);
        }
    }
}

impl Future for Delay {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let deadline = self.deadline;
        // tokio would round a delay of nothing up to its next millisecond.
        if self.sleep.is_none() && deadline <= Instant::now() {
            return Poll::Ready(());
        }
        self.sleep.get_or_insert_with(|| Box::pin(sleep_until(deadline))).as_mut().poll(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn time_runs_from_the_making_or_the_last_reset() {
        let (start, mut delay) = (Instant::now(), Delay::new(3 * SECOND));
        sleep(SECOND).await;
        (&mut delay).await;
        assert_eq!(start.elapsed().as_secs(), 3);

        delay.reset(Duration::MAX);
        assert!(timeout(SECOND, &mut delay).await.is_err());
        delay.reset(2 * SECOND);
        delay.await;
        assert_eq!(start.elapsed().as_secs(), 6);
    }
}
