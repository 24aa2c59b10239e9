//! The libp2p behaviour that opens and accepts plain streams.

use std::{
    collections::{HashMap, VecDeque},
    convert::Infallible,
    io,
    sync::Arc,
    task::{Context, Poll},
};

use futures::future::{Ready, ok};
use libp2p::{
    Multiaddr, PeerId, Stream, StreamProtocol,
    core::{Endpoint, InboundUpgrade, UpgradeInfo, transport::PortUse, upgrade::ReadyUpgrade},
    swarm::{
        ConnectionDenied, ConnectionHandler, ConnectionHandlerEvent, ConnectionId, FromSwarm, NetworkBehaviour,
        StreamUpgradeError, SubstreamProtocol, ToSwarm, handler::ConnectionEvent,
    },
};
use tokio::sync::{mpsc, oneshot};

use crate::StreamError;

const OPEN_QUEUE: usize = 16;

/// A request to one connection for a new stream.
pub(crate) struct Open {
    pub protocol: StreamProtocol,
    pub reply: oneshot::Sender<Result<Stream, StreamError>>,
}

/// A stream that a peer opened.
#[derive(Debug)]
pub(crate) struct Inbound {
    pub connection: ConnectionId,
    pub protocol: StreamProtocol,
    pub stream: Stream,
}

pub(crate) struct Streams {
    served: Served,
    openers: HashMap<ConnectionId, mpsc::Sender<Open>>,
    /// The swarm empties this before it takes the next event from any connection.
    inbound: VecDeque<Inbound>,
}

impl Streams {
    pub(crate) fn new(served: Arc<[StreamProtocol]>) -> Self {
        Self { served: Served(served), openers: HashMap::new(), inbound: VecDeque::new() }
    }

    /// Hands over the way to open streams on a connection that was just established.
    pub(crate) fn take_opener(&mut self, connection: ConnectionId) -> Option<mpsc::Sender<Open>> {
        self.openers.remove(&connection)
    }

    fn handler(&mut self, connection: ConnectionId) -> Handler {
        let (opener, requests) = mpsc::channel(OPEN_QUEUE);
        self.openers.insert(connection, opener);
        Handler { served: self.served.clone(), requests, accepted: VecDeque::new() }
    }
}

impl NetworkBehaviour for Streams {
    type ConnectionHandler = Handler;
    type ToSwarm = Inbound;

    fn handle_established_inbound_connection(
        &mut self,
        connection: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: &Multiaddr,
    ) -> Result<Handler, ConnectionDenied> {
        Ok(self.handler(connection))
    }

    fn handle_established_outbound_connection(
        &mut self,
        connection: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: Endpoint,
        _: PortUse,
    ) -> Result<Handler, ConnectionDenied> {
        Ok(self.handler(connection))
    }

    fn on_swarm_event(&mut self, _: FromSwarm) {}

    fn on_connection_handler_event(
        &mut self,
        _: PeerId,
        connection: ConnectionId,
        (protocol, stream): (StreamProtocol, Stream),
    ) {
        self.inbound.push_back(Inbound { connection, protocol, stream });
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Poll<ToSwarm<Inbound, Infallible>> {
        match self.inbound.pop_front() {
            Some(inbound) => Poll::Ready(ToSwarm::GenerateEvent(inbound)),
            None => Poll::Pending,
        }
    }
}

pub(crate) struct Handler {
    served: Served,
    requests: mpsc::Receiver<Open>,
    accepted: VecDeque<(StreamProtocol, Stream)>,
}

impl ConnectionHandler for Handler {
    type FromBehaviour = Infallible;
    type ToBehaviour = (StreamProtocol, Stream);
    type InboundProtocol = Served;
    type OutboundProtocol = ReadyUpgrade<StreamProtocol>;
    type InboundOpenInfo = ();
    type OutboundOpenInfo = Open;

    fn listen_protocol(&self) -> SubstreamProtocol<Served> {
        SubstreamProtocol::new(self.served.clone(), ())
    }

    /// Silence is no reason to hang up: ping finds the dead, and limits cap the living.
    fn connection_keep_alive(&self) -> bool {
        true
    }

    fn poll(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<ConnectionHandlerEvent<Self::OutboundProtocol, Open, Self::ToBehaviour>> {
        if let Some(accepted) = self.accepted.pop_front() {
            return Poll::Ready(ConnectionHandlerEvent::NotifyBehaviour(accepted));
        }
        let Poll::Ready(Some(open)) = self.requests.poll_recv(cx) else {
            return Poll::Pending;
        };
        let protocol = SubstreamProtocol::new(ReadyUpgrade::new(open.protocol.clone()), open);
        Poll::Ready(ConnectionHandlerEvent::OutboundSubstreamRequest { protocol })
    }

    fn on_behaviour_event(&mut self, never: Infallible) {
        match never {}
    }

    fn on_connection_event(&mut self, event: ConnectionEvent<Served, Self::OutboundProtocol, (), Open>) {
        match event {
            ConnectionEvent::FullyNegotiatedInbound(inbound) => {
                self.accepted.push_back(inbound.protocol);
            }
            ConnectionEvent::FullyNegotiatedOutbound(outbound) => {
                let _ = outbound.info.reply.send(Ok(outbound.protocol));
            }
            ConnectionEvent::DialUpgradeError(failure) => {
                let Open { protocol, reply } = failure.info;
                let _ = reply.send(Err(match failure.error {
                    StreamUpgradeError::Timeout => StreamError::TimedOut,
                    StreamUpgradeError::NegotiationFailed => StreamError::Unsupported(protocol),
                    StreamUpgradeError::Io(error) => error.into(),
                }));
            }
            _ => {}
        }
    }
}

/// Accepts a stream of any served protocol, and says which it was.
#[derive(Clone)]
pub(crate) struct Served(Arc<[StreamProtocol]>);

impl UpgradeInfo for Served {
    type Info = StreamProtocol;
    type InfoIter = Vec<StreamProtocol>;

    fn protocol_info(&self) -> Self::InfoIter {
        self.0.to_vec()
    }
}

impl InboundUpgrade<Stream> for Served {
    type Output = (StreamProtocol, Stream);
    type Error = io::Error;
    type Future = Ready<io::Result<Self::Output>>;

    fn upgrade_inbound(self, stream: Stream, protocol: StreamProtocol) -> Self::Future {
        ok((protocol, stream))
    }
}
