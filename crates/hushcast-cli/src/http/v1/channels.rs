//! Channels, their members and their invites.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{Method, StatusCode};
use hushcast::{Change, Expect, Expectation, InviteOptions, JoinOptions, Kind, NewChannel, Role, TopicCarrier};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{Channel, LONGEST_BODY, duration, within};
use crate::commands::channel::{new_topic, sender_key};
use crate::commands::invite::{code_json, invite_json};
use crate::commands::report::channel_detail_json;
use crate::http::App;
use crate::http::access::Caller;
use crate::http::problem::{Answer, Problem};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    buckets: Option<NonZeroU32>,
    rotate: Option<String>,
    carrier: Option<TopicCarrier>,
    #[serde(deserialize_with = "duration")]
    gap_wait: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    expect_every: Option<Duration>,
    member: Option<String>,
    expect: Expect,
    #[serde(deserialize_with = "present")]
    schema: Option<Value>,
    allow: Option<BTreeMap<String, String>>,
    follow: Option<bool>,
    renew: bool,
    depth: Option<u8>,
}

/// Tells `null` from a field that is left out.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

impl TryFrom<Settings> for Change {
    type Error = Problem;

    fn try_from(settings: Settings) -> Answer<Self> {
        let expectation = |every: Duration| (!every.is_zero()).then_some(Expectation { every, sign: settings.expect });
        let schema = |schema: Value| (!schema.is_null()).then(|| schema.to_string().parse()).transpose();
        let sender = |(name, key): (String, String)| Ok((name, sender_key(&key).map_err(Problem::bad)?));
        Ok(Self {
            buckets: settings.buckets,
            rotation: settings.rotate.map(|rotation| rotation.parse()).transpose()?,
            carrier: settings.carrier,
            renew: settings.renew,
            depth: settings.depth,
            follow: settings.follow,
            gap_wait: settings.gap_wait,
            expect: settings.expect_every.map(|every| (settings.member, expectation(every))),
            schema: settings.schema.map(schema).transpose()?,
            allow: settings.allow.map(|allowed| allowed.into_iter().map(sender).collect::<Answer<_>>()).transpose()?,
        })
    }
}

pub(super) async fn list(State(api): App, caller: Caller) -> Answer<Json<Value>> {
    let channels = api.home.status().await?.channels;
    let readable = channels.iter().filter(|channel| caller.may_read(&channel.name).is_ok());
    Ok(Json(readable.map(channel_detail_json).collect()))
}

pub(super) async fn describe(State(api): App, caller: Caller, Channel(name): Channel) -> Answer<Json<Value>> {
    caller.may_read(&name)?;
    Ok(Json(channel_detail_json(&api.home.channel(&name).await?)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct New {
    name: String,
    #[serde(default)]
    kind: Kind,
    r#as: Option<String>,
    topic: Option<String>,
    shard: Option<u16>,
    #[serde(default, deserialize_with = "duration")]
    since: Option<Duration>,
    #[serde(default)]
    settings: Settings,
}

pub(super) async fn create(State(api): App, caller: Caller, body: Body) -> Answer<(StatusCode, Json<Value>)> {
    caller.may_manage()?;
    let (new, _held) = api.budget.json::<New>(body, LONGEST_BODY).await?;
    let topic = new.topic.map(|topic| new_topic(topic, new.shard, new.since));
    let channel = NewChannel { kind: new.kind, member: new.r#as, topic, settings: new.settings.try_into()? };
    api.home.create(&new.name, channel).await?;
    Ok((StatusCode::CREATED, Json(channel_detail_json(&api.home.channel(&new.name).await?))))
}

pub(super) async fn change(State(api): App, caller: Caller, Channel(name): Channel, body: Body) -> Answer<Json<Value>> {
    caller.may_manage()?;
    let (settings, _held) = api.budget.json::<Settings>(body, LONGEST_BODY).await?;
    api.home.change(&name, settings.try_into()?).await?;
    Ok(Json(channel_detail_json(&api.home.channel(&name).await?)))
}

pub(super) async fn privacy(State(api): App, caller: Caller, Channel(name): Channel) -> Answer<Json<Value>> {
    caller.may_read(&name)?;
    Ok(Json(crate::commands::privacy::measure(&api.home, &name).await?.0))
}

pub(super) async fn remove(
    State(api): App,
    caller: Caller,
    Channel(name): Channel,
    Path((_, member)): Path<(String, String)>,
) -> Answer<Json<Value>> {
    caller.may_manage()?;
    api.home.remove(&name, &member).await?;
    Ok(Json(channel_detail_json(&api.home.channel(&name).await?)))
}

pub(super) async fn vouch(
    State(api): App,
    caller: Caller,
    method: Method,
    Channel(name): Channel,
    Path((_, feed)): Path<(String, String)>,
) -> Answer<Json<Value>> {
    caller.may_manage()?;
    api.home.vouch(&name, feed.parse()?, method == Method::PUT).await?;
    Ok(Json(channel_detail_json(&api.home.channel(&name).await?)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Invitation {
    r#as: Option<String>,
    role: Option<Role>,
    uses: Option<NonZeroU32>,
    #[serde(default, deserialize_with = "duration")]
    expires: Option<Duration>,
}

pub(super) async fn invite(
    State(api): App,
    caller: Caller,
    Channel(name): Channel,
    body: Body,
) -> Answer<(StatusCode, Json<Value>)> {
    caller.may_manage()?;
    let (asked, _held) = api.budget.json::<Invitation>(body, LONGEST_BODY).await?;
    let usual = InviteOptions::default();
    let options = InviteOptions {
        member: asked.r#as,
        role: asked.role,
        uses: asked.uses.map_or(usual.uses, NonZeroU32::get),
        lifetime: asked.expires.unwrap_or(usual.lifetime),
    };
    Ok((StatusCode::CREATED, Json(code_json(&api.home.invite(&name, options).await?))))
}

pub(super) async fn invites(State(api): App, caller: Caller) -> Answer<Json<Value>> {
    caller.may_manage()?;
    Ok(Json(api.home.invites().await?.iter().map(invite_json).collect()))
}

pub(super) async fn revoke(State(api): App, caller: Caller, Path(id): Path<String>) -> Answer<StatusCode> {
    caller.may_manage()?;
    api.home.revoke(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Join {
    code: String,
    r#as: Option<String>,
    name: Option<String>,
    #[serde(default, deserialize_with = "duration")]
    timeout: Option<Duration>,
}

pub(super) async fn join(State(api): App, caller: Caller, body: Body) -> Answer<Json<Value>> {
    caller.may_manage()?;
    let (asked, _held) = api.budget.json::<Join>(body, LONGEST_BODY).await?;
    let invite = zeroize::Zeroizing::new(asked.code).parse().map_err(Problem::bad)?;
    let joining = api.home.join(&invite, JoinOptions { member: asked.r#as, name: asked.name });
    let name = within(&api, asked.timeout, joining).await?;
    Ok(Json(channel_detail_json(&api.home.channel(&name).await?)))
}
