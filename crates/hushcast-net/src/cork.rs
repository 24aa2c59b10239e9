//! yamux, with one write to the socket for all the frames that are ready.
//!
//! yamux flushes after each frame, and cuts frames at 16 KiB. Each flush is a Noise message, a system call and a wake-up
//! for the peer. But it turns to reading only once it has nothing more to write, so its flushes can wait until then.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use futures::{AsyncRead, AsyncWrite};
use libp2p::{
    core::upgrade::{InboundConnectionUpgrade, OutboundConnectionUpgrade, UpgradeInfo},
    yamux,
};

#[derive(Clone)]
pub(crate) struct CorkedYamux(pub yamux::Config);

impl UpgradeInfo for CorkedYamux {
    type Info = <yamux::Config as UpgradeInfo>::Info;
    type InfoIter = <yamux::Config as UpgradeInfo>::InfoIter;

    fn protocol_info(&self) -> Self::InfoIter {
        self.0.protocol_info()
    }
}

impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> InboundConnectionUpgrade<S> for CorkedYamux {
    type Output = yamux::Muxer<Corked<S>>;
    type Error = io::Error;
    type Future = <yamux::Config as InboundConnectionUpgrade<Corked<S>>>::Future;

    fn upgrade_inbound(self, socket: S, info: Self::Info) -> Self::Future {
        self.0.upgrade_inbound(Corked { socket, owes_flush: false }, info)
    }
}

impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> OutboundConnectionUpgrade<S> for CorkedYamux {
    type Output = yamux::Muxer<Corked<S>>;
    type Error = io::Error;
    type Future = <yamux::Config as OutboundConnectionUpgrade<Corked<S>>>::Future;

    fn upgrade_outbound(self, socket: S, info: Self::Info) -> Self::Future {
        self.0.upgrade_outbound(Corked { socket, owes_flush: false }, info)
    }
}

/// Flushes when it is read from or closed.
pub(crate) struct Corked<S> {
    socket: S,
    owes_flush: bool,
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Corked<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<usize>> {
        // Reading goes on while the flush waits, or two peers with full buffers would wait for each other.
        if self.owes_flush {
            self.owes_flush = Pin::new(&mut self.socket).poll_flush(cx)?.is_pending();
        }
        Pin::new(&mut self.socket).poll_read(cx, buf)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Corked<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.owes_flush = true;
        Pin::new(&mut self.socket).poll_write(cx, buf)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_close(cx)
    }
}
