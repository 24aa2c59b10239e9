//! The queue of pushes for one client, and the writing of it. Nothing ever waits for a client.

use std::{
    collections::VecDeque,
    convert::Infallible,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use futures::AsyncWriteExt;
use hushcast_net::{Link, Stream, StreamError};
use prost::Message;
use tokio::{sync::Notify, task::yield_now};

use super::wire::{PUSH_PROTOCOL, Push};
use crate::lock;

/// Roughly what a frame takes beside its bytes.
const FRAME_OVERHEAD: usize = 128;
/// A connection's buffers grow to the most it was given at once, and never shrink. Written whole,
/// one large message to a thousand clients would cost hundreds of megabytes for good.
const PIECE: usize = 8 * 1024;

/// An encoded push, shared by the queues of all its recipients.
pub(super) struct Frame {
    bytes: Vec<u8>,
    /// The cost of all frames that some queue still holds.
    total: Arc<AtomicUsize>,
}

impl Frame {
    pub(super) fn new(push: &Push, total: Arc<AtomicUsize>) -> Self {
        let frame = Self { bytes: push.encode_length_delimited_to_vec(), total };
        frame.total.fetch_add(frame.cost(), Ordering::Relaxed);
        frame
    }

    fn cost(&self) -> usize {
        self.bytes.len() + FRAME_OVERHEAD
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        self.total.fetch_sub(self.cost(), Ordering::Relaxed);
    }
}

#[derive(Default)]
pub(super) struct Pusher {
    queue: Mutex<Queue>,
    filled: Notify,
}

#[derive(Default)]
struct Queue {
    frames: VecDeque<Arc<Frame>>,
    bytes: usize,
}

impl Pusher {
    /// Queues a frame, and returns the backlog that it found.
    pub(super) fn queue(&self, frame: &Arc<Frame>) -> usize {
        let mut queue = lock(&self.queue);
        let backlog = queue.bytes;
        queue.bytes += frame.cost();
        queue.frames.push_back(frame.clone());
        self.filled.notify_one();
        backlog
    }

    pub(super) fn backlog(&self) -> usize {
        lock(&self.queue).bytes
    }

    /// Writes frames as they come, on one stream for as long as that lasts.
    pub(super) async fn run(&self, link: &Link) -> Result<Infallible, StreamError> {
        let mut stream = None;
        loop {
            let Some(frame) = self.next() else {
                self.filled.notified().await;
                continue;
            };
            // A client may close the stream after any frame, or once it has been idle.
            if let Some(open) = &mut stream
                && self.write(open, &frame).await.is_ok()
            {
                continue;
            }
            self.write(stream.insert(link.open(PUSH_PROTOCOL).await?), &frame).await?;
        }
    }

    fn next(&self) -> Option<Arc<Frame>> {
        let mut queue = lock(&self.queue);
        let frame = queue.frames.pop_front()?;
        queue.bytes -= frame.cost();
        Some(frame)
    }

    async fn write(&self, stream: &mut Stream, frame: &Frame) -> Result<(), StreamError> {
        for piece in frame.bytes.chunks(PIECE) {
            stream.write_all(piece).await?;
            yield_now().await;
        }
        if self.backlog() == 0 {
            stream.flush().await?;
        }
        Ok(())
    }
}
