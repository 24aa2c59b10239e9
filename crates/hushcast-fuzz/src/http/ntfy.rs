//! ntfy's requests, and the objects that its clients are sent.

#[path = "../../../hushcast-cli/src/http/ntfy/object.rs"]
mod object;
#[path = "../../../hushcast-cli/src/http/ntfy/parameters.rs"]
mod parameters;
#[path = "../../../hushcast-cli/src/http/ntfy/publish.rs"]
mod publish;

use axum::extract::Request;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::IntoResponse;
use hushcast::{Delivery, Event};

use super::{Api, Caller};

/// The pieces are the body, the query and the headers.
pub(super) async fn publish(api: &Api, as_json: bool, pieces: &[&[u8]]) -> StatusCode {
    let mut request = Request::new(pieces[0].to_vec().into());
    let query = String::from_utf8_lossy(pieces.get(1).unwrap_or(&&[][..]));
    *request.uri_mut() = format!("/ops?{query}").parse().unwrap_or_default();
    let _ = object::after_id("ops", &query, 1);
    let header = |line: &&[u8]| {
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
        HeaderName::from_bytes(name).ok().zip(HeaderValue::from_bytes(&value[1..]).ok())
    };
    request.headers_mut().extend(pieces.iter().skip(2).filter_map(header));
    let answer = if as_json {
        publish::json(api, &Caller, request).await
    } else {
        publish::plain(api, &Caller, "ops", request).await
    };
    answer.into_response().status()
}

pub(super) fn show(event: Event) {
    // Room for the longest title, spelled with six bytes for each.
    const LIMIT: usize = 12 * hushcast::limits::TITLE;
    let mut object = object::Object::of("ops", "ops", Delivery { position: 1, received: 0, event });
    object.fit(LIMIT);
    assert!(serde_json::to_string(&object).unwrap().len() <= LIMIT);
}
