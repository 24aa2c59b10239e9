//! From an address to an encrypted, multiplexed connection.

use std::time::Duration;

use libp2p::{
    PeerId, Transport,
    core::{muxing::StreamMuxerBox, transport::Boxed, upgrade::Version},
    dns,
    identity::Keypair,
    noise, tcp, yamux,
};

use crate::gossip::MeteredMuxer;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_STREAMS_PER_CONNECTION: usize = 256;

pub(crate) fn build(key: &Keypair) -> Result<Boxed<(PeerId, StreamMuxerBox)>, noise::Error> {
    let tcp = || tcp::tokio::Transport::new(tcp::Config::new().nodelay(true));
    // A machine without resolver settings can still reach peers by IP address.
    let sockets = dns::tokio::Transport::system(tcp()).unwrap_or_else(|error| {
        tracing::debug!(%error, "no name servers");
        let no_servers = dns::ResolverConfig::from_parts(None, Vec::new(), Vec::new());
        dns::tokio::Transport::custom(tcp(), no_servers, dns::ResolverOpts::default())
    });
    let mut yamux = yamux::Config::default();
    yamux.set_max_num_streams(MAX_STREAMS_PER_CONNECTION);

    Ok(sockets
        .upgrade(Version::V1)
        .authenticate(noise::Config::new(key)?)
        .multiplex(yamux)
        .timeout(CONNECT_TIMEOUT)
        .map(|(peer, muxer), _| {
            let metered = MeteredMuxer::new(StreamMuxerBox::new(muxer));
            (peer, StreamMuxerBox::new(metered))
        })
        .boxed())
}
