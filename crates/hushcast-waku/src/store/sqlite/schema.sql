-- Rows are appended in order of arrival, so pages fill up. The indexes hold 64-bit keys in place
-- of hashes and topics, which keeps them small, and between them they cover every query.
CREATE TABLE messages (
    id            INTEGER PRIMARY KEY,
    timestamp     INTEGER NOT NULL,
    hash_key      INTEGER NOT NULL,
    pubsub_key    INTEGER NOT NULL,
    content_key   INTEGER NOT NULL,
    hash          BLOB NOT NULL,
    pubsub_topic  TEXT NOT NULL,
    content_topic TEXT NOT NULL,
    version       INTEGER,
    meta          BLOB,
    payload       BLOB NOT NULL
) STRICT;

CREATE UNIQUE INDEX by_hash ON messages (hash_key, timestamp);
CREATE INDEX by_time ON messages (timestamp, hash_key);
CREATE INDEX by_pubsub ON messages (pubsub_key, timestamp, hash_key);
CREATE INDEX by_content ON messages (content_key, pubsub_key, timestamp, hash_key);
