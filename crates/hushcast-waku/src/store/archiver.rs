//! The thread that owns an archive: it batches writes, and answers queries after them.

use std::{
    mem,
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread,
    time::{Duration, Instant},
};

use tokio::{
    sync::{oneshot, watch},
    time::timeout_at,
};

use super::{
    ArchiveError, Record, Retention, StoreConfig, StoreError, StorePage,
    archive::{Archive, Selection},
    sqlite::Sqlite,
};
use crate::{lock, message::now};

pub(super) const BATCH_MESSAGES: usize = 512;
pub(super) const BATCH_BYTES: usize = 2 << 20;
/// How long a message waits for others to share its commit, unless a query comes first.
const LINGER: Duration = Duration::from_millis(25);
/// With this much unwritten, the sources of messages are slowed down.
const CONGESTED_BYTES: usize = 8 << 20;
/// A database that makes no progress for this long no longer slows the relay.
const PATIENCE: Duration = Duration::from_secs(2);
/// With this much unwritten, messages are dropped.
const MAX_QUEUED_BYTES: usize = 64 << 20;
const IDLE_TRIM_INTERVAL: Duration = Duration::from_secs(1);

enum Request {
    Query(Selection, oneshot::Sender<Result<StorePage, StoreError>>),
    Flush(oneshot::Sender<Result<(), ArchiveError>>),
}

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
        let opening = tokio::task::spawn_blocking(move || Sqlite::open(config.path.as_deref()));
        let archive = opening.await.map_err(|_| ArchiveError::Closed)??;
        Self::spawn(Box::new(archive), config.retention)
    }

    fn spawn(archive: Box<dyn Archive>, retention: Vec<Retention>) -> Result<Self, ArchiveError> {
        let shared = Arc::new(Shared::default());
        let (progress, watcher) = watch::channel(());
        let worker = Worker { archive, retention, shared: shared.clone(), progress };
        let thread = thread::Builder::new().name("waku-archive".to_owned());
        thread.spawn(|| worker.run()).map_err(|error| ArchiveError::Database(error.into()))?;
        Ok(Self { owner: Arc::new(Owner(shared)), progress: watcher })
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
        self.ask(|reply| Request::Query(selection, reply)).await?
    }

    /// Waits until everything queued before has been written.
    pub(crate) async fn flush(&self) -> Result<(), ArchiveError> {
        self.ask(Request::Flush).await?
    }

    /// Writes what is queued, and closes the database.
    pub(crate) async fn close(&self) {
        self.owner.0.close();
        let mut progress = self.progress.clone();
        while progress.changed().await.is_ok() {}
    }

    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Result<T, ArchiveError> {
        let (reply, answer) = oneshot::channel();
        {
            let mut inbox = lock(&self.owner.0.inbox);
            if inbox.closed {
                return Err(ArchiveError::Closed);
            }
            inbox.requests.push(request(reply));
        }
        self.owner.0.wake.notify_one();
        answer.await.map_err(|_| ArchiveError::Closed)
    }
}

struct Worker {
    archive: Box<dyn Archive>,
    retention: Vec<Retention>,
    shared: Arc<Shared>,
    /// After the archive, so that it is dropped after it.
    progress: watch::Sender<()>,
}

impl Worker {
    fn run(mut self) {
        let mut next_trim = Instant::now();
        loop {
            let (records, requests, closed) = self.next_work(next_trim);
            let mut records = records.into_iter().peekable();
            while records.peek().is_some() {
                self.write_batch(&mut records);
                next_trim = self.trim();
            }
            for request in requests {
                self.answer(request);
            }
            if closed {
                return;
            }
            if next_trim <= Instant::now() {
                next_trim = self.trim();
            }
        }
    }

    fn next_work(&self, deadline: Instant) -> (Vec<(Record, usize)>, Vec<Request>, bool) {
        let Shared { inbox, wake } = &*self.shared;
        let wait = |inbox, time, done: fn(&Inbox) -> bool| {
            let woken = wake.wait_timeout_while(inbox, time, |inbox| !done(inbox));
            woken.unwrap_or_else(PoisonError::into_inner).0
        };
        let idle = deadline.saturating_duration_since(Instant::now());
        let mut inbox = wait(lock(inbox), idle, |inbox| inbox.is_urgent() || !inbox.records.is_empty());
        if !inbox.records.is_empty() {
            inbox = wait(inbox, LINGER.min(idle), Inbox::is_urgent);
        }
        (mem::take(&mut inbox.records), mem::take(&mut inbox.requests), inbox.closed)
    }

    fn write_batch(&mut self, records: &mut impl Iterator<Item = (Record, usize)>) {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < BATCH_MESSAGES
            && bytes < BATCH_BYTES
            && let Some((record, cost)) = records.next()
        {
            batch.push(record);
            bytes += cost;
        }
        let failure = self.archive.insert(&batch).err().map(|error| match error {
            ArchiveError::Database(cause) => cause.to_string(),
            other => other.to_string(),
        });

        let mut inbox = lock(&self.shared.inbox);
        inbox.unwritten_bytes -= bytes;
        inbox.congested_since = (inbox.unwritten_bytes > CONGESTED_BYTES).then(Instant::now);
        let dropped = mem::take(&mut inbox.dropped);
        let was_failing = mem::replace(&mut inbox.failure, failure.clone()).is_some();
        drop(inbox);
        self.progress.send_replace(());

        if dropped > 0 {
            tracing::warn!(dropped, "the store fell behind and did not keep some messages");
        }
        if let Some(error) = failure.filter(|_| !was_failing) {
            tracing::error!(error, "messages are not being stored");
        }
    }

    fn answer(&mut self, request: Request) {
        match request {
            Request::Query(selection, reply) if !reply.is_closed() => {
                let _ = reply.send(self.archive.query(&selection));
            }
            Request::Query(..) => {}
            Request::Flush(reply) => {
                let failure = lock(&self.shared.inbox).failure.clone();
                let _ = reply.send(failure.map_or(Ok(()), |text| Err(ArchiveError::Database(text.into()))));
            }
        }
    }

    /// Takes one step towards each limit, and returns when the next is due.
    fn trim(&mut self) -> Instant {
        let mut busy = false;
        for &limit in &self.retention {
            match self.archive.trim(limit, now()) {
                Ok(trimmed) => busy |= trimmed,
                Err(error) => tracing::warn!(%error, %limit, "cannot remove old messages"),
            }
        }
        Instant::now() + if busy { Duration::ZERO } else { IDLE_TRIM_INTERVAL }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::{MessageHash, Received};

    /// Each write waits to be told how it ends. Once nobody is left to tell, writes succeed.
    struct Scripted(mpsc::Receiver<ArchiveError>);

    impl Archive for Scripted {
        fn insert(&mut self, _: &[Record]) -> Result<(), ArchiveError> {
            self.0.recv().map_or(Ok(()), Err)
        }

        fn query(&mut self, _: &Selection) -> Result<StorePage, StoreError> {
            Ok(StorePage::default())
        }

        fn trim(&mut self, _: Retention, _: i64) -> Result<bool, ArchiveError> {
            Ok(false)
        }
    }

    fn scripted() -> (mpsc::SyncSender<ArchiveError>, Archiver) {
        let (script, outcomes) = mpsc::sync_channel(1);
        (script, Archiver::spawn(Box::new(Scripted(outcomes)), Vec::new()).unwrap())
    }

    fn record() -> Record {
        let received = Received { shard: 0, hash: MessageHash([0; 32]), message: Default::default() };
        Record { pubsub_topic: "".into(), received: Arc::new(received) }
    }

    #[tokio::test]
    async fn stuck_database_slows_its_sources_only_for_a_while_and_bounds_its_queue() {
        let (script, archiver) = scripted();
        let taken = (0..100).filter(|_| archiver.ingest(record(), 1 << 20)).count();
        assert_eq!(taken << 20, MAX_QUEUED_BYTES);
        archiver.backpressure().unwrap().await;
        assert!(archiver.backpressure().is_none());

        drop(script);
        archiver.flush().await.unwrap();
        assert!(archiver.ingest(record(), 1 << 20));
    }

    #[tokio::test]
    async fn failed_write_is_reported_until_one_succeeds() {
        let (script, archiver) = scripted();
        script.send(ArchiveError::Database("disk full".into())).unwrap();
        archiver.ingest(record(), 1);
        let error = archiver.flush().await.unwrap_err();
        assert_eq!(error.to_string(), "the message store failed: disk full");

        drop(script);
        assert!(!archiver.ingest(record(), 1));
        archiver.flush().await.unwrap();
        assert!(archiver.ingest(record(), 1));
    }
}
