//! The limit on connections from one network address.

use std::{
    collections::HashMap,
    convert::Infallible,
    net::{IpAddr, Ipv6Addr},
    task::{Context, Poll},
};

use libp2p::{
    Multiaddr, PeerId,
    core::{Endpoint, transport::PortUse},
    multiaddr::Protocol,
    swarm::{
        ConnectionClosed, ConnectionDenied, ConnectionId, FromSwarm, ListenFailure, NetworkBehaviour, ToSwarm, dummy,
    },
};

/// Handshakes under way at once. One address may have half of them.
pub(crate) const MAX_HANDSHAKES: u32 = 512;

struct Accepted {
    origin: IpAddr,
    established: bool,
}

pub(crate) struct AddressLimit {
    limit: usize,
    connections: HashMap<ConnectionId, Accepted>,
}

impl AddressLimit {
    pub(crate) fn new(limit: u32) -> Self {
        Self { limit: limit as usize, connections: HashMap::new() }
    }
}

/// What counts as one address. An IPv6 host commonly has a whole /64.
fn origin(address: &Multiaddr) -> Option<IpAddr> {
    let ip = match address.iter().next()? {
        Protocol::Ip4(ip) => IpAddr::V4(ip),
        Protocol::Ip6(ip) => ip.to_canonical(),
        _ => return None,
    };
    match ip {
        _ if ip.is_loopback() => None,
        IpAddr::V4(_) => Some(ip),
        IpAddr::V6(ip) => Some(Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into()),
    }
}

impl NetworkBehaviour for AddressLimit {
    type ConnectionHandler = dummy::ConnectionHandler;
    type ToSwarm = Infallible;

    fn handle_pending_inbound_connection(
        &mut self,
        connection: ConnectionId,
        _: &Multiaddr,
        remote: &Multiaddr,
    ) -> Result<(), ConnectionDenied> {
        let Some(origin) = origin(remote) else {
            return Ok(());
        };
        let from_there = || self.connections.values().filter(|accepted| accepted.origin == origin);
        let handshakes = from_there().filter(|accepted| !accepted.established).count();
        if from_there().count() >= self.limit || handshakes >= MAX_HANDSHAKES as usize / 2 {
            return Err(ConnectionDenied::new(format!("too many connections from {origin}")));
        }
        self.connections.insert(connection, Accepted { origin, established: false });
        Ok(())
    }

    fn handle_established_inbound_connection(
        &mut self,
        connection: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: &Multiaddr,
    ) -> Result<dummy::ConnectionHandler, ConnectionDenied> {
        self.connections.entry(connection).and_modify(|accepted| accepted.established = true);
        Ok(dummy::ConnectionHandler)
    }

    fn handle_established_outbound_connection(
        &mut self,
        _: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: Endpoint,
        _: PortUse,
    ) -> Result<dummy::ConnectionHandler, ConnectionDenied> {
        Ok(dummy::ConnectionHandler)
    }

    fn on_swarm_event(&mut self, event: FromSwarm) {
        if let FromSwarm::ConnectionClosed(ConnectionClosed { connection_id, .. })
        | FromSwarm::ListenFailure(ListenFailure { connection_id, .. }) = event
        {
            self.connections.remove(&connection_id);
        }
    }

    fn on_connection_handler_event(&mut self, _: PeerId, _: ConnectionId, never: Infallible) {
        match never {}
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Poll<ToSwarm<Infallible, Infallible>> {
        Poll::Pending
    }
}

#[cfg(test)]
mod tests {
    use libp2p::swarm::ListenError;

    use super::*;

    fn accepts(limit: &mut AddressLimit, number: usize, remote: &str) -> bool {
        let remote = remote.parse().unwrap();
        limit.handle_pending_inbound_connection(ConnectionId::new_unchecked(number), &remote, &remote).is_ok()
    }

    #[test]
    fn each_address_or_prefix_has_its_own_count_and_loopback_has_none() {
        let mut limit = AddressLimit::new(1);
        let attempts = [
            ("/ip4/192.0.2.1/tcp/1", true),
            ("/ip6/::ffff:192.0.2.1/tcp/2", false),
            ("/ip4/192.0.2.2/tcp/1", true),
            ("/ip6/2001:db8::1/tcp/1", true),
            ("/ip6/2001:db8::2/tcp/1/ws", false),
            ("/ip4/127.0.0.1/tcp/1", true),
            ("/ip4/127.0.0.1/tcp/2", true),
        ];
        for (number, (remote, accepted)) in attempts.into_iter().enumerate() {
            assert_eq!(accepts(&mut limit, number, remote), accepted, "{remote}");
        }

        limit.on_swarm_event(FromSwarm::ListenFailure(ListenFailure {
            local_addr: &Multiaddr::empty(),
            send_back_addr: &Multiaddr::empty(),
            error: &ListenError::Aborted,
            connection_id: ConnectionId::new_unchecked(0),
            peer_id: None,
        }));
        assert!(accepts(&mut limit, 9, "/ip4/192.0.2.1/tcp/3"));
    }
}
