//! RLN among real nodes, with the group in a file.

use std::{
    fs,
    num::NonZeroU32,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering},
    },
    time::SystemTime,
};

use futures::{FutureExt, future::BoxFuture};
use hushcast_waku::*;
use tempfile::TempDir;

use crate::support::*;

const SECOND: i64 = 1_000_000_000;
/// So long that no test meets the end of one.
const EPOCH: NonZeroU32 = NonZeroU32::MAX;

/// Counts up, whatever the epoch.
#[derive(Debug, Default)]
pub struct Counter(AtomicU16);

impl MessageIds for Counter {
    fn take(&self, _: i64, _: Spender) -> BoxFuture<'_, Option<u16>> {
        async { Some(self.0.fetch_add(1, Ordering::Relaxed)) }.boxed()
    }
}

pub fn member(settings: RlnConfig, credential: &Credential) -> RlnConfig {
    RlnConfig { credential: Some(credential.clone()), message_ids: Some(Arc::new(Counter::default())), ..settings }
}

pub async fn status(node: &Node, condition: impl Fn(&RlnStatus) -> bool) -> RlnStatus {
    let mut status = node.rln().unwrap().status();
    soon(status.wait_for(|status| status.settled && condition(status))).await.unwrap().clone()
}

pub fn refused(node: &Node, reason: &str) -> u64 {
    let (metrics, name) = (node.metrics(), format!("waku_rln_refused_total{{reason=\"{reason}\"}}"));
    if metrics.contains(&name) { sample(&metrics, &name) } else { 0 }
}

struct List(TempDir);

impl List {
    fn of(members: &[&Credential]) -> Self {
        let list = Self(tempfile::tempdir().unwrap());
        list.write(members);
        list
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("members")
    }

    fn write(&self, members: &[&Credential]) {
        let draft = self.0.path().join("draft");
        fs::write(&draft, String::from_iter(members.iter().map(|member| member.line() + "\n"))).unwrap();
        fs::rename(draft, self.path()).unwrap();
    }

    fn settings(&self) -> RlnConfig {
        RlnConfig::new(RlnGroup::File(self.path()), EPOCH)
    }
}

fn enforcing(config: Config, settings: RlnConfig) -> Config {
    Config { rln: Some(settings), ..config }
}

async fn proven(prover: &Node, number: u64, id: u16) -> WakuMessage {
    let mut message = message(number, 100);
    prover.rln().unwrap().prove(&mut message, id).await.unwrap();
    message
}

/// A sender that checks nothing, an honest relay, and behind it a reader that would take anything.
struct Line {
    sender: Node,
    relay: Node,
    _reader: Node,
    heard: Subscription,
}

impl Line {
    async fn new(settings: RlnConfig) -> Self {
        let relay = start(enforcing(relay(), settings)).await;
        let (reader, _) = join(crate::support::relay(), &relay.addresses()[0]).await;
        until(&relay, reader.peer_id(), |peer| peer.mesh.contains(&0)).await;
        let (sender, _) = join(light(), &relay.addresses()[0]).await;
        Self { sender, relay, heard: reader.subscribe(), _reader: reader }
    }

    /// Also shows that nothing has passed since the last call, as a sender's messages keep their order.
    async fn passes(&mut self, message: WakuMessage) {
        let published = self.sender.publish(0, message).await.unwrap();
        assert_eq!(next_hash(&mut self.heard).await, published.hash);
    }

    async fn stops(&self, message: WakuMessage, reason: &str) {
        let before = refused(&self.relay, reason);
        self.sender.publish(0, message).await.unwrap();
        eventually(async || refused(&self.relay, reason) == before + 1).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_members_messages_within_its_quota_pass_the_first_honest_relay() {
    let [alice, stranger] = [3, 3].map(|limit| Credential::generate(limit).unwrap());
    let (list, strangers_list) = (List::of(&[&alice]), List::of(&[&alice, &stranger]));
    let mut line = Line::new(list.settings()).await;
    let prover = start(enforcing(light(), member(list.settings(), &alice))).await;
    let outsider = start(enforcing(light(), member(strangers_list.settings(), &stranger))).await;

    let first = proven(&prover, 0, 0).await;
    line.passes(first.clone()).await;
    line.stops(message(1, 100), "missing").await;
    line.stops(proven(&outsider, 2, 0).await, "unknown_root").await;

    let second = proven(&prover, 3, 1).await;
    let mut tampered = second.rate_limit_proof.clone().unwrap().to_vec();
    tampered[10] ^= 1;
    line.stops(WakuMessage { rate_limit_proof: Some(tampered.into()), ..second.clone() }, "invalid").await;
    line.stops(WakuMessage { payload: "swapped".into(), ..second.clone() }, "invalid").await;
    line.stops(WakuMessage { rate_limit_proof: Some("junk".into()), ..second.clone() }, "malformed").await;
    // The forgeries have not used up the id.
    line.passes(second).await;

    line.stops(WakuMessage { meta: Some("again".into()), ..first }, "repeated").await;
    line.passes(proven(&prover, 4, 2).await).await;
    assert_eq!(prover.rln().unwrap().prove(&mut message(5, 100), 3).await, Err(RlnError::QuotaSpent));
    line.stops(proven(&prover, 5, 2).await, "over_quota").await;
    assert_eq!(metric(&line.relay, "waku_relay_rejected_total"), 6);

    // Each of those lowered the sender's score, and a few more cost it the connection.
    let mut junk = 100..;
    eventually(async || {
        let _cut_off = line.sender.publish(0, message(junk.next().unwrap(), 100)).await;
        metric(&line.relay, "waku_unfit_connections_total") > 0
    })
    .await;
    assert_eq!((line.heard.try_recv(), metric(&line.relay, "waku_relay_messages_total")), (None, 3));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_proof_of_an_old_epoch_stops_with_its_own_timestamp_and_with_a_fresh_one() {
    let alice = Credential::generate(3).unwrap();
    let list = List::of(&[&alice]);
    let settings = || RlnConfig { epoch_seconds: NonZeroU32::new(60).unwrap(), ..list.settings() };
    let mut line = Line::new(settings()).await;
    let prover = start(enforcing(light(), member(settings(), &alice))).await;
    prover.correct_clock(-120 * SECOND);
    let old = proven(&prover, 0, 0).await;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as i64;
    line.stops(WakuMessage { timestamp: Some(now), ..old.clone() }, "epoch").await;
    line.stops(old, "timestamp").await;
    prover.correct_clock(0);
    line.passes(proven(&prover, 1, 0).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn changes_to_the_list_are_followed_and_a_broken_one_changes_nothing() {
    let [alice, bob] = [9, 9].map(|limit| Credential::generate(limit).unwrap());
    let (list, old_copy) = (List::of(&[&alice]), List::of(&[&alice]));
    let mut line = Line::new(list.settings()).await;
    let alices = start(enforcing(light(), member(old_copy.settings(), &alice))).await;
    let bobs = start(enforcing(light(), member(list.settings(), &bob))).await;
    assert_eq!(bobs.rln().unwrap().prove(&mut message(0, 100), 0).await, Err(RlnError::NotMember));

    let dials_only = enforcing(Config::new(CLUSTER, SHARDS), old_copy.settings());
    let (outdated, _) = join(dials_only, &line.relay.addresses()[0]).await;
    until(&line.relay, outdated.peer_id(), |peer| peer.mesh.contains(&0)).await;
    let mut overheard = outdated.subscribe();

    list.write(&[&alice, &bob]);
    status(&bobs, |status| status.limit == Some(9)).await;
    line.passes(proven(&bobs, 1, 0).await).await;
    // It is told to ask a store, and does not blame the relay.
    assert_eq!(soon(overheard.recv()).await, Some(Delivery::Missed(1)));
    assert_eq!(metric(&outdated, "waku_relay_rejected_total"), 0);
    drop(outdated);
    line.passes(proven(&alices, 2, 0).await).await;

    fs::write(list.path(), "not a member").unwrap();
    let broken = status(&line.relay, |status| status.unreadable.is_some()).await;
    assert!(broken.unreadable.unwrap().to_string().contains("line 1"));
    line.passes(proven(&bobs, 3, 1).await).await;

    list.write(&[&bob]);
    status(&line.relay, |status| status.members == Some(1)).await;
    status(&bobs, |status| status.members == Some(1)).await;
    line.stops(proven(&alices, 4, 1).await, "doubtful_root").await;
    line.passes(proven(&bobs, 5, 2).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn lightpush_checks_proofs_and_lends_its_quota_only_if_told_to() {
    let [alice, owner] = [2, 1].map(|limit| Credential::generate(limit).unwrap());
    let list = List::of(&[&alice, &owner]);
    let code = |outcome: Result<Published, LightpushError>| match outcome {
        Ok(_) => 200,
        Err(LightpushError::Refused { status, .. }) => status,
        Err(error) => panic!("{error}"),
    };
    for (sponsor, answers) in [(false, [504, 504]), (true, [200, 504])] {
        let server = start(enforcing(store(), RlnConfig { sponsor, ..member(list.settings(), &owner) })).await;
        let (stranger, id) = join(light(), &server.addresses()[0]).await;
        for (number, answer) in (0..).zip(answers) {
            assert_eq!(code(stranger.lightpush(id, 0, message(number, 100)).await), answer);
        }
        let (client, _) = join(enforcing(light(), member(list.settings(), &alice)), &server.addresses()[0]).await;
        let largest = (LARGE - 400..LARGE).rev().map(|size| message(2, size));
        for message in largest {
            match client.lightpush(id, 0, message).await {
                Err(LightpushError::Invalid(PublishError::TooLarge { .. })) => {}
                outcome => {
                    assert_eq!(code(outcome), 200);
                    break;
                }
            }
        }
        assert_eq!(code(client.lightpush(id, 0, proven(&client, 3, 0).await).await), 420);
        assert_eq!(refused(&server, "over_quota"), 1);
    }
}
