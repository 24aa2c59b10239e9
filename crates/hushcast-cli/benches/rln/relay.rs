//! A relay that enforces the registry, as a process of its own.

use std::fs;
use std::time::{Duration, SystemTime};

use data_encoding::BASE64;
use hushcast_testkit::{Evm, Nwaku, http};
use serde_json::json;
use tempfile::TempDir;

use crate::support::{Home, Up};

pub const CLUSTER: u16 = 42;
pub const EPOCH_SECONDS: u32 = 600;
const LIMIT: u16 = 100;
/// Linux gives times in `/proc` in hundredths of a second, whatever its own tick.
const TICK: Duration = Duration::from_millis(10);

pub enum Relay {
    Hushcast { up: Up, _home: Home },
    Nwaku { nwaku: Nwaku, _keystore: TempDir },
}

impl Relay {
    pub fn hushcast(evm: &Evm, member: bool) -> Self {
        let home = Home::new();
        if member {
            let made = home.ok(&["rln", "new", "--json"]).json();
            evm.register(made[0]["commitment"].as_str().unwrap(), LIMIT).unwrap();
        }
        let options = format!(
            "--cluster {CLUSTER} --shard-count 1 --no-store --waku-rest 127.0.0.1:0 --rln-rpc {} --rln-contract {} \
             --rln-epoch {EPOCH_SECONDS}",
            evm.url(),
            Evm::REGISTRY
        );
        Self::Hushcast { up: home.up(&Vec::from_iter(options.split(' '))), _home: home }
    }

    pub fn nwaku(evm: &Evm, member: bool) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("keystore");
        let keystore = member.then_some((&*file, "password"));
        keystore.into_iter().for_each(|(file, password)| evm.nwaku_keystore(file, password, LIMIT).unwrap());
        let flags = evm.nwaku_flags(EPOCH_SECONDS, LIMIT, keystore);
        // At its default level it logs every message, and with REST on it caches them.
        let quiet = ["--log-level=ERROR", "--rest-relay-cache-capacity=1"];
        let nwaku = Nwaku::start(CLUSTER, 1, &Vec::from_iter(flags.iter().map(String::as_str).chain(quiet)));
        Self::Nwaku { nwaku: nwaku.unwrap(), _keystore: folder }
    }

    pub fn address(&self) -> &str {
        match self {
            Self::Hushcast { up, .. } => &up.address,
            Self::Nwaku { nwaku, .. } => nwaku.multiaddr(),
        }
    }

    /// Has it prove and publish 1 KiB, by the REST API.
    pub fn publish(&self, content_topic: &str) {
        let (payload, now) = (BASE64.encode(&rand::random::<[u8; 1024]>()), SystemTime::UNIX_EPOCH.elapsed().unwrap());
        let body = json!({ "payload": payload, "contentTopic": content_topic, "timestamp": now.as_nanos() as u64 });
        let (path, body) = (format!("/relay/v1/messages/%2Fwaku%2F2%2Frs%2F{CLUSTER}%2F0"), body.to_string());
        let (status, answer) = match self {
            Self::Hushcast { up, .. } => {
                let response = http(up.rest_port(), "POST", &path, &[("Content-Type", "application/json")], &body);
                response.map(|response| (response.status, response.body)).unwrap()
            }
            Self::Nwaku { nwaku, .. } => nwaku.rest("POST", &path, &body).unwrap(),
        };
        assert_eq!(status, 200, "{answer}");
    }

    fn about(&self, file: &str) -> String {
        let pid = match self {
            Self::Hushcast { up, .. } => up.process.child.id(),
            Self::Nwaku { nwaku, .. } => nwaku.pid(),
        };
        fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap()
    }

    /// User and system time, with that of the threads that have ended.
    pub fn cpu(&self) -> Duration {
        let stat = self.about("stat");
        let times = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        times.map(|ticks| TICK * ticks.parse::<u32>().unwrap()).sum()
    }

    pub fn resident_mib(&self) -> f64 {
        let status = self.about("status");
        let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap().trim_end_matches("kB");
        kib.trim().parse::<f64>().unwrap() / 1024.0
    }
}
