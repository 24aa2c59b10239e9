//! Sending, reading and acknowledging.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use data_encoding::BASE64;
use futures::TryStreamExt;
use hushcast::{Content, Event, Once, Severity, Stage, Start, limits};
use serde::Deserialize;
use serde_json::Value;

use super::{Channel, LONGEST_BODY, PATIENCE, duration};
use crate::commands::alerts::firing_json;
use crate::commands::send::{DEFAULT_ID_TTL, sent_json};
use crate::event::{to_json, to_words};
use crate::http::access::Caller;
use crate::http::problem::{Answer, Problem};
use crate::http::{Api, App, inboxes};
use crate::output::rfc3339;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Outgoing {
    text: Option<String>,
    base64: Option<String>,
    title: Option<String>,
    severity: Severity,
    tags: Vec<String>,
    link: Option<String>,
    id: Option<String>,
    #[serde(deserialize_with = "duration")]
    id_ttl: Option<Duration>,
    wait: Option<Stage>,
    #[serde(deserialize_with = "duration")]
    timeout: Option<Duration>,
}

pub(super) async fn send(
    State(api): App,
    caller: Caller,
    Channel(name): Channel,
    headers: HeaderMap,
    body: Body,
) -> Answer<(StatusCode, Json<Value>)> {
    caller.may_write(&name)?;
    // JSON may spell one byte with six.
    let (asked, held) = api.budget.json::<Outgoing>(body, 7 * limits::PAYLOAD).await?;
    let payload = match (asked.text, asked.base64) {
        (Some(text), None) => text.into_bytes(),
        (None, Some(base64)) => {
            BASE64.decode(base64.as_bytes()).map_err(|error| Problem::bad(format!("base64: {error}")))?
        }
        _ => return Err(Problem::bad("a message has one of text and base64")),
    };
    let content =
        Content { severity: asked.severity, title: asked.title, tags: asked.tags, link: asked.link, ..payload.into() };
    let key = headers.get("idempotency-key").map(|key| String::from_utf8_lossy(key.as_bytes()).into_owned());
    let sent = match asked.id.or(key) {
        Some(id) => api.home.send_once(&name, &id, asked.id_ttl.unwrap_or(DEFAULT_ID_TTL), content).await?,
        None => Once { receipt: api.home.send(&name, content).await?, repeat: false },
    };
    drop(held);
    let (status, stage) = match asked.wait.unwrap_or(Stage::Queued) {
        Stage::Queued => (StatusCode::OK, Stage::Queued),
        stage => {
            match tokio::time::timeout(asked.timeout.unwrap_or(PATIENCE), api.home.wait(&name, sent.receipt, stage))
                .await
            {
                Ok(Ok(())) => (StatusCode::OK, stage),
                // It is on disk, so an error would only have it sent twice.
                _ => (StatusCode::ACCEPTED, Stage::Queued),
            }
        }
    };
    Ok((status, Json(sent_json(&name, sent, 1, stage))))
}

#[derive(Deserialize)]
pub(super) struct Reading {
    after: Option<u64>,
    last: Option<u64>,
    consumer: Option<String>,
    #[serde(default)]
    follow: bool,
}

type Asked = Result<Query<Reading>, QueryRejection>;

pub(super) async fn events(State(api): App, caller: Caller, Channel(name): Channel, asked: Asked) -> Answer {
    let Query(asked) = asked.map_err(|refusal| Problem::bad(refusal.body_text()))?;
    caller.may_read(&name)?;
    let start = match (asked.after, asked.last, asked.consumer) {
        (None, None, None) => Start::Oldest,
        (Some(position), None, None) => Start::After(position),
        (None, Some(count), None) => Start::Newest(count),
        (None, None, Some(consumer)) => caller.may_write(&name).map(|()| Start::Consumer(apart(&consumer)))?,
        _ => return Err(Problem::bad("give only one of after, last and consumer")),
    };
    stream(api, caller, vec![name], start, asked.follow).await
}

pub(super) async fn all_events(State(api): App, caller: Caller, asked: Asked) -> Answer {
    let Query(asked) = asked.map_err(|refusal| Problem::bad(refusal.body_text()))?;
    if asked.after.is_some() || asked.consumer.is_some() {
        return Err(Problem::bad("positions and consumers belong to one channel; use /v1/channels/NAME/events"));
    }
    let channels = api.home.status().await?.channels.into_iter().map(|channel| channel.name);
    let readable = channels.filter(|name| caller.may_read(name).is_ok()).collect();
    stream(api, caller, readable, Start::Newest(asked.last.unwrap_or(0)), asked.follow).await
}

async fn stream(api: Arc<Api>, caller: Caller, channels: Vec<String>, start: Start, follow: bool) -> Answer {
    let mut places = Vec::new();
    for channel in &channels {
        let ahead = || Problem::bad("the inbox has not come to that position; it may have been restored from a backup");
        places.push((channel.clone(), api.home.locate(channel, start.clone()).await?.ok_or_else(ahead)?.after));
    }
    let lines = inboxes::read(&api, caller, places, follow).map_ok(move |batch| {
        let lines = batch.iter().map(|(place, delivery)| {
            let mut json = to_json(&channels[*place], &delivery.event);
            (json["position"], json["received"]) = (delivery.position.into(), rfc3339(delivery.received).into());
            if !matches!(delivery.event, Event::Message(_)) {
                json["words"] = to_words(&delivery.event).into();
            }
            json.to_string()
        });
        lines.collect::<Vec<_>>().join("\n") + "\n"
    });
    Ok(inboxes::respond("application/x-ndjson", String::new(), lines))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Place {
    position: u64,
}

/// So that no token can move the consumers of the machine's own commands.
fn apart(consumer: &str) -> String {
    format!("http:{consumer}")
}

/// Moving a consumer keeps events from it, so a token that may only read may not.
pub(super) async fn acknowledge(
    State(api): App,
    caller: Caller,
    Channel(name): Channel,
    Path((_, consumer)): Path<(String, String)>,
    body: Body,
) -> Answer<StatusCode> {
    caller.may_read(&name).and_then(|()| caller.may_write(&name))?;
    let (Place { position }, _held) = api.budget.json(body, LONGEST_BODY).await?;
    let consumer = apart(&consumer);
    api.home.locate(&name, Start::Consumer(consumer.clone())).await?;
    api.home.listen(&name, &consumer).await?.acknowledge_through(position).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn alerts(State(api): App, caller: Caller, Channel(name): Channel) -> Answer<Json<Value>> {
    caller.may_read(&name)?;
    Ok(Json(api.home.alerts(&name).await?.iter().map(|firing| firing_json(&name, firing)).collect()))
}
