-- The engine's keys, rosters and positions.
CREATE TABLE states (key BLOB PRIMARY KEY, value BLOB NOT NULL) STRICT;

-- The blocks of every log, and the drafts of every outbox.
CREATE TABLE items (
    series BLOB NOT NULL,
    number INTEGER NOT NULL,
    label BLOB NOT NULL,
    body BLOB NOT NULL,
    UNIQUE (series, number)
) STRICT;

-- `aged` is the position up to which events were dropped after every consumer had read them.
CREATE TABLE inboxes (
    id INTEGER PRIMARY KEY,
    channel TEXT NOT NULL UNIQUE,
    bytes INTEGER NOT NULL DEFAULT 0,
    aged INTEGER NOT NULL DEFAULT 0
) STRICT;

-- `key` is the inbox's id above 40 bits of position, so that one tree serves without an index.
-- `hint` is the start of a message's id.
CREATE TABLE events (key INTEGER PRIMARY KEY, added INTEGER NOT NULL, hint INTEGER, event BLOB NOT NULL) STRICT;

CREATE TABLE consumers (
    inbox INTEGER NOT NULL,
    name TEXT NOT NULL,
    position INTEGER NOT NULL,
    PRIMARY KEY (inbox, name)
) STRICT, WITHOUT ROWID;

-- The node's key, network, peers, addresses and RLN credential; when the home was last pruned, whether it was restored,
-- and the stamp of its folder.
CREATE TABLE settings (name TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT, WITHOUT ROWID;

-- The time up to which each store has been read, and the earliest timestamp ever seen in it.
CREATE TABLE stores (peer BLOB PRIMARY KEY, fetched INTEGER NOT NULL, earliest INTEGER) STRICT, WITHOUT ROWID;

-- The envelopes of this home's channels, by nametag. One that is `done` is not acted on again.
CREATE TABLE envelopes (
    nametag BLOB PRIMARY KEY,
    hash BLOB NOT NULL,
    timestamp INTEGER NOT NULL,
    done INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- The Waku hashes that the next pass over a store will list again, whoever's envelopes they are.
CREATE TABLE seen (hash BLOB PRIMARY KEY, timestamp INTEGER NOT NULL) STRICT, WITHOUT ROWID;
CREATE INDEX seen_by_time ON seen (timestamp);

-- Answers that a client may ask for again, because the process that gave them went away.
CREATE TABLE answers (
    client BLOB NOT NULL,
    number INTEGER NOT NULL,
    added INTEGER NOT NULL,
    reply BLOB NOT NULL,
    PRIMARY KEY (client, number)
) STRICT, WITHOUT ROWID;

-- What the engine remembers for a time: producers' ids, alerts' episodes, and what plain topics have brought.
CREATE TABLE notes (
    book BLOB NOT NULL,
    key BLOB NOT NULL,
    until INTEGER NOT NULL,
    value BLOB NOT NULL,
    UNIQUE (book, key)
) STRICT;
CREATE INDEX notes_by_time ON notes (book, until);

-- Access to the HTTP API, by the SHA-256 of each token.
CREATE TABLE tokens (hash BLOB PRIMARY KEY, grant BLOB NOT NULL) STRICT, WITHOUT ROWID;
