//! `/admin/v1`: the node's peers and its filter clients.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    routing::get,
};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{Api, Refusal, Shared, bad_request, json::Body, services::peer_address};
use crate::{Peer, PeerId, printable};

/// The protocols that nwaku's statistics count, and whether each makes a peer a service peer.
const PROTOCOLS: [(&str, bool); 8] = [
    ("/vac/waku/relay/2.0.0", true),
    ("/vac/waku/filter-subscribe/2.0.0-beta1", true),
    ("/vac/waku/filter-push/2.0.0-beta1", false),
    ("/vac/waku/store-query/3.0.0", true),
    ("/vac/waku/lightpush/3.0.0", true),
    ("/vac/waku/lightpush/2.0.0-beta1", true),
    ("/vac/waku/peer-exchange/2.0.0-alpha1", true),
    ("/vac/waku/reconciliation/1.0.0", true),
];

/// Picks a peer's relayed shards, or those on which it is in this node's mesh.
type Shards = fn(&Peer) -> &[u16];
const RELAY: Shards = |peer| &peer.shards;
const MESH: Shards = |peer| &peer.mesh;

#[derive(Serialize)]
struct JsonPeer {
    multiaddr: String,
    protocols: Vec<String>,
    shards: Vec<u16>,
    connected: &'static str,
    agent: String,
    origin: &'static str,
}

pub(super) fn routes() -> Router<Arc<Api>> {
    let mut router = Router::new()
        .route("/admin/v1/peers", get(async |State(api): Shared| Json(api.peers(|_| true))).post(connect))
        .route("/admin/v1/peer/{id}", get(one_peer))
        .route("/admin/v1/peers/stats", get(statistics))
        .route("/admin/v1/peers/service", get(service_peers))
        .route("/admin/v1/peers/connected", get(async |State(api): Shared| Json(api.peers(|peer| peer.connected))))
        .route("/admin/v1/peers/connected/on/{shard}", get(connected_on))
        .route("/admin/v1/filter/subscriptions", get(filter_clients));
    for (name, shards) in [("relay", RELAY), ("mesh", MESH)] {
        let all = move |State(api): Shared| async move {
            let relayed = api.relayed_shards()?.into_iter();
            Ok::<_, Refusal>(Json(Vec::from_iter(relayed.map(|shard| api.peers_on(shard, shards)))))
        };
        let one = move |State(api): Shared, Path(shard): Path<u16>| async move {
            api.relayed_shards().map(|_| Json(api.peers_on(shard, shards)))
        };
        router = router
            .route(&format!("/admin/v1/peers/{name}"), get(all))
            .route(&format!("/admin/v1/peers/{name}/on/{{shard}}"), get(one));
    }
    router
}

async fn connect(State(api): Shared, Body(addresses): Body<Vec<String>>) -> Result<&'static str, Refusal> {
    let addresses = addresses.iter().map(|text| peer_address(text)).collect::<Result<Vec<_>, _>>();
    for (index, (address, peer)) in addresses.map_err(bad_request)?.into_iter().enumerate() {
        let failed = |cause| bad_request(format!("Failed to connect to peer at index: {index} - {address}: {cause}"));
        api.connect(address.clone(), peer).await.map_err(failed)?;
    }
    Ok("OK")
}

async fn one_peer(State(api): Shared, Path(id): Path<String>) -> Result<Json<JsonPeer>, Refusal> {
    let id: PeerId = id.parse().map_err(|_| bad_request(format!("{:?} is not a peer id", printable(&id))))?;
    let found = api.peers(|peer| peer.id == id).pop();
    found.map(Json).ok_or((StatusCode::NOT_FOUND, format!("Peer with ID {id} not found")))
}

async fn connected_on(State(api): Shared, Path(shard): Path<u16>) -> Json<Vec<JsonPeer>> {
    Json(api.peers(|peer| peer.shards.contains(&shard)))
}

async fn service_peers(State(api): Shared) -> Json<Vec<JsonPeer>> {
    let mut peers = api.peers(|_| true);
    peers.retain_mut(|peer| {
        peer.protocols.retain(|protocol| PROTOCOLS.contains(&(protocol, true)));
        !peer.protocols.is_empty()
    });
    Json(peers)
}

async fn statistics(State(api): Shared) -> Json<Value> {
    let peers = api.peers(|_| true);
    let count = |counts: &dyn Fn(&JsonPeer) -> bool| json!(peers.iter().filter(|peer| counts(peer)).count());
    let by_state = ["Connected", "NotConnected", "CannotConnect", "CanConnect"]
        .map(|state| (state.to_owned(), count(&|peer| peer.connected == state)));
    let by_protocol = PROTOCOLS.map(|(id, _)| (id.to_owned(), count(&|peer| peer.protocols.iter().any(|it| it == id))));
    let by_shard = |total: &str, shards: Shards| {
        let relayed = api.node.shards();
        let on = |shard: &u16| (shard.to_string(), json!(api.peers(|peer| shards(peer).contains(shard)).len()));
        // Despite its name, nwaku's total is the number of shards.
        Map::from_iter(relayed.iter().map(on).chain([(total.to_owned(), json!(relayed.len()))]))
    };
    Json(json!({
        "Sum": { "Total peers": peers.len() },
        "By Connectedness": Map::from_iter(by_state),
        "Relay peers": by_shard("Total relay peers", RELAY),
        "Mesh peers": by_shard("Total mesh peers", MESH),
        "By Protocols": Map::from_iter(by_protocol),
    }))
}

async fn filter_clients(State(api): Shared) -> Result<Json<Value>, Refusal> {
    let server = api.node.relay().filter.as_ref().ok_or_else(|| bad_request("this node does not serve filter"))?;
    let clients = server.subscriptions().into_iter().map(|(peer, criteria)| {
        let criteria = criteria.iter().map(|(shard, topic)| json!({ "pubsubTopic": **shard, "contentTopic": **topic }));
        json!({ "peerId": peer.to_string(), "filterCriteria": Value::from_iter(criteria) })
    });
    Ok(Json(clients.collect()))
}

impl Api {
    fn peers(&self, shown: impl Fn(&Peer) -> bool) -> Vec<JsonPeer> {
        let states = self.node.relay().net.peers().borrow().clone();
        let describe = |peer: &Peer| JsonPeer {
            multiaddr: peer.addresses.first().map_or_else(|| format!("/p2p/{}", peer.id), ToString::to_string),
            protocols: Vec::from_iter(
                states.get(&peer.id).iter().flat_map(|state| &state.identity.protocols).map(ToString::to_string),
            ),
            shards: peer.shards.clone(),
            connected: match (peer.connected, &peer.last_error) {
                (true, _) => "Connected",
                (false, None) => "NotConnected",
                (false, Some(_)) => "CannotConnect",
            },
            agent: peer.agent.clone(),
            origin: if peer.wanted { "Static" } else { "UnknownOrigin" },
        };
        self.node.peers().borrow().iter().filter(|peer| shown(peer)).map(describe).collect()
    }

    fn peers_on(&self, shard: u16, shards: Shards) -> Value {
        json!({ "shard": shard, "peers": self.peers(|peer| shards(peer).contains(&shard)) })
    }

    fn relayed_shards(&self) -> Result<Vec<u16>, Refusal> {
        let shards = Some(self.node.shards()).filter(|shards| !shards.is_empty());
        shards.ok_or((StatusCode::SERVICE_UNAVAILABLE, "this node does not relay".to_owned()))
    }
}
