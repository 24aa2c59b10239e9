//! Stories for the dishonest member. The tuples are the structures of `docs/protocol.md`.

use hushcast_proto::{Alert, Content, Kind, Rotation, StreamKey, TopicCarrier, TopicSettings, Window};

use super::{CASTS, Play, Step};
use crate::script::{encode, step, write};
use crate::world::{HONEST, LIAR, START, VICTIM};

type Story = Vec<Vec<u8>>;
type Epoch = (u32, u16);

/// The variants of a script for `forge::envelope`.
const BLOCK: u8 = 0;
const REPEAT: u8 = 1;
const HEAD: u8 = 2;
const DECREE: u8 = 3;
const RATCHETED: u8 = 4;
const SEALED: u8 = 5;

pub fn all() -> Vec<Vec<u8>> {
    let stories = |(number, &(kind, owner, _)): (usize, &super::Cast)| {
        let me = match (kind, owner) {
            (_, LIAR) => 0,
            (Kind::Group, HONEST) => 2,
            _ => 1,
        };
        let liar = Liar { me, epoch: if kind == Kind::Group { (1, 3) } else { (1, 0) } };
        let stories = match kind {
            Kind::Feed => feed(number),
            Kind::Pair => [liar.writes(), pair(me)].concat(),
            _ if owner == LIAR => [liar.writes(), decrees()].concat(),
            _ => liar.writes(),
        };
        stories.into_iter().map(move |story| write(number, &story))
    };
    CASTS.iter().enumerate().flat_map(stories).collect()
}

fn forge(script: impl serde::Serialize, rest: impl AsRef<[u8]>) -> Vec<u8> {
    step((Step::Forge { skew: 0, eras_back: 0, to_all: false, asked_for: false }, script), rest)
}

fn send(home: usize, lost: bool) -> Vec<u8> {
    encode(Step::Send { home: home as u8, lost })
}

fn wait(seconds: u32) -> Vec<u8> {
    encode(Step::Wait(1000 * seconds))
}

fn entry(number: u8) -> Vec<u8> {
    let alert = Alert { fingerprint: "f".into(), starts: 5, ends: (number > 8).then_some(9), ..Alert::default() };
    encode((
        i64::from(number),
        [number; 8],
        Content { alert: (number > 6).then(|| alert.into()), ..Content::from("{}") },
    ))
}

#[derive(Clone, Copy)]
struct Liar {
    me: u32,
    epoch: Epoch,
}

impl Liar {
    fn mark(self, index: u64, seq: u64) -> Vec<u8> {
        encode(((index, seq), self.epoch, (0, 0), (0, 0), 0))
    }

    /// `form` is its shape and encore.
    fn block(self, (channel, branch): (u8, u8), (index, seq): (u64, u64), form: Vec<u8>, plaintext: &[u8]) -> Vec<u8> {
        forge((BLOCK, channel, self.me, branch), [&self.mark(index, seq), &form, &[1][..], plaintext].concat())
    }

    fn whole(self, log: (u8, u8), end: (u64, u64), number: u8) -> Vec<u8> {
        self.block(log, end, encode((0, 1_u32, None::<()>)), &entry(number))
    }

    fn voucher(self, index: u64, digest: u8) -> Vec<u8> {
        [self.mark(index, index), vec![digest; 32], encode(&[0_u8; 64][..])].concat()
    }

    fn head(self, tips: &[Vec<u8>], acks: &[Vec<u8>], settings: Option<TopicSettings>) -> Vec<u8> {
        let list = |items: &[Vec<u8>]| step(items.len(), items.concat());
        let settings = Vec::from_iter(settings.map(|settings| (1_u8, (1_u32, 1_u32, self.me), settings, true)));
        let rest = encode((true, settings, vec![2_u8], vec![(None::<u32>, 8000_u64)], Some(1000_u64)));
        forge((HEAD, self.me, START), [list(tips), list(acks), rest].concat())
    }

    fn tip(self, index: u64, digest: u8) -> Vec<u8> {
        [encode((1_u8, self.me, [0_u8; 8])), self.voucher(index, digest), encode((2_u64, vec![0_u32, 1]))].concat()
    }

    fn writes(self) -> Vec<Story> {
        let main = |index: u64, number| self.whole((1, 0), (index, index), number);
        let long = entry(3);
        let part = |number: u8| {
            let bytes = long.chunks(9).nth(number.into()).unwrap();
            self.block((1, 0), (u64::from(number) + 1, 1), encode((1_u8, number, 2_u8, None::<()>)), bytes)
        };
        let encore = |index, after: Epoch| {
            self.block((1, 0), (index, 2), encode((0, 1_u32, Some((2_u64, after, self.epoch)))), &entry(2))
        };
        let ack = |channel: u8, writer: u32, vouchers: &[Vec<u8>]| {
            let start = encode((channel, writer, [0_u8; 8], 1_u64, Some([0_u8; 8]), 2_u64, vouchers.len()));
            [start, vouchers.concat(), encode(vec![(1_u64, 9_u64)])].concat()
        };
        let acks = [ack(0, 0, &[self.voucher(2, 0)]), ack(1, 0, &[]), ack(1, 1, &[]), ack(1, 2, &[self.voucher(1, 0)])];
        let settings = |buckets: u32, rotation, carrier| {
            Some(TopicSettings { buckets: buckets.try_into().unwrap(), rotation, carrier })
        };
        let repeat = |writer: u32| forge((REPEAT, 1_u8, writer, 1_u64), []);
        let (remove, expect) = (encode(Step::Remove), encode(Step::Expect));
        vec![
            vec![main(1, 1), main(2, 7), main(3, 9), self.whole((2, 0), (1, 1), 4), send(HONEST, false)],
            vec![main(3, 3), wait(40), main(1, 1), encode(Step::Restart(0)), main(2, 2)],
            vec![main(1, 1), main(1, 2), self.whole((1, 7), (1, 1), 1), wait(1)],
            vec![part(1), part(0), main(4, 4), wait(40)],
            vec![encore(3, self.epoch), wait(40), main(2, 2), encore(4, (0, 0))],
            // Numbers that go back.
            vec![self.whole((1, 0), (1, 5), 1), self.whole((1, 0), (2, 3), 2), self.whole((1, 0), (3, 5), 1)],
            vec![
                main(1, 1),
                self.head(&[self.tip(1, 1)], &[], None),
                self.head(&[self.tip(5, 1)], &[], None),
                wait(40),
            ],
            vec![send(VICTIM, false), send(HONEST, false), self.head(&[], &acks, None), wait(2)],
            vec![self.head(&[], &[], settings(64, Rotation::Key, TopicCarrier::Named)), send(VICTIM, false)],
            vec![
                self.head(&[], &[], settings(40, Rotation::Message, TopicCarrier::Tree)),
                send(VICTIM, false),
                wait(4),
            ],
            vec![send(HONEST, true), repeat(0), repeat(2), send(VICTIM, false), repeat(1)],
            vec![send(LIAR, false), main(3, 3), remove, main(2, 2), wait(40), encode(Step::Wait(u32::MAX))],
            vec![expect, wait(60), send(LIAR, true), encode(Step::Renew(0)), encode(Step::Renew(2)), send(LIAR, false)],
        ]
    }
}

fn decrees() -> Vec<Story> {
    let decree = |time: i64, decree: Vec<u8>| forge((DECREE, time), decree);
    let admit = |id: u32| decree(START, encode((0, id, "new", [7_u8; 32], [8_u8; 32], 1_u8)));
    let rekey = |time| {
        let farewell = [
            encode((1_u8, Some((2_u32, 1_usize)), 1_u8, 2_u32, [0_u8; 8])),
            Liar { me: 2, epoch: (1, 3) }.voucher(1, 0),
        ];
        decree(time, [farewell.concat(), encode(([0_u8; 32], vec![(0_u32, ""), (1, "")]))].concat())
    };
    let settings = TopicSettings { rotation: Rotation::Window(Window::HOUR), ..TopicSettings::default() };
    let added = Liar { me: 0, epoch: (1, 4) }.whole((3, 0), (1, 1), 1);
    let schema = decree(START, encode((3_u8, 1_u8, Some(r#"{"type":"array","items":{"minimum":1}}"#))));
    vec![
        vec![send(VICTIM, false), admit(3), admit(1), send(VICTIM, false), wait(5)],
        vec![send(HONEST, true), rekey(START), send(VICTIM, false), wait(40)],
        vec![decree(START, encode((2_u8, "added", settings))), added],
        vec![schema, Liar { me: 0, epoch: (1, 4) }.whole((1, 0), (1, 1), 1)],
        // A time that overflowed in the carrier.
        vec![decree(i64::MIN, encode((2_u8, "added", settings)))],
    ]
}

fn pair(me: u32) -> Vec<Story> {
    let renewal = |began: i64| {
        forge(RATCHETED, encode((0_usize, None::<()>, Some((2_u32, 5_u64, began, START / 86_400_000, [9_u8; 32])))))
    };
    let mut play = Play::new(if me == 0 { 4 } else { 3 });
    let packet =
        play.world.act(LIAR, |liar, cx| hushcast_proto::forge::plaintext(liar, cx, "pair", &[RATCHETED, 0, 0, 0]));
    let packet = packet.unwrap();
    // After the sender and the variant come the session, the step and the key.
    let number = 2 + 8 + 1 + 32;
    let skipping = |count: u64| forge(SEALED, [&packet[..number], &encode(count), &packet[number + 1..]].concat());
    let call = [&[0; 16][..], &[10, 33, 0], &[9; 32], &[0; 8]].concat();
    vec![
        vec![renewal(START), wait(2), send(VICTIM, false), send(LIAR, false)],
        vec![renewal(i64::MIN)],
        vec![forge(SEALED, &packet), skipping(100), wait(3), send(LIAR, false), wait(3), send(LIAR, false)],
        vec![skipping(1 << 20)],
        vec![forge(SEALED, encode((me, 1_u8, &call))), forge(SEALED, encode((me, 2_u8, &call))), wait(3)],
    ]
}

fn feed(cast: usize) -> Vec<Story> {
    let current = |stream| encode(Step::Current(stream));
    let packet = |stream, number, (poster, life): (u8, u8), seq: u64, cargo: Vec<u8>| {
        let after = (life > 0).then_some(([0_u8; 4], 2_u64));
        step((Step::Packet { stream, number }, 1_u8, "liar", [poster; 4], [life; 4], 1_u64, after, seq, START), cargo)
    };
    let whole = |number, branch, seq| packet(0, number, branch, seq, encode((0, vec![entry(seq as u8), entry(9)])));
    let part =
        |number: u16| packet(0, u64::from(number) + 1, (1, 0), 1, encode((1_u8, [0_u8; 8], number, 3_u16, "part")));
    let vouches = |stream, key| packet(stream, 9, (1, 0), 1, encode((2_u8, 0_u8, vec![StreamKey([key; 32])])));

    // What the owner, and another copy of the victim's home, really post.
    let posts = |home: usize| {
        let mut play = Play::new(cast);
        play.world.wait(2);
        play.world.act(home, |engine, cx| {
            let key = engine.feed_key("feed").unwrap();
            engine.handle_stream(cx, key, hushcast_proto::StreamNews::Current).unwrap();
            engine.send(cx, "feed", vec!["short".into(), "long".repeat(200).into()]).ok();
        });
        play.world.poll(home);
        let posts = std::mem::take(&mut play.world.homes[home].posts);
        Vec::from_iter(posts.iter().map(|post| step(Step::Packet { stream: 0, number: post.number }, &post.body)))
    };
    let posting = vec![current(0), wait(1), send(VICTIM, false), encode(Step::Carry)];
    vec![
        [posts(LIAR), posting.clone()].concat(),
        [posting.clone(), posts(VICTIM), vec![wait(2), encode(Step::Restart(0))], posting].concat(),
        vec![whole(1, (1, 0), 1), whole(5, (1, 0), 7), current(0), wait(40), whole(3, (1, 0), 3)],
        vec![whole(1, (1, 0), 1), whole(1, (2, 0), 1), whole(2, (1, 1), 1), encode(Step::Adrift(0))],
        vec![part(2), part(0), current(0), wait(40), part(1)],
        vec![encode(Step::Expect), vouches(0, 1), current(0), vouches(1, 2), current(1), wait(60), vouches(0, 3)],
    ]
}
