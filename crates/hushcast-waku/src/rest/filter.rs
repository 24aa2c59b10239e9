//! `/filter/v2`: one [`Filter`](crate::Filter) that the API's clients share.

use std::{collections::BTreeSet, sync::Arc};

use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    routing::{delete, get, post},
};
use serde::{Deserialize, Deserializer, de};
use serde_json::{Value, json};

use super::{
    Api, Refusal, Shared, bad_request,
    cache::{Key, check_lengths},
    json::{Body, JsonMessage},
    services::NoPeer,
};
use crate::{
    Filter, FilterError, FilterTopic,
    filter::{MAX_TOPICS_PER_REQUEST, SUBSCRIBE_PROTOCOL},
    printable,
};

type Answer = (StatusCode, Json<Value>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Change {
    request_id: String,
    pubsub_topic: Option<String>,
    #[serde(deserialize_with = "not_empty")]
    content_filters: Vec<String>,
}

fn not_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let topics = Some(Vec::deserialize(deserializer)?).filter(|topics| !topics.is_empty());
    topics.ok_or_else(|| de::Error::custom("contentFilters is empty"))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Bare {
    request_id: String,
}

pub(super) fn routes() -> Router<Arc<Api>> {
    Router::new()
        .route("/filter/v2/subscriptions", post(subscribe).put(subscribe).delete(unsubscribe))
        .route("/filter/v2/subscriptions/all", delete(unsubscribe_all))
        .route("/filter/v2/subscriptions/{request_id}", get(ping))
        .route("/filter/v2/messages/{topic}", get(messages))
}

fn answer(request_id: &str, outcome: Result<(), Refusal>) -> Answer {
    let (status, text) = outcome.err().unwrap_or((StatusCode::OK, "OK".to_owned()));
    (status, Json(json!({ "requestId": request_id, "statusDesc": text })))
}

fn decoded<T>(body: Result<Body<T>, Refusal>) -> Result<T, Answer> {
    body.map(|Body(body)| body).map_err(|refusal| answer("unknown", Err(refusal)))
}

fn no_subscription() -> Refusal {
    (StatusCode::NOT_FOUND, "NOT_FOUND: peer has no subscriptions".to_owned())
}

async fn subscribe(State(api): Shared, body: Result<Body<Change>, Refusal>) -> Result<Answer, Answer> {
    let change = decoded(body)?;
    let outcome = async {
        let added = api.topics_of(&change)?;
        api.expect_service()?;
        let filter = api.filter.lock().await;
        let before = filter.topics();
        api.set_topics(&filter, &before | &added);
        served(&filter).await.inspect_err(|_| api.set_topics(&filter, before))
    };
    Ok(answer(&change.request_id, outcome.await))
}

async fn unsubscribe(State(api): Shared, body: Result<Body<Change>, Refusal>) -> Result<Answer, Answer> {
    let change = decoded(body)?;
    let outcome = async { api.remove_topics(Some(api.topics_of(&change)?)).await };
    Ok(answer(&change.request_id, outcome.await))
}

async fn unsubscribe_all(State(api): Shared, body: Result<Body<Bare>, Refusal>) -> Result<Answer, Answer> {
    Ok(answer(&decoded(body)?.request_id, api.remove_topics(None).await))
}

async fn ping(State(api): Shared, Path(request_id): Path<String>) -> Answer {
    let outcome = async {
        api.expect_service()?;
        let filter = api.filter.lock().await;
        if filter.topics().is_empty() { Err(no_subscription()) } else { served(&filter).await }
    };
    answer(&request_id, outcome.await)
}

async fn messages(State(api): Shared, Path(topic): Path<String>) -> Result<Json<Vec<JsonMessage>>, Refusal> {
    let unsubscribed = bad_request(format!("Not subscribed to topic: {}", printable(&topic)));
    let messages = api.pushed.take(&Key::ContentTopic(topic)).ok_or(unsubscribed)?;
    Ok(Json(messages.iter().map(|received| JsonMessage::new(&received.message)).collect()))
}

async fn served(filter: &Filter) -> Result<(), Refusal> {
    let unavailable = |error: FilterError| (StatusCode::SERVICE_UNAVAILABLE, format!("SERVICE_UNAVAILABLE: {error}"));
    filter.served().await.map_err(unavailable)
}

impl Api {
    fn topics_of(&self, change: &Change) -> Result<BTreeSet<FilterTopic>, Refusal> {
        if change.content_filters.len() > MAX_TOPICS_PER_REQUEST {
            return Err(bad_request(format!("BAD_REQUEST: name at most {MAX_TOPICS_PER_REQUEST} contentFilters")));
        }
        check_lengths(&change.content_filters)?;
        let topic = |content_topic: &String| {
            let shard = match &change.pubsub_topic {
                Some(topic) => self.shard(topic).map_err(bad_request)?,
                None => self.auto_shard(content_topic).map_err(|reason| (StatusCode::INTERNAL_SERVER_ERROR, reason))?,
            };
            Ok(FilterTopic { shard, content_topic: content_topic.clone() })
        };
        change.content_filters.iter().map(topic).collect()
    }

    fn expect_service(&self) -> Result<(), Refusal> {
        self.service_peer(&SUBSCRIBE_PROTOCOL, None).map(drop).map_err(|no_peer| match no_peer {
            NoPeer::NoneKnown => (StatusCode::SERVICE_UNAVAILABLE, format!("SERVICE_UNAVAILABLE: {no_peer}")),
            NoPeer::Unreachable(_) => (StatusCode::GATEWAY_TIMEOUT, no_peer.to_string()),
        })
    }

    /// Removes some topics, or with `None` all.
    async fn remove_topics(&self, removed: Option<BTreeSet<FilterTopic>>) -> Result<(), Refusal> {
        let filter = self.filter.lock().await;
        let before = filter.topics();
        let after = removed.map(|removed| &before - &removed).unwrap_or_default();
        if after == before {
            return Err(no_subscription());
        }
        self.set_topics(&filter, after);
        Ok(())
    }

    fn set_topics(&self, filter: &Filter, topics: BTreeSet<FilterTopic>) {
        let names =
            |topics: &BTreeSet<FilterTopic>| BTreeSet::from_iter(topics.iter().map(|it| it.content_topic.clone()));
        let (before, after) = (names(&filter.topics()), names(&topics));
        for name in before.difference(&after) {
            self.pushed.close(&Key::ContentTopic(name.clone()));
        }
        for name in after.difference(&before) {
            // Service nodes take far fewer topics than the cache does.
            self.pushed.open(Key::ContentTopic(name.clone()));
        }
        filter.set_topics(topics);
    }
}
