//! The command line. Each command's options stand beside the command.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand};
use tracing_subscriber::filter::Targets;

use crate::commands::{alerts, backup, channel, doctor, invite, peers, privacy, report, rln, send, token, vouch};
use crate::config::NodeOptions;
use crate::{demo, listen};

const EXAMPLES: &str = "\
On a machine that the others can reach:
  hushcast up
  hushcast new ops
  hushcast invite ops --as web1
  hushcast listen ops

On any other:
  hushcast join hush1...
  hushcast send ops \"disk full\" --severity critical

Exit status: 0 done; 2 wrong usage; 65 message refused; 75 not finished in time (a message is
safe in the outbox); 1 anything else.";

/// Private, ordered, exactly-once messages and alerts over the Waku peer-to-peer network.
#[derive(Parser)]
#[command(name = "hushcast", version, after_help = EXAMPLES)]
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
    Up(Box<NodeOptions>),
    /// Make a channel
    New(channel::New),
    /// Change a channel's settings
    Set(channel::Set),
    /// Print a code with which another home can join a channel
    Invite(invite::Invite),
    /// List or revoke the invites that can still be used
    Invites(invite::Invites),
    /// Join a channel with an invite's code
    Join(invite::Join),
    /// Send a message
    Send(send::Send),
    /// Print a channel's messages, from where this consumer stopped
    Listen(listen::Listen),
    /// List the alerts that are firing in a channel
    Alerts(alerts::Alerts),
    /// Make, list or revoke tokens for the HTTP API and the web inbox
    Token(token::Token),
    /// List this home's channels
    Channels,
    /// List a channel's members, with their roles and fingerprints
    Members(report::Members),
    /// Remove a member from a group, and give the others a new key
    Remove(channel::Remove),
    /// Have a feed vouch for another, withdraw that, or list its vouches
    Vouch(vouch::Vouch),
    /// Show the node, the outbox, and what each member has acknowledged
    Status(report::Status),
    /// Send what waits in the outbox, and exit
    Flush(send::Flush),
    /// List, add or remove peers
    Peers(peers::Peers),
    /// Measure a channel's crowd, or simulate the trade-off of --buckets
    Privacy(privacy::Privacy),
    /// Check the peers, the clock, the mesh, and how far back each store goes
    Doctor(doctor::Doctor),
    /// Make, import or show this home's membership of a network with RLN rate limits
    Rln(rln::Rln),
    /// Copy the home to a file, safely even while it is running
    Backup(backup::Backup),
    /// Bring a home back from a backup
    Restore(backup::Restore),
    /// Send some lines across a faulty network of real nodes on loopback
    Demo(demo::Demo),
}

/// `90s`, `5m`, `1h30m`, `7d`; a bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let parsed = seconds.or_else(|| humantime::parse_duration(text).ok());
    parsed.filter(|&duration| duration <= LONGEST).ok_or_else(|| "write a duration like 30s, 5m, 1h or 7d".into())
}
