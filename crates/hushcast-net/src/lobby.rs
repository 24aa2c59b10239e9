//! Connections that have yet to show that they are of use.
//!
//! Refusing the next one when there are too many would let silent ones lock everybody out. So another is closed
//! in its place: the oldest of the largest crowd.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
    convert::Infallible,
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt,
    future::{AbortHandle, Abortable},
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
    time::{sleep, sleep_until},
};

use crate::{addresses::origin, limits::Pace};

/// Connections that were told to go, and whose sockets may still be open, before accepting waits for them.
const MAX_LEAVING: usize = 16;
const REQUESTS_PER_SECOND: u32 = 1000;
/// After a failure to accept, as for want of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Those from one address that have spoken, or those from there that have not.
type Crowd = (Option<IpAddr>, bool);

#[derive(Default)]
struct Guests {
    arrivals: u64,
    /// By order of arrival.
    crowds: BTreeMap<Crowd, BTreeMap<u64, AbortHandle>>,
    seated: HashMap<u64, Crowd>,
    leaving: HashSet<u64>,
}

impl Guests {
    fn seat(&mut self, number: u64, crowd: Crowd, connection: AbortHandle) {
        self.seated.insert(number, crowd);
        self.crowds.entry(crowd).or_default().insert(number, connection);
    }

    fn unseat(&mut self, number: u64) -> Option<(Crowd, AbortHandle)> {
        let crowd = self.seated.remove(&number)?;
        let members = self.crowds.get_mut(&crowd)?;
        let connection = members.remove(&number)?;
        if members.is_empty() {
            self.crowds.remove(&crowd);
        }
        Some((crowd, connection))
    }

    fn dismiss_one(&mut self) -> Option<()> {
        let crowds = self.crowds.values().filter_map(|members| Some((Reverse(members.len()), *members.keys().next()?)));
        let (_, oldest) = crowds.min()?;
        self.leaving.insert(oldest);
        self.unseat(oldest).map(|(_, connection)| connection.abort())
    }
}

/// A limit on a server's connections that never locks a newcomer out. Clones share it.
#[derive(Clone)]
pub struct Lobby(Arc<Shared>);

struct Shared {
    capacity: usize,
    guests: watch::Sender<Guests>,
    requests: Pace,
}

impl Lobby {
    /// With room for this many connections.
    pub fn new(capacity: usize) -> Self {
        let requests = Pace::new(REQUESTS_PER_SECOND, Duration::from_millis(100));
        Self(Arc::new(Shared { capacity, guests: watch::Sender::default(), requests }))
    }

    /// `connection` is aborted if it has to make room.
    pub(crate) fn enter(&self, from: Option<IpAddr>, connection: AbortHandle) -> Seat {
        let mut number = 0;
        self.0.guests.send_modify(|guests| {
            if guests.seated.len() >= self.0.capacity {
                guests.dismiss_one();
            }
            guests.arrivals += 1;
            number = guests.arrivals;
            guests.seat(number, (from.map(origin), false), connection);
        });
        Seat { lobby: self.clone(), number }
    }

    /// Waits until another connection may be accepted.
    pub async fn room(&self) {
        let mut guests = self.0.guests.subscribe();
        let _open = guests.wait_for(|guests| guests.leaving.len() < MAX_LEAVING).await;
    }

    /// Runs a connection until it ends, or has to make room.
    pub fn host<F: Future>(&self, from: Option<IpAddr>, converse: impl FnOnce(Seat) -> F) -> Abortable<F> {
        let (connection, registration) = AbortHandle::new_pair();
        Abortable::new(converse(self.enter(from, connection)), registration)
    }

    /// Hosts each connection on a task of its own. They all end when this is dropped.
    pub async fn serve<F>(self, listener: TcpListener, converse: impl Fn(TcpStream, Seat) -> F) -> Infallible
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let mut connections = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                accepted = self.room().then(|()| listener.accept()) => accepted,
                Some(_) = connections.join_next() => continue,
            };
            match accepted {
                Ok((socket, from)) => {
                    let _slower = socket.set_nodelay(true);
                    connections.spawn(self.host(Some(from.ip()), |seat| converse(socket, seat)));
                }
                Err(error) => {
                    tracing::debug!(%error, "cannot accept a connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }
}

/// A connection's place in a [`Lobby`], until it leaves or this is dropped.
pub struct Seat {
    lobby: Lobby,
    number: u64,
}

impl Seat {
    /// Sets it apart from the silent, so that no crowd of those can displace it.
    pub(crate) fn speak(&self) {
        self.lobby.0.guests.send_if_modified(|guests| {
            if let Some(((from, _), connection)) = guests.unseat(self.number) {
                guests.seat(self.number, (from, true), connection);
            }
            false
        });
    }

    /// Waits until a request may be answered. All in the lobby share one rate, which leaves the thread to others.
    pub async fn take_turn(&self) {
        self.speak();
        if let Some(start) = self.lobby.0.requests.charge(1) {
            sleep_until(start).await;
        }
    }

    /// The connection is of use, and no longer makes room for others.
    pub fn leave(&self) {
        self.lobby.0.guests.send_if_modified(|guests| {
            guests.unseat(self.number);
            guests.leaving.remove(&self.number)
        });
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.leave();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn enter(lobby: &Lobby, host: u8) -> (Seat, AbortHandle) {
        let connection = AbortHandle::new_pair().0;
        (lobby.enter(Some([192, 0, 2, host].into()), connection.clone()), connection)
    }

    #[test]
    fn a_crowd_displaces_only_its_own_oldest() {
        let lobby = Lobby::new(5);
        let [known, speaking, elsewhere] = [1, 1, 2].map(|host| enter(&lobby, host));
        known.0.leave();
        speaking.0.speak();
        let silent = Vec::from_iter((0..100).map(|_| enter(&lobby, 1)));
        assert!([known, speaking, elsewhere].iter().all(|(_, connection)| !connection.is_aborted()));
        assert_eq!(silent.iter().position(|(_, connection)| !connection.is_aborted()), Some(97));

        assert!(lobby.room().now_or_never().is_none());
        drop(silent);
        assert!(lobby.room().now_or_never().is_some());
    }
}
