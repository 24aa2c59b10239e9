//! Following a group: the roots that are valid, and this node's place in the tree.

use std::{sync::Arc, time::Duration};

use hushcast_rln::{Field, Identity, Path, Prover};
use tokio::{
    sync::{Notify, watch},
    task::spawn_blocking,
    time::{Instant, sleep_until, timeout},
};

use super::{chain::Chain, list::List};
use crate::{Credential, ProofFault, RlnError, RlnGroup, RlnStatus};

/// How many roots are valid at once.
pub(super) const WINDOW: usize = 50;
/// An unknown root has the group read again, but not sooner than this after the last time.
const LEAST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(3);
/// nwaku looks for a new root every 5 s and refuses it until then, so the one before is used this long.
const SPREADING: Duration = Duration::from_secs(10);
/// For this long, a peer that passes on a root that has ended may simply not have heard.
const GRACE: Duration = Duration::from_secs(60);

/// One state of a group.
pub(super) struct Reading {
    /// The valid roots, oldest first.
    pub(super) roots: Vec<Field>,
    pub(super) members: Option<usize>,
    pub(super) chain_id: Option<u64>,
    /// The credential's limit and path, if it is a member.
    pub(super) place: Option<(u16, Path)>,
}

pub(super) trait Source: Send {
    fn interval(&self) -> Duration;
    /// `None` if nothing has changed since the last reading, unless `anew` is set. It blocks.
    fn read(&mut self, credential: Option<&Credential>, anew: bool) -> Result<Option<Reading>, RlnError>;
}

#[derive(Default)]
struct View {
    roots: Vec<Field>,
    ended: Vec<(Field, Instant)>,
    /// For each recent state of the group, and when it was first seen; oldest first.
    provers: Vec<(Arc<Prover>, Instant)>,
    /// When the latest reading began.
    read_at: Option<Instant>,
}

struct State {
    view: watch::Sender<View>,
    status: watch::Sender<RlnStatus>,
    wanted: Notify,
}

pub(super) struct Group {
    state: Arc<State>,
    /// Dropping it ends the reading.
    credential: watch::Sender<Option<Credential>>,
}

impl Group {
    pub(super) fn follow(group: RlnGroup, credential: Option<Credential>) -> Self {
        let source: Box<dyn Source> = match group {
            RlnGroup::File(path) => Box::new(List::new(path)),
            RlnGroup::Chain { rpc, contract, chain_id } => Box::new(Chain::new(rpc, contract, chain_id)),
        };
        let state = Arc::new(State { view: Default::default(), status: Default::default(), wanted: Notify::new() });
        let (credential, changes) = watch::channel(credential);
        tokio::spawn(state.clone().run(source, changes));
        Self { state, credential }
    }

    pub(super) fn status(&self) -> watch::Receiver<RlnStatus> {
        self.state.status.subscribe()
    }

    pub(super) fn set_credential(&self, credential: Credential) {
        self.state.view.send_modify(|view| {
            self.credential.send_replace(Some(credential));
            view.provers.clear();
            self.state.status.send_modify(|status| (status.settled, status.limit) = (false, None));
        });
    }

    pub(super) async fn prover(&self) -> Result<Arc<Prover>, RlnError> {
        let unreadable =
            self.status().wait_for(|status| status.settled).await.ok().and_then(|it| it.unreadable.clone());
        let view = self.state.view.borrow();
        let spread = view.provers.iter().rfind(|(_, since)| since.elapsed() >= SPREADING);
        let chosen = spread.or(view.provers.first()).map(|(prover, _)| prover.clone());
        chosen.ok_or(unreadable.unwrap_or(RlnError::NotMember))
    }

    /// The sender may have seen a change first, so the group is read again before a root is refused.
    pub(super) async fn check_root(&self, root: Field) -> Result<(), ProofFault> {
        let (asked, mut views) = (Instant::now(), self.state.view.subscribe());
        if views.borrow().roots.contains(&root) {
            return Ok(());
        }
        self.state.wanted.notify_one();
        let decided = views.wait_for(|view| view.roots.contains(&root) || view.read_at >= Some(asked));
        let Ok(Ok(view)) = timeout(LONGEST_WAIT, decided).await else { return Err(ProofFault::DoubtfulRoot) };
        let just_ended = view.ended.iter().any(|(ended, when)| *ended == root && when.elapsed() < GRACE);
        match view.roots.contains(&root) {
            true => Ok(()),
            false if just_ended || self.state.status.borrow().unreadable.is_some() => Err(ProofFault::DoubtfulRoot),
            false => Err(ProofFault::UnknownRoot),
        }
    }
}

impl State {
    async fn run(self: Arc<Self>, mut source: Box<dyn Source>, mut changes: watch::Receiver<Option<Credential>>) {
        let mut anew = true;
        loop {
            anew |= changes.has_changed().unwrap_or(false);
            let (began, credential) = (Instant::now(), changes.borrow_and_update().clone());
            let read = spawn_blocking(move || {
                let outcome = source.read(credential.as_ref(), anew);
                (source, outcome.map(|reading| reading.map(|reading| with_prover(reading, credential))))
            });
            let Ok((returned, outcome)) = read.await else { return };
            (source, anew) = (returned, outcome.is_err());
            self.view.send_modify(|view| {
                // What was read for a credential that has been replaced is read again at once.
                if !changes.has_changed().unwrap_or(true) {
                    view.read_at = Some(began);
                    self.take_in(view, outcome);
                }
            });
            let wanted = async {
                self.wanted.notified().await;
                sleep_until(began + LEAST_PAUSE).await;
            };
            tokio::select! {
                changed = changes.changed() => match changed {
                    Ok(()) => anew = true,
                    Err(_) => return,
                },
                _ = timeout(source.interval(), wanted) => {}
            }
        }
    }

    fn take_in(&self, view: &mut View, outcome: Result<Option<(Reading, Option<Prover>)>, RlnError>) {
        let before = self.status.borrow().clone();
        let mut status = RlnStatus { settled: true, unreadable: outcome.as_ref().err().cloned(), ..before.clone() };
        if let Ok(Some((reading, prover))) = outcome {
            status.root = reading.roots.last().map(|root| root.to_be());
            (status.members, status.chain_id) = (reading.members, reading.chain_id);
            status.limit = prover.as_ref().map(Prover::limit);
            view.advance(reading.roots, prover);
        }
        if status != before {
            self.status.send_replace(status);
        }
    }
}

fn with_prover(mut reading: Reading, credential: Option<Credential>) -> (Reading, Option<Prover>) {
    let identity = credential.and_then(|credential| Identity::from_le(&credential.secret));
    let prover = identity.zip(reading.place.take()).map(|(identity, (limit, path))| Prover::new(identity, limit, path));
    (reading, prover)
}

impl View {
    fn advance(&mut self, roots: Vec<Field>, prover: Option<Prover>) {
        let now = Instant::now();
        self.ended.retain(|(_, when)| when.elapsed() < GRACE);
        self.ended.extend(self.roots.iter().filter(|root| !roots.contains(root)).map(|&root| (root, now)));
        self.roots = roots;

        let limit = prover.as_ref().map(Prover::limit);
        self.provers.retain(|(earlier, _)| Some(earlier.limit()) == limit && self.roots.contains(&earlier.root()));
        let spread = self.provers.iter().rposition(|(_, since)| since.elapsed() >= SPREADING);
        self.provers.drain(..spread.unwrap_or(0));
        let is_new = |prover: &Prover| self.provers.last().is_none_or(|(last, _)| last.root() != prover.root());
        if let Some(prover) = prover.filter(is_new) {
            self.provers.push((Arc::new(prover), now));
        }
    }
}
