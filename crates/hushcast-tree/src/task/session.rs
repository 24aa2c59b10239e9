//! One stream to one neighbour. Each end first says whether it is a router.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::io::BufReader;
use futures::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use hushcast_net::{Link, Net, PeerId, Stream, read_frame, write_frame};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, sleep_until, timeout};

use super::PROTOCOL;
use crate::{Message, PACKET_BYTES, Role};

const LONGEST_FRAME: usize = 2 * PACKET_BYTES;
/// A neighbour that has this much waiting, or reads nothing for this long, is dropped. If it comes
/// back, it gets what the caches hold.
const BACKLOG_BYTES: usize = 4 << 20;
const STALL: Duration = Duration::from_secs(10);
/// What a queued frame costs beside its bytes.
const FRAME_COST: usize = 64;
const BUFFER: usize = 4096;
const REOPEN: Duration = Duration::from_millis(500);

type Frame = (Vec<u8>, OwnedSemaphorePermit);

/// The way to send on a session. Dropping it ends the session.
pub(super) struct Outlet {
    frames: mpsc::Sender<Frame>,
    backlog: Arc<Semaphore>,
}

impl Outlet {
    /// Whether there was room.
    pub(super) fn send(&self, message: &Message) -> bool {
        let frame = message.encode();
        let room = self.backlog.clone().try_acquire_many_owned((frame.len() + FRAME_COST) as u32);
        room.is_ok_and(|room| self.frames.try_send((frame, room)).is_ok())
    }
}

pub(super) enum Report {
    Opened(Role, Outlet),
    Message(Message),
    Malformed,
    Oversized,
    Closed,
}

/// A report, and the peer and session that it is from.
pub(super) type Reported = (PeerId, u64, Report);

#[derive(Clone)]
pub(super) struct Sessions {
    pub(super) role: Role,
    pub(super) reports: mpsc::Sender<Reported>,
}

impl Sessions {
    /// Keeps a session open on the peer's newest connection.
    pub(super) async fn keep_open(self, net: Net, peer: PeerId) {
        while !self.reports.is_closed() {
            let again = Instant::now() + REOPEN;
            if let Ok(link) = net.link(peer)
                && let Ok(stream) = link.open(PROTOCOL).await
            {
                let _ended = self.run(&link, stream).await;
            }
            sleep_until(again).await;
        }
    }

    pub(super) async fn run(&self, link: &Link, mut stream: Stream) -> io::Result<()> {
        let greeting = async {
            write_frame(&mut stream, &[u8::from(self.role == Role::Router)]).await?;
            read_frame(&mut stream, LONGEST_FRAME).await
        };
        let role = if timeout(STALL, greeting).await??.first() == Some(&1) { Role::Router } else { Role::Leaf };

        let (peer, session) = (link.peer(), rand::random());
        let report =
            async |report| self.reports.send((peer, session, report)).await.map_err(|_| io::ErrorKind::BrokenPipe);
        let (frames, queue) = mpsc::channel(BACKLOG_BYTES / FRAME_COST);
        report(Report::Opened(role, Outlet { frames, backlog: Arc::new(Semaphore::new(BACKLOG_BYTES)) })).await?;
        let (reader, writer) = stream.split();
        let reading = async {
            let mut reader = BufReader::with_capacity(BUFFER, reader);
            loop {
                match read_frame(&mut reader, LONGEST_FRAME).await {
                    Ok(frame) => report(Message::decode(&frame).map_or(Report::Malformed, Report::Message)).await?,
                    Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                        report(Report::Oversized).await?;
                        return Err(error);
                    }
                    Err(error) => return Err(error),
                }
            }
        };
        let ended = tokio::select! {
            ended = reading => ended,
            () = link.closed() => Ok(()),
            ended = write_all(writer, queue) => ended,
        };
        report(Report::Closed).await?;
        ended
    }
}

async fn write_all(mut writer: impl AsyncWrite + Unpin, mut queue: mpsc::Receiver<Frame>) -> io::Result<()> {
    let mut frames = Vec::new();
    while queue.recv_many(&mut frames, 32).await > 0 {
        // Frames that waited together leave together.
        let mut batch = Vec::new();
        for (frame, _room) in frames.drain(..) {
            write_frame(&mut batch, &frame).await?;
        }
        timeout(STALL, async { writer.write_all(&batch).await.and(writer.flush().await) }).await??;
    }
    Ok(())
}
