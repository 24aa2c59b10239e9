//! A conversation's schemas. The owner's are part of the roster, and a member may add one of its own.

use super::control::Decree;
use super::{Conversation, Kind};
use crate::ids::{ChannelId, OWNER};
use crate::{Context, Error, Schema, limits};

impl Conversation {
    pub(super) fn schemas(&self, channel: ChannelId) -> impl Iterator<Item = &Schema> {
        let own = self.channels.get(&channel).and_then(|channel| channel.schema.as_ref());
        self.charter.roster.schemas.get(&channel).into_iter().chain(own)
    }

    /// Whether the roster would still fit in a welcome.
    pub(super) fn has_room_for_schema(&self, channel: ChannelId, schema: Option<&Schema>) -> bool {
        let others = self.charter.roster.schemas.iter().filter(|(id, _)| **id != channel).map(|(_, schema)| schema);
        others.chain(schema).map(|schema| schema.text().len()).sum::<usize>() <= limits::SCHEMAS
    }

    pub(super) fn check_schema_fits(&self, channel: ChannelId, schema: Option<&Schema>) -> Result<(), Error> {
        if self.has_room_for_schema(channel, schema) {
            return Ok(());
        }
        Err(Error::Full { channel: self.charter.name.clone(), what: "bytes of schemas".into(), limit: limits::SCHEMAS })
    }

    pub(super) fn set_schema(
        &mut self,
        cx: &mut Context,
        channel: ChannelId,
        schema: Option<Schema>,
    ) -> Result<(), Error> {
        match self.charter.kind {
            Kind::Group if self.charter.me == OWNER => {
                self.check_may_decree()?;
                self.check_schema_fits(channel, schema.as_ref())?;
                self.make_room_for_step(cx)?;
                self.decree(cx, &Decree::SetSchema { channel, schema })?;
            }
            Kind::Group => self.channels.edit(channel).into_iter().for_each(|state| state.schema.clone_from(&schema)),
            _ => self.share_schema(channel, schema),
        }
        Ok(())
    }

    pub(super) fn share_schema(&mut self, channel: ChannelId, schema: Option<Schema>) {
        let schemas = &mut self.charter.edit().roster.schemas;
        match schema {
            Some(schema) => schemas.insert(channel, schema),
            None => schemas.remove(&channel),
        };
    }
}
