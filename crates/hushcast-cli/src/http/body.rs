//! Reading a request's body within limits of size, time and the memory of all requests together.

use std::borrow::Cow;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use futures::StreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::problem::{Answer, Problem};

/// The unit of the budget, and the least that a request takes of it.
const SHARE: usize = 64 << 10;
const BUDGET: usize = 512 << 20;
const STALL: Duration = Duration::from_secs(30);

/// The bodies that are being read or written to disk.
pub(super) struct Budget(Semaphore);

impl Default for Budget {
    fn default() -> Self {
        Self(Semaphore::new(BUDGET / SHARE))
    }
}

/// Counts against the budget until it is dropped.
pub(super) type Held<'a> = SemaphorePermit<'a>;

impl Budget {
    fn take(&self, shares: usize) -> Answer<Held<'_>> {
        let overloaded = |_| Problem::new(StatusCode::SERVICE_UNAVAILABLE, "too much is being sent at once; try again");
        self.0.try_acquire_many(shares as u32).map_err(overloaded)
    }

    pub(super) async fn read(&self, body: Body, limit: usize) -> Answer<(Vec<u8>, Held<'_>)> {
        let too_large = || {
            Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is too large: the limit is {limit} bytes"))
        };
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        let (mut bytes, mut held, mut chunks) = (Vec::new(), self.take(1)?, body.into_data_stream());
        let stalled = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body stopped coming; send it again");
        while let Some(chunk) = timeout(STALL, chunks.next()).await.map_err(stalled)? {
            bytes.extend_from_slice(&chunk.map_err(|error| Problem::bad(format!("the body broke off: {error}")))?);
            if bytes.len() > limit {
                return Err(too_large());
            }
            held.merge(self.take(bytes.len().div_ceil(SHARE).saturating_sub(held.num_permits()))?);
        }
        Ok((bytes, held))
    }

    /// Whatever its content type says, as `curl -d` gets that wrong.
    pub(super) async fn json<T: DeserializeOwned>(&self, body: Body, limit: usize) -> Answer<(T, Held<'_>)> {
        let (bytes, held) = self.read(body, limit).await?;
        Ok((parse(&text(if bytes.is_empty() { b"{}" } else { &bytes })?)?, held))
    }
}

pub(super) fn text(bytes: &[u8]) -> Answer<Cow<'_, str>> {
    crate::text::decode(bytes).map_err(|_| Problem::bad("the body is not UTF-8, as JSON must be"))
}

pub(super) fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Answer<T> {
    serde_json::from_str(text)
        .map_err(|error| Problem::bad(format!("the body is not the JSON that this route takes: {error}")))
}
