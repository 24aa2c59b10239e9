//! Answering a query in time that depends on the page, not on the archive.
//!
//! One statement finds the page's hashes, with a bounded search for each pair of topics. A second
//! reads only the messages that fit on the page.

use bytes::Bytes;
use tokio_postgres::{Row, types::Type};

use super::{connection::Connection, hash};
use crate::{
    ArchiveError, MessageHash, StoreEntry, StorePage, WakuMessage,
    store::archive::{PAGE_BYTES, Selection, topic_key},
};

/// The page, or `None` if the cursor is unknown.
pub(super) fn page(db: &mut Connection, selection: &Selection) -> Result<Option<StorePage>, ArchiveError> {
    let (mut start, mut end) = (selection.start.unwrap_or(i64::MIN), selection.end.unwrap_or(i64::MAX));
    let mut cursor_time = None;
    if let Some(cursor) = &selection.cursor {
        let found =
            db.rows("SELECT timestamp FROM hushcast_messages WHERE hash = $1", &[(&&cursor.0[..], Type::BYTEA)])?;
        let Some(time) = found.first().map(|row| row.try_get::<_, i64>(0)).transpose()? else {
            return Ok(None);
        };
        (start, end) = if selection.forward { (start.max(time), end) } else { (start, end.min(time)) };
        cursor_time = Some(time);
    }
    let hits = search(db, selection, (start, end), cursor_time)?;

    let (mut hashes, mut bytes) = (Vec::new(), 0);
    for hit in hits.iter().take(selection.limit) {
        hashes.push(hash(hit.try_get("hash")?)?);
        bytes += hit.try_get::<_, i32>("size")?.unsigned_abs() as usize;
        if selection.include_data && bytes >= PAGE_BYTES {
            break;
        }
    }
    let cursor = hashes.last().copied().filter(|_| hits.len() > hashes.len());
    if !selection.forward {
        hashes.reverse();
    }
    let entries = match selection.include_data && !hashes.is_empty() {
        true => load(db, &hashes)?,
        false => hashes.into_iter().map(|hash| StoreEntry { hash, message: None, pubsub_topic: None }).collect(),
    };
    Ok(Some(StorePage { entries, cursor }))
}

/// The matches of the page and one more, in the order of paging.
fn search(
    db: &mut Connection,
    selection: &Selection,
    (start, end): (i64, i64),
    cursor_time: Option<i64>,
) -> Result<Vec<Row>, ArchiveError> {
    let pubsub = selection.pubsub_topic.as_deref().map(topic_key);
    let contents: Vec<_> = selection.content_topics.iter().map(|topic| topic_key(topic)).collect();
    let (beyond, order) = if selection.forward { (">", "ASC") } else { ("<", "DESC") };
    let page = format!("ORDER BY timestamp {order}, hash {order} LIMIT {}", selection.limit + 1);
    // Each source can be read by only one index, since `OFFSET 0` and `+ 0` keep the planner off the rest.
    let matches = |source: &str, condition: &str| {
        format!(
            "SELECT timestamp, hash, size FROM {source}
             WHERE {condition} AND ($1 IS NULL OR pubsub_key + 0 = $1) AND timestamp BETWEEN $4 AND $5
               AND ($6 IS NULL OR (timestamp, hash) {beyond} ($6, $7)) {page}"
        )
    };
    let statement = if !selection.hashes.is_empty() {
        let named = "(SELECT * FROM hushcast_messages WHERE hash = ANY ($3) OFFSET 0) AS named";
        matches(named, "(cardinality($2) = 0 OR content_key = ANY ($2))")
    } else if !contents.is_empty() {
        // Without a pubsub topic, `pairs` steps through those that each content topic is on.
        let first = "SELECT pubsub_key FROM hushcast_messages WHERE content_key = content";
        let of_pair = matches("hushcast_messages", "content_key = content AND pubsub_key = pubsub");
        format!(
            "WITH RECURSIVE pairs (content, pubsub) AS (
                 SELECT content, coalesce($1, ({first} ORDER BY pubsub_key LIMIT 1))
                 FROM (SELECT DISTINCT unnest($2)) AS topics (content)
                 UNION ALL
                 SELECT content, ({first} AND pubsub_key > pubsub ORDER BY pubsub_key LIMIT 1)
                 FROM pairs WHERE $1 IS NULL AND pubsub IS NOT NULL
             )
             SELECT hit.* FROM pairs, LATERAL ({of_pair}) AS hit {page}"
        )
    } else {
        matches("hushcast_messages", if pubsub.is_some() { "pubsub_key = $1 AND size > -1" } else { "size >= 0" })
    };
    db.rows(
        &statement,
        &[
            (&pubsub, Type::INT8),
            (&contents, Type::INT8_ARRAY),
            (&slices(&selection.hashes), Type::BYTEA_ARRAY),
            (&start, Type::INT8),
            (&end, Type::INT8),
            (&cursor_time, Type::INT8),
            (&selection.cursor.as_ref().map(|cursor| &cursor.0[..]), Type::BYTEA),
        ],
    )
}

/// In ascending order. A message that retention has just removed is left out.
fn load(db: &mut Connection, hashes: &[MessageHash]) -> Result<Vec<StoreEntry>, ArchiveError> {
    let statement = "SELECT hash, pubsub_topic, content_topic, timestamp, version, meta, payload
                     FROM hushcast_messages WHERE hash = ANY ($1) ORDER BY timestamp, hash";
    let entry = |row: Row| {
        let text = |column| row.try_get(column).map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        let message = WakuMessage {
            content_topic: text("content_topic")?,
            timestamp: row.try_get("timestamp")?,
            version: row.try_get::<_, Option<i64>>("version")?.and_then(|version| version.try_into().ok()),
            meta: row.try_get::<_, Option<_>>("meta")?.map(Bytes::copy_from_slice),
            payload: Bytes::copy_from_slice(row.try_get("payload")?),
            ..Default::default()
        };
        let (hash, pubsub_topic) = (hash(row.try_get("hash")?)?, Some(text("pubsub_topic")?));
        Ok(StoreEntry { hash, message: Some(message), pubsub_topic })
    };
    db.rows(statement, &[(&slices(hashes), Type::BYTEA_ARRAY)])?.into_iter().map(entry).collect()
}

fn slices(hashes: &[MessageHash]) -> Vec<&[u8]> {
    hashes.iter().map(|hash| &hash.0[..]).collect()
}
