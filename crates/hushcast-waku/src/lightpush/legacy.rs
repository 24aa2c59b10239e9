//! The lightpush protocol before v3, which reports only a flag and a text.

use std::sync::Arc;

use bytes::Bytes;
use hushcast_net::{Link, Service, StreamProtocol};
use prost::Message;

use super::{LightpushError, REQUEST_SLACK, RESPONSE_LIMIT, UNAVAILABLE, publish};
use crate::{
    Published,
    message::WireMessage,
    printable,
    relay::{Prepared, Relay},
    request_id,
};

pub(crate) const PROTOCOL: StreamProtocol = StreamProtocol::new("/vac/waku/lightpush/2.0.0-beta1");

#[derive(Clone, PartialEq, Message)]
struct Rpc {
    #[prost(string, required, tag = "1")]
    request_id: String,
    #[prost(message, optional, tag = "2")]
    request: Option<Request>,
    #[prost(message, optional, tag = "3")]
    response: Option<Response>,
}

#[derive(Clone, PartialEq, Message)]
struct Request {
    #[prost(string, required, tag = "1")]
    pubsub_topic: String,
    #[prost(message, optional, tag = "2")]
    message: Option<WireMessage>,
}

#[derive(Clone, PartialEq, Message)]
struct Response {
    #[prost(bool, required, tag = "1")]
    is_success: bool,
    #[prost(string, optional, tag = "2")]
    info: Option<String>,
}

pub(crate) async fn push(link: &Link, prepared: Prepared) -> Result<Published, LightpushError> {
    let request = Request { pubsub_topic: prepared.topic.to_string(), message: Some(prepared.wire) };
    let rpc = Rpc { request_id: request_id(), request: Some(request), response: None };
    let reply = link.request(PROTOCOL, &rpc.encode_to_vec(), RESPONSE_LIMIT).await?;
    let response = Rpc::decode(reply).ok().and_then(|rpc| rpc.response).ok_or(LightpushError::BadResponse)?;
    if response.is_success {
        return Ok(Published { hash: prepared.received.hash, peers: 1 });
    }
    let status = if response.info() == "TOO_MANY_REQUESTS" { 429 } else { UNAVAILABLE };
    Err(LightpushError::Refused { status, reason: printable(response.info()) })
}

pub(crate) fn service(relay: Arc<Relay>) -> Service {
    Service::requests(PROTOCOL, relay.max_message_size + REQUEST_SLACK, move |_, request| {
        let relay = relay.clone();
        async move { answer(&relay, request).await.encode_to_vec() }
    })
}

async fn answer(relay: &Relay, request: Bytes) -> Rpc {
    let Rpc { request_id, request, .. } = Rpc::decode(request).unwrap_or_default();
    let refusal = match request {
        Some(Request { pubsub_topic, message: Some(message) }) => {
            publish(relay, Some(pubsub_topic), message).await.err().map(|(_, reason)| reason)
        }
        _ => Some("not a lightpush request".to_owned()),
    };
    let response = Response { is_success: refusal.is_none(), info: refusal.or_else(|| Some("OK".to_owned())) };
    Rpc { request_id, request: None, response: Some(response) }
}

#[cfg(feature = "fuzzing")]
pub(crate) async fn fuzz(relay: &Relay, request: Bytes) -> bool {
    answer(relay, request).await.response.is_some_and(|response| response.is_success)
}
