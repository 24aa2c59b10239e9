//! Which group a node enforces.

use std::{fmt, num::NonZeroU32, path::PathBuf, str::FromStr, sync::Arc};

use data_encoding::{HEXLOWER, HEXLOWER_PERMISSIVE};
use futures::future::BoxFuture;

use super::Credential;

/// Blanking shorter parts of a URL would leave little of an error's words.
#[cfg(any(feature = "rln", test))]
const SHORTEST_KEY: usize = 4;

/// Settings of RLN. Every node of a network needs the same group and epoch.
#[derive(Debug, Clone)]
pub struct RlnConfig {
    /// Who may send.
    pub group: RlnGroup,
    /// The length of an epoch.
    pub epoch_seconds: NonZeroU32,
    /// This node's membership. Without one it relays, and publishes only what comes with a proof.
    pub credential: Option<Credential>,
    /// With this, a message that is published without a proof gets one.
    pub message_ids: Option<Arc<dyn MessageIds>>,
    /// Does so for lightpush clients too, as nwaku does. Anyone who can connect then spends the quota.
    pub sponsor: bool,
}

impl RlnConfig {
    /// A node that checks proofs and makes none.
    pub fn new(group: RlnGroup, epoch_seconds: NonZeroU32) -> Self {
        Self { group, epoch_seconds, credential: None, message_ids: None, sponsor: false }
    }
}

/// Where the members are listed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RlnGroup {
    /// A file with each member's [line](Credential::line). Changes to it are picked up.
    File(PathBuf),
    /// A registry contract, read through its view functions.
    Chain {
        /// A node of the chain.
        rpc: RpcUrl,
        /// The registry.
        contract: Contract,
        /// The chain that `rpc` must serve. `None` takes any.
        chain_id: Option<u64>,
    },
}

/// The terms of a public network that enforces RLN.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RlnNetwork {
    /// The chain of its registry.
    pub chain_id: u64,
    /// The registry.
    pub contract: Contract,
    /// The length of its epochs.
    pub epoch_seconds: NonZeroU32,
}

/// Whose message wants an id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Spender {
    /// The application's, or that of a caller of the REST API.
    Own,
    /// A lightpush client's.
    Client,
}

/// Hands out a credential's message ids. Using one twice in an epoch gives away the secret.
pub trait MessageIds: fmt::Debug + Send + Sync {
    /// An id below the limit, for the epoch of `timestamp` in Unix nanoseconds; `None` if none is to be
    /// had. It must be on disk as used before it is returned.
    fn take(&self, timestamp: i64, spender: Spender) -> BoxFuture<'_, Option<u16>>;
}

/// Why text is not a setting of RLN.
#[derive(Debug, thiserror::Error)]
pub enum InvalidRlnSetting {
    /// Not an [`RpcUrl`].
    #[error(
        "the chain's RPC URL must look like https://host/path or http://host:8545; in a password or a key, write \
         / ? # @ as %2F %3F %23 %40"
    )]
    RpcUrl,
    /// Not a [`Contract`].
    #[error("a contract's address is 0x and 40 hexadecimal digits")]
    Contract,
}

/// The address of a contract.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Contract(pub [u8; 20]);

impl FromStr for Contract {
    type Err = InvalidRlnSetting;

    fn from_str(text: &str) -> Result<Self, InvalidRlnSetting> {
        from_hex(text.trim()).and_then(|bytes| bytes.try_into().ok()).map(Self).ok_or(InvalidRlnSetting::Contract)
    }
}

impl fmt::Display for Contract {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "0x{}", HEXLOWER.encode(&self.0))
    }
}

pub(super) fn from_hex(text: &str) -> Option<Vec<u8>> {
    HEXLOWER_PERMISSIVE.decode(text.strip_prefix("0x").unwrap_or(text).as_bytes()).ok()
}

/// A JSON-RPC endpoint. Providers put a key in the URL, so only its host is ever shown.
#[derive(Clone, PartialEq, Eq)]
pub struct RpcUrl(String);

impl RpcUrl {
    /// The whole URL.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Its host and port.
    pub fn host(&self) -> &str {
        self.parts().1
    }

    /// What stands between the scheme and the host, the host and port, and what follows.
    fn parts(&self) -> (&str, &str, &str) {
        let rest = self.0.split_once("://").map_or("", |(_, rest)| rest);
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        (user, host, tail)
    }

    /// `text` without whatever it repeats of the URL that could be a key.
    #[cfg(any(feature = "rln", test))]
    pub(crate) fn redact(&self, text: &str) -> String {
        let (user, host, tail) = self.parts();
        let parts = [user, tail].into_iter().flat_map(|it| it.split(['/', '?', '#', '=', '&', '@', ':']));
        // A provider repeats a key with its escapes undone.
        let between_escapes = parts.clone().flat_map(|part| {
            part.split('%').enumerate().filter_map(|(at, piece)| piece.get(if at == 0 { 0 } else { 2 }..))
        });
        let mut keys: Vec<_> = parts.chain(between_escapes).filter(|key| key.len() >= SHORTEST_KEY).collect();
        keys.sort_by_key(|key| std::cmp::Reverse(key.len()));
        keys.into_iter().fold(text.replace(&self.0, host), |text, key| text.replace(key, "…"))
    }
}

impl FromStr for RpcUrl {
    type Err = InvalidRlnSetting;

    fn from_str(text: &str) -> Result<Self, InvalidRlnSetting> {
        let url = Self(text.trim().to_owned());
        // A password with a bare `/`, `?` or `#` would otherwise pass for the host, and be shown.
        let (_, host, tail) = url.parts();
        let port = host.rsplit_once(']').map_or(host, |(_, rest)| rest).split_once(':');
        let usable = matches!(url.0.split_once("://"), Some(("http" | "https", _)))
            && url.0.bytes().all(|byte| byte.is_ascii_graphic() && !b"<>`".contains(&byte))
            && !host.is_empty()
            && port.is_none_or(|(_, port)| port.parse::<u16>().is_ok())
            && !tail.contains('@');
        usable.then_some(url).ok_or(InvalidRlnSetting::RpcUrl)
    }
}

impl fmt::Debug for RpcUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RpcUrl({})", self.host())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_shows_only_its_host() {
        for text in ["https://me:key@rpc.example:1/v3/key", "http://rpc.example:1?key", " http://rpc.example:1\n"] {
            assert_eq!(format!("{:?}", text.parse::<RpcUrl>().unwrap()), "RpcUrl(rpc.example:1)");
        }
        for text in ["wss://rpc.example", "rpc.example", "http://", "http://a b"] {
            assert!(text.parse::<RpcUrl>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_password_never_passes_for_the_host() {
        for text in ["me:key#1@host", "me:key/1@host", "me:key?1@host", "me:123/1@host", "me:key", "key#@host"] {
            assert!(format!("http://{text}").parse::<RpcUrl>().is_err(), "{text}");
        }
        for host in ["[::1]", "[::1]:8545"] {
            assert_eq!(format!("http://me:k%23y@{host}/").parse::<RpcUrl>().unwrap().host(), host);
        }
    }

    #[test]
    fn short_keys_are_taken_out_of_errors_too() {
        let url: RpcUrl = "https://me:open%23sesame@rpc.example/v3/badKEY12345?k=abcd".parse().unwrap();
        let text = format!("{} says: bad key badKEY12345, abcd or open#sesame", url.expose());
        assert_eq!(url.redact(&text), "rpc.example says: bad key …, … or …#…");
    }
}
