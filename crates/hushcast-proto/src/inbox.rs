//! The last step before a channel's inbox, whatever its kind: schemas, and what a report on an alert amounts to.

use sha2::{Digest, Sha256};

use crate::alert::{Episodes, Report, Verdict};
use crate::context::DAY;
use crate::notes::Book;
use crate::storage::Stored;
use crate::{Content, Context, Error, Event, Firing, Message, Schema};

/// A silenced alert is never resolved. Alertmanager repeats one that fires at least every five days.
const FIRING_FOR: i64 = 7 * DAY as i64;
/// Of the text of an alert that is firing. The inbox has all of it, and a limit on its size.
const FIRING_BYTES: usize = 4096;
const EPISODES_KEPT_FOR: i64 = 30 * DAY as i64;

/// Refuses what may not be sent.
pub(crate) fn check<'a>(
    channel: &str,
    schemas: impl IntoIterator<Item = &'a Schema>,
    contents: &[Content],
) -> Result<(), Error> {
    contents.iter().try_for_each(Content::check)?;
    for schema in schemas {
        for (index, content) in contents.iter().enumerate() {
            schema.check(&content.payload).map_err(|reason| Error::Rejected {
                channel: channel.into(),
                index,
                reason,
            })?;
        }
    }
    Ok(())
}

/// Puts a message in the inbox, or its rejection, or nothing if it says nothing new about an alert.
pub(crate) fn admit<'a>(
    cx: &mut Context,
    channel: &str,
    schemas: impl IntoIterator<Item = &'a Schema>,
    mut message: Message,
) -> Stored<()> {
    if let Some(reason) = schemas.into_iter().find_map(|schema| schema.check(&message.content.payload).err()) {
        let Message { from, seq, id, .. } = message;
        return cx.storage.append(channel, &Event::Rejected { from, seq, id, reason });
    }
    if is_news(cx, channel, &mut message)? { cx.storage.append(channel, &Event::Message(message)) } else { Ok(()) }
}

fn is_news(cx: &mut Context, channel: &str, message: &mut Message) -> Stored<bool> {
    let Some(alert) = &message.content.alert else { return Ok(true) };
    let (key, now) = (alert.fingerprint.as_bytes(), cx.now.wall);
    let sender = Sha256::new().chain_update(&message.from).chain_update([0]).chain_update(&alert.source).finalize();
    let report = Report {
        sender: crate::secret::prefix(&sender.into()),
        starts: alert.starts,
        ends: alert.ends,
        written: message.time.min(now),
        severity: message.content.severity,
    };
    let mut episodes: Episodes = Book::Episodes(channel).get(cx.storage, key)?.unwrap_or_default();
    let verdict = episodes.judge(&report);
    Book::Episodes(channel).put(cx.storage, key, &episodes, now.saturating_add(EPISODES_KEPT_FOR))?;
    match verdict {
        Verdict::Starts | Verdict::Repeats => {
            let earlier: Option<Firing> = Book::Firing(channel).get(cx.storage, key)?;
            let newer = earlier.filter(|earlier| verdict == Verdict::Repeats && earlier.message.time > message.time);
            let mut firing =
                Firing { since: episodes.since(), message: newer.map_or_else(|| message.clone(), |it| it.message) };
            let payload = &mut firing.message.content.payload;
            payload
                .truncate(str::from_utf8(payload).map_or(FIRING_BYTES, |text| text.floor_char_boundary(FIRING_BYTES)));
            Book::Firing(channel).put(cx.storage, key, &firing, now.saturating_add(FIRING_FOR))?;
        }
        Verdict::Ends(severity) => {
            Book::Firing(channel).erase(cx.storage, key)?;
            message.content.severity = severity;
        }
        Verdict::Stale => {}
    }
    Ok(matches!(verdict, Verdict::Starts | Verdict::Ends(_)))
}
