//! Getting a request to whoever holds the home: this process, another one, or after that one exits,
//! this one after all.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::db::Db;
use crate::directory::{Directory, Lock};
use crate::host::{Calls, Host};
use crate::request::{Answer, Request, RequestId};
use crate::socket::Connection;
use crate::{Error, Options, lock};

const RETRY: Duration = Duration::from_millis(2);
/// A holder that neither serves the socket nor lets go for this long is stuck.
const PATIENCE: Duration = Duration::from_secs(60);
/// Others look at the claim for an instant; a serving node keeps it.
const CLAIM_TRIES: u32 = 100;

enum Holder {
    Unknown,
    Us(Host),
    Closed,
}

enum Route {
    Here(Calls),
    There(Connection),
}

pub(crate) struct Attachment {
    pub(crate) directory: Option<Directory>,
    options: Options,
    holder: tokio::sync::Mutex<Holder>,
    idle: Mutex<Vec<Connection>>,
    client: [u8; 16],
    /// The last number given to a request, and the numbers of those still open.
    numbers: Mutex<(u64, BTreeSet<u64>)>,
}

/// Keeps a request's number open, so that hosts keep its answer.
struct Numbered<'a>(&'a Attachment, RequestId);

impl Drop for Numbered<'_> {
    fn drop(&mut self) {
        lock(&self.0.numbers).1.remove(&self.1.number);
    }
}

impl Attachment {
    pub(crate) async fn open(directory: Option<Directory>, options: Options) -> Result<Arc<Self>, Error> {
        let attachment = Self {
            directory,
            options,
            holder: Holder::Unknown.into(),
            idle: Mutex::default(),
            client: rand::random(),
            numbers: Mutex::default(),
        };
        let host = match &attachment.directory {
            None => Some(Host::start(None, Vec::new(), &attachment.options).await?),
            Some(directory) if attachment.options.serve.is_some() => Some(attachment.claim(directory).await?),
            Some(_) => None,
        };
        if let Some(host) = host {
            *attachment.holder.lock().await = Holder::Us(host);
        } else if let Route::There(connection) = attachment.find_route().await? {
            lock(&attachment.idle).push(connection);
        }
        Ok(Arc::new(attachment))
    }

    /// Takes the home for a serving node, from whichever passing command holds it.
    async fn claim(&self, directory: &Directory) -> Result<Host, Error> {
        let mut tries = 0;
        let claim = loop {
            match directory.try_claim()? {
                Some(claim) => break claim,
                None if tries == CLAIM_TRIES => return Err(Error::AlreadyUp(directory.path.clone())),
                None => tries += 1,
            }
            sleep(RETRY).await;
        };
        let started = Instant::now();
        loop {
            if let Some(held) = directory.try_hold()? {
                return self.host(directory, vec![held, claim]).await;
            }
            if let Some(mut connection) = Connection::open(&directory.path).await? {
                connection.call(self.number().1, &Request::StepAside).await;
            }
            wait(directory, started).await?;
        }
    }

    async fn host(&self, directory: &Directory, locks: Vec<Lock>) -> Result<Host, Error> {
        let database = directory.database();
        if !database.exists() {
            if self.options.must_exist {
                return Err(Error::NoHome(directory.path.clone()));
            }
            Db::create(&database)?;
        }
        Host::start(Some(directory.clone()), locks, &self.options).await
    }

    async fn route(self: &Arc<Self>) -> Result<Route, Error> {
        if let Ok(Holder::Us(host)) = self.holder.try_lock().as_deref()
            && !host.calls.is_closed()
        {
            return Ok(Route::Here(host.calls.clone()));
        }
        // A caller may leave its future unpolled, as a listener's is between two events. If that future
        // held the lock, or its turn for it, every other call would wait for good.
        let attachment = self.clone();
        tokio::spawn(async move { attachment.find_route().await }).await.map_err(|_| Error::Closed)?
    }

    async fn find_route(&self) -> Result<Route, Error> {
        let mut holder = self.holder.lock().await;
        match &*holder {
            Holder::Us(host) if !host.calls.is_closed() => return Ok(Route::Here(host.calls.clone())),
            Holder::Closed => return Err(Error::Closed),
            Holder::Us(_) | Holder::Unknown => {}
        }
        // A serving node stops only when it cannot go on, and that is for its owner to know.
        let directory = self.directory.as_ref().filter(|_| self.options.serve.is_none());
        if let Holder::Us(host) = &mut *holder {
            host.stopped().await?;
        }
        let directory = directory.ok_or(Error::Closed)?;
        *holder = Holder::Unknown;
        if let Some(connection) = lock(&self.idle).pop() {
            return Ok(Route::There(connection));
        }
        let started = Instant::now();
        loop {
            if !directory.is_claimed()?
                && let Some(held) = directory.try_hold()?
            {
                let host = self.host(directory, vec![held]).await?;
                let calls = host.calls.clone();
                *holder = Holder::Us(host);
                return Ok(Route::Here(calls));
            }
            if let Some(connection) = Connection::open(&directory.path).await? {
                return Ok(Route::There(connection));
            }
            wait(directory, started).await?;
        }
    }

    fn number(&self) -> Numbered<'_> {
        let (last, open) = &mut *lock(&self.numbers);
        *last += 1;
        open.insert(*last);
        Numbered(
            self,
            RequestId { client: self.client, number: *last, oldest_open: open.first().copied().unwrap_or(*last) },
        )
    }

    pub(crate) async fn call(self: &Arc<Self>, request: Request) -> Answer {
        let request = Arc::new(request);
        // A host in this process answers all that it commits, so only the socket needs numbers.
        let mut numbered: Option<Numbered> = None;
        loop {
            let answer = match self.route().await? {
                Route::Here(calls) => calls.call(numbered.as_ref().map(|numbered| numbered.1), request.clone()).await,
                Route::There(mut connection) => {
                    let answer = connection.call(numbered.get_or_insert_with(|| self.number()).1, &request).await;
                    lock(&self.idle).extend(answer.is_some().then_some(connection));
                    answer
                }
            };
            if let Some(answer) = answer {
                return answer;
            }
        }
    }

    pub(crate) fn is_serving(&self) -> Result<bool, Error> {
        Ok(self.options.serve.is_some() || self.directory.as_ref().map_or(Ok(false), Directory::is_claimed)?)
    }

    /// The host, if it is in this process.
    pub(crate) async fn local(&self) -> Option<Calls> {
        match &*self.holder.lock().await {
            Holder::Us(host) => Some(host.calls.clone()),
            Holder::Unknown | Holder::Closed => None,
        }
    }

    pub(crate) async fn close(&self) -> Result<(), Error> {
        let holder = std::mem::replace(&mut *self.holder.lock().await, Holder::Closed);
        lock(&self.idle).clear();
        match holder {
            Holder::Us(host) => host.close().await,
            Holder::Unknown | Holder::Closed => Ok(()),
        }
    }
}

async fn wait(directory: &Directory, started: Instant) -> Result<(), Error> {
    if started.elapsed() > PATIENCE {
        return Err(Error::file(&directory.path, "another process holds this home and does not answer; stop it"));
    }
    sleep(RETRY).await;
    Ok(())
}
