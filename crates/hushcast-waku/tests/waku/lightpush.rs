use hushcast_net::{Service, StreamProtocol};
use hushcast_waku::{Config, LightpushError, Published, WakuMessage};

use crate::{raw::*, support::*};

fn status(outcome: Result<Published, LightpushError>) -> u32 {
    match outcome {
        Err(LightpushError::Refused { status, .. }) => status,
        other => panic!("expected a refusal, got {other:?}"),
    }
}

#[tokio::test]
async fn store_with_no_peers_accepts_keeps_and_delivers() {
    let server = start(store()).await;
    let mut subscription = server.subscribe();
    let (client, id) = join(light(), &server.addresses()[0]).await;
    let hash = client.lightpush(id, 1, message(0, LARGE)).await.unwrap().hash;
    assert_eq!(next_hash(&mut subscription).await, hash);
    assert_eq!(stored(&client, id, &[hash]).await, [hash]);
}

#[tokio::test]
async fn relay_passes_on_a_repeated_push_once() {
    let reader = start(relay()).await;
    let mut subscription = reader.subscribe();
    let (server, _) = join(relay(), &reader.addresses()[0]).await;
    let (client, id) = join(light(), &server.addresses()[0]).await;
    let repeated = WakuMessage { timestamp: Some(1), ..message(0, 8) };
    let first = client.lightpush(id, 0, repeated.clone()).await.unwrap();
    assert_eq!(client.lightpush(id, 0, repeated).await.unwrap(), first);
    let second = client.lightpush(id, 0, message(1, 8)).await.unwrap();
    assert_eq!(second.peers, 1);
    assert_eq!(next_hash(&mut subscription).await, first.hash);
    assert_eq!(next_hash(&mut subscription).await, second.hash);
}

#[tokio::test]
async fn refusals_have_their_status() {
    let server = start(Config { max_message_size: 1024, ..relay() }).await;
    let (client, id) = join(light(), &server.addresses()[0]).await;
    assert_eq!(status(client.lightpush(id, 0, message(0, 8)).await), 505);
    assert_eq!(status(client.lightpush(id, 0, message(0, 1024)).await), 420);
    assert_eq!(status(client.lightpush(id, SHARDS, message(0, 8)).await), 421);
}

#[tokio::test]
async fn peer_with_only_the_legacy_protocol_is_spoken_to_in_it() {
    let server = start(Config { max_message_size: 1024, ..store() }).await;
    let upstream = RawClient::connect(&server.addresses()[0]).await;
    let (link, legacy) = (upstream.link.clone(), StreamProtocol::new("/vac/waku/lightpush/2.0.0-beta1"));
    let mut proxy = bare_swarm();
    proxy.serve(Service::requests(legacy.clone(), 4096, move |_, request| {
        let (link, legacy) = (link.clone(), legacy.clone());
        async move { link.request(legacy, &request, 4096).await.unwrap().to_vec() }
    }));
    let proxy = proxy.start().unwrap();
    let client = start(Config { peers: proxy.addresses().to_vec(), ..light() }).await;
    let id = until(&client, proxy.peer_id(), |peer| peer.lightpush).await.id;

    let hash = client.lightpush(id, 0, message(0, 8)).await.unwrap().hash;
    assert_eq!(stored(&server, server.peer_id(), &[hash]).await, [hash]);
    assert_eq!(status(client.lightpush(id, 0, message(0, 1024)).await), 503);
}
