//! Stopping cleanly on SIGINT and SIGTERM.

use std::io;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

/// A command that is stuck, on a full pipe for instance, is ended after this long. That loses nothing.
const GRACE: Duration = Duration::from_secs(5);

/// Catches the signals from now on, and completes on the first.
pub fn stop_requested() -> io::Result<impl Future<Output = ()> + Unpin> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let (request, requested) = oneshot::channel();
    tokio::spawn(async move {
        let mut next = async || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} };
        next().await;
        let _ = request.send(());
        let _second_or_late = tokio::time::timeout(GRACE, next()).await;
        std::process::exit(1);
    });
    Ok(futures::FutureExt::map(requested, drop))
}
