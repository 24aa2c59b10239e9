//! Answering a query in time that depends on the page, not on the archive.
//!
//! Each pair of topics, or hash, is one bounded search of an index. The positions found are merged,
//! and only the rows that end up on the page are read.

use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use crate::{
    MessageHash, StoreEntry, StorePage, WakuMessage,
    store::archive::{PAGE_BYTES, Selection, key, topic_key, weight},
};

/// A place in the order of messages: a timestamp and the key of a hash.
type Position = (i64, i64);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Hit {
    position: Position,
    id: i64,
}

impl Hit {
    fn read(row: &Row) -> Result<Self> {
        Ok(Self { position: (row.get(0)?, row.get(1)?), id: row.get(2)? })
    }
}

/// The page, or `None` if the cursor is unknown.
pub(super) fn page(db: &Connection, selection: &Selection) -> Result<Option<StorePage>> {
    let mut first = (selection.start.unwrap_or(i64::MIN), i64::MIN);
    let mut last = (selection.end.unwrap_or(i64::MAX), i64::MAX);
    let mut cursor_id = None;
    if let Some(cursor) = &selection.cursor {
        let Some((cursor, ..)) = find(db, cursor)? else {
            return Ok(None);
        };
        if selection.forward {
            first = first.max(cursor.position);
        } else {
            last = last.min(cursor.position);
        }
        cursor_id = Some(cursor.id);
    }
    let mut hits = search(db, selection, first, last)?;
    hits.retain(|hit| Some(hit.id) != cursor_id);
    hits.sort_unstable();
    hits.dedup();
    if !selection.forward {
        hits.reverse();
    }

    let (mut entries, mut bytes) = (Vec::new(), 0);
    let (columns, read): (_, fn(&Row) -> _) =
        if selection.include_data { (WHOLE_ENTRY, whole_entry) } else { (BARE_ENTRY, bare_entry) };
    let mut load = db.prepare_cached(columns)?;
    for hit in hits.iter().take(selection.limit) {
        let entry = load.query_row([hit.id], read)?;
        bytes += entry.message.as_ref().map_or(0, weight);
        entries.push(entry);
        if bytes >= PAGE_BYTES {
            break;
        }
    }
    let cursor = entries.last().filter(|_| hits.len() > entries.len()).map(|entry| entry.hash);
    if !selection.forward {
        entries.reverse();
    }
    Ok(Some(StorePage { entries, cursor }))
}

/// Matches between two positions, inclusive: at least those of the page and one more.
fn search(db: &Connection, selection: &Selection, first: Position, last: Position) -> Result<Vec<Hit>> {
    let pubsub = selection.pubsub_topic.as_deref().map(topic_key);
    let contents: Vec<_> = selection.content_topics.iter().map(|topic| topic_key(topic)).collect();
    let mut hits = Vec::new();
    if !selection.hashes.is_empty() {
        for hash in &selection.hashes {
            if let Some((hit, its_pubsub, its_content)) = find(db, hash)?
                && (first..=last).contains(&hit.position)
                && pubsub.is_none_or(|pubsub| pubsub == its_pubsub)
                && (contents.is_empty() || contents.contains(&its_content))
            {
                hits.push(hit);
            }
        }
        return Ok(hits);
    }

    let (index, condition, keys) = match (contents.is_empty(), pubsub) {
        (false, _) => ("by_content", "content_key = ?1 AND pubsub_key = ?2", topic_pairs(db, &contents, pubsub)?),
        (true, Some(pubsub)) => ("by_pubsub", "pubsub_key = ?2", vec![(0, pubsub)]),
        (true, None) => ("by_time", "TRUE", vec![(0, 0)]),
    };
    let order = if selection.forward { "ASC" } else { "DESC" };
    let mut scan = db.prepare_cached(&format!(
        "SELECT timestamp, hash_key, id FROM messages INDEXED BY {index}
         WHERE {condition} AND (timestamp, hash_key) >= (?3, ?4) AND (timestamp, hash_key) <= (?5, ?6)
         ORDER BY timestamp {order}, hash_key {order}"
    ))?;
    for (content, pubsub) in keys {
        let rows = scan.query_map(params![content, pubsub, first.0, first.1, last.0, last.1], Hit::read)?;
        // Beside the page: the cursor's own message, and one to tell whether more remain.
        for hit in rows.take(selection.limit + 2) {
            hits.push(hit?);
        }
    }
    Ok(hits)
}

/// The key of each content topic with that of the pubsub topic, or else of every one that it is on.
fn topic_pairs(db: &Connection, contents: &[i64], pubsub: Option<i64>) -> Result<Vec<(i64, i64)>> {
    if let Some(pubsub) = pubsub {
        return Ok(contents.iter().map(|&content| (content, pubsub)).collect());
    }
    let mut next = db.prepare_cached(
        "SELECT pubsub_key FROM messages INDEXED BY by_content
         WHERE content_key = ? AND pubsub_key >= ? ORDER BY pubsub_key LIMIT 1",
    )?;
    let mut pairs = Vec::new();
    for &content in contents {
        let mut least = Some(i64::MIN);
        while let Some(from) = least
            && let Some(pubsub) = next.query_row([content, from], |row| row.get::<_, i64>(0)).optional()?
        {
            pairs.push((content, pubsub));
            least = pubsub.checked_add(1);
        }
    }
    Ok(pairs)
}

/// The message with this hash, and the keys of its pubsub and content topics.
fn find(db: &Connection, hash: &MessageHash) -> Result<Option<(Hit, i64, i64)>> {
    db.prepare_cached(
        "SELECT timestamp, hash_key, id, pubsub_key, content_key FROM messages INDEXED BY by_hash
         WHERE hash_key = ? AND hash = ?",
    )?
    .query_row(params![key(&hash.0), hash.0], |row| Ok((Hit::read(row)?, row.get(3)?, row.get(4)?)))
    .optional()
}

const BARE_ENTRY: &str = "SELECT hash FROM messages WHERE id = ?";

fn bare_entry(row: &Row) -> Result<StoreEntry> {
    Ok(StoreEntry { hash: MessageHash(row.get(0)?), message: None, pubsub_topic: None })
}

const WHOLE_ENTRY: &str =
    "SELECT hash, pubsub_topic, content_topic, timestamp, version, meta, payload FROM messages WHERE id = ?";

fn whole_entry(row: &Row) -> Result<StoreEntry> {
    let message = WakuMessage {
        content_topic: row.get(2)?,
        timestamp: row.get(3)?,
        version: row.get(4)?,
        meta: row.get::<_, Option<Vec<u8>>>(5)?.map(Bytes::from),
        payload: row.get::<_, Vec<u8>>(6)?.into(),
        ..Default::default()
    };
    Ok(StoreEntry { message: Some(message), pubsub_topic: row.get(1)?, ..bare_entry(row)? })
}
