//! js-waku, as the light client in this crate's `js-waku` folder.

use std::{
    io,
    path::Path,
    process::{Child, Command, Stdio},
};

use crate::require_loopback_only;

/// A running client. Dropping it kills the process.
#[derive(Debug)]
pub struct JsWaku(Child);

impl JsWaku {
    /// Starts the client against one WebSocket address, trusting the certificate in `trusted`.
    ///
    /// It needs `node` 22.18 or later on the path, and `npm ci` to have been run in its folder.
    pub fn start(address: &str, cluster: u16, shard_count: u16, trusted: &Path) -> io::Result<Self> {
        require_loopback_only()?;
        Command::new("node")
            .args(["client.ts", address, &cluster.to_string(), &shard_count.to_string()])
            .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/js-waku"))
            .env("NODE_EXTRA_CA_CERTS", trusted)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .map(Self)
    }

    /// What it prints: a line of JSON for each step. The reader ends when the process does.
    pub fn steps(&mut self) -> io::Result<impl io::BufRead + use<>> {
        self.0.stdout.take().map(io::BufReader::new).ok_or_else(|| io::Error::other("its output is already being read"))
    }
}

impl Drop for JsWaku {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
