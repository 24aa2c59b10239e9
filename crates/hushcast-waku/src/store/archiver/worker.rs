//! The archive's thread. It alternates between one batch of writes and one step of retention, and
//! answers what was asked in between, so that none of the three holds up the others.

use std::{
    collections::VecDeque,
    mem,
    sync::{Arc, PoisonError},
    time::{Duration, Instant},
};

use tokio::sync::watch;

use super::{CONGESTED_BYTES, Inbox, Request, Shared};
use crate::{
    ArchiveError, Retention, StoreError, lock,
    message::now,
    store::archive::{Archive, BATCH_BYTES, BATCH_MESSAGES, Record, Selection},
};

/// How long a message waits for others to share its commit, unless a query comes first.
const LINGER: Duration = Duration::from_millis(200);
const IDLE_TRIM_INTERVAL: Duration = Duration::from_secs(1);
/// Between attempts to write to a database that is away.
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Worker {
    pub archive: Box<dyn Archive>,
    retention: Vec<Retention>,
    shared: Arc<Shared>,
    /// The records to write next, and their cost. They stay while the database is away.
    batch: (Vec<Record>, usize),
    backlog: VecDeque<(Record, usize)>,
    /// A limit on count or size has removed messages.
    is_full: bool,
    is_trim_failing: bool,
    /// After the archive, so that it is dropped after it.
    progress: watch::Sender<()>,
}

impl Worker {
    pub(super) fn new(
        archive: Box<dyn Archive>,
        retention: Vec<Retention>,
        shared: Arc<Shared>,
        progress: watch::Sender<()>,
    ) -> Self {
        let (batch, backlog) = Default::default();
        Self { archive, retention, shared, batch, backlog, is_full: false, is_trim_failing: false, progress }
    }

    pub(super) fn run(mut self) {
        let mut next_trim = Instant::now();
        loop {
            let (requests, closed) = self.next_work(next_trim);
            while self.write_batch() {
                next_trim = self.trim();
            }
            requests.into_iter().for_each(|request| request(&mut self));
            if closed {
                break;
            }
            if self.batch.0.is_empty() && next_trim <= Instant::now() {
                next_trim = self.trim();
            }
        }
        if !self.batch.0.is_empty() {
            let messages = self.batch.0.len() + self.backlog.len();
            tracing::error!(messages, "shutting down while the database is away; these messages were not stored");
        }
    }

    fn next_work(&mut self, deadline: Instant) -> (Vec<Request>, bool) {
        let Shared { inbox, wake } = &*self.shared;
        let wait = |inbox, time, done: fn(&Inbox) -> bool| {
            let woken = wake.wait_timeout_while(inbox, time, |inbox| !done(inbox));
            woken.unwrap_or_else(PoisonError::into_inner).0
        };
        let mut inbox = lock(inbox);
        if self.batch.0.is_empty() {
            let idle = deadline.saturating_duration_since(Instant::now());
            inbox = wait(inbox, idle, |inbox| inbox.is_urgent() || !inbox.records.is_empty());
            if !inbox.records.is_empty() {
                inbox = wait(inbox, LINGER.min(idle), Inbox::is_urgent);
            }
        } else {
            inbox = wait(inbox, RETRY_INTERVAL, |inbox| inbox.closed || !inbox.requests.is_empty());
        }
        self.backlog.extend(mem::take(&mut inbox.records));
        (mem::take(&mut inbox.requests), inbox.closed)
    }

    /// Says whether a batch was dealt with: written, or refused for good.
    fn write_batch(&mut self) -> bool {
        let (batch, bytes) = &mut self.batch;
        while batch.len() < BATCH_MESSAGES
            && *bytes < BATCH_BYTES
            && let Some((record, cost)) = self.backlog.pop_front()
        {
            batch.push(record);
            *bytes += cost;
        }
        if batch.is_empty() {
            return false;
        }
        let (is_done, failure) = match self.archive.insert(batch) {
            Ok(()) => (true, None),
            Err(ArchiveError::Unavailable(cause)) => (false, Some(cause)),
            Err(ArchiveError::Database(cause)) => (true, Some(cause.to_string())),
            Err(other) => (true, Some(other.to_string())),
        };

        let mut inbox = lock(&self.shared.inbox);
        let mut dropped = 0;
        if is_done {
            inbox.unwritten_bytes -= mem::take(&mut self.batch).1;
            inbox.congested_since = (inbox.unwritten_bytes > CONGESTED_BYTES).then(Instant::now);
            dropped = mem::take(&mut inbox.dropped);
            self.progress.send_replace(());
        }
        let was_failing = mem::replace(&mut inbox.failure, failure.clone()).is_some();
        drop(inbox);

        if dropped > 0 {
            tracing::warn!(dropped, "the store fell behind and did not keep some messages");
        }
        match (was_failing, failure) {
            (false, Some(error)) => tracing::error!(error, "messages are not being stored"),
            (true, None) => tracing::info!("messages are being stored again"),
            _ => {}
        }
        is_done
    }

    /// Takes one step towards each limit, and returns when the next is due.
    fn trim(&mut self) -> Instant {
        let mut busy = false;
        let was_failing = mem::take(&mut self.is_trim_failing);
        for &limit in &self.retention {
            match self.archive.trim(limit, now()) {
                Ok(trimmed) => {
                    busy |= trimmed;
                    self.is_full |= trimmed && !matches!(limit, Retention::Time(_));
                }
                Err(error) => {
                    self.is_trim_failing = true;
                    if !was_failing {
                        tracing::warn!(%error, %limit, "cannot remove old messages");
                    }
                }
            }
        }
        Instant::now() + if busy { Duration::ZERO } else { IDLE_TRIM_INTERVAL }
    }

    pub(super) fn horizon(&mut self) -> Result<i64, StoreError> {
        let ages = self.retention.iter().filter(|limit| matches!(limit, Retention::Time(_)));
        let mut removed = ages.map(|limit| limit.latest_expired(now())).max();
        if self.is_full {
            let first = Selection { forward: true, limit: 1, include_data: true, ..Default::default() };
            let oldest = self.archive.query(&first)?.entries.pop().and_then(|entry| entry.message?.timestamp);
            removed = removed.max(oldest);
        }
        Ok(removed.map_or(i64::MIN, |time| time.saturating_add(1)))
    }
}
