//! A native [Waku](https://waku.org) node to embed in a Rust program.
//!
//! A [`Node`] relays messages on the shards of one cluster, can keep them in a store, and is both
//! client and server of the store, filter and lightpush protocols. Where the specifications and
//! the reference node, nwaku, differ, it follows nwaku. It needs a tokio runtime.
//!
//! ```no_run
#![doc = include_str!("../examples/node.rs")]
//! ```

mod clock;
mod config;
mod discovery;
mod filter;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
#[cfg(feature = "rln")]
mod https;
mod lightpush;
mod message;
mod metadata;
mod metrics;
mod node;
mod peer;
mod relay;
#[cfg(feature = "rest")]
mod rest;
mod rln;
mod sharding;
mod store;
mod subscription;

pub use bytes::Bytes;
pub use clock::PeerTime;
pub use config::Config;
pub use discovery::{
    Bootstrap, Capability, DiscoveryConfig, DiscoveryError, Enr, EnrTree, ExchangeError, InvalidBootstrap, InvalidEnr,
    Preset, PresetError,
};
pub use filter::{Filter, FilterClientConfig, FilterError, FilterServerConfig, FilterTopic};
#[cfg(feature = "rln")]
#[doc(hidden)]
pub use https::http_client;
pub use hushcast_net::{
    AddressError, Certificate, CertificateError, InvalidKey, Limits, Multiaddr, NodeKey, PeerId, Quota, StreamError,
    multiaddr,
};
pub use lightpush::LightpushError;
pub use message::{MessageHash, Received, WakuMessage};
pub use node::{Node, StartError};
pub use peer::Peer;
pub use relay::{PublishError, Published};
pub use rln::{
    Contract, Credential, InvalidRlnSetting, KeystoreError, MessageIds, ProofFault, Registration, Rln, RlnConfig,
    RlnError, RlnGroup, RlnNetwork, RlnStatus, RpcUrl, Spender,
};
pub use sharding::{InvalidContentTopic, MAX_SHARDS, auto_shard};
pub use store::{
    ArchiveError, InvalidRetention, InvalidStoreUrl, Retention, StoreConfig, StoreEntry, StoreError, StorePage,
    StoreQuery, StoreUrl, SyncConfig,
};
pub use subscription::{Delivery, Subscription};

use std::sync::atomic::{AtomicU64, Ordering};

use hushcast_net::lock;

/// Requests must carry an id, although each has a stream to itself.
fn request_id() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed).to_string()
}

/// Makes text from a peer fit to show: short, and without control characters.
fn printable(text: &str) -> String {
    text.chars().filter(|c| !c.is_control()).take(256).collect()
}
