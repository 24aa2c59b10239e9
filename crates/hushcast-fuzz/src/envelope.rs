//! What someone who is no member can send a home: envelopes, requests to join, answers, and letters on a plain topic.

use std::collections::BTreeSet;
use std::time::Duration;

use data_encoding::HEXLOWER;
use ed25519_dalek::{Signer, SigningKey};
use hushcast_proto::noise::{Handshake, Pattern, Side};
use hushcast_proto::{Context, Event, Invite, Kind, NewChannel, NewTopic, PlainTopic, Role, Secret, Source, forge};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::script::{self, encode, step};
use crate::world::{LIAR, START, Stage, VICTIM, World};
use crate::{Reached, Target};

pub const TARGET: Target = Target {
    run,
    seeds,
    goals: &["liar in ours", "admitted", "joined", "unverified in topic", "Gap", "late", "Fork", "Rejected", "shaken"],
};

const TOPIC: &str = "/app/1/alerts/json";

#[derive(Serialize, Deserialize)]
enum Step {
    /// The rest is a Waku payload, with this timestamp.
    Envelope(i64),
    /// From whoever has the victim's invite.
    Request {
        skew: i64,
        framed: bool,
    },
    /// From the owner of what the victim has asked to join.
    Answer {
        framed: bool,
    },
    /// The rest is a payload on the plain topic.
    Plain(i64),
    /// The rest is a letter's body, to be signed with this key.
    Letter {
        key: u8,
        skew: i64,
    },
    /// The rest is the first frame of a handshake.
    Frame(u8),
    Wait(u32),
    Restart,
    /// The victim writes in every channel.
    Send,
}

/// The victim owns a group, reads a plain topic, and has asked to join the liar's group or pair.
fn stage(kind: Kind) -> (Stage, Invite) {
    let mut open = None;
    let stage = Stage::new(2, |world| {
        world.create(VICTIM, "ours", Kind::Group);
        world.admit(VICTIM, LIAR, "ours", Role::Member);
        open = Some(world.invite(VICTIM, "ours", Role::Member));
        let topic = PlainTopic { content_topic: TOPIC.into(), shard: None };
        let topic = Some(NewTopic { topic, history: Duration::from_secs(3600) });
        let new = NewChannel { kind: Kind::Topic, topic, ..NewChannel::default() };
        world.act(VICTIM, |engine, cx| engine.create(cx, "topic", &new)).unwrap();
        world.create(LIAR, "theirs", kind);
        if kind == Kind::Group {
            world.create(LIAR, "theirs/inner", kind);
        }
        let invite = world.invite(LIAR, "theirs", Role::Member);
        world.ask_to_join(VICTIM, &invite);
    });
    (stage, open.unwrap())
}

thread_local! {
    static STAGES: [(Stage, Invite); 2] = [Kind::Group, Kind::Pair].map(stage);
}

fn enter(stage: usize) -> (World, Invite) {
    let (mut world, invite) = STAGES.with(|stages| (stages[stage].0.enter(), stages[stage].1.clone()));
    (world.homes[LIAR].passive, world.homes[LIAR].deaf) = (true, true);
    (world, invite)
}

/// Lends the liar's and the victim's engines.
fn with_both<T>(
    world: &mut World,
    act: impl FnOnce(&mut hushcast_proto::Engine, &hushcast_proto::Engine, &mut Context) -> T,
) -> T {
    let [victim, liar] = world.homes.get_disjoint_mut([VICTIM, LIAR]).unwrap();
    act(&mut liar.engine, &victim.engine, &mut Context { storage: &mut liar.disk, rng: &mut liar.rng, now: world.now })
}

fn run(input: &[u8], reached: &mut Reached) {
    let (stage, pieces) = script::read(input, &[0, 1]);
    let (mut world, invite) = enter(stage);
    for (step, rest) in script::steps(pieces) {
        take(&mut world, &invite, step, rest, reached);
        world.under_way.clear();
    }
    let mut ids = BTreeSet::new();
    for event in world.events("topic") {
        assert!(!matches!(event, Event::Message(message) if !ids.insert(message.id)), "{event:?} came twice");
    }
    let victim = &world.homes[VICTIM].engine;
    let members = victim.status("ours").unwrap().members.len();
    assert!(members <= 3, "the invite has one use");
    reached.extend((members == 3).then(|| "admitted".into()));
    reached.extend(victim.status("theirs").ok().map(|_| "joined".into()));
    world.examine(reached);
}

fn take(world: &mut World, invite: &Invite, step: Step, rest: &[u8], reached: &mut Reached) {
    let now = world.now.wall;
    match step {
        Step::Envelope(timestamp) => {
            world.poll(VICTIM);
            let victim = &mut world.homes[VICTIM];
            let (ours, writes) = (victim.engine.recognises(now, timestamp, rest), victim.disk.writes);
            let done = world.hear(VICTIM, Source::Relay, timestamp, rest);
            assert!(ours || !done && world.homes[VICTIM].disk.writes == writes, "a stranger's envelope writes nothing");
        }
        Step::Request { skew, framed } => {
            let timestamp = now.saturating_add(skew);
            let request = world.act(LIAR, |_, cx| {
                cx.now.wall = timestamp;
                forge::request(cx, invite, framed, rest)
            });
            request.map(|request| world.hear(VICTIM, Source::Relay, timestamp, &request));
        }
        Step::Answer { framed } => {
            let answer = with_both(world, |liar, victim, cx| forge::answer(liar, victim, cx, framed, rest));
            answer.map(|answer| world.hear(VICTIM, Source::Relay, now, &answer));
        }
        Step::Plain(timestamp) => publish(world, timestamp, rest),
        Step::Letter { key, skew } => publish(world, now.saturating_add(skew), &letter(key, rest)),
        Step::Frame(pattern) => {
            let mut responder = handshake(pattern, Side::Responder);
            reached.extend(responder.read(rest).and_then(|_| responder.write(&[])).ok().map(|_| "shaken".into()));
            assert!(responder.finish().is_err());
        }
        Step::Wait(millis) => world.wait(millis),
        Step::Restart => world.restart(VICTIM),
        Step::Send => {
            world.act(VICTIM, |engine, cx| {
                engine.channels().iter().for_each(|channel| _ = engine.send(cx, channel, vec!["text".into()]));
            });
            world.poll(VICTIM);
        }
    }
}

fn publish(world: &mut World, timestamp: i64, payload: &[u8]) {
    let hash = Sha256::new().chain_update(timestamp.to_be_bytes()).chain_update(payload).finalize().into();
    let taken = world.act(VICTIM, |engine, cx| engine.handle_plain(cx, Source::Relay, TOPIC, hash, timestamp, payload));
    taken.expect("no payload damages a home");
    world.poll(VICTIM);
}

fn letter(key: u8, body: &[u8]) -> Vec<u8> {
    let (key, body) = (SigningKey::from_bytes(&[key; 32]), String::from_utf8_lossy(body));
    let signature = HEXLOWER.encode(&key.sign(format!("hushcast/1\n{TOPIC}\n{body}").as_bytes()).to_bytes());
    let key = HEXLOWER.encode(key.verifying_key().as_bytes());
    json!({ "hushcast": 1, "key": key, "body": body, "signature": signature }).to_string().into()
}

fn handshake(pattern: u8, side: Side) -> Handshake {
    let secret = Secret::from([1; 32]);
    let pattern = match pattern % 4 {
        0 => Pattern::K1K1 { remote: secret.exchange_key() },
        1 => Pattern::XK1 { responder: (side == Side::Initiator).then(|| secret.exchange_key()) },
        2 => Pattern::XX,
        _ => Pattern::XXpsk0 { psk: secret.clone() },
    };
    Handshake::new(&pattern, side, &secret, &[], &secret).unwrap()
}

fn seeds() -> Vec<Vec<u8>> {
    let (wait, send) = (|millis| encode(Step::Wait(millis)), encode(Step::Send));
    let body = |seq: u64, nonce: &str| json!({ "seq": seq, "time": START, "nonce": nonce, "text": "{}" }).to_string();
    let numbered = |seq, nonce| step(Step::Letter { key: 1, skew: 0 }, body(seq, nonce));
    let rich = r#"{"time":1,"nonce":"","severity":"critical","title":"t","tags":["a"],"link":"l","base64":"/w=="}"#;
    let request = |framed, bytes: Vec<u8>| step(Step::Request { skew: 0, framed }, bytes);

    let (mut world, _) = enter(0);
    world.act(LIAR, |engine, cx| engine.send(cx, "ours", vec!["text".into()])).unwrap();
    world.poll(LIAR);
    let (_, timestamp, envelope) = world.under_way.pop_front().unwrap();
    let mut stories = vec![
        (0, vec![step(Step::Envelope(timestamp), envelope)]),
        (
            0,
            vec![request(true, encode(("new", [2_u8; 32]))), request(true, encode(("liar", [3_u8; 32]))), send.clone()],
        ),
        (0, vec![request(false, vec![0; 40]), step(Step::Answer { framed: false }, [1, 2])]),
        (
            0,
            vec![
                step(Step::Plain(START), r#"{"severity":"warning"}"#),
                step(Step::Plain(0), letter(2, rich.as_bytes())),
            ],
        ),
        (0, vec![numbered(1, "a"), numbered(4, "b"), wait(40_000), numbered(2, "c"), numbered(1, "d"), send.clone()]),
        (0, vec![step(Step::Letter { key: 3, skew: -900_000 }, body(7, "a")), wait(5000), encode(Step::Restart)]),
        (0, vec![step(Step::Letter { key: 3, skew: 0 }, rich)]),
        (
            0,
            Vec::from_iter((0..4).map(|it| step(Step::Frame(it), handshake(it, Side::Initiator).write(b"x").unwrap()))),
        ),
    ];
    for stage in [0, 1] {
        let welcome = with_both(&mut enter(stage).0, |liar, victim, cx| forge::welcome(liar, victim, cx, "theirs"));
        stories.push((stage, vec![step(Step::Answer { framed: true }, welcome.unwrap()), send.clone(), wait(5000)]));
    }
    stories.iter().map(|(stage, story)| script::write(*stage, story)).collect()
}
