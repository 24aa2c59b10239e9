//! Choosing the ports to listen on and the addresses to give out.

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

use libp2p::{Multiaddr, PeerId, multiaddr::Protocol};
use tokio::net::TcpSocket;

use crate::StartError;

/// An address to listen on.
pub(crate) struct Listener {
    socket: SocketAddr,
    /// What runs over TCP: nothing, or one of the spellings of WebSocket.
    layers: Vec<Protocol<'static>>,
}

impl Listener {
    /// Checks that the address is free, and replaces port 0 by a real one.
    ///
    /// libp2p listens with `SO_REUSEPORT`, under which two nodes would share a port without a word.
    pub(crate) fn claim(address: &Multiaddr, has_certificate: bool) -> Result<Self, StartError> {
        let unsupported = || StartError::UnsupportedAddress(address.clone());
        let mut parts = address.iter().map(Protocol::acquire);
        let (ip, port) = match (parts.next(), parts.next()) {
            (Some(Protocol::Ip4(ip)), Some(Protocol::Tcp(port))) => (IpAddr::from(ip), port),
            (Some(Protocol::Ip6(ip)), Some(Protocol::Tcp(port))) => (IpAddr::from(ip), port),
            _ => return Err(unsupported()),
        };
        let layers: Vec<_> = parts.collect();
        match layers[..] {
            [] | [Protocol::Ws(_)] => {}
            [Protocol::Wss(_)] | [Protocol::Tls, Protocol::Ws(_)] if has_certificate => {}
            [Protocol::Wss(_)] | [Protocol::Tls, Protocol::Ws(_)] => {
                return Err(StartError::NoCertificate(address.clone()));
            }
            _ => return Err(unsupported()),
        }
        let socket = probe(SocketAddr::new(ip, port)).map_err(|cause| {
            let address = address.clone();
            match cause.kind() {
                io::ErrorKind::AddrInUse => StartError::PortTaken { address, port },
                _ => StartError::Listen { address, cause },
            }
        })?;
        Ok(Self { socket, layers })
    }

    pub(crate) fn socket(&self) -> SocketAddr {
        self.socket
    }

    pub(crate) fn address(&self) -> Multiaddr {
        self.address_at(self.socket.ip())
    }

    fn address_at(&self, ip: IpAddr) -> Multiaddr {
        [ip.into(), Protocol::Tcp(self.socket.port())].into_iter().chain(self.layers.iter().cloned()).collect()
    }
}

fn probe(address: SocketAddr) -> io::Result<SocketAddr> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // Connections left over from an earlier run do not make a port taken.
    #[cfg(unix)]
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.local_addr()
}

/// One address for each interface that is listened on, loopback last.
pub(crate) fn reachable(listeners: &[Listener]) -> Vec<Multiaddr> {
    let mut found = Vec::new();
    for listener in listeners {
        let bound = listener.socket.ip();
        if bound.is_unspecified() {
            let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
            let ips = interfaces.iter().filter(|interface| !interface.is_link_local()).map(|interface| interface.ip());
            found.extend(ips.filter(|ip| ip.is_ipv4() == bound.is_ipv4()).map(|ip| (ip, listener)));
        } else {
            found.push((bound, listener));
        }
    }
    found.sort_by_key(|(ip, _)| ip.is_loopback());
    found.into_iter().map(|(ip, listener)| listener.address_at(ip)).collect()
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
        let bound = ["0.0.0.0:7", "192.0.2.1:8"].map(|at| Listener { socket: at.parse().unwrap(), layers: Vec::new() });
        let addresses: Vec<_> = reachable(&bound).iter().map(Multiaddr::to_string).collect();
        assert!(addresses.contains(&"/ip4/192.0.2.1/tcp/8".to_owned()));
        assert!(addresses.iter().all(|address| !address.starts_with("/ip4/0.0.0.0/")));
        assert_eq!(addresses.last().unwrap(), "/ip4/127.0.0.1/tcp/7");
    }
}
