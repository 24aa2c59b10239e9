//! The HTTP server of `up`.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use axum::routing::get;
use axum::{Json, Router};
use serde_json::json;
use tokio::net::TcpListener;

use crate::failure::{Failure, Outcome};

const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 8787);

pub async fn bind(address: Option<SocketAddr>) -> Outcome<TcpListener> {
    let address = address.unwrap_or(DEFAULT_ADDRESS);
    TcpListener::bind(address).await.map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => {
            Failure::other(format!("the HTTP port {address} is taken; free it, or pick another with --http"))
        }
        _ => Failure::other(format!("cannot serve HTTP on {address}: {error}; pick another address with --http")),
    })
}

pub async fn serve(listener: TcpListener) -> io::Result<()> {
    let routes = Router::new().route("/health", get(async || Json(json!({ "healthy": true }))));
    axum::serve(listener, routes).await
}
