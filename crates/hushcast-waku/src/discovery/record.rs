//! Ethereum node records (EIP-778), with the keys that Waku adds to them.

use std::{fmt, iter, net::IpAddr, str::FromStr, sync::Arc};

use alloy_rlp::Decodable;
use bytes::Bytes;
use enr::{CombinedKey, EnrPublicKey};
use libp2p_identity::{PublicKey, secp256k1};

use super::{Capability, DiscoveryError};
use crate::{Config, Multiaddr, NodeKey, PeerId, message::now, multiaddr::Protocol, sharding::MAX_SHARDS};

pub(super) type Signed = enr::Enr<CombinedKey>;

const CAPABILITIES: &str = "waku2";
const ADDRESSES: &str = "multiaddrs";
const SHARD_LIST: &str = "rs";
const SHARD_BITS: &str = "rsv";
/// From this many shards on, a record holds a bit for each in place of a list.
const LONG_LIST: usize = 64;

/// A node's signed statement of where it is and what it serves. Its text begins with `enr:`.
#[derive(Clone, PartialEq, Eq)]
pub struct Enr {
    signed: Arc<Signed>,
    peer_id: PeerId,
}

/// The text or the bytes are not a valid record.
#[derive(Debug, thiserror::Error)]
#[error("not a node record signed with a secp256k1 key: copy the whole of it, from enr: on")]
pub struct InvalidEnr;

impl Enr {
    /// The node that signed it.
    pub fn peer_id(&self) -> PeerId {
        self.peer_id
    }

    /// Of two records of one node, the newer has the higher number.
    pub fn sequence(&self) -> u64 {
        self.signed.seq()
    }

    /// Where the node listens, each address ending with `/p2p/…`.
    pub fn addresses(&self) -> Vec<Multiaddr> {
        let record = &self.signed;
        let v4 = record.ip4().map(IpAddr::from).zip(record.tcp4());
        let v6 = record.ip6().map(IpAddr::from).zip(record.tcp6().or(record.tcp4()));
        let plain = v4.into_iter().chain(v6).map(|(ip, port)| Multiaddr::from(ip).with(Protocol::Tcp(port)));
        let listed = self.field(ADDRESSES).unwrap_or_default();
        let mut addresses = Vec::new();
        for address in plain.chain(decode_addresses(&listed)) {
            addresses.extend(address.with_p2p(self.peer_id).ok().filter(|address| !addresses.contains(address)));
        }
        addresses
    }

    /// What the node serves.
    pub fn capabilities(&self) -> Vec<Capability> {
        let bits = self.field(CAPABILITIES).and_then(|bits| bits.first().copied()).unwrap_or(0);
        Capability::ALL.into_iter().filter(|capability| bits & capability.bit() != 0).collect()
    }

    /// The node's cluster and its shards there, if it names them.
    pub fn shards(&self) -> Option<(u16, Vec<u16>)> {
        let listed = self.field(SHARD_LIST).and_then(|value| decode_shard_list(&value));
        listed.or_else(|| decode_shard_bits(&self.field(SHARD_BITS)?))
    }

    /// Addresses that do not fit in a record's 300 bytes are left out, the last first.
    pub(super) fn sign(
        config: &Config,
        addresses: &[Multiaddr],
        udp_port: Option<u16>,
        capabilities: &[Capability],
    ) -> Result<Self, DiscoveryError> {
        let is_loopback = |address: &Multiaddr| ip_of(address).is_some_and(|ip| ip.is_loopback());
        let only_loopback = addresses.iter().all(is_loopback);
        let mut listed: Vec<Multiaddr> = (addresses.iter().filter(|address| only_loopback || !is_loopback(address)))
            .map(|address| address.iter().filter(|part| !matches!(part, Protocol::P2p(_))).collect())
            .collect();

        let mut builder = Signed::builder();
        // Nothing is kept between runs, so the time is what makes this record newer than the last.
        builder.seq(now().unsigned_abs() / 1_000_000);
        builder.add_value(CAPABILITIES, &[capabilities.iter().map(|capability| capability.bit()).sum::<u8>()]);
        if !config.shards.is_empty() {
            let (key, value) = encode_shards(config.cluster, &config.shards);
            builder.add_value(key, &value.as_slice());
        }
        if let Some(ip) = listed.iter().filter_map(ip_of).min_by_key(IpAddr::is_ipv6) {
            builder.ip(ip);
            let tcp_port = listed.iter().find_map(|address| tcp_port(address).filter(|_| ip_of(address) == Some(ip)));
            let [tcp, udp] = if ip.is_ipv4() { ["tcp", "udp"] } else { ["tcp6", "udp6"] };
            for (key, port) in [(tcp, tcp_port), (udp, udp_port)] {
                port.map(|port| builder.add_value(key, &port));
            }
            listed.retain(|address| {
                tcp_port.is_none_or(|port| *address != Multiaddr::from(ip).with(Protocol::Tcp(port)))
            });
        }

        let failed = |error| DiscoveryError::Settings(format!("cannot sign this node's record: {error}"));
        let key = signing_key(&config.key)?;
        let mut signed = builder.build(&key).map_err(failed)?;
        let mut value = Vec::new();
        for address in listed {
            let longer = [&value[..], &(address.len() as u16).to_be_bytes(), address.as_ref()].concat();
            if let Ok(fuller) = builder.add_value(ADDRESSES, &longer.as_slice()).build(&key) {
                (signed, value) = (fuller, longer);
            }
        }
        Ok(Self { signed: Arc::new(signed), peer_id: config.key.peer_id() })
    }

    pub(super) fn from_signed(signed: Signed) -> Result<Self, InvalidEnr> {
        let key = secp256k1::PublicKey::try_from_bytes(&signed.public_key().encode()).map_err(|_| InvalidEnr)?;
        Ok(Self { signed: Arc::new(signed), peer_id: PublicKey::from(key).to_peer_id() })
    }

    pub(super) fn signed(&self) -> &Signed {
        &self.signed
    }

    pub(super) fn from_rlp(mut bytes: &[u8]) -> Result<Self, InvalidEnr> {
        Self::from_signed(Signed::decode(&mut bytes).map_err(|_| InvalidEnr)?)
    }

    pub(super) fn to_rlp(&self) -> Vec<u8> {
        alloy_rlp::encode(self.signed())
    }

    fn field(&self, key: &str) -> Option<Bytes> {
        self.signed.get_decodable(key)?.ok()
    }
}

impl FromStr for Enr {
    type Err = InvalidEnr;

    fn from_str(text: &str) -> Result<Self, InvalidEnr> {
        Self::from_signed(text.parse().map_err(|_| InvalidEnr)?)
    }
}

impl fmt::Display for Enr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.signed.to_base64())
    }
}

impl fmt::Debug for Enr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Enr({} #{})", self.peer_id, self.sequence())
    }
}

pub(super) fn signing_key(key: &NodeKey) -> Result<CombinedKey, DiscoveryError> {
    CombinedKey::secp256k1_from_bytes(&mut *key.to_bytes()).map_err(|error| DiscoveryError::Settings(error.to_string()))
}

pub(super) fn ip_of(address: &Multiaddr) -> Option<IpAddr> {
    match address.iter().next()? {
        Protocol::Ip4(ip) => Some(ip.into()),
        Protocol::Ip6(ip) => Some(IpAddr::from(ip).to_canonical()),
        _ => None,
    }
}

/// Whether a stranger's multiaddr may be dialled. Transports differ in which of several hosts they
/// would take, so it must have just one.
pub(super) fn may_dial(address: &Multiaddr, public_only: bool) -> bool {
    use Protocol::{Dns, Dns4, Dns6, Dnsaddr, Ip4, Ip6};

    let is_host = |part| matches!(part, Ip4(_) | Ip6(_) | Dns(_) | Dns4(_) | Dns6(_) | Dnsaddr(_));
    !address.iter().skip(1).any(is_host) && ip_of(address).is_none_or(|ip| may_contact(ip, public_only))
}

/// Whether an address that a stranger gives may be contacted.
pub(super) fn may_contact(ip: IpAddr, public_only: bool) -> bool {
    let (link_local, private) = match ip {
        IpAddr::V4(ip) => (ip.is_link_local() || ip.is_broadcast(), ip.is_private()),
        IpAddr::V6(ip) => (ip.is_unicast_link_local(), ip.is_unique_local()),
    };
    !(ip.is_unspecified() || ip.is_multicast() || link_local || public_only && (private || ip.is_loopback()))
}

/// The port of an address that is plain TCP.
fn tcp_port(address: &Multiaddr) -> Option<u16> {
    match address.iter().skip(1).collect::<Vec<_>>()[..] {
        [Protocol::Tcp(port)] => Some(port),
        _ => None,
    }
}

fn decode_addresses(mut value: &[u8]) -> impl Iterator<Item = Multiaddr> {
    let entries = iter::from_fn(move || {
        let (length, rest) = value.split_first_chunk()?;
        let entry;
        (entry, value) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
        Some(entry)
    });
    entries.filter(|entry| !entry.is_empty()).filter_map(|entry| entry.to_vec().try_into().ok())
}

fn encode_shards(cluster: u16, shards: &[u16]) -> (&'static str, Vec<u8>) {
    if shards.len() >= LONG_LIST {
        return (SHARD_BITS, encode_shard_bits(cluster, shards));
    }
    let list = shards.iter().flat_map(|shard| shard.to_be_bytes());
    (SHARD_LIST, cluster.to_be_bytes().into_iter().chain([shards.len() as u8]).chain(list).collect())
}

/// Bits count from the low end of each byte, as in nwaku and go-waku but not the specification.
fn encode_shard_bits(cluster: u16, shards: &[u16]) -> Vec<u8> {
    let mut bits = [0; MAX_SHARDS as usize / 8];
    for shard in shards {
        bits[usize::from(shard / 8)] |= 1 << (shard % 8);
    }
    [&cluster.to_be_bytes()[..], &bits].concat()
}

fn decode_shard_list(value: &[u8]) -> Option<(u16, Vec<u16>)> {
    let (&[high, low, count], list) = value.split_first_chunk()?;
    let shards = list.as_chunks().0.iter().copied().map(u16::from_be_bytes);
    (list.len() == 2 * usize::from(count)).then(|| (u16::from_be_bytes([high, low]), shards.collect()))
}

fn decode_shard_bits(value: &[u8]) -> Option<(u16, Vec<u16>)> {
    let (cluster, bits) = value.split_first_chunk()?;
    let shards = (0..MAX_SHARDS).filter(|shard| bits[usize::from(shard / 8)] & 1 << (shard % 8) != 0);
    (bits.len() * 8 == usize::from(MAX_SHARDS)).then(|| (u16::from_be_bytes(*cluster), shards.collect()))
}

#[cfg(test)]
pub(super) mod tests;
