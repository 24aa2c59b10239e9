use std::{fs, io::BufRead, path::Path};

use hushcast_testkit::{JsWaku, self_signed};
use hushcast_waku::{Bootstrap, Certificate, Config, DiscoveryConfig, Node};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use crate::support::*;

fn listening(layers: &str, certificate: Option<Certificate>) -> Config {
    Config { bind: vec![format!("/ip4/127.0.0.1/tcp/0/{layers}").parse().unwrap()], certificate, ..store() }
}

fn certificate(folder: &Path) -> Option<Certificate> {
    let (chain, key) = self_signed(folder).unwrap();
    Some(Certificate::read(&chain, &key).unwrap())
}

#[tokio::test]
async fn messages_cross_each_kind_of_websocket() {
    let certificate = certificate(tempfile::tempdir().unwrap().path());
    for layers in ["ws", "wss", "tls/ws"] {
        let server = start(listening(layers, certificate.clone())).await;
        let address = &server.addresses()[0];
        assert!(address.to_string().contains(&format!("/{layers}/p2p/")), "{address}");
        let (client, id) = join(Config { certificate: certificate.clone(), ..light() }, address).await;
        let (_filter, mut pushes) = subscribe(&client).await;
        let hash = client.lightpush(id, 0, message(0, LARGE)).await.unwrap().hash;
        assert_eq!(next_hash(&mut pushes).await, hash);
    }
}

#[tokio::test]
async fn unknown_certificate_is_not_trusted() {
    let server = start(listening("wss", certificate(tempfile::tempdir().unwrap().path()))).await;
    let client = start(Config { peers: server.addresses(), ..light() }).await;
    let error = until(&client, server.peer_id(), |peer| peer.last_error.is_some()).await.last_error.unwrap();
    assert!(error.contains("certificate"), "{error}");
}

#[tokio::test]
async fn missing_and_mismatched_certificates_are_explained() {
    let error = Node::start(listening("wss", None)).await.unwrap_err().to_string();
    assert!(error.contains("needs a TLS certificate"), "{error}");

    let (one, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let ((chain, key), (_, other_key)) = (self_signed(one.path()).unwrap(), self_signed(other.path()).unwrap());
    let hollow = one.path().join("hollow.pem");
    fs::write(&hollow, fs::read_to_string(&chain).unwrap().replace("CERTIFICATE", "PRIVATE KEY")).unwrap();
    for (chain, key, expected) in [
        (&key, &key, "cannot read a certificate"),
        (&chain, &chain, "cannot read a private key"),
        (&chain, &hollow, "cannot read a private key"),
        (&chain, &one.path().join("absent"), "cannot read a private key"),
        (&chain, &other_key, "belong together"),
    ] {
        let error = Certificate::read(chain, key).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Node.js 22 and js-waku: run `npm ci` in hushcast-testkit/js-waku"]
async fn js_waku_is_served_as_a_light_client() {
    let folder = tempfile::tempdir().unwrap();
    let certificate = certificate(folder.path());
    for layers in ["ws", "wss"] {
        // It serves nothing, so that the client stays with the first node for everything else.
        let bare = Config { store: None, serve_lightpush: false, filter_server: None, ..listening("ws", None) };
        let other = start(Config { discovery: Some(DiscoveryConfig::default()), ..bare }).await;
        let discovery = Some(DiscoveryConfig { bootstrap: vec![Bootstrap::Enr(other.enr())], ..Default::default() });
        let server = start(Config { discovery, ..listening(layers, certificate.clone()) }).await;
        until(&server, other.peer_id(), |peer| peer.connected).await;

        let address = server.addresses()[0].to_string();
        let mut client = JsWaku::start(&address, CLUSTER, SHARDS, &folder.path().join("chain.pem")).unwrap();
        let mut lines = client.steps().unwrap().lines();
        for (step, result) in [
            ("connect", json!("/mplex/6.7.0")),
            ("subscribe", json!(true)),
            ("lightpush", json!(1)),
            ("legacy lightpush", json!(1)),
            ("large lightpush", json!(1)),
            ("filter", json!([1, 2, 140_000])),
            ("store", json!([1, 2, 140_000])),
            ("unsubscribe", json!(true)),
            ("peer exchange", json!([other.peer_id().to_string()])),
        ] {
            let line;
            (line, lines) = soon(spawn_blocking(move || (lines.next(), lines))).await.unwrap();
            let line: Value = serde_json::from_str(&line.expect(step).unwrap()).unwrap();
            assert_eq!(line, json!({ "step": step, "result": result }), "over {layers}");
        }
        for protocol in ["lightpush/3.0.0", "lightpush/2.0.0-beta1"] {
            assert!(metric(&server, &format!("waku_served_streams_total{{protocol=\"/vac/waku/{protocol}\"}}")) > 0);
        }
    }
}
