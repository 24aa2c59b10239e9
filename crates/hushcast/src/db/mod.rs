//! The home database: one SQLite file, opened by one thread of one process at a time.

mod inbox;
mod locate;
mod network;
mod storage;
mod tokens;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use hushcast_proto::{StorageError, Timestamp};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Params, Row, TransactionState};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::network::{Remembered, short_hash};
use crate::Error;
use crate::directory::{Stamp, explain, install, private_file};

/// "hush" in ASCII.
const APPLICATION_ID: i32 = 0x6875_7368;
const FORMAT_VERSION: i32 = 1;
const DAY: Timestamp = 24 * 3600 * 1000;
const PRUNED_AT_ONCE: i64 = 20_000;
const MARK_RESTORED: &str = "INSERT OR IGNORE INTO settings VALUES ('restored', x'')";

pub(crate) type Stored<T> = Result<T, StorageError>;

pub(crate) struct Db {
    connection: Connection,
    path: PathBuf,
    inboxes: HashMap<String, inbox::Inbox>,
    /// The time of the open transaction.
    now: Timestamp,
}

impl Db {
    /// `None` opens one in memory.
    pub(crate) fn open(path: Option<&Path>) -> Result<Self, Error> {
        let shown = path.unwrap_or(Path::new("the home in memory"));
        let opened = match path {
            Some(path) => {
                // SQLite would quietly fall back to reading only.
                private_file().open(path).map_err(|error| explain(path, error))?;
                connect(path)
            }
            None => Connection::open_in_memory().and_then(initialise).map_err(describe),
        };
        let connection = opened.map_err(|cause| Error::file(shown, cause))?;
        connection.set_prepared_statement_cache_capacity(64);
        Ok(Self { connection, path: shown.into(), inboxes: HashMap::new(), now: 0 })
    }

    /// Builds it under another name, so that a file by this name is always a whole home.
    pub(crate) fn create(path: &Path) -> Result<(), Error> {
        let unfinished = path.with_extension("db.new");
        private_file().create(true).truncate(true).open(&unfinished).map_err(|error| explain(path, error))?;
        let made = Connection::open(&unfinished).and_then(|connection| {
            // Larger pages speed up a flow of messages, and smaller ones the commit of a single message.
            connection.execute_batch("PRAGMA page_size = 8192; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
            initialise(connection)
        });
        drop(made.map_err(|error| Error::file(path, describe(error)))?);
        install(&unfinished, path).map_err(|error| explain(path, error))
    }

    /// Reads all of a backup's copy, to be sure that it is a whole home, and marks it as restored.
    pub(crate) fn adopt_copy(path: &Path) -> Result<(), String> {
        let connection = connect(path)?;
        let verdict: String =
            connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0)).map_err(describe)?;
        if verdict != "ok" {
            return Err(format!("it is damaged ({verdict})"));
        }
        connection.execute_batch(MARK_RESTORED).map_err(describe)?;
        connection.close().map_err(|(_, error)| describe(error))
    }

    /// Marks it as restored if it remembers another stamp than its folder has.
    pub(crate) fn check_stamp(&self, found: Option<Stamp>) -> Stored<()> {
        let kept =
            self.find("SELECT value FROM settings WHERE name = 'stamp'", [], |row| decode::<Option<Stamp>>(row, 0))?;
        if kept.is_some_and(|kept| kept != found) {
            self.run(MARK_RESTORED, [])?;
        }
        Ok(())
    }

    pub(crate) fn keep_stamp(&self, stamp: Option<Stamp>) -> Stored<()> {
        self.run("REPLACE INTO settings VALUES ('stamp', ?)", [encode(&stamp)?]).map(drop)
    }

    /// It was restored, and has not caught up with the network since.
    pub(crate) fn is_restored(&self) -> Stored<bool> {
        Ok(self.find("SELECT 1 FROM settings WHERE name = 'restored'", [], |_| Ok(()))?.is_some())
    }

    pub(crate) fn forget_restore(&self) -> Stored<()> {
        self.run("DELETE FROM settings WHERE name = 'restored'", []).map(drop)
    }

    pub(crate) fn pruned_at(&self) -> Stored<Timestamp> {
        Ok(self.find("SELECT value FROM settings WHERE name = 'pruned'", [], |row| decode(row, 0))?.unwrap_or(0))
    }

    /// A transaction that writes nothing costs no I/O.
    pub(crate) fn begin(&mut self, now: Timestamp) -> Stored<()> {
        self.now = now;
        self.run("BEGIN", []).map(drop)
    }

    /// Returns whether anything was written.
    pub(crate) fn commit(&mut self) -> Stored<bool> {
        self.settle_inboxes()?;
        let wrote = self.connection.transaction_state::<&str>(None).is_ok_and(|state| state == TransactionState::Write);
        self.run("COMMIT", []).map(|_| wrote)
    }

    pub(crate) fn roll_back(&mut self) {
        self.inboxes.clear();
        // After some failures SQLite has already rolled back.
        let _ = self.connection.execute_batch("ROLLBACK");
    }

    /// Drops some of what is past its time. Returns whether more is left.
    pub(crate) fn prune(&mut self) -> Stored<bool> {
        self.run("DELETE FROM answers WHERE added < ?", [self.now - 7 * DAY])?;
        self.run("DELETE FROM envelopes WHERE timestamp < ?", [self.now - 9 * DAY])?;
        let more = self.age_inboxes()? | self.age_notes()?;
        if !more {
            self.run("REPLACE INTO settings VALUES ('pruned', ?)", [encode(&self.now)?])?;
        }
        Ok(more)
    }

    /// Empties the journal, where erased keys would linger. Not inside a transaction.
    pub(crate) fn scrub(&self) -> Stored<()> {
        self.find("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(())).map(drop)
    }

    /// Writes a compact copy to a new file. Not inside a transaction.
    pub(crate) fn back_up(&self, path: &Path) -> Result<(), Error> {
        if path.exists() {
            return Err(Error::file(path, "it exists already; remove it, or name another file"));
        }
        let folder = path.parent().unwrap_or(Path::new("."));
        let copy = tempfile::NamedTempFile::new_in(folder).map_err(|error| explain(folder, error))?;
        let name = copy.path().to_str().ok_or_else(|| Error::file(path, "its path is not UTF-8"))?;
        self.connection.execute("VACUUM INTO ?", [name]).map_err(|error| Error::file(path, describe(error)))?;
        install(copy.path(), path).map_err(|error| explain(path, error))
    }

    fn failure(&self, error: rusqlite::Error) -> StorageError {
        StorageError(Error::file(&self.path, describe(error)).to_string())
    }

    fn run(&self, sql: &str, params: impl Params) -> Stored<usize> {
        let changed = self.connection.prepare_cached(sql).and_then(|mut statement| statement.execute(params));
        changed.map_err(|error| self.failure(error))
    }

    fn find<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Stored<Option<T>> {
        let found =
            self.connection.prepare_cached(sql).and_then(|mut statement| statement.query_row(params, read).optional());
        found.map_err(|error| self.failure(error))
    }

    /// Calls `visit` on each row until it returns false.
    fn scan(
        &self,
        sql: &str,
        params: impl Params,
        mut visit: impl FnMut(&Row) -> rusqlite::Result<bool>,
    ) -> Stored<()> {
        let scanned = self.connection.prepare_cached(sql).and_then(|mut statement| {
            let mut rows = statement.query(params)?;
            while rows.next()?.map_or(Ok(false), &mut visit)? {}
            Ok(())
        });
        scanned.map_err(|error| self.failure(error))
    }
}

fn initialise(connection: Connection) -> rusqlite::Result<Connection> {
    connection.execute_batch(include_str!("schema.sql"))?;
    connection.pragma_update(None, "application_id", APPLICATION_ID)?;
    connection.pragma_update(None, "user_version", FORMAT_VERSION)?;
    Ok(connection)
}

/// Checks the format before anything is written.
fn connect(path: &Path) -> Result<Connection, String> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags).map_err(describe)?;
    connection.pragma_update(None, "locking_mode", "EXCLUSIVE").map_err(describe)?;
    let number = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i32>(0)).map_err(describe);
    if number("application_id")? != APPLICATION_ID {
        return Err("it is damaged, or not a hushcast home; restore it from a backup".into());
    }
    let version = number("user_version")?;
    if version != FORMAT_VERSION {
        // Closing would otherwise fold a crashed process's journal into the file.
        let unfinished = path.with_extension("db-wal").metadata().is_ok_and(|journal| journal.len() > 0);
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, unfinished).map_err(describe)?;
        return Err(format!(
            "it has format version {version}, and this hushcast reads version {FORMAT_VERSION}; upgrade it"
        ));
    }
    connection
        .execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
             PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 16777216; PRAGMA temp_store = MEMORY;
             PRAGMA cache_size = -8192",
        )
        .map_err(describe)?;
    Ok(connection)
}

fn describe(error: rusqlite::Error) -> String {
    use rusqlite::Error::{FromSqlConversionFailure, InvalidColumnType};
    match (error.sqlite_error_code(), &error) {
        (Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase), _)
        | (_, FromSqlConversionFailure(..) | InvalidColumnType(..)) => {
            format!("it is damaged ({error}); restore it from a backup")
        }
        (Some(ErrorCode::DiskFull), _) => "the disk is full; free some space, and try again".into(),
        (Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen), _) => {
            format!("it or its folder is read-only ({error}), and hushcast has to write there")
        }
        (Some(ErrorCode::SystemIoFailure), _) => format!("{error}; check the disk and its free space"),
        _ => error.to_string(),
    }
}

fn encode(value: &impl Serialize) -> Stored<Vec<u8>> {
    postcard::to_stdvec(value).map_err(|error| StorageError(error.to_string()))
}

fn decode<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    postcard::from_bytes(row.get_ref(column)?.as_blob()?)
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(column, rusqlite::types::Type::Blob, error.into()))
}
