//! `/lightpush`: publishing through a peer, by v3 or the legacy protocol.

use std::sync::Arc;

use axum::{Json, Router, extract::State, http::StatusCode, routing::post};
use hushcast_net::StreamProtocol;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Api, Refusal, Shared,
    json::{Body, JsonMessage},
    services::NoPeer,
};
use crate::{
    LightpushError, Published,
    lightpush::{self, legacy},
};

/// nwaku's status for a message that reached no relay.
const NO_PEERS: StatusCode = StatusCode::HTTP_VERSION_NOT_SUPPORTED;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Request {
    #[serde(default)]
    pubsub_topic: String,
    message: JsonMessage,
}

pub(super) fn routes() -> Router<Arc<Api>> {
    Router::new().route("/lightpush/v1/message", post(push_legacy)).route("/lightpush/v3/message", post(push_v3))
}

async fn push_legacy(State(api): Shared, Body(request): Body<Request>) -> Result<&'static str, Refusal> {
    api.push(request, legacy::PROTOCOL).await.map(|_| "OK").map_err(|(status, reason)| match status {
        StatusCode::BAD_REQUEST | StatusCode::TOO_MANY_REQUESTS => (status, reason),
        _ => (StatusCode::SERVICE_UNAVAILABLE, reason),
    })
}

async fn push_v3(State(api): Shared, body: Result<Body<Request>, Refusal>) -> (StatusCode, Json<Value>) {
    match async { api.push(body?.0, lightpush::PROTOCOL).await }.await {
        Ok(published) => (StatusCode::OK, Json(json!({ "relayPeerCount": published.peers }))),
        Err((status, reason)) => (status, Json(json!({ "statusDesc": reason }))),
    }
}

impl Api {
    async fn push(&self, request: Request, protocol: StreamProtocol) -> Result<Published, Refusal> {
        let message = request.message.decode()?;
        let shard = match request.pubsub_topic.as_str() {
            "" => self.auto_shard(&message.content_topic).map_err(|reason| (StatusCode::INTERNAL_SERVER_ERROR, reason)),
            topic => self.shard(topic).map_err(|reason| (NO_PEERS, reason)),
        }?;
        let peer = self.service_peer(&protocol, Some(shard)).map_err(|no_peer| match no_peer {
            NoPeer::NoneKnown => (StatusCode::SERVICE_UNAVAILABLE, no_peer.to_string()),
            NoPeer::Unreachable(_) => (NO_PEERS, no_peer.to_string()),
        })?;
        let relay = self.node.relay();
        let pushed = async {
            let (prepared, link) = lightpush::outbound(relay, peer, shard, message).await?;
            match protocol == legacy::PROTOCOL {
                true => legacy::push(&link, prepared).await,
                false => lightpush::push_v3(&link, prepared).await,
            }
        };
        pushed.await.map_err(|error| (status_of(&error), error.to_string()))
    }
}

fn status_of(error: &LightpushError) -> StatusCode {
    match error {
        LightpushError::Refused { status: 400, .. } => StatusCode::BAD_REQUEST,
        LightpushError::Refused { status: 429, .. } => StatusCode::TOO_MANY_REQUESTS,
        LightpushError::Refused { status: 503 | 504, .. } => StatusCode::SERVICE_UNAVAILABLE,
        LightpushError::Refused { status: 421 | 505, .. } | LightpushError::Stream(_) => NO_PEERS,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
