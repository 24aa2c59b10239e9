//! `token`: access to the HTTP API.

use std::time::Duration;

use clap::{Args, Subcommand};
use hushcast::{Grant, Scope};
use serde_json::{Value, json};

use crate::args::duration;
use crate::failure::Outcome;
use crate::output::{note, rfc3339};
use crate::session::Session;

#[derive(Args)]
pub struct Token {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Print a new token; with no option it may do everything
    New {
        /// Only in this channel; a group's name does not cover GROUP/NAME [repeats]
        #[arg(long, value_name = "NAME")]
        channel: Vec<String>,
        /// It may read, and without --write nothing else
        #[arg(long)]
        read: bool,
        /// It may send, and without --read nothing else
        #[arg(long)]
        write: bool,
        /// What it is for, to be shown in the list
        #[arg(long, default_value = "", hide_default_value = true)]
        label: String,
        /// How long it works [default: until it is revoked]
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        expires: Option<Duration>,
    },
    /// List the tokens that work (the default)
    List,
    /// End a token's access at once, its open streams included
    Revoke {
        /// Its id, as the list gives it, or the token itself
        id: String,
    },
}

pub fn grant_json(Grant { id, label, scope, created, expires }: &Grant) -> Value {
    json!({
        "id": id, "label": label, "channels": scope.channels, "read": scope.read, "write": scope.write,
        "manage": scope.manage, "created": rfc3339(*created), "expires": expires.map(rfc3339),
    })
}

/// With the secret, which is given only this once.
pub fn new_token_json(token: &hushcast::Token, grant: &Grant) -> Value {
    let mut json = grant_json(grant);
    json["token"] = token.expose().into();
    json
}

pub async fn run(session: &mut Session, args: Token) -> Outcome {
    let home = session.home().await?;
    match args.action.unwrap_or(Action::List) {
        Action::New { channel, read, write, label, expires } => {
            let channels: Vec<_> = channel.iter().map(|name| crate::http::channel_of(name)).collect();
            for name in &channels {
                if home.channel(name).await.is_err() {
                    note(format!("this home has no channel {name:?} yet"));
                }
            }
            let (token, grant) = home.new_token(&label, Scope::new(channels, read, write), expires).await?;
            Ok(session.output.result(new_token_json(&token, &grant), token.expose())?)
        }
        Action::Revoke { id } => {
            let id = home.revoke_token(&id).await?;
            Ok(session.output.result(json!({ "event": "revoked", "id": id }), format!("Revoked {id}."))?)
        }
        Action::List => {
            let rows = home.tokens().await?.into_iter().map(|grant| {
                let Scope { channels, read, write, manage } = &grant.scope;
                let rights = [(read, "read"), (write, "write"), (manage, "manage")];
                let rights: Vec<_> = rights.into_iter().filter_map(|(has, right)| has.then_some(right)).collect();
                let channels = if channels.is_empty() { "all".into() } else { channels.join(", ") };
                let expires = grant.expires.map_or("never".into(), rfc3339);
                (grant_json(&grant), [grant.id, rights.join(", "), channels, expires, grant.label])
            });
            Ok(session.output.list(["ID", "MAY", "CHANNELS", "EXPIRES", "LABEL"], rows.collect())?)
        }
    }
}
