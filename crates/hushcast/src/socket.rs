//! The local socket, by which other processes reach the one that holds the home.
//!
//! A connection carries one request at a time, so hanging up is how a client cancels. First each end
//! names its version.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, SinkExt, StreamExt};
use hushcast_net::{FileShare, Lobby, Seat};
use serde::Serialize;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::bytes::Bytes;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use crate::Error;
use crate::directory::SOCKET;
use crate::host::Calls;
use crate::request::{Answer, Request, RequestId};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const LONGEST_GREETING: usize = 256;
/// Connections that have not greeted yet. A client that loses its place connects again.
const MOST_STRANGERS: usize = 512;
const LONGEST_FRAME: usize = 256 << 20;
/// The kernel's limit on the path of a socket is near 104 bytes.
const LONGEST_PATH: usize = 100;
/// How long an exiting host waits for clients to take their last answers.
const LAST_ANSWERS: Duration = Duration::from_secs(1);

type Frames = Framed<UnixStream, LengthDelimitedCodec>;

fn frames(stream: UnixStream) -> Frames {
    LengthDelimitedCodec::builder().max_frame_length(LONGEST_GREETING).new_framed(stream)
}

/// Returns the other end's version.
async fn greet(frames: &mut Frames) -> Option<String> {
    write(frames, &VERSION).await.ok()?;
    let greeting = frames.next().await?.ok()?;
    frames.codec_mut().set_max_frame_length(LONGEST_FRAME);
    Some(postcard::from_bytes(&greeting).unwrap_or("of an unknown version").into())
}

async fn write(frames: &mut Frames, value: &impl Serialize) -> io::Result<()> {
    frames.send(Bytes::from(postcard::to_stdvec(value).map_err(io::Error::other)?)).await
}

/// A short way to the socket: in a deep home, through a link that lasts as long as the guard.
fn short_path(home: &Path) -> io::Result<(PathBuf, Option<tempfile::TempDir>)> {
    let path = home.join(SOCKET);
    if path.as_os_str().len() <= LONGEST_PATH {
        return Ok((path, None));
    }
    let folder = tempfile::tempdir_in("/tmp")?;
    let link = folder.path().join("home");
    std::os::unix::fs::symlink(home, &link)?;
    Ok((link.join(SOCKET), Some(folder)))
}

pub(crate) struct Server {
    listener: UnixListener,
    path: PathBuf,
    owner: u32,
}

impl Server {
    /// The caller holds the home's lock, so a socket that is already there is a dead one.
    pub(crate) fn bind(home: &Path) -> io::Result<Self> {
        let path = home.join(SOCKET);
        let _absent = fs::remove_file(&path);
        let (short, _link) = short_path(home)?;
        let listener = UnixListener::bind(short)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        Ok(Self { listener, owner: fs::metadata(home)?.uid(), path })
    }

    /// Serves until the host stops taking calls.
    pub(crate) async fn run(self, calls: Calls) {
        let (stop, stopped) = watch::channel(());
        let mut connections = JoinSet::new();
        let lobby = Lobby::new(FileShare::Lobby.at_most(MOST_STRANGERS));
        let own = fs::metadata(&self.path).map_or(self.owner, |metadata| metadata.uid());
        loop {
            tokio::select! {
                () = calls.closed() => break,
                Some(_) = connections.join_next() => {}
                accepted = lobby.room().then(|()| self.listener.accept()) => match accepted {
                    Ok((stream, _)) if stream.peer_cred().is_ok_and(|peer| [0, own, self.owner].contains(&peer.uid())) => {
                        connections.spawn(lobby.host(None, |seat| serve(frames(stream), seat, calls.clone(), stopped.clone())));
                    }
                    Ok(_) => {}
                    // Out of file descriptors, most likely.
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                },
            }
        }
        let _absent = fs::remove_file(&self.path);
        drop((self.listener, stop));
        let _ = tokio::time::timeout(LAST_ANSWERS, connections.join_all()).await;
    }
}

async fn serve(mut frames: Frames, seat: Seat, calls: Calls, mut stopped: watch::Receiver<()>) -> Option<()> {
    tokio::select! {
        version = greet(&mut frames) => version.filter(|version| version == VERSION)?,
        _ = stopped.changed() => return None,
    };
    drop(seat);
    loop {
        let frame = tokio::select! {
            frame = frames.next() => frame?.ok()?,
            _ = stopped.changed() => return None,
        };
        let (id, request): (RequestId, Request) = postcard::from_bytes(&frame).ok()?;
        let answer = tokio::select! {
            answer = calls.call(Some(id), Arc::new(request)) => answer?,
            _ = frames.next() => return None,
        };
        write(&mut frames, &answer).await.ok()?;
    }
}

pub(crate) struct Connection(Frames);

impl Connection {
    /// `None` while nobody serves the socket.
    pub(crate) async fn open(home: &Path) -> Result<Option<Self>, Error> {
        let (path, _link) = short_path(home).map_err(|error| Error::file(home, error))?;
        let mut frames = match UnixStream::connect(path).await {
            Ok(stream) => frames(stream),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return Err(Error::file(home, "another user's process holds this home"));
            }
            Err(_) => return Ok(None),
        };
        match greet(&mut frames).await {
            None => Ok(None),
            Some(version) if version == VERSION => Ok(Some(Self(frames))),
            Some(other) => Err(Error::OtherVersion(other)),
        }
    }

    /// `None` if the host went away before it answered.
    pub(crate) async fn call(&mut self, id: RequestId, request: &Request) -> Option<Answer> {
        match write(&mut self.0, &(id, request)).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                return Some(Err(Error::node("one call carries at most 256 MiB; send fewer messages at a time")));
            }
            written => written.ok()?,
        }
        let frame = self.0.next().await?.ok()?;
        Some(postcard::from_bytes(&frame).unwrap_or_else(|_| Err(Error::OtherVersion("from another build".into()))))
    }
}
