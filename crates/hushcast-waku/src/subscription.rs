//! Handing messages to the application without ever waiting for it.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, Weak},
};

use tokio::sync::Notify;

use crate::{Received, lock};

const MAX_QUEUED_BYTES: usize = 32 << 20;

/// What a [`Subscription`] yields.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Delivery {
    /// The next message.
    Message(Arc<Received>),
    /// This many messages were dropped at this point, because the subscriber was 32 MiB behind, or
    /// because their RLN proofs could not be judged.
    Missed(u64),
    /// A service node has just taken up a [`Filter`](crate::Filter)'s topics, for the first time or
    /// after losing them. Messages before this point may have been missed: ask a store for them.
    Lapse,
}

/// The messages that pass through a node from the moment of subscribing, in order of arrival.
pub struct Subscription(Arc<Mailbox>);

#[derive(Default)]
struct Mailbox {
    queue: Mutex<Queue>,
    changed: Notify,
}

#[derive(Default)]
struct Queue {
    deliveries: VecDeque<(Delivery, usize)>,
    bytes: usize,
    closed: bool,
}

impl Queue {
    fn push(&mut self, received: &Arc<Received>, cost: usize) {
        if self.bytes + cost <= MAX_QUEUED_BYTES {
            self.bytes += cost;
            self.deliveries.push_back((Delivery::Message(received.clone()), cost));
        } else {
            self.miss();
        }
    }

    fn miss(&mut self) {
        if let Some((Delivery::Missed(count), _)) = self.deliveries.back_mut() {
            *count += 1;
        } else {
            self.deliveries.push_back((Delivery::Missed(1), 0));
        }
    }

    fn pop(&mut self) -> Option<(Delivery, usize)> {
        let (delivery, cost) = self.deliveries.pop_front()?;
        self.bytes -= cost;
        Some((delivery, cost))
    }
}

impl Subscription {
    /// Waits for the next delivery. Returns `None` once the node has shut down and all is read.
    ///
    /// Cancelling it loses nothing.
    pub async fn recv(&mut self) -> Option<Delivery> {
        self.wait().await;
        self.pop()
    }

    /// The next delivery, if one is waiting.
    pub fn try_recv(&mut self) -> Option<Delivery> {
        self.pop()
    }

    /// Waits until a delivery is waiting, and returns false if none ever will be.
    pub(crate) async fn wait(&self) -> bool {
        loop {
            {
                let queue = lock(&self.0.queue);
                if queue.closed || !queue.deliveries.is_empty() {
                    return !queue.deliveries.is_empty();
                }
            }
            self.0.changed.notified().await;
        }
    }

    fn pop(&self) -> Option<Delivery> {
        self.pop_with_cost().map(|(delivery, _)| delivery)
    }

    /// The next delivery, and the bytes of memory that it keeps alive.
    pub(crate) fn pop_with_cost(&self) -> Option<(Delivery, usize)> {
        lock(&self.0.queue).pop()
    }
}

/// The subscriptions of a node, or `None` once it has shut down.
pub(crate) struct Subscribers(Mutex<Option<Vec<Weak<Mailbox>>>>);

impl Subscribers {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }

    pub(crate) fn subscribe(&self) -> Subscription {
        let mailbox = Arc::new(Mailbox::default());
        match lock(&self.0).as_mut() {
            Some(mailboxes) => {
                mailboxes.retain(|other| other.strong_count() > 0);
                mailboxes.push(Arc::downgrade(&mailbox));
            }
            None => lock(&mailbox.queue).closed = true,
        }
        Subscription(mailbox)
    }

    pub(crate) fn is_empty(&self) -> bool {
        lock(&self.0).iter().flatten().all(|mailbox| mailbox.strong_count() == 0)
    }

    /// Tells every subscriber that a message was dropped before it could be judged.
    pub(crate) fn miss(&self) {
        for mailbox in lock(&self.0).iter().flatten().filter_map(Weak::upgrade) {
            lock(&mailbox.queue).miss();
            mailbox.changed.notify_one();
        }
    }

    /// Queues a message, which keeps `cost` bytes of memory alive, for every subscriber.
    pub(crate) fn deliver(&self, received: &Arc<Received>, cost: usize) {
        for mailbox in lock(&self.0).iter().flatten().filter_map(Weak::upgrade) {
            lock(&mailbox.queue).push(received, cost);
            mailbox.changed.notify_one();
        }
    }

    pub(crate) fn announce_lapse(&self) {
        for mailbox in lock(&self.0).iter().flatten().filter_map(Weak::upgrade) {
            let deliveries = &mut lock(&mailbox.queue).deliveries;
            if !matches!(deliveries.back(), Some((Delivery::Lapse, _))) {
                deliveries.push_back((Delivery::Lapse, 0));
            }
            mailbox.changed.notify_one();
        }
    }

    pub(crate) fn close(&self) {
        for mailbox in lock(&self.0).take().iter().flatten().filter_map(Weak::upgrade) {
            lock(&mailbox.queue).closed = true;
            mailbox.changed.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{MessageHash, WakuMessage};

    #[tokio::test]
    async fn overflow_is_counted_where_it_happened() {
        let message = WakuMessage::default();
        let received = Arc::new(Received { shard: Some(0), hash: MessageHash([0; 32]), message });
        let delivered = Some(Delivery::Message(received.clone()));
        let subscribers = Subscribers::new();
        let mut subscription = subscribers.subscribe();
        for _ in 0..5 {
            subscribers.deliver(&received, MAX_QUEUED_BYTES / 2);
        }
        assert_eq!(subscription.try_recv(), delivered);
        subscribers.deliver(&received, MAX_QUEUED_BYTES / 2);
        subscribers.close();

        assert_eq!(subscription.recv().await, delivered);
        assert_eq!(subscription.recv().await, Some(Delivery::Missed(3)));
        assert_eq!(subscription.recv().await, delivered);
        assert_eq!(subscription.recv().await, None);
        assert_eq!(subscribers.subscribe().recv().await, None);
    }
}
