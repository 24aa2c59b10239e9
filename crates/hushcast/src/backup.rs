//! Bringing a home back from a copy that [`Home::backup`](crate::Home::backup) made.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use hushcast_proto::{Context, Engine, InviteStatus, Now};

use crate::access::GrantTable;
use crate::carrier::system_time;
use crate::db::Db;
use crate::directory::{Directory, explain, install};
use crate::{Error, Grant};

/// What worked when a backup was made, and does not in the restored home, since it may have been revoked or
/// used in between.
#[derive(Clone, Debug)]
pub struct Withdrawn {
    /// All that were open.
    pub invites: Vec<InviteStatus>,
    /// Those that could read, and over another state of the same home, those that it did not have.
    pub tokens: Vec<Grant>,
}

const SQLITE_FILE: &[u8; 16] = b"SQLite format 3\0";

/// Makes the home at `home` what it was when `backup` was taken. The home must not be in use, and is
/// overwritten only if `replace` is set.
///
/// If the original wrote more after the backup, readers get a fork event, and no message twice.
pub fn restore(backup: &Path, home: &Path, replace: bool) -> Result<Withdrawn, Error> {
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
    let withdrawn = withdraw_access(copy.path(), &database)?;
    // The old journal would be replayed into the new database.
    match fs::remove_file(database.with_extension("db-wal")) {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(failed(error)),
        _ => install(copy.path(), &database).map(|()| withdrawn).map_err(failed),
    }
}

fn withdraw_access(copy: &Path, replaced: &Path) -> Result<Withdrawn, Error> {
    let (mut db, now) = (Db::open(Some(copy))?, Now { wall: system_time(), steady: 0 });
    db.begin(now.wall)?;
    let cx = &mut Context { storage: &mut db, rng: &mut rand::rng(), now };
    let mut engine = Engine::open(cx)?;
    let invites = engine.invites(now.wall);
    invites.iter().try_for_each(|invite| engine.revoke(&invite.id.to_string()))?;
    engine.poll(cx)?;

    let working = grants_of(replaced, &engine.fingerprint(), now);
    // A token that can only write leaks nothing, and without it alerts would be turned away.
    let goes = |grant: &Grant| {
        let revoked = working.as_ref().is_some_and(|working| working.values().all(|other| other.id != grant.id));
        revoked || grant.scope.read || grant.scope.manage
    };
    let grants = db.grants()?.into_values().filter(|grant| goes(grant) && !grant.has_expired());
    let tokens = grants.map(|grant| Grant::clone(&grant)).collect();
    db.drop_grants(goes)?;
    db.commit()?;
    db.scrub()?;
    Ok(Withdrawn { invites, tokens })
}

/// `None` unless the database can be read, and is that of the home with this fingerprint.
fn grants_of(database: &Path, fingerprint: &str, now: Now) -> Option<GrantTable> {
    let mut db = Db::open(Some(database)).ok()?;
    db.begin(now.wall).ok()?;
    let engine = Engine::open(&mut Context { storage: &mut db, rng: &mut rand::rng(), now }).ok()?;
    db.grants().ok().filter(|_| engine.fingerprint() == fingerprint)
}
