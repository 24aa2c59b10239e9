//! From an address to an encrypted, multiplexed connection.

use std::time::Duration;

use futures::future::Either;
use libp2p::{
    PeerId, Transport,
    core::{
        muxing::StreamMuxerBox,
        transport::Boxed,
        upgrade::{SelectUpgrade, Version},
    },
    dns,
    identity::Keypair,
    noise, tcp, websocket, yamux,
};

use crate::{Certificate, accepted::Visits, cork::CorkedYamux, gossip::MeteredMuxer, metrics::Metrics};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_YAMUX_STREAMS: usize = 256;
/// mplex has no flow control, so all that bounds its buffers is a count of streams and of frames.
const MAX_MPLEX_STREAMS: usize = 64;
const MAX_MPLEX_FRAMES: usize = 1;
/// js-libp2p puts a whole mplex frame, of up to 1 MiB, into one WebSocket message.
const MAX_WEBSOCKET_MESSAGE: usize = 2 << 20;

pub(crate) fn build(
    key: &Keypair,
    certificate: Option<&Certificate>,
    handshakes: usize,
    metrics: Metrics,
) -> Result<Boxed<(PeerId, StreamMuxerBox)>, noise::Error> {
    let visits = Visits::new(handshakes, metrics.clone());
    let sockets = || {
        let visits = visits.clone();
        sockets().map(move |socket, endpoint| visits.watch(socket, &endpoint))
    };
    let mut websockets = websocket::Config::new(sockets());
    websockets.set_max_data_size(MAX_WEBSOCKET_MESSAGE);
    if let Some(certificate) = certificate {
        websockets.set_tls_config(certificate.0.clone());
    }
    let mut yamux = yamux::Config::default();
    yamux.set_max_num_streams(MAX_YAMUX_STREAMS);
    let mut mplex = libp2p_mplex::Config::new();
    mplex.set_max_num_streams(MAX_MPLEX_STREAMS).set_max_buffer_size(MAX_MPLEX_FRAMES);

    // WebSocket comes first, as the DNS transport claims every address.
    Ok(websockets
        .or_transport(sockets())
        .upgrade(Version::V1)
        .authenticate(noise::Config::new(key)?)
        .multiplex(SelectUpgrade::new(CorkedYamux(yamux), mplex))
        .timeout(CONNECT_TIMEOUT)
        .map(move |(peer, muxer), endpoint| {
            let muxer = match muxer {
                Either::Left(yamux) => StreamMuxerBox::new(yamux),
                Either::Right(mplex) => StreamMuxerBox::new(mplex),
            };
            (peer, StreamMuxerBox::new(MeteredMuxer::new(muxer, &metrics, visits.welcome(&endpoint))))
        })
        .boxed())
}

fn sockets() -> dns::tokio::Transport<tcp::tokio::Transport> {
    let tcp = || tcp::tokio::Transport::new(tcp::Config::new().nodelay(true));
    // A machine without resolver settings can still reach peers by IP address.
    dns::tokio::Transport::system(tcp()).unwrap_or_else(|error| {
        tracing::debug!(%error, "no name servers");
        let no_servers = dns::ResolverConfig::from_parts(None, Vec::new(), Vec::new());
        dns::tokio::Transport::custom(tcp(), no_servers, dns::ResolverOpts::default())
    })
}
