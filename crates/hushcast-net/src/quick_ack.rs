//! A TCP socket that acknowledges what it reads at once.
//!
//! A peer that leaves Nagle's algorithm on holds back the second part of an answer until the first
//! is acknowledged. Linux delays that acknowledgement by 40 ms on a socket that has just been
//! written to, hoping for more to send, so every step of every request would take that long.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures::{AsyncRead, AsyncWrite};
use libp2p::tcp::tokio::TcpStream;

pub(crate) struct QuickAck {
    socket: TcpStream,
    wrote_since_read: bool,
}

impl QuickAck {
    pub(crate) fn new(socket: TcpStream) -> Self {
        Self {
            socket,
            wrote_since_read: false,
        }
    }
}

impl AsyncRead for QuickAck {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let read = ready!(Pin::new(&mut self.socket).poll_read(cx, buf));
        if std::mem::take(&mut self.wrote_since_read) {
            // A failure costs only time.
            #[cfg(target_os = "linux")]
            let _ = self.socket.0.set_quickack(true);
        }
        Poll::Ready(read)
    }
}

impl AsyncWrite for QuickAck {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.wrote_since_read = true;
        Pin::new(&mut self.socket).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_close(cx)
    }
}
