//! One router, whose neighbours the test plays.

use std::num::NonZeroU32;
use std::time::Duration;

use hushcast_tree::{Cache, Distance, Forest, InMemory, Message, Output, Packet, Place, Role, StreamKey, Writer};

pub struct Scripted<C = InMemory> {
    pub forest: Forest<C>,
    pub now: Duration,
}

pub fn writer(number: usize) -> Writer {
    Writer::new(&Place::of(&number.to_be_bytes()).0)
}

pub fn leaf(number: u8) -> Place {
    Place::of(&[number])
}

/// A place whose distance from the stream begins with this byte.
pub fn at(key: StreamKey, distance: u8) -> Place {
    let mut place = key.place();
    place.0[0] ^= distance;
    place
}

pub fn subscribe(key: StreamKey) -> Message {
    Message::Subscribe { key, request: 7, nearest: Distance::FARTHEST, hops: 16, have: Vec::new() }
}

impl Scripted {
    pub fn new(place: Place, rate: u32) -> Self {
        Self::with(place, rate, InMemory::default())
    }
}

impl<C: Cache> Scripted<C> {
    /// It has the leaves 0 to 31.
    pub fn with(place: Place, rate: u32, cache: C) -> Self {
        let mut forest = Forest::new(Duration::ZERO, place, Role::Router, NonZeroU32::new(rate).unwrap(), cache, 0);
        let now = Duration::from_secs(5);
        (0..32).for_each(|number| forest.handle_neighbour(now, leaf(number), Role::Leaf));
        Self { forest, now }
    }

    pub fn meet(&mut self, router: Place) -> Vec<(Place, Message)> {
        self.forest.handle_neighbour(self.now, router, Role::Router);
        self.sent()
    }

    /// What it says at once. Packets wait for [`Self::wait`].
    pub fn hear(&mut self, from: Place, message: Message) -> Vec<(Place, Message)> {
        self.forest.handle_message(self.now, from, message);
        self.sent()
    }

    pub fn packet(&mut self, from: Place, packet: &Packet) {
        self.hear(from, Message::Packet { packet: packet.clone(), receipt: false });
    }

    pub fn wait(&mut self, span: Duration) -> Vec<(Place, Message)> {
        self.now += span;
        self.forest.handle_timeout(self.now);
        self.sent()
    }

    /// To whom each packet went, and which it was.
    pub fn packets_within(&mut self, span: Duration) -> Vec<(Place, Packet)> {
        let sent = self.wait(span).into_iter();
        sent.filter_map(|(to, it)| if let Message::Packet { packet, .. } = it { Some((to, packet)) } else { None })
            .collect()
    }

    pub fn sent(&mut self) -> Vec<(Place, Message)> {
        let outputs = std::iter::from_fn(|| self.forest.poll_output());
        outputs.filter_map(|output| if let Output::Send(to, it) = output { Some((to, it)) } else { None }).collect()
    }
}
