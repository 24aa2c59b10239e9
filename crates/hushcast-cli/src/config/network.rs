//! What the options say of discovery and of the store.

use hushcast::{Discovery, StoreUrl, SyncConfig};

use super::NodeOptions;
use crate::failure::{Failure, Outcome};

/// As nwaku's.
const DISCV5_PORT: u16 = 9000;

impl NodeOptions {
    pub(super) fn names_discovery(&self) -> bool {
        let discv5 = self.discv5 || self.discv5_port.is_some();
        discv5 || self.preset.is_some() || self.peer_exchange || !self.bootstrap.is_empty()
    }

    /// `None` leaves the home to what it remembers.
    pub(super) fn discovery(&self) -> Option<Discovery> {
        if self.no_discovery {
            return Some(Discovery::default());
        }
        self.names_discovery().then(|| Discovery {
            preset: self.preset,
            bootstrap: self.bootstrap.clone(),
            discv5_port: self.discv5_port.or((self.discv5 || self.preset.is_some()).then_some(DISCV5_PORT)),
            peer_exchange: self.peer_exchange,
            name_servers: self.dns_server.clone(),
        })
    }

    /// Not left to the parser, whose errors would show the password.
    pub(super) fn store_url(&self) -> Outcome<Option<StoreUrl>> {
        self.store_url.as_deref().map(str::parse).transpose().map_err(Failure::usage)
    }

    pub(super) fn store_sync(&self) -> Option<SyncConfig> {
        let (defaults, interval, range) = (SyncConfig::default(), self.store_sync_interval, self.store_sync_range);
        (self.store_sync || interval.or(range).is_some()).then(|| SyncConfig {
            interval: interval.map_or(defaults.interval, Into::into),
            range: range.map_or(defaults.range, Into::into),
            ..defaults
        })
    }

    pub(super) fn names_a_store(&self) -> bool {
        !self.retention.is_empty() || self.store_url.is_some() || self.store_sync().is_some()
    }
}
