//! Polling under a quota, and what the caller knows of it.

use super::{Actions, Engine};
use crate::rows::Key;
use crate::{Context, History, Quota, QuotaStatus, Reach, StorageError, Timestamp};

/// More than the window takes, in case a grant goes unused.
const MOST_ROUNDS: usize = 16;

impl Engine {
    /// Reports what the network lets this home send. A new engine takes there to be no limit.
    pub fn handle_quota(&mut self, quota: Option<Quota>) {
        self.carrier.budget.quota = quota;
    }

    /// Passes over the present epoch and all before it, since a copy of this home or of its credential may
    /// have used their ids.
    pub fn skip_epoch(&mut self) {
        self.carrier.budget.doubt();
    }

    /// A message id for something other than an envelope, to be used once the transaction has committed.
    /// If `paced`, it is refused whenever an ordinary message would have to wait.
    pub fn lend_message_id(&mut self, now: Timestamp, timestamp: Timestamp, paced: bool) -> Option<u16> {
        self.carrier.budget.lend(now, timestamp, paced)
    }

    /// What is left of the quota, if there is one.
    pub fn quota(&self, now: Timestamp) -> Option<QuotaStatus> {
        self.carrier.budget.status(now)
    }

    /// Does what is due and writes back what has changed. Call it last in every transaction.
    pub fn poll(&mut self, cx: &mut Context) -> Result<Actions, StorageError> {
        // By then the clock has been checked against the peers'.
        if self.carrier.network.reach > Reach::Nowhere && self.carrier.network.history > History::Unread {
            self.carrier.budget.settle_doubt(cx.now.wall);
        }
        self.carrier.budget.open_round(None);
        let mut actions = self.poll_round(cx)?;
        for _ in 0..MOST_ROUNDS {
            let best = self.carrier.budget.best_claim(cx.now.wall).filter(|_| self.carrier.has_room_to_prove());
            let Some(claim) = best else { break };
            self.carrier.budget.open_round(Some(claim));
            let Actions { publish, refetch, meshes, streams, posts, wake } = self.poll_round(cx)?;
            actions.publish.extend(publish);
            actions.posts.extend(posts);
            actions.streams = streams;
            actions.refetch = actions.refetch.into_iter().chain(refetch).min();
            (actions.meshes, actions.wake) = (meshes.or(actions.meshes), wake);
        }
        let release = self.carrier.budget.wait(cx.now.wall).map(|wait| cx.now.steady + wait);
        actions.wake = actions.wake.into_iter().chain(release).min();
        self.carrier.budget.ledger.save(cx.storage, Key::Ledger)?;
        Ok(actions)
    }
}
