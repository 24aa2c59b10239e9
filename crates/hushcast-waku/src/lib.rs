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
pub use sharding::{InvalidContentTopic, auto_shard};
pub use store::{
    ArchiveError, InvalidRetention, InvalidStoreUrl, Retention, StoreConfig, StoreEntry, StoreError, StorePage,
    StoreQuery, StoreUrl, SyncConfig,
};
pub use subscription::{Delivery, Subscription};

use std::sync::{
    Mutex, MutexGuard, PoisonError,
    atomic::{AtomicU64, Ordering},
};

/// Locks state that every update leaves consistent, so that poisoning means nothing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Requests must carry an id, although each has a stream to itself.
fn request_id() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed).to_string()
}

/// Makes text from a peer fit to show: short, and without control characters.
fn printable(text: &str) -> String {
    text.chars().filter(|c| !c.is_control()).take(256).collect()
}
