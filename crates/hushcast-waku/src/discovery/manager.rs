//! The task that carries out the book's plans.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use hushcast_net::{PeerState, Peers};
use tokio::time::sleep;

use super::{Shared, book::Neighbour, file::PeersFile, offer::Offer};
use crate::{PeerId, lock, sharding::shard_of};

const TICK: Duration = Duration::from_secs(1);
/// A busy node's peers change all the time, and a plan looks at every one.
const SHORTEST_TICK: Duration = Duration::from_millis(50);

pub(super) async fn run(shared: Arc<Shared>, mut file: PeersFile) {
    let Shared { net, book, news } = &*shared;
    let cluster = lock(book).cluster;
    let mut peers = net.peers();
    let mut dials = FuturesUnordered::new();
    loop {
        let neighbours = neighbours(cluster, &peers.borrow_and_update());
        let plan = lock(book).plan(&neighbours, (Instant::now(), SystemTime::now()), &mut rand::rng());
        if let Some(link) = plan.hang_up.and_then(|peer| net.link(peer).ok()) {
            link.refuse("this node has enough other peers".to_owned());
        }
        let dial = |(peer, addresses)| net.dial(peer, addresses).map(move |outcome| (peer, outcome));
        dials.extend(plan.dial.into_iter().map(dial));
        let met = lock(book).met();
        file.save(met).await;

        let change = async {
            sleep(SHORTEST_TICK).await;
            tokio::select! {
                changed = peers.changed() => changed.is_ok(),
                () = news.notified() => true,
                () = sleep(TICK) => true,
            }
        };
        let failures = async {
            while let Some((peer, outcome)) = dials.next().await {
                if let Err(error) = outcome {
                    tracing::debug!(%peer, error, "cannot reach a discovered peer");
                    lock(book).dial_failed(peer, Instant::now(), &mut rand::rng());
                    news.notify_one();
                }
            }
            std::future::pending().await
        };
        let running = tokio::select! {
            running = change => running,
            never = failures => never,
        };
        if !running {
            return;
        }
    }
}

fn neighbours(cluster: u16, peers: &Peers) -> BTreeMap<PeerId, Neighbour> {
    let neighbour = |peer: &PeerState| Neighbour {
        offer: Offer::observed(cluster, peer),
        wanted: !peer.wanted_at.is_empty(),
        mesh: peer.mesh.iter().filter_map(|topic| shard_of(cluster, topic)).collect(),
    };
    peers.iter().filter(|(_, peer)| peer.link.is_some()).map(|(&id, peer)| (id, neighbour(peer))).collect()
}
