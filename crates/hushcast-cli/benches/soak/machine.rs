//! Homes that share one calendar, and the processes that run on them.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::{env, process};

use hushcast_testkit::free_port;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

pub struct World {
    pub folder: PathBuf,
    binary: PathBuf,
    libfaketime: String,
}

impl World {
    pub fn new() -> Arc<Self> {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("soak-{}", process::id()));
        fs::create_dir_all(&folder).unwrap();
        // A copy, so that a build meanwhile changes nothing.
        let binary = folder.join("hushcast");
        fs::copy(env::var_os("HUSHCAST").unwrap_or(env!("CARGO_BIN_EXE_hushcast").into()), &binary).unwrap();
        // The wrapper forks, so signals would not reach what it starts. It only tells where its library is.
        let preload = Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output();
        let libfaketime = String::from_utf8(preload.expect("faketime is installed").stdout).unwrap().trim().into();
        let world = Self { folder, binary, libfaketime };
        world.set_day(0);
        Arc::new(world)
    }

    pub fn set_day(&self, day: u64) {
        fs::write(self.folder.join("calendar.new"), format!("+{day}d\n")).unwrap();
        fs::rename(self.folder.join("calendar.new"), self.folder.join("calendar")).unwrap();
    }

    pub fn machine(self: &Arc<Self>, name: &'static str) -> Machine {
        let [port, http_port] = [(); 2].map(|()| free_port().unwrap());
        Machine { world: self.clone(), name, port, http_port, address: Arc::default(), up: Arc::default() }
    }
}

#[derive(Clone)]
pub struct Machine {
    world: Arc<World>,
    pub name: &'static str,
    port: u16,
    pub http_port: u16,
    address: Arc<OnceLock<String>>,
    /// The process id of its latest `up`.
    up: Arc<AtomicU32>,
}

fn append_to(path: &Path) -> File {
    File::options().create(true).append(true).open(path).unwrap()
}

impl Machine {
    pub fn home(&self) -> PathBuf {
        self.world.folder.join(self.name)
    }

    pub fn address(&self) -> String {
        self.address.get().unwrap().clone()
    }

    pub fn node(&self) -> u32 {
        self.up.load(Ordering::Relaxed)
    }

    pub fn output(&self, channel: &str, consumer: &str) -> PathBuf {
        self.world.folder.join(format!("{} {channel} {consumer}.jsonl", self.name))
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.world.binary);
        command.args(args).env("HUSHCAST_HOME", self.home());
        command.env("LD_PRELOAD", &self.world.libfaketime);
        command.env("FAKETIME_TIMESTAMP_FILE", self.world.folder.join("calendar"));
        let switches = ["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC", "FAKETIME_DISABLE_SHM", "NO_FAKE_STAT"];
        command.envs(switches.map(|name| (name, "1")));
        command.stdin(Stdio::null()).stderr(append_to(&self.home().with_extension("log")));
        command
    }

    pub fn run(&self, args: &[&str]) -> String {
        let output = self.command(args).output().unwrap();
        assert!(output.status.success(), "{} failed on {}: see its log", args[0], self.name);
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn up(&self, options: &[&str]) -> Service {
        let (bind, http) = (format!("/ip4/127.0.0.1/tcp/{}", self.port), format!("127.0.0.1:{}", self.http_port));
        self.service("up", &[&["up", "--json", "--bind", &bind, "--http", &http], options].concat(), None)
    }

    pub fn listen(&self, channel: &str, consumer: &'static str) -> Service {
        let args = ["listen", channel, "--json", "--consumer", consumer];
        self.service(consumer, &args, Some(self.output(channel, consumer)))
    }

    /// It fails while no store can be reached, and then the next one reads on.
    pub fn listen_once(&self, channel: &str) {
        let mut command = self.command(&["listen", channel, "--json", "--consumer", "audit", "--once"]);
        command.stdout(append_to(&self.output(channel, "audit"))).status().unwrap();
    }

    fn service(&self, role: &'static str, args: &[&str], output: Option<PathBuf>) -> Service {
        let args = args.iter().map(|&arg| arg.into()).collect();
        let mut service = Service { machine: self.clone(), role, args, output, child: None };
        service.start();
        service
    }
}

/// `up`, or a `listen` that appends to a file. Dropping it stops it.
pub struct Service {
    machine: Machine,
    role: &'static str,
    args: Vec<String>,
    pub output: Option<PathBuf>,
    child: Option<Child>,
}

impl Service {
    pub fn start(&mut self) {
        let mut command = self.machine.command(&Vec::from_iter(self.args.iter().map(String::as_str)));
        let stdout = self.output.as_ref().map_or_else(Stdio::piped, |output| append_to(output).into());
        let child = self.child.insert(command.stdout(stdout).spawn().unwrap());
        if let Some(stdout) = child.stdout.as_mut() {
            let ready = BufReader::new(stdout).lines().next().expect("`up` starts: see its log").unwrap();
            let ready: Value = serde_json::from_str(&ready).unwrap();
            self.machine.address.get_or_init(|| ready["addrs"][0].as_str().unwrap().into());
            self.machine.up.store(child.id(), Ordering::Relaxed);
        }
    }

    pub fn stop(&mut self, kill: bool) {
        assert!(self.is_running(), "{} on {} has ended by itself: see its log", self.args[0], self.machine.name);
        self.end(if kill { Signal::KILL } else { Signal::TERM });
    }

    fn end(&mut self, signal: Signal) {
        if let Some(mut child) = self.child.take() {
            if child.try_wait().unwrap().is_none() {
                kill_process(Pid::from_child(&child), signal).unwrap();
            }
            child.wait().unwrap();
        }
    }

    pub fn is_running(&mut self) -> bool {
        self.child.as_mut().is_some_and(|child| child.try_wait().unwrap().is_none())
    }

    pub fn is_audit(&self) -> bool {
        self.role == "audit"
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.end(Signal::TERM);
    }
}
