//! The HTTP server of `up`: ntfy's API, the webhooks, `/v1` and the web inbox.

mod access;
mod body;
mod hooks;
mod inboxes;
mod login;
mod ntfy;
mod page;
mod problem;
mod server;
mod v1;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use hushcast::{Grants, Home};
use hushcast_waku::Node;
use serde_json::json;
use tokio::net::{TcpListener, TcpSocket};

use self::access::Caller;
use self::body::Budget;
use self::login::Login;
use self::problem::{Answer, Problem};
use crate::failure::{Failure, Outcome};

pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 8787);
/// A client that finds the usual 128 taken by a burst waits a second before it tries again.
const BACKLOG: u32 = 1024;

/// Returns the listener and its URL. `option` is how the user chooses the address.
pub fn bind(address: SocketAddr, option: &str) -> Outcome<(TcpListener, String)> {
    let listener = listen(address).map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => {
            Failure::other(format!("the HTTP port {address} is taken; free it, or pick another with {option}"))
        }
        _ => Failure::other(format!("cannot serve HTTP on {address}: {error}; pick another address with {option}")),
    })?;
    let url = format!("http://{}", listener.local_addr()?);
    Ok((listener, url))
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Where a slash cannot stand, `GROUP/NAME` is written `GROUP__NAME`. No name has two underscores in a row or begins with one.
pub fn channel_of(topic: &str) -> String {
    topic.rsplit_once("__").map_or_else(|| topic.into(), |(group, name)| format!("{group}/{name}"))
}

pub struct Api {
    home: Home,
    grants: Grants,
    login: Login,
    budget: Budget,
}

type App = State<Arc<Api>>;

impl Api {
    /// The home's node must run in this process.
    pub async fn new(home: Home) -> Outcome<Arc<Self>> {
        let grants = home.grants().await.ok_or(hushcast::Error::Closed)?;
        Ok(Arc::new(Self { home, grants, login: Login::default(), budget: Budget::default() }))
    }

    /// A link that logs one browser in to the web inbox.
    pub fn login_link(&self, url: &str) -> String {
        let local = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:");
        format!("{local}/#login={}", *self.login.offer())
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let routes = Router::new()
            .route("/", get(page::serve))
            .route("/health", get(async || Json(json!({ "healthy": true }))))
            .route("/metrics", get(metrics))
            .route("/hooks/alertmanager/{*name}", post(hooks::receive).put(hooks::receive))
            .route("/hooks/grafana/{*name}", post(hooks::receive).put(hooks::receive))
            // Whatever else is asked may name a channel, even one called `health`.
            .method_not_allowed_fallback(ntfy::dispatch)
            .merge(v1::routes())
            .fallback(ntfy::dispatch)
            .with_state(self.clone());
        server::serve(listener, self, routes).await;
    }
}

async fn metrics(State(api): App, caller: Caller) -> Answer<impl IntoResponse> {
    caller.may_read_all()?;
    let node = api.home.node().await.ok_or(Problem::from(hushcast::Error::Closed))?;
    let mut metrics = node.metrics();
    crate::commands::trees::add_tree_metrics(&mut metrics, &api.home.status().await?.trees);
    Ok(([(header::CONTENT_TYPE, Node::METRICS_CONTENT_TYPE)], metrics))
}
