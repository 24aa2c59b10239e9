//! The engine's channels that are not conversations.

use super::{Engine, Source};
use crate::feed::Feed;
use crate::plain::Plain;
use crate::public::Public;
use crate::{Context, Error, NewChannel, StorageError, Timestamp};

/// They are apart from the engine's other fields, so that both can be borrowed at once.
#[derive(Default)]
pub(super) struct Publics {
    pub(super) plain: Vec<Plain>,
    pub(super) feeds: Vec<Feed>,
}

impl Publics {
    pub(super) fn iter(&self) -> impl Iterator<Item = &dyn Public> {
        self.plain.iter().map(|plain| plain as _).chain(self.feeds.iter().map(|feed| feed as _))
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut (dyn Public + 'static)> {
        self.plain.iter_mut().map(|plain| plain as _).chain(self.feeds.iter_mut().map(|feed| feed as _))
    }

    pub(super) fn get(&self, name: &str) -> Option<&dyn Public> {
        self.iter().find(|public| public.name() == name)
    }

    pub(super) fn get_mut(&mut self, name: &str) -> Option<&mut (dyn Public + 'static)> {
        self.iter_mut().find(|public| public.name() == name)
    }
}

impl Engine {
    pub(super) fn create_plain(
        &mut self,
        cx: &mut Context,
        name: &str,
        me: String,
        new: &NewChannel,
    ) -> Result<(), Error> {
        let topic = new.topic.as_ref().ok_or_else(|| Error::Setting("name the content topic with --topic".into()))?;
        let mut plain = Plain::create(cx, name, me, topic)?;
        plain.change(cx, &new.settings)?;
        self.refetch = self.refetch.into_iter().chain([plain.horizon(cx.now.wall)]).min();
        self.publics.plain.push(plain);
        Ok(())
    }

    /// Whether some channel reads this plain topic. It needs no transaction.
    pub fn reads(&self, content_topic: &str) -> bool {
        self.publics.plain.iter().any(|plain| plain.topic().content_topic == content_topic)
    }

    /// Takes in a Waku message that is no envelope, given its hash.
    pub fn handle_plain(
        &mut self,
        cx: &mut Context,
        source: Source,
        content_topic: &str,
        hash: [u8; 32],
        timestamp: Timestamp,
        payload: &[u8],
    ) -> Result<(), StorageError> {
        let network = self.carrier.network;
        for plain in self.publics.plain.iter_mut().filter(|plain| plain.topic().content_topic == content_topic) {
            // It was fetched for another channel, which goes further back.
            if source == Source::Relay || !(1..network.earliest(plain.horizon(cx.now.wall))).contains(&timestamp) {
                plain.receive(cx, hash, timestamp, payload)?;
            }
        }
        Ok(())
    }
}
