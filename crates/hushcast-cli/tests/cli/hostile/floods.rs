//! What strangers do to a node. Each flood goes on until it is dropped.

use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::{AsyncWriteExt as _, StreamExt, stream};
use hushcast::{DEFAULT_CLUSTER, DEFAULT_SHARD_COUNT};
use hushcast_net::{Net, StreamProtocol, write_frame};
use hushcast_waku::{Config, Multiaddr, Node, PeerId, StoreQuery};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket, UnixStream};
use tokio::runtime::{Builder, Runtime};
use tokio::time::sleep;

use crate::node::wait_for;
use crate::support::Up;

type Begin = fn(&Target) -> Flood;

pub const FLOODS: [(&str, Begin); 9] = [
    ("No flood", |_| Flood::new()),
    ("Silence", |target| silence(target, Duration::from_secs(1))),
    ("Silence, reconnecting at once", |target| silence(target, Duration::ZERO)),
    ("Garbage", garbage),
    ("Unfinished handshakes and bodies", unfinished),
    ("HTTP and REST requests", requests),
    ("More peers than fit", peers),
    ("Streams and store queries", streams),
    ("Gossip", gossip),
];

/// More than any lobby holds.
const CROWD: usize = 600;
const RELAY: StreamProtocol = StreamProtocol::new("/vac/waku/relay/2.0.0");
const LIGHTPUSH: StreamProtocol = StreamProtocol::new("/vac/waku/lightpush/3.0.0");

#[derive(Clone)]
enum Door {
    Tcp(u16),
    Unix(PathBuf),
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Socket for S {}

impl Door {
    async fn connect(&self) -> io::Result<Box<dyn Socket>> {
        Ok(match self {
            Self::Tcp(port) => Box::new(TcpStream::connect((Ipv4Addr::LOCALHOST, *port)).await?),
            Self::Unix(path) => Box::new(UnixStream::connect(path).await?),
        })
    }
}

pub struct Target {
    address: Multiaddr,
    /// libp2p, WebSocket, HTTP, REST and the home's socket.
    doors: [Door; 5],
    discv5: u16,
    pub http: u16,
}

impl Target {
    pub fn new(up: &Up, websocket: u16, discv5: u16, socket: PathBuf) -> Self {
        let port = |address: &str| address.rsplit(['/', ':']).next().unwrap().parse().unwrap();
        let http = port(&up.http);
        let [libp2p, websocket, api, rest] = [port(&up.bind()), websocket, http, up.rest_port()].map(Door::Tcp);
        Self {
            address: up.address.parse().unwrap(),
            doors: [libp2p, websocket, api, rest, Door::Unix(socket)],
            discv5,
            http,
        }
    }
}

/// Counts what a flood has done, so that alerts are sent only once it is in full flow.
#[derive(Clone, Default)]
struct Progress(Arc<AtomicUsize>);

impl Progress {
    fn step(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

pub struct Flood {
    runtime: Runtime,
    progress: Progress,
}

impl Flood {
    fn new() -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        Self { runtime, progress: Progress::default() }
    }

    fn after(self, steps: usize) -> Self {
        wait_for(|| self.progress.0.load(Ordering::Relaxed) >= steps);
        self
    }

    /// Each connection says `words`, `times` over, and reads whatever comes. Once closed, it is back after `pause`.
    fn connect(&self, door: &Door, count: usize, words: &[u8], times: usize, pause: Duration) {
        let words: Arc<[u8]> = words.into();
        for _ in 0..count {
            let (door, words, progress) = (door.clone(), words.clone(), self.progress.clone());
            let visit = async move {
                loop {
                    if let Ok(socket) = door.connect().await {
                        let (mut input, mut output) = tokio::io::split(socket);
                        let talk = async {
                            for _ in 0..times {
                                output.write_all(&words).await?;
                                progress.step();
                            }
                            std::future::pending::<io::Result<()>>().await
                        };
                        let mut nowhere = tokio::io::sink();
                        tokio::select! {
                            biased;
                            _ = talk => {}
                            _ = tokio::io::copy(&mut input, &mut nowhere) => {}
                        }
                    }
                    sleep(pause).await;
                }
            };
            self.runtime.spawn(visit);
        }
    }

    /// Real nodes under fresh keys, which relay nothing.
    fn peers<F>(&self, target: &Target, count: usize, act: impl Fn(Node, Net, PeerId, Progress) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        for _ in 0..count {
            let config = Config { shards: Vec::new(), ..Config::new(DEFAULT_CLUSTER, DEFAULT_SHARD_COUNT) };
            let (node, net) = self.runtime.block_on(Node::start_with(config, |swarm| swarm.net().clone())).unwrap();
            let hub = node.add_peer(target.address.clone()).unwrap();
            self.runtime.spawn(act(node, net, hub, self.progress.clone()));
        }
    }
}

async fn connected(node: &Node) {
    node.peers().wait_for(|peers| peers.iter().any(|peer| !peer.shards.is_empty())).await.map(drop).unwrap();
}

fn noise(size: usize) -> Vec<u8> {
    std::iter::repeat_with(rand::random).take(size).collect()
}

fn silence(target: &Target, pause: Duration) -> Flood {
    let flood = Flood::new();
    target.doors.iter().for_each(|door| flood.connect(door, CROWD, b"", 1, pause));
    flood.after(CROWD * target.doors.len())
}

fn garbage(target: &Target) -> Flood {
    let flood = Flood::new();
    // To the home's socket, this begins a frame of 255 MiB.
    for words in [noise(64 << 10), [&[0x0f, 0xf0, 0, 0], &noise(64 << 10)[..]].concat()] {
        target.doors.iter().for_each(|door| flood.connect(door, 8, &words, usize::MAX, Duration::ZERO));
    }
    let (port, packets) = (target.discv5, [63, 300, 1280].map(noise));
    flood.runtime.spawn(async move {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        for packet in packets.iter().cycle() {
            let _dropped = socket.send_to(packet, (Ipv4Addr::LOCALHOST, port)).await;
        }
    });
    flood.after(500)
}

fn unfinished(target: &Target) -> Flood {
    let flood = Flood::new();
    let post = |path: &str, length: usize| {
        let head =
            format!("POST {path} HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n\r\n");
        [head.into_bytes(), vec![b' '; length - 1]].concat()
    };
    let beginnings = [
        b"\x13/multistream/1.0.0\n\x07/noise\n".to_vec(),
        b"GET / HTTP/1.1\r\nUpgrade: websocket\r\n".to_vec(),
        post("/v1/session", 1000),
        post("/relay/v1/auto/messages", 1 << 20),
        vec![0, 0, 0, 6, 5],
    ];
    for (door, words) in target.doors.iter().zip(beginnings) {
        flood.connect(door, CROWD, &words, 1, Duration::from_secs(1));
    }
    flood.after(CROWD * (target.doors.len() - 1))
}

fn requests(target: &Target) -> Flood {
    let flood = Flood::new();
    let [_, _, http, rest, _] = &target.doors;
    for (door, path) in
        [(http, "/health"), (http, "/metrics"), (http, "/"), (rest, "/info"), (rest, "/store/v3/messages")]
    {
        let pipelined = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").repeat(1000);
        flood.connect(door, 20, pipelined.as_bytes(), usize::MAX, Duration::ZERO);
    }
    flood.after(1000)
}

fn peers(target: &Target) -> Flood {
    let flood = Flood::new();
    flood.peers(target, 50, async |node, _, _, progress| {
        connected(&node).await;
        progress.step();
        std::future::pending().await
    });
    flood.after(50)
}

/// Each peer fills 128 streams with requests that it never ends, which is 18 MiB that the hub cannot use yet.
fn streams(target: &Target) -> Flood {
    let flood = Flood::new();
    flood.peers(target, 16, async |node, net, hub, progress| {
        // The length is 150,000, as a varint.
        let unfinished = [&[0xf0, 0x93, 0x09], &[0; 149_999][..]].concat();
        loop {
            connected(&node).await;
            if let Ok(link) = net.link(hub) {
                let mut held = Vec::new();
                while let Some(mut stream) = link.open(LIGHTPUSH).await.ok().filter(|_| held.len() < 128) {
                    let _closed = stream.write_all(&unfinished).await;
                    held.push(stream);
                    progress.step();
                }
                link.closed().await;
            }
            tokio::task::yield_now().await;
        }
    });
    flood.peers(target, 1, async |node, _, hub, _| {
        let query = |()| async {
            connected(&node).await;
            let _failed = node.query(hub, StoreQuery { include_data: true, ..StoreQuery::default() }).await;
        };
        stream::repeat(()).for_each_concurrent(32, query).await;
    });
    flood.after(2500)
}

/// A protobuf field of under 128 bytes.
fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, bytes.len() as u8], bytes].concat()
}

/// Tiny messages, as fast as the hub takes them, which it passes on to every member. The frames are put together
/// here, as no node could publish at that rate.
fn gossip(target: &Target) -> Flood {
    const MARK: [u8; 8] = *b"numbered";
    let flood = Flood::new();
    flood.peers(target, 2, async |node, net, hub, progress| {
        let message = [field(1, &MARK), field(2, b"/flood/1/noise/bytes")].concat();
        let gossiped = field(2, &[field(2, &message), field(4, node.pubsub_topic(0).as_bytes())].concat());
        let at = gossiped.windows(MARK.len()).position(|bytes| bytes == MARK).unwrap();
        let (mut frame, mut number) = (gossiped.repeat(500), rand::random::<u64>() / 2);
        connected(&node).await;
        let mut stream = net.link(hub).unwrap().open(RELAY).await.unwrap();
        loop {
            for message in frame.chunks_mut(gossiped.len()) {
                number += 1;
                message[at..at + MARK.len()].copy_from_slice(&number.to_be_bytes());
            }
            write_frame(&mut stream, &frame).await.unwrap();
            progress.step();
        }
    });
    flood.after(60)
}
