//! A dishonest member, owner, end of a pair or poster, whose envelopes and packets are properly sealed and signed.

mod seeds;

use std::collections::BTreeMap;
use std::time::Duration;

use hushcast_proto::{Change, Event, Expect, Expectation, Kind, PACKET_BODY, Role, Source, StreamNews, forge};
use serde::{Deserialize, Serialize};

use crate::world::{HONEST, LIAR, NAMES, Stage, VICTIM, World};
use crate::{Reached, Target, script};

pub const TARGET: Target = Target {
    run,
    seeds: seeds::all,
    goals: &[
        "liar in group",
        "honest in group",
        "liar in group/inner",
        "liar in group/added",
        "liar in pair",
        "liar in feed",
        "Gap",
        "late",
        "Fork",
        "Lowered",
        "Rejected",
        "Removed",
        "Silent",
        "Collision",
    ],
};

/// A kind of channel, who owns it, and the role of the others.
type Cast = (Kind, usize, Role);

const CASTS: [Cast; 7] = [
    (Kind::Group, HONEST, Role::Member),
    (Kind::Group, VICTIM, Role::Member),
    (Kind::Group, LIAR, Role::Member),
    (Kind::Pair, VICTIM, Role::Member),
    (Kind::Pair, LIAR, Role::Member),
    (Kind::Feed, LIAR, Role::Reader),
    (Kind::Feed, LIAR, Role::Member),
];

#[derive(Serialize, Deserialize)]
enum Step {
    /// The rest is a script for [`forge::envelope`]. The liar's clock is `skew` off.
    Forge {
        skew: i64,
        eras_back: u8,
        to_all: bool,
        asked_for: bool,
    },
    Wait(u32),
    /// An honest message, which the victim may miss.
    Send {
        home: u8,
        lost: bool,
    },
    Restart(u8),
    /// The owner removes the liar, or if it is the liar, the victim.
    Remove,
    Renew(u8),
    /// The victim expects to hear from everyone every few seconds.
    Expect,
    /// The rest is the body of a packet, on one of the streams that the victim follows.
    Packet {
        stream: u8,
        number: u64,
    },
    Current(u8),
    Adrift(u8),
    /// The tree has taken the victim's posts, and shows them back to it.
    Carry,
}

fn stage((kind, owner, role): Cast) -> Stage {
    let (channel, homes) = (kind.to_string(), if kind == Kind::Group { 3 } else { 2 });
    Stage::new(homes, |world| {
        world.create(owner, &channel, kind);
        if kind == Kind::Group {
            world.create(owner, "group/inner", kind);
        }
        (0..homes).filter(|&home| home != owner).for_each(|home| world.admit(owner, home, &channel, role));
        if kind == Kind::Feed {
            let change = Change { depth: Some(2), ..Change::default() };
            world.act(VICTIM, |engine, cx| engine.change(cx, &channel, &change)).unwrap();
        }
    })
}

thread_local! {
    static STAGES: [Stage; 7] = CASTS.map(stage);
}

struct Play {
    world: World,
    channel: String,
    owner: usize,
    /// How many messages the honest writer has sent, and whether the victim missed any.
    sent: u64,
    lossy: bool,
}

fn run(input: &[u8], reached: &mut Reached) {
    let (cast, pieces) = script::read(input, &[0, 1, 2, 3, 4, 5, 6]);
    let mut play = Play::new(cast);
    script::steps(pieces).for_each(|(step, rest)| play.take(step, rest));

    // An owner decides who has which name, and a poster picks its own.
    let (kind, owner, _) = CASTS[cast];
    let is_group = kind == Kind::Group;
    if is_group && owner != LIAR {
        play.check_honest_writer();
    }
    if kind == Kind::Pair || is_group && owner != LIAR {
        play.check_order();
    }
    play.world.examine(reached);
}

impl Play {
    fn new(cast: usize) -> Self {
        let (mut world, (kind, owner, _)) = (STAGES.with(|stages| stages[cast].enter()), CASTS[cast]);
        world.homes[LIAR].passive = true;
        world.poll(VICTIM);
        Self { world, channel: kind.to_string(), owner, sent: 0, lossy: false }
    }

    fn take(&mut self, step: Step, rest: &[u8]) {
        let (world, channel) = (&mut self.world, &*self.channel);
        let homes = world.homes.len();
        match step {
            Step::Forge { skew, eras_back, to_all, asked_for } => {
                let timestamp = world.now.wall.saturating_add(skew);
                let envelope = world.act(LIAR, |liar, cx| {
                    cx.now.wall = timestamp;
                    forge::envelope(liar, cx, channel, eras_back, rest)
                });
                let Some(envelope) = envelope else { return world.settle(LIAR) };
                let source = if asked_for { Source::Request } else { Source::Relay };
                world.hear(VICTIM, source, timestamp, &envelope);
                if to_all && homes > HONEST {
                    world.hear(HONEST, source, timestamp, &envelope);
                }
                world.settle(VICTIM);
            }
            Step::Wait(millis) => world.wait(millis),
            Step::Send { home, lost } => self.send(usize::from(home) % homes, lost),
            Step::Restart(home) => world.restart(usize::from(home) % homes),
            Step::Remove => {
                let member = NAMES[if self.owner == LIAR { VICTIM } else { LIAR }];
                world.act(self.owner, |engine, cx| engine.remove(cx, channel, member)).ok();
                world.settle(self.owner);
            }
            Step::Renew(home) => self.change(usize::from(home) % homes, Change { renew: true, ..Change::default() }),
            Step::Expect => {
                let expectation = Expectation { every: Duration::from_secs(20), sign: Expect::Heads };
                self.change(VICTIM, Change { expect: Some((None, Some(expectation))), ..Change::default() });
            }
            Step::Packet { stream, number } => {
                self.tell(stream, StreamNews::Packet(number, &rest[..rest.len().min(PACKET_BODY)]));
            }
            Step::Current(stream) => self.tell(stream, StreamNews::Current),
            Step::Adrift(stream) => self.tell(stream, StreamNews::Adrift),
            Step::Carry => {
                for post in std::mem::take(&mut world.homes[VICTIM].posts) {
                    assert!(post.body.len() <= PACKET_BODY);
                    self.tell(0, StreamNews::Packet(post.number, &post.body));
                    self.tell(0, StreamNews::Kept(post.number));
                    self.tell(0, StreamNews::Passed(post.number));
                }
            }
        }
    }

    fn send(&mut self, home: usize, lost: bool) {
        // Every third is long enough to take several packets.
        let text = "text".repeat(if self.world.now.steady % 3 == 2 { 300 } else { 1 });
        let sent = self.world.act(home, |engine, cx| engine.send(cx, &self.channel, vec![text.into()]));
        self.sent += u64::from(home == HONEST && sent.is_ok());
        self.lossy |= lost;
        self.world.homes[VICTIM].deaf = lost;
        self.world.settle(home);
        self.world.homes[VICTIM].deaf = false;
    }

    fn change(&mut self, home: usize, change: Change) {
        self.world.act(home, |engine, cx| engine.change(cx, &self.channel, &change)).ok();
        self.world.settle(home);
    }

    /// Stream 0 is the feed's own.
    fn tell(&mut self, stream: u8, news: StreamNews) {
        let victim = &self.world.homes[VICTIM];
        let own = victim.engine.feed_key(&self.channel);
        let others = victim.streams.iter().copied().filter(|&key| Some(key) != own);
        if let Some(key) = own.into_iter().chain(others).nth(stream.into()) {
            self.world.act(VICTIM, |engine, cx| engine.handle_stream(cx, key, news)).expect("no packet damages a home");
            self.world.poll(VICTIM);
        }
    }

    /// No member can make another's message go missing, repeat or look forked.
    fn check_honest_writer(&mut self) {
        let before = self.sent;
        self.send(HONEST, false);
        assert!(self.sent > before, "the honest writer can no longer send");
        let got = |world: &World| {
            let from_honest = |event: &Event| match event {
                Event::Message(message) if message.from == NAMES[HONEST] => Some(message.seq),
                _ => None,
            };
            Vec::from_iter(world.events("group").filter_map(from_honest))
        };
        let deadline = self.world.now.steady + 60_000;
        while (got(&self.world).len() as u64) < self.sent && self.world.now.steady < deadline {
            self.world.tick(deadline);
        }
        let mut got = got(&self.world);
        got.sort_unstable();
        assert_eq!(got, Vec::from_iter(1..=self.sent));
        for event in self.world.events("group") {
            match event {
                Event::Fork { from } => assert_eq!(from, NAMES[LIAR]),
                Event::Gap { from, .. } => assert!(from == NAMES[LIAR] || self.lossy, "{event:?}"),
                _ => {}
            }
        }
    }

    /// Until its fork is reported, each writer's numbers rise, but for the late ones.
    fn check_order(&self) {
        let mut last = BTreeMap::new();
        for (channel, event) in &self.world.homes[VICTIM].disk.inbox {
            match event {
                Event::Fork { from } => _ = last.insert((channel, from), None),
                Event::Message(message) if !message.late => {
                    if let Some(last) = last.entry((channel, &message.from)).or_insert(Some(0)) {
                        assert!(std::mem::replace(last, message.seq) < message.seq, "{message:?} is out of order");
                    }
                }
                _ => {}
            }
        }
    }
}
