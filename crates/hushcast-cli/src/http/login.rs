//! The one-time link to the web inbox, which a browser trades for a token.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use hushcast::Scope;
use hushcast_net::lock;
use rand::distr::{Alphanumeric, SampleString};
use serde::Deserialize;
use serde_json::Value;
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use super::App;
use super::access::Caller;
use super::body::Budget;
use super::problem::{Answer, Problem};
use crate::commands::token::{grant_json, new_token_json};

const LINK_LIFETIME: Duration = Duration::from_secs(3600);
const SESSION_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Default)]
pub(super) struct Login(Mutex<Option<(Zeroizing<String>, Instant)>>);

impl Login {
    pub(super) fn offer(&self) -> Zeroizing<String> {
        let code = Zeroizing::new(Alphanumeric.sample_string(&mut rand::rng(), 24));
        *lock(&self.0) = Some((code.clone(), Instant::now()));
        code
    }

    fn redeem(&self, given: &str) -> bool {
        let mut offer = lock(&self.0);
        let taken = offer.take_if(|(code, _)| code.as_bytes().ct_eq(given.as_bytes()).into());
        taken.is_some_and(|(_, offered)| offered.elapsed() < LINK_LIFETIME)
    }
}

#[derive(Deserialize)]
struct Code {
    code: String,
}

pub(super) async fn log_in(State(api): App, body: Body) -> Answer<Json<Value>> {
    // Anyone may ask, so it takes nothing from the senders' budget.
    let Code { code } = Budget::default().json(body, 1024).await?.0;
    if !api.login.redeem(&code) {
        let cause = "this link has been used, or is over an hour old; log in with a token from `hushcast token new`";
        return Err(Problem::new(StatusCode::UNAUTHORIZED, cause));
    }
    let (token, grant) =
        api.home.new_token("web inbox", Scope::new(Vec::new(), true, true), Some(SESSION_LIFETIME)).await?;
    Ok(Json(new_token_json(&token, &grant)))
}

pub(super) async fn describe(caller: Caller) -> Json<Value> {
    Json(grant_json(&caller.0))
}

pub(super) async fn log_out(State(api): App, caller: Caller) -> Answer<StatusCode> {
    api.home.revoke_token(&caller.0.id).await?;
    Ok(StatusCode::NO_CONTENT)
}
