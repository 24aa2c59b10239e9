//! What a dishonest member can seal and sign with the keys that it rightly has. For fuzzing only.

use serde::Deserialize;

use super::Conversation;
use super::control::{Decree, wrapping_key};
use super::transmit::Cargo;
use crate::block::{Block, Encore, Header, Mark, Shape, Voucher};
use crate::ids::{ChannelId, LogId, MemberId};
use crate::{Context, Timestamp, codec};

/// The book of the vouchers of forged blocks.
const FORGED: &[u8] = b"forged";

/// The start of a script. What follows it is the rest.
#[derive(Deserialize)]
enum Forgery {
    /// The rest is its plaintext.
    Block { log: (ChannelId, MemberId, u8), mark: Mark, shape: Shape, encore: Option<Encore>, chained: bool },
    /// Anyone's real block.
    Repeat { channel: ChannelId, writer: MemberId, index: u64 },
    /// The rest is a head without valid signatures.
    Head,
    /// The owner's next. A `Rekey` gets valid wraps.
    Decree(Timestamp),
    /// In a pair, the rest goes through the ratchet.
    Ratcheted,
    /// The rest is an envelope's plaintext.
    Sealed,
}

impl Conversation {
    /// The plaintext of an envelope.
    pub(crate) fn forge(&mut self, cx: &mut Context, script: &[u8]) -> Option<Vec<u8>> {
        let (forgery, rest) = postcard::take_from_bytes(script).ok()?;
        let carrying = |block: Vec<u8>| Cargo { blocks: vec![block.into()], head: None };
        let cargo = match forgery {
            Forgery::Block { log: (channel, writer, branch), mark, shape, encore, chained } => {
                let log = self.real_log(LogId { channel, writer, branch: [branch; 8] });
                let before = self.real_voucher(cx, log, mark.end.index.wrapping_sub(1)).filter(|_| chained);
                let previous = before.map(|voucher| voucher.id()).unwrap_or_default();
                carrying(self.forge_block(cx, Header { log, mark, shape, encore, previous }, rest)?)
            }
            Forgery::Repeat { channel, writer, index } => {
                carrying(self.block(cx, self.real_log(LogId { channel, writer, branch: [0; 8] }), index).ok()?)
            }
            Forgery::Head => Cargo { head: Some(self.forge_head(cx, rest)?), ..Cargo::default() },
            Forgery::Decree(time) => {
                self.forge_decree(cx, time, codec::decode(rest)?);
                return None;
            }
            Forgery::Ratcheted => return Some(codec::encode(&self.ratchet(cx, rest)?)),
            Forgery::Sealed => return Some(rest.into()),
        };
        let packet = self.ratchet_cargo(cx, self.sending_era(), &cargo);
        Some(packet.map_or_else(|| codec::encode(&cargo), |packet| codec::encode(&packet)))
    }

    fn forge_block(&mut self, cx: &mut Context, header: Header, plaintext: &[u8]) -> Option<Vec<u8>> {
        let epoch = header.encore.map_or(header.mark.epoch, |encore| encore.until);
        let key = self.charter.transient().block_key(epoch, header.log.channel);
        let body = key.map_or_else(|| plaintext.into(), |key| key.seal(cx.rng, &[], plaintext));
        let (block, voucher) = Block::sign(&self.identity, self.id, header, &body);
        let place = codec::encode(&(header.log, header.index()));
        cx.storage.put_note(FORGED, &place, Some((&codec::encode(&voucher), Timestamp::MAX))).ok()?;
        Some(codec::encode(&block))
    }

    /// It leaves with the next poll.
    fn forge_decree(&mut self, cx: &mut Context, time: Timestamp, mut decree: Decree) -> Option<()> {
        self.check_may_decree().ok()?;
        if let Decree::Rekey { removed, ephemeral, wraps } = &mut decree {
            let (seed, secret) = (cx.random::<32>(), crate::Secret::random(cx.rng));
            *ephemeral = secret.exchange_key();
            for (member, wrap) in wraps.iter_mut().filter(|(_, wrap)| wrap.is_empty()) {
                let key = wrapping_key(&secret, &self.charter.member(*member)?.identity.exchange);
                *wrap = key.seal(cx.rng, &[], &seed).into();
            }
            for (log, voucher) in removed.iter_mut().flat_map(|(_, ends)| ends) {
                self.vouch(cx, log, std::slice::from_mut(voucher));
            }
        }
        let wall = std::mem::replace(&mut cx.now.wall, time);
        let decreed = self.decree(cx, &decree);
        cx.now.wall = wall;
        decreed.ok()
    }

    /// A branch of zeros stands for the writer's real one.
    fn real_log(&self, log: LogId) -> LogId {
        self.siblings(log).first().copied().filter(|_| log.branch == [0; 8]).unwrap_or(log)
    }

    fn real_voucher(&self, cx: &mut Context, log: LogId, index: u64) -> Option<Voucher> {
        let place = codec::encode(&(log, index));
        let forged = cx.storage.notes(FORGED, &place, 1).ok()?.pop().filter(|(found, _)| *found == place);
        match forged {
            Some((_, voucher)) => codec::decode(&voucher),
            None => Some(self.label(cx, log, index).ok()??.voucher()),
        }
    }

    /// A digest of zeros stands for that of the real block, if there is one. Any other claim is signed.
    pub(super) fn vouch(&self, cx: &mut Context, log: &mut LogId, vouchers: &mut [Voucher]) {
        *log = self.real_log(*log);
        for voucher in vouchers {
            let real = self.real_voucher(cx, *log, voucher.mark.end.index).filter(|_| voucher.digest == [0; 32]);
            *voucher =
                real.unwrap_or_else(|| Voucher::sign(&self.identity, self.id, *log, voucher.mark, voucher.digest));
        }
    }
}
