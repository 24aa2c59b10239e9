//! The public Waku networks, as logos-delivery listed them in August 2026.

use std::str::FromStr;

use super::{Bootstrap, DiscoveryConfig};
use crate::{Config, printable};

/// The Waku Network.
const ENFORCES_RLN: &str = "twn";

const PRESETS: [Preset; 3] = [
    Preset {
        name: "logos.test",
        cluster: 2,
        shard_count: 8,
        max_message_size: 150 * 1024,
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
        bootstrap: &[
            "enrtree://AMOJVZX4V6EXP7NTJPMAYJYST2QP6AJXYW76IU6VGJS7UVSNDYZG4@boot.prod.status.nodes.status.im",
            "/dns4/boot-01.do-ams3.status.prod.status.im/tcp/30303/p2p/16Uiu2HAmAR24Mbb6VuzoyUiGx42UenDkshENVDj4qnmmbabLvo31",
            "/dns4/boot-01.gc-us-central1-a.status.prod.status.im/tcp/30303/p2p/16Uiu2HAm8mUZ18tBWPXDQsaF7PbCKYA35z7WB2xNZH2EVq1qS8LJ",
            "/dns4/boot-01.ac-cn-hongkong-c.status.prod.status.im/tcp/30303/p2p/16Uiu2HAmGwcE8v7gmJNEWFtZtojYpPMTHy2jBLL6xRk33qgDxFWX",
        ],
    },
];

/// A public network. Parse one from its name: `logos.test`, `logos.dev` or `status.prod`.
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
    bootstrap: &'static [&'static str],
}

/// Why a name gives no [`Preset`].
#[derive(Debug, thiserror::Error)]
pub enum PresetError {
    /// No network has this name.
    #[error("there is no preset {0:?}: choose one of {names}", names = names())]
    Unknown(String),
    /// The network would reject this node's messages, and then the node.
    #[error(
        "the network {0} rejects every message without an RLN proof, and this version can neither make nor check \
         one: choose one of {names}",
        names = names()
    )]
    NeedsRln(String),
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

    /// A node that relays all shards of the network, and finds its peers by peer exchange.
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
        if name.eq_ignore_ascii_case(ENFORCES_RLN) {
            return Err(PresetError::NeedsRln(name.to_owned()));
        }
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
    fn refusals_say_why_and_what_to_choose() {
        for (name, cause) in [("twn", "RLN proof"), ("other", "no preset")] {
            let error = name.parse::<Preset>().unwrap_err().to_string();
            assert!(error.contains(cause) && error.ends_with("logos.test, logos.dev, status.prod"), "{error}");
        }
    }
}
