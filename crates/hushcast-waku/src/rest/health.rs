//! `/health`, `/info` and `/version`.

use std::sync::Arc;

use axum::{Json, Router, extract::State, routing::get};
use serde_json::{Value, json};

use super::{Api, Shared};
use crate::{Multiaddr, Peer, node::AGENT};

/// As in nwaku, a relay is well connected once its meshes can reach their least size, and a light
/// node once it has a spare of each service.
const ENOUGH_RELAYS: usize = 4;
const ENOUGH_SERVICES: usize = 2;

pub(super) fn routes() -> Router<Arc<Api>> {
    let about = Router::new().route("/info", get(info)).route("/version", get(async || format!("\"{AGENT}\"")));
    Router::new().route("/health", get(health)).merge(about.clone()).nest("/debug/v1", about)
}

async fn info(State(api): Shared) -> Json<Value> {
    let addresses = Value::from_iter(api.node.addresses().iter().map(Multiaddr::to_string));
    Json(json!({ "listenAddresses": addresses, "enrUri": api.node.enr().to_string() }))
}

async fn health(State(api): Shared) -> Json<Value> {
    let relay = api.node.relay();
    let (shards, peers) = (relay.shards(), api.node.peers().borrow().clone());
    let count = |counts: &dyn Fn(&Peer) -> bool| peers.iter().filter(|peer| peer.connected && counts(peer)).count();
    let relays = count(&|peer| peer.shards.iter().any(|shard| shards.contains(shard)));
    let (pushers, stores, filters) = (count(&|it| it.lightpush), count(&|it| it.store), count(&|it| it.filter));
    let serves = |name: &str| relay.net.protocols().iter().any(|protocol| protocol.as_ref().contains(name));
    let has_group = relay.rln.as_ref().is_some_and(|rln| rln.status().borrow().root.is_some());

    let protocols = [
        ("Relay", !shards.is_empty(), relays > 0, "No connected peers"),
        ("Lightpush", serves("/lightpush/3"), relays > 0, "No relay peers"),
        ("Legacy Lightpush", serves("/lightpush/2"), relays > 0, "No relay peers"),
        ("Filter", serves("/filter-subscribe/"), relays > 0, "No relay peers"),
        ("Store", serves("/store-query/"), true, ""),
        ("Peer Exchange", serves("/peer-exchange/"), true, ""),
        ("Rendezvous", false, false, ""),
        ("Mix", false, false, ""),
        ("Lightpush Client", true, pushers > 0, "No connected peer serves lightpush"),
        ("Legacy Lightpush Client", true, pushers > 0, "No connected peer serves lightpush"),
        ("Store Client", true, stores > 0 || relay.archiver.is_some(), "No connected peer has a store"),
        ("Filter Client", true, filters > 0, "No connected peer serves filter"),
        ("Rln Relay", relay.rln.is_some(), has_group, "The group has not been read"),
    ];
    let protocols = protocols.map(|(name, mounted, ready, why_not)| match (mounted, ready) {
        (false, _) => json!({ name: "NOT_MOUNTED" }),
        (true, true) => json!({ name: "READY" }),
        (true, false) => json!({ name: "NOT_READY", "desc": why_not }),
    });
    let (connections, enough) =
        if shards.is_empty() { (pushers.min(stores).min(filters), ENOUGH_SERVICES) } else { (relays, ENOUGH_RELAYS) };
    let status = match connections {
        0 => "Disconnected",
        few if few < enough => "PartiallyConnected",
        _ => "Connected",
    };
    Json(json!({ "nodeHealth": "READY", "connectionStatus": status, "protocolsHealth": protocols }))
}
