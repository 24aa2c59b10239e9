//! Holding a subscription at one service node, for as long as one connection lasts.

use std::{collections::BTreeSet, mem, sync::Arc, time::Duration};

use hushcast_net::Link;
use prost::Message;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{Client, FilterTopic, wire::*};
use crate::{StreamError, printable, request_id, sharding::pubsub_topic};

/// A service node that takes longer is treated as failing, so that another is asked as well.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// Some servers close the push stream after every message, and each end of one prompts a ping.
const PROMPTED_PING_GAP: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Stream(#[from] StreamError),
    #[error("it has forgotten the subscription")]
    Forgotten,
    #[error("it refused with status {0}: {1}")]
    Refused(u32, String),
    #[error("its answer is not a filter response")]
    BadResponse,
}

pub(super) struct Keeper {
    pub client: Arc<Client>,
    pub link: Link,
    /// The topics that this service node is to push.
    pub assigned: watch::Receiver<BTreeSet<FilterTopic>>,
    /// A push stream has ended, which is how a server that forgets a client may show it.
    pub doubt: Arc<Notify>,
}

impl Keeper {
    /// Runs until the sender of `assigned` is dropped.
    pub(super) async fn run(mut self) {
        // What the service node may have, whether or not it said so.
        let mut asked = BTreeSet::new();
        let mut retry = FIRST_RETRY;
        while let Err(failure) = self.hold(&mut asked, &mut retry).await {
            tracing::debug!(peer = %self.link.peer(), %failure, "a filter subscription lapsed");
            let error = (!matches!(failure, Failure::Forgotten)).then(|| failure.to_string());
            self.client.report(&self.link, BTreeSet::new(), error);
            // A change of topics may be what the service node was waiting for.
            if let Ok(Err(_ended)) = timeout(retry, self.assigned.changed()).await {
                return;
            }
            retry = LONGEST_RETRY.min(retry * 2);
        }
    }

    /// Subscribes, follows changes and pings, until something fails.
    async fn hold(&mut self, asked: &mut BTreeSet<FilterTopic>, retry: &mut Duration) -> Result<(), Failure> {
        let mut pinged = Instant::now();
        loop {
            let target = self.assigned.borrow_and_update().clone();
            let mut held = self.client.held_at(&self.link);
            if target != held || target != *asked {
                let surplus = &mem::replace(asked, target.clone()) - &target;
                if let Err(failure) = self.request(Action::Unsubscribe, &surplus).await {
                    asked.extend(surplus);
                    return Err(failure);
                }
                // All are named again. Otherwise, a server that had just forgotten the rest would
                // start afresh with the new ones, and answer every ping.
                let grows = !target.is_subset(&held);
                if grows {
                    self.request(Action::Subscribe, &target).await?;
                }
                held = target;
                self.client.report(&self.link, held.clone(), None);
                if grows {
                    self.client.announce_lapse(&held);
                }
                *retry = FIRST_RETRY;
            }
            let prompted = async {
                sleep_until(pinged + PROMPTED_PING_GAP).await;
                self.doubt.notified().await;
            };
            let due = sleep(self.client.config.ping_interval.saturating_sub(pinged.elapsed()));
            tokio::select! {
                changed = self.assigned.changed() => match changed {
                    Ok(()) => continue,
                    Err(_ended) => return Ok(()),
                },
                () = due, if !held.is_empty() => {}
                () = prompted, if !held.is_empty() => {}
            }
            self.exchange(Request::default()).await?;
            pinged = Instant::now();
        }
    }

    async fn request(&self, action: Action, topics: &BTreeSet<FilterTopic>) -> Result<(), Failure> {
        let topics = Vec::from_iter(topics);
        let by_shard = topics.chunk_by(|one, next| one.shard == next.shard);
        let batches: Vec<_> = by_shard.flat_map(|topics| topics.chunks(MAX_TOPICS_PER_REQUEST)).collect();
        for batch in batches {
            let request = Request {
                action: action.into(),
                pubsub_topic: Some(pubsub_topic(self.client.cluster, batch[0].shard)),
                content_topics: batch.iter().map(|topic| topic.content_topic.clone()).collect(),
                ..Request::default()
            };
            match self.exchange(request).await {
                // A server cannot hold topics that it finds malformed, and would refuse them for ever.
                Err(Failure::Forgotten | Failure::Refused(BAD_REQUEST, _)) if action == Action::Unsubscribe => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    async fn exchange(&self, request: Request) -> Result<(), Failure> {
        let request = Request { request_id: request_id(), ..request }.encode_to_vec();
        let reply = timeout(ANSWER_TIMEOUT, self.link.request(SUBSCRIBE_PROTOCOL, &request, FRAME_LIMIT));
        let reply = reply.await.map_err(|_| StreamError::TimedOut)??;
        let response = Response::decode(reply).map_err(|_| Failure::BadResponse)?;
        match response.status {
            OK => Ok(()),
            NOT_FOUND => Err(Failure::Forgotten),
            status => Err(Failure::Refused(status, printable(response.reason()))),
        }
    }
}
