//! Choosing the ports to listen on and the addresses to give out.

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

use libp2p::{Multiaddr, PeerId, multiaddr::Protocol};
use tokio::net::TcpSocket;

use crate::StartError;

/// Checks that the address is free, and replaces port 0 by a real one.
///
/// libp2p listens with `SO_REUSEPORT`, under which two nodes would share a port without a word.
pub(crate) fn claim(address: &Multiaddr) -> Result<SocketAddr, StartError> {
    let mut parts = address.iter();
    let (ip, port) = match (parts.next(), parts.next(), parts.next()) {
        (Some(Protocol::Ip4(ip)), Some(Protocol::Tcp(port)), None) => (IpAddr::from(ip), port),
        (Some(Protocol::Ip6(ip)), Some(Protocol::Tcp(port)), None) => (IpAddr::from(ip), port),
        _ => return Err(StartError::UnsupportedAddress(address.clone())),
    };
    probe(SocketAddr::new(ip, port)).map_err(|cause| {
        let address = address.clone();
        match cause.kind() {
            io::ErrorKind::AddrInUse => StartError::PortTaken { address, port },
            _ => StartError::Listen { address, cause },
        }
    })
}

fn probe(address: SocketAddr) -> io::Result<SocketAddr> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // Connections left over from an earlier run do not make a port taken.
    #[cfg(unix)]
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.local_addr()
}

pub(crate) fn multiaddr(address: SocketAddr) -> Multiaddr {
    Multiaddr::from(address.ip()).with(Protocol::Tcp(address.port()))
}

/// One address for each interface that is listened on, loopback last.
pub(crate) fn reachable(bound: &[SocketAddr]) -> Vec<Multiaddr> {
    let mut addresses = Vec::new();
    for address in bound {
        if address.ip().is_unspecified() {
            let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
            addresses.extend(
                interfaces
                    .iter()
                    .filter(|interface| !interface.is_link_local())
                    .map(|interface| SocketAddr::new(interface.ip(), address.port()))
                    .filter(|candidate| candidate.is_ipv4() == address.is_ipv4()),
            );
        } else {
            addresses.push(*address);
        }
    }
    addresses.sort_by_key(|address| address.ip().is_loopback());
    addresses.into_iter().map(multiaddr).collect()
}

/// Ends the address with the peer's id, unless it ends with an id already.
pub(crate) fn with_peer(address: Multiaddr, peer: PeerId) -> Multiaddr {
    address.with_p2p(peer).unwrap_or_else(|unchanged| unchanged)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcard_expands_to_interfaces_with_loopback_last() {
        let bound = ["0.0.0.0:7".parse().unwrap(), "192.0.2.1:8".parse().unwrap()];
        let addresses: Vec<_> = reachable(&bound).iter().map(Multiaddr::to_string).collect();
        assert!(addresses.contains(&"/ip4/192.0.2.1/tcp/8".to_owned()));
        assert!(addresses.iter().all(|address| !address.starts_with("/ip4/0.0.0.0/")));
        assert_eq!(addresses.last().unwrap(), "/ip4/127.0.0.1/tcp/7");
    }
}
