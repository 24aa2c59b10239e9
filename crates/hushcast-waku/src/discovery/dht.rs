//! discv5 under Waku's protocol id: random lookups, whose finds go in the book.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Weak},
    time::Duration,
};

use discv5::{ConfigBuilder, Discv5, Event, ListenConfig, ProtocolIdentity, RateLimiterBuilder};
use enr::NodeId;
use tokio::{
    net::UdpSocket,
    time::{sleep, timeout},
};

use super::{
    Bootstrap, DiscoveryError, Enr, Shared,
    book::Source,
    record::{Signed, ip_of, may_contact, signing_key},
};
use crate::{Multiaddr, NodeKey, lock};

const IDENTITY: ProtocolIdentity = ProtocolIdentity { protocol_id: *b"d5waku", protocol_version: [0, 1] };
/// With fewer live nodes than this, the routing table is topped up from the book.
const THIN_TABLE: usize = 8;
/// Each makes the library remember a challenge. Further ones are dropped.
const UNSOLICITED_PACKETS_PER_SECOND: u64 = 500;

/// The UDP port, which the library's tasks let go of a moment after they are told to stop.
pub(super) struct Port(Weak<UdpSocket>);

impl Port {
    pub(super) async fn released(&self) {
        let released = async {
            while self.0.strong_count() > 0 {
                sleep(Duration::from_millis(2)).await;
            }
        };
        let _ = timeout(Duration::from_secs(1), released).await;
    }
}

pub(super) fn bind(listeners: &[Multiaddr], port: u16) -> Result<UdpSocket, DiscoveryError> {
    let ip = listeners.iter().filter_map(ip_of).min_by_key(|ip| ip.is_ipv6()).unwrap_or(Ipv4Addr::UNSPECIFIED.into());
    let bind = || {
        let socket = std::net::UdpSocket::bind(SocketAddr::new(ip, port))?;
        socket.set_nonblocking(true)?;
        UdpSocket::from_std(socket)
    };
    bind().map_err(|cause| DiscoveryError::Port { port, cause })
}

pub(super) async fn start(
    socket: UdpSocket,
    record: &Enr,
    key: &NodeKey,
    public_only: bool,
) -> Result<(Discv5, Port), DiscoveryError> {
    let socket = Arc::new(socket);
    let port = Port(Arc::downgrade(&socket));
    let mut config = ConfigBuilder::new(match socket.local_addr() {
        Ok(SocketAddr::V6(_)) => ListenConfig::FromSockets { ipv4: None, ipv6: Some(socket) },
        _ => ListenConfig::FromSockets { ipv4: Some(socket), ipv6: None },
    });
    // The record gives the addresses that the operator chose, not those that strangers vote for.
    config.protocol_identity(IDENTITY).disable_enr_update();
    // No limits by sender: those end in bans, and the sender of a UDP packet is easily forged.
    let limiter = RateLimiterBuilder::new().total_n_every(UNSOLICITED_PACKETS_PER_SECOND, Duration::from_secs(1));
    config.enable_packet_filter().filter_rate_limiter(limiter.build().ok()).filter_max_nodes_per_ip(None);
    match public_only {
        true => config.ip_limit().table_filter(|record| may_be_contacted(record, true)),
        false => config.table_filter(|record| may_be_contacted(record, false)),
    };
    let failed = |cause| DiscoveryError::Settings(format!("discv5: {cause}"));
    let mut dht = Discv5::new(record.signed().clone(), signing_key(key)?, config.build())
        .map_err(|cause| failed(cause.into()))?;
    dht.start().await.map_err(|cause| failed(cause.to_string()))?;
    Ok((dht, port))
}

fn may_be_contacted(record: &Signed, public_only: bool) -> bool {
    let mut ips = record.ip4().map(Into::into).into_iter().chain(record.ip6().map(|ip| ip.to_canonical()));
    ips.all(|ip| may_contact(ip, public_only))
}

pub(super) async fn search(dht: Discv5, bootstrap: Vec<Bootstrap>, shared: Arc<Shared>) {
    // The book has no place for those that speak only discv5, or are of another cluster.
    let bootstrap = bootstrap.iter().filter_map(|contact| match contact {
        Bootstrap::Enr(record) => Some(record.clone()),
        _ => None,
    });
    let Ok(mut events) = dht.event_stream().await else { return };
    let listen = async {
        while let Some(event) = events.recv().await {
            if let Event::Discovered(signed) | Event::SessionEstablished(signed, _) = event {
                // The table is shared with every other Waku network, and with nodes that serve nothing.
                let record = Enr::from_signed(signed).ok();
                shared.learn(record.filter(|it| it.shards().is_some() && !it.capabilities().is_empty()), Source::Dht);
            }
        }
    };
    let look_up = async {
        let mut round = 0;
        loop {
            if dht.connected_peers() < THIN_TABLE {
                let known = lock(&shared.book).entry_points(2 * THIN_TABLE, &mut rand::rng());
                for record in bootstrap.clone().chain(known) {
                    let signed = record.signed();
                    if signed.is_udp_reachable() && dht.find_enr(&signed.node_id()).is_none() {
                        let _no_room = dht.add_enr(signed.clone());
                    }
                }
            }
            if let Err(error) = dht.find_node(NodeId::random()).await {
                tracing::debug!(%error, "a discv5 lookup failed");
            }
            shared.pause(round).await;
            round = round.saturating_add(1);
        }
    };
    tokio::select! {
        () = listen => {}
        never = look_up => never,
    }
}
