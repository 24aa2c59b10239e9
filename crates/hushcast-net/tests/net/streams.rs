use std::{future::ready, time::Duration};

use futures::{AsyncReadExt, future::join_all};
use hushcast_net::{Service, StreamError, StreamProtocol, write_frame};
use tokio::time::timeout;

use crate::support::{TestNet, config, config_for, soon};

const ECHO: StreamProtocol = StreamProtocol::new("/test/echo/1");

fn echo_server() -> TestNet {
    let echo = Service::requests(ECHO, 100, |_, request| ready(request.to_vec()));
    TestNet::with(config(), |builder| builder.serve(echo))
}

#[tokio::test]
async fn hundreds_of_requests_at_once_are_all_answered() {
    let (server, client) = (echo_server(), TestNet::start());
    let link = &client.connect(&server).await;
    let requests = (0..500_u32).map(async |number| {
        let request = number.to_be_bytes();
        assert_eq!(link.request(ECHO, &request, 4).await.unwrap(), request[..]);
    });
    soon(join_all(requests)).await;
}

#[tokio::test]
async fn unknown_protocols_and_oversized_frames_are_errors() {
    let (server, client) = (echo_server(), TestNet::start());
    let link = client.connect(&server).await;
    let unknown = link.request(StreamProtocol::new("/test/unknown/1"), b"", 1).await;
    assert_eq!(unknown.unwrap_err().to_string(), "the peer does not serve /test/unknown/1");
    assert!(matches!(link.request(ECHO, &[0; 101], 200).await, Err(StreamError::Broken(_))));
    assert!(matches!(link.request(ECHO, &[0; 100], 99).await, Err(StreamError::Broken(_))));
    assert_eq!(link.request(ECHO, &[0; 100], 100).await.unwrap().len(), 100);
}

/// libp2p's defaults end idle connections, and streams with no request, after ten seconds.
#[tokio::test]
async fn idle_connections_and_early_streams_outlast_ten_seconds() {
    let without_gossip = config_for("/test/unused/1");
    let (server, client, idle) = (echo_server(), TestNet::start(), TestNet::with(without_gossip, |_| {}));
    let idle_link = idle.connect(&server).await;
    let link = client.connect(&server).await;
    let mut early = join_all((0..20).map(|_| link.open(ECHO))).await;

    let mut peers = idle.net.peers();
    let dropped = peers.wait_for(|peers| peers[&server.id()].link.as_ref() != Some(&idle_link));
    assert!(timeout(Duration::from_secs(12), dropped).await.is_err());

    let mut stream = early.pop().unwrap().unwrap();
    write_frame(&mut stream, b"late").await.unwrap();
    let mut reply = Vec::new();
    soon(stream.read_to_end(&mut reply)).await.unwrap();
    assert_eq!(reply, b"\x04late");
}
