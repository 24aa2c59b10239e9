//! Holds the code to `vectors.txt`, which `docs/protocol.md` explains.

use std::num::NonZeroU32;

use data_encoding::HEXLOWER;
use rand::SeedableRng;
use rand::rngs::ChaCha20Rng;
use serde_bytes::ByteBuf;

use crate::block::{Block, Header, Mark, Shape};
use crate::conversation::{EpochKey, Era, data_context, heads_context};
use crate::identity::Identity;
use crate::ids::{ConversationId, Epoch, LogId, MAIN};
use crate::message::Entry;
use crate::noise::{Handshake, Pattern, Side};
use crate::ratchet::Ratchet;
use crate::window::day_of;
use crate::{Content, Invite, Rendezvous, Secret, Severity, Topic, Window, codec};

#[test]
fn the_published_vectors_hold() {
    let mut lines = Vec::new();
    let mut text = |name: &str, value: &str| lines.push(format!("{name} = {value}"));
    let hex = |bytes: &[u8]| HEXLOWER.encode(bytes);
    let secret = |byte| Secret::from([byte; 32]);
    let rng = &mut ChaCha20Rng::from_seed([0; 32]);
    let (time, conversation, p) = (1_798_874_100_000, ConversationId([3; 16]), NonZeroU32::new(1000).unwrap());

    let (alice, bob) = (Identity::from_seed(&secret(1)), Identity::from_seed(&secret(2)));
    text("alice.signing", &hex(&alice.public.signing));
    text("alice.exchange", &hex(&alice.public.exchange));
    text("alice.fingerprint", &alice.public.fingerprint());

    let keys = Era::new((1, 0), &secret(4), time).window.keys(day_of(time));
    let topic = Topic::derive(&keys.topic, &data_context(Window::HOUR, time, 2, "critical"), p);
    text("day.topic_secret", &hex(keys.topic.expose()));
    text("topic.heads", &Topic::derive(&keys.topic, &heads_context(Window::HOUR, time), p).content_topic());
    text("topic.data", &topic.content_topic());
    text("topic.data.shard", &topic.shard(8).to_string());

    let content = Content {
        severity: Severity::Critical,
        title: Some("db1".into()),
        tags: vec!["disk".into()],
        ..Content::from("disk full")
    };
    let entry = Entry { time, nonce: [5; 8], content };
    let epoch = Epoch { era: 1, step: 2 };
    let key = EpochKey::first(1, &secret(4)).forward(epoch).unwrap().block_key("critical");
    let (log, shape) = (LogId { channel: MAIN + 1, writer: 0, branch: [6; 8] }, Shape::Whole { entries: 1 });
    let header = Header { log, mark: Mark::start(0).next(epoch, 1), shape, encore: None, previous: [0; 16] };
    let body = key.seal(rng, &[], &codec::encode(&entry));
    let block = codec::encode(&Block::sign(&alice, conversation, header, &body).0);
    text("entry", &hex(&codec::encode(&entry)));
    text("entry.id", &entry.id(&alice.public).to_string());
    text("block.key", &hex(key.expose()));
    text("block", &hex(&block));
    text("envelope", &hex(&keys.seal(rng, time, &(vec![ByteBuf::from(block)], None::<()>))));

    let pattern = Pattern::XXpsk0 { psk: secret(7).derive("invite/psk", &[]) };
    let mut inviter = Handshake::new(&pattern, Side::Initiator, &alice.exchange, &conversation.0, &secret(8)).unwrap();
    let mut joiner = Handshake::new(&pattern, Side::Responder, &bob.exchange, &conversation.0, &secret(9)).unwrap();
    let opening = inviter.write(&[]).unwrap();
    joiner.read(&opening).unwrap();
    let request = joiner.write(&codec::encode(&("bob", bob.public.signing))).unwrap();
    inviter.read(&request).unwrap();
    let rendezvous =
        Rendezvous { cluster: 18515, shard_count: 8, addresses: vec![vec![4, 192, 0, 2, 1, 6, 0xea, 0x60]], rln: None };
    let pass = crate::invite::HandshakePass { conversation, psk: secret(7), opening, expires: time, buckets: p };
    let invite = Invite { channel: "ops".into(), rendezvous, pass: crate::invite::Pass::Handshake(pass) };
    text("invite", &invite.code());
    text("handshake.request", &hex(&request));
    text("handshake.answer", &hex(&inviter.write(&[]).unwrap()));
    let session = inviter.finish().unwrap().secret;
    text("handshake.secret", &hex(session.expose()));

    for (name, side) in [("responder", Side::Responder), ("initiator", Side::Initiator)] {
        let mut ratchet = Ratchet::new(rng, &session, side);
        text(&format!("ratchet.{name}.topic_secret"), &hex(ratchet.outgoing().topic_secret.expose()));
        let (header, sealed) = ratchet.seal(rng, b"text");
        text(&format!("ratchet.{name}.header"), &hex(&codec::encode(&header)));
        text(&format!("ratchet.{name}.sealed"), &hex(&sealed));
    }
    let lines = lines.join("\n") + "\n";
    assert!(lines == include_str!("../vectors.txt"), "the code now gives:\n{lines}");
}
