//! Connections: how many, for how long, and what every request and response goes through.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderValue, Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hushcast_net::{FileShare, Lobby, Seat};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tower_service::Service;

use super::problem::Problem;
use super::{Api, access};

/// Connections that have shown a token. Further ones are served too, but stay among the strangers.
const MOST_CLIENTS: usize = 8192;
const MOST_STRANGERS: usize = 512;
/// For a request's head, and between two requests. Longer than Go's clients keep an idle connection.
const IDLE: Duration = Duration::from_secs(120);
const LONGEST_HEAD: usize = 64 << 10;

/// A connection's place among the clients. A WebSocket outlives its request, and has to take this along.
#[derive(Clone, Default)]
pub(super) struct Place(Arc<OnceLock<OwnedSemaphorePermit>>);

struct Server {
    api: Arc<Api>,
    routes: Router,
    places: Arc<Semaphore>,
}

pub(super) async fn serve(listener: TcpListener, api: Arc<Api>, routes: Router) -> Infallible {
    let places = Arc::new(Semaphore::new(FileShare::Clients.at_most(MOST_CLIENTS)));
    let server = Arc::new(Server { api, routes, places });
    let lobby = Lobby::new(FileShare::Lobby.at_most(MOST_STRANGERS));
    lobby.serve(listener, |socket, seat| server.clone().converse(socket, seat)).await
}

impl Server {
    async fn converse(self: Arc<Self>, socket: TcpStream, seat: Seat) {
        let (server, seat, place) = (&self, &seat, &Place::default());
        let service = service_fn(|request: Request<Incoming>| async move {
            server.answer(request.map(Body::new), seat, place).await.map(guarded)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(LONGEST_HEAD);
        if let Err(error) = http.serve_connection(TokioIo::new(socket), service).with_upgrades().await {
            tracing::debug!(%error, "an HTTP connection ended");
        }
    }

    async fn answer(&self, mut request: Request<Body>, seat: &Seat, place: &Place) -> Result<Response, Infallible> {
        let admitted = access::admit(&self.api, &mut request);
        let has_token = matches!(admitted, Ok(true));
        if has_token
            && place.0.get().is_none()
            && let Ok(permit) = self.places.clone().try_acquire_owned()
        {
            place.0.get_or_init(|| permit);
            seat.leave();
        }
        if has_token && place.0.get().is_some() {
            request.extensions_mut().insert(place.clone());
        } else {
            seat.take_turn().await;
        }
        match admitted {
            Ok(_) => self.routes.clone().call(request).await,
            Err(problem) => Ok(problem.into_response()),
        }
    }
}

impl Place {
    pub(super) fn none_left() -> Problem {
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, "too many clients are connected; close some, and try again")
    }
}

/// No browser is to cache a response, guess that it is a page, or lend it to another site.
fn guarded(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert("cross-origin-resource-policy", HeaderValue::from_static("same-origin"));
    response
}
