//! How many things of each kind a home keeps. Whoever has a token could otherwise add them without end.

use hushcast_proto::JoinState;

use super::worker::Worker;
use crate::request::Request;
use crate::{ChannelError, Error, Start};

/// Channels, open invites, tokens, and the consumers of one channel. Filling a real home would take the test minutes.
const MOST: usize = if cfg!(test) { 40 } else { 4096 };
const PEER_ADDRESSES: usize = MOST / 4;

impl Worker {
    /// Refuses a request that would add one too many.
    pub(super) fn check_room(&mut self, request: &Request) -> Result<(), Error> {
        let channels = || (self.engine.channels().len() + self.engine.joining().len(), MOST, "channels");
        let ((count, limit, what), next_step) = match request {
            Request::Create { .. } => (channels(), "use another home"),
            Request::Join { invite, .. } if !matches!(self.engine.join_state(invite), Ok(JoinState::Joined(_))) => {
                (channels(), "use another home")
            }
            Request::Invite { .. } => {
                let open = self.engine.invites(self.carrier.clock.now().wall).len();
                ((open, MOST, "open invites"), "revoke some, or let one serve many with --uses")
            }
            Request::Grant { .. } => {
                let working = self.db.grants()?.values().filter(|grant| !grant.has_expired()).count();
                ((working, MOST, "tokens"), "revoke some")
            }
            Request::AddPeer { .. } => {
                ((self.carrier.named_addresses(), PEER_ADDRESSES, "addresses of peers"), "remove some")
            }
            Request::Read { channel, consumer, after: None, .. }
            | Request::Locate { channel, start: Start::Consumer(consumer) } => {
                let beside = self.db.consumers_beside_new(channel, consumer)?;
                ((beside, MOST, "consumers of that channel"), "use the name of one of them")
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Home, InviteOptions, NewChannel, Options, PeerId, Scope};

    async fn fill<T>(room: usize, what: &str, add: impl AsyncFn(usize) -> Result<T, Error>) {
        for number in 0..room {
            add(number).await.map(drop).unwrap();
        }
        let refusal = add(room).await.map(drop).unwrap_err().to_string();
        assert!(refusal.contains(what) && refusal.contains("its limit of"), "{refusal}");
    }

    #[tokio::test]
    async fn one_too_many_of_each_kind_is_refused() {
        let home = Home::in_memory(Options::default()).await.unwrap();
        let create = async |name: String| home.create(&name, NewChannel::default()).await;
        create("ops".into()).await.unwrap();
        fill(31, "32 channels", async |number| create(format!("ops/c{number}")).await).await;
        fill(MOST - 32, "channels; use another home", async |number| create(format!("c{number}")).await).await;
        fill(MOST, "tokens", async |_| home.new_token("", Scope::new(Vec::new(), true, true), None).await).await;
        fill(MOST, "invites", async |_| home.invite("ops", InviteOptions::default()).await).await;

        let consume = async |name: String| home.locate("ops", Start::Consumer(name)).await;
        for prefix in ["http:", ""] {
            fill(MOST, "consumers", async |number| consume(format!("{prefix}{number}")).await).await;
            consume(format!("{prefix}0")).await.unwrap();
        }

        // Nothing can dial such an address.
        let address = |number| format!("/memory/{number}/p2p/{}", PeerId::random()).parse().unwrap();
        fill(PEER_ADDRESSES, "addresses", async |number| home.add_peer(&address(number), None, None).await).await;
    }
}
