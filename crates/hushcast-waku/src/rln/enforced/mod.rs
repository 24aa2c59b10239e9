//! Making and checking proofs, on threads that may block.

mod chain;
mod group;
mod keystore;
mod list;
mod rules;

use std::{
    sync::{Arc, Mutex},
    thread::available_parallelism,
};

use futures::{FutureExt, future::BoxFuture};
use hushcast_rln::{Identity, Proof};
use tokio::{
    sync::{Mutex as AsyncMutex, Semaphore, watch},
    task::spawn_blocking,
};
use zeroize::Zeroizing;

use self::{group::Group, rules::Rules};
use super::{Credential, MessageIds, ProofFault, RlnConfig, RlnError, RlnStatus, Spender};
use crate::{WakuMessage, clock::Clock, lock};

/// What may wait for its check. A message counts as at least [`LEAST_COST`], which keeps the wait well
/// below the time for which the router holds it.
const WAITING_BYTES: usize = 32 << 20;
const LEAST_COST: usize = 32 << 10;

/// A node's part in RLN. Clones share it.
#[derive(Clone)]
pub struct Rln(Arc<Shared>);

struct Shared {
    group: Group,
    rules: Mutex<Rules>,
    clock: Clock,
    message_ids: Option<Arc<dyn MessageIds>>,
    sponsor: bool,
    waiting: Arc<Semaphore>,
    cores: Semaphore,
    /// Fair, so that messages get their proofs in the order of the calls.
    proving: AsyncMutex<()>,
}

impl Rln {
    pub(crate) fn start(config: RlnConfig, clock: Clock) -> Result<Self, RlnError> {
        Ok(Self(Arc::new(Shared {
            group: Group::follow(config.group, config.credential),
            rules: Mutex::new(Rules::new(config.epoch_seconds)),
            clock,
            message_ids: config.message_ids,
            sponsor: config.sponsor,
            waiting: Arc::new(Semaphore::new(WAITING_BYTES)),
            cores: Semaphore::new(available_parallelism().map_or(1, usize::from)),
            proving: AsyncMutex::new(()),
        })))
    }

    /// The state of the group, which is read in the background.
    pub fn status(&self) -> watch::Receiver<RlnStatus> {
        self.0.group.status()
    }

    /// Proves with this credential from now on.
    pub fn set_credential(&self, credential: Credential) {
        self.0.group.set_credential(credential);
    }

    /// Gives a message its proof, and a timestamp if it has none. It must be published within 20 s.
    ///
    /// Using one `message_id` for two messages of an epoch gives away the credential's secret.
    pub async fn prove(&self, message: &mut WakuMessage, message_id: u16) -> Result<(), RlnError> {
        let _turn = self.0.proving.lock().await;
        self.prove_with(message, async |_| Some(message_id)).await
    }

    /// Does the same with the next of the node's message ids.
    pub(crate) async fn attach(&self, message: &mut WakuMessage, spender: Spender) -> Result<(), RlnError> {
        let ids = self.0.message_ids.as_ref().filter(|_| spender == Spender::Own || self.0.sponsor);
        let ids = ids.ok_or(ProofFault::Missing)?;
        let _turn = self.0.proving.lock().await;
        self.prove_with(message, async |timestamp| ids.take(timestamp, spender).await).await
    }

    /// Asks for an id only once nothing else stands in the way.
    async fn prove_with(
        &self,
        message: &mut WakuMessage,
        id: impl AsyncFnOnce(i64) -> Option<u16>,
    ) -> Result<(), RlnError> {
        let prover = self.0.group.prover().await?;
        message.stamp(self.0.clock.now());
        let timestamp = message.timestamp.unwrap_or(0);
        let epoch = lock(&self.0.rules).timely_epoch(timestamp, self.0.clock.now())?;
        let id = id(timestamp).await.filter(|&id| id < prover.limit()).ok_or(RlnError::QuotaSpent)?;
        let signal = signal(message);
        let proof = spawn_blocking(move || prover.prove(&signal, epoch, id).map_err(|error| error.to_string())).await;
        let proof = proof.unwrap_or_else(|error| Err(error.to_string())).map_err(RlnError::Unproven)?;
        // On a machine that stalled meanwhile, sending it would only cost score.
        lock(&self.0.rules).timely_epoch(timestamp, self.0.clock.now())?;
        message.rate_limit_proof = Some(proof.encode().into());
        Ok(())
    }

    /// Makes the cheap checks at once and begins the others. The nullifier is logged when the future
    /// completes, so that of two messages with one id, the one that is awaited first passes.
    /// `session` is that of the peer that gossiped it, if one did.
    pub(crate) fn check(
        &self,
        message: &WakuMessage,
        session: Option<u64>,
    ) -> Result<BoxFuture<'static, Result<(), ProofFault>>, ProofFault> {
        let proof = message.rate_limit_proof.as_ref().ok_or(ProofFault::Missing)?;
        let proof = Proof::decode(proof).ok_or(ProofFault::Malformed)?;
        lock(&self.0.rules).screen(&proof, session, message.timestamp.unwrap_or(0), self.0.clock.now())?;
        let cost = (message.payload.len() + message.content_topic.len()).max(LEAST_COST);
        let room = self.0.waiting.clone().try_acquire_many_owned(cost as u32).map_err(|_| ProofFault::Busy)?;

        let (shared, message) = (self.0.clone(), message.clone());
        let verified = tokio::spawn(async move {
            shared.group.check_root(proof.root).await?;
            let _core = shared.cores.acquire().await;
            let verify = move || proof.verify(&signal(&message)).then_some(proof).ok_or(ProofFault::Invalid);
            spawn_blocking(verify).await.unwrap_or(Err(ProofFault::Busy))
        });
        let shared = self.0.clone();
        let logged = async move {
            let _room = room;
            let proof = verified.await.unwrap_or(Err(ProofFault::Busy))?;
            lock(&shared.rules).log(&proof, session, shared.clock.now())
        };
        Ok(logged.boxed())
    }
}

/// What a proof is bound to.
fn signal(message: &WakuMessage) -> Vec<u8> {
    [&message.payload[..], message.content_topic.as_bytes(), &message.timestamp.unwrap_or(0).to_le_bytes()].concat()
}

impl Credential {
    /// A new one, which is in no group yet.
    pub fn generate(limit: u16) -> Result<Self, RlnError> {
        Ok(Self::of(&Identity::from_seed(&Zeroizing::new(rand::random())), limit))
    }

    fn of(identity: &Identity, limit: u16) -> Self {
        Self { secret: identity.expose(), commitment: identity.commitment().to_be(), limit, registration: None }
    }
}
