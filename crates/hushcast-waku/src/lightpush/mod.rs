//! Lightpush: publishing through another node, by v3 or the [`legacy`] protocol.

pub(crate) mod legacy;

use std::sync::Arc;

use bytes::Bytes;
use hushcast_net::{Link, Service, StreamProtocol};
use prost::Message;

use crate::{
    PeerId, ProofFault, PublishError, Published, RlnError, Spender, StreamError, WakuMessage, auto_shard,
    message::WireMessage,
    printable,
    relay::{Origin, Prepared, Relay},
    request_id,
    sharding::pubsub_topic,
};

pub(crate) const PROTOCOL: StreamProtocol = StreamProtocol::new("/vac/waku/lightpush/3.0.0");
const RESPONSE_LIMIT: usize = 64 * 1024;
/// Requests are read this far beyond the size limit, so that a near miss is told why it failed.
const REQUEST_SLACK: usize = 64 * 1024;

const OK: u32 = 200;
const BAD_REQUEST: u32 = 400;
const INVALID_MESSAGE: u32 = 420;
const UNSUPPORTED_TOPIC: u32 = 421;
const INTERNAL_ERROR: u32 = 500;
const UNAVAILABLE: u32 = 503;
const NO_PROOF: u32 = 504;
const NO_PEERS: u32 = 505;

/// Why a message was not published through a peer.
#[derive(Debug, thiserror::Error)]
pub enum LightpushError {
    /// The message was not sent, because no node would carry it.
    #[error(transparent)]
    Invalid(#[from] PublishError),
    /// The exchange with the peer failed.
    #[error(transparent)]
    Stream(#[from] StreamError),
    /// The peer declined.
    #[error("the peer did not publish the message (status {status}): {reason}")]
    Refused {
        /// Such as 420 for an invalid message, 429 for too many, or 505 for no relay peers.
        /// A legacy server gives no reason but a text, which is reported as 503.
        status: u32,
        /// The peer's own words.
        reason: String,
    },
    /// The peer's answer makes no sense.
    #[error("the peer's answer is not a lightpush response")]
    BadResponse,
}

#[derive(Clone, PartialEq, Message)]
struct Request {
    #[prost(string, optional, tag = "1")]
    request_id: Option<String>,
    #[prost(string, optional, tag = "20")]
    pubsub_topic: Option<String>,
    #[prost(message, optional, tag = "21")]
    message: Option<WireMessage>,
}

#[derive(Clone, PartialEq, Message)]
struct Response {
    #[prost(string, required, tag = "1")]
    request_id: String,
    #[prost(uint32, required, tag = "10")]
    status: u32,
    #[prost(string, optional, tag = "11")]
    reason: Option<String>,
    #[prost(uint32, optional, tag = "12")]
    peers: Option<u32>,
}

pub(crate) async fn push(
    relay: &Relay,
    peer: PeerId,
    shard: u16,
    message: WakuMessage,
) -> Result<Published, LightpushError> {
    let (prepared, link) = outbound(relay, peer, shard, message).await?;
    let is_legacy = relay.net.peers().borrow().get(&peer).is_some_and(|peer| {
        peer.identity.protocols.contains(&legacy::PROTOCOL) && !peer.identity.protocols.contains(&PROTOCOL)
    });
    if is_legacy { legacy::push(&link, prepared).await } else { push_v3(&link, prepared).await }
}

/// A node without a quota of its own leaves the proof to the server.
pub(crate) async fn outbound(
    relay: &Relay,
    peer: PeerId,
    shard: u16,
    message: WakuMessage,
) -> Result<(Prepared, Link), LightpushError> {
    let (prepared, link) = (relay.prepare(shard, message)?, relay.net.link(peer)?);
    match relay.prove(prepared.clone(), Spender::Own).await {
        Err(PublishError::Rln(RlnError::NotMember | RlnError::Refused(ProofFault::Missing))) => Ok((prepared, link)),
        proven => Ok((proven?, link)),
    }
}

pub(crate) async fn push_v3(
    link: &Link,
    Prepared { topic, received, wire }: Prepared,
) -> Result<Published, LightpushError> {
    let request =
        Request { request_id: Some(request_id()), pubsub_topic: Some(topic.to_string()), message: Some(wire) };
    let reply = link.request(PROTOCOL, &request.encode_to_vec(), RESPONSE_LIMIT).await?;
    let response = Response::decode(reply).map_err(|_| LightpushError::BadResponse)?;
    match response.status {
        OK => Ok(Published { hash: received.hash, peers: response.peers() as usize }),
        status => Err(LightpushError::Refused { status, reason: printable(response.reason()) }),
    }
}

pub(crate) fn service(relay: Arc<Relay>) -> Service {
    Service::requests(PROTOCOL, relay.max_message_size + REQUEST_SLACK, move |_, request| {
        let relay = relay.clone();
        async move { answer(&relay, request).await.encode_to_vec() }
    })
}

async fn answer(relay: &Relay, request: Bytes) -> Response {
    let (request_id, outcome) = match Request::decode(request) {
        Ok(Request { request_id: Some(id), pubsub_topic, message: Some(message) }) => {
            (id, publish(relay, pubsub_topic, message).await)
        }
        _ => ("N/A".to_owned(), Err((BAD_REQUEST, "not a lightpush request".to_owned()))),
    };
    match outcome {
        Ok(peers) => Response { request_id, status: OK, reason: None, peers: Some(peers) },
        Err((status, reason)) => Response { request_id, status, reason: Some(reason), peers: None },
    }
}

/// Returns the number of nodes that have the message, or a status and a reason.
async fn publish(relay: &Relay, topic: Option<String>, message: WireMessage) -> Result<u32, (u32, String)> {
    let mut message = WakuMessage::try_from(message).map_err(|fault| (BAD_REQUEST, fault.to_string()))?;
    // Queues charge for the message alone, so it must not keep the whole request alive.
    for bytes in
        [Some(&mut message.payload), message.meta.as_mut(), message.rate_limit_proof.as_mut()].into_iter().flatten()
    {
        *bytes = Bytes::copy_from_slice(bytes);
    }
    let topic = match topic {
        Some(topic) if topic.trim().is_empty() => {
            return Err((BAD_REQUEST, "the pubsub topic is blank".to_owned()));
        }
        Some(topic) => topic,
        None => auto_shard(&message.content_topic, relay.shard_count)
            .map(|shard| pubsub_topic(relay.cluster, shard))
            .map_err(|error| (BAD_REQUEST, error.to_string()))?,
    };
    let shard = (relay.relayed_shard(&topic))
        .ok_or_else(|| (UNSUPPORTED_TOPIC, format!("this node does not relay {}", printable(&topic))))?;
    let published = async {
        let prepared = relay.prove(relay.prepare(shard, message)?, Spender::Client).await?;
        relay.send(prepared, Origin::Peer).await
    };
    let published = published.await.map_err(|error| {
        let status = match error {
            PublishError::Rln(RlnError::Refused(ProofFault::Busy | ProofFault::DoubtfulRoot)) => UNAVAILABLE,
            PublishError::Rln(RlnError::Refused(fault)) if fault != ProofFault::Missing => INVALID_MESSAGE,
            PublishError::Rln(RlnError::Refused(_) | RlnError::QuotaSpent) => NO_PROOF,
            // The details, such as where the chain is read, are not a client's business.
            PublishError::Rln(_) => return (NO_PROOF, "this node can make no RLN proof just now".to_owned()),
            PublishError::NoPeers(_) => NO_PEERS,
            PublishError::Stopped => UNAVAILABLE,
            _ => INVALID_MESSAGE,
        };
        (status, error.to_string())
    })?;
    if published.peers == 0
        && let Some(archiver) = &relay.archiver
    {
        // The only copy is here, so it is written before the client is told to forget it.
        archiver.flush().await.map_err(|error| (INTERNAL_ERROR, error.to_string()))?;
    }
    // nwaku's clients take a count of zero for failure, so a store with no peers counts itself.
    Ok(published.peers.max(1).try_into().unwrap_or(u32::MAX))
}

#[cfg(feature = "fuzzing")]
pub(crate) async fn fuzz(relay: &Relay, request: Bytes) -> bool {
    answer(relay, request).await.status == OK
}
