//! Who may ask what. Every request passes [`admit`] before it is routed.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, header};
use data_encoding::{BASE64, BASE64URL_NOPAD};
use hushcast::Grant;
use zeroize::Zeroizing;

use super::Api;
use super::problem::{Answer, Problem};

/// A request's token, which works.
#[derive(Clone)]
pub(super) struct Caller(pub(super) Arc<Grant>);

/// Returns whether the request has a token. Only a few may go on without.
pub(super) fn admit(api: &Api, request: &mut Request) -> Answer<bool> {
    let route = (request.method(), request.uri().path());
    let is_page = matches!(route, (&Method::GET | &Method::HEAD, "/" | "/health"));
    let is_login = route == (&Method::POST, "/v1/session");
    if !is_page && is_from_another_origin(request.headers()) {
        return Err(Problem::new(StatusCode::FORBIDDEN, "a page from another origin may not use this server"));
    }
    let token = authorization(request).and_then(|value| token_in(&value));
    match token.as_ref().and_then(|token| api.grants.check(token)) {
        Some(grant) => {
            request.extensions_mut().insert(Caller(grant));
            Ok(true)
        }
        None if is_page || is_login => Ok(false),
        None if token.is_some() => Err(unauthorized("the token is unknown, revoked or expired")),
        None => Err(unauthorized("send a token, as in `Authorization: Bearer tk_...`")),
    }
}

fn unauthorized(cause: &str) -> Problem {
    Problem::new(StatusCode::UNAUTHORIZED, format!("unauthorized: {cause}; `hushcast token new` makes one"))
}

/// Browsers say so themselves where they can. Comparing hosts is wrong behind a proxy that rewrites `Host`.
fn is_from_another_origin(headers: &HeaderMap) -> bool {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_none_or(|(_, host)| Some(host) != text("host")),
        (None, None) => false,
    }
}

/// The header, or what ntfy's clients put in the query where they cannot set one.
fn authorization(request: &Request) -> Option<Zeroizing<Vec<u8>>> {
    if let Some(value) = request.headers().get(header::AUTHORIZATION) {
        return Some(value.as_bytes().to_vec().into());
    }
    let mut pairs = form_urlencoded::parse(request.uri().query()?.as_bytes());
    let (_, value) = pairs.find(|(name, _)| name == "auth" || name == "authorization")?;
    let value = value.trim_end_matches('=').replace(['+', ' '], "-").replace('/', "_");
    BASE64URL_NOPAD.decode(value.as_bytes()).ok().map(Zeroizing::new)
}

/// With Basic, the token is the password, under any user name.
fn token_in(authorization: &[u8]) -> Option<Zeroizing<String>> {
    let (scheme, credentials) = str::from_utf8(authorization).ok()?.trim().split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return Some(credentials.trim().to_owned().into());
    }
    let pair = Zeroizing::new(BASE64.decode(credentials.trim().as_bytes()).ok()?);
    let (user, password) = str::from_utf8(&pair).ok()?.split_once(':')?;
    Some(if password.is_empty() { user } else { password }.trim().to_owned().into())
}

impl Caller {
    fn require(allowed: bool, what: impl FnOnce() -> String) -> Answer<()> {
        let refusal = || format!("forbidden: this token may not {}; `hushcast token list` shows what each may", what());
        if allowed { Ok(()) } else { Err(Problem::new(StatusCode::FORBIDDEN, refusal())) }
    }

    pub(super) fn may_read(&self, channel: &str) -> Answer<()> {
        Self::require(self.0.scope.read && self.0.scope.covers(channel), || format!("read {channel:?}"))
    }

    pub(super) fn may_write(&self, channel: &str) -> Answer<()> {
        Self::require(self.0.scope.write && self.0.scope.covers(channel), || format!("send in {channel:?}"))
    }

    pub(super) fn may_read_all(&self) -> Answer<()> {
        Self::require(self.0.scope.read && self.0.scope.channels.is_empty(), || "read about the whole node".into())
    }

    pub(super) fn may_manage(&self) -> Answer<()> {
        Self::require(self.0.scope.manage, || "manage this home".into())
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        parts.extensions.get().cloned().ok_or_else(|| unauthorized("this needs a token"))
    }
}
