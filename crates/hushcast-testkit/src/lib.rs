//! Starts other Waku implementations for tests and benchmarks.
//!
//! Their defaults reach for DNS, UPnP and public fleets, so they run only where loopback is the
//! sole network:
//!
//! ```sh
//! NWAKU=/path/to/wakunode2 unshare -rn sh -c 'ip link set lo up && cargo test -- --ignored'
//! ```

mod certificate;
mod evm;
mod hosts;
mod http;
mod js_waku;
#[cfg(doctest)]
mod manual;
mod postgres;

use std::{
    env, fs, io,
    net::{Ipv4Addr, TcpListener, TcpStream},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use tempfile::TempDir;

pub use self::{
    certificate::self_signed,
    evm::Evm,
    hosts::Hosts,
    http::{Response, http},
    js_waku::JsWaku,
    postgres::Postgres,
};

const START_TIMEOUT: Duration = Duration::from_secs(60);
const LOG_FILE: &str = "nwaku.log";

/// A running nwaku, with a temporary working directory. Dropping it kills the process.
#[derive(Debug)]
pub struct Nwaku {
    child: Child,
    directory: TempDir,
    rest_port: u16,
    address: String,
}

impl Nwaku {
    /// Starts the binary that `NWAKU` names as a relay of all shards, and waits until it is ready.
    ///
    /// Each of `flags`, such as `--store=true`, replaces the defaults of the same name.
    pub fn start(cluster: u16, shard_count: u16, flags: &[&str]) -> io::Result<Self> {
        Self::launch(cluster, shard_count, flags, |nwaku, _| {
            // This route appears only once the node has started.
            let (_, info) = nwaku.rest("GET", "/debug/v1/info", "").ok().filter(|(status, _)| *status == 200)?;
            info.split('"').find(|text| text.contains("/p2p/")).map(str::to_owned)
        })
    }

    /// The same without its REST API, so it cannot be asked for its id: that follows from `--nodekey` among `flags`.
    pub fn start_without_rest(cluster: u16, shard_count: u16, flags: &[&str], id: &str) -> io::Result<Self> {
        Self::launch(cluster, shard_count, &[flags, &["--rest=false"]].concat(), |_, port| {
            TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok().map(|_| format!("/ip4/127.0.0.1/tcp/{port}/p2p/{id}"))
        })
    }

    /// `address` is given the node's port, and finds its address once it is ready.
    fn launch(
        cluster: u16,
        shard_count: u16,
        flags: &[&str],
        address: impl Fn(&Self, u16) -> Option<String>,
    ) -> io::Result<Self> {
        let binary = env::var_os("NWAKU").ok_or_else(|| io::Error::other("set NWAKU to the path of wakunode2"))?;
        require_loopback_only()?;
        let (port, rest_port) = free_ports()?;
        let mut defaults = vec![
            format!("--cluster-id={cluster}"),
            format!("--num-shards-in-network={shard_count}"),
            format!("--tcp-port={port}"),
            format!("--ext-multiaddr=/ip4/127.0.0.1/tcp/{port}"),
            format!("--rest-port={rest_port}"),
        ];
        defaults.extend((0..shard_count).map(|shard| format!("--shard={shard}")));
        defaults.extend(
            [
                "--nat=extip:127.0.0.1",
                "--listen-address=127.0.0.1",
                "--ext-multiaddr-only=true",
                "--discv5-discovery=false",
                "--dns-addrs-name-server=127.0.0.1",
                "--ip-colocation-limit=0",
                "--relay=true",
                "--rest=true",
                "--rest-admin=true",
                "--rest-address=127.0.0.1",
            ]
            .map(String::from),
        );
        let name = |flag: &str| flag.split('=').next().map(str::to_owned);
        defaults.retain(|default| flags.iter().all(|flag| name(flag) != name(default)));

        let directory = tempfile::tempdir()?;
        let log = fs::File::create(directory.path().join(LOG_FILE))?;
        let child = Command::new(fs::canonicalize(binary)?)
            .args(defaults)
            .args(flags)
            .current_dir(directory.path())
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        let mut nwaku = Self { child, directory, rest_port, address: String::new() };
        nwaku.address = nwaku.wait_until_ready(|nwaku| address(nwaku, port))?;
        Ok(nwaku)
    }

    /// Its multiaddr, with `/p2p/…`.
    pub fn multiaddr(&self) -> &str {
        &self.address
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Its working directory, where its store is unless a flag says otherwise.
    pub fn directory(&self) -> &std::path::Path {
        self.directory.path()
    }

    /// What it has logged so far.
    pub fn log(&self) -> String {
        let log = fs::read(self.directory.path().join(LOG_FILE)).unwrap_or_default();
        String::from_utf8_lossy(&log).into_owned()
    }

    /// Calls its REST API with a JSON body, which may be empty. Returns the status and the body.
    pub fn rest(&self, method: &str, path: &str, body: &str) -> io::Result<(u16, String)> {
        let response = http(self.rest_port, method, path, &[("Content-Type", "application/json")], body)?;
        Ok((response.status, response.body))
    }

    fn wait_until_ready(&mut self, address: impl Fn(&Self) -> Option<String>) -> io::Result<String> {
        let deadline = Instant::now() + START_TIMEOUT;
        while self.child.try_wait()?.is_none() && Instant::now() < deadline {
            if let Some(address) = address(self) {
                return Ok(address);
            }
            thread::sleep(Duration::from_millis(20));
        }
        Err(io::Error::other(format!("nwaku did not start:\n{}", self.log())))
    }
}

impl Drop for Nwaku {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A port on loopback that was free a moment ago.
pub fn free_port() -> io::Result<u16> {
    Ok(free_ports()?.0)
}

fn free_ports() -> io::Result<(u16, u16)> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let (first, second) = (bind()?, bind()?);
    Ok((first.local_addr()?.port(), second.local_addr()?.port()))
}

/// Fails unless loopback is the only network here.
///
/// Looks at addresses rather than interfaces: a new namespace may come with idle tunnel devices.
pub fn require_loopback_only() -> io::Result<()> {
    match if_addrs::get_if_addrs()?.iter().find(|interface| !interface.is_loopback()) {
        None => Ok(()),
        Some(interface) => Err(io::Error::other(format!(
            "the peer could reach the network through {}: run this under `unshare -rn`, after `ip link set lo up`",
            interface.name
        ))),
    }
}
