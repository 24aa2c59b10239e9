//! A node's clock, and hushcast's own small protocol for reading a peer's.
//!
//! Stores refuse timestamps that are 20 s off, so a machine with a wrong clock can neither publish
//! nor keep anything until it has been put right. Whom to believe is up to the application.

use std::{
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Instant,
};

use hushcast_net::{Link, Net, Service, StreamError, StreamProtocol};
use prost::Message;

use crate::message::now;

pub(crate) const PROTOCOL: StreamProtocol = StreamProtocol::new("/hushcast/clock/1");
const READ_LIMIT: usize = 64;

/// The system's clock, and a correction in nanoseconds that all clones share.
#[derive(Clone, Default)]
pub(crate) struct Clock(Arc<AtomicI64>);

impl Clock {
    pub(crate) fn now(&self) -> i64 {
        now().saturating_add(self.0.load(Ordering::Relaxed))
    }

    pub(crate) fn correct(&self, nanos: i64) {
        self.0.store(nanos, Ordering::Relaxed);
    }
}

/// What a peer says the time is.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct PeerTime {
    /// Unix nanoseconds on its corrected clock, as the answer arrived.
    #[prost(sint64, tag = "1")]
    pub time: i64,
    /// It keeps this node connected, and so may be taking its time from here.
    #[prost(bool, tag = "2")]
    pub wants_us: bool,
}

pub(crate) fn service(clock: Clock, net: &Net) -> Service {
    let peers = net.peers();
    Service::requests(PROTOCOL, READ_LIMIT, move |link, _| {
        let wants_us = peers.borrow().get(&link.peer()).is_some_and(|peer| !peer.wanted_at.is_empty());
        ready(PeerTime { time: clock.now(), wants_us }.encode_to_vec())
    })
}

pub(crate) async fn ask(link: &Link) -> Result<PeerTime, StreamError> {
    let asked = Instant::now();
    let reply = link.request(PROTOCOL, &[], READ_LIMIT).await?;
    let reading = PeerTime::decode(reply).map_err(std::io::Error::other)?;
    Ok(PeerTime { time: reading.time.saturating_add((asked.elapsed().as_nanos() / 2) as i64), ..reading })
}
