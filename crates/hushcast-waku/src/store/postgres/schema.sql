-- One row. Counting a large table is slow, so triggers keep the totals that retention needs.
CREATE TABLE hushcast_store (
    format   integer NOT NULL,
    messages bigint  NOT NULL DEFAULT 0,
    bytes    bigint  NOT NULL DEFAULT 0
) WITH (fillfactor = 10);

-- A content topic may hold a NUL, which `text` refuses, or be longer than an index entry can be.
-- So topics are bytes, and the indexes hold 64-bit keys of them.
CREATE TABLE hushcast_messages (
    timestamp     bigint  NOT NULL,
    pubsub_key    bigint  NOT NULL,
    content_key   bigint  NOT NULL,
    version       bigint,
    size          integer NOT NULL,
    hash          bytea   PRIMARY KEY,
    pubsub_topic  bytea   NOT NULL,
    content_topic bytea   NOT NULL,
    meta          bytea,
    payload       bytea   NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02, toast.autovacuum_vacuum_scale_factor = 0.02);

-- Payloads are ciphertext, and do not compress.
ALTER TABLE hushcast_messages ALTER payload SET STORAGE EXTERNAL;

-- Every row meets the condition. It hides this index from queries that do not repeat it, or the
-- planner would walk all of history in order of time to look for a quiet topic.
CREATE INDEX hushcast_by_time ON hushcast_messages (timestamp, hash) WHERE size >= 0;
-- Likewise, with a condition that the planner does not know to be the same.
CREATE INDEX hushcast_by_pubsub ON hushcast_messages (pubsub_key, timestamp, hash) WHERE size > -1;
CREATE INDEX hushcast_by_content ON hushcast_messages (content_key, pubsub_key, timestamp, hash);

CREATE FUNCTION hushcast_count() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    sign integer := CASE TG_OP WHEN 'INSERT' THEN 1 ELSE -1 END;
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        UPDATE hushcast_store SET messages = 0, bytes = 0;
    ELSE
        UPDATE hushcast_store SET messages = messages + sign * change.count, bytes = bytes + sign * change.sum
        FROM (SELECT count(*), sum(size) FROM changed) AS change WHERE change.count > 0;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER inserted AFTER INSERT ON hushcast_messages
    REFERENCING NEW TABLE AS changed EXECUTE FUNCTION hushcast_count();
CREATE TRIGGER deleted AFTER DELETE ON hushcast_messages
    REFERENCING OLD TABLE AS changed EXECUTE FUNCTION hushcast_count();
CREATE TRIGGER truncated AFTER TRUNCATE ON hushcast_messages EXECUTE FUNCTION hushcast_count();
