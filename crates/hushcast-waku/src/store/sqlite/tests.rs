use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use super::*;
use crate::{MessageHash, WakuMessage};

/// Timestamps tie in threes. Topics rotate with periods of 2 and 5.
fn record(number: i64, size: usize) -> Record {
    let mut payload = number.to_be_bytes().to_vec();
    payload.resize(size, 0);
    let message = WakuMessage {
        payload: payload.into(),
        content_topic: format!("/test/1/{}/bytes", number % 5),
        timestamp: Some(number / 3),
        version: (number % 2 == 0).then_some(2),
        meta: (number % 4 == 0).then(|| "meta".into()),
        ..Default::default()
    };
    let pubsub_topic: Arc<str> = format!("pubsub{}", number % 2).into();
    let received = Arc::new(Received { shard: 0, hash: message.hash(&pubsub_topic), message });
    Record { pubsub_topic, received }
}

fn filled(path: Option<&Path>, count: i64, size: usize) -> (Sqlite, Vec<Record>) {
    let mut archive = Sqlite::open(path).unwrap();
    let mut records: Vec<_> = (0..count).map(|number| record(number, size)).collect();
    archive.insert(&records).unwrap();
    records.sort_by_key(|record| (record.received.message.timestamp, record.received.hash));
    (archive, records)
}

fn hashes<'a>(records: impl IntoIterator<Item = &'a Record>) -> Vec<MessageHash> {
    records.into_iter().map(|record| record.received.hash).collect()
}

fn topics(numbers: &[u32]) -> Vec<String> {
    numbers.iter().map(|number| format!("/test/1/{number}/bytes")).collect()
}

/// Follows the cursors to the end, and returns all hashes in ascending order.
fn all_pages(archive: &mut Sqlite, mut selection: Selection) -> Vec<MessageHash> {
    let mut found = Vec::new();
    loop {
        let page = archive.query(&selection).unwrap();
        assert!(page.entries.len() <= selection.limit);
        assert!(selection.cursor.is_none() || !page.entries.is_empty(), "a cursor led nowhere");
        let at = if selection.forward { found.len() } else { 0 };
        found.splice(at..at, page.entries.iter().map(|entry| entry.hash));
        selection.cursor = page.cursor;
        if selection.cursor.is_none() {
            return found;
        }
    }
}

fn everything(archive: &mut Sqlite) -> Vec<MessageHash> {
    all_pages(archive, Selection { limit: 100, ..Default::default() })
}

#[test]
fn every_combination_of_criteria_pages_as_a_plain_filter_would() {
    let (mut archive, records) = filled(None, 120, 8);
    for criteria in 0..128 {
        let set = |bit: u32| criteria & (1 << bit) != 0;
        let selection = Selection {
            pubsub_topic: set(0).then(|| "pubsub1".to_owned()),
            content_topics: if set(1) { topics(&[1, 3, 3, 9]) } else { Vec::new() },
            start: set(2).then_some(5),
            end: set(3).then_some(30),
            hashes: if set(4) { hashes(records.iter().step_by(2).chain(&records[..9])) } else { Vec::new() },
            forward: set(5),
            limit: if set(6) { 1 } else { 6 },
            ..Default::default()
        };
        let expected = records.iter().filter(|Record { pubsub_topic, received }| {
            (!set(0) || &**pubsub_topic == "pubsub1")
                && (!set(1) || selection.content_topics.contains(&received.message.content_topic))
                && (!set(2) || received.message.timestamp >= Some(5))
                && (!set(3) || received.message.timestamp <= Some(30))
                && (!set(4) || selection.hashes.contains(&received.hash))
        });
        assert_eq!(all_pages(&mut archive, selection.clone()), hashes(expected), "{criteria:07b}");
    }
}

#[test]
fn messages_come_back_whole_and_only_once() {
    let (mut archive, records) = filled(None, 8, 20);
    archive.insert(&records).unwrap();
    let page = archive.query(&Selection { limit: 100, include_data: true, ..Default::default() }).unwrap();
    assert_eq!(page.entries.len(), records.len());
    for (entry, record) in page.entries.iter().zip(&records) {
        assert_eq!(entry.message.as_ref(), Some(&record.received.message));
        assert_eq!(entry.pubsub_topic.as_deref(), Some(&*record.pubsub_topic));
    }
}

#[test]
fn work_for_a_query_does_not_grow_with_the_archive() {
    let steps_of_queries = |count| {
        let (mut archive, records) = filled(None, count, 8);
        let middle = records[records.len() / 2].received.hash;
        let steps = Arc::new(AtomicU64::new(0));
        let counter = steps.clone();
        let count_step = move || counter.fetch_add(1, Ordering::Relaxed) == u64::MAX;
        archive.db.progress_handler(1, Some(count_step)).unwrap();
        let page = Selection { limit: 100, include_data: true, ..Default::default() };
        let mut selections = Vec::new();
        for (cursor, forward) in [(None, true), (Some(middle), true), (Some(middle), false)] {
            let page = Selection { cursor, forward, ..page.clone() };
            let pubsub_topic = Some("pubsub0".to_owned());
            selections.extend([
                Selection { content_topics: topics(&[1, 2, 3]), pubsub_topic, ..page.clone() },
                Selection { content_topics: topics(&[9]), ..page.clone() },
                Selection { pubsub_topic: Some("pubsub1".to_owned()), ..page.clone() },
                Selection { pubsub_topic: Some("silent".to_owned()), ..page.clone() },
                Selection { hashes: vec![middle], ..page.clone() },
                page,
            ]);
        }
        let measure = |selection| {
            archive.query(selection).unwrap();
            steps.swap(0, Ordering::Relaxed)
        };
        selections.iter().map(measure).collect::<Vec<_>>()
    };
    for (small, large) in steps_of_queries(3000).into_iter().zip(steps_of_queries(24_000)) {
        assert!(large <= small + small / 4, "{small} steps grew to {large}");
    }
}

#[test]
fn retention_removes_the_oldest_in_bounded_steps() {
    let (mut archive, records) = filled(None, 3000, 8);
    let mut steps = 0;
    while archive.trim(Retention::Capacity(900), 0).unwrap() {
        steps += 1;
    }
    assert_eq!((steps, everything(&mut archive)), (3, hashes(&records[2100..])));

    while archive.trim(Retention::Time(Duration::from_nanos(10)), 999).unwrap() {}
    assert_eq!(everything(&mut archive), hashes(&records[2970..]));
    assert!(!archive.trim(Retention::Time(Duration::MAX), 999).unwrap());
}

#[test]
fn file_is_compact_and_shrinks_to_a_size_limit() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("store.db");
    let (archive, records) = filled(Some(&path), 6000, 1024);
    drop(archive);
    let size = || fs::metadata(&path).unwrap().len();
    assert!(size() < 6000 * 1550, "{} bytes a message", size() / 6000);

    let mut archive = Sqlite::open(Some(&path)).unwrap();
    while archive.trim(Retention::Size(2 << 20), 0).unwrap() {}
    let kept = everything(&mut archive);
    assert!(kept.len() > 1000 && hashes(&records).ends_with(&kept), "{} kept", kept.len());
    drop(archive);
    assert!(size() <= 3 << 20, "{} bytes", size());
}

#[test]
fn newer_foreign_and_damaged_files_are_refused_untouched() {
    let directory = tempfile::tempdir().unwrap();
    let [newer, foreign, damaged] = ["newer", "foreign", "damaged"].map(|name| directory.path().join(name));
    Sqlite::open(Some(&newer)).unwrap().db.pragma_update(None, "user_version", 2).unwrap();
    Connection::open(&foreign).unwrap().execute_batch("CREATE TABLE other (x)").unwrap();
    fs::write(&damaged, [7; 5000]).unwrap();

    for (path, cause) in [(newer, "has format 2"), (foreign, "another kind"), (damaged, "not a database")] {
        let before = fs::read(&path).unwrap();
        let error = Sqlite::open(Some(&path)).err().unwrap().to_string();
        assert!(error.contains(cause) && error.contains(path.to_str().unwrap()), "{error}");
        assert!(fs::read(&path).unwrap() == before);
    }
}

#[cfg(unix)]
#[test]
fn files_are_private() {
    use std::os::unix::fs::PermissionsExt;

    let directory = tempfile::tempdir().unwrap();
    let _open = filled(Some(&directory.path().join("store.db")), 1, 8);
    let mode = |file: std::io::Result<fs::DirEntry>| file.unwrap().metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(fs::read_dir(&directory).unwrap().map(mode).collect::<Vec<_>>(), [0o600; 3]);
}
