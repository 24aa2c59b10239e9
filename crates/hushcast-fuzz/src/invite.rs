//! Text that users type or paste: invites, feeds' codes, schemas, and settings.

use std::str::FromStr;

use data_encoding::BASE32_NOPAD;
use hushcast_proto::{Invite, JoinOptions, Kind, Role, Rotation, Schema, Severity, StreamKey, Topic};
use hushcast_waku::{Bootstrap, Config, Contract, Preset, Retention, RpcUrl, StoreUrl, auto_shard};
use sha2::{Digest, Sha256};

use crate::world::{LIAR, Stage, VICTIM};
use crate::{Reached, Target, script};

pub const TARGET: Target = Target {
    run,
    seeds,
    goals: &[
        "Invite",
        "StreamKey",
        "joining",
        "following",
        "satisfied",
        "refused",
        "Rotation",
        "Severity",
        "Retention",
        "StoreUrl",
        "Bootstrap",
        "Contract",
        "RpcUrl",
        "Preset",
    ],
};

#[derive(Clone, Copy)]
enum Reading {
    Code,
    /// What a code holds, under a valid checksum.
    Contents,
    /// A schema, then messages.
    Schema,
    Setting,
}

const READINGS: [Reading; 4] = [Reading::Code, Reading::Contents, Reading::Schema, Reading::Setting];

thread_local! {
    static EMPTY: Stage = Stage::new(1, |_| ());
}

fn run(input: &[u8], reached: &mut Reached) {
    let (reading, pieces) = script::read(input, &READINGS);
    let text = String::from_utf8_lossy(pieces[0]);
    match reading {
        Reading::Code => join(&text, reached),
        Reading::Contents => {
            let mut bytes = pieces[0].to_vec();
            bytes.resize((bytes.len() + 4).next_multiple_of(5) - 4, 0);
            bytes.extend_from_slice(&Sha256::digest(&bytes)[..4]);
            join(&format!("hush1{}", BASE32_NOPAD.encode(&bytes)), reached);
        }
        Reading::Schema => {
            let Ok(schema) = text.parse::<Schema>() else { return };
            for message in &pieces[1..] {
                reached.insert(if schema.check(message).is_ok() { "satisfied" } else { "refused" }.into());
            }
        }
        Reading::Setting => {
            if let Some(rotation) = parse::<Rotation>(&text, reached) {
                assert!(rotation.to_string().parse::<Rotation>().is_ok_and(|again| again == rotation));
            }
            if let Some(retention) = parse::<Retention>(&text, reached) {
                assert!(retention.to_string().parse::<Retention>().is_ok_and(|again| again == retention));
            }
            parse::<Severity>(&text, reached);
            parse::<StoreUrl>(&text, reached);
            parse::<Bootstrap>(&text, reached);
            parse::<Contract>(&text, reached);
            parse::<RpcUrl>(&text, reached);
            parse::<Preset>(&text, reached);
            assert!(auto_shard(&text, 8).unwrap_or(0) < 8);
            assert!(Topic::from_pubsub_topic(1, &text).is_none_or(|topic| topic.pubsub_topic(1) == text));
        }
    }
}

/// Also shows what came of it, as a log or an error would.
fn parse<T: FromStr<Err: ToString> + std::fmt::Debug>(text: &str, reached: &mut Reached) -> Option<T> {
    let value = text.parse::<T>().map_err(|error| error.to_string()).ok()?;
    let _ = format!("{value:?}");
    reached.insert(std::any::type_name::<T>().rsplit(':').next().unwrap().into());
    Some(value)
}

fn join(code: &str, reached: &mut Reached) {
    parse::<StreamKey>(code, reached);
    let Some(invite) = parse::<Invite>(code, reached) else { return };
    assert_eq!(*invite.code().parse::<Invite>().unwrap().code(), *invite.code());
    let mut world = EMPTY.with(Stage::enter);
    if world.act(VICTIM, |engine, cx| engine.join(cx, &invite, &JoinOptions::default())).is_ok() {
        reached.insert(if invite.feed().is_some() { "following" } else { "joining" }.into());
        world.poll(VICTIM);
        world.examine(reached);
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    Stage::new(2, |world| {
        for (kind, role) in [(Kind::Group, Role::Member), (Kind::Feed, Role::Reader), (Kind::Feed, Role::Member)] {
            let channel = format!("{kind}-{role}");
            world.create(LIAR, &channel, kind);
            let mut invite = world.invite(LIAR, &channel, role);
            invite.rendezvous_mut().addresses.push(vec![4, 127, 0, 0, 1, 6, 0, 1]);
            let code = invite.code();
            seeds.push(script::write(Reading::Code as usize, &[format!("> “{}”\r\n", *code)]));
            let bytes = BASE32_NOPAD.decode(code[5..].to_uppercase().as_bytes()).unwrap();
            seeds.push(script::write(Reading::Contents as usize, &[&bytes[..bytes.len() - 4]]));
        }
    });
    let deep = format!("{}1{}", "[".repeat(100), "]".repeat(100));
    let schemas = [
        r#"{"type":"object","required":["a"],"properties":{"a":{"enum":[1,"x"],"multipleOf":0.5}}}"#,
        r#"{"patternProperties":{"^(a+)+$":{"maxLength":3}},"unevaluatedProperties":false,"uniqueItems":true}"#,
        r##"{"$id":"a:b","$defs":{"d":{"$anchor":"n","not":{"const":2}}},"allOf":[{"$ref":"#n"},{"$ref":"#/$defs/d"}]}"##,
        r##"{"type":"array","items":{"$ref":"#"}}"##,
        r##"{"anyOf":[{"$ref":"#"},{"type":"null"}]}"##,
        // Each level of the message doubles the work.
        r##"{"type":"array","items":{"anyOf":[{"$ref":"#"},{"$ref":"#"}]}}"##,
    ];
    seeds.extend(schemas.map(|schema| script::write(Reading::Schema as usize, &[schema, r#"{"a":1}"#, "[[]]", &deep])));

    let config = Config::new(1, 1);
    let record = hushcast_waku::fuzzing::sign(&config, std::iter::empty()).unwrap();
    let settings = [
        "window:1h30m",
        "critical",
        "time:7d",
        "size:2GB",
        "capacity:100",
        "postgres://u:p@localhost:1/d?sslmode=require",
        "http://localhost:1/key",
        "0x00000000000000000000000000000000000000aa",
        "twn",
        "/0/app/1/name/proto",
        crate::waku::TREE,
        &format!("enr:{}", data_encoding::BASE64URL_NOPAD.encode(&record)),
        &format!("/ip4/127.0.0.1/tcp/1/p2p/{}", config.key.peer_id()),
        &Topic::of_bucket(0).pubsub_topic(1),
    ];
    seeds.extend(settings.map(|text| script::write(Reading::Setting as usize, &[text])));
    seeds
}
