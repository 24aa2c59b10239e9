//! Sharing out the process's open files, so that a crowd on one port leaves some for the others and for the disk.

use rustix::process::{Resource, getrlimit};

/// What file descriptors are spent on. The shares leave three sixteenths for the rest.
#[derive(Debug, Clone, Copy)]
pub enum FileShare {
    /// Peers that dialled in.
    Peers,
    /// Clients that have authenticated themselves to a server.
    Clients,
    /// One [`Lobby`](crate::Lobby), of at most four.
    Lobby,
}

impl FileShare {
    /// As many connections as are wanted, or as this share of the limit on open files allows.
    pub fn at_most(self, wanted: usize) -> usize {
        let sixteenths = match self {
            Self::Peers => 6,
            Self::Clients => 3,
            Self::Lobby => 1,
        };
        let files = getrlimit(Resource::Nofile).current.and_then(|files| usize::try_from(files).ok());
        files.map_or(wanted, |files| wanted.min(files / 16 * sixteenths))
    }
}
