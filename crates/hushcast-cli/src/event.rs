//! An inbox's events as JSON and as words.

use data_encoding::BASE64;
use hushcast::{Event, Message};
use serde_json::{Value, json};

use crate::output::{plural, printable, rfc3339};

pub fn to_json(channel: &str, event: &Event) -> Value {
    let (name, fields) = match event {
        Event::Message(message) => ("message", message_fields(message)),
        Event::Gap { from, first, last } => ("gap", json!({ "from": from, "first": first, "last": last })),
        Event::Fork { from } => ("fork", json!({ "from": from })),
        Event::Silent { from, since } => ("silent", json!({ "from": from, "since": rfc3339(*since) })),
        Event::Back { from } => ("back", json!({ "from": from })),
        Event::Offline { since } => ("offline", json!({ "since": rfc3339(*since) })),
        Event::Online => ("online", json!({})),
        Event::Dropped { first, last, members } => {
            ("dropped", json!({ "first": first, "last": last, "members": members }))
        }
        Event::Overflow { count } => ("overflow", json!({ "count": count })),
        Event::Collision { from, packet } => ("collision", json!({ "from": from, "packet": packet })),
        Event::Lowered { buckets, carrier } => ("lowered", json!({ "buckets": buckets, "carrier": carrier })),
        Event::Rejected { from, seq, id, reason } => {
            ("rejected", json!({ "from": from, "seq": seq, "id": id.to_string(), "reason": reason }))
        }
        Event::Removed => ("removed", json!({})),
        Event::Failed { consumer, id, reason } => {
            ("failed", json!({ "consumer": consumer, "id": id.to_string(), "reason": reason }))
        }
    };
    let mut object = json!({ "event": name, "channel": channel });
    if let (Value::Object(object), Value::Object(fields)) = (&mut object, fields) {
        object.extend(fields);
    }
    object
}

fn message_fields(Message { from, verified, seq, id, time, late, content }: &Message) -> Value {
    let mut fields =
        json!({ "from": from, "seq": seq, "id": id.to_string(), "time": rfc3339(*time), "severity": content.severity });
    if let Some(title) = &content.title {
        fields["title"] = json!(title);
    }
    if !content.tags.is_empty() {
        fields["tags"] = json!(content.tags);
    }
    match str::from_utf8(&content.payload) {
        Ok(text) => fields["text"] = json!(text),
        Err(_) => fields["base64"] = json!(BASE64.encode(&content.payload)),
    }
    if let Some(link) = &content.link {
        fields["link"] = json!(link);
    }
    if let Some(alert) = &content.alert {
        fields["status"] = json!(if alert.ends.is_some() { "resolved" } else { "firing" });
        (fields["fingerprint"], fields["labels"]) = (json!(alert.fingerprint), json!(alert.labels));
        fields["starts"] = json!(rfc3339(alert.starts));
        if let Some(ends) = alert.ends {
            fields["ends"] = json!(rfc3339(ends));
        }
    }
    if !verified {
        fields["verified"] = json!(false);
    }
    fields["late"] = json!(late);
    fields
}

/// For a person, and safe on a terminal.
pub fn to_words(event: &Event) -> String {
    printable(&match event {
        Event::Message(message) => return message_words(message),
        Event::Gap { from, first, last } if first == last => {
            format!("gap: message {first} from {from} could not be recovered")
        }
        Event::Gap { from, first, last } => {
            format!("gap: messages {first} to {last} from {from} could not be recovered")
        }
        Event::Fork { from } => format!("fork: the home of {from} was restored or cloned, so its numbers may repeat"),
        Event::Silent { from, since } => format!("silent: nothing from {from} since {}", rfc3339(*since)),
        Event::Back { from } => format!("back: {from} was heard again"),
        Event::Offline { since } => format!("offline: this node has had no peer since {}", rfc3339(*since)),
        Event::Online => "online: this node has a peer again".into(),
        Event::Dropped { first, last, members } => {
            format!(
                "dropped: the outbox let go of messages {first} to {last}, unacknowledged by {}",
                members.join(", ")
            )
        }
        Event::Overflow { count } => {
            format!("overflow: the inbox was full, and let go of {} unread", plural(*count, "event"))
        }
        Event::Collision { from, packet } => {
            format!(
                "collision: {from} and another poster both sent packet {packet}, so some readers may miss a message"
            )
        }
        Event::Lowered { buckets, carrier } => {
            format!("lowered: a named topic had no mesh, so the channel now has {buckets} buckets, by {carrier}")
        }
        Event::Rejected { from, seq, reason, .. } => format!("rejected: message {seq} from {from}: {reason}"),
        Event::Removed => "removed: the owner has removed this home from the group".into(),
        Event::Failed { consumer, id, reason } => {
            format!("failed: the consumer {consumer} gave up on message {id}: {reason}")
        }
    })
}

fn message_words(Message { from, time, late, content, .. }: &Message) -> String {
    let mut heading = format!("{} {from}", rfc3339(*time));
    if content.severity != hushcast::Severity::Info {
        heading += &format!(" [{}]", content.severity);
    }
    heading.extend(late.then_some(" (late)"));
    heading.extend(content.tags.iter().map(|tag| format!(" #{tag}")));
    heading += ":";
    heading.extend(content.title.iter().map(|title| format!(" {title}:")));
    let body = match str::from_utf8(&content.payload) {
        // Further lines are indented, so that none can pass for another message.
        Ok(text) => text.lines().map(|line| printable(line.trim_end_matches('\r'))).collect::<Vec<_>>().join("\n    "),
        Err(_) => format!("({} bytes that are not text; use --json or --raw)", content.payload.len()),
    };
    let link = content.link.as_ref().map(|link| format!("\n    {}", printable(link))).unwrap_or_default();
    format!("{} {body}{link}", printable(&heading))
}
