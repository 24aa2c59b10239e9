//! The process that holds a home: one thread with the engine and the database, a node, and the socket.

mod doze;
mod requests;
mod room;
mod waiting;
mod worker;

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use hushcast_waku::Node;
use tokio::runtime::{Builder, Handle};
use tokio::sync::{mpsc, oneshot, watch};

use self::worker::Worker;
use crate::directory::{Directory, Lock, explain};
use crate::request::{Answer, Request, RequestId};
use crate::socket::Server;
use crate::{Error, Grants, Options};

/// Callers wait once this many requests are ahead of them.
const QUEUED_CALLS: usize = 1024;

struct Call {
    id: Option<RequestId>,
    request: Arc<Request>,
    answer: oneshot::Sender<Answer>,
}

/// The way in to a host's thread.
#[derive(Clone)]
pub(crate) struct Calls {
    queue: mpsc::Sender<Call>,
    node: watch::Receiver<Node>,
    pub(crate) grants: Grants,
}

impl Calls {
    /// `None` if the host stopped without doing it, or while it waited for something.
    pub(crate) async fn call(&self, id: Option<RequestId>, request: Arc<Request>) -> Option<Answer> {
        let (answer, answered) = oneshot::channel();
        self.queue.send(Call { id, request, answer }).await.ok()?;
        answered.await.ok()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.queue.is_closed()
    }

    pub(crate) async fn closed(&self) {
        self.queue.closed().await;
    }

    pub(crate) fn node(&self) -> Node {
        self.node.borrow().clone()
    }
}

pub(crate) struct Host {
    pub(crate) calls: Calls,
    /// Dropping it is the signal to stop.
    keep_running: oneshot::Sender<()>,
    ended: Shared<BoxFuture<'static, Result<(), Error>>>,
}

impl Host {
    /// `locks` are held until the database and the socket are closed.
    pub(crate) async fn start(
        directory: Option<Directory>,
        locks: Vec<Lock>,
        options: &Options,
    ) -> Result<Self, Error> {
        let bind =
            |directory: &Directory| Server::bind(&directory.path).map_err(|error| explain(&directory.path, error));
        let (queue, calls) = mpsc::channel(QUEUED_CALLS);
        let (keep_running, stop) = oneshot::channel();
        let (started, has_started) = oneshot::channel();
        let (finished, has_finished) = oneshot::channel();

        let (runtime, options, home) = (Handle::current(), options.clone(), directory.clone());
        let work = async move || match Worker::start(home, options, runtime).await {
            Ok(worker) => {
                let _ = started.send(Ok((worker.carrier.nodes(), Grants(worker.grants.subscribe()))));
                worker.run(calls, stop).await
            }
            Err(error) => {
                let _ = started.send(Err(error));
                Ok(())
            }
        };
        let locks = Arc::new(locks);
        let held = locks.clone();
        let thread = std::thread::Builder::new().name("hushcast-home".into()).spawn(move || {
            // The thread blocks on the disk, so its timers cannot be the caller's.
            let result = Builder::new_current_thread()
                .enable_time()
                .build()
                .map_err(Error::node)
                .and_then(|own| own.block_on(work()));
            drop(held);
            let _ = finished.send(result);
        });
        thread.map_err(Error::node)?;

        let ended =
            has_finished.map(|result| result.unwrap_or_else(|_| Err(Error::node("the home's thread panicked"))));
        let (node, grants) = match has_started.await {
            Ok(Ok(started)) => started,
            Ok(Err(error)) => return Err(ended.await.err().unwrap_or(error)),
            Err(_) => return Err(ended.await.err().unwrap_or(Error::Closed)),
        };
        let calls = Calls { queue, node, grants };
        let serving = directory.as_ref().map(bind).transpose()?.map(|server| server.run(calls.clone()));
        let served = tokio::spawn(async move {
            futures::future::OptionFuture::from(serving).await;
            drop(locks);
        });
        let ended = async move { tokio::join!(ended, served).0 };
        Ok(Self { calls, keep_running, ended: ended.boxed().shared() })
    }

    /// Waits for a host that has stopped taking calls to let go of the home.
    pub(crate) async fn stopped(&mut self) -> Result<(), Error> {
        self.ended.clone().await
    }

    pub(crate) async fn close(self) -> Result<(), Error> {
        drop(self.keep_running);
        self.ended.await
    }
}
