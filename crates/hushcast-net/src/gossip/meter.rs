//! Watches the gossip streams of a connection.
//!
//! The library's handler owns those streams and reports neither their progress nor their death.
//! But it touches them only while it is polled. So [`MeteredHandler`] polls it inside a scope, and
//! the streams of a [`MeteredMuxer`] report to that scope whatever is done to them within it.

use std::{
    cell::Cell,
    convert::Infallible,
    io,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{AsyncRead, AsyncWrite, FutureExt};
use libp2p::{
    core::muxing::{StreamMuxer, StreamMuxerBox, StreamMuxerEvent, StreamMuxerExt, SubstreamBox},
    swarm::{ConnectionHandler, ConnectionHandlerEvent, SubstreamProtocol, handler::ConnectionEvent},
};
use prometheus_client::metrics::counter::Counter;
use tokio::time::{Sleep, sleep};

use super::Flow;
use crate::{accepted::Visit, metrics::Metrics};

/// The library's handler goes deaf, silently, at the fifth stream that the peer opens.
const MAX_INBOUND_STREAMS: u8 = 4;
/// A peer that reads nothing must not keep a closing connection, and its queue, alive.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

tokio::task_local! {
    static POLL: Activity;
}

/// What happened to the gossip streams during one poll of the handler.
struct Activity {
    flow: Arc<Flow>,
    written: Cell<u64>,
    blocked: Cell<bool>,
    broken: Cell<bool>,
}

#[derive(Debug)]
pub(crate) enum Report<T> {
    Router(T),
    /// Gossip was lost or no longer flows, and only a new connection will mend that.
    Broken,
}

pub(crate) struct MeteredHandler<H> {
    inner: H,
    flow: Arc<Flow>,
    has_written: bool,
    inbound_streams: u8,
    unreported_break: bool,
}

impl<H> MeteredHandler<H> {
    pub(super) fn new(inner: H, flow: Arc<Flow>) -> Self {
        Self { inner, flow, has_written: false, inbound_streams: 0, unreported_break: false }
    }
}

impl<H: ConnectionHandler> ConnectionHandler for MeteredHandler<H> {
    type FromBehaviour = Infallible;
    type ToBehaviour = Report<H::ToBehaviour>;
    type InboundProtocol = H::InboundProtocol;
    type OutboundProtocol = H::OutboundProtocol;
    type InboundOpenInfo = H::InboundOpenInfo;
    type OutboundOpenInfo = H::OutboundOpenInfo;

    fn listen_protocol(&self) -> SubstreamProtocol<H::InboundProtocol, H::InboundOpenInfo> {
        self.inner.listen_protocol()
    }

    fn poll(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<ConnectionHandlerEvent<H::OutboundProtocol, H::OutboundOpenInfo, Self::ToBehaviour>> {
        if std::mem::take(&mut self.unreported_break) {
            return Poll::Ready(ConnectionHandlerEvent::NotifyBehaviour(Report::Broken));
        }
        let queued_before = self.flow.queued();
        let activity = Activity {
            flow: self.flow.clone(),
            written: Cell::new(0),
            blocked: Cell::new(false),
            broken: Cell::new(false),
        };
        let (polled, (written, blocked, broken)) = POLL.sync_scope(activity, || {
            let polled = self.inner.poll(cx);
            (polled, POLL.with(|seen| (seen.written.get(), seen.blocked.get(), seen.broken.get())))
        });
        self.has_written |= written > 0;
        let ran_empty = polled.is_pending() && self.has_written && !blocked;
        self.flow.advance(written, blocked, ran_empty.then_some(queued_before));
        if broken {
            self.unreported_break = true;
            cx.waker().wake_by_ref();
        }
        polled.map(|event| event.map_custom(Report::Router))
    }

    fn on_behaviour_event(&mut self, never: Infallible) {
        match never {}
    }

    fn on_connection_event(
        &mut self,
        event: ConnectionEvent<H::InboundProtocol, H::OutboundProtocol, H::InboundOpenInfo, H::OutboundOpenInfo>,
    ) {
        if event.is_inbound() {
            self.inbound_streams = self.inbound_streams.saturating_add(1);
            self.unreported_break |= self.inbound_streams > MAX_INBOUND_STREAMS;
        }
        self.inner.on_connection_event(event);
    }
}

/// The swarm's totals, and the connection's, over streams of every protocol.
#[derive(Clone)]
struct Traffic {
    received: Counter,
    sent: Counter,
    visit: Weak<Visit>,
}

pub(crate) struct MeteredMuxer {
    traffic: Traffic,
    inner: StreamMuxerBox,
    close_deadline: Option<Pin<Box<Sleep>>>,
}

impl MeteredMuxer {
    pub(crate) fn new(inner: StreamMuxerBox, metrics: &Metrics, visit: Weak<Visit>) -> Self {
        let traffic = Traffic { received: metrics.received_bytes.clone(), sent: metrics.sent_bytes.clone(), visit };
        Self { traffic, inner, close_deadline: None }
    }
}

impl StreamMuxer for MeteredMuxer {
    type Substream = MeteredStream;
    type Error = io::Error;

    fn poll_inbound(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<MeteredStream>> {
        self.inner.poll_inbound_unpin(cx).map_ok(|stream| MeteredStream::new(stream, &self.traffic))
    }

    fn poll_outbound(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<MeteredStream>> {
        self.inner.poll_outbound_unpin(cx).map_ok(|stream| MeteredStream::new(stream, &self.traffic))
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Poll::Ready(closed) = self.inner.poll_close_unpin(cx) {
            return Poll::Ready(closed);
        }
        let deadline = self.close_deadline.get_or_insert_with(|| Box::pin(sleep(CLOSE_TIMEOUT)));
        deadline.poll_unpin(cx).map(|()| Err(io::ErrorKind::TimedOut.into()))
    }

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<StreamMuxerEvent>> {
        self.inner.poll_unpin(cx)
    }
}

pub(crate) struct MeteredStream {
    inner: SubstreamBox,
    read_to_end: bool,
    traffic: Traffic,
}

impl MeteredStream {
    fn new(inner: SubstreamBox, traffic: &Traffic) -> Self {
        Self { inner, read_to_end: false, traffic: traffic.clone() }
    }
}

fn report_output<T>(polled: &Poll<io::Result<T>>, bytes: impl FnOnce(&T) -> usize) {
    let _ = POLL.try_with(|activity| match polled {
        Poll::Ready(Ok(done)) => activity.written.update(|written| written + bytes(done) as u64),
        Poll::Ready(Err(_)) => activity.broken.set(true),
        Poll::Pending => activity.blocked.set(true),
    });
}

impl AsyncRead for MeteredStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<usize>> {
        if let Ok(unpaused) = POLL.try_with(|activity| activity.flow.poll_unpaused(cx)) {
            ready!(unpaused);
        }
        let read = ready!(Pin::new(&mut self.inner).poll_read(cx, buf));
        self.read_to_end = matches!(read, Ok(0));
        if let Ok(bytes) = read {
            self.traffic.received.inc_by(bytes as u64);
            self.traffic.visit.upgrade().inspect(|visit| visit.read_from_stream(bytes));
        }
        Poll::Ready(read)
    }
}

impl AsyncWrite for MeteredStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.inner).poll_write(cx, buf);
        report_output(&polled, |&written| written);
        if let Poll::Ready(Ok(bytes)) = polled {
            self.traffic.sent.inc_by(bytes as u64);
        }
        polled
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.inner).poll_flush(cx);
        report_output(&polled, |()| 0);
        polled
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // After a bad frame the handler stops reading, while the peer goes on writing.
        if !self.read_to_end {
            let _ = POLL.try_with(|activity| activity.broken.set(true));
        }
        Pin::new(&mut self.inner).poll_close(cx)
    }
}
