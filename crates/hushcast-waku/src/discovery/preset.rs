//! The public Waku networks, as logos-delivery listed them in August 2026.

use std::{num::NonZeroU32, str::FromStr};

use super::{Bootstrap, DiscoveryConfig};
use crate::{Config, Contract, RlnNetwork, printable};

const PRESETS: [Preset; 4] = [
    Preset {
        name: "twn",
        cluster: 1,
        shard_count: 8,
        max_message_size: 150 * 1024,
        rln: Some(RlnNetwork {
            // Linea Sepolia.
            chain_id: 59141,
            contract: Contract(*b"\xb9\xcd\x87\x8c\x90\xe4\x9f\x79\x7b\x44\x31\xfb\xf4\xfb\x33\x31\x08\xcb\x90\xe6"),
            epoch_seconds: NonZeroU32::new(600).unwrap(),
        }),
        bootstrap: &[
            "enrtree://AIRVQ5DDA4FFWLRBCHJWUWOO6X6S4ZTZ5B667LQ6AJU6PEYDLRD5O@sandbox.waku.nodes.status.im",
            "enr:-QESuED0qW1BCmF-oH_ARGPr97Nv767bl_43uoy70vrbah3EaCAdK3Q0iRQ6wkSTTpdrg_dU_NC2ydO8leSlRpBX4pxiAYJpZIJ2NIJpcIRA4VDAim11bHRpYWRkcnO4XAArNiZub2RlLTAxLmRvLWFtczMud2FrdS5zYW5kYm94LnN0YXR1cy5pbQZ2XwAtNiZub2RlLTAxLmRvLWFtczMud2FrdS5zYW5kYm94LnN0YXR1cy5pbQYfQN4DgnJzkwABCAAAAAEAAgADAAQABQAGAAeJc2VjcDI1NmsxoQOTd-h5owwj-cx7xrmbvQKU8CV3Fomfdvcv1MBc-67T5oN0Y3CCdl-DdWRwgiMohXdha3UyDw",
            "enr:-QEkuED9X80QF_jcN9gA2ZRhhmwVEeJnsg_Hyg7IFCTYnZD0BDI7a8HArE61NhJZFwygpHCWkgwSt2vqiABXkBxzIqZBAYJpZIJ2NIJpcIQiQlleim11bHRpYWRkcnO4bgA0Ni9ub2RlLTAxLmdjLXVzLWNlbnRyYWwxLWEud2FrdS5zYW5kYm94LnN0YXR1cy5pbQZ2XwA2Ni9ub2RlLTAxLmdjLXVzLWNlbnRyYWwxLWEud2FrdS5zYW5kYm94LnN0YXR1cy5pbQYfQN4DgnJzkwABCAAAAAEAAgADAAQABQAGAAeJc2VjcDI1NmsxoQPFAS8zz2cg1QQhxMaK8CzkGQ5wdHvPJcrgLzJGOiHpwYN0Y3CCdl-DdWRwgiMohXdha3UyDw",
            "enr:-QEkuEBfEzJm_kigJ2HoSS_RBFJYhKHocGdkhhBr6jSUAWjLdFPp6Pj1l4yiTQp7TGHyu1kC6FyaU573VN8klLsEm-XuAYJpZIJ2NIJpcIQI2SVcim11bHRpYWRkcnO4bgA0Ni9ub2RlLTAxLmFjLWNuLWhvbmdrb25nLWMud2FrdS5zYW5kYm94LnN0YXR1cy5pbQZ2XwA2Ni9ub2RlLTAxLmFjLWNuLWhvbmdrb25nLWMud2FrdS5zYW5kYm94LnN0YXR1cy5pbQYfQN4DgnJzkwABCAAAAAEAAgADAAQABQAGAAeJc2VjcDI1NmsxoQOwsS69tgD7u1K50r5-qG5hweuTwa0W26aYPnvivpNlrYN0Y3CCdl-DdWRwgiMohXdha3UyDw",
        ],
    },
    Preset {
        name: "logos.test",
        cluster: 2,
        shard_count: 8,
        max_message_size: 150 * 1024,
        rln: None,
        bootstrap: &[
            "/dns4/node-01.do-ams3.logos.test.status.im/tcp/30303/p2p/16Uiu2HAmQ9X2xDfPG3uL77V9piYDhjq14JhKCtcmNYsTMKNqrKCj",
            "/dns4/node-02.do-ams3.logos.test.status.im/tcp/30303/p2p/16Uiu2HAmB8NYprrfQrgWVzsJtYWkfjsXbmJEGNMG6othXsQ53BwG",
            "/dns4/node-01.gc-us-central1-a.logos.test.status.im/tcp/30303/p2p/16Uiu2HAmF8WtwGPmeGHgYAX2277jHgy5cW9F7zsB8EqUjBZQAZQ3",
            "/dns4/node-02.gc-us-central1-a.logos.test.status.im/tcp/30303/p2p/16Uiu2HAmUuXhUW9bdJpzN1kfDziFiUZo4bszTk66cvr7uuyCHXR7",
            "/dns4/node-01.ac-cn-hongkong-c.logos.test.status.im/tcp/30303/p2p/16Uiu2HAmL3oU95jh1BZHozn3uNhx8HEneirgr8M1jEAapzXGDqRF",
            "/dns4/node-02.ac-cn-hongkong-c.logos.test.status.im/tcp/30303/p2p/16Uiu2HAm28CoBZjpyxsanC8tQpbvZ7bZJnVYuB1EgFzb571qpWsV",
        ],
    },
    Preset {
        name: "logos.dev",
        cluster: 3,
        shard_count: 8,
        max_message_size: 150 * 1024,
        rln: None,
        bootstrap: &[
            "/dns4/delivery-01.do-ams3.logos.dev.status.im/tcp/30303/p2p/16Uiu2HAmTUbnxLGT9JvV6mu9oPyDjqHK4Phs1VDJNUgESgNSkuby",
            "/dns4/delivery-02.do-ams3.logos.dev.status.im/tcp/30303/p2p/16Uiu2HAmMK7PYygBtKUQ8EHp7EfaD3bCEsJrkFooK8RQ2PVpJprH",
            "/dns4/delivery-01.gc-us-central1-a.logos.dev.status.im/tcp/30303/p2p/16Uiu2HAm4S1JYkuzDKLKQvwgAhZKs9otxXqt8SCGtB4hoJP1S397",
            "/dns4/delivery-02.gc-us-central1-a.logos.dev.status.im/tcp/30303/p2p/16Uiu2HAm8Y9kgBNtjxvCnf1X6gnZJW5EGE4UwwCL3CCm55TwqBiH",
            "/dns4/delivery-01.ac-cn-hongkong-c.logos.dev.status.im/tcp/30303/p2p/16Uiu2HAm8YokiNun9BkeA1ZRmhLbtNUvcwRr64F69tYj9fkGyuEP",
            "/dns4/delivery-02.ac-cn-hongkong-c.logos.dev.status.im/tcp/30303/p2p/16Uiu2HAkvwhGHKNry6LACrB8TmEFoCJKEX29XR5dDUzk3UT3UNSE",
        ],
    },
    Preset {
        name: "status.prod",
        cluster: 16,
        shard_count: 1,
        max_message_size: 1024 * 1024,
        rln: None,
        bootstrap: &[
            "enrtree://AMOJVZX4V6EXP7NTJPMAYJYST2QP6AJXYW76IU6VGJS7UVSNDYZG4@boot.prod.status.nodes.status.im",
            "/dns4/boot-01.do-ams3.status.prod.status.im/tcp/30303/p2p/16Uiu2HAmAR24Mbb6VuzoyUiGx42UenDkshENVDj4qnmmbabLvo31",
            "/dns4/boot-01.gc-us-central1-a.status.prod.status.im/tcp/30303/p2p/16Uiu2HAm8mUZ18tBWPXDQsaF7PbCKYA35z7WB2xNZH2EVq1qS8LJ",
            "/dns4/boot-01.ac-cn-hongkong-c.status.prod.status.im/tcp/30303/p2p/16Uiu2HAmGwcE8v7gmJNEWFtZtojYpPMTHy2jBLL6xRk33qgDxFWX",
        ],
    },
];

/// A public network. Parse one from its name: `twn`, `logos.test`, `logos.dev` or `status.prod`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Preset {
    /// Its name, as nwaku knows it.
    pub name: &'static str,
    /// Its cluster.
    pub cluster: u16,
    /// Its number of shards.
    pub shard_count: u16,
    /// Its limit on an encoded message, in bytes.
    pub max_message_size: usize,
    /// Its terms, if it enforces RLN.
    pub rln: Option<RlnNetwork>,
    bootstrap: &'static [&'static str],
}

/// Why a name gives no [`Preset`].
#[derive(Debug, thiserror::Error)]
pub enum PresetError {
    /// No network has this name.
    #[error("there is no preset {0:?}: choose one of {names}", names = names())]
    Unknown(String),
}

fn names() -> String {
    PRESETS.map(|preset| preset.name).join(", ")
}

impl Preset {
    /// The public network with this cluster and number of shards, if there is one.
    pub fn of(cluster: u16, shard_count: u16) -> Option<Self> {
        PRESETS.into_iter().find(|preset| (preset.cluster, preset.shard_count) == (cluster, shard_count))
    }

    /// The ways into the network.
    pub fn bootstrap(&self) -> Vec<Bootstrap> {
        self.bootstrap.iter().filter_map(|text| text.parse().ok()).collect()
    }

    /// A node that relays all shards of the network, and finds its peers by peer exchange. Where
    /// the network enforces RLN, it starts only once [`Config::rln`] is set.
    pub fn config(&self) -> Config {
        let discovery = DiscoveryConfig {
            bootstrap: self.bootstrap(),
            peer_exchange: true,
            public_only: true,
            ..Default::default()
        };
        Config {
            max_message_size: self.max_message_size,
            max_direct_peers: 0,
            colocation_limit: Some(5),
            discovery: Some(discovery),
            ..Config::new(self.cluster, self.shard_count)
        }
    }
}

impl FromStr for Preset {
    type Err = PresetError;

    fn from_str(name: &str) -> Result<Self, PresetError> {
        let found = PRESETS.into_iter().find(|preset| preset.name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| PresetError::Unknown(printable(name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_into_every_preset_parses() {
        for preset in PRESETS {
            assert_eq!(preset.name.parse::<Preset>().ok(), Preset::of(preset.cluster, preset.shard_count));
            assert_eq!(preset.bootstrap().iter().map(Bootstrap::to_string).collect::<Vec<_>>(), preset.bootstrap);
        }
    }

    #[test]
    fn an_unknown_name_is_told_what_to_choose() {
        let error = "other".parse::<Preset>().unwrap_err().to_string();
        assert!(error.ends_with("twn, logos.test, logos.dev, status.prod"), "{error}");
    }

    #[tokio::test]
    async fn the_waku_network_is_not_joined_without_rln() {
        let twn: Preset = "twn".parse().unwrap();
        assert_eq!(Some(twn.rln.unwrap().contract), "0xB9cd878C90E49F797B4431fBF4fb333108CB90e6".parse().ok());
        let discovery = DiscoveryConfig { public_only: true, ..Default::default() };
        let refusal = crate::Node::start(Config { discovery: Some(discovery), ..twn.config() }).await.unwrap_err();
        assert!(refusal.to_string().contains("RLN"), "{refusal}");
    }
}
