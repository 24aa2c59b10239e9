//! nwaku's REST API. It reaches the Waku node and nothing that is built on it.

mod admin;
mod cache;
mod filter;
mod guard;
mod health;
mod json;
mod lightpush;
mod relay;
mod server;
mod services;
mod store;

use std::{io, sync::Arc};

use axum::{
    Router,
    extract::{DefaultBodyLimit, State},
    http::{Method, StatusCode},
    middleware,
};
use tokio::{
    net::TcpListener,
    sync::{Mutex, Semaphore},
};

use self::cache::Cache;
use crate::{Filter, Node};

/// Well over the largest message in base64, so that a large one is told its size and the limit.
const LEAST_BODY_LIMIT: usize = 2 << 20;
const LARGE_BODIES_AT_ONCE: usize = 16;

struct Api {
    node: Node,
    /// The shards that the node was started with. The API cannot take them away from it.
    own_shards: Vec<u16>,
    changing_shards: Mutex<()>,
    relayed: Cache,
    pushed: Cache,
    /// Locked while a change to the topics is under way.
    filter: Mutex<Filter>,
    large_bodies: Semaphore,
}

type Shared = State<Arc<Api>>;
/// A refusal in plain text.
type Refusal = (StatusCode, String);

fn bad_request(reason: impl ToString) -> Refusal {
    (StatusCode::BAD_REQUEST, reason.to_string())
}

impl Node {
    /// Serves nwaku's REST API until the node shuts down: relay, store, filter, lightpush, admin
    /// peers, health and info.
    ///
    /// As in nwaku there is no authentication, so listen on loopback or behind a proxy. Requests
    /// made by web pages are refused.
    pub async fn serve_rest(&self, listener: TcpListener) -> io::Result<()> {
        let (filter, pushes) = self.filter();
        let api = Arc::new(Api {
            node: self.clone(),
            own_shards: self.shards(),
            changing_shards: Mutex::default(),
            relayed: Cache::new(self.subscribe(), self.shards()),
            pushed: Cache::new(pushes, Vec::new()),
            filter: Mutex::new(filter),
            large_bodies: Semaphore::new(LARGE_BODIES_AT_ONCE),
        });
        let routes = Router::new()
            .merge(if api.own_shards.is_empty() { Router::new() } else { relay::routes() })
            .merge(store::routes())
            .merge(filter::routes())
            .merge(lightpush::routes())
            .merge(admin::routes())
            .merge(health::routes())
            .method_not_allowed_fallback(other_method)
            .layer(DefaultBodyLimit::max(LEAST_BODY_LIMIT.max(2 * self.relay().max_message_size)))
            .layer(middleware::from_fn(guard::refuse_web_pages))
            .with_state(api.clone());
        tokio::select! {
            never = server::serve(listener, routes) => match never {},
            () = api.relayed.run() => Ok(()),
            () = api.pushed.run() => Ok(()),
        }
    }
}

async fn other_method(method: Method) -> (StatusCode, &'static str) {
    if method == Method::OPTIONS { (StatusCode::OK, "OK") } else { (StatusCode::NOT_FOUND, "") }
}
