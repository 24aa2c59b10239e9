//! Verdicts that come later.

use futures::FutureExt;
use hushcast_net::{Judgement, Verdict};
use tokio::sync::{mpsc, oneshot};

use crate::support::{TOPIC, TestNet, config, number_of, numbered, soon};

type Cases = mpsc::Receiver<(u64, oneshot::Sender<Verdict>)>;

/// A writer, a relay that leaves each verdict to the test, and a reader.
async fn line() -> ([TestNet; 3], Cases) {
    let (refer, cases) = mpsc::channel(100_000);
    let relay = TestNet::with(config(), |builder| {
        builder.validate(move |_, _, data| {
            let (decide, decided) = oneshot::channel();
            refer.try_send((number_of(&data), decide)).unwrap();
            Judgement::Later(decided.map(|verdict| verdict.unwrap_or(Verdict::Forward)).boxed())
        });
    });
    let (writer, reader) = (TestNet::start(), TestNet::start());
    for end in [&writer, &reader] {
        end.net.add_peer(relay.net.addresses()[0].clone()).unwrap();
        end.until(relay.id(), |peer| !peer.topics.is_empty()).await;
    }
    relay.until(reader.id(), |peer| !peer.mesh.is_empty()).await;
    ([writer, relay, reader], cases)
}

#[tokio::test]
async fn late_verdicts_keep_the_order_and_outlive_the_source() {
    let ([writer, relay, mut reader], mut cases) = line().await;
    let mut pending = Vec::new();
    for number in 0..3 {
        writer.publish(number, 100).await;
        pending.push(soon(cases.recv()).await.unwrap().1);
    }
    let gone = writer.id();
    writer.net.shutdown().await;
    soon(relay.net.peers().wait_for(|peers| !peers.contains_key(&gone))).await.unwrap();
    for verdict in [Verdict::Forward, Verdict::Reject, Verdict::Forward] {
        pending.pop().unwrap().send(verdict).unwrap();
        tokio::task::yield_now().await;
    }
    assert_eq!([reader.hear().await, reader.hear().await], [0, 2]);
}

#[tokio::test]
async fn a_slow_check_holds_its_source_back_and_loses_nothing() {
    const COUNT: u64 = 3000;
    let ([writer, _relay, mut reader], mut cases) = line().await;
    let write = async {
        for number in 0..COUNT {
            writer.net.publish(TOPIC.to_owned(), numbered(number, 1024)).await.unwrap();
        }
    };
    let check = async {
        let mut most_waiting = 0;
        for _ in 0..COUNT {
            let case = cases.recv().await;
            for _ in 0..20 {
                tokio::task::yield_now().await;
            }
            most_waiting = most_waiting.max(cases.len());
            drop(case);
        }
        most_waiting
    };
    let ((), most_waiting) = soon(async { tokio::join!(write, check) }).await;
    assert!(most_waiting < 300, "{most_waiting}");
    for number in 0..COUNT {
        assert_eq!(reader.hear().await, number);
    }
}
