//! `vouch`, and what is reported of a feed.

use std::time::Duration;

use clap::Args;
use hushcast::{ChannelStatus, FeedStatus, StreamKey, limits};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::args::duration;
use crate::failure::{Failure, Outcome};
use crate::output::plural;
use crate::session::{Session, obstacle};

#[derive(Args)]
pub struct Vouch {
    /// The feed that vouches
    name: String,
    /// The other feed's code or key; `-` reads it from standard input [default: list the vouches]
    code: Vec<String>,
    /// Take the vouch back
    #[arg(long, requires = "code")]
    withdraw: bool,
    /// Without `up`: how long to try to post it
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    timeout: Duration,
}

pub async fn vouch(session: &mut Session, args: Vouch) -> Outcome {
    if args.code.is_empty() {
        return list(session, &args.name).await;
    }
    let key: StreamKey = super::invite::read_code(&args.code)?.parse().map_err(hushcast::Error::from)?;
    let home = session.current_home().await?;
    home.vouch(&args.name, key, !args.withdraw).await?;
    if !home.is_serving()? && !matches!(timeout(args.timeout, home.flush()).await, Ok(Ok(()))) {
        let cause = obstacle(&home).await;
        return Err(Failure::unfinished(format!(
            "saved, but not posted: {cause}. It goes out with the next `up` or `flush`"
        )));
    }
    let (event, words) = if args.withdraw { ("withdrawn", "no longer vouches") } else { ("vouched", "now vouches") };
    let json = json!({ "event": event, "channel": args.name, "stream": key.to_string() });
    Ok(session.output.result(json, format!("{} {words} for {key}.", args.name))?)
}

async fn list(session: &mut Session, name: &str) -> Outcome {
    let ChannelStatus { feed, kind, .. } = session.current_home().await?.channel(name).await?;
    let feed = feed.ok_or_else(|| Failure::usage(format!("{name:?} is a {kind}, and only a feed has vouches")))?;
    let rows = web(&feed).into_iter().map(|(key, steps, writer, followed)| {
        let json = json!({ "stream": key.to_string(), "steps": steps, "writer": writer, "followed": followed });
        let followed = if followed { "yes" } else { "no" };
        (json, [key.to_string(), steps.to_string(), writer.unwrap_or("-").into(), followed.into()])
    });
    Ok(session.output.list(["FEED", "STEPS", "WRITER", "READ HERE"], rows.collect())?)
}

/// Each feed that is vouched for or read, with its steps, its writer, and whether it is read.
fn web(feed: &FeedStatus) -> Vec<(StreamKey, u8, Option<&str>, bool)> {
    let unread = feed.vouches.iter().filter(|&&key| feed.followed.iter().all(|followed| followed.key != key));
    let read = feed.followed.iter().map(|followed| (followed.key, followed.steps, followed.writer.as_deref(), true));
    unread.map(|&key| (key, 1, None, false)).chain(read).collect()
}

pub fn add_feed_json(json: &mut Value, feed: &FeedStatus) {
    let followed =
        feed.followed.iter().map(|it| json!({ "stream": it.key.to_string(), "steps": it.steps, "writer": it.writer }));
    (json["carrier"], json["stream"], json["depth"]) = (json!("tree"), json!(feed.key.to_string()), json!(feed.depth));
    json["vouches"] = feed.vouches.iter().map(StreamKey::to_string).collect();
    (json["followed"], json["beyond_limit"]) = (followed.collect(), json!(feed.beyond_limit));
}

pub fn feed_words(feed: &FeedStatus) -> String {
    let mut words = format!("public stream {}, depth {}", feed.key.short(), feed.depth);
    words.extend(
        (!feed.vouches.is_empty()).then(|| format!(", vouches for {}", plural(feed.vouches.len() as u64, "feed"))),
    );
    words.extend(
        (!feed.followed.is_empty()).then(|| format!(", reads {}", plural(feed.followed.len() as u64, "other feed"))),
    );
    words.extend(
        feed.beyond_limit.then(|| format!(" (more are within the depth, but {} is the limit)", limits::FOLLOWED)),
    );
    words
}
