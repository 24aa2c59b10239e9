//! The limits on connections that peers have established: from one network address, and from all.

use std::{
    collections::{HashMap, VecDeque},
    convert::Infallible,
    net::{IpAddr, Ipv6Addr, SocketAddr},
    task::{Context, Poll},
    time::Duration,
};

use libp2p::{
    Multiaddr, PeerId,
    core::{Endpoint, transport::PortUse},
    multiaddr::Protocol,
    swarm::{
        CloseConnection, ConnectionClosed, ConnectionDenied, ConnectionId, FromSwarm, ListenFailure, NetworkBehaviour,
        ToSwarm, dummy,
    },
};

use crate::limits::Pace;

/// On a full node, an address with more connections than this gives one up for a newcomer. Without such a crowd the
/// node is simply in demand, and taking turns would only have everyone reconnect for ever.
const CROWD: usize = 8;
/// Behind a proxy the crowd may be honest, and each one displaced comes back to displace another. The rest are
/// refused, and back off.
const SWAPS_WITHIN_A_CROWD_PER_SECOND: u32 = 16;

pub(crate) fn socket_of(address: &Multiaddr) -> Option<SocketAddr> {
    let mut parts = address.iter();
    match (parts.next()?, parts.next()?) {
        (Protocol::Ip4(ip), Protocol::Tcp(port)) => Some((ip, port).into()),
        (Protocol::Ip6(ip), Protocol::Tcp(port)) => Some((ip, port).into()),
        _ => None,
    }
}

/// What counts as one address. An IPv6 host commonly has a whole /64.
pub(crate) fn origin(ip: IpAddr) -> IpAddr {
    match ip.to_canonical() {
        IpAddr::V6(ip) if !ip.is_loopback() => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
        ip => ip,
    }
}

pub(crate) struct AddressLimit {
    total: usize,
    per_address: usize,
    /// Each address's connections, oldest first.
    crowds: HashMap<IpAddr, Vec<(PeerId, ConnectionId)>>,
    origins: HashMap<ConnectionId, IpAddr>,
    displaced: VecDeque<(PeerId, ConnectionId)>,
    swaps: Pace,
}

impl AddressLimit {
    pub(crate) fn new(total: usize, per_address: usize) -> Self {
        let swaps = Pace::new(SWAPS_WITHIN_A_CROWD_PER_SECOND, Duration::from_secs(1));
        Self { total, per_address, crowds: HashMap::new(), origins: HashMap::new(), displaced: VecDeque::new(), swaps }
    }

    /// Fails if there is no room for one more from there. Returns the connection that has to make room, if any.
    fn check(&self, from: IpAddr) -> Result<Option<(PeerId, ConnectionId)>, ConnectionDenied> {
        // Loopback may be a proxy.
        if !from.is_loopback() && self.crowds.get(&from).map_or(0, Vec::len) >= self.per_address {
            return Err(ConnectionDenied::new(format!("too many connections from {from}")));
        }
        if self.origins.len() < self.total {
            return Ok(None);
        }
        let largest = self.crowds.values().max_by_key(|crowd| crowd.len()).filter(|crowd| crowd.len() > CROWD);
        // The middle one, which spares both those that were here before the crowd and those that have just come.
        largest.map(|crowd| Some(crowd[crowd.len() / 2])).ok_or_else(|| ConnectionDenied::new("too many connections"))
    }

    fn remove(&mut self, connection: ConnectionId) {
        let Some(from) = self.origins.remove(&connection) else { return };
        let crowd = self.crowds.entry(from).or_default();
        crowd.retain(|&(_, other)| other != connection);
        if crowd.is_empty() {
            self.crowds.remove(&from);
        }
    }
}

fn origin_of(remote: &Multiaddr) -> Result<IpAddr, ConnectionDenied> {
    socket_of(remote).map(|socket| origin(socket.ip())).ok_or_else(|| ConnectionDenied::new("not a TCP connection"))
}

impl NetworkBehaviour for AddressLimit {
    type ConnectionHandler = dummy::ConnectionHandler;
    type ToSwarm = Infallible;

    /// Spares a handshake that would be in vain.
    fn handle_pending_inbound_connection(
        &mut self,
        _: ConnectionId,
        _: &Multiaddr,
        remote: &Multiaddr,
    ) -> Result<(), ConnectionDenied> {
        self.check(origin_of(remote)?).map(drop)
    }

    fn handle_established_inbound_connection(
        &mut self,
        connection: ConnectionId,
        peer: PeerId,
        _: &Multiaddr,
        remote: &Multiaddr,
    ) -> Result<dummy::ConnectionHandler, ConnectionDenied> {
        let from = origin_of(remote)?;
        if let Some(displaced) = self.check(from)? {
            if self.origins.get(&displaced.1) == Some(&from) && !self.swaps.try_charge(1) {
                return Err(ConnectionDenied::new("too many connections"));
            }
            self.remove(displaced.1);
            self.displaced.push_back(displaced);
        }
        self.origins.insert(connection, from);
        self.crowds.entry(from).or_default().push((peer, connection));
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
            self.remove(connection_id);
        }
    }

    fn on_connection_handler_event(&mut self, _: PeerId, _: ConnectionId, never: Infallible) {
        match never {}
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Poll<ToSwarm<Infallible, Infallible>> {
        self.displaced.pop_front().map_or(Poll::Pending, |(peer_id, connection)| {
            Poll::Ready(ToSwarm::CloseConnection { peer_id, connection: CloseConnection::One(connection) })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(limit: &mut AddressLimit, number: usize, remote: &str) -> bool {
        let (connection, remote) = (ConnectionId::new_unchecked(number), remote.parse().unwrap());
        limit.handle_established_inbound_connection(connection, PeerId::random(), &remote, &remote).is_ok()
    }

    #[test]
    fn each_address_or_prefix_has_its_own_count_and_loopback_has_none() {
        let mut limit = AddressLimit::new(100, 1);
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

        limit.remove(ConnectionId::new_unchecked(0));
        assert!(accepts(&mut limit, 9, "/ip4/192.0.2.1/tcp/3"));
    }

    #[tokio::test(start_paused = true)]
    async fn on_a_full_node_the_largest_crowd_makes_room_and_keeps_its_oldest_and_newest() {
        let mut limit = AddressLimit::new(21, 512);
        assert!(accepts(&mut limit, 0, "/ip4/192.0.2.2/tcp/1"));
        assert_eq!((1..=100).filter(|&number| accepts(&mut limit, number, "/ip4/192.0.2.1/tcp/1")).count(), 20 + 16);
        let mut kept = (0..=10).chain(27..=36).map(ConnectionId::new_unchecked);
        assert!(kept.all(|connection| limit.origins.contains_key(&connection)));
        assert!(accepts(&mut limit, 101, "/ip4/192.0.2.3/tcp/1"), "other addresses wait for no turn");
        assert_eq!((limit.origins.len(), limit.displaced.len()), (21, 17));
    }
}
