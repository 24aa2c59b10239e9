//! The web inbox: one document that asks for nothing but `/v1`, and may run no script but its own.

use std::sync::LazyLock;

use axum::Extension;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse};
use data_encoding::BASE64;
use sha2::{Digest, Sha256};

use super::access::Caller;

const STYLE: &str = include_str!("page/style.css");
const SCRIPT: &str = include_str!("page/inbox.js");

static PAGE: LazyLock<String> = LazyLock::new(|| {
    let head = format!("<style>{STYLE}</style><script type=\"module\">{SCRIPT}</script></head>");
    include_str!("page/index.html").replacen("</head>", &head, 1)
});

static POLICY: LazyLock<String> = LazyLock::new(|| {
    let [style, script] = [STYLE, SCRIPT].map(|text| BASE64.encode(&Sha256::digest(text)));
    format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    )
});

/// The document holds no data, and is also where one logs in. Its script keeps the token, not a cookie: a browser
/// would send that to every other port of this host.
pub(super) async fn serve(caller: Option<Extension<Caller>>) -> impl IntoResponse {
    let status = if caller.is_some() { StatusCode::OK } else { StatusCode::UNAUTHORIZED };
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY.as_str()),
        (header::REFERRER_POLICY, "same-origin"),
        (header::WWW_AUTHENTICATE, "Bearer"),
    ];
    (status, headers, Html(PAGE.as_str()))
}
