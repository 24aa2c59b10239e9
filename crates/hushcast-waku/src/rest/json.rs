//! Request bodies, and messages as JSON.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Bytes, HttpBody},
    extract::{FromRequest, Request},
    http::header,
};
use data_encoding::{BASE64, BASE64_NOPAD};
use futures::future::OptionFuture;
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use tokio::time::{sleep, timeout};

use super::{Api, Refusal, bad_request};
use crate::WakuMessage;

/// Only a few that are larger are read at once.
const SMALL_BODY: u64 = 64 << 10;
/// While others wait for their turn, a large one that takes this long is given up.
const SLOW_BODY: Duration = Duration::from_secs(2);
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// A JSON body. nwaku also takes one that is labelled as plain text.
pub(super) struct Body<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Arc<Api>> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<Self, Refusal> {
        let label = request.headers().get(header::CONTENT_TYPE).and_then(|label| label.to_str().ok());
        let essence = label.and_then(|label| label.split(';').next()).unwrap_or_default().trim().to_lowercase();
        if !["application/json", "text/plain"].contains(&essence.as_str()) {
            return Err(bad_request("Invalid content type: send a body of application/json"));
        }
        let is_large = request.body().size_hint().upper().is_none_or(|size| size > SMALL_BODY);
        let read = async {
            let _turn = OptionFuture::from(is_large.then(|| api.large_bodies.acquire())).await;
            let in_the_way = async {
                sleep(SLOW_BODY).await;
                while api.large_bodies.available_permits() > 0 {
                    sleep(SLOW_BODY).await;
                }
            };
            tokio::select! {
                body = Bytes::from_request(request, api) => Some(body),
                () = in_the_way, if is_large => None,
            }
        };
        let body = timeout(BODY_TIMEOUT, read).await.ok().flatten();
        let body = body.ok_or_else(|| bad_request("The body did not arrive in time: send it again"))?;
        let body = body.map_err(|error| bad_request(error.body_text()))?;
        serde_json::from_slice(&body).map(Self).map_err(|error| bad_request(format!("Invalid content body: {error}")))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct JsonMessage {
    payload: String,
    content_topic: String,
    #[serde(default)]
    version: u32,
    #[serde(default)]
    timestamp: i64,
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    meta: Option<String>,
    #[serde(default)]
    ephemeral: bool,
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    proof: Option<String>,
}

fn not_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    String::deserialize(deserializer).map(Some)
}

impl JsonMessage {
    /// As the store and filter routes show a message.
    pub(super) fn new(message: &WakuMessage) -> Self {
        Self {
            payload: BASE64.encode(&message.payload),
            content_topic: message.content_topic.clone(),
            version: message.version.unwrap_or(0),
            timestamp: message.timestamp.unwrap_or(0),
            meta: message.meta.as_ref().map(|meta| BASE64.encode(meta)),
            ephemeral: message.ephemeral.unwrap_or(false),
            proof: None,
        }
    }

    /// As the relay routes show a message.
    pub(super) fn with_proof(message: &WakuMessage) -> Self {
        let proof = BASE64.encode(message.rate_limit_proof.as_deref().unwrap_or_default());
        Self { proof: Some(proof), ..Self::new(message) }
    }

    pub(super) fn decode(self) -> Result<WakuMessage, Refusal> {
        let bytes = |text: &str| match BASE64_NOPAD.decode(text.trim_end_matches('=').as_bytes()) {
            Ok(bytes) => Ok(Some(Bytes::from(bytes)).filter(|bytes| !bytes.is_empty())),
            Err(_) => Err(bad_request("Incorrect base64 string")),
        };
        let payload = bytes(&self.payload)?.filter(|_| !self.content_topic.is_empty());
        Ok(WakuMessage {
            payload: payload.ok_or_else(|| bad_request("Invalid content body: payload or contentTopic is empty"))?,
            content_topic: self.content_topic,
            version: Some(self.version),
            timestamp: Some(self.timestamp),
            meta: bytes(&self.meta.unwrap_or_default())?,
            rate_limit_proof: bytes(&self.proof.unwrap_or_default())?,
            ephemeral: Some(self.ephemeral),
        })
    }
}
