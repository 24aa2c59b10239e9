//! `/relay/v1`: subscribing, publishing and polling, by shard or by content topic.

use std::{collections::BTreeSet, sync::Arc};

use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    routing::{get, post},
};

use super::{
    Api, Refusal, Shared, bad_request,
    cache::{Key, MAX_CONTENT_TOPICS, check_lengths},
    json::{Body, JsonMessage},
};
use crate::{WakuMessage, printable, relay::Origin};

type Done = Result<&'static str, Refusal>;
type Messages = Result<Json<Vec<JsonMessage>>, Refusal>;

pub(super) fn routes() -> Router<Arc<Api>> {
    let subscriptions = |keys: fn(&Api, Vec<String>) -> Result<Vec<Key>, Refusal>| {
        post(move |State(api): Shared, Body(topics)| async move { api.subscribe(keys(&api, topics)?).await })
            .delete(move |State(api): Shared, Body(topics)| async move { api.unsubscribe(keys(&api, topics)?).await })
    };
    Router::new()
        .route("/relay/v1/subscriptions", subscriptions(shard_keys))
        .route("/relay/v1/auto/subscriptions", subscriptions(content_keys))
        .route("/relay/v1/messages/{topic}", get(read_shard).post(publish_on_shard))
        .route("/relay/v1/auto/messages", post(publish_by_content))
        .route("/relay/v1/auto/messages/{topic}", get(read_content))
}

fn shard_keys(api: &Api, topics: Vec<String>) -> Result<Vec<Key>, Refusal> {
    topics.iter().map(|topic| api.shard(topic).map(Key::Shard).map_err(bad_request)).collect()
}

fn content_keys(api: &Api, topics: Vec<String>) -> Result<Vec<Key>, Refusal> {
    check_lengths(&topics)?;
    let key = |topic: String| api.auto_shard(&topic).map(|_| Key::ContentTopic(topic));
    topics.into_iter().map(key).collect::<Result<_, _>>().map_err(|reason| (StatusCode::INTERNAL_SERVER_ERROR, reason))
}

async fn read_shard(State(api): Shared, Path(topic): Path<String>) -> Messages {
    let shard = api.shard(&topic).map_err(|reason| (StatusCode::NOT_FOUND, reason))?;
    api.read(&Key::Shard(shard), &topic)
}

async fn read_content(State(api): Shared, Path(topic): Path<String>) -> Messages {
    api.read(&Key::ContentTopic(topic.clone()), &topic)
}

async fn publish_on_shard(State(api): Shared, Path(topic): Path<String>, Body(message): Body<JsonMessage>) -> Done {
    let shard = api.node.relay().relayed_shard(&topic);
    let unsubscribed =
        || bad_request(format!("Failed to publish: Node not subscribed to topic: {}", printable(&topic)));
    api.publish(shard.ok_or_else(unsubscribed)?, message.decode()?).await
}

async fn publish_by_content(State(api): Shared, Body(message): Body<JsonMessage>) -> Done {
    let message = message.decode()?;
    api.publish(api.auto_shard(&message.content_topic).map_err(bad_request)?, message).await
}

impl Api {
    async fn subscribe(&self, keys: Vec<Key>) -> Done {
        let opened = keys.into_iter().all(|key| self.relayed.open(key));
        self.relay_what_is_subscribed().await;
        let too_many = || bad_request(format!("at most {MAX_CONTENT_TOPICS} topics can be subscribed to"));
        opened.then_some("OK").ok_or_else(too_many)
    }

    async fn unsubscribe(&self, keys: Vec<Key>) -> Done {
        keys.iter().for_each(|key| self.relayed.close(key));
        self.relay_what_is_subscribed().await;
        Ok("OK")
    }

    async fn relay_what_is_subscribed(&self) {
        let _one_at_a_time = self.changing_shards.lock().await;
        let subscribed = self.relayed.keys().into_iter().filter_map(|key| match key {
            Key::Shard(shard) => Some(shard),
            Key::ContentTopic(topic) => self.auto_shard(&topic).ok(),
        });
        let wanted = BTreeSet::from_iter(subscribed.chain(self.own_shards.iter().copied()));
        let relay = self.node.relay();
        for &shard in wanted.symmetric_difference(&relay.shards().into_iter().collect()) {
            relay.set_relayed(shard, wanted.contains(&shard)).await;
        }
    }

    fn read(&self, key: &Key, topic: &str) -> Messages {
        let unsubscribed = || (StatusCode::NOT_FOUND, format!("Not subscribed to topic: {}", printable(topic)));
        let messages = self.relayed.take(key).ok_or_else(unsubscribed)?;
        Ok(Json(messages.iter().map(|received| JsonMessage::with_proof(&received.message)).collect()))
    }

    async fn publish(&self, shard: u16, message: WakuMessage) -> Done {
        let published = self.node.relay().publish(shard, message, Origin::Peer).await;
        published.map(|_| "OK").map_err(|error| bad_request(format!("Failed to publish: {error}")))
    }
}
