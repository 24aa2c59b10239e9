//! Entry points for the fuzz targets.

use std::sync::Arc;

use bytes::Bytes;

use super::{SyncConfig, Syncer, codec, reconcile::Reconciler, transfer::take_in};
use crate::{MessageHash, relay::Relay, store::archive::Id};

/// Answers each frame for a store of 400 messages, some of which share a timestamp.
pub(crate) fn reconcile<'a>(frames: impl Iterator<Item = &'a [u8]>) -> bool {
    let id = |number: u16| Id {
        timestamp: 100 + i64::from(number.max(120)),
        hash: MessageHash(std::array::from_fn(|at| number.to_be_bytes()[at % 2])),
    };
    let mut reconciler = Reconciler::new(100..1000, (0..400).map(id).collect());
    for (scope, theirs) in frames.filter_map(codec::decode) {
        let ours = reconciler.answer(theirs);
        let listed = ours.claims.iter().map(|(_, claim)| match claim {
            codec::Claim::Items { ids, .. } => ids.len(),
            _ => 0,
        });
        assert!(listed.sum::<usize>() <= 400, "an answer lists no message twice");
        assert!(ours.is_settled() || codec::decode(&codec::encode(&scope, &ours)) == Some((scope, ours)));
    }
    !reconciler.owed.is_empty()
}

pub(crate) async fn transfer(relay: &Arc<Relay>, frames: Vec<Bytes>) -> bool {
    let (archiver, before) = (relay.archiver.clone().expect("it has a store"), relay.metrics.messages.get());
    let syncer = Syncer::new(SyncConfig::default(), relay.clone(), archiver);
    take_in(&syncer, frames).await.expect("no frame harms the store");
    relay.metrics.messages.get() > before
}
