//! Bringing a home back from a copy that [`Home::backup`](crate::Home::backup) made.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use crate::Error;
use crate::db::Db;
use crate::directory::{Directory, explain, install};

const SQLITE_FILE: &[u8; 16] = b"SQLite format 3\0";

/// Makes the home at `home` what it was when `backup` was taken. The home must not be in use, and is
/// overwritten only if `replace` is set.
///
/// If the original wrote more after the backup, readers get a fork event, and no message twice.
pub fn restore(backup: &Path, home: &Path, replace: bool) -> Result<(), Error> {
    let mut source = File::open(backup).map_err(|error| Error::file(backup, error))?;
    // Before anything is copied, as a device or a pipe may never end.
    let mut start = [0; SQLITE_FILE.len()];
    if source.read_exact(&mut start).is_err() || start != *SQLITE_FILE {
        return Err(Error::file(backup, "it is damaged, or no backup; name a file that `hushcast backup` made"));
    }
    let directory = Directory::open(home, false)?;
    let _lock =
        directory.try_hold()?.ok_or_else(|| Error::file(home, "the home is in use; stop hushcast there first"))?;
    let database = directory.database();
    if database.exists() && !replace {
        return Err(Error::file(home, "there is a home there already; pass --force to replace it, or name another"));
    }

    let failed = |error| explain(home, error);
    let mut copy = tempfile::Builder::new().prefix("home.db.").tempfile_in(&directory.path).map_err(failed)?;
    std::io::copy(&mut start.chain(source), &mut copy).map_err(failed)?;
    Db::adopt_copy(copy.path()).map_err(|cause| {
        Error::file(backup, cause.replace("restore it from a backup", "name a file that `hushcast backup` made"))
    })?;
    // The old journal would be replayed into the new database.
    match fs::remove_file(database.with_extension("db-wal")) {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(failed(error)),
        _ => install(copy.path(), &database).map_err(failed),
    }
}
