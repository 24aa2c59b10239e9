//! The latest messages of each subscribed topic, until a client polls for them.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
};

use crate::{Delivery, Received, Subscription, lock};

/// For each topic, as in nwaku. The oldest give way.
const CAPACITY: usize = 50;
/// For all topics together, in bytes of payload.
const MAX_BYTES: usize = 64 << 20;
pub(super) const MAX_CONTENT_TOPICS: usize = 10_000;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Shard(u16),
    ContentTopic(String),
}

pub(super) struct Cache {
    source: Subscription,
    queues: Mutex<Queues>,
}

#[derive(Default)]
struct Queues {
    by_key: HashMap<Key, VecDeque<Arc<Received>>>,
    bytes: usize,
}

fn size(received: &Arc<Received>) -> usize {
    received.message.payload.len()
}

impl Queues {
    fn push(&mut self, key: &Key, received: &Arc<Received>) {
        let Some(queue) = self.by_key.get_mut(key) else {
            return;
        };
        queue.push_back(received.clone());
        self.bytes += size(received);
        while queue.len() > CAPACITY || (self.bytes > MAX_BYTES && !queue.is_empty()) {
            self.bytes -= queue.pop_front().as_ref().map_or(0, size);
        }
    }

    fn take(&mut self, key: &Key) -> Option<VecDeque<Arc<Received>>> {
        let taken = std::mem::take(self.by_key.get_mut(key)?);
        self.bytes -= taken.iter().map(size).sum::<usize>();
        Some(taken)
    }
}

impl Cache {
    pub(super) fn new(source: Subscription, shards: Vec<u16>) -> Self {
        let by_key = shards.into_iter().map(|shard| (Key::Shard(shard), VecDeque::new())).collect();
        Self { source, queues: Mutex::new(Queues { by_key, bytes: 0 }) }
    }

    /// Files messages as they come, until their source ends.
    pub(super) async fn run(&self) {
        while self.source.wait().await {
            drop(self.current());
        }
    }

    /// Starts keeping a topic's messages, with those of them that its shard still has.
    /// False if there are too many topics.
    pub(super) fn open(&self, key: Key) -> bool {
        let mut queues = self.current();
        if queues.by_key.contains_key(&key) {
            return true;
        }
        if matches!(key, Key::ContentTopic(_)) && queues.by_key.len() >= MAX_CONTENT_TOPICS {
            return false;
        }
        let shards = queues.by_key.iter().filter(|(key, _)| matches!(key, Key::Shard(_)));
        let matches =
            |it: &&Arc<Received>| matches!(&key, Key::ContentTopic(topic) if *topic == it.message.content_topic);
        let earlier: Vec<_> = shards.flat_map(|(_, queue)| queue).filter(matches).cloned().collect();
        queues.by_key.insert(key.clone(), VecDeque::new());
        earlier.iter().for_each(|received| queues.push(&key, received));
        true
    }

    pub(super) fn close(&self, key: &Key) {
        let mut queues = self.current();
        queues.take(key);
        queues.by_key.remove(key);
    }

    pub(super) fn keys(&self) -> Vec<Key> {
        lock(&self.queues).by_key.keys().cloned().collect()
    }

    /// Removes and returns a topic's messages, oldest first, unless the topic is not open.
    pub(super) fn take(&self, key: &Key) -> Option<VecDeque<Arc<Received>>> {
        self.current().take(key)
    }

    /// The queues with all that has arrived, so that a client finds what it has just published.
    fn current(&self) -> MutexGuard<'_, Queues> {
        let mut queues = lock(&self.queues);
        while let Some(delivery) = self.source.pop() {
            if let Delivery::Message(received) = delivery {
                received.shard.into_iter().for_each(|shard| queues.push(&Key::Shard(shard), &received));
                queues.push(&Key::ContentTopic(received.message.content_topic.clone()), &received);
            }
        }
        queues
    }
}
