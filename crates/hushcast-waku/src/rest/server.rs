//! Connections: how many, for how long, and at what rate. Nobody authenticates, so all stay in the lobby.

use std::{convert::Infallible, time::Duration};

use axum::Router;
use hushcast_net::{FileShare, Lobby, Seat};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tower_service::Service;

const MAX_CONNECTIONS: usize = 512;
/// For a request's head, and between two requests.
const IDLE: Duration = Duration::from_secs(120);
const HEAD_LIMIT: usize = 64 << 10;

pub(super) async fn serve(listener: TcpListener, routes: Router) -> Infallible {
    let lobby = Lobby::new(FileShare::Lobby.at_most(MAX_CONNECTIONS));
    lobby.serve(listener, |socket, seat| converse(socket, seat, routes.clone())).await
}

async fn converse(socket: TcpStream, seat: Seat, routes: Router) {
    let (seat, routes) = (&seat, &routes);
    let service = service_fn(|request| async move {
        seat.take_turn().await;
        routes.clone().call(request).await
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(HEAD_LIMIT);
    if let Err(error) = http.serve_connection(TokioIo::new(socket), service).await {
        tracing::debug!(%error, "a REST connection ended");
    }
}
