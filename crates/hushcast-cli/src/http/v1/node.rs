//! The node, its peers and its tokens.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use hushcast::Scope;
use serde::Deserialize;
use serde_json::Value;

use super::{LONGEST_BODY, duration, within};
use crate::commands::peers::{address, peer_json};
use crate::commands::report::status_json;
use crate::commands::token::{grant_json, new_token_json};
use crate::http::access::Caller;
use crate::http::problem::{Answer, Problem};
use crate::http::{App, channel_of};

pub(super) async fn status(State(api): App, caller: Caller) -> Answer<Json<Value>> {
    caller.may_read_all()?;
    Ok(Json(status_json(&api.home.status().await?)))
}

pub(super) async fn doctor(State(api): App, caller: Caller) -> Answer<Json<Value>> {
    caller.may_read_all()?;
    Ok(Json(crate::commands::doctor::examine(&api.home, None).await?.into()))
}

pub(super) async fn flush(State(api): App, caller: Caller) -> Answer<StatusCode> {
    caller.may_manage()?;
    within(&api, None, api.home.flush()).await.map(|()| StatusCode::NO_CONTENT)
}

pub(super) async fn peers(State(api): App, caller: Caller) -> Answer<Json<Value>> {
    caller.may_read_all()?;
    Ok(Json(api.home.status().await?.peers.iter().map(peer_json).collect()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Peer {
    addr: String,
}

pub(super) async fn add_peer(State(api): App, caller: Caller, body: Body) -> Answer<StatusCode> {
    caller.may_manage()?;
    let (Peer { addr }, _held) = api.budget.json(body, LONGEST_BODY).await?;
    api.home.add_peer(&address(&addr).map_err(Problem::bad)?, None, None).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn remove_peer(State(api): App, caller: Caller, Path(id): Path<String>) -> Answer<StatusCode> {
    caller.may_manage()?;
    api.home.remove_peer(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn tokens(State(api): App, caller: Caller) -> Answer<Json<Value>> {
    caller.may_manage()?;
    Ok(Json(api.home.tokens().await?.iter().map(grant_json).collect()))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct NewToken {
    channels: Vec<String>,
    read: Option<bool>,
    write: Option<bool>,
    label: String,
    #[serde(deserialize_with = "duration")]
    expires: Option<Duration>,
}

pub(super) async fn new_token(State(api): App, caller: Caller, body: Body) -> Answer<(StatusCode, Json<Value>)> {
    caller.may_manage()?;
    let (asked, _held) = api.budget.json::<NewToken>(body, LONGEST_BODY).await?;
    let (read, write) = (asked.read == Some(true), asked.write == Some(true));
    // `{"write": false}` must not come out as a token that may do everything.
    if !read && !write && asked.read.or(asked.write).is_some() {
        return Err(Problem::bad("set read or write to true, or leave out both"));
    }
    let scope = Scope::new(asked.channels.iter().map(|name| channel_of(name)).collect(), read, write);
    let (token, grant) = api.home.new_token(&asked.label, scope, asked.expires).await?;
    Ok((StatusCode::CREATED, Json(new_token_json(&token, &grant))))
}

pub(super) async fn revoke_token(State(api): App, caller: Caller, Path(id): Path<String>) -> Answer<StatusCode> {
    caller.may_manage()?;
    api.home.revoke_token(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}
