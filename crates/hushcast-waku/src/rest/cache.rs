//! The latest messages of each subscribed topic, until a client polls for them.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
};

use super::{Refusal, bad_request};
use crate::{Delivery, Received, Subscription, filter::MAX_TOPIC_LENGTH, lock};

/// For each topic, as in nwaku. The oldest give way.
const CAPACITY: usize = 50;
/// For all topics together, in bytes of memory. The largest queue gives way.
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
    by_key: HashMap<Key, Queue>,
    bytes: usize,
}

#[derive(Default)]
struct Queue {
    /// Each with its cost.
    messages: VecDeque<(Arc<Received>, usize)>,
    bytes: usize,
}

pub(super) fn check_lengths(content_topics: &[String]) -> Result<(), Refusal> {
    if content_topics.iter().any(|topic| topic.len() > MAX_TOPIC_LENGTH) {
        return Err(bad_request(format!("BAD_REQUEST: a topic is over {MAX_TOPIC_LENGTH} bytes")));
    }
    Ok(())
}

impl Queue {
    /// Returns the bytes freed.
    fn drop_oldest(&mut self) -> usize {
        let cost = self.messages.pop_front().map_or(0, |(_, cost)| cost);
        self.bytes -= cost;
        cost
    }
}

impl Queues {
    fn push(&mut self, key: &Key, received: &Arc<Received>, cost: usize) {
        let Some(queue) = self.by_key.get_mut(key) else {
            return;
        };
        queue.messages.push_back((received.clone(), cost));
        queue.bytes += cost;
        self.bytes += cost;
        if queue.messages.len() > CAPACITY {
            self.bytes -= queue.drop_oldest();
        }
        while self.bytes > MAX_BYTES
            && let Some(largest) = self.by_key.values_mut().max_by_key(|queue| queue.bytes)
        {
            self.bytes -= largest.drop_oldest();
        }
    }

    fn take(&mut self, key: &Key) -> Option<VecDeque<Arc<Received>>> {
        let taken = std::mem::take(self.by_key.get_mut(key)?);
        self.bytes -= taken.bytes;
        Some(taken.messages.into_iter().map(|(received, _)| received).collect())
    }
}

impl Cache {
    pub(super) fn new(source: Subscription, shards: Vec<u16>) -> Self {
        let by_key = shards.into_iter().map(|shard| (Key::Shard(shard), Queue::default())).collect();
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
        let matches = |(it, _): &&(Arc<Received>, usize)| matches!(&key, Key::ContentTopic(topic) if *topic == it.message.content_topic);
        let earlier: Vec<_> = shards.flat_map(|(_, queue)| &queue.messages).filter(matches).cloned().collect();
        queues.by_key.insert(key.clone(), Queue::default());
        earlier.iter().for_each(|(received, cost)| queues.push(&key, received, *cost));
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
        while let Some((delivery, cost)) = self.source.pop_with_cost() {
            if let Delivery::Message(received) = delivery {
                received.shard.into_iter().for_each(|shard| queues.push(&Key::Shard(shard), &received, cost));
                queues.push(&Key::ContentTopic(received.message.content_topic.clone()), &received, cost);
            }
        }
        queues
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{MessageHash, WakuMessage};

    #[test]
    fn largest_queue_gives_way() {
        let received = Arc::new(Received { shard: None, hash: MessageHash([0; 32]), message: WakuMessage::default() });
        let [busy, quiet] = [0, 1].map(Key::Shard);
        let mut queues = Queues { by_key: [&busy, &quiet].map(|key| (key.clone(), Queue::default())).into(), bytes: 0 };
        (0..4).for_each(|_| queues.push(&busy, &received, MAX_BYTES / 4));
        queues.push(&quiet, &received, 1);
        assert_eq!([busy, quiet].map(|key| queues.take(&key).unwrap().len()), [3, 1]);
        assert_eq!(queues.bytes, 0);
    }
}
