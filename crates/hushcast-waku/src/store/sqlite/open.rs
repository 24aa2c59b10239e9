//! Opening the database file and checking its format.

use std::{error::Error, fs::OpenOptions, path::Path};

use rusqlite::{Connection, OpenFlags, TransactionBehavior, config::DbConfig};

use crate::ArchiveError;

/// Kept in `user_version`.
const FORMAT: i64 = 1;
/// "Waku", kept in `application_id`.
const APPLICATION: i64 = 0x5761_6b75;

type Cause = Box<dyn Error + Send + Sync>;

pub(super) fn open(path: Option<&Path>) -> Result<Connection, ArchiveError> {
    let name = || path.unwrap_or(Path::new("in memory")).display().to_string();
    let failed = |cause| ArchiveError::Open { name: name(), cause };
    let mut db = connect(path).map_err(failed)?;
    let found = format(&db).map_err(failed)?;
    if found > FORMAT {
        // Closing would otherwise fold a crashed process's journal into the file.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).map_err(|error| failed(error.into()))?;
        return Err(ArchiveError::NewerFormat { name: name(), found, supported: FORMAT });
    }
    prepare(&mut db, found).map_err(failed)?;
    Ok(db)
}

fn connect(path: Option<&Path>) -> Result<Connection, Cause> {
    let Some(path) = path else {
        return Ok(Connection::open_in_memory()?);
    };
    // SQLite gives its other files the mode of this one. An existing file is left unopened, since
    // closing it would release the locks that this process holds on it.
    if !path.try_exists()? {
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        options.create(true).append(true).open(path)?;
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let db = Connection::open_with_flags(path, flags)?;
    if db.is_readonly(rusqlite::MAIN_DB)? {
        return Err("the file is read-only".into());
    }
    Ok(db)
}

/// The format of the database, or zero if it is empty.
fn format(db: &Connection) -> Result<i64, Cause> {
    let pragma = |name| db.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
    match (pragma("application_id")?, pragma("schema_version")?) {
        (APPLICATION, _) => Ok(pragma("user_version")?),
        (0, 0) => Ok(0),
        _ => Err("the file is a database of another kind".into()),
    }
}

fn prepare(db: &mut Connection, found: i64) -> Result<(), Cause> {
    if found == 0 {
        // A page of the usual 4 KiB holds three envelopes of 1 KiB, and wastes a fifth of itself.
        db.execute_batch("PRAGMA page_size = 8192; PRAGMA auto_vacuum = INCREMENTAL")?;
    }
    // A commit survives the process. Only a power cut can lose the latest, and other stores have them.
    db.execute_batch(
        "PRAGMA synchronous = NORMAL;
         PRAGMA fullfsync = ON;
         PRAGMA journal_mode = WAL;
         PRAGMA wal_autocheckpoint = 1024;
         PRAGMA journal_size_limit = 33554432;
         PRAGMA cache_size = -8192;",
    )?;
    if found == 0 {
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        transaction.execute_batch(include_str!("schema.sql"))?;
        transaction.pragma_update(None, "application_id", APPLICATION)?;
        transaction.pragma_update(None, "user_version", FORMAT)?;
        transaction.commit()?;
    }
    Ok(())
}
