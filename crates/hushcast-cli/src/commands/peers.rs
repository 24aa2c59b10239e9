//! `peers`.

use clap::{Args, Subcommand};
use hushcast::{Multiaddr, PeerStatus};
use serde_json::{Value, json};

use crate::failure::Outcome;
use crate::session::Session;

#[derive(Args)]
pub struct Peers {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// List the named peers and those that have connected (the default)
    List,
    /// Stay connected to a node from now on
    Add {
        /// Its address, ending in /p2p/ and its id
        #[arg(value_name = "MULTIADDR", value_parser = address)]
        address: Multiaddr,
        /// Its cluster; a home that has no channel yet moves there
        #[arg(long, value_name = "N")]
        cluster: Option<u16>,
        /// How many shards that cluster has
        #[arg(long, value_name = "N")]
        shard_count: Option<u16>,
    },
    /// Forget a peer
    Remove {
        /// Its id, or one of its addresses
        peer: String,
    },
}

pub fn address(text: &str) -> Result<Multiaddr, &'static str> {
    text.parse().map_err(|_| "write it as `up` prints it, like /ip4/192.0.2.1/tcp/60000/p2p/16Uiu2...")
}

pub fn peer_json(peer: &PeerStatus) -> Value {
    json!({
        "peer_id": peer.peer_id, "addrs": peer.addresses, "named": peer.named, "connected": peer.connected,
        "agent": peer.agent, "store": peer.store, "shards": peer.shards, "error": peer.error,
    })
}

pub async fn run(session: &mut Session, args: Peers) -> Outcome {
    match args.action.unwrap_or(Action::List) {
        Action::Add { address, cluster, shard_count } => {
            session.home().await?.add_peer(&address, cluster, shard_count).await?;
            Ok(session
                .output
                .result(json!({ "event": "added", "addr": address.to_string() }), format!("Added {address}."))?)
        }
        Action::Remove { peer } => {
            session.home().await?.remove_peer(&peer).await?;
            Ok(session.output.result(json!({ "event": "removed", "peer": peer }), format!("Removed {peer}."))?)
        }
        Action::List => {
            let status = session.current_home().await?.status().await?;
            let rows = status.peers.iter().map(|peer| {
                let state = match (peer.connected, peer.named) {
                    (true, true) => "connected",
                    (true, false) if status.discovering => "unnamed",
                    (true, false) => "visiting",
                    (false, _) => "unreachable",
                };
                let store = if peer.store { "yes" } else { "-" };
                let address = peer.addresses.first().unwrap_or(&peer.peer_id);
                (peer_json(peer), [address, state, store, peer.error.as_ref().unwrap_or(&peer.agent)].map(String::from))
            });
            Ok(session.output.list(["PEER", "STATE", "STORE", ""], rows.collect())?)
        }
    }
}
