//! The subscriptions of filter clients.
//!
//! A push is never skipped. A client that cannot be given one, because it is too far behind or its
//! connection has closed, is forgotten instead, which its next ping tells it.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    future::ready,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use hushcast_net::{
    Link, Service,
    prometheus_client::{
        metrics::{counter::Counter, gauge::ConstGauge},
        registry::Registry,
    },
};
use prost::Message;
use tokio::{
    task::AbortHandle,
    time::{Instant, sleep_until},
};

use super::{
    FilterServerConfig,
    pusher::{Frame, Pusher},
    wire::*,
};
use crate::{MessageHash, PeerId, Received, lock};

/// Topics that a client may have even when the total is reached, so that none can be locked out.
const ASSURED_TOPICS: usize = 16;
/// How long a pushed message is not pushed again, as in nwaku.
const PUSH_MEMORY: Duration = Duration::from_secs(120);
const MAX_REMEMBERED_PUSHES: usize = 100_000;
const NO_SUBSCRIPTION: Refusal = (NOT_FOUND, "NOT_FOUND: peer has no subscriptions");

/// A pubsub topic and a content topic.
type Criterion = (Arc<str>, Arc<str>);
type Refusal = (u32, &'static str);

pub(crate) struct Server {
    config: FilterServerConfig,
    table: Mutex<Table>,
    recent: Mutex<RecentPushes>,
    backlog: Arc<AtomicUsize>,
    pushes: Counter,
    dropped_clients: Counter,
}

#[derive(Default)]
struct Table {
    clients: HashMap<PeerId, Client>,
    readers: HashMap<Criterion, Vec<PeerId>>,
    /// The number of criteria over all clients.
    criteria: usize,
}

/// The relay tells messages apart by their bytes, and several encodings can have one hash.
#[derive(Default)]
struct RecentPushes {
    order: VecDeque<(Instant, MessageHash)>,
    hashes: HashSet<MessageHash>,
}

impl RecentPushes {
    /// False if the hash is already there.
    fn insert(&mut self, hash: MessageHash) -> bool {
        let now = Instant::now();
        while let Some(&(pushed, oldest)) = self.order.front()
            && (now >= pushed + PUSH_MEMORY || self.order.len() > MAX_REMEMBERED_PUSHES)
        {
            self.order.pop_front();
            self.hashes.remove(&oldest);
        }
        let is_new = self.hashes.insert(hash);
        if is_new {
            self.order.push_back((now, hash));
        }
        is_new
    }
}

struct Client {
    criteria: BTreeSet<Criterion>,
    last_request: Instant,
    outlet: Outlet,
}

/// The way to a client. Dropping it ends the pushing.
struct Outlet {
    link: Link,
    pusher: Arc<Pusher>,
    task: AbortHandle,
}

impl Drop for Outlet {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Table {
    fn forget(&mut self, peer: PeerId) {
        for criterion in self.clients.remove(&peer).into_iter().flat_map(|client| client.criteria) {
            self.unlist(peer, &criterion);
        }
    }

    fn unlist(&mut self, peer: PeerId, criterion: &Criterion) {
        self.criteria -= 1;
        if let Some(readers) = self.readers.get_mut(criterion) {
            readers.retain(|reader| *reader != peer);
            if readers.is_empty() {
                self.readers.remove(criterion);
            }
        }
    }

    fn unsubscribe(&mut self, peer: PeerId, mut criteria: BTreeSet<Criterion>) -> Result<(), Refusal> {
        let client = self.clients.get_mut(&peer).ok_or(NO_SUBSCRIPTION)?;
        criteria.retain(|criterion| client.criteria.remove(criterion));
        if client.criteria.is_empty() {
            self.clients.remove(&peer);
        }
        criteria.iter().for_each(|criterion| self.unlist(peer, criterion));
        if criteria.is_empty() { Err(NO_SUBSCRIPTION) } else { Ok(()) }
    }
}

impl Server {
    pub(crate) fn new(config: FilterServerConfig) -> Arc<Self> {
        let (pushes, dropped_clients) = Default::default();
        Arc::new(Self {
            config,
            table: Mutex::default(),
            recent: Mutex::default(),
            backlog: Arc::default(),
            pushes,
            dropped_clients,
        })
    }

    pub(crate) fn service(self: Arc<Self>) -> Service {
        Service::requests(SUBSCRIBE_PROTOCOL, FRAME_LIMIT, move |link, request| {
            ready(self.answer(&link, request).encode_to_vec())
        })
    }

    /// Queues a message for the clients that want it. Runs on the swarm's task.
    pub(crate) fn push(&self, pubsub_topic: &Arc<str>, Received { hash, message, .. }: &Received) {
        let mut table = lock(&self.table);
        if table.readers.is_empty() {
            return;
        }
        let Some(readers) = table.readers.get(&(pubsub_topic.clone(), message.content_topic.as_str().into())) else {
            return;
        };
        if !lock(&self.recent).insert(*hash) {
            return;
        }
        let push = Push { message: Some(message.clone().into()), pubsub_topic: pubsub_topic.to_string() };
        let frame = Arc::new(Frame::new(&push, self.backlog.clone()));
        self.pushes.inc_by(readers.len() as u64);

        let limit = self.config.backlog_bytes;
        let mut behind = Vec::new();
        for (peer, client) in readers.iter().filter_map(|peer| table.clients.get_key_value(peer)) {
            if client.outlet.pusher.queue(&frame) > limit.per_peer as usize {
                behind.push(*peer);
            }
        }
        if behind.is_empty() && self.backlog.load(Ordering::Relaxed) > limit.total as usize {
            let backlogs = table.clients.iter().map(|(&peer, client)| (client.outlet.pusher.backlog(), peer));
            let share = limit.total as usize / table.clients.len();
            behind.extend(backlogs.max().filter(|&(backlog, _)| backlog > share).map(|(_, peer)| peer));
        }
        for peer in behind {
            tracing::debug!(%peer, "a filter client fell too far behind, and is forgotten");
            self.dropped_clients.inc();
            table.forget(peer);
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        lock(&self.table).readers.is_empty()
    }

    /// Each client with its pubsub and content topics.
    #[cfg(feature = "rest")]
    pub(crate) fn subscriptions(&self) -> Vec<(PeerId, BTreeSet<Criterion>)> {
        lock(&self.table).clients.iter().map(|(&peer, client)| (peer, client.criteria.clone())).collect()
    }

    pub(crate) fn register_metrics(&self, registry: &mut Registry) {
        let table = lock(&self.table);
        for (name, help, value) in [
            ("filter_clients", "Filter clients with a subscription", table.clients.len()),
            ("filter_topics", "Content topics over all filter clients", table.criteria),
            ("filter_backlog_bytes", "Bytes waiting to be pushed", self.backlog.load(Ordering::Relaxed)),
        ] {
            registry.register(name, help, ConstGauge::new(value as i64));
        }
        registry.register("filter_pushes", "Messages queued for filter clients", self.pushes.clone());
        registry.register(
            "filter_dropped_clients",
            "Clients forgotten for falling behind",
            self.dropped_clients.clone(),
        );
    }

    fn answer(self: &Arc<Self>, link: &Link, request: Bytes) -> Response {
        let (request_id, outcome) = match Request::decode(request) {
            Ok(request) => (request.request_id.clone(), self.handle(link, request)),
            Err(_) => ("N/A".to_owned(), Err((BAD_REQUEST, "BAD_REQUEST: not a filter request"))),
        };
        let (status, reason) = outcome.err().unwrap_or((OK, "OK"));
        Response { request_id, status, reason: Some(reason.to_owned()) }
    }

    fn handle(self: &Arc<Self>, link: &Link, request: Request) -> Result<(), Refusal> {
        let peer = link.peer();
        let mut table = lock(&self.table);
        // Pushes may have been lost with an earlier connection that is not yet known to be dead.
        let moved = |client: &Client| link.session() > client.outlet.link.session();
        if request.action == Action::Ping as i32 && table.clients.get(&peer).is_some_and(moved) {
            table.forget(peer);
        }
        let known = table.clients.get_mut(&peer).ok_or(NO_SUBSCRIPTION).map(|client| {
            client.last_request = Instant::now();
            if moved(client) {
                client.outlet = self.outlet(link);
            }
        });
        match Action::try_from(request.action).map_err(|_| (BAD_REQUEST, "BAD_REQUEST: unknown request type"))? {
            Action::Ping => known,
            Action::Subscribe => self.subscribe(&mut table, link, criteria(request)?),
            Action::Unsubscribe => table.unsubscribe(peer, criteria(request)?),
            Action::UnsubscribeAll => known.map(|()| table.forget(peer)),
        }
    }

    fn subscribe(
        self: &Arc<Self>,
        table: &mut Table,
        link: &Link,
        mut new: BTreeSet<Criterion>,
    ) -> Result<(), Refusal> {
        let peer = link.peer();
        let held = match table.clients.get(&peer) {
            Some(client) => {
                new.retain(|criterion| !client.criteria.contains(criterion));
                client.criteria.len()
            }
            None if table.clients.len() < self.config.clients as usize => 0,
            None => return Err((UNAVAILABLE, "SERVICE_UNAVAILABLE: this node has all the filter clients it takes")),
        };
        let (own, all, limit) = (held + new.len(), table.criteria + new.len(), self.config.topics);
        if own > limit.per_peer as usize || (all > limit.total as usize && own > held.max(ASSURED_TOPICS)) {
            return Err((UNAVAILABLE, "SERVICE_UNAVAILABLE: too many content topics in all"));
        }
        table.criteria = all;
        for criterion in &new {
            table.readers.entry(criterion.clone()).or_insert_with(|| Vec::with_capacity(1)).push(peer);
        }
        let newcomer = || Client { criteria: BTreeSet::new(), last_request: Instant::now(), outlet: self.outlet(link) };
        table.clients.entry(peer).or_insert_with(newcomer).criteria.extend(new);
        Ok(())
    }

    fn outlet(self: &Arc<Self>, link: &Link) -> Outlet {
        let pusher = Arc::new(Pusher::default());
        let task = tokio::spawn(self.clone().serve(link.clone(), pusher.clone())).abort_handle();
        Outlet { link: link.clone(), pusher, task }
    }

    async fn serve(self: Arc<Self>, link: Link, pusher: Arc<Pusher>) {
        let peer = link.peer();
        tokio::select! {
            Err(error) = pusher.run(&link) => tracing::debug!(%peer, %error, "cannot push to a filter client"),
            () = link.closed() => {}
            () = self.expired(peer) => {}
        }
        let mut table = lock(&self.table);
        if table.clients.get(&peer).is_some_and(|client| Arc::ptr_eq(&client.outlet.pusher, &pusher)) {
            table.forget(peer);
        }
    }

    async fn expired(&self, peer: PeerId) {
        let deadline = || Some(lock(&self.table).clients.get(&peer)?.last_request + self.config.expiry);
        while let Some(deadline) = deadline().filter(|&deadline| deadline > Instant::now()) {
            sleep_until(deadline).await;
        }
    }
}

fn criteria(request: Request) -> Result<BTreeSet<Criterion>, Refusal> {
    let Request { pubsub_topic, content_topics, .. } = request;
    let Some(pubsub_topic) = pubsub_topic.filter(|_| !content_topics.is_empty()) else {
        return Err((BAD_REQUEST, "BAD_REQUEST: pubsubTopic and contentTopics must be specified"));
    };
    if content_topics.len() > MAX_TOPICS_PER_REQUEST {
        return Err((BAD_REQUEST, "BAD_REQUEST: exceeds maximum content topics: 100"));
    }
    if content_topics.iter().chain([&pubsub_topic]).any(|topic| topic.len() > MAX_TOPIC_LENGTH) {
        return Err((BAD_REQUEST, "BAD_REQUEST: a topic is over 512 bytes"));
    }
    let pubsub_topic: Arc<str> = pubsub_topic.into();
    Ok(content_topics.into_iter().map(|topic| (pubsub_topic.clone(), topic.into())).collect())
}

#[cfg(feature = "fuzzing")]
impl Server {
    pub(crate) fn fuzz<'a>(self: &Arc<Self>, link: &Link, requests: impl Iterator<Item = &'a [u8]>) -> bool {
        let served = requests.filter(|request| self.answer(link, Bytes::copy_from_slice(request)).status == OK).count();
        let mut table = lock(&self.table);
        assert_eq!(table.criteria, table.clients.values().map(|client| client.criteria.len()).sum::<usize>());
        table.forget(link.peer());
        assert!(table.readers.is_empty() && table.criteria == 0);
        served > 0
    }
}
