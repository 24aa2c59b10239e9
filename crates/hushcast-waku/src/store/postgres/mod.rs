//! An archive in a PostgreSQL database, which several nodes may share.
//!
//! Each change is one statement, so no node holds a lock while it waits for the network.

mod connection;
mod select;
#[cfg(test)]
mod tests;
mod tls;

use tokio_postgres::{Client, types::Type};

use self::connection::Connection;
use super::{
    ArchiveError, Record, Retention, StoreError, StorePage, StoreUrl,
    archive::{Archive, Id, LIST_STEP, Listed, Selection, TRIM_BYTES, TRIM_MESSAGES, topic_key, weight},
};
use crate::MessageHash;

const FORMAT: i32 = 1;
/// "Waku": the class of this archive's advisory locks.
const LOCKS: i32 = 0x5761_6b75;
/// About what a message takes in its row and the indexes, beside its payload and content topic.
const ROW_OVERHEAD: u64 = 500;

pub(super) struct Postgres {
    db: Connection,
}

impl From<tokio_postgres::Error> for ArchiveError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Database(error.into())
    }
}

impl Postgres {
    pub(super) fn open(url: &StoreUrl) -> Result<Self, ArchiveError> {
        let mut db =
            Connection::new(url).map_err(|cause| ArchiveError::Open { name: "in PostgreSQL".into(), cause })?;
        match db.call(prepare) {
            Ok(FORMAT) => Ok(Self { db }),
            Ok(found) => {
                Err(ArchiveError::NewerFormat { name: db.name(), found: found.into(), supported: FORMAT.into() })
            }
            Err(ArchiveError::Unavailable(cause)) => Err(ArchiveError::Open { name: db.name(), cause: cause.into() }),
            Err(other) => Err(other),
        }
    }
}

/// Creates the tables if there are none, and returns their format.
async fn prepare(client: &mut Client) -> Result<i32, tokio_postgres::Error> {
    let transaction = client.transaction().await?;
    transaction.execute("SELECT pg_advisory_xact_lock($1, 0)", &[&LOCKS]).await?;
    // Unlike `to_regclass`, this sees what another node created while this one waited for the lock.
    let exists = "SELECT FROM pg_tables WHERE tablename = 'hushcast_store' AND schemaname = current_schema()";
    if transaction.query_opt(exists, &[]).await?.is_none() {
        transaction.batch_execute(include_str!("schema.sql")).await?;
        transaction.execute("INSERT INTO hushcast_store (format) VALUES ($1)", &[&FORMAT]).await?;
    }
    let format = transaction.query_one("SELECT format FROM hushcast_store", &[]).await?.try_get(0)?;
    transaction.commit().await?;
    Ok(format)
}

impl Archive for Postgres {
    fn insert(&mut self, records: &[Record]) -> Result<(), ArchiveError> {
        fn column<'a, T>(records: &'a [Record], value: impl Fn(&'a Record) -> T) -> Vec<T> {
            records.iter().map(value).collect()
        }
        // Nodes often write the same messages at the same moment. In one order, they cannot deadlock.
        let statement = "
            INSERT INTO hushcast_messages
                (hash, timestamp, pubsub_key, content_key, version, size, pubsub_topic, content_topic, meta, payload)
            SELECT * FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) ORDER BY 1 ON CONFLICT DO NOTHING";
        let columns: [connection::Parameter; _] = [
            (&column(records, |it| &it.received.hash.0[..]), Type::BYTEA_ARRAY),
            (&column(records, |it| it.received.message.timestamp.unwrap_or(0)), Type::INT8_ARRAY),
            (&column(records, |it| topic_key(&it.pubsub_topic)), Type::INT8_ARRAY),
            (&column(records, |it| topic_key(&it.received.message.content_topic)), Type::INT8_ARRAY),
            (&column(records, |it| it.received.message.version.map(i64::from)), Type::INT8_ARRAY),
            (&column(records, |it| weight(&it.received.message) as i32), Type::INT4_ARRAY),
            (&column(records, |it| it.pubsub_topic.as_bytes()), Type::BYTEA_ARRAY),
            (&column(records, |it| it.received.message.content_topic.as_bytes()), Type::BYTEA_ARRAY),
            (&column(records, |it| it.received.message.meta.as_deref()), Type::BYTEA_ARRAY),
            (&column(records, |it| &it.received.message.payload[..]), Type::BYTEA_ARRAY),
        ];
        self.db.rows(statement, &columns).map(drop)
    }

    fn query(&mut self, selection: &Selection) -> Result<StorePage, StoreError> {
        select::page(&mut self.db, selection)?.ok_or(StoreError::UnknownCursor)
    }

    fn list(&mut self, after: Id, end: i64) -> Result<Vec<Listed>, ArchiveError> {
        let statement = format!(
            "SELECT timestamp, hash, pubsub_key, content_key FROM hushcast_messages
             WHERE size >= 0 AND (timestamp, hash) > ($1, $2) AND timestamp < $3
             ORDER BY timestamp, hash LIMIT {LIST_STEP}"
        );
        let bounds: [connection::Parameter; _] =
            [(&after.timestamp, Type::INT8), (&after.hash.0.as_slice(), Type::BYTEA), (&end, Type::INT8)];
        let listed = |row: tokio_postgres::Row| {
            let id = Id { timestamp: row.try_get(0)?, hash: hash(row.try_get(1)?)? };
            Ok(Listed { id, pubsub_key: row.try_get(2)?, content_key: row.try_get(3)? })
        };
        self.db.rows(&statement, &bounds)?.into_iter().map(listed).collect()
    }

    fn trim(&mut self, limit: Retention, now: i64) -> Result<bool, ArchiveError> {
        let signed = |amount: u64| i64::try_from(amount).unwrap_or(i64::MAX);
        let (messages, bytes) = match limit {
            Retention::Time(_) => (TRIM_MESSAGES.to_string(), TRIM_BYTES.to_string()),
            Retention::Capacity(most) => (format!("messages - {}", signed(most)), TRIM_BYTES.to_string()),
            Retention::Size(most) => {
                let excess = format!("bytes + messages * {ROW_OVERHEAD} - {}", signed(most));
                (format!("({excess}) / {ROW_OVERHEAD} + sign({excess})::bigint"), excess)
            }
        };
        // The totals and the rows are of one snapshot, so nodes that trim together remove no more
        // than one would. The lock only saves them from waiting for each other.
        let statement = format!(
            "WITH excess AS (
                 SELECT least({messages}, {TRIM_MESSAGES}) AS messages, least({bytes}, {TRIM_BYTES}) AS bytes
                 FROM hushcast_store WHERE pg_try_advisory_xact_lock({LOCKS}, tableoid::integer)
             ), oldest AS (
                 SELECT hash, sum(size + {ROW_OVERHEAD}) OVER (ORDER BY timestamp, hash) - size - {ROW_OVERHEAD} AS freed
                 FROM hushcast_messages WHERE size >= 0 AND timestamp <= $1
                 ORDER BY timestamp, hash LIMIT greatest((SELECT messages FROM excess), 0)
             )
             DELETE FROM hushcast_messages
             WHERE hash = ANY (ARRAY(SELECT hash FROM oldest WHERE freed < (SELECT bytes FROM excess)))"
        );
        let latest = limit.latest_expired(now);
        Ok(self.db.call(async |client| client.execute_typed(&statement, &[(&latest, Type::INT8)]).await)? > 0)
    }
}

fn hash(bytes: &[u8]) -> Result<MessageHash, ArchiveError> {
    MessageHash::from_slice(bytes).ok_or_else(|| ArchiveError::Database("a stored hash is damaged".into()))
}
