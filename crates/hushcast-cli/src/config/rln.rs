//! What the options say of RLN.

use std::num::NonZeroU32;

use hushcast::{RlnOptions, RpcUrl};

use super::NodeOptions;
use crate::args::duration;
use crate::failure::{Failure, Outcome};

pub(super) const HEADING: &str = "Rate limits by RLN (off at first; the group and the epoch hold for later runs too)";

/// Not left to the parser, whose errors would show a provider's key.
pub fn rpc_url(text: Option<&str>) -> Outcome<Option<RpcUrl>> {
    text.map(str::parse).transpose().map_err(Failure::usage)
}

/// The length of an epoch.
#[derive(Clone, Copy)]
pub(super) struct Epoch(NonZeroU32);

impl std::str::FromStr for Epoch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let whole = Some(duration(text)?).filter(|length| length.subsec_nanos() == 0);
        let seconds = whole.and_then(|length| NonZeroU32::new(length.as_secs().try_into().ok()?));
        seconds.map(Self).ok_or_else(|| "an epoch is a whole number of seconds, and at least one".into())
    }
}

impl NodeOptions {
    pub(super) fn names_a_registry(&self) -> bool {
        self.rln_rpc.is_some() || self.rln_contract.is_some() || self.rln_chain_id.is_some()
    }

    pub(super) fn rln(&self) -> Outcome<RlnOptions> {
        Ok(RlnOptions {
            members: self.rln_members.clone(),
            rpc: rpc_url(self.rln_rpc.as_deref())?,
            contract: self.rln_contract,
            chain_id: self.rln_chain_id,
            epoch_seconds: self.rln_epoch.map(|epoch| epoch.0),
            sponsor: false,
            off: self.no_rln,
        })
    }

    /// A kind of group that is given replaces the other kind in the file.
    pub(super) fn drop_other_group(&self, file: &mut Self) {
        if self.rln_members.is_some() {
            (file.rln_rpc, file.rln_contract, file.rln_chain_id) = (None, None, None);
        }
        file.rln_members.take_if(|_| self.names_a_registry());
        file.no_rln &= self.rln_members.is_none() && !self.names_a_registry();
    }
}
