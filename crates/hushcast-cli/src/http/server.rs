//! Connections: how many, for how long, and what every request and response goes through.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderValue, Request, header};
use axum::response::{IntoResponse, Response};
use futures::FutureExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tower_service::Service;

use super::{Api, access};

const MOST_CONNECTIONS: usize = 8192;
/// Of connections that have shown no token. One more closes the oldest, so that they cannot keep others out.
const MOST_STRANGERS: usize = 512;
/// For a request's head, and between two requests. Longer than Go's clients keep an idle connection.
const IDLE: Duration = Duration::from_secs(120);
const LONGEST_HEAD: usize = 64 << 10;
/// After a failure to accept, as for want of file descriptors.
const PAUSE: Duration = Duration::from_millis(100);

pub(super) async fn serve(listener: TcpListener, api: Arc<Api>, routes: Router) {
    let mut connections = JoinSet::new();
    let mut strangers: VecDeque<(AbortHandle, Arc<AtomicBool>)> = VecDeque::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept(), if connections.len() < MOST_CONNECTIONS => accepted,
            Some(_) = connections.join_next() => continue,
        };
        let Ok((socket, _)) = accepted.inspect_err(|error| tracing::debug!(%error, "cannot accept")) else {
            tokio::time::sleep(PAUSE).await;
            continue;
        };
        if strangers.len() == MOST_STRANGERS {
            strangers.retain(|(task, known)| !task.is_finished() && !known.load(Ordering::Relaxed));
        }
        if strangers.len() == MOST_STRANGERS
            && let Some((oldest, _)) = strangers.pop_front()
        {
            oldest.abort();
        }
        let known = Arc::new(AtomicBool::new(false));
        strangers.push_back((connections.spawn(converse(socket, api.clone(), routes.clone(), known.clone())), known));
    }
}

async fn converse(socket: TcpStream, api: Arc<Api>, routes: Router, known: Arc<AtomicBool>) {
    let _slower = socket.set_nodelay(true);
    let service = service_fn(move |request: Request<Incoming>| {
        let mut request = request.map(Body::new);
        let response = match access::admit(&api, &mut request) {
            Ok(has_token) => {
                known.fetch_or(has_token, Ordering::Relaxed);
                routes.clone().call(request).left_future()
            }
            Err(problem) => std::future::ready(Ok::<_, Infallible>(problem.into_response())).right_future(),
        };
        response.map(|response| response.map(guarded))
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(LONGEST_HEAD);
    if let Err(error) = http.serve_connection(TokioIo::new(socket), service).with_upgrades().await {
        tracing::debug!(%error, "an HTTP connection ended");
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
