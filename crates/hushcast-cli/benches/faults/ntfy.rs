//! ntfy with its SQLite cache, through its own commands or through a careful script.

use std::net::{Ipv4Addr, TcpStream};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fs, thread};

use serde_json::Value;
use tempfile::TempDir;

use crate::product::{Product, SERVER_PORT, Server, lacks_program};
use crate::reader::{Reader, Screen};
use crate::support::Running;

#[derive(Clone, Copy)]
pub enum Client {
    /// `ntfy publish`, once for each line, and `ntfy subscribe`, which reconnects by itself.
    Cli,
    /// curl, which retries each line until it is accepted, and passes `since=` on every connection.
    Scripted,
}

struct Ntfy {
    client: Client,
    folder: Arc<TempDir>,
    /// ntfy leaves it to its user to keep this across restarts.
    last_id: Arc<Mutex<Option<String>>>,
}

pub fn lacks() -> Option<String> {
    lacks_program("NTFY")
}

pub fn set_up(client: Client) -> (Box<dyn Product>, Server) {
    let folder = Arc::new(tempfile::tempdir().unwrap());
    fs::write(folder.path().join("empty.yml"), "").unwrap();
    let ntfy = Ntfy { client, folder, last_id: Arc::default() };
    let server = ntfy.serve();
    (Box::new(ntfy), server)
}

/// With none of this machine's own settings for ntfy.
fn ntfy(folder: &TempDir, subcommand: &str) -> Command {
    let mut command = Command::new(env::var_os("NTFY").unwrap());
    command.args([subcommand, "--config", "empty.yml"]).current_dir(folder.path());
    command.env_clear().env("HOME", folder.path());
    command
}

fn curl(args: &[&str]) -> Command {
    let mut command = Command::new("curl");
    command.args(["--disable", "--silent", "--fail", "--noproxy", "*"]).args(args);
    command
}

fn topic_url() -> String {
    format!("http://127.0.0.1:{SERVER_PORT}/ops")
}

impl Product for Ntfy {
    fn serve(&self) -> Server {
        let mut server = Running::start(ntfy(&self.folder, "serve").args([
            &format!("--listen-http=127.0.0.1:{SERVER_PORT}"),
            "--cache-file=cache.db",
            "--visitor-request-limit-exempt-hosts=127.0.0.1",
        ]));
        while TcpStream::connect((Ipv4Addr::LOCALHOST, SERVER_PORT)).is_err() {
            assert!(server.child.try_wait().unwrap().is_none(), "ntfy did not start");
            thread::sleep(Duration::from_millis(20));
        }
        Box::new(server)
    }

    fn read(&self, screen: Screen) -> Reader {
        let (client, folder, last_id) = (self.client, self.folder.clone(), self.last_id.clone());
        let subscribe = move || {
            let since = last_id.lock().unwrap().clone();
            match client {
                Client::Cli => {
                    let mut command = ntfy(&folder, "subscribe");
                    command.args(since.map(|id| format!("--since={id}"))).arg(topic_url());
                    command
                }
                Client::Scripted => {
                    curl(&["--no-buffer", &format!("{}/json?since={}", topic_url(), since.as_deref().unwrap_or("all"))])
                }
            }
        };
        let last_id = self.last_id.clone();
        Reader::start(subscribe, move |line| {
            let event: Value = serde_json::from_str(line).unwrap();
            if event["event"] == "message" {
                screen.show(event["message"].as_str().unwrap());
                *last_id.lock().unwrap() = event["id"].as_str().map(String::from);
            }
        })
    }

    fn write(&self, line: &str) -> bool {
        let mut command = match self.client {
            Client::Cli => ntfy(&self.folder, "publish"),
            Client::Scripted => {
                curl(&["--connect-timeout", "2", "--retry", "100", "--retry-delay", "1", "--retry-all-errors"])
            }
        };
        match self.client {
            Client::Cli => command.args([&topic_url(), line]),
            Client::Scripted => command.args(["--data", line, &topic_url()]),
        };
        command.stdout(Stdio::null()).status().unwrap().success()
    }
}
