//! Homes in temporary folders, and the processes that run on them.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::OnceLock;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;
use std::{fs, thread};

use serde_json::Value;
use tempfile::TempDir;

pub use self::client::*;

#[path = "client.rs"]
mod client;

pub const BINARY: &str = env!("CARGO_BIN_EXE_hushcast");
/// Only a test that has gone wrong waits this long.
const STUCK: Duration = Duration::from_secs(120);

pub struct Home {
    folder: TempDir,
    pub path: PathBuf,
    /// What every command is run under, such as `faketime`.
    pub wrapper: Vec<String>,
}

pub struct Ran {
    pub status: i32,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        Self {
            status: output.status.code().unwrap_or(-1),
            stdout: output.stdout,
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, 0, "{}{}", self.stderr, self.text());
        self
    }

    #[track_caller]
    pub fn fails(self, status: i32, cause: &str) -> Self {
        assert!(self.status == status && self.stderr.contains(cause), "status {}: {}", self.status, self.stderr);
        self
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into()
    }

    pub fn json(&self) -> Vec<Value> {
        self.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// A process that is killed when dropped, with its output line by line.
pub struct Running {
    pub child: Child,
    lines: Receiver<String>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = channel();
        thread::spawn(move || stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { child, lines }
    }

    /// `None` once the process has ended.
    #[track_caller]
    pub fn try_line(&self) -> Option<String> {
        match self.lines.recv_timeout(STUCK) {
            Err(std::sync::mpsc::RecvTimeoutError::Timeout) => panic!("no line came"),
            line => line.ok(),
        }
    }

    #[track_caller]
    pub fn event(&self) -> Value {
        serde_json::from_str(&self.try_line().expect("the process has ended")).unwrap()
    }

    pub fn signal(&self, signal: &str) {
        assert!(Command::new("kill").args([signal, &self.child.id().to_string()]).status().unwrap().success());
    }

    /// Asks it to stop, and returns its exit status.
    pub fn stop(mut self) -> Option<i32> {
        self.signal("-TERM");
        self.child.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A running `up`.
pub struct Up {
    pub process: Running,
    pub address: String,
    pub http: String,
    waku_rest: Option<String>,
    home: PathBuf,
    client: OnceLock<Client>,
}

impl Up {
    /// With a token that may do everything.
    pub fn client(&self) -> &Client {
        self.client.get_or_init(|| Client::new(&self.home, &self.http, &[]))
    }

    /// That of `--waku-rest`.
    pub fn rest_port(&self) -> u16 {
        self.waku_rest.as_ref().unwrap().rsplit(':').next().unwrap().parse().unwrap()
    }

    /// For starting it again where its peers expect it.
    pub fn bind(&self) -> String {
        self.address.split("/p2p/").next().unwrap().into()
    }
}

impl Home {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { path: folder.path().join("home"), folder, wrapper: Vec::new() }
    }

    /// A new home that is up, and has these channels.
    pub fn serving(channels: &[&str]) -> (Self, Up) {
        let home = Self::new();
        let up = home.up(&[]);
        channels.iter().for_each(|channel| drop(home.ok(&["new", channel])));
        (home, up)
    }

    /// A path beside the home.
    pub fn beside(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().into()
    }

    /// `HUSHCAST` names another binary, such as an optimised one.
    pub fn command(&self, args: &[&str]) -> Command {
        let binary = std::env::var("HUSHCAST").unwrap_or(BINARY.into());
        let words: Vec<_> = self.wrapper.iter().chain([&binary]).collect();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).args(args).env("HUSHCAST_HOME", &self.path).stdin(Stdio::null());
        command
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        self.command(args).output().unwrap().into()
    }

    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> Ran {
        self.run(args).ok()
    }

    pub fn feed(&self, args: &[&str], input: &[u8]) -> Ran {
        let mut child =
            self.command(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output().unwrap().into()
        })
    }

    pub fn start(&self, args: &[&str]) -> Running {
        Running::start(&mut self.command(args))
    }

    #[track_caller]
    pub fn up(&self, args: &[&str]) -> Up {
        self.up_on("/ip4/127.0.0.1/tcp/0", args)
    }

    #[track_caller]
    pub fn up_on(&self, bind: &str, args: &[&str]) -> Up {
        self.up_at(bind, "127.0.0.1:0", args)
    }

    #[track_caller]
    pub fn up_at(&self, bind: &str, http: &str, args: &[&str]) -> Up {
        let process = self.start(&[&["up", "--json", "--bind", bind, "--http", http], args].concat());
        let ready = process.event();
        assert_eq!(ready["event"], "ready");
        Up {
            process,
            address: ready["addrs"][0].as_str().unwrap().into(),
            http: ready["http"].as_str().unwrap().into(),
            home: self.path.clone(),
            client: OnceLock::new(),
            waku_rest: ready["waku_rest"].as_str().map(String::from),
        }
    }

    #[track_caller]
    pub fn invite(&self, args: &[&str]) -> String {
        self.ok(&[&["invite", "ops"], args].concat()).text().trim().into()
    }

    /// Has `joiner` join this home's `ops`, whether or not `up` runs here.
    #[track_caller]
    pub fn admit(&self, joiner: &Home, name: &str) {
        let code = self.invite(&["--as", name]);
        let answering = self.start(&["listen", "ops", "--consumer", "admitting"]);
        joiner.ok(&["join", &code]);
        drop(answering);
    }

    pub fn status(&self) -> Value {
        self.ok(&["status", "--json"]).json().remove(0)
    }

    /// What is new in `ops`: each message's text, and a word for each other event.
    #[track_caller]
    pub fn news(&self) -> Vec<String> {
        self.ok(&["listen", "ops", "--once", "--json", "--timeout", "100s"]).json().iter().map(brief).collect()
    }

    pub fn files(&self) -> Vec<PathBuf> {
        fn walk(folder: &Path) -> Vec<PathBuf> {
            let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
            paths.flat_map(|path| if path.is_dir() { [walk(&path), vec![path]].concat() } else { vec![path] }).collect()
        }
        walk(&self.path)
    }
}

pub fn brief(event: &Value) -> String {
    let word = |name: &str| event[name].as_str().unwrap_or_default();
    match word("event") {
        "message" => format!("{}{}", word("text"), if event["late"] == true { " (late)" } else { "" }),
        "gap" => format!("gap {}-{}", event["first"], event["last"]),
        other => format!("{other} {}", word("from")).trim_end().into(),
    }
}

/// A writer that owns `ops` and a reader, neither running `up`, on the nodes at `peers`.
pub fn writer_and_reader(peers: &[&str], network: &[&str], kind: &str) -> (Home, Home) {
    let (writer, reader) = (Home::new(), Home::new());
    fs::create_dir(&writer.path).unwrap();
    fs::write(writer.path.join("hushcast.toml"), format!("peer = {peers:?}\n{}", network.join("\n"))).unwrap();
    writer.ok(&["new", "ops", "--as", "writer-of-logs", "--kind", kind]);
    writer.admit(&reader, "reader-of-logs");
    (writer, reader)
}

/// Lines like a server's log, with runs of identical ones, empty ones and bytes that are not text.
pub fn log_lines(count: usize) -> Vec<u8> {
    let line = |number: usize| match number % 50 {
        0..3 => b"kernel: the very same complaint once more\n".to_vec(),
        3 => b"\n".to_vec(),
        4 => b"progress 10%\rprogress 100%\r\n".to_vec(),
        5 => b"caf\xe9 \x00\xff\n".to_vec(),
        _ => format!(
            "2027-01-02 07:15:{:02} status installed libexample{number}:amd64 1.{}-2\n",
            number % 60,
            number % 97
        )
        .into_bytes(),
    };
    (0..count).flat_map(line).collect()
}
