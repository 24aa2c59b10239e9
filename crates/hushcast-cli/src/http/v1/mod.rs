//! The library's operations as JSON. `openapi.json` describes them, and a test holds the two together.

mod channels;
mod messages;
mod node;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::routing::{delete, get, post, put};
use serde::{Deserialize, Deserializer, de};

use super::problem::{Answer, Problem};
use super::{Api, channel_of, login};

/// Of any body but a message's. A schema is the largest thing in one.
const LONGEST_BODY: usize = 256 << 10;
/// How long a request waits for the network, unless it says.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) fn routes() -> Router<Arc<Api>> {
    let description = async || ([(header::CONTENT_TYPE, "application/json")], include_str!("openapi.json"));
    let other_method =
        async || Problem::new(StatusCode::METHOD_NOT_ALLOWED, "/v1/openapi.json lists this route's methods");
    Router::new()
        .route("/v1/openapi.json", get(description))
        .route("/v1/session", get(login::describe).post(login::log_in).delete(login::log_out))
        .route("/v1/channels", get(channels::list).post(channels::create))
        .route("/v1/channels/{name}", get(channels::describe).patch(channels::change))
        .route("/v1/channels/{name}/privacy", get(channels::privacy))
        .route("/v1/channels/{name}/invites", post(channels::invite))
        .route("/v1/channels/{name}/members/{member}", delete(channels::remove))
        .route("/v1/channels/{name}/vouches/{feed}", put(channels::vouch).delete(channels::vouch))
        .route("/v1/invites", get(channels::invites))
        .route("/v1/invites/{id}", delete(channels::revoke))
        .route("/v1/join", post(channels::join))
        .route("/v1/channels/{name}/messages", post(messages::send))
        .route("/v1/channels/{name}/events", get(messages::events))
        .route("/v1/channels/{name}/consumers/{consumer}", put(messages::acknowledge))
        .route("/v1/channels/{name}/alerts", get(messages::alerts))
        .route("/v1/events", get(messages::all_events))
        .route("/v1/status", get(node::status))
        .route("/v1/doctor", get(node::doctor))
        .route("/v1/flush", post(node::flush))
        .route("/v1/peers", get(node::peers).post(node::add_peer))
        .route("/v1/peers/{id}", delete(node::remove_peer))
        .route("/v1/tokens", get(node::tokens).post(node::new_token))
        .route("/v1/tokens/{id}", delete(node::revoke_token))
        .method_not_allowed_fallback(other_method)
}

/// The channel in the path.
struct Channel(String);

impl<S: Send + Sync> FromRequestParts<S> for Channel {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        #[derive(Deserialize)]
        struct Named {
            name: String,
        }
        let path = Path::<Named>::from_request_parts(parts, state).await;
        Ok(Self(channel_of(&path.map_err(|refusal| Problem::bad(refusal.body_text()))?.name)))
    }
}

/// Written as on the command line, or as a number of seconds.
pub fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let value = Option::<serde_json::Value>::deserialize(deserializer)?;
    let text = value.map(|value| value.as_str().map_or_else(|| value.to_string(), String::from));
    text.map(|text| crate::args::duration(&text).map_err(de::Error::custom)).transpose()
}

/// Fails with 503 and the likeliest cause once `limit` has passed.
async fn within<T>(
    api: &Api,
    limit: Option<Duration>,
    work: impl Future<Output = Result<T, hushcast::Error>>,
) -> Answer<T> {
    match tokio::time::timeout(limit.unwrap_or(PATIENCE), work).await {
        Ok(result) => Ok(result?),
        Err(_) => {
            let cause = format!(
                "not finished in time: {}; the same request resumes",
                crate::session::obstacle(&api.home).await
            );
            Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, cause))
        }
    }
}
