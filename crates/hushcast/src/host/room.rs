//! How many things of each kind a home keeps. Whoever has a token could otherwise add them without end.

use hushcast_proto::JoinState;

use super::worker::Worker;
use crate::request::Request;
use crate::{ChannelError, Error, Start};

const CHANNELS: usize = 4096;
const INVITES: usize = 4096;
const TOKENS: usize = 4096;
/// Of one channel.
const CONSUMERS: usize = 4096;
const PEER_ADDRESSES: usize = 1024;

impl Worker {
    /// Refuses a request that would add one too many.
    pub(super) fn check_room(&mut self, request: &Request) -> Result<(), Error> {
        let channels = || (self.engine.channels().len() + self.engine.joining().len(), CHANNELS, "channels");
        let ((count, limit, what), next_step) = match request {
            Request::Create { .. } => (channels(), "use another home"),
            Request::Join { invite, .. } if !matches!(self.engine.join_state(invite), Ok(JoinState::Joined(_))) => {
                (channels(), "use another home")
            }
            Request::Invite { .. } => {
                let open = self.engine.invites(self.carrier.clock.now().wall).len();
                ((open, INVITES, "open invites"), "revoke some, or let one serve many with --uses")
            }
            Request::Grant { .. } => {
                let working = self.db.grants()?.values().filter(|grant| !grant.has_expired()).count();
                ((working, TOKENS, "tokens"), "revoke some")
            }
            Request::AddPeer { .. } => {
                ((self.carrier.named_addresses(), PEER_ADDRESSES, "addresses of peers"), "remove some")
            }
            Request::Read { channel, consumer, after: None, .. }
            | Request::Locate { channel, start: Start::Consumer(consumer) } => {
                let beside = self.db.consumers_beside_new(channel, consumer)?;
                ((beside, CONSUMERS, "consumers of that channel"), "use the name of one of them")
            }
            _ => return Ok(()),
        };
        match count < limit {
            true => Ok(()),
            false => {
                Err(ChannelError::Setting(format!("this home has its limit of {limit} {what}; {next_step}")).into())
            }
        }
    }
}
