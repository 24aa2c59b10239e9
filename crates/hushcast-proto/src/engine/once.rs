//! Sending under an id of the producer's, so that a job that runs twice sends once.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Engine;
use crate::context::millis;
use crate::notes::Book;
use crate::{Content, Context, Error, Receipt, Timestamp, limits};

/// What became of a message that had an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Once {
    /// Of the message that was sent under the id.
    pub receipt: Receipt,
    /// That was an earlier one, and this one was not sent.
    pub repeat: bool,
}

impl Engine {
    /// As [`send`](Self::send), unless this home has sent something in the channel under `id` within `ttl`.
    pub fn send_once(
        &mut self,
        cx: &mut Context,
        name: &str,
        id: &str,
        ttl: Duration,
        content: Content,
    ) -> Result<Once, Error> {
        if !(1..=limits::ID).contains(&id.len()) {
            return Err(Error::Setting(format!("an id has 1 to {} bytes", limits::ID)));
        }
        self.progress(name)?;
        let (book, now, ttl) = (Book::Ids(name), cx.now, millis(ttl));
        let earlier: Option<(Timestamp, u64, Receipt)> = book.get(cx.storage, id.as_bytes())?;
        // Either way round, so that a clock that was far ahead suppresses nothing.
        if let Some((.., receipt)) = earlier.filter(|&(sent, kept, _)| now.wall.abs_diff(sent) < ttl.min(kept)) {
            return Ok(Once { receipt, repeat: true });
        }
        let receipt = self.send(cx, name, vec![content])?.pop().ok_or_else(|| Error::UnknownChannel(name.into()))?;
        book.put(cx.storage, id.as_bytes(), &(now.wall, ttl, receipt), now.wall.saturating_add(ttl as i64))?;
        Ok(Once { receipt, repeat: false })
    }
}
