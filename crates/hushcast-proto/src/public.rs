//! Channels that are not conversations: they have no roster, and no secret that readers share.

use crate::carrier::Carrier;
use crate::storage::Stored;
use crate::{Change, ChannelStatus, Content, Context, Error, Kind, Outcome, Progress, Receipt, Ticket};

/// What the engine asks of a channel of any such kind.
pub(crate) trait Public {
    fn name(&self) -> &str;

    fn kind(&self) -> Kind;

    /// Makes all of the change or none.
    fn change(&mut self, cx: &mut Context, change: &Change) -> Result<(), Error>;

    /// Takes all the messages or none.
    fn accept(&mut self, cx: &mut Context, contents: Vec<Content>) -> Result<Vec<Receipt>, Error>;

    /// The ticket may be another channel's.
    fn handle_outcome(&mut self, cx: &mut Context, ticket: Ticket, outcome: Outcome) -> Stored<()>;

    /// Does what is due and writes back what has changed, in every transaction. Returns the steady time at which more is due.
    fn poll(&mut self, cx: &mut Context, carrier: &mut Carrier) -> Stored<u64>;

    fn status(&self) -> ChannelStatus;

    fn progress(&self) -> Progress;

    /// Whether messages are missing and not yet given up.
    fn is_waiting(&self) -> bool;

    /// Whether everything that this home wrote has left it.
    fn is_flushed(&self) -> bool;
}

/// The refusal of something that only a conversation has.
pub(crate) fn lacks(channel: &dyn Public, what: &str) -> Error {
    Error::Setting(format!("{:?} is a {}, which has no {what}", channel.name(), channel.kind()))
}
