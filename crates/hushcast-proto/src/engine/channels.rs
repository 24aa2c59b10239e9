//! Requests that name a channel.

use serde::{Deserialize, Serialize};

use super::Engine;
use crate::conversation::Conversation;
use crate::error::{check_channel_name, check_member_name};
use crate::ids::{ChannelId, ConversationId, MAIN};
use crate::notes::Book;
use crate::public::lacks;
use crate::{
    Change, ChannelStatus, Content, Context, Error, Firing, Kind, NewTopic, Progress, Receipt, Timestamp, Topic,
    TopicSettings,
};

/// How to make a channel.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NewChannel {
    /// What sort of channel. A channel inside a group is part of that group.
    pub kind: Kind,
    /// This home's name in it.
    pub member: Option<String>,
    /// For [`Kind::Topic`], and only for it.
    pub topic: Option<NewTopic>,
    /// Where it departs from the defaults.
    pub settings: Change,
}

impl Engine {
    pub(super) fn find(&self, name: &str) -> Result<(ConversationId, ChannelId), Error> {
        let (outer, inner) = name.split_once('/').map_or((name, None), |(outer, inner)| (outer, Some(inner)));
        if let Some(public) = self.publics.get(outer) {
            return Err(lacks(public, "roster, secret topics or channels inside it"));
        }
        let found = self.names.get(outer).and_then(|id| {
            let charter = &self.conversations.get(id)?.charter;
            Some((*id, inner.map_or(Some(MAIN), |inner| charter.find_channel(inner))?))
        });
        found.ok_or_else(|| match self.joinings.values().any(|joining| joining.name == outer) {
            true => Error::Joining(outer.into()),
            false => Error::UnknownChannel(name.into()),
        })
    }

    fn look(&self, name: &str) -> Result<(&Conversation, ChannelId), Error> {
        let (id, channel) = self.find(name)?;
        Ok((self.conversations.get(&id).ok_or_else(|| Error::UnknownChannel(name.into()))?, channel))
    }

    pub(super) fn edit(&mut self, name: &str) -> Result<(&mut Conversation, ChannelId), Error> {
        let (id, channel) = self.find(name)?;
        Ok((self.touch(id).ok_or_else(|| Error::UnknownChannel(name.into()))?, channel))
    }

    /// For what changes the roster, which all the channels of a group share.
    pub(super) fn edit_whole(&mut self, name: &str) -> Result<&mut Conversation, Error> {
        match self.edit(name)? {
            (conversation, MAIN) => Ok(conversation),
            (conversation, _) => {
                let group = &conversation.charter.name;
                Err(Error::Setting(format!(
                    "{name:?} has the same members as all of {group:?}; name the group, or make another"
                )))
            }
        }
    }

    pub(super) fn check_name_is_free(&self, name: &str) -> Result<(), Error> {
        check_channel_name(name)?;
        if self.names.contains_key(name)
            || self.publics.get(name).is_some()
            || self.joinings.values().any(|joining| joining.name == name)
        {
            return Err(Error::ChannelExists(name.into()));
        }
        Ok(())
    }

    /// Makes a channel, or with a name like `GROUP/NAME` a channel inside a group.
    pub fn create(&mut self, cx: &mut Context, name: &str, new: &NewChannel) -> Result<(), Error> {
        let settings = Change { renew: false, ..new.settings.clone() };
        if let Some((Some(member), _)) = &settings.expect {
            return Err(Error::Setting(format!("make the channel first, then set what to expect of {member:?}")));
        }
        if new.topic.is_some() && new.kind != Kind::Topic {
            return Err(Error::Setting("--topic goes with --kind topic, which is public".into()));
        }
        if let Some((group, inner)) = name.split_once('/') {
            if new.kind != Kind::Group {
                return Err(Error::Setting(format!("a channel inside a group cannot be a {}", new.kind)));
            }
            self.edit(group)?.0.add_channel(cx, inner, &settings)?;
        } else {
            self.check_name_is_free(name)?;
            let owner = new.member.clone().unwrap_or_else(|| "owner".into());
            check_member_name(&owner)?;
            if new.kind == Kind::Topic {
                return self.create_plain(cx, name, owner, new);
            }
            if new.kind == Kind::Feed {
                return self.create_feed(cx, name, owner, new);
            }
            let topics = settings.topics(new.kind, TopicSettings::default())?;
            self.add(Conversation::found(cx, self.identity.clone(), name.into(), new.kind, owner, topics));
        }
        self.change(cx, name, &settings)
    }

    /// Changes a channel's settings.
    pub fn change(&mut self, cx: &mut Context, name: &str, change: &Change) -> Result<(), Error> {
        if let Some(public) = self.publics.get_mut(name) {
            return public.change(cx, change);
        }
        let (conversation, channel) = self.edit(name)?;
        conversation.change(cx, channel, change)
    }

    /// Puts messages in the outbox, and in this home's own inbox: all of them or none.
    pub fn send(&mut self, cx: &mut Context, name: &str, contents: Vec<Content>) -> Result<Vec<Receipt>, Error> {
        if let Some(public) = self.publics.get_mut(name) {
            return public.accept(cx, contents);
        }
        let (conversation, channel) = self.edit(name)?;
        conversation.accept(cx, channel, contents)
    }

    /// Removes a member from a group, and gives the others a new key. The invite that it came by is closed.
    pub fn remove(&mut self, cx: &mut Context, name: &str, member: &str) -> Result<(), Error> {
        let conversation = self.edit_whole(name)?;
        let (id, member) = (conversation.id, conversation.remove(cx, member)?);
        self.revoke_invites_of(id, member);
        Ok(())
    }

    /// The names of all channels, in order.
    pub fn channels(&self) -> Vec<String> {
        let conversations = self.names.values().filter_map(|id| self.conversations.get(id));
        let private = conversations.flat_map(|c| c.channel_ids().into_iter().map(|id| c.charter.channel_name(id)));
        private.chain(self.publics.iter().map(|public| public.name().into())).collect()
    }

    /// Up to `most` of the alerts that are firing, in the order of their fingerprints from `first` on.
    pub fn firing(&self, cx: &mut Context, name: &str, first: &str, most: usize) -> Result<Vec<Firing>, Error> {
        self.progress(name)?;
        let notes = Book::Firing(name).list(cx.storage, first.as_bytes(), most)?;
        Ok(notes.into_iter().map(|(_, firing)| firing).collect())
    }

    /// A channel's settings, members and outbox.
    pub fn status(&self, name: &str) -> Result<ChannelStatus, Error> {
        if let Some(public) = self.publics.get(name) {
            return Ok(public.status());
        }
        let (conversation, channel) = self.look(name)?;
        conversation.status(channel).ok_or_else(|| Error::UnknownChannel(name.into()))
    }

    /// How far this home's messages have got.
    pub fn progress(&self, name: &str) -> Result<Progress, Error> {
        if let Some(public) = self.publics.get(name) {
            return Ok(public.progress());
        }
        let (conversation, channel) = self.look(name)?;
        Ok(conversation.progress(channel))
    }

    /// Whether the channel's owner has removed this home, so that nothing more leaves its outbox.
    pub fn is_removed(&self, name: &str) -> bool {
        self.look(name).is_ok_and(|(conversation, _)| conversation.charter.is_removed())
    }

    /// Whether the channel is waiting for missing messages that have not been given up yet.
    pub fn is_waiting(&self, name: &str) -> Result<bool, Error> {
        if let Some(public) = self.publics.get(name) {
            return Ok(public.is_waiting());
        }
        let (conversation, channel) = self.look(name)?;
        Ok(conversation.is_waiting(channel))
    }

    /// The topic of the channel's next message, and when it changes if time decides that.
    pub fn topic(&mut self, name: &str, now: Timestamp) -> Result<(Topic, Option<Timestamp>), Error> {
        let (conversation, channel) = self.edit(name)?;
        conversation.present_topic(channel, now).ok_or_else(|| Error::UnknownChannel(name.into()))
    }
}
