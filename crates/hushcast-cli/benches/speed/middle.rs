//! The node in the middle, as a process of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hushcast_testkit::Nwaku;
use hushcast_waku::NodeKey;

use crate::support::{Home, Up};

pub const CLUSTER: u16 = 42;

pub enum Middle {
    Hushcast(Box<Up>, Home),
    Nwaku(Nwaku),
}

impl Middle {
    pub fn hushcast(store: bool) -> Self {
        Self::on(Home::new(), if store { &[] } else { &["--no-store"] })
    }

    pub fn on(home: Home, options: &[&str]) -> Self {
        Self::Hushcast(home.up(&[&["--cluster", &CLUSTER.to_string()], options].concat()).into(), home)
    }

    /// `None` unless `NWAKU` is set.
    pub fn nwaku(store: bool) -> Option<Self> {
        std::env::var_os("NWAKU")?;
        let (key, id) = (format!("--nodekey={}", "11".repeat(32)), NodeKey::from_bytes([0x11; 32]).unwrap().peer_id());
        // At its default level it logs every message.
        let flags = [&key, "--log-level=ERROR", "--store=true", "--store-message-db-url=sqlite://store.sqlite3"];
        Some(Self::Nwaku(
            Nwaku::start_without_rest(CLUSTER, 8, &flags[..if store { 4 } else { 2 }], &id.to_string()).unwrap(),
        ))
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

    pub fn cpu(&self, name: &str) -> Duration {
        cpu(&self.process(), name)
    }

    /// `VmRSS` is what is resident now, and `VmHWM` the most that ever was.
    pub fn mib(&self, field: &str) -> f64 {
        let status = fs::read_to_string(self.process().join("status")).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        kib.trim_matches(|character: char| !character.is_ascii_digit()).parse::<f64>().unwrap() / 1024.0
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

/// The time that the threads of a folder in `/proc` have spent on a processor, of those whose names begin so.
pub fn cpu(process: &Path, name: &str) -> Duration {
    let threads = fs::read_dir(process.join("task")).unwrap().map(|thread| thread.unwrap().path());
    let named = threads.filter(|thread| fs::read_to_string(thread.join("comm")).is_ok_and(|it| it.starts_with(name)));
    let stats = named.filter_map(|thread| fs::read_to_string(thread.join("schedstat")).ok());
    stats.map(|stat| Duration::from_nanos(stat.split(' ').next().unwrap().parse().unwrap())).sum()
}
