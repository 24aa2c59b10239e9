//! The tests that every archive must pass.

use std::{sync::Arc, time::Duration};

use super::{
    Record, Retention, StoreError,
    archive::{Archive, Id, LIST_STEP, Listed, PAGE_BYTES, Selection, topic_key},
};
use crate::{MessageHash, Received, WakuMessage};

/// Makes a test of each case. `$empty` gives a new archive, and whatever must outlive it.
macro_rules! archive_suite {
    (@one [$($attribute:meta)*] $empty:expr; $case:ident) => {
        #[test]
        $(#[$attribute])*
        fn $case() {
            let (mut archive, _surroundings) = $empty;
            $crate::store::suite::$case(&mut archive);
        }
    };
    (@all $attributes:tt $empty:expr; $($case:ident)*) => {
        $(archive_suite!(@one $attributes $empty; $case);)*
    };
    ($empty:expr $(, $attribute:meta)?) => {
        archive_suite!(@all [$($attribute)?] $empty;
            every_combination_of_criteria_pages_as_a_plain_filter_would
            messages_come_back_whole_and_only_once
            retention_removes_the_oldest_in_bounded_steps
            size_limit_keeps_about_that_much_of_the_newest
            page_of_large_messages_ends_at_the_byte_limit
            awkward_messages_are_kept_and_an_unknown_cursor_is_refused
            listing_goes_by_steps_through_a_span
        );
    };
}
pub(super) use archive_suite;

/// Timestamps tie in threes. Topics rotate with periods of 2 and 5.
pub(super) fn record(number: i64, size: usize) -> Record {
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
    let received = Arc::new(Received { shard: Some(0), hash: message.hash(&pubsub_topic), message });
    Record { pubsub_topic, received }
}

pub(super) fn sorted(count: i64, size: usize) -> Vec<Record> {
    let mut records: Vec<_> = (0..count).map(|number| record(number, size)).collect();
    records.sort_by_key(|record| (record.received.message.timestamp, record.received.hash));
    records
}

/// Inserts messages out of order, and returns them in order.
pub(super) fn fill(archive: &mut dyn Archive, count: i64, size: usize) -> Vec<Record> {
    archive.insert(&Vec::from_iter((0..count).map(|number| record(number, size)))).unwrap();
    sorted(count, size)
}

pub(super) fn hashes<'a>(records: impl IntoIterator<Item = &'a Record>) -> Vec<MessageHash> {
    records.into_iter().map(|record| record.received.hash).collect()
}

fn topics(numbers: &[u32]) -> Vec<String> {
    numbers.iter().map(|number| format!("/test/1/{number}/bytes")).collect()
}

/// Follows the cursors to the end, and returns all hashes in ascending order.
fn all_pages(archive: &mut dyn Archive, mut selection: Selection) -> Vec<MessageHash> {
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

pub(super) fn everything(archive: &mut dyn Archive) -> Vec<MessageHash> {
    all_pages(archive, Selection { limit: 100, ..Default::default() })
}

pub(super) fn every_combination_of_criteria_pages_as_a_plain_filter_would(archive: &mut dyn Archive) {
    let records = fill(archive, 120, 8);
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
        assert_eq!(all_pages(archive, selection.clone()), hashes(expected), "{criteria:07b}");
    }
}

pub(super) fn messages_come_back_whole_and_only_once(archive: &mut dyn Archive) {
    let records = fill(archive, 8, 20);
    archive.insert(&records).unwrap();
    let page = archive.query(&Selection { limit: 100, include_data: true, ..Default::default() }).unwrap();
    assert_eq!(page.entries.len(), records.len());
    for (entry, record) in page.entries.iter().zip(&records) {
        assert_eq!(entry.message.as_ref(), Some(&record.received.message));
        assert_eq!(entry.pubsub_topic.as_deref(), Some(&*record.pubsub_topic));
    }
}

pub(super) fn retention_removes_the_oldest_in_bounded_steps(archive: &mut dyn Archive) {
    let records = fill(archive, 3000, 8);
    let mut steps = 0;
    while archive.trim(Retention::Capacity(900), 0).unwrap() {
        steps += 1;
    }
    assert_eq!((steps, everything(archive)), (3, hashes(&records[2100..])));

    while archive.trim(Retention::Time(Duration::from_nanos(10)), 999).unwrap() {}
    assert_eq!(everything(archive), hashes(&records[2970..]));
    assert!(!archive.trim(Retention::Time(Duration::MAX), 999).unwrap());
}

pub(super) fn size_limit_keeps_about_that_much_of_the_newest(archive: &mut dyn Archive) {
    let records = fill(archive, 3000, 1024);
    assert!(!archive.trim(Retention::Size(u64::MAX), 0).unwrap());
    while archive.trim(Retention::Size(1 << 20), 0).unwrap() {}
    let kept = everything(archive);
    assert!((500..1024).contains(&kept.len()) && hashes(&records).ends_with(&kept), "{} kept", kept.len());
}

pub(super) fn page_of_large_messages_ends_at_the_byte_limit(archive: &mut dyn Archive) {
    let records = fill(archive, 9, PAGE_BYTES / 4);
    let selection = Selection { limit: 100, include_data: true, ..Default::default() };
    let page = archive.query(&selection).unwrap();
    assert_eq!((page.entries.len(), page.cursor), (4, Some(records[5].received.hash)));
    assert_eq!(all_pages(archive, selection), hashes(&records));
}

pub(super) fn awkward_messages_are_kept_and_an_unknown_cursor_is_refused(archive: &mut dyn Archive) {
    let long: String = (0..5000).map(|number| format!("{number:x}")).collect();
    for (content_topic, timestamp) in [("", i64::MIN), ("nul\0'é", 0), (&long, i64::MAX)] {
        let (content_topic, timestamp) = (content_topic.to_owned(), Some(timestamp));
        let message = WakuMessage { content_topic, timestamp, version: Some(u32::MAX), ..Default::default() };
        let received = Arc::new(Received { shard: Some(0), hash: message.hash(""), message: message.clone() });
        let twice = [(); 2].map(|()| Record { pubsub_topic: "".into(), received: received.clone() });
        archive.insert(&twice).unwrap();
        let content_topics = vec![message.content_topic.clone()];
        let page = archive.query(&Selection { content_topics, limit: 9, include_data: true, ..Default::default() });
        assert_eq!(Vec::from_iter(page.unwrap().entries.into_iter().map(|entry| entry.message)), [Some(message)]);
    }
    let lost = Selection { cursor: Some(MessageHash([1; 32])), limit: 9, ..Default::default() };
    assert!(matches!(archive.query(&lost), Err(StoreError::UnknownCursor)));
}

pub(super) fn listing_goes_by_steps_through_a_span(archive: &mut dyn Archive) {
    let records = fill(archive, 6000, 8);
    let mut listed = archive.list(Id::before(10), 1900).unwrap();
    assert_eq!(listed.len(), LIST_STEP);
    listed.extend(archive.list(listed[LIST_STEP - 1].id, 1900).unwrap());
    let expected = records[30..5700].iter().map(|Record { pubsub_topic, received }| Listed {
        id: Id { timestamp: received.message.timestamp.unwrap(), hash: received.hash },
        pubsub_key: topic_key(pubsub_topic),
        content_key: topic_key(&received.message.content_topic),
    });
    assert!(listed.into_iter().eq(expected));
}

/// Pages from either end and from the middle, of busy and of silent topics.
pub(super) fn typical_selections(records: &[Record]) -> Vec<Selection> {
    let middle = records[records.len() / 2].received.hash;
    let page = Selection { limit: 100, include_data: true, ..Default::default() };
    let mut selections = Vec::new();
    for (cursor, forward) in [(None, true), (Some(middle), true), (Some(middle), false)] {
        let page = Selection { cursor, forward, ..page.clone() };
        let pubsub_topic = Some("pubsub0".to_owned());
        selections.extend([
            Selection { content_topics: topics(&[1, 2, 3]), pubsub_topic, ..page.clone() },
            Selection { content_topics: topics(&[9]), ..page.clone() },
            Selection { content_topics: topics(&[1]), ..page.clone() },
            Selection { content_topics: topics(&[1]), pubsub_topic: Some("silent".to_owned()), ..page.clone() },
            Selection { content_topics: topics(&[9]), pubsub_topic: Some("pubsub0".to_owned()), ..page.clone() },
            Selection { pubsub_topic: Some("pubsub1".to_owned()), ..page.clone() },
            Selection { pubsub_topic: Some("silent".to_owned()), ..page.clone() },
            Selection { hashes: vec![middle], ..page.clone() },
            page,
        ]);
    }
    selections
}

/// `work` measures each of the typical selections on an archive of so many messages.
pub(super) fn work_does_not_grow(work: impl Fn(i64) -> Vec<u64>) {
    for (query, (small, large)) in work(3000).into_iter().zip(work(24_000)).enumerate() {
        assert!(large <= small + small / 4 + 10, "query {query}: {small} steps grew to {large}");
    }
}
