//! The HTTP server of `up`.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use axum::extract::{ConnectInfo, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use hushcast::Home;
use hushcast_waku::Node;
use serde_json::json;
use tokio::net::TcpListener;

use crate::failure::{Failure, Outcome};

pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 8787);

/// Returns the listener and its URL. `option` is how the user chooses the address.
pub async fn bind(address: SocketAddr, option: &str) -> Outcome<(TcpListener, String)> {
    let listener = TcpListener::bind(address).await.map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => {
            Failure::other(format!("the HTTP port {address} is taken; free it, or pick another with {option}"))
        }
        _ => Failure::other(format!("cannot serve HTTP on {address}: {error}; pick another address with {option}")),
    })?;
    let url = format!("http://{}", listener.local_addr()?);
    Ok((listener, url))
}

pub async fn serve(listener: TcpListener, home: Home) -> io::Result<()> {
    let routes = Router::new()
        .route("/health", get(async || Json(json!({ "healthy": true }))))
        .route("/metrics", get(metrics))
        .with_state(home);
    axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>()).await
}

async fn metrics(State(home): State<Home>, ConnectInfo(client): ConnectInfo<SocketAddr>) -> Response {
    if !client.ip().to_canonical().is_loopback() {
        return (StatusCode::FORBIDDEN, "metrics are served only to this machine\n").into_response();
    }
    match home.node().await {
        Some(node) => ([(header::CONTENT_TYPE, Node::METRICS_CONTENT_TYPE)], node.metrics()).into_response(),
        None => StatusCode::SERVICE_UNAVAILABLE.into_response(),
    }
}
