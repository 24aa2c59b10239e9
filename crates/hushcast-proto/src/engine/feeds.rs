//! Making, joining and vouching for feeds, and what the engine and the trees tell each other.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Engine;
use crate::error::check_member_name;
use crate::feed::Feed;
use crate::invite::{FeedPass, Pass};
use crate::public::Public;
use crate::{
    Context, Error, Invite, InviteOptions, JoinOptions, NewChannel, Rendezvous, Role, Secret, StorageError, StreamKey,
    StreamNews, Streams,
};

impl Engine {
    pub(super) fn create_feed(
        &mut self,
        cx: &mut Context,
        name: &str,
        me: String,
        new: &NewChannel,
    ) -> Result<(), Error> {
        let seed = Secret::random(cx.rng);
        let pass = FeedPass { key: StreamKey::of(&seed), seed: Some(seed), owner: me.clone(), member: None };
        let mut feed = Feed::begin(cx, name.into(), me, Role::Owner, pass);
        feed.change(cx, &new.settings)?;
        self.publics.feeds.push(feed);
        Ok(())
    }

    /// `None` unless `name` is a feed. Nobody answers its code, so nothing is recorded.
    pub(super) fn invite_to_feed(
        &self,
        name: &str,
        options: &InviteOptions,
        rendezvous: &Rendezvous,
    ) -> Option<Result<Invite, Error>> {
        let feed = self.publics.feeds.iter().find(|feed| feed.name() == name)?;
        let pass = feed.pass(options.role.unwrap_or(Role::Reader), options.member.clone());
        Some(pass.map(|pass| Invite { channel: name.into(), rendezvous: rendezvous.clone(), pass: Pass::Feed(pass) }))
    }

    pub(super) fn join_feed(
        &mut self,
        cx: &mut Context,
        (channel, pass): (&str, &FeedPass),
        options: &JoinOptions,
    ) -> Result<(), Error> {
        if pass.seed.as_ref().is_some_and(|seed| StreamKey::of(seed) != pass.key) {
            return Err(Error::Setting("the invite is damaged; ask for a new one".into()));
        }
        let me = pass.member.clone().or(options.member.clone()).unwrap_or_else(|| "member".into());
        [&me, &pass.owner].into_iter().try_for_each(|name| check_member_name(name))?;
        if let Some(feed) = self.publics.feeds.iter_mut().find(|feed| feed.key() == pass.key) {
            pass.seed.iter().for_each(|seed| feed.promote(seed.clone(), pass.member.clone()));
            return Ok(());
        }
        let name = options.name.as_deref().unwrap_or(channel);
        self.check_name_is_free(name)?;
        let role = if pass.seed.is_some() { Role::Member } else { Role::Reader };
        self.publics.feeds.push(Feed::begin(cx, name.into(), me, role, pass.clone()));
        Ok(())
    }

    /// Has a feed that this home writes vouch for another, or withdraw that.
    pub fn vouch(&mut self, cx: &mut Context, name: &str, key: StreamKey, vouched: bool) -> Result<(), Error> {
        let kind = self.status(name)?.kind;
        match self.publics.feeds.iter_mut().find(|feed| feed.name() == name) {
            Some(feed) => feed.vouch(key, vouched, cx.now.wall),
            None => Err(Error::Setting(format!(
                "{name:?} is a {kind}, and only a feed can vouch; make one with --kind feed"
            ))),
        }
    }

    /// The stream of the channel, if it is a feed.
    pub fn feed_key(&self, name: &str) -> Option<StreamKey> {
        self.publics.feeds.iter().find(|feed| feed.name() == name).map(Feed::key)
    }

    /// Notes the ids of the peers that a feed's code names. Returns all its ways, the best first.
    pub fn add_ways(&mut self, key: StreamKey, named: &[Vec<u8>]) -> &[Vec<u8>] {
        let Some(feed) = self.publics.feeds.iter_mut().find(|feed| feed.key() == key) else { return &[] };
        feed.add_ways(named);
        feed.ways()
    }

    /// Whether the channel, or with `None` any, is a feed.
    pub fn is_feed(&self, name: Option<&str>) -> bool {
        self.publics.feeds.iter().any(|feed| name.is_none_or(|name| name == feed.name()))
    }

    /// Whether the feed, or with `None` every feed, is subscribed and has had the recent packets.
    pub fn is_subscribed(&self, name: Option<&str>) -> bool {
        self.publics.feeds.iter().filter(|feed| name.is_none_or(|name| name == feed.name())).all(Feed::is_current)
    }

    /// Takes in news of one of the [`Streams::feeds`].
    pub fn handle_stream(&mut self, cx: &mut Context, key: StreamKey, news: StreamNews) -> Result<(), StorageError> {
        self.publics.feeds.iter_mut().try_for_each(|feed| feed.handle(cx, key, news))
    }

    pub(super) fn streams(&self) -> Streams {
        let mut ways = BTreeMap::new();
        for feed in &self.publics.feeds {
            // A stream that is only vouched for has no code, and is sought where its voucher is.
            let own: Arc<[Vec<u8>]> = feed.ways().into();
            feed.streams().for_each(|key| _ = ways.entry(key).or_insert_with(|| own.clone()));
            ways.insert(feed.key(), own);
        }
        let pairs = || self.conversations.values().map(|conversation| &conversation.trees);
        Streams {
            feeds: self.publics.feeds.iter().flat_map(Feed::subscriptions).collect(),
            ways,
            incoming: pairs().flat_map(|trees| &trees.incoming).copied().collect(),
            outgoing: pairs().flat_map(|trees| &trees.outgoing).copied().collect(),
        }
    }
}
