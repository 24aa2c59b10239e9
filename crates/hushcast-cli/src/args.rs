//! The command line. Each command's options stand beside the command, and its examples in `help`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand};
use tracing_subscriber::filter::Targets;

use crate::commands::{
    alerts, backup, channel, doctor, generate, invite, peers, privacy, report, rln, send, token, vouch,
};
use crate::config::NodeOptions;
use crate::{demo, help, listen};

/// Private, ordered, exactly-once messages and alerts over the Waku peer-to-peer network.
#[derive(Parser)]
#[command(name = "hushcast", version, after_help = help::HUSHCAST)]
pub struct Cli {
    /// The folder with this identity and its channels [default: the platform's data folder]
    #[arg(long, global = true, env = "HUSHCAST_HOME", value_name = "DIR", help_heading = "Global options")]
    pub home: Option<PathBuf>,
    /// Print results as JSON, one object a line
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,
    /// What to log on standard error, such as `debug` or `hushcast=debug`
    #[arg(long, global = true, env = "HUSHCAST_LOG", value_name = "FILTER", help_heading = "Global options")]
    pub log: Option<Targets>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a node and this home's channels, until stopped
    #[command(after_help = help::UP)]
    Up(Box<NodeOptions>),
    /// Make a channel
    #[command(after_help = help::NEW)]
    New(channel::New),
    /// Change a channel's settings
    #[command(after_help = help::SET)]
    Set(channel::Set),
    /// Print a code with which another home can join a channel
    #[command(after_help = help::INVITE)]
    Invite(invite::Invite),
    /// List or revoke the invites that can still be used
    #[command(after_help = help::INVITES)]
    Invites(invite::Invites),
    /// Join a channel with an invite's code
    #[command(after_help = help::JOIN)]
    Join(invite::Join),
    /// Send a message
    #[command(after_help = help::SEND)]
    Send(send::Send),
    /// Print a channel's messages, from where this consumer stopped
    #[command(after_help = help::LISTEN)]
    Listen(listen::Listen),
    /// List the alerts that are firing in a channel
    #[command(after_help = help::ALERTS)]
    Alerts(alerts::Alerts),
    /// Make, list or revoke tokens for the HTTP API and the web inbox
    #[command(after_help = help::TOKEN)]
    Token(token::Token),
    /// List this home's channels
    #[command(after_help = help::CHANNELS)]
    Channels,
    /// List a channel's members, with their roles and fingerprints
    #[command(after_help = help::MEMBERS)]
    Members(report::Members),
    /// Remove a member from a group, and give the others a new key
    #[command(after_help = help::REMOVE)]
    Remove(channel::Remove),
    /// Have a feed vouch for another, withdraw that, or list its vouches
    #[command(after_help = help::VOUCH)]
    Vouch(vouch::Vouch),
    /// Show the node, the outbox, and what each member has acknowledged
    #[command(after_help = help::STATUS)]
    Status(report::Status),
    /// Send what waits in the outbox, and exit
    #[command(after_help = help::FLUSH)]
    Flush(send::Flush),
    /// List, add or remove peers
    #[command(after_help = help::PEERS)]
    Peers(peers::Peers),
    /// Measure a channel's crowd, or simulate the trade-off of --buckets
    #[command(after_help = help::PRIVACY)]
    Privacy(privacy::Privacy),
    /// Check the peers, the clock, the mesh, and how far back each store goes
    #[command(after_help = help::DOCTOR)]
    Doctor(doctor::Doctor),
    /// Make, import or show this home's membership of a network with RLN rate limits
    #[command(after_help = help::RLN)]
    Rln(rln::Rln),
    /// Copy the home to a file, safely even while it is running
    #[command(after_help = help::BACKUP)]
    Backup(backup::Backup),
    /// Bring a home back from a backup
    #[command(after_help = help::RESTORE)]
    Restore(backup::Restore),
    /// Send some lines across a faulty network of real nodes on loopback
    #[command(after_help = help::DEMO)]
    Demo(demo::Demo),
    /// Print a shell's script for completing commands and options
    #[command(after_help = help::COMPLETIONS)]
    Completions(generate::Completions),
    /// Print or install the man pages
    #[command(after_help = help::MAN)]
    Man(generate::Man),
}

/// `90s`, `5m`, `1h30m`, `7d`; a bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let parsed = seconds.or_else(|| humantime::parse_duration(text).ok());
    parsed.filter(|&duration| duration <= LONGEST).ok_or_else(|| "write a duration like 30s, 5m, 1h or 7d".into())
}

/// An IP address or `localhost`, and a port. No other name is taken, as it could stand for several addresses.
pub fn socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    let on_localhost = || Some((Ipv4Addr::LOCALHOST, text.strip_prefix("localhost:")?.parse::<u16>().ok()?).into());
    let parsed = text.parse().ok().or_else(on_localhost);
    parsed.ok_or("write an IP address and a port, like 127.0.0.1:8787, localhost:8787 or [::1]:8787")
}
