//! Reading a channel's inbox as a named consumer.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::future::{BoxFuture, Fuse, FusedFuture};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt, TryStreamExt};
use hushcast_proto::{Event, Timestamp, limits};
use serde::{Deserialize, Serialize};

use crate::directory::Lock;
use crate::home::reply;
use crate::request::{Reply, Request};
use crate::{ChannelError, Error, Home, lock};

/// An event, and its place in the inbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    /// Counts the channel's events in this home, from 1.
    pub position: u64,
    /// When it entered the inbox.
    pub received: Timestamp,
    /// What happened.
    pub event: Event,
}

/// A [`Stream`] of a channel's events. Whatever is not [acknowledged](Self::acknowledge) comes again
/// to the consumer's next listener.
pub struct Listener {
    consumer: Consumer,
    // Only ever reached through `&mut self`; the mutex is what makes the listener `Sync`.
    events: std::sync::Mutex<BoxStream<'static, Result<Delivery, Error>>>,
    lock: Option<Lock>,
}

#[derive(Clone)]
struct Consumer {
    home: Home,
    channel: String,
    name: String,
}

impl Consumer {
    async fn read(&self, after: Option<u64>, wait: bool) -> Result<Vec<Delivery>, Error> {
        let request = Request::Read { channel: self.channel.clone(), consumer: self.name.clone(), after, wait };
        reply!(self.home.call(request).await?, Events)
    }

    async fn acknowledge(&self, position: u64, report: Option<Event>) -> Result<(), Error> {
        let request =
            Request::Acknowledge { channel: self.channel.clone(), consumer: self.name.clone(), position, report };
        self.home.perform(request).await
    }

    fn key(&self) -> (String, String) {
        (self.channel.clone(), self.name.clone())
    }
}

struct Reading {
    consumer: Consumer,
    after: Option<u64>,
    /// Ends the stream. Never completes for a listener that follows.
    catch_up: Fuse<BoxFuture<'static, Result<(), Error>>>,
    /// Reported after the last event, so that an unreachable network hides nothing already here.
    verdict: Result<(), Error>,
}

impl Reading {
    async fn next(mut self) -> Result<Option<(Vec<Delivery>, Self)>, Error> {
        let batch = loop {
            if self.catch_up.is_terminated() {
                break self.consumer.read(self.after, false).await?;
            }
            tokio::select! {
                batch = self.consumer.read(self.after, true) => break batch?,
                verdict = &mut self.catch_up => self.verdict = verdict,
            }
        };
        match batch.last() {
            Some(last) => self.after = Some(last.position),
            None => return self.verdict.map(|()| None),
        }
        Ok(Some((batch, self)))
    }
}

pub(crate) fn check_consumer_name(name: &str) -> Result<(), Error> {
    if !(1..=limits::NAME).contains(&name.len()) {
        return Err(ChannelError::Setting(format!("a consumer's name has 1 to {} bytes", limits::NAME)).into());
    }
    Ok(())
}

impl Listener {
    pub(crate) async fn open(home: Home, channel: &str, name: &str, follow: bool) -> Result<Self, Error> {
        check_consumer_name(name)?;
        let consumer = Consumer { home: home.clone(), channel: channel.into(), name: name.into() };
        // Fails on an unknown channel, before any lock is made for it.
        consumer.read(Some(u64::MAX), false).await?;
        let busy = || Error::ConsumerBusy { channel: channel.into(), consumer: name.into() };
        let lock = match &home.0.attachment.directory {
            Some(directory) => Some(directory.try_consume(channel, name)?.ok_or_else(busy)?),
            None => lock(&home.0.consumers).insert(consumer.key()).then_some(None).ok_or_else(busy)?,
        };

        let request = Request::CatchUp { channel: Some(channel.into()) };
        let catch_up = async move { if follow { std::future::pending().await } else { home.perform(request).await } };
        let reading =
            Reading { consumer: consumer.clone(), after: None, catch_up: catch_up.boxed().fuse(), verdict: Ok(()) };
        let events =
            stream::try_unfold(reading, Reading::next).map_ok(|batch| stream::iter(batch).map(Ok)).try_flatten();
        Ok(Self { consumer, events: events.boxed().into(), lock })
    }

    /// Records on disk that the consumer has dealt with this delivery and all before it.
    pub async fn acknowledge(&self, delivery: &Delivery) -> Result<(), Error> {
        self.acknowledge_through(delivery.position).await
    }

    /// As [`acknowledge`](Self::acknowledge), given only the position.
    pub async fn acknowledge_through(&self, position: u64) -> Result<(), Error> {
        self.consumer.acknowledge(position, None).await
    }

    /// Acknowledges a delivery that could not be dealt with. For a message, an [`Event::Failed`]
    /// enters the inbox in the same commit.
    pub async fn give_up(&self, delivery: &Delivery, reason: &str) -> Result<(), Error> {
        let report = match &delivery.event {
            Event::Message(message) => {
                Some(Event::Failed { consumer: self.consumer.name.clone(), id: message.id, reason: reason.into() })
            }
            _ => None,
        };
        self.consumer.acknowledge(delivery.position, report).await
    }
}

impl Stream for Listener {
    type Item = Result<Delivery, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.events.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner).poll_next_unpin(cx)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if self.lock.is_none() {
            lock(&self.consumer.home.0.consumers).remove(&self.consumer.key());
        }
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Listener").field(&self.consumer.channel).field(&self.consumer.name).finish()
    }
}
