//! The loop of the thread that owns the engine and the database: take in a batch, commit once, and
//! only then let envelopes and answers out.

use std::path::PathBuf;
use std::time::Duration;

use hushcast_proto::{Context, Engine, StorageError};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};

use super::Call;
use super::doze::Doze;
use super::waiting::Waiter;
use crate::access::GrantTable;
use crate::carrier::{Carrier, News};
use crate::db::{Db, Stored};
use crate::directory::Directory;
use crate::request::{Answer, Reply, Request};
use crate::{Error, Options};

/// One batch takes no more calls once it holds this many, or this many bytes of messages.
const BATCH_CALLS: usize = 4096;
const BATCH_BYTES: usize = 8 << 20;
/// How long an exiting process goes on sending what is due.
const PARTING: Duration = Duration::from_millis(1500);
/// And how much longer, where each envelope needs a proof.
const PROVING: Duration = Duration::from_secs(3);
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
/// That interval stands still while the machine sleeps. By this time, peers have put a wrong clock right.
const PRUNE_AFTER_SLEEP: Duration = Duration::from_secs(5);
/// After a failed transaction, as on a full disk.
const RETRY: Duration = Duration::from_millis(500);

pub(super) struct Worker {
    pub(super) db: Db,
    pub(super) engine: Engine,
    pub(super) carrier: Carrier,
    pub(super) waiters: Vec<Waiter>,
    /// Held back until the transaction has committed.
    pub(super) answers: Vec<(oneshot::Sender<Answer>, Answer)>,
    /// They cannot run inside a transaction.
    pub(super) backups: Vec<(oneshot::Sender<Answer>, PathBuf)>,
    /// What servers check tokens against. It follows the commit, and comes before the answers.
    pub(super) grants: watch::Sender<GrantTable>,
    pub(super) grants_changed: bool,
    pub(super) stepping_aside: bool,
    /// It may lack its own latest changes to a roster, so it makes no new ones.
    pub(super) restored: bool,
    /// The folder, until this process has renewed its stamp.
    unstamped: Option<Directory>,
    wake: Option<Instant>,
    prune_at: Instant,
    /// Why the last transaction failed, until one that writes succeeds.
    pub(super) failure: Option<(StorageError, Instant)>,
}

impl Worker {
    pub(super) async fn start(directory: Option<Directory>, options: Options, runtime: Handle) -> Result<Self, Error> {
        let mut db = Db::open(directory.as_ref().map(Directory::database).as_deref())?;
        db.begin(0)?;
        db.check_stamp(directory.as_ref().and_then(Directory::stamp))?;
        let carrier = Carrier::start(&db, directory.clone(), options, runtime).await?;
        let mut engine =
            Engine::open(&mut Context { storage: &mut db, rng: &mut rand::rng(), now: carrier.clock.now() })?;
        let since_pruned = Duration::from_millis(carrier.clock.now().wall.abs_diff(db.pruned_at()?));
        let restored = db.is_restored()?;
        let grants = watch::Sender::new(db.grants()?);
        if restored {
            engine.skip_epoch();
        }
        db.commit()?;
        Ok(Self {
            db,
            engine,
            carrier,
            waiters: Vec::new(),
            answers: Vec::new(),
            backups: Vec::new(),
            grants,
            grants_changed: false,
            stepping_aside: false,
            unstamped: directory,
            wake: Some(Instant::now()),
            prune_at: Instant::now() + PRUNE_INTERVAL.saturating_sub(since_pruned),
            restored,
            failure: None,
        })
    }

    pub(super) async fn run(
        mut self,
        mut queue: mpsc::Receiver<Call>,
        mut stop: oneshot::Receiver<()>,
    ) -> Result<(), Error> {
        let mut parting: Option<Instant> = None;
        let mut doze = Doze::new();
        let result = loop {
            let mut news = Vec::new();
            let mut calls = Vec::new();
            let retry = self.failure.as_ref().map(|(_, at)| *at).filter(|&at| at > Instant::now());
            let due = retry.or(self.wake).into_iter().chain(parting).min().unwrap_or(self.prune_at);
            let (deaf_until, was_parting) = (doze.take(), parting.is_some());
            let wake = deaf_until.map_or(due, |until| until.min(due));
            tokio::select! {
                _ = &mut stop, if parting.is_none() => {
                    let proving = self.engine.quota(0).map_or(Duration::ZERO, |_| PROVING);
                    parting = Some(Instant::now() + PARTING + proving);
                    self.engine.hurry();
                }
                Some(call) = queue.recv(), if parting.is_none() => calls.push(call),
                first = self.carrier.news(), if retry.is_none() && deaf_until.is_none() => news.push(first),
                () = sleep_until(wake) => {}
            }
            if parting.is_none() {
                drain(&mut queue, &mut calls);
            }
            self.carrier.more_news(&mut news);
            // Only up to the first of ours, which may bring the keys to those after it.
            let strangers = news.iter().take_while(|news| self.carrier.turn_away(news, &mut self.engine)).count();
            news.drain(..strangers);
            let now = Instant::now();
            if news.is_empty() && calls.is_empty() && due > now && was_parting == parting.is_some() {
                if strangers > 0 {
                    doze.heard_only_strangers(now);
                }
                continue;
            }
            if let Err(error) = self.turn(calls, news).await {
                break Err(error);
            }
            let parted =
                parting.is_some_and(|end| end <= Instant::now() || !self.carrier.is_open() || self.engine.is_quiet());
            if parted || self.stepping_aside {
                break Ok(());
            }
        };
        // Whoever still waits finds the next host, and asks again.
        drop((queue, self.waiters));
        self.carrier.stop().await;
        result
    }

    /// Fails only if the home cannot even be read again.
    async fn turn(&mut self, calls: Vec<Call>, news: Vec<News>) -> Result<(), Error> {
        let mut calls = calls.into_iter();
        match self.transact(&mut calls, news) {
            Ok(()) => {
                self.renew_stamp();
                self.carrier.release(&self.db).await?;
                self.answer_waiters();
                for (answer, path) in std::mem::take(&mut self.backups) {
                    let _ = answer.send(self.db.back_up(&path).map(|()| Reply::Done));
                }
            }
            Err(error) => {
                self.answers.iter_mut().for_each(|(_, answer)| *answer = Err(error.clone().into()));
                let unanswered = calls.map(|call| call.answer).chain(self.backups.drain(..).map(|(answer, _)| answer));
                self.answers.extend(unanswered.map(|answer| (answer, Err(error.clone().into()))));
                self.recover(error)?;
            }
        }
        for (caller, answer) in self.answers.drain(..) {
            let _gone = caller.send(answer);
        }
        Ok(())
    }

    /// Outdates every copy of a home with an RLN credential, before this process uses a message id.
    /// A full disk is no reason to stop: at worst, the next process skips an epoch.
    fn renew_stamp(&mut self) {
        if let Some(directory) = self.unstamped.take_if(|_| self.carrier.has_credential())
            && let Err(error) = directory.renew_stamp().and_then(|()| Ok(self.db.keep_stamp(directory.stamp())?))
        {
            tracing::warn!("{error}");
        }
    }

    fn transact(&mut self, calls: &mut impl Iterator<Item = Call>, news: Vec<News>) -> Stored<()> {
        if self.carrier.watch_clock() {
            self.prune_at = self.prune_at.min(Instant::now() + PRUNE_AFTER_SLEEP);
        }
        self.db.begin(self.carrier.clock.now().wall)?;
        for news in news {
            self.carrier.handle(news, &mut self.engine, &mut self.db)?;
        }
        for call in calls {
            self.handle(call)?;
        }
        let pruning = self.prune_at <= Instant::now();
        if pruning {
            self.prune_at = Instant::now() + if self.db.prune()? { RETRY } else { PRUNE_INTERVAL };
        }
        let eager = self.waiters.iter().any(Waiter::needs_news);
        let wake = self.carrier.poll(&mut self.engine, &mut self.db, eager)?;
        self.wake = wake
            .into_iter()
            .chain(self.waiters.iter().filter_map(Waiter::wake))
            .min()
            .or(Some(Instant::now() + PRUNE_INTERVAL));
        if self.restored && self.carrier.is_current() {
            self.restored = false;
            self.db.forget_restore()?;
        }
        let grants = std::mem::take(&mut self.grants_changed).then(|| self.db.grants()).transpose()?;
        if self.db.commit()? {
            self.failure = None;
        }
        if let Some(grants) = grants {
            self.grants.send_replace(grants);
        }
        // A failure here costs nothing: the journal is emptied when the home closes.
        let _ = pruning.then(|| self.db.scrub());
        Ok(())
    }

    /// Forgets all that the failed transaction did. Nothing of it has left the process.
    fn recover(&mut self, error: StorageError) -> Result<(), Error> {
        if self.failure.as_ref().is_none_or(|(earlier, _)| *earlier != error) {
            tracing::error!("{error}");
        }
        self.db.roll_back();
        self.engine =
            Engine::open(&mut Context { storage: &mut self.db, rng: &mut rand::rng(), now: self.carrier.clock.now() })?;
        if self.db.is_restored()? {
            self.engine.skip_epoch();
        }
        self.carrier.start_over(&self.db)?;
        for waiter in self.waiters.extract_if(.., |waiter| waiter.needs_writes()) {
            self.answers.push((waiter.answer, Err(error.clone().into())));
        }
        self.wake = Some(Instant::now() + RETRY);
        self.failure = Some((error, Instant::now() + RETRY));
        Ok(())
    }
}

fn drain(queue: &mut mpsc::Receiver<Call>, calls: &mut Vec<Call>) {
    let size = |call: &Call| match &*call.request {
        Request::Send { contents, .. } => contents.iter().map(|content| content.payload.len() + 64).sum(),
        Request::SendOnce { content, .. } => content.payload.len() + 64,
        _ => 0,
    };
    let mut bytes: usize = calls.iter().map(size).sum();
    while calls.len() < BATCH_CALLS
        && bytes < BATCH_BYTES
        && let Ok(call) = queue.try_recv()
    {
        bytes += size(&call);
        calls.push(call);
    }
}
