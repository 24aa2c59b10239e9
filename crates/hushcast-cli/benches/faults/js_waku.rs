//! js-waku's ReliableChannel at both ends, as light clients of an nwaku with a store.

use std::collections::HashSet;
use std::env;
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use hushcast_testkit::Nwaku;
use tempfile::TempDir;

use crate::product::{Product, SERVER_PORT, Server, lacks_program};
use crate::reader::{Reader, Screen};
use crate::support::Running;

const PACKAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../hushcast-testkit/js-waku");
const CLUSTER: u16 = 42;
const SHARD_COUNT: u16 = 8;
const RELAY_PORT: u16 = SERVER_PORT + 1;

#[derive(Clone, Copy, PartialEq)]
pub enum Client {
    Stock,
    /// Dials again sooner, repairs the hashes that store retrieval needs, and shows each message id once.
    Tuned,
}

struct JsWaku {
    client: Client,
    /// Kept across the reader's restarts. An id is the hash of the payload, so the payload stands for it.
    shown: Arc<Mutex<HashSet<String>>>,
    writer: Mutex<Running>,
    address: String,
    /// nwaku refuses lightpush unless it has someone to relay to.
    neighbour: Nwaku,
    store: TempDir,
}

pub fn lacks() -> Option<String> {
    lacks_program("NWAKU").or_else(|| {
        let probe = "import '@waku/sdk'; process.exit(process.features.typescript ? 0 : 1)";
        let ready = node().args(["--input-type=module", "--eval", probe]).output().is_ok_and(|it| it.status.success());
        (!ready).then(|| "set NODE to Node 22.18 or later, and run `npm ci` in crates/hushcast-testkit/js-waku".into())
    })
}

pub fn set_up(client: Client) -> (Box<dyn Product>, Server) {
    let (neighbour, store) = (Nwaku::start(CLUSTER, SHARD_COUNT, &[]).unwrap(), tempfile::tempdir().unwrap());
    let server = serve(&neighbour, &store);
    let (_, peer_id) = server.multiaddr().split_once("/p2p/").unwrap();
    let address = format!("/ip4/127.0.0.1/tcp/{SERVER_PORT}/ws/p2p/{peer_id}");
    let writer = Mutex::new(Running::start(channel_end("writer", &address, client).stdin(Stdio::piped())));
    (Box::new(JsWaku { client, shown: Arc::default(), writer, address, neighbour, store }), Box::new(server))
}

fn serve(neighbour: &Nwaku, store: &TempDir) -> Nwaku {
    let flags = [
        &format!("--nodekey={}", "11".repeat(32)),
        &format!("--staticnode={}", neighbour.multiaddr()),
        &format!("--tcp-port={RELAY_PORT}"),
        &format!("--websocket-port={SERVER_PORT}"),
        &format!("--ext-multiaddr=/ip4/127.0.0.1/tcp/{RELAY_PORT}"),
        &format!("--ext-multiaddr=/ip4/127.0.0.1/tcp/{SERVER_PORT}/ws"),
        &format!("--store-message-db-url=sqlite://{}/store.sqlite3", store.path().display()),
        "--websocket-support=true",
        "--store=true",
        "--filter=true",
        "--lightpush=true",
        // Resends come in bursts, which no limit should refuse.
        "--rate-limit=lightpush:1000/1s",
    ];
    Nwaku::start(CLUSTER, SHARD_COUNT, &flags).unwrap()
}

fn node() -> Command {
    let mut command = Command::new(env::var_os("NODE").unwrap_or("node".into()));
    command.current_dir(PACKAGE);
    command
}

fn channel_end(role: &str, address: &str, client: Client) -> Command {
    let mut command = node();
    command.args(["reliable-channel.ts", role, address, &CLUSTER.to_string(), &SHARD_COUNT.to_string()]);
    command.args((client == Client::Tuned).then_some("tuned"));
    command
}

impl Product for JsWaku {
    fn serve(&self) -> Server {
        Box::new(serve(&self.neighbour, &self.store))
    }

    fn read(&self, screen: Screen) -> Reader {
        let (address, client, shown) = (self.address.clone(), self.client, self.shown.clone());
        Reader::start(
            move || channel_end("reader", &address, client),
            move |line| {
                if client == Client::Stock || shown.lock().unwrap().insert(line.into()) {
                    screen.show(line);
                }
            },
        )
    }

    fn write(&self, line: &str) -> bool {
        let mut writer = self.writer.lock().unwrap();
        writeln!(writer.child.stdin.as_mut().unwrap(), "{line}").is_ok() && writer.try_line().is_some()
    }
}
