//! Peer exchange: asking a peer for the records of others, and answering the same question.

use std::{collections::HashSet, future::ready, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::FutureExt;
use hushcast_net::{Link, Peers, Service, StreamError, StreamProtocol};
use prost::Message;
use rand::seq::SliceRandom;
use tokio::time::timeout;

use super::{Enr, Shared, book::Source};
use crate::{lock, printable};

const PROTOCOL: StreamProtocol = StreamProtocol::new("/vac/waku/peer-exchange/2.0.0-alpha1");
/// Most records in one answer, here and in nwaku.
const MAX_RECORDS: usize = 60;
const REQUEST_LIMIT: usize = 256;
const REPLY_LIMIT: usize = 32 * 1024;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

const OK: u32 = 200;
const BAD_REQUEST: u32 = 400;

/// Why a peer gave no records.
#[derive(Debug, thiserror::Error)]
pub enum ExchangeError {
    /// The exchange with the peer failed.
    #[error(transparent)]
    Stream(#[from] StreamError),
    /// The peer declined.
    #[error("the peer refused to name others (status {status}): {reason}")]
    Refused {
        /// Such as 429 for too many requests.
        status: u32,
        /// The peer's own words.
        reason: String,
    },
    /// The peer's answer makes no sense.
    #[error("the peer's answer is not a peer exchange response")]
    BadResponse,
}

/// nwaku insists on the query even in an answer.
#[derive(Clone, PartialEq, Message)]
struct Rpc {
    #[prost(message, optional, tag = "1")]
    query: Option<Query>,
    #[prost(message, optional, tag = "2")]
    response: Option<Response>,
}

#[derive(Clone, PartialEq, Message)]
struct Query {
    #[prost(uint64, tag = "1")]
    count: u64,
}

#[derive(Clone, PartialEq, Message)]
struct Response {
    #[prost(message, repeated, tag = "1")]
    peers: Vec<PeerInfo>,
    #[prost(uint32, optional, tag = "10")]
    status: Option<u32>,
    #[prost(string, optional, tag = "11")]
    reason: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
struct PeerInfo {
    #[prost(bytes = "vec", tag = "1")]
    record: Vec<u8>,
}

pub(crate) async fn request(link: &Link, count: usize) -> Result<Vec<Enr>, ExchangeError> {
    let count = count.min(MAX_RECORDS);
    let request = Rpc { query: Some(Query { count: count as u64 }), response: None };
    decode_records(link.request(PROTOCOL, &request.encode_to_vec(), REPLY_LIMIT).await?, count)
}

pub(super) fn decode_records(reply: Bytes, count: usize) -> Result<Vec<Enr>, ExchangeError> {
    let response = Rpc::decode(reply).ok().and_then(|rpc| rpc.response).ok_or(ExchangeError::BadResponse)?;
    match response.status.unwrap_or(OK) {
        OK => Ok(response.peers.iter().take(count).filter_map(|peer| Enr::from_rlp(&peer.record).ok()).collect()),
        status => Err(ExchangeError::Refused { status, reason: printable(&response.reason.unwrap_or_default()) }),
    }
}

/// Asks each peer once when it connects, and now and then a random one again.
pub(super) async fn ask_around(shared: Arc<Shared>) {
    let mut peers = shared.net.peers();
    let mut asked = HashSet::new();
    let mut round = 0_u32;
    loop {
        let is_new = |link: &Link| !asked.contains(&link.session());
        tokio::select! {
            () = shared.pause(round) => round = round.saturating_add(1),
            running = peers.wait_for(|peers| servers(peers).any(is_new)).map(|found| found.is_ok()) => {
                if !running {
                    return;
                }
            }
        }
        let mut links: Vec<_> = servers(&peers.borrow()).cloned().collect();
        links.shuffle(&mut rand::rng());
        let Some(link) = links.iter().max_by_key(|link| is_new(link)) else { continue };
        asked.retain(|&session| links.iter().any(|link| link.session() == session));
        asked.insert(link.session());
        match timeout(ANSWER_TIMEOUT, request(link, MAX_RECORDS)).await {
            Ok(Ok(records)) => shared.learn(records, Source::Exchange),
            failure => tracing::debug!(peer = %link.peer(), ?failure, "peer exchange failed"),
        }
        shared.pause(0).await;
    }
}

fn servers(peers: &Peers) -> impl Iterator<Item = &Link> {
    peers.values().filter(|peer| peer.identity.protocols.contains(&PROTOCOL)).filter_map(|peer| peer.link.as_ref())
}

/// Answers end with this node's own record if there is room. That is how the peers of a node learn
/// it without discv5.
pub(super) fn service(own: Enr, shared: Arc<Shared>) -> Service {
    let own = Some(own).filter(|own| !own.addresses().is_empty());
    Service::requests(PROTOCOL, REQUEST_LIMIT, move |link, request| {
        ready(answer(request, |count| {
            let known = lock(&shared.book).sample(count, link.peer(), &mut rand::rng());
            known.into_iter().chain(own.clone()).take(count).collect()
        }))
    })
}

pub(super) fn answer(request: Bytes, records: impl FnOnce(usize) -> Vec<Enr>) -> Vec<u8> {
    let response = match Rpc::decode(request).ok().and_then(|rpc| rpc.query) {
        Some(Query { count }) => {
            let records = records(count.min(MAX_RECORDS as u64) as usize);
            let peers = records.iter().map(|record| PeerInfo { record: record.to_rlp() }).collect();
            Response { peers, status: Some(OK), reason: None }
        }
        None => {
            let reason = Some("not a peer exchange request".to_owned());
            Response { peers: Vec::new(), status: Some(BAD_REQUEST), reason }
        }
    };
    Rpc { query: Some(Query::default()), response: Some(response) }.encode_to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::tests::hex;

    #[test]
    fn answers_are_capped_and_carry_the_empty_query_that_nwaku_needs() {
        let none = |count| {
            assert_eq!(count, MAX_RECORDS);
            Vec::new()
        };
        assert_eq!(answer(hex("0a0308e807"), none), hex("0a00120350c801"));
        for request in ["", "ff"] {
            let response = Rpc::decode(&answer(hex(request), none)[..]).unwrap().response.unwrap();
            assert_eq!(response.status, Some(BAD_REQUEST));
        }
    }
}
