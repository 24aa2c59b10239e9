//! The peers that have been connected, kept between runs.
//!
//! A heading with the format and the cluster, then a line for each peer: the day it last
//! answered a dial, or zero, and its record or address. It is only a cache, so whatever cannot be read is passed over.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use tokio::task::spawn_blocking;

use super::Bootstrap;

const MAX_PEERS: usize = 64;
const DAY: u64 = 24 * 3600;

pub(super) struct PeersFile {
    path: Option<PathBuf>,
    heading: String,
    /// Days rather than seconds, so that a node whose peers stay the same does not write.
    saved: Vec<(Bootstrap, u64)>,
}

impl PeersFile {
    pub(super) fn new(path: Option<PathBuf>, cluster: u16) -> Self {
        Self { path, heading: format!("waku peers, format 1, cluster {cluster}\n"), saved: Vec::new() }
    }

    pub(super) async fn load(&mut self) -> Vec<(Bootstrap, Option<SystemTime>)> {
        let (path, heading) = (self.path.clone(), self.heading.clone());
        let read = move || {
            let text = fs::read_to_string(path?).ok()?;
            let parse = |line: &str| line.split_once(' ').and_then(|(day, at)| at.parse().ok().zip(day.parse().ok()));
            Some(text.strip_prefix(&heading)?.lines().take(MAX_PEERS).filter_map(parse).collect())
        };
        self.saved = spawn_blocking(read).await.ok().flatten().unwrap_or_default();
        let time = |day: u64| SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(day.checked_mul(DAY)?));
        self.saved.iter().map(|(contact, day)| (contact.clone(), time(*day).filter(|_| *day > 0))).collect()
    }

    /// Writes the first of the peers, if they differ from what the file holds.
    pub(super) async fn save(&mut self, peers: Vec<(Bootstrap, Option<SystemTime>)>) {
        let Some(path) = self.path.clone() else { return };
        let day = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs() / DAY;
        let peers: Vec<_> =
            peers.into_iter().take(MAX_PEERS).map(|(contact, time)| (contact, time.map_or(0, day))).collect();
        if peers.iter().all(|peer| self.saved.contains(peer)) {
            return;
        }
        let lines = peers.iter().map(|(contact, day)| format!("{day} {contact}\n"));
        let text = self.heading.clone() + &lines.collect::<String>();
        self.saved = peers;
        let write = move || {
            if let Err(error) = replace(&path, &text) {
                tracing::warn!(path = %path.display(), %error, "cannot remember peers for the next run");
            }
        };
        let _runtime_gone = spawn_blocking(write).await;
    }
}

fn replace(path: &Path, text: &str) -> io::Result<()> {
    let mut file = tempfile::Builder::new()
        .prefix(path.file_name().unwrap_or_default())
        .tempfile_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(text.as_bytes())?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PeerId;

    #[tokio::test]
    async fn peers_come_back_past_damaged_lines_and_only_in_their_cluster() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("peers");
        let contact = format!("/ip4/192.0.2.1/tcp/1/p2p/{}", PeerId::random()).parse::<Bootstrap>().unwrap();
        let peers =
            vec![(contact.clone(), Some(SystemTime::UNIX_EPOCH + Duration::from_secs(3 * DAY))), (contact, None)];
        PeersFile::new(Some(path.clone()), 7).save(peers.clone()).await;
        let damaged = fs::read_to_string(&path).unwrap().replace("\n0 ", &format!("\n3 enr:x\nend\n{} ", u64::MAX));
        fs::write(&path, damaged).unwrap();

        assert_eq!(PeersFile::new(Some(path.clone()), 7).load().await, peers);
        assert_eq!(PeersFile::new(Some(path), 8).load().await, []);
    }
}
