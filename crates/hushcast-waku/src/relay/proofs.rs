//! The relay's use of RLN: nothing enters or leaves without a proof that holds.

use std::sync::Arc;

use futures::FutureExt;
use hushcast_net::{Judgement, Link, Verdict};

use super::{Origin, Prepared, Relay};
use crate::{ProofFault, PublishError, Received, Rln, RlnError, Spender};

impl Relay {
    /// Takes in what a peer gossiped once its proof has been checked, away from the swarm's task.
    pub(super) fn judge_proof(
        self: &Arc<Self>,
        rln: &Rln,
        source: &Link,
        (topic, received, size): (Arc<str>, Received, usize),
    ) -> Judgement {
        let checked = match rln.check(&received.message, Some(source.session())) {
            Ok(checked) => checked,
            Err(fault) => return self.refuse(fault).into(),
        };
        let (relay, source) = (self.clone(), source.clone());
        Judgement::Later(
            checked
                .map(move |outcome| match outcome {
                    Ok(()) => relay.take_in(&source, topic, received, size),
                    Err(fault) => relay.refuse(fault),
                })
                .boxed(),
        )
    }

    fn refuse(&self, fault: ProofFault) -> Verdict {
        // A node that hears only from the peers it chose is more likely to have an old list than they are to lie.
        let fault = if fault == ProofFault::UnknownRoot && !self.listens { ProofFault::DoubtfulRoot } else { fault };
        self.count(fault);
        if matches!(fault, ProofFault::Busy | ProofFault::DoubtfulRoot) {
            // It may have been a good message, and the router will not show it again.
            self.subscribers.miss();
        }
        if fault.is_senders_fault() { self.reject() } else { Verdict::Ignore }
    }

    fn count(&self, fault: ProofFault) {
        self.metrics.unproven.get_or_create(&[("reason", fault.label())]).inc();
    }

    /// Gives a message a proof, if the network needs one and it has none.
    pub(crate) async fn prove(&self, mut prepared: Prepared, spender: Spender) -> Result<Prepared, PublishError> {
        let message = &mut prepared.received.message;
        if let Some(rln) = self.rln.as_ref().filter(|_| message.rate_limit_proof.is_none()) {
            rln.attach(message, spender).await?;
            prepared.wire = message.clone().into();
        }
        Ok(prepared)
    }

    /// Peers hold this node to account for what it publishes, so that is checked as theirs is.
    pub(super) async fn vouch(&self, rln: &Rln, prepared: Prepared, origin: Origin) -> Result<Prepared, PublishError> {
        let prepared = self.prove(prepared, Spender::Own).await?;
        match async { rln.check(&prepared.received.message, None)?.await }.await {
            Ok(()) => Ok(prepared),
            // It is trying again.
            Err(ProofFault::Repeated) if origin == Origin::Application => Ok(prepared),
            Err(fault) => {
                self.count(fault);
                Err(RlnError::from(fault).into())
            }
        }
    }
}
