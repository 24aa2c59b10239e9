//! A home's folder: its files, their permissions and its locks.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

use crate::Error;

const DATABASE: &str = "home.db";
const ARCHIVE: &str = "archive.db";
const PEERS: &str = "peers";
pub(crate) const SOCKET: &str = "socket";
const TREE_CACHE: &str = "tree-cache";
const LOCKS: &str = "locks";
const STAMP: &str = "locks/stamp";
/// A folder that holds nothing else is ours to close to other users.
const OWN_NAMES: [&str; 7] = [DATABASE, ARCHIVE, PEERS, TREE_CACHE, SOCKET, LOCKS, "hushcast.toml"];

#[derive(Clone)]
pub(crate) struct Directory {
    pub(crate) path: PathBuf,
}

/// When an empty file's inode last changed, which no tool that copies files can preserve. A database that
/// remembers another stamp than its folder's has been copied or put back.
pub(crate) type Stamp = (i64, i64);

/// Held until it is dropped, or its process ends in any way.
pub(crate) struct Lock {
    _file: File,
}

impl Directory {
    pub(crate) fn open(path: &Path, must_exist: bool) -> Result<Self, Error> {
        let failed = |error| explain(path, error);
        let directory = Self { path: std::path::absolute(path).map_err(failed)? };
        // The locks come first, so that a home that another process is just making counts as one.
        let exists = directory.database().try_exists().map_err(failed)? || directory.path.join(LOCKS).exists();
        if must_exist && !exists {
            return Err(Error::NoHome(directory.path));
        }
        DirBuilder::new().recursive(true).mode(0o700).create(directory.path.join(LOCKS)).map_err(failed)?;
        directory.close_to_others().map_err(failed)?;
        Ok(directory)
    }

    /// Copies and archives often lose their permissions on the way.
    fn close_to_others(&self) -> io::Result<()> {
        let mut ours = true;
        for entry in fs::read_dir(&self.path)? {
            let name = entry?.file_name();
            let name = name.to_string_lossy();
            ours &= OWN_NAMES.iter().any(|own| name.starts_with(own));
            if name.starts_with(DATABASE) || name.starts_with(ARCHIVE) {
                tighten(&self.path.join(&*name))?;
            }
        }
        if ours { tighten(&self.path) } else { Ok(()) }
    }

    pub(crate) fn database(&self) -> PathBuf {
        self.path.join(DATABASE)
    }

    pub(crate) fn archive(&self) -> PathBuf {
        self.path.join(ARCHIVE)
    }

    pub(crate) fn peers(&self) -> PathBuf {
        self.path.join(PEERS)
    }

    pub(crate) fn tree_cache(&self) -> PathBuf {
        self.path.join(TREE_CACHE)
    }

    pub(crate) fn stamp(&self) -> Option<Stamp> {
        fs::metadata(self.path.join(STAMP)).ok().map(|metadata| (metadata.ctime(), metadata.ctime_nsec()))
    }

    pub(crate) fn renew_stamp(&self) -> Result<(), Error> {
        let renewed = private_file().create(true).open(self.path.join(STAMP)).and_then(|file| {
            file.set_modified(SystemTime::now())?;
            file.sync_all()
        });
        renewed.map_err(|error| explain(&self.path, error))
    }

    /// The right to open the database and to serve the socket.
    pub(crate) fn try_hold(&self) -> Result<Option<Lock>, Error> {
        self.try_lock("home", File::try_lock)
    }

    /// The claim of a serving node, to which all other holders give way.
    pub(crate) fn try_claim(&self) -> Result<Option<Lock>, Error> {
        self.try_lock("serving", File::try_lock)
    }

    pub(crate) fn is_claimed(&self) -> Result<bool, Error> {
        Ok(self.try_lock("serving", File::try_lock_shared)?.is_none())
    }

    /// The listener holds this itself, so that it lasts while the home changes hands.
    pub(crate) fn try_consume(&self, channel: &str, consumer: &str) -> Result<Option<Lock>, Error> {
        let hash = Sha256::new().chain_update(channel).chain_update([0]).chain_update(consumer).finalize();
        self.try_lock(&HEXLOWER.encode(&hash[..16]), File::try_lock)
    }

    fn try_lock(&self, name: &str, lock: fn(&File) -> Result<(), TryLockError>) -> Result<Option<Lock>, Error> {
        let failed = |error| explain(&self.path, error);
        let file = private_file().create(true).open(self.path.join(LOCKS).join(name)).map_err(failed)?;
        // Or one command run as root would lock a service out of its own home. For others it changes nothing.
        let _ = fs::metadata(&self.path).and_then(|home| fchown(&file, Some(home.uid()), None));
        match lock(&file) {
            Ok(()) => Ok(Some(Lock { _file: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(failed(error)),
        }
    }
}

pub(crate) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    options
}

fn tighten(path: &Path) -> io::Result<()> {
    let tightened = fs::metadata(path).and_then(|metadata| match metadata.permissions().mode() {
        mode if mode & 0o077 == 0 => Ok(()),
        mode => fs::set_permissions(path, Permissions::from_mode(mode & 0o700)),
    });
    // A journal comes and goes with the process that holds the home.
    tightened.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Moves a finished file into place, so that a crash leaves all of it or none.
pub(crate) fn install(from: &Path, to: &Path) -> io::Result<()> {
    File::open(from)?.sync_all()?;
    fs::rename(from, to)?;
    to.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

pub(crate) fn explain(path: &Path, error: io::Error) -> Error {
    let advice = match error.kind() {
        io::ErrorKind::ReadOnlyFilesystem => "; it is read-only, and hushcast has to write there",
        io::ErrorKind::PermissionDenied => "; it is read-only or another user's, and hushcast has to write there",
        io::ErrorKind::StorageFull => "; free some space",
        _ => "",
    };
    Error::file(path, format!("{error}{advice}"))
}
