//! `invite`, `invites` and `join`.

use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};
use hushcast::{InviteOptions, InviteStatus, JoinOptions, RlnOptions, Role};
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
#[command(
    after_help = "Whoever has the code can join, so pass it on as you would a password.\n\nExamples:\n  hushcast invite ops --as web1\n  hushcast invite ops --uses 40 --expires 1h"
)]
pub struct Invite {
    /// The channel
    name: String,
    /// The joiner's name in it [default: the joiner's choice]
    #[arg(long = "as", value_name = "MEMBER")]
    member: Option<String>,
    /// What the joiner may do
    #[arg(long, default_value = "member")]
    role: RoleArg,
    /// How many homes may join with it
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    uses: u32,
    /// How long it works
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = duration)]
    expires: Duration,
}

pub async fn invite(session: &mut Session, args: Invite) -> Outcome {
    let home = session.current_home().await?;
    let role = if let RoleArg::Reader = args.role { Role::Reader } else { Role::Member };
    let invite = home
        .invite(&args.name, InviteOptions { member: args.member, role, uses: args.uses, lifetime: args.expires })
        .await?;
    if invite.rendezvous().addresses.is_empty() {
        note(
            "this invite holds no address, so only a home that already has a peer can use it; run `hushcast up` or `hushcast peers add` first",
        );
    } else if !home.status().await?.serving {
        note("a join is answered while this home runs: `hushcast up`, or any of `listen`, `members` and `flush`");
    }
    if let Some(terms) = invite.rendezvous().rln {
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
#[command(after_help = "Examples:\n  hushcast join hush1...\n  hushcast join - --as \"$(hostname)\" < invite.txt")]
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

pub async fn join(session: &mut Session, args: Join) -> Outcome {
    let mut code = Zeroizing::new(args.code.concat().into_bytes());
    if *code == b"-" {
        io::stdin().take(LONGEST_CODE).read_to_end(&mut code)?;
    }
    let invite: hushcast::Invite = String::from_utf8_lossy(&code).parse().map_err(Failure::other)?;
    let rln = RlnOptions { members: args.rln_members, rpc: rpc_url(args.rln_rpc.as_deref())?, ..RlnOptions::default() };
    let home = session.home_or_new().await?;
    if rln.members.is_some() || rln.rpc.is_some() {
        home.enter_rln(&invite, &rln).await?;
    }
    let joining = home.join(&invite, JoinOptions { member: args.member.clone(), name: args.name });
    let Ok(joined) = timeout(args.timeout, joining).await else {
        let cause = home.status().await?.obstacle;
        let cause = cause.unwrap_or_else(|| "the inviter has not answered; it does so when its home next runs".into());
        return Err(Failure::unfinished(format!(
            "not joined within {}: {cause}. The same command resumes",
            rough(args.timeout)
        )));
    };
    let channel = home.channel(&joined?).await?;
    if args.member.is_some_and(|wanted| wanted != channel.me) {
        note(format!(
            "this home is called {:?} there: the invite gave that name, or the one asked for is taken",
            channel.me
        ));
    }
    let json = json!({ "event": "joined", "channel": channel.name, "member": channel.me, "role": channel.role });
    Ok(session.output.result(json, format!("Joined {} as {}.", channel.name, printable(&channel.me)))?)
}
