//! Signing a head whatever it says. For fuzzing only.

use super::{Head, SignedHead, digest};
use crate::conversation::Conversation;
use crate::{Context, codec};

impl Conversation {
    pub(in crate::conversation) fn forge_head(&self, cx: &mut Context, unsigned: &[u8]) -> Option<SignedHead> {
        let mut head: Head = codec::decode(unsigned)?;
        for tip in &mut head.tips {
            self.vouch(cx, &mut tip.log, std::slice::from_mut(&mut tip.voucher));
        }
        for ack in &mut head.acks {
            self.vouch(cx, &mut ack.log, &mut ack.vouchers);
        }
        let head = codec::encode(&head);
        Some(SignedHead { signature: self.identity.sign(&digest(self.id, &head)), head: head.into() })
    }
}
