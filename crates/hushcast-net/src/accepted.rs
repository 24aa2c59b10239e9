//! The sockets of peers that dialled in, and the two reasons to close one from below libp2p.
//!
//! - Until its handshake is over, a socket is in a [`Lobby`].
//! - A multiplexer buffers what comes for streams that nobody reads yet, tens of megabytes a connection, and does not
//!   say how much. That shows as the difference between what is read from the socket and from its streams.

use std::{
    collections::HashMap,
    io,
    net::SocketAddr,
    pin::Pin,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{
    AsyncRead, AsyncWrite, FutureExt,
    future::{AbortHandle, Abortable, Pending, pending},
};
use libp2p::core::ConnectedPoint;
use tokio::time::Instant;

use crate::{Lobby, Seat, addresses::socket_of, lock, metrics::Metrics};

/// Past this much unread on all connections, the one with the most is closed.
const MAX_UNREAD: usize = 64 << 20;
/// Framing, and what was dropped with its stream, count as unread too. No request waits longer than this, so
/// counts that took longer to grow begin anew.
const UNREAD_FOR: Duration = crate::link::REQUEST_TIMEOUT;

/// The local and the remote end.
type Ends = (SocketAddr, SocketAddr);

fn ends(endpoint: &ConnectedPoint) -> Option<Ends> {
    let ConnectedPoint::Listener { local_addr, send_back_addr } = endpoint else { return None };
    socket_of(local_addr).zip(socket_of(send_back_addr))
}

pub(crate) struct Visits {
    lobby: Lobby,
    open: Mutex<HashMap<Ends, Weak<Visit>>>,
    unread: AtomicUsize,
    counted_since: Mutex<Instant>,
    metrics: Metrics,
}

impl Visits {
    pub(crate) fn new(handshakes: usize, metrics: Metrics) -> Arc<Self> {
        let (lobby, counted_since) = (Lobby::new(handshakes), Mutex::new(Instant::now()));
        Arc::new(Self { lobby, open: Mutex::default(), unread: AtomicUsize::new(0), counted_since, metrics })
    }

    /// A socket that this node dialled passes through.
    pub(crate) fn watch<S>(self: &Arc<Self>, socket: S, endpoint: &ConnectedPoint) -> Watched<S> {
        let watch = ends(endpoint).map(|ends| {
            let (closer, registration) = AbortHandle::new_pair();
            let seat = self.lobby.enter(Some(ends.1.ip()), closer.clone());
            let visit = Arc::new(Visit { all: self.clone(), ends, seat, closer, unread: AtomicUsize::new(0) });
            lock(&self.open).insert(ends, Arc::downgrade(&visit));
            (visit, Abortable::new(pending(), registration))
        });
        Watched { socket, watch, has_spoken: false }
    }

    /// The handshake is over.
    pub(crate) fn welcome(&self, endpoint: &ConnectedPoint) -> Weak<Visit> {
        let visit = ends(endpoint).and_then(|ends| lock(&self.open).get(&ends).cloned()).unwrap_or_default();
        visit.upgrade().inspect(|visit| visit.seat.leave());
        visit
    }

    fn shed(&self) {
        let visits: Vec<_> = lock(&self.open).values().filter_map(Weak::upgrade).collect();
        let mut since = lock(&self.counted_since);
        if since.elapsed() > UNREAD_FOR {
            *since = Instant::now();
            visits.iter().for_each(|visit| visit.forget(usize::MAX));
        } else if let Some(largest) = visits.iter().max_by_key(|visit| visit.unread.load(Relaxed)) {
            largest.forget(usize::MAX);
            largest.closer.abort();
        }
    }
}

/// One accepted connection.
pub(crate) struct Visit {
    all: Arc<Visits>,
    ends: Ends,
    seat: Seat,
    closer: AbortHandle,
    unread: AtomicUsize,
}

impl Visit {
    fn read_from_socket(&self, bytes: usize) {
        let total = self.all.unread.fetch_add(bytes, Relaxed) + bytes;
        self.unread.fetch_add(bytes, Relaxed);
        if total > MAX_UNREAD {
            self.all.shed();
        }
    }

    pub(crate) fn read_from_stream(&self, bytes: usize) {
        // With room for the framing of a bulk transfer, which would otherwise add up.
        self.forget(bytes + bytes / 64);
    }

    fn forget(&self, bytes: usize) {
        let before = self.unread.update(Relaxed, Relaxed, |unread| unread.saturating_sub(bytes));
        self.all.unread.fetch_sub(before.min(bytes), Relaxed);
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.forget(usize::MAX);
        self.all.metrics.displaced_connections.inc_by(self.closer.is_aborted().into());
        let mut open = lock(&self.all.open);
        // The peer may be back from the same port already.
        if open.get(&self.ends).is_some_and(|visit| visit.strong_count() == 0) {
            open.remove(&self.ends);
        }
    }
}

/// A socket that fails once its visit is ended.
pub(crate) struct Watched<S> {
    socket: S,
    watch: Option<(Arc<Visit>, Abortable<Pending<()>>)>,
    has_spoken: bool,
}

impl<S: Unpin> Watched<S> {
    fn socket(&mut self, cx: &mut Context<'_>) -> io::Result<Pin<&mut S>> {
        if self.watch.as_mut().is_some_and(|(_, ended)| ended.poll_unpin(cx).is_ready()) {
            return Err(io::Error::other("the connection had to make room for others"));
        }
        Ok(Pin::new(&mut self.socket))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<usize>> {
        let bytes = ready!(self.socket(cx)?.poll_read(cx, buf))?;
        let had_spoken = std::mem::replace(&mut self.has_spoken, true);
        if let Some((visit, _)) = &self.watch {
            if !had_spoken {
                visit.seat.speak();
            }
            visit.read_from_socket(bytes);
        }
        Poll::Ready(Ok(bytes))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.socket(cx)?.poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_close(cx)
    }
}
