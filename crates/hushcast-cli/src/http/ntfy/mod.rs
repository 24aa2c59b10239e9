//! ntfy's API, so that `curl -d` and ntfy's clients work. A topic is a channel.

mod object;
mod parameters;
mod publish;
mod subscribe;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use serde_json::json;

use self::subscribe::Format;
use super::access::Caller;
use super::problem::{Answer, Problem};
use super::{App, channel_of};

/// A topic may hold a slash or a comma, so what is asked for is read from the end of the path.
pub(super) async fn dispatch(State(api): App, caller: Caller, request: Request) -> Answer {
    let path =
        percent_encoding::percent_decode_str(request.uri().path()).decode_utf8_lossy().trim_matches('/').to_owned();
    let (topic, verb) = path.rsplit_once('/').unwrap_or_default();
    match (request.method().clone(), verb, Format::named(verb)) {
        _ if path.starts_with("v1/channels/") => {
            Err(Problem::new(StatusCode::NOT_FOUND, "no such route; under /v1, GROUP/NAME is written GROUP__NAME"))
        }
        (Method::POST | Method::PUT, ..) if path.is_empty() => publish::json(&api, &caller, request).await,
        (Method::POST | Method::PUT, ..) => publish::plain(&api, &caller, &path, request).await,
        (Method::GET, "publish" | "send" | "trigger", _) => publish::plain(&api, &caller, topic, request).await,
        (Method::GET, _, Some(format)) => subscribe::subscribe(api, caller, topic, format, request).await,
        (Method::GET, "auth", _) => {
            for channel in topic.split(',').map(channel_of) {
                caller.may_read(&channel)?;
                api.home.channel(&channel).await?;
            }
            Ok(Json(json!({ "success": true })).into_response())
        }
        _ => Err(Problem::new(
            StatusCode::NOT_FOUND,
            "no such route; POST /NAME sends, GET /NAME/json listens, and /v1/openapi.json describes the rest",
        )),
    }
}
