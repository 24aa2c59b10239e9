//! RLN with the group on a real EVM node. `hushcast-testkit` says how to run these.

use std::{fs, num::NonZeroU32, time::Duration};

use hushcast_testkit::{Evm, free_port};
use hushcast_waku::*;
use tokio::task::block_in_place;

use crate::{
    nwaku::{hello_json, nwaku, rest, wait_for_mesh},
    rln::{member, status},
    support::*,
};

const EPOCH_SECONDS: u32 = 600;

fn settings(url: &str, contract: &str, chain_id: u64) -> RlnConfig {
    let (rpc, contract) = (url.parse().unwrap(), contract.parse().unwrap());
    RlnConfig::new(RlnGroup::Chain { rpc, contract, chain_id: Some(chain_id) }, NonZeroU32::new(EPOCH_SECONDS).unwrap())
}

fn on(evm: &Evm, config: Config, credential: Option<&Credential>) -> Config {
    let settings = settings(&evm.url(), Evm::REGISTRY, Evm::CHAIN_ID);
    Config { rln: Some(credential.into_iter().fold(settings, member)), ..config }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs anvil and solc"]
async fn membership_on_a_chain_is_followed_and_outlasts_an_outage() {
    let evm = block_in_place(Evm::start).unwrap();
    let [alice, bob] = [100, 100].map(|limit| Credential::generate(limit).unwrap());
    evm.register(&alice.commitment_hex(), 7).unwrap();
    let hub = start(on(&evm, relay(), None)).await;
    let mut heard = hub.subscribe();
    let (alices, _) = join(on(&evm, light(), Some(&alice)), &hub.addresses()[0]).await;
    let (bobs, _) = join(on(&evm, light(), Some(&bob)), &hub.addresses()[0]).await;
    let mut passes = async |node: &Node, number| {
        let published = node.publish(0, message(number, 100)).await.unwrap();
        assert_eq!(next_hash(&mut heard).await, published.hash);
    };

    assert_eq!(status(&alices, |_| true).await.limit, Some(7));
    passes(&alices, 0).await;
    assert_eq!(bobs.publish(0, message(1, 100)).await, Err(RlnError::NotMember.into()));
    evm.register(&bob.commitment_hex(), 5).unwrap();
    status(&bobs, |status| status.limit == Some(5)).await;
    passes(&bobs, 2).await;
    passes(&alices, 3).await;
    evm.erase(&alice.commitment_hex()).unwrap();
    status(&alices, |status| status.limit.is_none()).await;
    assert_eq!(alices.publish(0, message(4, 100)).await, Err(RlnError::NotMember.into()));

    let nowhere = format!("http://127.0.0.1:{}/v3/a-key-that-is-a-secret", free_port().unwrap());
    for (settings, cause) in [
        (settings(&evm.url(), Evm::REGISTRY, 59141), "serves chain 1234, and the RLN registry is on chain 59141"),
        (settings(&evm.url(), &"11".repeat(20), Evm::CHAIN_ID), "no RLN registry at 0x1111"),
        (settings(&nowhere, Evm::REGISTRY, Evm::CHAIN_ID), "cannot be reached"),
    ] {
        let node = start(Config { rln: Some(settings), ..light() }).await;
        let error = status(&node, |_| true).await.unreadable.unwrap().to_string();
        assert!(error.contains(cause) && !error.contains("secret"), "{error}");
    }

    let latest = status(&alices, |_| true).await.root;
    status(&hub, |status| status.root == latest).await;
    drop(evm);
    status(&bobs, |status| status.unreadable.is_some()).await;
    passes(&bobs, 5).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs anvil, solc and nwaku: set NWAKU"]
async fn proofs_pass_both_ways_with_nwaku_on_the_same_registry() {
    let evm = block_in_place(Evm::start).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let [its_keystore, our_keystore] = ["its", "ours"].map(|name| folder.path().join(name));
    for keystore in [&its_keystore, &our_keystore] {
        block_in_place(|| evm.nwaku_keystore(keystore, "pässword", 50)).unwrap();
    }
    let file = fs::read(our_keystore).unwrap();
    assert_eq!(Credential::from_keystore(&file, "password", |_| true).err(), Some(KeystoreError::Password));
    let imported = Credential::from_keystore(&file, "pässword", |_| true).unwrap();
    assert_eq!((imported.limit, imported.registration.unwrap().index), (50, 1));

    let flags = evm.nwaku_flags(EPOCH_SECONDS, 50, Some((&its_keystore, "pässword")));
    let nwaku = nwaku(&Vec::from_iter(flags.iter().map(String::as_str).chain(["--lightpush=true"])));
    let (reader, _) = join(on(&evm, relay(), None), nwaku.multiaddr()).await;
    let mut heard = reader.subscribe();
    wait_for_mesh(&nwaku, &reader).await;
    let (writer, id) = join(on(&evm, light(), Some(&imported)), nwaku.multiaddr()).await;
    let mut numbers = 0..;
    // nwaku reads the root every 5 s, the first time too. Asking by lightpush costs no score.
    let mut until_it_knows = async |node: &Node, heard: &mut Subscription| {
        let mut pace = tokio::time::interval(Duration::from_secs(1));
        let pushed = soon(async {
            loop {
                pace.tick().await;
                match node.lightpush(id, 0, message(numbers.next().unwrap(), 100)).await {
                    Err(LightpushError::Refused { status: 420, .. }) => {}
                    outcome => break outcome.unwrap(),
                }
            }
        });
        assert_eq!(pushed.await.hash, next_hash(heard).await);
    };
    let from_nwaku = async |heard: &mut Subscription| {
        rest(&nwaku, "POST", &format!("/relay/v1/messages/{SHARD_0}"), &hello_json());
        let Some(Delivery::Message(received)) = soon(heard.recv()).await else { panic!() };
        assert!(received.message.payload == "hello" && received.message.rate_limit_proof.is_some());
    };

    until_it_knows(&writer, &mut heard).await;
    from_nwaku(&mut heard).await;
    assert_eq!(writer.publish(0, message(100, LARGE - 400)).await.unwrap().hash, next_hash(&mut heard).await);
    // nwaku does check: the same id again gets no further.
    let mut again = message(101, 100);
    writer.rln().unwrap().prove(&mut again, 49).await.unwrap();
    assert_eq!(writer.lightpush(id, 0, again.clone()).await.unwrap().hash, next_hash(&mut heard).await);
    again.payload = "another".into();
    writer.rln().unwrap().prove(&mut again, 49).await.unwrap();
    assert!(matches!(writer.lightpush(id, 0, again).await, Err(LightpushError::Refused { status: 420, .. })));

    let newcomer = Credential::generate(50).unwrap();
    evm.register(&newcomer.commitment_hex(), 50).unwrap();
    let (newcomers, _) = join(on(&evm, light(), Some(&newcomer)), nwaku.multiaddr()).await;
    until_it_knows(&newcomers, &mut heard).await;
    from_nwaku(&mut heard).await;
    assert_eq!(writer.publish(0, message(102, 100)).await.unwrap().hash, next_hash(&mut heard).await);
    assert_eq!(metric(&reader, "waku_relay_rejected_total"), 0);
}
