//! The settings of discovery.

use std::{fmt, net::SocketAddr, path::PathBuf, str::FromStr};

use super::{Enr, EnrTree};
use crate::{Multiaddr, multiaddr::Protocol, printable};

/// How a node finds peers that nobody named. A node that has these settings also lets others find
/// it, and answers peer exchange.
#[derive(Debug, Clone, Default)]
pub struct DiscoveryConfig {
    /// Where to begin. Unlike [`Config::peers`](crate::Config::peers), these are dialled only while
    /// they are needed, and never count as wanted.
    pub bootstrap: Vec<Bootstrap>,
    /// Runs discv5 on this UDP port, at the IP address of the first listener. Port 0 picks a free
    /// one. Needs the `discv5` feature.
    pub discv5_port: Option<u16>,
    /// Asks connected peers for more peers.
    pub peer_exchange: bool,
    /// Whom to ask for the lists in [`Bootstrap::Tree`]. None means the system's name servers.
    pub name_servers: Vec<SocketAddr>,
    /// Where to remember the peers that have been connected, so that the next run needs no bootstrap node.
    pub peers_file: Option<PathBuf>,
    /// Ignores loopback and private IP addresses in what strangers say of themselves.
    pub public_only: bool,
}

/// A way into a network. It is parsed from, and displayed as, the usual text of each kind.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Bootstrap {
    /// A node's record, `enr:…`. discv5 can begin only from these.
    Enr(Enr),
    /// A signed list of records in the DNS, `enrtree://…`.
    Tree(EnrTree),
    /// A node's address, ending with `/p2p/` and its id.
    Address(Multiaddr),
}

/// The text is no way into a network.
#[derive(Debug, thiserror::Error)]
#[error("cannot bootstrap from {text:?}: {reason}")]
pub struct InvalidBootstrap {
    text: String,
    reason: &'static str,
}

impl FromStr for Bootstrap {
    type Err = InvalidBootstrap;

    fn from_str(text: &str) -> Result<Self, InvalidBootstrap> {
        let parsed = match text.split_once(':') {
            Some(("enr", _)) => text.parse().map(Self::Enr).map_err(|_| "the record is cut short or wrongly signed"),
            Some(("enrtree", _)) => EnrTree::parse(text).map(Self::Tree).ok_or("write a list as enrtree://KEY@DOMAIN"),
            _ => (text.parse().ok())
                .filter(|address: &Multiaddr| matches!(address.iter().last(), Some(Protocol::P2p(_))))
                .map(Self::Address)
                .ok_or("give a record (enr:…), a list (enrtree://…) or an address that ends with /p2p/ and an id"),
        };
        parsed.map_err(|reason| InvalidBootstrap { text: printable(text), reason })
    }
}

impl fmt::Display for Bootstrap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Enr(record) => record.fmt(f),
            Self::Tree(tree) => tree.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unusable_text_is_refused_with_the_form_to_use() {
        for (text, hint) in [
            ("enr:-abc", "cut short"),
            ("enrtree://nodes.example.org", "KEY@DOMAIN"),
            ("/ip4/127.0.0.1/tcp/1", "/p2p/"),
            ("", "/p2p/"),
        ] {
            let error = text.parse::<Bootstrap>().unwrap_err().to_string();
            assert!(error.contains(hint), "{error}");
        }
    }
}
