//! `invite`, `invites` and `join`.

use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};
use hushcast::{Change, InviteOptions, InviteStatus, JoinOptions, RlnOptions, Role, limits};
use serde_json::{Value, json};
use tokio::time::timeout;
use zeroize::Zeroizing;

use crate::args::duration;
use crate::config::rpc_url;
use crate::failure::{Failure, Outcome};
use crate::output::{note, printable, rfc3339, rough};
use crate::session::Session;

/// Far more than any code, however it was wrapped.
const LONGEST_CODE: u64 = 64 << 10;

#[derive(Clone, Copy, ValueEnum)]
enum RoleArg {
    /// Reads and writes
    Member,
    /// Only reads
    Reader,
}

#[derive(Args)]
pub struct Invite {
    /// The channel
    name: String,
    /// The joiner's name in it [default: the joiner's choice]
    #[arg(long = "as", value_name = "MEMBER")]
    member: Option<String>,
    /// What the joiner may do [default: member; in a feed, reader]
    #[arg(long)]
    role: Option<RoleArg>,
    /// How many homes may join with it [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    uses: Option<u32>,
    /// How long it works [default: 7d]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    expires: Option<Duration>,
}

pub async fn invite(session: &mut Session, args: Invite) -> Outcome {
    let home = session.current_home().await?;
    let role = args.role.map(|role| if let RoleArg::Reader = role { Role::Reader } else { Role::Member });
    let usual = InviteOptions::default();
    let (uses, lifetime) = (args.uses.unwrap_or(usual.uses), args.expires.unwrap_or(usual.lifetime));
    let invite = home.invite(&args.name, InviteOptions { member: args.member, role, uses, lifetime }).await?;
    if invite.feed().is_some() && role == Some(Role::Member) {
        note("this code holds the feed's secret key for good: it cannot be counted, revoked or made to expire");
    } else if invite.feed().is_some() && (args.uses.is_some() || args.expires.is_some()) {
        note("a feed is public, so its code works any number of times and never expires");
    }
    if invite.rendezvous().addresses.is_empty() {
        note(
            "this invite holds no address, so only a home that already has a peer can use it; run `hushcast up` or `hushcast peers add` first",
        );
    } else if invite.feed().is_none() && !home.is_serving()? {
        note("a join is answered while this home runs: `hushcast up`, or any of `listen`, `members` and `flush`");
    }
    if let Some(terms) = invite.rendezvous().rln.filter(|_| invite.feed().is_none()) {
        note(match terms.registry {
            None => {
                "this network has RLN: the joiner needs its own line in the list of members, and a copy of the list"
            }
            Some(_) => {
                "this network has RLN: the joiner needs its own membership in the registry, and a node of its chain"
            }
        });
    }
    Ok(session.output.result(code_json(&invite), &*invite.code())?)
}

pub fn code_json(invite: &hushcast::Invite) -> Value {
    json!({ "code": *invite.code(), "id": invite.id().to_string(), "channel": invite.channel() })
}

pub fn invite_json(invite: &InviteStatus) -> Value {
    json!({
        "id": invite.id.to_string(), "channel": invite.channel, "as": invite.member, "role": invite.role,
        "uses_left": invite.uses_left, "expires": rfc3339(invite.expires),
    })
}

#[derive(Args)]
pub struct Invites {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// List the invites that can still be used (the default)
    List,
    /// Close an invite; those who have used it stay
    Revoke {
        /// Its id, as the list gives it
        id: String,
    },
}

pub async fn invites(session: &mut Session, args: Invites) -> Outcome {
    if let Some(Action::Revoke { id }) = args.action {
        session.home().await?.revoke(&id).await?;
        return Ok(session.output.result(json!({ "event": "revoked", "id": id }), format!("Revoked {id}."))?);
    }
    let rows = session.current_home().await?.invites().await?.into_iter().map(|invite| {
        let (json, id, expires) = (invite_json(&invite), invite.id.to_string(), rfc3339(invite.expires));
        let member = invite.member.unwrap_or_else(|| "-".into());
        (json, [id, invite.channel, member, invite.role.to_string(), invite.uses_left.to_string(), expires])
    });
    Ok(session.output.list(["ID", "CHANNEL", "AS", "ROLE", "USES LEFT", "EXPIRES"], rows.collect())?)
}

#[derive(Args)]
pub struct Join {
    /// The invite's code, in one piece or several; `-` reads it from standard input
    #[arg(required = true)]
    code: Vec<String>,
    /// This home's name in the channel, unless the invite gives one [default: the machine's name]
    #[arg(long = "as", value_name = "MEMBER")]
    member: Option<String>,
    /// What this home calls the channel [default: what the inviter calls it]
    #[arg(long)]
    name: Option<String>,
    /// In a feed, also read the feeds that are up to this many vouches away [default: 0]
    #[arg(long, value_name = "STEPS", value_parser = clap::value_parser!(u8).range(..=i64::from(limits::DEPTH)))]
    depth: Option<u8>,
    /// How long to wait for the inviter; the same command then resumes
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    timeout: Duration,
    /// On a network with RLN: this machine's copy of the list of members
    #[arg(long, value_name = "FILE")]
    rln_members: Option<PathBuf>,
    /// On a network with RLN: a node of the chain on which the members are registered
    #[arg(long, value_name = "URL", conflicts_with = "rln_members")]
    rln_rpc: Option<String>,
}

/// A code in one piece or several, or with `-` from standard input.
pub fn read_code(pieces: &[String]) -> io::Result<Zeroizing<String>> {
    let mut code = Zeroizing::new(pieces.concat().into_bytes());
    if *code == b"-" {
        io::stdin().take(LONGEST_CODE).read_to_end(&mut code)?;
    }
    Ok(Zeroizing::new(String::from_utf8_lossy(&code).into()))
}

pub async fn join(session: &mut Session, args: Join) -> Outcome {
    let invite: hushcast::Invite = read_code(&args.code)?.parse().map_err(Failure::other)?;
    if args.depth.is_some() && invite.feed().is_none() {
        return Err(Failure::usage("only a feed takes --depth, and this is an invite to a private channel"));
    }
    let rln = RlnOptions { members: args.rln_members, rpc: rpc_url(args.rln_rpc.as_deref())?, ..RlnOptions::default() };
    let home = session.home_or_new().await?;
    if rln.members.is_some() || rln.rpc.is_some() {
        home.enter_rln(&invite, &rln).await?;
    }
    let joining = home.join(&invite, JoinOptions { member: args.member.clone(), name: args.name });
    let Ok(joined) = timeout(args.timeout, joining).await else {
        let cause = home.status().await?.obstacle;
        let cause = cause.unwrap_or_else(|| match invite.feed() {
            Some(_) => "no node has taken this one into the feed's tree; `hushcast status` shows more".into(),
            None => "the inviter has not answered; it does so when its home next runs".into(),
        });
        return Err(Failure::unfinished(format!(
            "not joined within {}: {cause}. The same command resumes",
            rough(args.timeout)
        )));
    };
    let channel = home.channel(&joined?).await?;
    if args.depth.is_some() {
        home.change(&channel.name, Change { depth: args.depth, ..Change::default() }).await?;
    }
    if args.member.is_some_and(|wanted| wanted != channel.me) {
        note(format!(
            "this home is called {:?} there: the invite gave that name, or the one asked for is taken",
            channel.me
        ));
    }
    let json = json!({ "event": "joined", "channel": channel.name, "member": channel.me, "role": channel.role });
    Ok(session.output.result(json, format!("Joined {} as {}.", channel.name, printable(&channel.me)))?)
}
