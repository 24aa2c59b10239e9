//! Test hosts: network namespaces on a switch that can be cut in two, and that leads nowhere else.

use std::{
    ffi::OsStr,
    io::{self, BufRead, BufReader},
    net::Ipv4Addr,
    process::{Child, Command, Stdio},
};

/// A namespace, kept alive by a process that ends when this one does.
#[derive(Debug)]
struct Namespace(Child);

impl Namespace {
    fn new() -> io::Result<Self> {
        let mut holder = Command::new("unshare");
        holder.args(["--net", "sh", "-c", "echo ready && exec cat"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut namespace = Self(holder.spawn()?);
        match namespace.0.stdout.take().and_then(|output| BufReader::new(output).lines().next()) {
            Some(_) => Ok(namespace),
            None => Err(io::Error::other("cannot make a network namespace: run as root, or under `unshare -rn`")),
        }
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net=/proc/{}/ns/net", self.0.id())).arg(program);
        command
    }

    fn run(&self, script: &str) -> io::Result<()> {
        match self.command("sh").args(["-ec", script]).status()?.success() {
            true => Ok(()),
            false => Err(io::Error::other(format!("failed: {script}"))),
        }
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Hosts numbered from zero. The even ones are on one bridge and the odd ones on another, and a
/// single link joins the two.
#[derive(Debug)]
pub struct Hosts {
    switch: Namespace,
    hosts: Vec<Namespace>,
}

impl Hosts {
    /// Makes up to 254 hosts. It needs `ip` from iproute2.
    pub fn new(count: u8) -> io::Result<Self> {
        let switch = Namespace::new()?;
        switch.run(
            "ip link add trunk0 type veth peer name trunk1
             for side in 0 1; do ip link add side$side up type bridge; ip link set trunk$side master side$side up; done",
        )?;
        let add = |number| {
            let host = Namespace::new()?;
            let (pid, side, address) = (host.0.id(), number % 2, Self::address(number));
            switch
                .run(&format!("ip link add port{number} up master side{side} type veth peer name eth0 netns {pid}"))?;
            host.run(&format!("ip address add {address}/24 dev eth0; ip link set eth0 up; ip link set lo up"))?;
            Ok(host)
        };
        let hosts = (0..count).map(add).collect::<io::Result<_>>()?;
        Ok(Self { switch, hosts })
    }

    /// The address of a host, from a range reserved for documentation.
    pub fn address(host: u8) -> Ipv4Addr {
        Ipv4Addr::new(192, 0, 2, host + 1)
    }

    /// A command that runs on a host.
    pub fn command(&self, host: u8, program: impl AsRef<OsStr>) -> Command {
        self.hosts[usize::from(host)].command(program)
    }

    /// Silently drops, or passes again, everything between the even and the odd hosts.
    pub fn partition(&self, cut: bool) -> io::Result<()> {
        self.switch.run(if cut { "ip link set trunk0 down" } else { "ip link set trunk0 up" })
    }
}
