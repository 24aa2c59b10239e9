//! The store query protocol, as client and as server.

use bytes::Bytes;
use hushcast_net::{Link, Service, StreamProtocol};
use prost::Message;

use super::{Archiver, StoreEntry, StoreError, StorePage, archive::Selection, query::page_size};
use crate::{MessageHash, message::WireMessage, printable, request_id};

pub(crate) const PROTOCOL: StreamProtocol = StreamProtocol::new("/vac/waku/store-query/3.0.0");
const REQUEST_LIMIT: usize = 64 * 1024;
/// Allowance for what a response holds beside each message.
const ENTRY_OVERHEAD: usize = 1024;

const OK: u32 = 200;
const FAILED: u32 = 300;
const BAD_REQUEST: u32 = 400;
/// How nwaku, and this node, word that failure. It has no status of its own.
const UNKNOWN_CURSOR: &str = "cursor not found";

#[derive(Clone, PartialEq, Message)]
struct Request {
    #[prost(string, optional, tag = "1")]
    request_id: Option<String>,
    #[prost(bool, tag = "2")]
    include_data: bool,
    #[prost(string, optional, tag = "10")]
    pubsub_topic: Option<String>,
    #[prost(string, repeated, tag = "11")]
    content_topics: Vec<String>,
    #[prost(sint64, optional, tag = "12")]
    start: Option<i64>,
    #[prost(sint64, optional, tag = "13")]
    end: Option<i64>,
    #[prost(bytes = "vec", repeated, tag = "20")]
    hashes: Vec<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "51")]
    cursor: Option<Vec<u8>>,
    #[prost(bool, tag = "52")]
    forward: bool,
    #[prost(uint64, optional, tag = "53")]
    limit: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
struct Response {
    #[prost(string, required, tag = "1")]
    request_id: String,
    #[prost(uint32, required, tag = "10")]
    status: u32,
    #[prost(string, required, tag = "11")]
    reason: String,
    #[prost(message, repeated, tag = "20")]
    entries: Vec<Entry>,
    #[prost(bytes = "vec", optional, tag = "51")]
    cursor: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
struct Entry {
    #[prost(bytes = "vec", required, tag = "1")]
    hash: Vec<u8>,
    #[prost(message, optional, tag = "2")]
    message: Option<WireMessage>,
    #[prost(string, optional, tag = "3")]
    pubsub_topic: Option<String>,
}

/// Only counts the entries of a response: a decoded one is fifty times its smallest encoding.
#[derive(Clone, PartialEq, Message)]
struct Outline {
    #[prost(message, repeated, tag = "20")]
    entries: Vec<()>,
}

pub(crate) async fn query(link: &Link, selection: Selection, max_message_size: usize) -> Result<StorePage, StoreError> {
    if !selection.hashes.is_empty() {
        link.flush_gossip().await;
    }
    let limit = selection.limit;
    // nwaku does not cap a page in bytes.
    let reply_limit = limit * (max_message_size + ENTRY_OVERHEAD);
    let request = Request {
        request_id: Some(request_id()),
        include_data: selection.include_data,
        pubsub_topic: selection.pubsub_topic,
        content_topics: selection.content_topics,
        start: selection.start,
        end: selection.end,
        hashes: selection.hashes.iter().map(|hash| hash.0.to_vec()).collect(),
        cursor: selection.cursor.map(|hash| hash.0.to_vec()),
        forward: selection.forward,
        limit: Some(limit as u64),
    };
    decode_page(link.request(PROTOCOL, &request.encode_to_vec(), reply_limit).await?, limit)
}

fn decode_page(reply: Bytes, limit: usize) -> Result<StorePage, StoreError> {
    if !Outline::decode(reply.clone()).is_ok_and(|outline| outline.entries.len() <= limit) {
        return Err(StoreError::BadResponse);
    }
    let response = Response::decode(reply).map_err(|_| StoreError::BadResponse)?;
    match response.status {
        OK => {}
        FAILED if response.reason.contains(UNKNOWN_CURSOR) => {
            return Err(StoreError::UnknownCursor);
        }
        status => {
            return Err(StoreError::Refused { status, reason: printable(&response.reason) });
        }
    }
    let hash = |bytes: Vec<u8>| MessageHash::from_slice(&bytes).ok_or(StoreError::BadResponse);
    let entry = |entry: Entry| {
        Ok(StoreEntry {
            hash: hash(entry.hash)?,
            // One stranger's unreadable message must not make a whole page unreadable.
            message: entry.message.and_then(|message| message.try_into().ok()),
            pubsub_topic: entry.pubsub_topic,
        })
    };
    Ok(StorePage {
        entries: response.entries.into_iter().map(entry).collect::<Result<_, StoreError>>()?,
        cursor: response.cursor.map(hash).transpose()?,
    })
}

pub(crate) fn service(archiver: Archiver) -> Service {
    Service::requests(PROTOCOL, REQUEST_LIMIT, move |_, request| {
        let archiver = archiver.clone();
        async move { answer(&archiver, request).await.encode_to_vec() }
    })
}

async fn answer(archiver: &Archiver, request: Bytes) -> Response {
    let mut request = Request::decode(request).unwrap_or_default();
    let Some(request_id) = request.request_id.take() else {
        let reason = "not a store request".to_owned();
        return Response { status: BAD_REQUEST, reason, ..Default::default() };
    };
    let page = match async { archiver.query(selection(request)?).await }.await {
        Ok(page) => page,
        // What the database says may name its host or user.
        Err(StoreError::Archive(error)) => {
            tracing::debug!(%error, "cannot answer a store query");
            let reason = "the message store is unavailable".to_owned();
            return Response { request_id, status: FAILED, reason, ..Default::default() };
        }
        Err(error) => {
            return Response { request_id, status: FAILED, reason: error.to_string(), ..Default::default() };
        }
    };
    let entry = |entry: StoreEntry| Entry {
        hash: entry.hash.0.to_vec(),
        message: entry.message.map(WireMessage::from),
        pubsub_topic: entry.pubsub_topic,
    };
    Response {
        request_id,
        status: OK,
        reason: "OK".to_owned(),
        entries: page.entries.into_iter().map(entry).collect(),
        cursor: page.cursor.map(|hash| hash.0.to_vec()),
    }
}

fn selection(request: Request) -> Result<Selection, StoreError> {
    // A hash of the wrong length names no message, and neither does one of zeros.
    let hash = |bytes: Vec<u8>| MessageHash::from_slice(&bytes).unwrap_or(MessageHash([0; 32]));
    Selection {
        pubsub_topic: request.pubsub_topic,
        content_topics: request.content_topics,
        start: request.start,
        end: request.end,
        hashes: request.hashes.into_iter().map(hash).collect(),
        cursor: request.cursor.map(hash),
        forward: request.forward,
        limit: page_size(request.limit),
        include_data: request.include_data,
    }
    .checked()
}

#[cfg(feature = "fuzzing")]
pub(crate) async fn fuzz(archiver: Option<&Archiver>, mut frame: Bytes) -> bool {
    if let Some(archiver) = archiver {
        frame = answer(archiver, frame).await.encode_to_vec().into();
    }
    let page = decode_page(frame, page_size(Some(u64::MAX)));
    assert!(archiver.is_none() || !matches!(page, Err(StoreError::BadResponse)));
    page.is_ok_and(|page| !page.entries.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{StoreConfig, message::tests::hex};

    /// A page of one message and a cursor, as nwaku v0.38.1 sent it.
    const NWAKU_PAGE: &str = "0a017250c8015a024f4ba2015c0a203650064c6d7574ee2b019b84f776e441233b56d9\
        ca4ca23585ab92812163012e12270a0161120e2f746f792f312f612f70726f746f18005084e8adb4e3d2f1f6315a\
        00aa0100f801001a0f2f77616b752f322f72732f31362f309a03203650064c6d7574ee2b019b84f776e441233b56\
        d9ca4ca23585ab92812163012e";

    #[test]
    fn page_from_nwaku_is_understood() {
        let page = decode_page(hex(NWAKU_PAGE), 1).unwrap();
        let [StoreEntry { hash, message: Some(message), pubsub_topic: Some(topic) }] = &page.entries[..] else {
            panic!("{page:?}");
        };
        assert_eq!((&message.payload[..], &message.meta), (&b"a"[..], &None));
        assert_eq!(message.hash(topic), *hash);
        assert_eq!(page.cursor, Some(*hash));
    }

    #[test]
    fn page_longer_than_asked_for_is_refused() {
        assert!(matches!(decode_page(hex(NWAKU_PAGE), 0), Err(StoreError::BadResponse)));
    }

    #[tokio::test]
    async fn odd_requests_get_the_status_that_nwaku_gives() {
        let archiver = Archiver::open(StoreConfig::default()).await.unwrap();
        let short_hash = answer(&archiver, hex("0a0172a20103616263")).await;
        assert_eq!(short_hash.encode_to_vec(), hex("0a017250c8015a024f4b"));
        for (request, status) in [
            ("1001".to_owned(), BAD_REQUEST),
            ("ff".to_owned(), BAD_REQUEST),
            (format!("0a01729a0320{}", "78".repeat(32)), FAILED),
            (format!("0a0172{}", "5a0161".repeat(11)), FAILED),
        ] {
            assert_eq!(answer(&archiver, hex(&request)).await.status, status, "{request}");
        }
    }
}
