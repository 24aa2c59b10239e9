//! A handle to one connection.

use std::{
    fmt, io,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use futures::AsyncWriteExt;
use libp2p::{PeerId, Stream, StreamProtocol, identify, swarm::ConnectionId};
use tokio::{
    sync::{Semaphore, mpsc, oneshot},
    time::{sleep, timeout},
};

use crate::{driver::Command, gossip::Flow, limits::Allowance, read_frame, streams::Open, write_frame};

/// How long an exchange may take once it has begun.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Own requests under way at once, well within what the peer allows. Further ones wait.
const MAX_OUTBOUND_REQUESTS: usize = 32;
/// Time for a refused peer to finish its own checks, and so to learn the reason too.
const REFUSAL_LINGER: Duration = Duration::from_millis(200);

/// Why a stream or a request failed.
#[derive(Debug, thiserror::Error)]
pub enum StreamError {
    /// There is no connection, or no longer.
    #[error("the peer is not connected")]
    NotConnected,
    /// The peer turned the protocol down.
    #[error("the peer does not serve {0}")]
    Unsupported(StreamProtocol),
    /// The peer took too long.
    #[error("the peer did not answer in time")]
    TimedOut,
    /// The stream broke, or carried a bad frame.
    #[error("the exchange with the peer broke off: {0}")]
    Broken(io::Error),
}

impl From<io::Error> for StreamError {
    fn from(error: io::Error) -> Self {
        Self::Broken(error)
    }
}

/// One connection to a peer. Clones refer to the same connection.
#[derive(Clone)]
pub struct Link(Arc<Shared>);

struct Shared {
    peer: PeerId,
    connection: ConnectionId,
    session: u64,
    opener: mpsc::Sender<Open>,
    commands: mpsc::Sender<Command>,
    flow: Arc<Flow>,
    refusal: OnceLock<String>,
    allowance: Arc<Allowance>,
    outbound_requests: Semaphore,
}

impl Link {
    pub(crate) fn new(
        peer: PeerId,
        connection: ConnectionId,
        session: u64,
        opener: mpsc::Sender<Open>,
        commands: mpsc::Sender<Command>,
        flow: Arc<Flow>,
        allowance: Arc<Allowance>,
    ) -> Self {
        Self(Arc::new(Shared {
            peer,
            connection,
            session,
            opener,
            commands,
            flow,
            refusal: OnceLock::new(),
            allowance,
            outbound_requests: Semaphore::new(MAX_OUTBOUND_REQUESTS),
        }))
    }

    /// The peer at the other end.
    pub fn peer(&self) -> PeerId {
        self.0.peer
    }

    /// A number above zero, higher than that of every earlier connection of this swarm.
    pub fn session(&self) -> u64 {
        self.0.session
    }

    /// Waits until the connection has closed.
    pub async fn closed(&self) {
        self.0.opener.closed().await;
    }

    /// Opens a stream.
    pub async fn open(&self, protocol: StreamProtocol) -> Result<Stream, StreamError> {
        let (reply, opened) = oneshot::channel();
        let open = Open { protocol, reply };
        self.0.opener.send(open).await.map_err(|_| StreamError::NotConnected)?;
        opened.await.map_err(|_| StreamError::NotConnected)?
    }

    /// Sends one frame on a new stream, and reads one of at most `reply_limit` bytes.
    pub async fn request(
        &self,
        protocol: StreamProtocol,
        request: &[u8],
        reply_limit: usize,
    ) -> Result<Bytes, StreamError> {
        let _turn = self.0.outbound_requests.acquire().await;
        let exchange = async {
            let mut stream = self.open(protocol).await?;
            write_frame(&mut stream, request).await?;
            let reply = read_frame(&mut stream, reply_limit).await?;
            // The reply stands even if the peer has gone since.
            let _ = stream.close().await;
            Ok(reply)
        };
        timeout(REQUEST_TIMEOUT, exchange).await.map_err(|_| StreamError::TimedOut)?
    }

    /// Counts a frame of a long-lived stream as a request, and waits while the peer is over its rates.
    pub async fn charge(&self, bytes: usize) {
        self.0.allowance.charge_bytes(bytes);
        drop(self.0.allowance.take_turn().await);
    }

    /// Waits, for at most two seconds, until the gossip queued for this peer has been written.
    pub async fn flush_gossip(&self) {
        self.0.flow.flush().await;
    }

    /// Reads no gossip from this peer until `relief` completes, for at most two seconds.
    /// Does nothing during an earlier pause.
    pub fn pause_gossip(&self, relief: impl Future<Output = ()> + Send + 'static) {
        self.0.flow.pause(relief);
    }

    /// Closes the connection shortly. The first reason given becomes the peer's last error.
    pub fn refuse(&self, reason: String) {
        if self.0.refusal.set(reason).is_ok() {
            let (commands, connection) = (self.0.commands.clone(), self.0.connection);
            tokio::spawn(async move {
                sleep(REFUSAL_LINGER).await;
                let _ = commands.send(Command::Close(connection)).await;
            });
        }
    }

    /// Waits until the peer has read the gossip sent so far. libp2p discards what it has received
    /// but not yet read when a connection closes.
    pub(crate) async fn settle(&self) {
        if self.0.flow.has_carried_messages() {
            self.flush_gossip().await;
            // The first round trip can overtake frames still inside the multiplexer.
            for _ in 0..2 {
                let _ = self.open(identify::PROTOCOL_NAME).await;
            }
        }
    }

    pub(crate) fn connection(&self) -> ConnectionId {
        self.0.connection
    }

    pub(crate) fn refusal(&self) -> Option<&str> {
        self.0.refusal.get().map(String::as_str)
    }

    pub(crate) fn allowance(&self) -> &Arc<Allowance> {
        &self.0.allowance
    }
}

impl PartialEq for Link {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Link({} #{})", self.0.peer, self.0.session)
    }
}
