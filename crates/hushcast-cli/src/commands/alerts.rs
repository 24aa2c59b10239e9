//! `alerts`: what is firing now.

use clap::Args;
use hushcast::{Event, Firing};
use serde_json::Value;

use crate::event::to_json;
use crate::failure::Outcome;
use crate::output::{ago, note, rfc3339};
use crate::session::Session;

#[derive(Args)]
pub struct Alerts {
    /// The channel
    name: String,
}

/// The latest report, with the start of its episode.
pub fn firing_json(channel: &str, firing: &Firing) -> Value {
    let mut json = to_json(channel, &Event::Message(firing.message.clone()));
    (json["event"], json["starts"]) = ("firing".into(), rfc3339(firing.since).into());
    json
}

pub async fn run(session: &mut Session, args: Alerts) -> Outcome {
    let home = session.current_home().await?;
    let alerts = home.alerts(&args.name).await?;
    let status = home.status().await?;
    if let Some(obstacle) =
        status.obstacle.filter(|_| !status.peers.is_empty() && !status.peers.iter().any(|peer| peer.connected))
    {
        note(format!("this may be out of date: {obstacle}"));
    }
    if alerts.is_empty() && !session.output.json {
        note("nothing is firing");
    }
    let rows = alerts.iter().map(|firing| {
        let (message, content) = (&firing.message, &firing.message.content);
        let title = content.title.as_deref().unwrap_or_default();
        let summary =
            String::from_utf8_lossy(&content.payload).lines().next().unwrap_or_default().chars().take(80).collect();
        let name = title.strip_prefix("[FIRING] ").unwrap_or(title).into();
        (
            firing_json(&args.name, firing),
            [content.severity.to_string(), name, ago(firing.since), ago(message.time), summary],
        )
    });
    Ok(session.output.list(["SEVERITY", "ALERT", "STARTED", "LAST REPORT", ""], rows.collect())?)
}
