//! The events of some channels as one stream, for as long as the caller's token works.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures::future::{FutureExt, select_all, try_join_all};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use hushcast::{Delivery, Error, Home};

use super::Api;
use super::access::Caller;

/// As ntfy's, and under the minute after which proxies give up.
pub(super) const KEEPALIVE: Duration = Duration::from_secs(45);

/// Events, each with its channel's place among those asked for. An empty batch says that nothing has come for a while.
pub(super) type Batch = Vec<(usize, Delivery)>;

struct Inbox {
    channel: String,
    after: u64,
    ahead: VecDeque<Delivery>,
}

impl Inbox {
    async fn refill(&mut self, home: &Home, wait: bool) -> Result<(), Error> {
        self.ahead = home.events(&self.channel, self.after, wait).await?.into();
        self.after = self.ahead.back().map_or(self.after, |last| last.position);
        Ok(())
    }
}

/// In the order of arrival, so that a client can resume all its channels from its last event. `None` at the end.
async fn next(home: &Home, inboxes: &mut [Inbox], follow: bool) -> Result<Option<Batch>, Error> {
    if inboxes.len() > 1 || !follow {
        let empty = inboxes.iter_mut().filter(|inbox| inbox.ahead.is_empty());
        try_join_all(empty.map(|inbox| inbox.refill(home, false))).await?;
    }
    if inboxes.iter().all(|inbox| inbox.ahead.is_empty()) {
        if !follow {
            return Ok(None);
        }
        let waits = inboxes.iter_mut().map(|inbox| inbox.refill(home, true).boxed());
        match tokio::time::timeout(KEEPALIVE, select_all(waits.chain([std::future::pending().boxed()]))).await {
            Ok((refilled, ..)) => refilled?,
            Err(_) => return Ok(Some(Batch::new())),
        }
    }
    let mut batch = Batch::new();
    while let Some((place, inbox)) = (inboxes.iter_mut().enumerate())
        .filter(|(_, inbox)| !inbox.ahead.is_empty())
        .min_by_key(|(_, inbox)| inbox.ahead[0].received)
    {
        batch.extend(inbox.ahead.pop_front().map(|delivery| (place, delivery)));
        if inbox.ahead.is_empty() {
            break;
        }
    }
    Ok(Some(batch))
}

/// `places` has each channel, and the position after which to begin. A failure is the last item.
pub(super) fn read(
    api: &Arc<Api>,
    caller: Caller,
    places: Vec<(String, u64)>,
    follow: bool,
) -> BoxStream<'static, Result<Batch, Error>> {
    let inboxes: Vec<_> =
        places.into_iter().map(|(channel, after)| Inbox { channel, after, ahead: VecDeque::new() }).collect();
    let batches = stream::try_unfold((api.clone(), inboxes), move |(api, mut inboxes)| async move {
        Ok(next(&api.home, &mut inboxes, follow).await?.map(|batch| (batch, (api, inboxes))))
    });
    batches.take_until(api.grants.clone().lapsed(caller.0)).boxed()
}

/// After a failure the response breaks off, so that no client takes it for the end.
pub(super) fn respond(
    content_type: &'static str,
    first: String,
    rest: impl Stream<Item = Result<String, Error>> + Send + 'static,
) -> Response {
    let chunks = stream::once(std::future::ready(Ok(first))).chain(rest);
    // The second header keeps nginx from holding events back.
    let headers = [(header::CONTENT_TYPE, content_type), (header::HeaderName::from_static("x-accel-buffering"), "no")];
    (headers, Body::from_stream(chunks)).into_response()
}
