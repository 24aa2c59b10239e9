//! A block: a run of one writer's entries under one signature, or a part of one large entry.
//!
//! Blocks never change. Each names the one before it, and stays under its own epoch's key in
//! whatever envelope carries it, so any member may pass one on and no later joiner learns by it.

use serde::{Deserialize, Serialize};

use crate::envelope::CAPACITY;
use crate::identity::{Identity, PublicIdentity, Signature};
use crate::ids::{ConversationId, Epoch, LogId};
use crate::secret::prefix;
use crate::{Timestamp, codec, limits};

/// What the blocks in one envelope may add up to. The rest is for a pair's ratchet and handshake.
pub(crate) const CARGO_BYTES: usize = CAPACITY - 512;
/// The plaintext of one block, which leaves room for its header, seal and signature.
pub(crate) const BODY_BYTES: usize = CARGO_BYTES - 512;
const MOST_PARTS: u8 = (limits::PAYLOAD / BODY_BYTES + 2) as u8;
/// No honest log gets here, and no arithmetic below it overflows.
pub(crate) const HIGHEST: u64 = 1 << 60;

pub(crate) type BlockId = [u8; 16];

/// A place in a log: a block's index, and the number of the last message that it holds or begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) index: u64,
    pub(crate) seq: u64,
}

/// Where a log stands after a block. It lets a joiner tell what came before it from what is missing.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) end: Position,
    pub(crate) epoch: Epoch,
    /// Where the log stood before its first block in `epoch`…
    pub(crate) base: Position,
    /// …and under which epoch.
    pub(crate) prior: Epoch,
    /// The first message up to `base` that is repeated for those who joined in between, or 0.
    pub(crate) repeated: u64,
}

impl Mark {
    /// The mark of a log that has no block yet, and whose first message follows `seq`.
    pub(crate) fn start(seq: u64) -> Self {
        Self { end: Position { index: 0, seq }, ..Self::default() }
    }

    /// After a block in which `begun` messages begin.
    pub(crate) fn next(self, epoch: Epoch, begun: u64) -> Self {
        let end = Position { index: self.end.index + 1, seq: self.end.seq + begun };
        match epoch == self.epoch {
            true => Self { end, ..self },
            false => Self { end, epoch, base: self.end, prior: self.epoch, repeated: 0 },
        }
    }

    /// How much of the log came before a member that joined in `joined`, if this mark tells.
    pub(crate) fn floor(self, joined: Epoch) -> Option<Position> {
        if self.epoch < joined { Some(self.end) } else { (self.prior < joined).then_some(self.base) }
    }

    pub(crate) fn is_sound(self) -> bool {
        (1..HIGHEST).contains(&self.end.index)
            && self.end.seq < HIGHEST
            && self.base.index < self.end.index
            && self.base.seq <= self.end.seq
            && self.repeated <= self.base.seq
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Shape {
    Whole { entries: u32 },
    Part { number: u8, of: u8 },
}

impl Shape {
    /// How many messages begin in the block.
    pub(crate) fn begun(self) -> u64 {
        match self {
            Self::Whole { entries } => entries.into(),
            Self::Part { number, .. } => (number == 0).into(),
        }
    }

    /// How many blocks of the same message stand before it, and after it.
    pub(crate) fn reach(self) -> (u64, u64) {
        match self {
            Self::Whole { .. } => (0, 0),
            Self::Part { number, of } => (number.into(), u64::from(of) - 1 - u64::from(number)),
        }
    }

    /// How many messages it, or the whole that it is a part of, yields.
    pub(crate) fn entries(self) -> u64 {
        self.begun().max(1)
    }
}

/// Marks a block as a repeat of earlier messages, for those who joined after one epoch and until another.
/// Its body is under the key of the latter, so that later joiners cannot read it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Encore {
    pub(crate) last_seq: u64,
    pub(crate) after: Epoch,
    pub(crate) until: Epoch,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Header {
    pub(crate) log: LogId,
    pub(crate) mark: Mark,
    pub(crate) shape: Shape,
    pub(crate) encore: Option<Encore>,
    pub(crate) previous: BlockId,
}

impl Header {
    pub(crate) fn index(&self) -> u64 {
        self.mark.end.index
    }

    pub(crate) fn last_seq(&self) -> u64 {
        self.encore.map_or(self.mark.end.seq, |encore| encore.last_seq)
    }

    pub(crate) fn first_seq(&self) -> u64 {
        self.last_seq() + 1 - self.shape.entries()
    }

    /// The number of the last message that was whole before this block…
    pub(crate) fn seq_before(&self) -> u64 {
        self.mark.end.seq - if self.encore.is_some() { 0 } else { self.shape.entries() }
    }

    /// …and with it.
    pub(crate) fn whole_seq(&self) -> u64 {
        self.mark.end.seq - u64::from(self.encore.is_none() && self.shape.reach().1 > 0)
    }

    fn is_sound(&self) -> bool {
        let shape = match self.shape {
            Shape::Whole { entries } => entries > 0,
            Shape::Part { number, of } => number < of && of <= MOST_PARTS && u64::from(number) < self.index(),
        };
        shape && self.mark.is_sound() && (self.shape.entries()..=self.mark.end.seq).contains(&self.last_seq())
    }
}

/// A writer's word that its log has a block. It is the block's own signature, and needs no body, so any
/// member can prove with it how far a log goes, or with two that the log has forked.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Voucher {
    pub(crate) mark: Mark,
    pub(crate) digest: [u8; 32],
    signature: Signature,
}

impl Voucher {
    pub(crate) fn sign(
        writer: &Identity,
        conversation: ConversationId,
        log: LogId,
        mark: Mark,
        digest: [u8; 32],
    ) -> Self {
        Self { mark, digest, signature: writer.sign(&claim(conversation, log, mark, &digest)) }
    }

    pub(crate) fn id(&self) -> BlockId {
        prefix(&self.digest)
    }

    pub(crate) fn is_signed_by(&self, writer: &PublicIdentity, conversation: ConversationId, log: LogId) -> bool {
        writer.signed(&claim(conversation, log, self.mark, &self.digest), &self.signature)
    }
}

fn claim(conversation: ConversationId, log: LogId, mark: Mark, digest: &[u8; 32]) -> [u8; 32] {
    blake3::derive_key("hushcast 1 voucher", &codec::encode(&(conversation, log, mark, digest)))
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Block<'a> {
    pub(crate) header: Header,
    #[serde(with = "serde_bytes")]
    pub(crate) body: &'a [u8],
    signature: Signature,
}

impl<'a> Block<'a> {
    pub(crate) fn sign(
        identity: &Identity,
        conversation: ConversationId,
        header: Header,
        body: &'a [u8],
    ) -> (Self, Voucher) {
        let voucher = Voucher::sign(identity, conversation, header.log, header.mark, digest(&header, body));
        (Self { header, body, signature: voucher.signature }, voucher)
    }

    pub(crate) fn decode(bytes: &'a [u8]) -> Option<Self> {
        codec::decode(bytes).filter(|block: &Self| block.header.is_sound() && bytes.len() < CARGO_BYTES - 4)
    }

    pub(crate) fn voucher(&self) -> Voucher {
        Voucher { mark: self.header.mark, digest: digest(&self.header, self.body), signature: self.signature }
    }
}

fn digest(header: &Header, body: &[u8]) -> [u8; 32] {
    blake3::Hasher::new_derive_key("hushcast 1 block").update(&codec::encode(header)).update(body).finalize().into()
}

/// What is known of a stored block without reading its body.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Label {
    pub(crate) header: Header,
    digest: [u8; 32],
    signature: Signature,
    pub(crate) size: u32,
    pub(crate) kept: Timestamp,
}

impl Label {
    pub(crate) fn new(header: Header, voucher: &Voucher, size: usize, kept: Timestamp) -> Self {
        Self { header, digest: voucher.digest, signature: voucher.signature, size: size as u32, kept }
    }

    pub(crate) fn voucher(&self) -> Voucher {
        Voucher { mark: self.header.mark, digest: self.digest, signature: self.signature }
    }
}
