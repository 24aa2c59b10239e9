//! Keeps web pages out. The API has no authentication, and a browser on the same machine reaches
//! loopback on behalf of any site.

use std::net::IpAddr;

use axum::{
    extract::Request,
    http::{HeaderMap, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};

pub(super) async fn refuse_web_pages(request: Request, next: Next) -> Response {
    let refusal = if is_from_a_page(request.headers()) {
        "Origin not allowed"
    } else if has_public_name(request.headers()) {
        "Host not allowed: name this node by its IP address, by localhost or by a name without dots"
    } else {
        return next.run(request).await;
    };
    (StatusCode::FORBIDDEN, refusal).into_response()
}

/// Even a GET must be refused, as reading messages removes them. Browsers send no origin with some,
/// and `Sec-Fetch-Site: none` survives a site's redirect, so no request of theirs passes.
fn is_from_a_page(headers: &HeaderMap) -> bool {
    let agent = headers.get(header::USER_AGENT).map(|agent| String::from_utf8_lossy(agent.as_bytes()));
    headers.contains_key(header::ORIGIN)
        || headers.contains_key("sec-fetch-site")
        || agent.is_some_and(|agent| agent.contains("Gecko"))
}

/// A site can point its own name at this machine, and is then of the same origin as the API.
fn has_public_name(headers: &HeaderMap) -> bool {
    let is_local = |host: &str| !host.contains('.') || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    let authority = headers.get(header::HOST).map(|host| Authority::try_from(host.as_bytes()));
    authority.is_some_and(|authority| !authority.is_ok_and(|authority| is_local(authority.host())))
}
