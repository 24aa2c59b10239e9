//! The trade-off of the privacy parameter, simulated on the real derivation of topics.
//!
//! Each conversation has two members and exchanges of four envelopes, at random moments.

use std::collections::HashMap;
use std::num::NonZeroU32;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::context::{HOUR, MINUTE};
use crate::conversation::ENVELOPES_AHEAD;
use crate::{Rotation, Secret, Topic, Window, envelope};

const HOURS: u64 = 3;
/// The average time between one conversation's exchanges.
const PAUSE: u64 = 10 * MINUTE;
const REPLY_DELAY: std::ops::Range<u64> = 200..2000;
const EXCHANGE: u64 = 4;
/// Gossipsub's lower bound for a healthy mesh.
const MESH: usize = 4;

/// The network to simulate.
#[derive(Clone, Copy, Debug)]
pub struct Population {
    /// How many conversations share it.
    pub conversations: u32,
    /// How many buckets, from 0 up, enough relays volunteer for to form a mesh.
    pub volunteered: u32,
    /// Equal seeds give equal results.
    pub seed: u64,
}

/// What one setting gives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tradeoff {
    /// How many other conversations are on an envelope's topic, on average…
    pub crowd: f64,
    /// …and for all but the unluckiest twentieth of envelopes, at least.
    pub small_crowd: usize,
    /// The bytes a day that a light node downloads to follow one conversation.
    pub download: f64,
    /// The share of envelopes whose named topic would have a mesh.
    pub mesh: f64,
    /// How often an observer of all traffic names a conversation's next topic, by the better of two
    /// methods: what followed this topic before, or what was published next.
    pub linked: f64,
    /// How often the observer would be right by naming any topic in use.
    pub chance: f64,
}

struct Envelope {
    time: u64,
    conversation: usize,
    /// Counts its conversation's changes of topic.
    turn: u64,
    topic: Topic,
    bucket: u32,
}

impl Population {
    /// Simulates three hours of it with one setting for all.
    pub fn simulate(&self, buckets: NonZeroU32, rotation: Rotation) -> Tradeoff {
        let envelopes = self.traffic(buckets, rotation);
        let count = envelopes.len().max(1) as f64;
        let mut present: Vec<Option<&Envelope>> = vec![None; self.conversations as usize];
        let mut occupants: HashMap<Topic, usize> = HashMap::new();
        let (mut crowds, mut meshed, mut chance) = (Vec::new(), 0, 0.0);
        let mut followed: HashMap<Topic, Topic> = HashMap::new();
        let (mut changes, mut by_history, mut by_timing) = (0, 0, 0);
        let mut sharing: HashMap<(i64, Topic), Vec<usize>> = HashMap::new();
        if let Rotation::Window(window) = rotation {
            envelopes.iter().for_each(|it| {
                sharing.entry((window.number(it.time as i64), it.topic)).or_default().push(it.conversation)
            });
            sharing.values_mut().for_each(|conversations| {
                conversations.sort_unstable();
                conversations.dedup();
            });
        }
        // A conversation is on the topic of its next envelope, so the walk goes backward.
        for (at, envelope) in envelopes.iter().enumerate().rev() {
            if let Some(next) = present[envelope.conversation].replace(envelope) {
                let left = occupants.get_mut(&next.topic).map(|count| {
                    *count -= 1;
                    *count
                });
                if left == Some(0) {
                    occupants.remove(&next.topic);
                }
                if next.turn != envelope.turn {
                    changes += 1;
                    chance += 1.0 / (occupants.len() + usize::from(left == Some(0))) as f64;
                    by_history += u32::from(followed.insert(envelope.topic, next.topic) == Some(next.topic));
                    by_timing += u32::from(envelopes.get(at + 1).is_some_and(|after| after.topic == next.topic));
                }
            }
            let here = occupants.entry(envelope.topic).or_default();
            *here += 1;
            let crowd = match rotation {
                Rotation::Window(window) => {
                    sharing.get(&(window.number(envelope.time as i64), envelope.topic)).map_or(1, Vec::len)
                }
                _ => *here,
            };
            // In the last hour, some conversations have no next envelope to be counted by.
            if envelope.time < (HOURS - 1) * HOUR {
                crowds.push(crowd - 1);
                meshed +=
                    u32::from(2 * crowd >= MESH || envelope.bucket < self.volunteered && rotation != Rotation::Nonce);
            }
        }

        crowds.sort_unstable();
        let (samples, changes) = (crowds.len().max(1) as f64, f64::from(changes.max(1)));
        let crowd = crowds.iter().sum::<usize>() as f64 / samples;
        let own_daily = count / f64::from(self.conversations.max(1)) * 24.0 / HOURS as f64 * envelope::SMALLEST as f64;
        // A light node listens on the heads' topic too, and under a ratchet on two chains.
        let listened = match rotation {
            Rotation::Window(_) => 2,
            Rotation::Key | Rotation::Nonce => 3,
            Rotation::Message => 1 + 2 * ENVELOPES_AHEAD as i32,
        };
        let p = f64::from(buckets.get());
        let distinct = p * (1.0 - (1.0 - 1.0 / p).powi(listened));
        Tradeoff {
            crowd,
            small_crowd: crowds.get(crowds.len() / 20).copied().unwrap_or(0),
            download: own_daily * (crowd * distinct + 1.0),
            mesh: f64::from(meshed) / samples,
            linked: f64::from(by_history.max(by_timing)) / changes,
            chance: chance / changes,
        }
    }

    /// The largest power of two that leaves nearly every envelope a crowd of `wanted`, under the
    /// default rotation; or 1.
    pub fn recommend(&self, wanted: usize) -> NonZeroU32 {
        let powers = (1..32).filter_map(|power| NonZeroU32::new(1 << power));
        let hiding =
            powers.take_while(|&buckets| self.simulate(buckets, Rotation::Window(Window::HOUR)).small_crowd >= wanted);
        hiding.last().unwrap_or(NonZeroU32::MIN)
    }

    /// In order of time. The times depend on the seed alone, so that settings are compared on one traffic.
    fn traffic(&self, buckets: NonZeroU32, rotation: Rotation) -> Vec<Envelope> {
        let mut rng = ChaCha8Rng::seed_from_u64(self.seed);
        let mut envelopes = Vec::new();
        for conversation in 0..self.conversations as usize {
            let root = Secret::random(&mut rng);
            let (mut time, mut number) = (0, 0_u64);
            loop {
                time += match number % EXCHANGE {
                    0 => (-(1.0 - rng.random::<f64>()).ln() * PAUSE as f64) as u64,
                    _ => rng.random_range(REPLY_DELAY),
                };
                if time >= HOURS * HOUR {
                    break;
                }
                // The ends take turns, so a ratchet steps with every envelope.
                let turn =
                    if let Rotation::Window(window) = rotation { window.number(time as i64) as u64 } else { number };
                // A ratchet's secrets are as unrelated as these.
                let (secret, context) = match rotation {
                    Rotation::Window(_) => (root.clone(), turn.to_be_bytes()),
                    _ => (root.derive("step", &turn.to_be_bytes()), [0; 8]),
                };
                let bucket = crate::topic::bucket(&secret, &context, buckets);
                let unique = rotation == Rotation::Nonce;
                let topic =
                    if unique { Topic::derive_unique(&secret, &context, buckets) } else { Topic::of_bucket(bucket) };
                envelopes.push(Envelope { time, conversation, turn, topic, bucket });
                number += 1;
            }
        }
        envelopes.sort_by_key(|envelope| envelope.time);
        envelopes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POPULATION: Population = Population { conversations: 400, volunteered: 16, seed: 1 };

    fn simulate(buckets: u32, rotation: &str) -> Tradeoff {
        POPULATION.simulate(buckets.try_into().unwrap(), rotation.parse().unwrap())
    }

    #[test]
    fn the_crowd_is_the_other_conversations_shared_out_among_the_buckets() {
        for rotation in ["window:1h", "key", "message"] {
            let Tradeoff { crowd, mesh, chance, .. } = simulate(16, rotation);
            assert!(
                (crowd - 399.0 / 16.0).abs() < 1.0 && mesh == 1.0 && (chance - 1.0 / 16.0).abs() < 0.01,
                "{rotation}"
            );
        }
        assert_eq!((simulate(16, "nonce").crowd, simulate(16, "nonce").mesh), (0.0, 0.0));
        assert!(simulate(65_536, "key").mesh < 0.02);
        assert!(simulate(256, "window:1h").download < simulate(16, "window:1h").download / 4.0);
        assert_eq!(POPULATION.recommend(10).get(), 16);
    }

    #[test]
    fn timing_links_the_topics_of_one_exchange_but_not_of_two_windows() {
        assert!(simulate(256, "window:1h").linked < 0.03);
        assert!(simulate(256, "message").linked > 0.08);
    }
}
