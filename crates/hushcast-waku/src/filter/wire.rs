//! The frames of the two filter protocols.

use hushcast_net::StreamProtocol;
use prost::{Enumeration, Message};

use crate::message::WireMessage;

pub(crate) const SUBSCRIBE_PROTOCOL: StreamProtocol = StreamProtocol::new("/vac/waku/filter-subscribe/2.0.0-beta1");
pub(super) const PUSH_PROTOCOL: StreamProtocol = StreamProtocol::new("/vac/waku/filter-push/2.0.0-beta1");
pub(crate) const MAX_TOPICS_PER_REQUEST: usize = 100;
/// In bytes. nwaku has no such limit, but without one a count of topics would bound nothing.
pub(crate) const MAX_TOPIC_LENGTH: usize = 512;
/// For requests and responses.
pub(super) const FRAME_LIMIT: usize = 64 * 1024;

pub(super) const OK: u32 = 200;
pub(super) const BAD_REQUEST: u32 = 400;
pub(super) const NOT_FOUND: u32 = 404;
pub(super) const UNAVAILABLE: u32 = 503;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub(super) enum Action {
    Ping = 0,
    Subscribe = 1,
    Unsubscribe = 2,
    UnsubscribeAll = 3,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Request {
    #[prost(string, required, tag = "1")]
    pub request_id: String,
    #[prost(enumeration = "Action", tag = "2")]
    pub action: i32,
    #[prost(string, optional, tag = "10")]
    pub pubsub_topic: Option<String>,
    #[prost(string, repeated, tag = "11")]
    pub content_topics: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Response {
    #[prost(string, required, tag = "1")]
    pub request_id: String,
    #[prost(uint32, required, tag = "10")]
    pub status: u32,
    #[prost(string, optional, tag = "11")]
    pub reason: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Push {
    #[prost(message, optional, tag = "1")]
    pub message: Option<WireMessage>,
    #[prost(string, required, tag = "2")]
    pub pubsub_topic: String,
}
