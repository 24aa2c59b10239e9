use std::sync::mpsc;

use super::*;
use crate::{MessageHash, Received};

/// Each write waits to be told how it ends. Once nobody is left to tell, writes succeed.
/// There is always more to trim.
struct Scripted(mpsc::Receiver<ArchiveError>);

impl Archive for Scripted {
    fn insert(&mut self, _: &[Record]) -> Result<(), ArchiveError> {
        self.0.recv().map_or(Ok(()), Err)
    }

    fn query(&mut self, _: &Selection) -> Result<StorePage, StoreError> {
        Ok(StorePage::default())
    }

    fn list(&mut self, _: Id, _: i64) -> Result<Vec<Listed>, ArchiveError> {
        Ok(Vec::new())
    }

    fn trim(&mut self, _: Retention, _: i64) -> Result<bool, ArchiveError> {
        Ok(true)
    }
}

async fn scripted() -> (mpsc::SyncSender<ArchiveError>, Archiver) {
    let (script, outcomes) = mpsc::sync_channel(1);
    (script, Archiver::spawn(|| Ok(Box::new(Scripted(outcomes))), Vec::new()).await.unwrap())
}

fn record() -> Record {
    let received = Received { shard: Some(0), hash: MessageHash([0; 32]), message: Default::default() };
    Record { pubsub_topic: "".into(), received: Arc::new(received) }
}

#[tokio::test]
async fn stuck_database_slows_its_sources_only_for_a_while_and_bounds_its_queue() {
    let (script, archiver) = scripted().await;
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
    let (script, archiver) = scripted().await;
    script.send(ArchiveError::Database("disk full".into())).unwrap();
    archiver.ingest(record(), 1);
    let error = archiver.flush().await.unwrap_err();
    assert_eq!(error.to_string(), "the message store failed: disk full");

    drop(script);
    assert!(!archiver.ingest(record(), 1));
    archiver.flush().await.unwrap();
    assert!(archiver.ingest(record(), 1));
}

#[tokio::test]
async fn messages_wait_for_a_database_that_is_away_while_queries_go_on() {
    let (script, archiver) = scripted().await;
    archiver.ingest(record(), 1);
    let outage =
        std::thread::spawn(move || (0..3).try_for_each(|_| script.send(ArchiveError::Unavailable("away".into()))));
    assert!(archiver.flush().await.is_err());
    assert!(archiver.query(Selection::default()).await.is_ok());
    assert_eq!(lock(&archiver.owner.0.inbox).unwritten_bytes, 1);

    while archiver.flush().await.is_err() {}
    outage.join().unwrap().unwrap();
    assert_eq!(lock(&archiver.owner.0.inbox).unwritten_bytes, 0);
}

#[tokio::test]
async fn retention_that_never_finishes_holds_up_neither_writes_nor_queries() {
    let open = || -> Opened { Ok(Box::new(Scripted(mpsc::sync_channel(0).1))) };
    let archiver = Archiver::spawn(open, vec![Retention::Capacity(1)]).await.unwrap();
    for _ in 0..100 {
        assert!(archiver.ingest(record(), 1 << 20));
        assert_eq!(archiver.query(Selection::default()).await.unwrap(), StorePage::default());
    }
}
