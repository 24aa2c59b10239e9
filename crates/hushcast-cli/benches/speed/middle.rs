//! The node in the middle, as a process of its own.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use hushcast_testkit::Nwaku;

use crate::support::{Home, Up};

pub const CLUSTER: u16 = 42;

pub enum Peer {
    Hushcast,
    Nwaku,
}

pub enum Middle {
    Hushcast(Up, Home),
    Nwaku(Nwaku),
}

impl Middle {
    pub fn start(peer: Peer, store: bool) -> Self {
        match (peer, store) {
            (Peer::Hushcast, _) => {
                let (home, cluster) = (Home::new(), CLUSTER.to_string());
                Self::Hushcast(home.up(&["--cluster", &cluster, "--no-store"][..if store { 2 } else { 3 }]), home)
            }
            (Peer::Nwaku, _) => {
                // At its default level it logs every message, and with REST on it caches them.
                let flags = [
                    "--log-level=ERROR",
                    "--rest-relay-cache-capacity=1",
                    "--store=true",
                    "--store-message-db-url=sqlite://store.sqlite3",
                ];
                Self::Nwaku(Nwaku::start(CLUSTER, 8, &flags[..if store { 4 } else { 2 }]).unwrap())
            }
        }
    }

    pub fn address(&self) -> &str {
        match self {
            Self::Hushcast(up, _) => &up.address,
            Self::Nwaku(nwaku) => nwaku.multiaddr(),
        }
    }

    fn process(&self) -> PathBuf {
        let pid = match self {
            Self::Hushcast(up, _) => up.process.child.id(),
            Self::Nwaku(nwaku) => nwaku.pid(),
        };
        format!("/proc/{pid}").into()
    }

    /// The time that its threads have spent on a processor.
    pub fn cpu(&self) -> Duration {
        let threads = fs::read_dir(self.process().join("task")).unwrap();
        let stats = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("schedstat")).ok());
        stats.map(|stat| Duration::from_nanos(stat.split(' ').next().unwrap().parse().unwrap())).sum()
    }

    pub fn resident_mib(&self) -> f64 {
        let status = fs::read_to_string(self.process().join("status")).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap().trim_end_matches("kB");
        kib.trim().parse::<f64>().unwrap() / 1024.0
    }

    pub fn store_bytes(&self) -> u64 {
        let (folder, name) = match self {
            Self::Hushcast(_, home) => (home.path.as_path(), "archive.db"),
            Self::Nwaku(nwaku) => (nwaku.directory(), "store.sqlite3"),
        };
        [name.into(), format!("{name}-wal")]
            .iter()
            .filter_map(|file| fs::metadata(folder.join(file)).ok())
            .map(|file| file.len())
            .sum()
    }
}
