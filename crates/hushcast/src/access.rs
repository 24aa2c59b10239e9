//! Tokens for programs that reach a home through some server, such as the HTTP API. The home keeps only their hashes.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use data_encoding::HEXLOWER;
use hushcast_proto::Timestamp;
use rand::distr::{Alphanumeric, SampleString};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::watch;
use zeroize::Zeroizing;

use crate::carrier::system_time;
use crate::home::reply;
use crate::request::{Reply, Request};
use crate::{ChannelError, Error, Home, limits};

pub(crate) type TokenHash = [u8; 32];
pub(crate) type GrantTable = HashMap<TokenHash, Arc<Grant>>;

/// What a token may do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    /// The channels, each by its whole name. If there are none, all.
    pub channels: Vec<String>,
    /// Read them.
    pub read: bool,
    /// Send in them.
    pub write: bool,
    /// Change channels, members, peers and tokens.
    pub manage: bool,
}

impl Scope {
    /// With no channel and neither right named, everything. With only channels, reading and writing them.
    pub fn new(channels: Vec<String>, read: bool, write: bool) -> Self {
        let both = !read && !write;
        Self { manage: both && channels.is_empty(), read: read || both, write: write || both, channels }
    }

    /// Whether the channel is among its channels.
    pub fn covers(&self, channel: &str) -> bool {
        self.channels.is_empty() || self.channels.iter().any(|name| name == channel)
    }
}

/// A token's secret.
pub struct Token(Zeroizing<String>);

impl Token {
    /// The text to present.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// What is known of a token.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// Its public name: the start of its hash.
    pub id: String,
    /// What it is for.
    pub label: String,
    /// What it may do.
    pub scope: Scope,
    /// When it was made.
    pub created: Timestamp,
    /// When it stops working.
    pub expires: Option<Timestamp>,
}

impl Grant {
    fn time_left(&self) -> Option<Duration> {
        self.expires.map(|expires| Duration::from_millis(expires.saturating_sub(system_time()).max(0) as u64))
    }

    pub(crate) fn has_expired(&self) -> bool {
        self.time_left().is_some_and(|left| left.is_zero())
    }
}

/// The tokens that work. A change shows here before the call that made it returns.
#[derive(Clone, Debug)]
pub struct Grants(pub(crate) watch::Receiver<GrantTable>);

impl Grants {
    /// What a token may do, if it works.
    pub fn check(&self, token: &str) -> Option<Arc<Grant>> {
        self.0.borrow().get(&hash(token)).filter(|grant| !grant.has_expired()).cloned()
    }

    /// Completes when the token is revoked or expires.
    pub async fn lapsed(mut self, grant: Arc<Grant>) {
        let revoked = self.0.wait_for(|table| table.values().all(|other| other.id != grant.id));
        let _either = tokio::time::timeout(grant.time_left().unwrap_or(Duration::MAX), revoked).await;
    }
}

fn hash(token: &str) -> TokenHash {
    Sha256::digest(token).into()
}

fn id_of(hash: &TokenHash) -> String {
    HEXLOWER.encode(&hash[..6])
}

impl Home {
    /// Makes a token. Its secret cannot be had again.
    pub async fn new_token(
        &self,
        label: &str,
        scope: Scope,
        lifetime: Option<Duration>,
    ) -> Result<(Token, Grant), Error> {
        if label.len() > limits::ID {
            return Err(ChannelError::Setting(format!("a token's label has at most {} bytes", limits::ID)).into());
        }
        // The form that ntfy's clients expect.
        let mut token = Zeroizing::new(String::with_capacity(32) + "tk_");
        Alphanumeric.append_string(&mut rand::rng(), &mut token, 29);
        let (hash, created) = (hash(&token), system_time());
        let expires =
            lifetime.map(|lifetime| created.saturating_add(lifetime.as_millis().try_into().unwrap_or(i64::MAX)));
        let grant = Grant { id: id_of(&hash), label: label.into(), scope, created, expires };
        self.perform(Request::Grant { hash, grant: grant.clone() }).await?;
        Ok((Token(token), grant))
    }

    /// The tokens that work, oldest first.
    pub async fn tokens(&self) -> Result<Vec<Grant>, Error> {
        reply!(self.call(Request::Grants).await?, Grants)
    }

    /// Revokes a token, given its id or its secret. Returns its id.
    pub async fn revoke_token(&self, token: &str) -> Result<String, Error> {
        let id = if token.starts_with("tk_") { id_of(&hash(token)) } else { token.into() };
        self.perform(Request::RevokeGrant { id: id.clone() }).await.map(|()| id)
    }

    /// For checking tokens without a request, if the home's node runs in this process.
    pub async fn grants(&self) -> Option<Grants> {
        Some(self.0.attachment.local().await?.grants.clone())
    }
}
