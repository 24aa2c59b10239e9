//! `/store/v3/messages`: queries to this node's store, or to a peer's.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Json, Router,
    extract::{Query, State},
    http::StatusCode,
    routing::get,
};
use data_encoding::HEXLOWER_PERMISSIVE;
use serde::Serialize;

use super::{
    Api, Refusal, Shared, bad_request,
    json::JsonMessage,
    services::{NoPeer, peer_address},
};
use crate::{MessageHash, PeerId, StoreError, StorePage, StoreQuery, printable, request_id, store};

/// Statuses inside an answer, which is 200 itself whenever a peer was tried.
const QUERY_FAILED: u32 = 300;
const PEER_UNREACHABLE: u32 = 504;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    request_id: String,
    status_code: u32,
    status_desc: String,
    messages: Vec<Entry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pagination_cursor: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    message_hash: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<JsonMessage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pubsub_topic: Option<String>,
}

impl Answer {
    fn page(page: StorePage, request_id: String) -> Json<Self> {
        let entries = page.entries.into_iter().map(|entry| Entry {
            message_hash: format!("0x{}", entry.hash),
            message: entry.message.as_ref().map(JsonMessage::new),
            pubsub_topic: entry.pubsub_topic,
        });
        Json(Self {
            request_id,
            status_code: 200,
            status_desc: "OK".to_owned(),
            messages: entries.collect(),
            pagination_cursor: page.cursor.map(|cursor| format!("0x{cursor}")),
        })
    }

    fn failure(status_code: u32, reason: impl ToString) -> Json<Self> {
        Json(Self { status_code, status_desc: reason.to_string(), ..Self::default() })
    }
}

pub(super) fn routes() -> Router<Arc<Api>> {
    Router::new().route("/store/v3/messages", get(messages))
}

async fn messages(State(api): Shared, Query(given): Query<HashMap<String, String>>) -> Result<Json<Answer>, Refusal> {
    let given = Parameters(given);
    let mut query = given.query()?;
    let store = match choose_store(&api, &given).await? {
        Ok(store) => store,
        Err(NoPeer::NoneKnown) => return Err((StatusCode::PRECONDITION_FAILED, NoPeer::NoneKnown.to_string())),
        Err(unreachable) => return Ok(Answer::failure(PEER_UNREACHABLE, unreachable)),
    };
    let is_own = store == api.node.peer_id();
    let request_id = if is_own { String::new() } else { request_id() };
    match given.text("pubsubTopic").map(|topic| api.shard(topic)).transpose() {
        Ok(shard) => query.shard = shard,
        Err(_not_of_this_cluster) => return Ok(Answer::page(StorePage::default(), request_id)),
    }
    match api.node.query(store, query).await {
        Ok(page) => Ok(Answer::page(page, request_id)),
        Err(error @ StoreError::TooMany { .. }) => Err(bad_request(error)),
        Err(error) if is_own => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
        Err(error @ StoreError::Refused { status: 429, .. }) => Err((StatusCode::TOO_MANY_REQUESTS, error.to_string())),
        Err(StoreError::Refused { status, reason }) => Ok(Answer::failure(status, reason)),
        Err(error @ StoreError::Stream(_)) => Ok(Answer::failure(PEER_UNREACHABLE, error)),
        Err(error) => Ok(Answer::failure(QUERY_FAILED, error)),
    }
}

async fn choose_store(api: &Api, given: &Parameters) -> Result<Result<PeerId, NoPeer>, Refusal> {
    let Some(address) = given.text("peerAddr") else {
        let own = api.node.relay().archiver.as_ref().map(|_| Ok(api.node.peer_id()));
        return Ok(own.unwrap_or_else(|| api.service_peer(&store::PROTOCOL, None)));
    };
    let (address, peer) = peer_address(address).map_err(bad_request)?;
    Ok(api.connect(address, peer).await.map(|()| peer).map_err(|_| NoPeer::Unreachable(peer)))
}

struct Parameters(HashMap<String, String>);

impl Parameters {
    fn query(&self) -> Result<StoreQuery, Refusal> {
        let list = |name| self.text(name).into_iter().flat_map(|list| list.split(','));
        let number = |name| self.parsed(name, "a whole number", |text| text.parse::<i64>().ok());
        Ok(StoreQuery {
            shard: None,
            content_topics: list("contentTopics").map(str::to_owned).collect(),
            start: number("startTime")?.filter(|&time| time > 0),
            end: number("endTime")?.filter(|&time| time > 0),
            hashes: self.parsed("hashes", "hashes in hex", |_| list("hashes").map(hash).collect())?.unwrap_or_default(),
            cursor: self.parsed("cursor", "a hash in hex", hash)?,
            forward: self.text("ascending").is_none_or(|ascending| ascending == "true"),
            limit: number("pageSize")?.map(i64::cast_unsigned),
            include_data: self.parsed("includeData", "true or false", flag)?.unwrap_or(false),
        })
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|text| !text.is_empty())
    }

    fn parsed<T>(&self, name: &str, what: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, Refusal> {
        let invalid = |text| bad_request(format!("{name} must be {what}, and is {:?}", printable(text)));
        self.text(name).map(|text| parse(text).ok_or_else(|| invalid(text))).transpose()
    }
}

fn hash(text: &str) -> Option<MessageHash> {
    MessageHash::from_slice(&HEXLOWER_PERMISSIVE.decode(text.strip_prefix("0x").unwrap_or(text).as_bytes()).ok()?)
}

fn flag(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "true" | "1" | "y" | "yes" | "on" => Some(true),
        "false" | "0" | "n" | "no" | "off" => Some(false),
        _ => None,
    }
}
