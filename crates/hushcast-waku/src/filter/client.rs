//! A node's own filters: which service nodes push them, and who is handed what they push.
//!
//! A server knows a client only by its peer id, so all filters of a node share one subscription.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    io, mem,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use futures::io::BufReader;
use hushcast_net::{Link, Net, Peers, Service, Stream, read_frame};
use prost::Message;
use tokio::sync::{Notify, watch};

use super::{FilterClientConfig, FilterTopic, keeper::Keeper, wire::*};
use crate::{
    Config, MessageHash, PeerId, Received, Subscription, WakuMessage, lock,
    relay::memory_cost,
    sharding::{pubsub_topic, shard_of},
    subscription::Subscribers,
};

/// Between this many and twice as many hashes are kept, to drop the copies from other service nodes.
const REMEMBERED_PUSHES: usize = 50_000;
/// What a push holds beside its message.
const PUSH_OVERHEAD: usize = 1024;

/// Why a filter is not being served.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FilterError {
    /// No connected peer both serves filter and relays the shard.
    #[error("no connected peer serves filter on shard {0}: add one that does")]
    NoServiceNode(u16),
    /// Every such peer has failed. They are asked again from time to time.
    #[error("the service node {peer} does not take the subscription: {reason}")]
    Failed {
        /// One of those peers.
        peer: PeerId,
        /// What happened.
        reason: String,
    },
}

/// A set of topics that service nodes push to this node, made by [`Node::filter`](crate::Node::filter).
/// Dropping it ends its [`Subscription`].
pub struct Filter {
    client: Arc<Client>,
    reader: Arc<Reader>,
}

struct Reader {
    topics: Mutex<BTreeSet<FilterTopic>>,
    mailbox: Subscribers,
}

impl Filter {
    /// Replaces the topics. nwaku and this crate serve up to 1,000 to one node. Content topics
    /// over 512 bytes are left out, as a service node would refuse the others along with them.
    ///
    /// [`Delivery::Lapse`](crate::Delivery::Lapse) marks when new ones take effect.
    pub fn set_topics(&self, topics: impl IntoIterator<Item = FilterTopic>) {
        let (topics, overlong): (BTreeSet<_>, _) =
            topics.into_iter().partition(|topic| topic.content_topic.len() <= MAX_TOPIC_LENGTH);
        if !overlong.is_empty() {
            tracing::warn!("a filter leaves out content topics over {MAX_TOPIC_LENGTH} bytes");
        }
        let before = mem::replace(&mut *lock(&self.reader.topics), topics.clone());
        if before == topics {
            return;
        }
        // Where another filter has the topic already, no service node will be asked anything.
        if topics.difference(&before).any(|topic| self.client.is_held(topic)) {
            self.reader.mailbox.announce_lapse();
        }
        self.client.changed.notify_one();
    }

    /// The topics last set.
    pub fn topics(&self) -> BTreeSet<FilterTopic> {
        lock(&self.reader.topics).clone()
    }

    /// Waits until some service node has taken each topic, or no connected one is left to ask.
    pub async fn served(&self) -> Result<(), FilterError> {
        let (mut standings, mut peers) = (self.client.standings.subscribe(), self.client.net.peers());
        while let Some(unserved) = self.topics().into_iter().find(|topic| !self.client.is_held(topic)) {
            let candidates = self.client.candidates(&peers.borrow_and_update(), unserved.shard);
            let failures: Option<Vec<_>> = candidates.iter().map(|link| self.client.failure(link)).collect();
            if let Some(mut failures) = failures {
                return Err(failures.pop().unwrap_or(FilterError::NoServiceNode(unserved.shard)));
            }
            tokio::select! {
                _ = standings.changed() => {}
                Ok(()) = peers.changed() => {}
            }
        }
        Ok(())
    }
}

impl Drop for Filter {
    fn drop(&mut self) {
        self.reader.mailbox.close();
        if let Some(readers) = lock(&self.client.readers).as_mut() {
            readers.retain(|reader| !Arc::ptr_eq(reader, &self.reader));
        }
        self.client.changed.notify_one();
    }
}

/// Where things stand with one service node.
struct Standing {
    link: Link,
    assigned: watch::Sender<BTreeSet<FilterTopic>>,
    doubt: Arc<Notify>,
    held: BTreeSet<FilterTopic>,
    error: Option<String>,
}

pub(crate) struct Client {
    pub(super) config: FilterClientConfig,
    pub(super) cluster: u16,
    net: Net,
    /// `None` once the node has stopped.
    readers: Mutex<Option<Vec<Arc<Reader>>>>,
    standings: watch::Sender<HashMap<PeerId, Standing>>,
    /// The topics wanted have changed, or a service node has failed or recovered.
    changed: Notify,
    /// The newer and the older hashes.
    seen: Mutex<[HashSet<MessageHash>; 2]>,
}

impl Client {
    pub(crate) fn new(config: &Config, net: Net) -> Arc<Self> {
        Arc::new(Self {
            config: config.filter_client.clone(),
            cluster: config.cluster,
            net,
            readers: Mutex::new(Some(Vec::new())),
            standings: watch::Sender::default(),
            changed: Notify::new(),
            seen: Mutex::default(),
        })
    }

    pub(crate) fn service(self: Arc<Self>, max_message_size: usize) -> Service {
        Service::streams(PUSH_PROTOCOL, move |link, stream| {
            self.clone().read_pushes(link, stream, max_message_size + PUSH_OVERHEAD)
        })
    }

    pub(crate) fn filter(self: &Arc<Self>) -> (Filter, Subscription) {
        let reader = Arc::new(Reader { topics: Mutex::default(), mailbox: Subscribers::new() });
        match lock(&self.readers).as_mut() {
            Some(readers) => readers.push(reader.clone()),
            None => reader.mailbox.close(),
        }
        let subscription = reader.mailbox.subscribe();
        (Filter { client: self.clone(), reader }, subscription)
    }

    /// Keeps the wanted topics assigned to service nodes until the swarm stops.
    pub(crate) async fn run(self: Arc<Self>) {
        let mut peers = self.net.peers();
        loop {
            tokio::select! {
                changed = peers.changed() => if changed.is_err() { break },
                () = self.changed.notified() => {}
            }
            self.assign(&peers.borrow_and_update());
        }
        self.standings.send_replace(HashMap::new());
        lock(&self.readers).take().iter().flatten().for_each(|reader| reader.mailbox.close());
    }

    /// The number of service nodes that push to this node.
    pub(crate) fn service_nodes(&self) -> usize {
        self.standings.borrow().values().filter(|standing| !standing.held.is_empty()).count()
    }

    fn assign(self: &Arc<Self>, peers: &Peers) {
        let mut by_shard: BTreeMap<u16, Vec<FilterTopic>> = BTreeMap::new();
        for reader in lock(&self.readers).iter().flatten() {
            lock(&reader.topics).iter().for_each(|topic| by_shard.entry(topic.shard).or_default().push(topic.clone()));
        }
        let mut plan: HashMap<PeerId, (Link, BTreeSet<FilterTopic>)> = HashMap::new();
        for (shard, topics) in by_shard {
            // One that fails keeps being tried, but does not count.
            let mut lacking = self.config.service_nodes.max(1);
            for link in self.candidates(peers, shard) {
                lacking -= usize::from(self.failure(&link).is_none());
                plan.entry(link.peer()).or_insert((link, BTreeSet::new())).1.extend(topics.iter().cloned());
                if lacking == 0 {
                    break;
                }
            }
        }
        self.standings.send_modify(|standings| {
            standings.retain(|id, old| peers.get(id).is_some_and(|peer| peer.link.as_ref() == Some(&old.link)));
            for (&peer, (link, _)) in &plan {
                standings.entry(peer).or_insert_with(|| self.engage(link));
            }
            for (peer, standing) in standings {
                let topics = plan.remove(peer).map(|(_, topics)| topics).unwrap_or_default();
                if *standing.assigned.borrow() != topics {
                    standing.held.retain(|topic| topics.contains(topic));
                    standing.assigned.send_replace(topics);
                }
            }
        });
    }

    /// The peers that could push a shard: those that this node chose first, and of them the oldest.
    fn candidates(&self, peers: &Peers, shard: u16) -> Vec<Link> {
        let topic = pubsub_topic(self.cluster, shard);
        let mut able: Vec<_> = (peers.values())
            .filter(|peer| peer.identity.protocols.contains(&SUBSCRIBE_PROTOCOL) && peer.topics.contains(&topic))
            .filter_map(|peer| Some((peer.wanted_at.is_empty(), peer.link.clone()?)))
            .collect();
        able.sort_by_key(|(stranger, link)| (*stranger, link.session()));
        able.into_iter().map(|(_, link)| link).collect()
    }

    fn engage(self: &Arc<Self>, link: &Link) -> Standing {
        let (assigned, doubt) = (watch::Sender::default(), Arc::new(Notify::new()));
        let keeper =
            Keeper { client: self.clone(), link: link.clone(), assigned: assigned.subscribe(), doubt: doubt.clone() };
        tokio::spawn(keeper.run());
        Standing { link: link.clone(), assigned, doubt, held: BTreeSet::new(), error: None }
    }

    /// Records what a service node has confirmed, or why it has not.
    pub(super) fn report(&self, link: &Link, held: BTreeSet<FilterTopic>, error: Option<String>) {
        self.standings.send_modify(|standings| {
            if let Some(standing) = standings.get_mut(&link.peer()).filter(|standing| standing.link == *link) {
                (standing.held, standing.error) = (held, error);
            }
        });
        self.changed.notify_one();
    }

    /// Tells the readers of the topics that they may have missed messages up to now.
    ///
    /// Another service node standing by is no reason not to: it may have lapsed unnoticed.
    pub(super) fn announce_lapse(&self, topics: &BTreeSet<FilterTopic>) {
        for reader in lock(&self.readers).iter().flatten() {
            if !lock(&reader.topics).is_disjoint(topics) {
                reader.mailbox.announce_lapse();
            }
        }
    }

    /// What a service node has confirmed, less what has been unassigned from it since.
    pub(super) fn held_at(&self, link: &Link) -> BTreeSet<FilterTopic> {
        let standings = self.standings.borrow();
        let standing = standings.get(&link.peer()).filter(|standing| standing.link == *link);
        standing.map(|standing| standing.held.clone()).unwrap_or_default()
    }

    fn is_held(&self, topic: &FilterTopic) -> bool {
        self.standings.borrow().values().any(|standing| standing.held.contains(topic))
    }

    fn failure(&self, link: &Link) -> Option<FilterError> {
        let standings = self.standings.borrow();
        let reason = standings.get(&link.peer()).filter(|standing| standing.link == *link)?.error.clone()?;
        Some(FilterError::Failed { peer: link.peer(), reason })
    }

    async fn read_pushes(self: Arc<Self>, link: Link, stream: Stream, limit: usize) -> io::Result<()> {
        let standing = |standing: &Standing| (standing.doubt.clone(), standing.assigned.subscribe());
        let Some((doubt, assigned)) = self.standings.borrow().get(&link.peer()).map(standing) else {
            return Err(io::Error::other("no subscription was made there"));
        };
        let mut stream = BufReader::new(stream);
        let error = loop {
            match read_frame(&mut stream, limit).await {
                Ok(frame) => _ = self.take_push(frame),
                Err(error) => break error,
            }
        };
        doubt.notify_one();
        if error.kind() == io::ErrorKind::UnexpectedEof {
            return Ok(());
        }
        // Whatever else was on its way in this stream is lost.
        let topics = assigned.borrow().clone();
        self.announce_lapse(&topics);
        Err(error)
    }

    fn take_push(&self, frame: Bytes) -> Option<()> {
        let size = frame.len();
        let push = Push::decode(frame).ok()?;
        let message = WakuMessage::try_from(push.message?).ok()?;
        let shard = shard_of(self.cluster, &push.pubsub_topic)?;
        let topic = FilterTopic { shard, content_topic: message.content_topic.clone() };
        let received = Arc::new(Received { shard: Some(shard), hash: message.hash(&push.pubsub_topic), message });

        // Held throughout, so that copies from several service nodes cannot overtake each other.
        let readers = lock(&self.readers);
        let mut readers = readers.iter().flatten().filter(|reader| lock(&reader.topics).contains(&topic)).peekable();
        if readers.peek().is_some() && self.is_new(received.hash) {
            readers.for_each(|reader| reader.mailbox.deliver(&received, memory_cost(&received, size)));
        }
        Some(())
    }

    fn is_new(&self, hash: MessageHash) -> bool {
        let [newer, older] = &mut *lock(&self.seen);
        if newer.len() == REMEMBERED_PUSHES {
            *older = mem::take(newer);
        }
        !older.contains(&hash) && newer.insert(hash)
    }
}
