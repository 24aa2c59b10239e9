//! `channels`, `members` and `status`.

use clap::Args;
use hushcast::{ChannelError, ChannelStatus, Expect, MemberStatus, Progress};
use serde_json::{Value, json};

use super::peers::peer_json;
use super::rln;
use super::trees::{trees_json, trees_words};
use super::vouch::{add_feed_json, feed_words};
use crate::failure::Outcome;
use crate::output::{ago, printable, rfc3339, rough, table};
use crate::session::Session;

pub fn channel_json(channel: &ChannelStatus) -> Value {
    let expectations = channel.expectations.iter().map(|(member, expected)| {
        json!({ "member": member, "every_seconds": expected.every.as_secs_f64(), "expect": expected.sign })
    });
    let schemas = channel.schemas.iter().filter_map(|schema| serde_json::from_str::<Value>(schema.text()).ok());
    let mut json = json!({
        "channel": channel.name, "kind": channel.kind, "member": channel.me, "role": channel.role,
        "removed": channel.removed, "follow": channel.follow, "members": channel.members.len(),
        "gap_wait_seconds": channel.gap_wait.as_secs_f64(), "expectations": expectations.collect::<Vec<_>>(),
        "schemas": schemas.collect::<Vec<_>>(),
    });
    match (&channel.plain, &channel.feed) {
        (_, Some(feed)) => add_feed_json(&mut json, feed),
        (Some(plain), _) => (json["topic"], json["shard"]) = (json!(plain.content_topic), json!(plain.shard)),
        (None, None) => {
            let topics = channel.topics;
            (json["buckets"], json["rotate"]) = (json!(topics.buckets), json!(topics.rotation.to_string()));
            json["carrier"] = json!(topics.carrier);
        }
    }
    json
}

/// With its outbox, and its members in place of their number.
pub fn channel_detail_json(channel: &ChannelStatus) -> Value {
    let Progress { queued, stored, delivered } = channel.progress;
    let mut json = channel_json(channel);
    json["outbox"] = json!({ "waiting": queued - stored, "queued": queued, "stored": stored, "delivered": delivered });
    json["members"] = channel.members.iter().map(member_json).collect();
    json
}

pub fn settings_words(channel: &ChannelStatus) -> String {
    let topics = channel.topics;
    let mut words = match (&channel.plain, &channel.feed) {
        (_, Some(feed)) => feed_words(feed),
        (Some(plain), _) => format!("public on {}", plain.content_topic),
        (None, None) => format!("{} buckets, rotate {}, by {}", topics.buckets, topics.rotation, topics.carrier),
    };
    words += &format!(", gap wait {}", rough(channel.gap_wait));
    words.extend((!channel.schemas.is_empty()).then_some(", with a schema"));
    for (member, expected) in &channel.expectations {
        let sign = if expected.sign == Expect::Messages { "a message" } else { "to hear" };
        words += &format!(
            ", expects {sign} from {} every {}",
            member.as_deref().unwrap_or("each writer"),
            rough(expected.every)
        );
    }
    words.extend((!channel.follow).then_some(", not followed"));
    printable(&words)
}

fn role_word(channel: &ChannelStatus) -> String {
    if channel.removed { "removed".into() } else { channel.role.to_string() }
}

fn member_json(member: &MemberStatus) -> Value {
    json!({
        "member": member.name, "role": member.role, "fingerprint": member.fingerprint, "me": member.me,
        "acknowledged": member.acknowledged, "behind": member.behind, "knows_roster": member.knows_roster,
        "last_heard": member.heard.map(rfc3339), "silent": member.silent,
    })
}

pub async fn channels(session: &mut Session) -> Outcome {
    let status = session.current_home().await?.status().await?;
    let joined = status.channels.iter().map(|channel| {
        let members = channel.members.len().to_string();
        (
            channel_json(channel),
            [channel.name.clone(), channel.kind.to_string(), channel.me.clone(), role_word(channel), members],
        )
    });
    let joining = status
        .joining
        .iter()
        .map(|name| (json!({ "channel": name, "joining": true }), [name, "-", "-", "joining", "-"].map(String::from)));
    Ok(session.output.list(["CHANNEL", "KIND", "AS", "ROLE", "MEMBERS"], joined.chain(joining).collect())?)
}

#[derive(Args)]
pub struct Members {
    /// The channel
    name: String,
}

pub async fn members(session: &mut Session, args: Members) -> Outcome {
    let channel = session.current_home().await?.channel(&args.name).await?;
    let rows = channel.members.iter().map(|member| {
        let mark = if member.me { "(this home)" } else { "" };
        (member_json(member), [member.name.clone(), member.role.to_string(), member.fingerprint.clone(), mark.into()])
    });
    Ok(session.output.list(["MEMBER", "ROLE", "FINGERPRINT", ""], rows.collect())?)
}

#[derive(Args)]
pub struct Status {
    /// Only this channel
    name: Option<String>,
}

pub fn status_json(status: &hushcast::Status) -> Value {
    json!({
        "up": status.serving, "fingerprint": status.fingerprint, "peer_id": status.peer_id, "enr": status.enr, "addrs": status.addresses,
        "cluster": status.cluster, "shard_count": status.shard_count, "clock_correction_ms": status.clock_correction,
        "catching_up": status.catching_up.map(rfc3339), "obstacle": status.obstacle, "joining": status.joining,
        "rln": status.rln.as_ref().map(rln::report_json),
        "trees": trees_json(&status.trees),
        "peers": status.peers.iter().map(peer_json).collect::<Vec<_>>(), "channels": status.channels.iter().map(channel_detail_json).collect::<Vec<_>>(),
    })
}

pub async fn status(session: &mut Session, args: Status) -> Outcome {
    let mut status = session.current_home().await?.status().await?;
    if let Some(name) = args.name {
        status.channels.retain(|channel| channel.name == name);
        status.trees.places.retain(|place| status.channels.iter().any(|it| it.streams.contains(&place.stream)));
        status.channels.first().ok_or(hushcast::Error::from(ChannelError::UnknownChannel(name)))?;
    }
    let connected = status.peers.iter().filter(|peer| peer.connected).count();
    let up = if status.serving { "up" } else { "not up" };
    let mut lines = vec![
        format!("home      {}, fingerprint {}", session.folder()?.display(), status.fingerprint),
        format!("node      {up}, cluster {}, {connected} of {} peers connected", status.cluster, status.peers.len()),
    ];
    lines.extend(status.addresses.iter().map(|address| format!("address   {address}")));
    lines.extend(status.rln.iter().flat_map(rln::lines));
    let unreadable = status.rln.as_ref().and_then(|rln| rln.unreadable.as_ref());
    let unreadable = unreadable.filter(|&trouble| Some(trouble) != status.obstacle.as_ref());
    lines.extend(status.catching_up.map(|time| format!("catch-up  read up to {}", rfc3339(time))));
    lines.extend(
        (status.clock_correction != 0)
            .then(|| format!("clock     corrected by {:+} s", status.clock_correction / 1000)),
    );
    lines.extend(status.obstacle.iter().chain(unreadable).map(|obstacle| format!("trouble   {}", printable(obstacle))));
    lines.extend(status.joining.iter().map(|name| format!("joining   {name}: the inviter has not answered yet")));
    lines.extend(status.channels.iter().map(channel_words));
    lines.extend(trees_words(&status.trees));
    Ok(session.output.result(status_json(&status), lines.join("\n"))?)
}

fn channel_words(channel: &ChannelStatus) -> String {
    let Progress { queued, stored, .. } = channel.progress;
    let rows = channel.members.iter().filter(|member| !member.me && channel.plain.is_none()).map(|member| {
        let remarks = [
            (member.silent, "silent"),
            (member.behind, "behind"),
            (!member.knows_roster, "has not heard of the last change to the group"),
        ];
        let remarks: Vec<_> = remarks.into_iter().filter_map(|(applies, remark)| applies.then_some(remark)).collect();
        [
            member.name.clone(),
            if channel.feed.is_some() { "-".into() } else { member.acknowledged.to_string() },
            member.heard.map_or("never".into(), ago),
            remarks.join("; "),
        ]
    });
    let words = format!(
        "\n{} ({}, {}): {}\n  outbox: {queued} sent, {} not yet with another node\n{}",
        channel.name,
        channel.kind,
        role_word(channel),
        settings_words(channel),
        queued - stored,
        table(["MEMBER", "ACKNOWLEDGED", "LAST HEARD", ""], rows.collect(), "  "),
    );
    words.trim_end().into()
}
