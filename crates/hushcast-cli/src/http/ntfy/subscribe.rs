//! ntfy's ways to subscribe.

use std::sync::Arc;

use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{FromRequestParts, Request};
use futures::stream::BoxStream;
use futures::{SinkExt, StreamExt, TryStreamExt};
use hushcast::{Bookmark, Error, Event, Home, Start, system_time};
use tokio::time::Instant;

use super::object::{Object, after_id};
use super::parameters::{MESSAGE, PRIORITY, Parameters, TAGS, TITLE, priority_of, severity_of};
use crate::http::access::Caller;
use crate::http::inboxes::KEEPALIVE;
use crate::http::problem::{Answer, Problem};
use crate::http::server::Place;
use crate::http::{Api, channel_of, inboxes};

const MOST_TOPICS: usize = 100;
/// At a longer line, ntfy's own client drops the connection without a word, and misses what follows.
const LONGEST_FOR_NTFY: usize = 65_000;
/// A subscriber has nothing to say.
const LONGEST_FRAME: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Json,
    Sse,
    Raw,
    WebSocket,
}

impl Format {
    pub(super) fn named(name: &str) -> Option<Self> {
        let all = [("json", Self::Json), ("sse", Self::Sse), ("raw", Self::Raw), ("ws", Self::WebSocket)];
        all.into_iter().find_map(|(word, format)| (word == name).then_some(format))
    }

    fn content_type(self) -> &'static str {
        match self {
            Self::Sse => "text/event-stream; charset=utf-8",
            Self::Raw => "text/plain; charset=utf-8",
            Self::Json | Self::WebSocket => "application/x-ndjson; charset=utf-8",
        }
    }

    fn frame(self, object: &Object) -> String {
        let json = || serde_json::to_string(object).unwrap_or_default();
        match self {
            Self::Json => json() + "\n",
            Self::WebSocket => json(),
            Self::Sse if object.event == "message" => format!("data: {}\n\n", json()),
            Self::Sse => format!("event: {}\ndata: {}\n\n", object.event, json()),
            Self::Raw => object.message.as_deref().unwrap_or_default().replace(['\r', '\n'], " ") + "\n",
        }
    }
}

struct Filter {
    id: Option<String>,
    message: Option<String>,
    title: Option<String>,
    priorities: Vec<u8>,
    tags: Vec<String>,
}

impl Filter {
    fn read(parameters: &Parameters) -> Answer<Self> {
        let priorities = parameters.list(PRIORITY).into_iter().map(|priority| severity_of(&priority).map(priority_of));
        Ok(Self {
            id: parameters.get(&["x-id", "id"]),
            message: parameters.get(MESSAGE),
            title: parameters.get(TITLE),
            priorities: priorities.collect::<Answer<_>>()?,
            tags: parameters.list(TAGS),
        })
    }

    /// No priority hides trouble.
    fn passes(&self, object: &Object, is_trouble: bool) -> bool {
        let is_met = |wanted: &Option<String>, found: &Option<String>| wanted.is_none() || wanted == found;
        self.id.as_ref().is_none_or(|id| *id == object.id)
            && is_met(&self.message, &object.message)
            && is_met(&self.title, &object.title)
            && (is_trouble || self.priorities.is_empty() || self.priorities.contains(&object.priority.unwrap_or(3)))
            && self.tags.iter().all(|tag| object.tags.contains(tag))
    }
}

pub(super) async fn subscribe(api: Arc<Api>, caller: Caller, topic: &str, format: Format, request: Request) -> Answer {
    let mut topics: Vec<String> = topic.split(',').map(String::from).collect();
    topics.sort();
    topics.dedup();
    if topics.len() > MOST_TOPICS {
        return Err(Problem::bad(format!("one subscription has at most {MOST_TOPICS} topics")));
    }
    let channels: Vec<_> = topics.iter().map(|topic| channel_of(topic)).collect();
    channels.iter().try_for_each(|channel| caller.may_read(channel))?;

    let (mut parts, _) = request.into_parts();
    let parameters = Parameters(&parts);
    let (poll, filter) = (parameters.is_true(&["x-poll", "poll", "po"]), Filter::read(&parameters)?);
    let since = parameters.get(&["x-since", "since", "si"]).unwrap_or_else(|| if poll { "all" } else { "none" }.into());
    let is_ntfy =
        parameters.get(&["user-agent"]).is_some_and(|it| it.starts_with("ntfy/") || it.starts_with("Go-http-client/"));
    let places = places(&api.home, &channels, &since).await?;

    let open = if poll { String::new() } else { format.frame(&Object::signal("open", topic)) };
    let (all, mut spoke) = (topic.to_owned(), Instant::now());
    let frames = inboxes::read(&api, caller, places, !poll).map_ok(move |batch| {
        let idle = batch.is_empty();
        let objects = batch.into_iter().filter_map(|(place, delivery)| {
            let is_trouble = !matches!(delivery.event, Event::Message(_));
            Some(Object::of(&topics[place], &channels[place], delivery))
                .filter(|object| filter.passes(object, is_trouble))
        });
        let mut frames: Vec<_> = objects
            .map(|mut object| {
                if is_ntfy {
                    object.fit(LONGEST_FOR_NTFY);
                }
                format.frame(&object)
            })
            .collect();
        // A filter may hide everything that a busy channel brings.
        if frames.is_empty() && !poll && (idle || spoke.elapsed() > KEEPALIVE / 4) {
            frames.push(format.frame(&Object::signal("keepalive", &all)));
        }
        spoke = if frames.is_empty() { spoke } else { Instant::now() };
        frames
    });
    if format != Format::WebSocket {
        return Ok(inboxes::respond(format.content_type(), open, frames.map_ok(|frames| frames.concat())));
    }
    let place = parts.extensions.remove::<Place>().ok_or_else(Place::none_left)?;
    let upgrade = WebSocketUpgrade::from_request_parts(&mut parts, &())
        .await
        .map_err(|refusal| Problem::bad(refusal.body_text()))?;
    let open = futures::stream::iter((!poll).then_some(Ok(vec![open])));
    let upgrade = upgrade.read_buffer_size(LONGEST_FRAME).max_frame_size(LONGEST_FRAME).max_message_size(LONGEST_FRAME);
    Ok(upgrade.on_upgrade(async move |socket| {
        let _ended = relay(socket, open.chain(frames).boxed()).await;
        drop(place);
    }))
}

async fn relay(
    mut socket: WebSocket,
    mut frames: BoxStream<'static, Result<Vec<String>, Error>>,
) -> Result<(), axum::Error> {
    loop {
        tokio::select! {
            batch = frames.try_next() => {
                let Ok(Some(batch)) = batch else { return socket.close().await };
                socket.send_all(&mut futures::stream::iter(batch).map(|frame| Ok(Message::text(frame)))).await?;
            }
            heard = socket.recv() => if heard.transpose()?.is_none() { return Ok(()) },
        }
    }
}

/// The channel that has the object with this id. It is most likely recent, and a whole inbox is slow to search.
async fn find<'a>(home: &Home, channels: &'a [String], id: &str) -> Answer<Option<(&'a String, Bookmark)>> {
    for depth in [1000, 100_000, u64::MAX] {
        for (channel, start) in channels.iter().filter_map(|channel| Some((channel, after_id(channel, id, depth)?))) {
            if let Some(bookmark) = home.locate(channel, start).await? {
                return Ok(Some((channel, bookmark)));
            }
        }
    }
    Ok(None)
}

/// Each channel, and the position after which `since` begins in it.
async fn places(home: &Home, channels: &[String], since: &str) -> Answer<Vec<(String, u64)>> {
    let mut found = None;
    let start = match (since, since.parse::<i64>(), humantime::parse_duration(since)) {
        ("all", ..) => Start::Oldest,
        ("none", ..) => Start::Newest(0),
        ("latest", ..) => Start::Newest(1),
        // An id may look like a time or a duration.
        _ if since.len() == 12 && since.bytes().all(|byte| byte.is_ascii_alphanumeric()) => {
            found = find(home, channels, since).await?;
            found.and_then(|(_, bookmark)| bookmark.received).map_or(Start::Oldest, Start::Time)
        }
        (_, Ok(seconds), _) => Start::Time(seconds.saturating_mul(1000)),
        (.., Ok(duration)) => {
            Start::Time(system_time().saturating_sub(duration.as_millis().try_into().unwrap_or(i64::MAX)))
        }
        _ => {
            let cause = "invalid since: use all, latest, none, a message id, Unix seconds or a duration like 10m";
            return Err(Problem::bad(cause).with_detail(8));
        }
    };
    let mut places = Vec::new();
    for channel in channels {
        let bookmark = match found {
            Some((holder, bookmark)) if holder == channel => Some(bookmark),
            _ => home.locate(channel, start.clone()).await?,
        };
        places.push((channel.clone(), bookmark.map_or(0, |bookmark| bookmark.after)));
    }
    Ok(places)
}
