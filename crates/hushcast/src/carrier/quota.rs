//! RLN between the engine, which hands out message ids, and the node, which proves with them.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use hushcast_proto::{Engine, Quota, RlnTerms, Timestamp};
use hushcast_waku::{Credential, MessageIds, Node, Preset, RlnConfig, RlnError, RlnStatus, Spender};
use tokio::sync::{mpsc, oneshot, watch};

use super::{Carrier, NANOS, News};
use crate::db::{Db, Remembered};
use crate::rln::{Change, Settings, Source, group_words, how_to_join, terms_of};
use crate::{ChannelError, Error, Options, RlnReport};

/// How long a passing command waits to know the group before it goes on without.
const FIRST_READING: Duration = Duration::from_secs(3);

/// The node wants a message id for something that comes from no outbox.
pub(crate) struct Loan {
    timestamp: Timestamp,
    spender: Spender,
    answer: oneshot::Sender<u16>,
}

#[derive(Debug)]
struct Lender(mpsc::Sender<Loan>);

impl MessageIds for Lender {
    fn take(&self, timestamp: i64, spender: Spender) -> BoxFuture<'_, Option<u16>> {
        let (answer, answered) = oneshot::channel();
        let loan = Loan { timestamp: timestamp.div_euclid(NANOS), spender, answer };
        async { self.0.send(loan).await.ok().and(answered.await.ok()) }.boxed()
    }
}

pub(super) struct Proving {
    lender: Arc<Lender>,
    loans: mpsc::Receiver<Loan>,
    /// These two wait for the commit.
    lent: Vec<(oneshot::Sender<u16>, u16)>,
    new_credential: Option<Credential>,
    group: Option<watch::Receiver<RlnStatus>>,
    /// The trouble that was last logged.
    logged: Option<String>,
}

impl Proving {
    pub(super) fn new() -> Self {
        let (lender, loans) = mpsc::channel(1);
        let lender = Arc::new(Lender(lender));
        Self { lender, loans, lent: Vec::new(), new_credential: None, group: None, logged: None }
    }

    pub(super) fn config(&self, remembered: &Remembered, options: &Options) -> Result<Option<RlnConfig>, Error> {
        let Some(settings) = &remembered.rln else { return Ok(None) };
        Ok(Some(RlnConfig {
            credential: remembered.credential.as_ref().map(Credential::from),
            message_ids: Some(self.lender.clone()),
            sponsor: options.rln.sponsor,
            ..RlnConfig::new(settings.group()?, settings.epoch_seconds)
        }))
    }

    /// Drops whatever an uncommitted transaction decided.
    pub(super) fn connect(&mut self, node: &Node) {
        (self.lent, self.new_credential) = (Vec::new(), None);
        self.group = node.rln().map(|rln| rln.status());
        self.group.iter_mut().for_each(watch::Receiver::mark_changed);
    }

    pub(super) async fn news(&mut self) -> Option<News> {
        let group = self.group.as_mut()?;
        tokio::select! {
            Some(loan) = self.loans.recv() => Some(News::Loan(loan)),
            changed = group.changed() => changed.ok().map(|()| News::Group),
        }
    }

    pub(super) fn release(&mut self, node: &Node) {
        if let Some((rln, credential)) = node.rln().zip(self.new_credential.take()) {
            rln.set_credential(credential);
        }
        self.lent.drain(..).for_each(|(answer, id)| _ = answer.send(id));
    }
}

/// Brings the home's RLN up to date with `options`, once its network is known.
pub(super) fn recall(remembered: &mut Remembered, options: &Options) -> Result<(), Error> {
    let given = options.discovery.as_ref().and_then(|discovery| discovery.preset?.rln);
    remembered.rln = options.rln.over(remembered.rln.take(), given.map(terms_of))?;
    let public = remembered.search.as_ref().is_some_and(|search| search.is_public());
    let preset = Preset::of(remembered.cluster, remembered.shard_count).filter(|_| public);
    let on_chain = matches!(remembered.rln, Some(Settings { source: Source::Chain { .. }, .. }));
    match preset.and_then(|preset| Some((preset.name, preset.rln?.chain_id))).filter(|_| !on_chain) {
        None => Ok(()),
        Some((name, chain_id)) => Err(ChannelError::Setting(format!(
            "the network {name} rejects every message without an RLN proof; give --rln-rpc the URL of a node of \
             chain {chain_id}, where its members are registered"
        ))
        .into()),
    }
}

/// Waits for the group to be read. A node does not begin to serve on a group that it cannot read, unless
/// that is a chain which has answered under these very settings, and so is only away.
pub(super) async fn await_group(node: &Node, remembered: &mut Remembered, db: &Db, serving: bool) -> Result<(), Error> {
    let Some(mut group) = node.rln().map(|rln| rln.status()) else { return Ok(()) };
    let patience = if serving { Duration::MAX } else { FIRST_READING };
    let _in_time = tokio::time::timeout(patience, group.wait_for(|status| status.settled)).await.is_ok();
    let RlnStatus { chain_id: found, unreadable, .. } = group.borrow().clone();
    let unchanged = db.remembered()?.is_some_and(|earlier| earlier.rln == remembered.rln);
    if let Some(Settings { source: Source::Chain { chain_id, .. }, .. }) = &mut remembered.rln {
        *chain_id = chain_id.or(found);
        if unchanged && chain_id.is_some() && matches!(unreadable, Some(RlnError::Unreachable { .. })) {
            return Ok(());
        }
    }
    unreadable.filter(|_| serving).map_or(Ok(()), |error| Err(Error::Node(with_advice(&error))))
}

fn with_advice(error: &RlnError) -> String {
    let advice = match error {
        RlnError::List { .. } => "mend it, or name another with --rln-members",
        RlnError::Unreachable { .. } => "check that node, or name another with --rln-rpc",
        RlnError::WrongChain { .. } => "give --rln-rpc a node of that chain, or move to this one with --rln-chain-id",
        _ => "check --rln-rpc and --rln-contract",
    };
    format!("{error}; {advice}")
}

impl Carrier {
    fn group(&self) -> Option<(&Settings, RlnStatus)> {
        self.remembered.rln.as_ref().zip(self.proving.group.as_ref().map(|group| group.borrow().clone()))
    }

    pub(super) fn quota(&self) -> Option<Quota> {
        let limit = self.group().and_then(|(_, status)| status.limit).filter(|_| !self.moving).unwrap_or(0);
        self.remembered.rln.as_ref().map(|settings| Quota { epoch_seconds: settings.epoch_seconds, limit })
    }

    pub(super) fn lend(&mut self, Loan { timestamp, spender, answer }: Loan, engine: &mut Engine) {
        let id = engine.lend_message_id(self.clock.now().wall, timestamp, spender == Spender::Client);
        self.proving.lent.extend(id.map(|id| (answer, id)));
    }

    /// Passing commands say it in their errors.
    pub(super) fn log_group(&mut self) {
        let Some((_, status)) = self.group().filter(|(_, status)| status.settled && self.is_serving()) else { return };
        let barred = self.barred().filter(|_| self.remembered.credential.is_some());
        let trouble = status.unreadable.as_ref().map(with_advice).or(barred);
        if trouble != self.proving.logged {
            match &trouble {
                Some(trouble) => tracing::warn!("{trouble}"),
                None => tracing::info!("RLN is in order again"),
            }
            self.proving.logged = trouble;
        }
    }

    /// Why this home can make no proof.
    fn barred(&self) -> Option<String> {
        let (settings, status) = self.group().filter(|(_, status)| status.limit.is_none())?;
        let group = settings.group_words();
        let Some(credential) = self.remembered.credential.as_ref().map(Credential::from) else {
            return Some("this home has no RLN credential; make one with `hushcast rln new`, or `rln import`".into());
        };
        let step = match (&status.unreadable, &settings.source) {
            (Some(error), _) => return Some(with_advice(error)),
            _ if !status.settled => return Some(format!("the RLN group, {group}, has not answered yet")),
            (None, Source::File(_)) => format!("have this line added to every copy of it: {}", credential.line()),
            (None, Source::Chain { .. }) => {
                let place = |place: hushcast_waku::Registration| Some((place.chain_id, place.contract.0));
                let registry =
                    credential.registration.and_then(place).filter(|&it| Some(it) != settings.terms().registry);
                match registry {
                    Some(_) => format!("its keystore names {}", group_words(RlnTerms { registry, ..settings.terms() })),
                    None => format!("register the commitment {} there", credential.commitment_hex()),
                }
            }
        };
        Some(format!("this home's RLN credential is not in the group, {group}; {step}"))
    }

    /// The same, if waiting is unlikely to help. A running node outlasts a chain that is away.
    pub(crate) fn barred_for_now(&self) -> Option<String> {
        let (_, status) = self.group().filter(|(_, status)| status.settled)?;
        self.barred().filter(|_| !(self.is_serving() && status.unreadable.is_some()))
    }

    pub(crate) fn change_rln(&mut self, change: &Change, engine: &mut Engine, db: &Db) -> Result<(), Error> {
        match change {
            Change::Credential { credential, replace } => {
                let other = self.remembered.credential.as_ref().filter(|kept| kept.commitment != credential.commitment);
                if other.is_some() && !replace {
                    return Err(Error::node(
                        "this home has an RLN credential, which `hushcast rln show` prints; pass --force to discard it",
                    ));
                }
                let new = self.proving.new_credential.insert(credential.into());
                if new.registration.is_some() {
                    engine.skip_epoch();
                }
                self.remembered.credential = Some(credential.clone());
            }
            Change::Enter { settings, .. } if self.remembered.rln.as_ref() == Some(settings) => {}
            Change::Enter { network, settings } => {
                self.check_network(*network, engine.is_empty())?;
                if self.is_serving() || !engine.is_empty() {
                    self.check_terms(Some(settings.terms()), false)?;
                }
                // A serving node already reads this group, in its own way.
                if !self.is_serving() {
                    (self.remembered.rln, self.moving) = (Some(settings.clone()), true);
                }
            }
        }
        Ok(db.remember(&self.remembered)?)
    }

    /// Only an `empty` home that is not serving can change its terms by joining.
    fn check_terms(&self, theirs: Option<RlnTerms>, empty: bool) -> Result<(), Error> {
        let agree = |ours: RlnTerms, theirs: RlnTerms| {
            let same_registry = match (ours.registry, theirs.registry) {
                (Some(ours), Some(theirs)) => ours.1 == theirs.1 && (ours.0 == theirs.0 || ours.0.min(theirs.0) == 0),
                (ours, theirs) => ours == theirs,
            };
            same_registry && ours.epoch_seconds == theirs.epoch_seconds
        };
        let words = match (self.remembered.rln.as_ref().map(Settings::terms), theirs) {
            (None, None) => return Ok(()),
            (Some(ours), Some(theirs)) if agree(ours, theirs) => return Ok(()),
            (Some(_), None) => "this home enforces RLN, and the invite's network does not; use another home, or turn \
                                it off with `hushcast up --no-rln`"
                .into(),
            (_, Some(theirs)) => {
                let only_up_can = self.is_serving() || !empty;
                how_to_join(theirs, self.remembered.credential.is_some(), only_up_can)
            }
        };
        Err(Error::Node(words))
    }

    /// Whether this home could send a request to join on a network with these terms.
    pub(crate) fn check_may_join(&self, terms: Option<RlnTerms>, empty: bool) -> Result<(), Error> {
        self.check_terms(terms, empty)?;
        self.barred_for_now().map_or(Ok(()), |words| Err(Error::Node(words)))
    }

    pub(crate) fn has_credential(&self) -> bool {
        self.remembered.credential.is_some()
    }

    pub(crate) fn credential_line(&self) -> Option<String> {
        self.remembered.credential.as_ref().map(|kept| Credential::from(kept).line())
    }

    pub(crate) fn rln_report(&self, engine: &Engine) -> Option<RlnReport> {
        let (settings, status) = self.group()?;
        Some(RlnReport {
            epoch_seconds: settings.epoch_seconds.get(),
            group: settings.group_words(),
            members: status.members,
            root: status.root,
            quota: engine.quota(self.clock.now().wall).filter(|quota| quota.limit > 0),
            unreadable: status.unreadable.as_ref().map(with_advice),
            barred: self.barred(),
        })
    }
}

impl RlnReport {
    /// What keeps messages in the outbox.
    pub(crate) fn obstacle(&self, now: Timestamp) -> Option<String> {
        let waiting = self.quota.filter(|quota| quota.holding_back).map(|quota| {
            let seconds = quota.renews.saturating_sub(now) / 1000 + 1;
            let why = match (quota.skipping, quota.left) {
                (true, _) if seconds > 2 * i64::from(self.epoch_seconds) + 60 => {
                    "this epoch is skipped, since the clock has gone back (if it is right now, back this home up and \
                     restore it)"
                }
                (true, _) => {
                    "this epoch is skipped, since its ids may have been used before a restore, a copy or an import"
                }
                (false, 0) => "it is spent",
                (false, _) => "the rest is spread over the epoch",
            };
            format!("messages are waiting for the RLN quota: {why}, and it is renewed in {seconds} s")
        });
        self.barred.clone().or(waiting)
    }
}
