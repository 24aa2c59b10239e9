//! The state of the network, in terms for a user.

use crate::crowd::Census;
use hushcast_proto::topic::CROWD_BUCKETS;
use hushcast_proto::{ChannelStatus, Engine, History, Reach, Rotation, Timestamp, Topic};
use hushcast_waku::Multiaddr;

use super::publish::Absence;
use super::{Carrier, News};
use crate::Diagnosis;
use crate::db::{Db, Stored};
use crate::doctor::Examination;
use crate::{Error, PeerStatus, Status};

const HOUR: Timestamp = 3600 * 1000;

impl Carrier {
    /// It knows no peer, and none can come to it.
    pub(crate) fn is_alone(&self) -> bool {
        (!self.is_serving() || self.remembered.light) && !self.expects_peers()
    }

    /// Whether discovery has anywhere to look. A serving node that others begin from has no need to.
    pub(super) fn is_searching(&self) -> bool {
        self.remembered.search.as_ref().is_some_and(|search| {
            search.has_bootstrap() || !self.is_serving() && !self.node.entry_addresses().is_empty()
        })
    }

    fn expects_peers(&self) -> bool {
        !self.remembered.peers.is_empty() || self.is_searching()
    }

    /// Fails once it is clear that the named peers cannot be caught up with for now.
    pub(crate) fn has_caught_up(&self) -> Result<bool, Error> {
        let unreachable = |cause: Option<String>| cause.map_or(Ok(true), |cause| Err(Error::Unreachable(cause)));
        match (self.told.reach, self.told.history) {
            (Reach::Nowhere, _) if self.dialling().is_none() => {
                unreachable(self.obstacle().filter(|_| self.expects_peers()))
            }
            (Reach::Relay | Reach::Store, History::Complete) => unreachable(self.stores.failure(self.is_searching())),
            _ => Ok(false),
        }
    }

    /// What keeps envelopes from reaching another node's store.
    pub(crate) fn obstacle(&self) -> Option<String> {
        Some(match (self.told.reach, self.absence) {
            _ if self.is_alone() => {
                "this home knows no peer; run `hushcast up`, or name one with `hushcast peers add`".into()
            }
            (Reach::Nowhere, _) => {
                let failed = self
                    .peers
                    .iter()
                    .filter(|peer| peer.wanted)
                    .find_map(|peer| Some((peer, peer.last_error.as_ref()?)));
                match failed {
                    Some((peer, error)) => {
                        format!("no peer can be reached ({}: {error}); `hushcast peers` shows each", peer.id)
                    }
                    None if self.is_searching() => {
                        "discovery has found no peer that answers; check the connection and the bootstrap nodes".into()
                    }
                    None => "no peer has answered yet; `hushcast peers` shows each".into(),
                }
            }
            (Reach::Relay, _) if !self.expects_peers() => return None,
            (Reach::Relay, _) => "no connected peer keeps a store; name one with `hushcast peers add`".into(),
            (Reach::Store, Some(Absence::NotKept(store))) if self.remembered.rln.is_some() => format!(
                "the store {store} answers but does not keep our envelopes; check that its RLN group and epoch are \
                 this home's, and this machine's clock"
            ),
            (Reach::Store, Some(Absence::NotKept(store))) => format!(
                "the store {store} answers but does not keep our envelopes; stores refuse a timestamp more than 20 s from \
                 their own, and some networks need RLN proofs; check this machine's clock, then run `hushcast doctor`"
            ),
            (Reach::Store, Some(Absence::NoAnswer)) => "no store answers; run `hushcast doctor`".into(),
            (Reach::Store, None) => return None,
        })
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(task);
    }

    pub(crate) fn census(&self, channel: &str, engine: &mut Engine, db: &Db) -> Result<Census, Error> {
        let (now, settings) = (self.clock.now().wall, engine.status(channel)?.topics);
        let (topic, changes) = engine.topic(channel, now)?;
        let since = if let Rotation::Window(window) = settings.rotation { window.start(now) } else { now - HOUR };
        let cover: Vec<_> = (0..settings.buckets.get().min(CROWD_BUCKETS)).map(Topic::of_bucket).collect();
        Ok(Census {
            node: self.node.clone(),
            stores: self.stores.stores.keys().copied().collect(),
            cover: if cover.contains(&topic) && !self.remembered.light { cover } else { Vec::new() },
            ours: db.envelopes_since(since)?,
            topic,
            changes,
            since,
        })
    }

    fn examination(&self, db: &Db) -> Stored<Examination> {
        let stores = self.stores.stores.keys().map(|&store| Ok((store, db.earliest_seen(store)?)));
        Ok(Examination {
            node: self.node.clone(),
            peers: self.peers.clone(),
            shard_count: self.remembered.shard_count,
            served_shards: if self.is_serving() { self.node.shards() } else { Vec::new() },
            stores: stores.collect::<Stored<_>>()?,
            correction: self.clock.correction,
            light: self.remembered.light,
        })
    }

    /// Each store's oldest message is remembered, so that the next examination can tell if it has gone.
    pub(crate) fn examine(&self, db: &Db) -> Stored<impl Future<Output = Diagnosis> + use<>> {
        let (examination, reports) = (self.examination(db)?, self.reports.clone());
        Ok(async move {
            let diagnosis = examination.run().await;
            for store in &diagnosis.stores {
                if let (Ok(id), Some(oldest)) = (store.peer_id.parse(), store.oldest) {
                    let _stopping = reports.send(News::Oldest(id, oldest)).await;
                }
            }
            diagnosis
        })
    }

    pub(crate) fn status(&self, fingerprint: String, channels: Vec<ChannelStatus>, joining: Vec<String>) -> Status {
        let peers = self.node.peers().borrow().clone().into_iter().map(|peer| PeerStatus {
            peer_id: peer.id.to_string(),
            addresses: peer.addresses.iter().map(Multiaddr::to_string).collect(),
            named: peer.wanted,
            connected: peer.connected,
            error: if peer.connected {
                self.stores.stores.get(&peer.id).and_then(|store| store.error.clone())
            } else {
                peer.last_error
            },
            agent: peer.agent,
            store: peer.store,
            shards: peer.shards,
        });
        Status {
            fingerprint,
            serving: self.is_serving(),
            peer_id: self.remembered.peer_id().map(|id| id.to_string()).unwrap_or_default(),
            addresses: self.remembered.addresses.clone(),
            discovering: self.remembered.search.is_some(),
            enr: (self.remembered.search.is_some() && !self.node.addresses().is_empty())
                .then(|| self.node.enr().to_string()),
            cluster: self.remembered.cluster,
            shard_count: self.remembered.shard_count,
            clock_correction: self.clock.correction,
            catching_up: self.stores.progress(),
            obstacle: self.obstacle(),
            rln: None,
            credential: self.credential_line(),
            peers: peers.collect(),
            trees: Default::default(),
            channels,
            joining,
        }
    }
}
