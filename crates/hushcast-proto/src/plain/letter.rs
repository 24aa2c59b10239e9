//! What stands in a payload on a plain topic: a signed letter in JSON, or anything else.
//!
//! The signature covers the body as a string, so that no app has to write JSON canonically.

use data_encoding::{BASE64, HEXLOWER, HEXLOWER_PERMISSIVE};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::SenderKey;
use crate::identity::{Identity, is_signed};
use crate::{Content, MessageId, Severity, Timestamp, schema};

const VERSION: u64 = 1;
/// JavaScript counts exactly up to here.
const HIGHEST_SEQ: u64 = 1 << 53;

#[derive(Serialize, Deserialize)]
struct Body {
    #[serde(skip_serializing_if = "Option::is_none")]
    seq: Option<u64>,
    time: Timestamp,
    nonce: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    severity: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tags: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    link: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    base64: Option<String>,
}

/// A letter whose signature holds.
pub(super) struct Letter {
    pub(super) sender: SenderKey,
    pub(super) seq: Option<u64>,
    pub(super) id: MessageId,
    pub(super) time: Timestamp,
    pub(super) content: Content,
}

pub(super) enum Payload {
    Signed(Letter),
    Unsigned(Content),
    /// It says that it is a letter, and for this reason is not.
    Broken(String),
}

pub(super) fn read(topic: &str, payload: &[u8]) -> Payload {
    let json = schema::parse(payload).unwrap_or_default();
    if json.get("hushcast").is_some() {
        return open(topic, &json).map_or_else(Payload::Broken, Payload::Signed);
    }
    let content = Content { severity: severity(json["severity"].as_str(), topic, &Value::Null), ..payload.into() };
    content.check().map_or_else(|error| Payload::Broken(error.to_string()), |()| Payload::Unsigned(content))
}

/// What the message says, or else its JSON text, or else its topic, as in `/myapp/1/alerts/critical`.
fn severity(stated: Option<&str>, topic: &str, text: &Value) -> Severity {
    let words = stated.into_iter().chain(text["severity"].as_str()).chain(topic.rsplit('/'));
    words.into_iter().find_map(|word| word.parse().ok()).unwrap_or_default()
}

fn signed_bytes(topic: &str, body: &str) -> Vec<u8> {
    format!("hushcast/{VERSION}\n{topic}\n{body}").into_bytes()
}

fn open(topic: &str, json: &Value) -> Result<Letter, String> {
    fn hex<const N: usize>(json: &Value, name: &str) -> Result<[u8; N], String> {
        let bytes = json[name].as_str().and_then(|text| HEXLOWER_PERMISSIVE.decode(text.as_bytes()).ok());
        bytes
            .and_then(|bytes| bytes.try_into().ok())
            .ok_or_else(|| format!("its {name} is not {} hexadecimal digits", 2 * N))
    }
    if json["hushcast"] != VERSION {
        return Err(format!("it is not of version {VERSION}"));
    }
    let (sender, signature) = (hex(json, "key")?, hex(json, "signature")?);
    let body = json["body"].as_str().ok_or("its body is not a string")?;
    if !is_signed(&sender, &signed_bytes(topic, body), &signature) {
        return Err("its signature does not hold for this key, topic and body".into());
    }
    let body: Body = serde_json::from_str(body).map_err(|error| format!("its body is malformed: {error:.200}"))?;
    if body.seq.is_some_and(|seq| !(1..=HIGHEST_SEQ).contains(&seq)) {
        return Err("its seq does not count from 1".into());
    }
    let payload = match (body.text, body.base64) {
        (Some(text), None) => text.into_bytes(),
        (None, Some(base64)) => BASE64.decode(base64.as_bytes()).map_err(|_| "its base64 is malformed")?,
        _ => return Err("its body needs one of text and base64".into()),
    };
    let severity = severity(body.severity.as_deref(), topic, &schema::parse(&payload).unwrap_or_default());
    let content =
        Content { severity, title: body.title, tags: body.tags.unwrap_or_default(), link: body.link, ..payload.into() };
    content.check().map_err(|error| error.to_string())?;
    let id = MessageId::of(&content.payload, body.time, body.nonce.as_bytes(), &sender);
    Ok(Letter { sender, seq: body.seq, id, time: body.time, content })
}

pub(super) fn sign(
    identity: &Identity,
    topic: &str,
    (seq, time, nonce): (u64, Timestamp, [u8; 8]),
    mut content: Content,
) -> (Letter, Vec<u8>) {
    let (sender, nonce) = (identity.public.signing, HEXLOWER.encode(&nonce));
    let id = MessageId::of(&content.payload, time, nonce.as_bytes(), &sender);
    // The default is left to the topic, which may name another.
    let stated = (content.severity != Severity::default()).then(|| content.severity.to_string());
    content.severity = severity(stated.as_deref(), topic, &schema::parse(&content.payload).unwrap_or_default());
    let text = str::from_utf8(&content.payload).ok();
    let body = json!(Body {
        seq: Some(seq),
        time,
        nonce,
        severity: stated.clone(),
        title: content.title.clone(),
        tags: Some(content.tags.clone()).filter(|tags| !tags.is_empty()),
        link: content.link.clone(),
        text: text.map(String::from),
        base64: text.is_none().then(|| BASE64.encode(&content.payload)),
    })
    .to_string();
    let signature = HEXLOWER.encode(&identity.sign(&signed_bytes(topic, &body))[..]);
    let json = json!({ "hushcast": VERSION, "key": HEXLOWER.encode(&sender), "body": body, "signature": signature });
    (Letter { sender, seq: Some(seq), id, time, content }, json.to_string().into_bytes())
}
