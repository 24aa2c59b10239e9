//! An event as ntfy's message object.

use data_encoding::{BASE64, HEXLOWER};
use hushcast::{Content, Delivery, Event, MessageId, Start, Timestamp, system_time};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::parameters::priority_of;
use crate::event::{to_json, to_words};

#[derive(Default, Serialize)]
pub(super) struct Object {
    pub(super) id: String,
    time: i64,
    pub(super) event: &'static str,
    topic: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) priority: Option<u8>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) tags: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    click: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding: Option<&'static str>,
    /// Not ntfy's: the writer.
    #[serde(skip_serializing_if = "Option::is_none")]
    from: Option<String>,
}

impl Object {
    /// `open` or `keepalive`.
    pub(super) fn signal(event: &'static str, topic: &str) -> Self {
        let id = HEXLOWER.encode(&rand::random::<[u8; 6]>());
        Self { id, time: system_time() / 1000, event, topic: topic.into(), ..Self::default() }
    }

    pub(super) fn message(topic: &str, id: MessageId, time: Timestamp, content: Content) -> Self {
        let (message, encoding) = match String::from_utf8(content.payload) {
            Ok(text) => (text, None),
            Err(bytes) => (BASE64.encode(bytes.as_bytes()), Some("base64")),
        };
        // A tap opens it, and a phone has worse schemes than a browser.
        let is_web = |link: &String| {
            ["http://", "https://"]
                .iter()
                .any(|scheme| link.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme)))
        };
        Self {
            id: HEXLOWER.encode(&id.0[..6]),
            time: time / 1000,
            event: "message",
            topic: topic.into(),
            title: content.title,
            message: Some(message),
            priority: Some(priority_of(content.severity)).filter(|&priority| priority != 3),
            tags: content.tags,
            click: content.link.filter(is_web),
            encoding,
            from: None,
        }
    }

    /// ntfy's clients show nothing but messages, so trouble comes as one.
    pub(super) fn of(topic: &str, channel: &str, Delivery { position, received, event }: Delivery) -> Self {
        match event {
            Event::Message(message) => {
                Self { from: Some(message.from), ..Self::message(topic, message.id, message.time, message.content) }
            }
            trouble => Self {
                id: format!("{}{position:08x}", trouble_prefix(channel)),
                time: received / 1000,
                title: to_json(channel, &trouble)["event"].as_str().map(|name| format!("hushcast: {name}")),
                message: Some(to_words(&trouble)),
                priority: (!matches!(trouble, Event::Back { .. } | Event::Online)).then_some(4),
                tags: vec!["hushcast".into()],
                ..Self::signal("message", topic)
            },
        }
    }
}

impl Object {
    /// Shortens it until its JSON has at most `limit` bytes, and says so in its text.
    pub(super) fn fit(&mut self, limit: usize) {
        let size = |object: &Self| serde_json::to_string(object).map_or(0, |json| json.len());
        if size(self) <= limit {
            return;
        }
        let mut text = self.message.take().filter(|_| self.encoding.take().is_none()).unwrap_or_default();
        if size(self) > limit / 2 {
            (self.tags, self.click) = Default::default();
        }
        // JSON may spell one byte with six.
        text.truncate(text.floor_char_boundary(limit / 16));
        self.message = Some(text + "… (too long for ntfy; the web inbox and `hushcast listen` have more)");
    }
}

fn trouble_prefix(channel: &str) -> String {
    format!("t{:.3}", HEXLOWER.encode(&Sha256::digest(channel)))
}

/// Where the object with this id would be in the channel's inbox.
pub(super) fn after_id(channel: &str, id: &str, depth: u64) -> Option<Start> {
    match id.strip_prefix(&trouble_prefix(channel)) {
        Some(position) => u64::from_str_radix(position, 16).ok().map(Start::After),
        None => HEXLOWER.decode(id.as_bytes()).ok()?.try_into().ok().map(|id| Start::AfterMessage(id, depth)),
    }
}
