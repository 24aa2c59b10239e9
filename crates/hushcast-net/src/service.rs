//! Serving a protocol: one task for each stream that a peer opens.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{
    AsyncBufReadExt, AsyncWriteExt, FutureExt,
    future::{BoxFuture, OptionFuture},
    io::BufReader,
};
use libp2p::{Stream, StreamProtocol};
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

use crate::{
    Link,
    frame::{read_body, read_length},
    link::REQUEST_TIMEOUT,
    write_frame,
};

/// Replies that one service prepares or sends at once, over all peers.
const MAX_ACTIVE_REPLIES: usize = 64;
/// While all of those places are taken, a reply or a large request that takes this long is given up.
const SLOW: Duration = Duration::from_secs(2);
/// Requests over [`SMALL_REQUEST`] that one service reads or holds at once. Further ones are left unread.
const MAX_LARGE_REQUESTS: usize = 256;
const SMALL_REQUEST: u64 = 8 << 10;
/// Enough for a length prefix. Larger reads bypass the buffer.
const PEEK_BUFFER: usize = 16;

type Handler = dyn Fn(Link, Stream) -> BoxFuture<'static, io::Result<()>> + Send;

/// A protocol, and the function that serves it.
pub struct Service {
    protocol: StreamProtocol,
    handler: Box<Handler>,
}

impl Service {
    /// Runs `handler` on every stream. Deadlines and size limits are up to the handler.
    pub fn streams<F>(protocol: StreamProtocol, handler: impl Fn(Link, Stream) -> F + Send + 'static) -> Self
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        Self { protocol, handler: Box::new(move |link, stream| handler(link, stream).boxed()) }
    }

    /// Reads one frame of at most `request_limit` bytes, writes the answer and closes the stream.
    ///
    /// The deadline runs from the first byte, as some clients open streams long before use.
    pub fn requests<F>(
        protocol: StreamProtocol,
        request_limit: usize,
        answer: impl Fn(Link, Bytes) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Vec<u8>> + Send + 'static,
    {
        let shared = Arc::new((answer, Semaphore::new(MAX_ACTIVE_REPLIES), Semaphore::new(MAX_LARGE_REQUESTS)));
        Self::streams(protocol, move |link, stream| {
            let shared = shared.clone();
            async move {
                let (answer, active_replies, large_requests) = &*shared;
                let mut stream = BufReader::with_capacity(PEEK_BUFFER, stream);
                stream.fill_buf().await?;
                let exchange = async {
                    let _peer_turn = link.allowance().take_turn().await;
                    let length = read_length(&mut stream).await?;
                    let room = OptionFuture::from((length > SMALL_REQUEST).then(|| large_requests.acquire())).await;
                    let request = tokio::select! {
                        biased;
                        request = read_body(&mut stream, length, request_limit) => request?,
                        () = in_the_way(large_requests), if room.is_some() => return Err(io::ErrorKind::TimedOut.into()),
                    };
                    let _service_turn = active_replies.acquire().await;
                    link.allowance().charge_bytes(request.len());
                    let reply = answer(link.clone(), request).await;
                    link.allowance().charge_bytes(reply.len());
                    tokio::select! {
                        biased;
                        written = write_frame(&mut stream, &reply) => written?,
                        () = in_the_way(active_replies) => return Err(io::ErrorKind::TimedOut.into()),
                    }
                    stream.close().await
                };
                timeout(REQUEST_TIMEOUT, exchange).await?
            }
        })
    }

    pub(crate) fn protocol(&self) -> &StreamProtocol {
        &self.protocol
    }

    pub(crate) fn accept(&self, link: &Link, stream: Stream) {
        let (peer, protocol) = (link.peer(), self.protocol.clone());
        let metrics = link.allowance().metrics();
        let Some(slot) = link.allowance().take_stream() else {
            metrics.refused_streams.inc();
            tracing::debug!(%peer, %protocol, "too many open streams");
            return;
        };
        metrics.streams.get_or_create(&[("protocol", protocol.to_string())]).inc();
        let serving = (self.handler)(link.clone(), stream);
        tokio::spawn(async move {
            if let Err(error) = serving.await {
                tracing::debug!(%peer, %protocol, %error, "inbound stream failed");
            }
            drop(slot);
        });
    }
}

/// Completes once a slow peer keeps others waiting for one of these places.
async fn in_the_way(places: &Semaphore) {
    loop {
        sleep(SLOW).await;
        if places.available_permits() == 0 {
            return;
        }
    }
}
