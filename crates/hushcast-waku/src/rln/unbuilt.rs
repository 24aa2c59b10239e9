//! What stands in for RLN without the `rln` feature: a type with no value.

use std::convert::Infallible;

use futures::future::BoxFuture;
use tokio::sync::watch;

use super::{Credential, KeystoreError, ProofFault, Registration, RlnConfig, RlnError, RlnStatus, Spender};
use crate::{WakuMessage, clock::Clock};

/// RLN, which this build lacks.
#[derive(Clone)]
pub struct Rln(Infallible);

#[allow(missing_docs, reason = "see the build with the feature")]
impl Rln {
    pub(crate) fn start(_: RlnConfig, _: Clock) -> Result<Self, RlnError> {
        Err(RlnError::Unbuilt)
    }

    pub fn status(&self) -> watch::Receiver<RlnStatus> {
        match self.0 {}
    }

    pub fn set_credential(&self, _: Credential) {
        match self.0 {}
    }

    pub async fn prove(&self, _: &mut WakuMessage, _: u16) -> Result<(), RlnError> {
        match self.0 {}
    }

    pub(crate) async fn attach(&self, _: &mut WakuMessage, _: Spender) -> Result<(), RlnError> {
        match self.0 {}
    }

    pub(crate) fn check(
        &self,
        _: &WakuMessage,
        _: Option<u64>,
    ) -> Result<BoxFuture<'static, Result<(), ProofFault>>, ProofFault> {
        match self.0 {}
    }
}

#[allow(missing_docs, reason = "see the build with the feature")]
impl Credential {
    pub fn generate(_: u16) -> Result<Self, RlnError> {
        Err(RlnError::Unbuilt)
    }

    pub fn from_keystore(_: &[u8], _: &str, _: impl Fn(&Registration) -> bool) -> Result<Self, KeystoreError> {
        Err(KeystoreError::Unbuilt)
    }
}
