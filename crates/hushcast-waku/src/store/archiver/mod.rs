//! The thread that owns an archive: it batches writes, and answers queries after them.

#[cfg(test)]
mod tests;
mod worker;

use std::{
    sync::{Arc, Condvar, Mutex},
    thread,
    time::{Duration, Instant},
};

use tokio::{
    sync::{oneshot, watch},
    time::timeout_at,
};

use self::worker::Worker;
use super::{
    ArchiveError, Record, Retention, StoreConfig, StoreError, StorePage,
    archive::{Archive, BATCH_BYTES, BATCH_MESSAGES, Id, Listed, Selection},
    sqlite::Sqlite,
};
use crate::lock;

/// With this much unwritten, the sources of messages are slowed down.
const CONGESTED_BYTES: usize = 8 << 20;
/// A database that makes no progress for this long no longer slows the relay.
const PATIENCE: Duration = Duration::from_secs(2);
/// With this much unwritten, messages are dropped.
const MAX_QUEUED_BYTES: usize = 64 << 20;

type Request = Box<dyn FnOnce(&mut Worker) + Send>;
type Opened = Result<Box<dyn Archive>, ArchiveError>;

#[derive(Default)]
struct Inbox {
    records: Vec<(Record, usize)>,
    /// Each has a caller waiting, and the callers on behalf of peers are limited.
    requests: Vec<Request>,
    /// Of the records here and those being written.
    unwritten_bytes: usize,
    congested_since: Option<Instant>,
    dropped: u64,
    /// Why the last write failed, if it did.
    failure: Option<String>,
    closed: bool,
}

impl Inbox {
    fn is_urgent(&self) -> bool {
        self.closed
            || !self.requests.is_empty()
            || self.records.len() >= BATCH_MESSAGES
            || self.unwritten_bytes >= BATCH_BYTES
    }
}

#[derive(Default)]
struct Shared {
    inbox: Mutex<Inbox>,
    wake: Condvar,
}

impl Shared {
    fn close(&self) {
        lock(&self.inbox).closed = true;
        self.wake.notify_one();
    }
}

/// Closes the archive when the last handle goes.
struct Owner(Arc<Shared>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// A handle to the thread. No call blocks.
#[derive(Clone)]
pub(crate) struct Archiver {
    owner: Arc<Owner>,
    /// Changes with every batch written, and closes after the database has.
    progress: watch::Receiver<()>,
}

impl Archiver {
    pub(crate) async fn open(config: StoreConfig) -> Result<Self, ArchiveError> {
        let StoreConfig { path, url, retention, .. } = config;
        let open = move || -> Opened {
            match url {
                None => Ok(Box::new(Sqlite::open(path.as_deref())?)),
                #[cfg(feature = "postgres")]
                Some(url) => Ok(Box::new(super::postgres::Postgres::open(&url)?)),
                #[cfg(not(feature = "postgres"))]
                Some(_) => Err(ArchiveError::Open {
                    name: "in PostgreSQL".to_owned(),
                    cause: "it needs a build with the `postgres` cargo feature".into(),
                }),
            }
        };
        Self::spawn(open, retention).await
    }

    /// The archive is opened, used and dropped on one thread, where it is free to block.
    async fn spawn(
        open: impl FnOnce() -> Opened + Send + 'static,
        retention: Vec<Retention>,
    ) -> Result<Self, ArchiveError> {
        let shared = Arc::new(Shared::default());
        let (progress, watcher) = watch::channel(());
        let archiver = Self { owner: Arc::new(Owner(shared.clone())), progress: watcher };
        let (failure, failed) = oneshot::channel();
        let run = move || match open() {
            Ok(archive) => {
                drop(failure);
                Worker::new(archive, retention, shared, progress).run();
            }
            Err(error) => drop(failure.send(error)),
        };
        let thread = thread::Builder::new().name("waku-archive".to_owned());
        thread.spawn(run).map_err(|error| ArchiveError::Database(error.into()))?;
        failed.await.map_or(Ok(archiver), Err)
    }

    /// Queues a message that takes `cost` bytes of memory. False if it is unlikely to be kept.
    pub(crate) fn ingest(&self, record: Record, cost: usize) -> bool {
        let shared = &self.owner.0;
        let mut inbox = lock(&shared.inbox);
        if inbox.closed || inbox.unwritten_bytes + cost > MAX_QUEUED_BYTES {
            inbox.dropped += 1;
            return false;
        }
        let was_urgent = inbox.is_urgent();
        inbox.records.push((record, cost));
        inbox.unwritten_bytes += cost;
        if inbox.unwritten_bytes > CONGESTED_BYTES {
            inbox.congested_since.get_or_insert_with(Instant::now);
        }
        if inbox.records.len() == 1 || inbox.is_urgent() != was_urgent {
            shared.wake.notify_one();
        }
        inbox.failure.is_none()
    }

    /// While the archive is behind, a future for the source of messages to wait on.
    pub(crate) fn backpressure(&self) -> Option<impl Future<Output = ()> + use<>> {
        let inbox = lock(&self.owner.0.inbox);
        let deadline = Some(inbox.congested_since? + PATIENCE).filter(|&end| end > Instant::now())?;
        let mut progress = self.progress.clone();
        progress.mark_unchanged();
        Some(async move {
            let _ = timeout_at(deadline.into(), progress.changed()).await;
        })
    }

    /// Answers once everything queued before has been written.
    pub(crate) async fn query(&self, selection: Selection) -> Result<StorePage, StoreError> {
        self.ask(move |worker| worker.archive.query(&selection)).await?
    }

    /// One step of [`Archive::list`].
    pub(super) async fn list(&self, after: Id, end: i64) -> Result<Vec<Listed>, ArchiveError> {
        self.ask(move |worker| worker.archive.list(after, end)).await?
    }

    /// The earliest timestamp that retention would not remove again at once.
    pub(super) async fn horizon(&self) -> Result<i64, StoreError> {
        self.ask(Worker::horizon).await?
    }

    /// Waits until everything queued before has been written.
    pub(crate) async fn flush(&self) -> Result<(), ArchiveError> {
        self.ask(|_| ()).await?;
        lock(&self.owner.0.inbox).failure.clone().map_or(Ok(()), |text| Err(ArchiveError::Database(text.into())))
    }

    /// Writes what is queued, and closes the database.
    pub(crate) async fn close(&self) {
        self.owner.0.close();
        let mut progress = self.progress.clone();
        while progress.changed().await.is_ok() {}
    }

    async fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Worker) -> T + Send + 'static,
    ) -> Result<T, ArchiveError> {
        let (reply, answer) = oneshot::channel();
        {
            let mut inbox = lock(&self.owner.0.inbox);
            if inbox.closed {
                return Err(ArchiveError::Closed);
            }
            inbox.requests.push(Box::new(|worker| {
                if !reply.is_closed() {
                    let _ = reply.send(work(worker));
                }
            }));
        }
        self.owner.0.wake.notify_one();
        answer.await.map_err(|_| ArchiveError::Closed)
    }
}
