//! `new`, `set` and `remove`.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use data_encoding::HEXLOWER_PERMISSIVE;
use hushcast::{
    Change, Expect, Expectation, Kind, NewChannel, NewTopic, PlainTopic, Rotation, Schema, SenderKey, TopicCarrier,
};
use serde_json::json;

use super::report::{channel_json, settings_words};
use crate::args::duration;
use crate::failure::{Failure, Outcome};
use crate::output::{note, printable};
use crate::session::{Session, spread_change};

const DEFAULT_HISTORY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, ValueEnum)]
enum KindArg {
    /// An owner and those it invites
    Group,
    /// Two ends, under a double ratchet
    Pair,
    /// A public stream that this home signs, on a subscription tree
    Feed,
    /// Any Waku app's plain content topic, which is public
    Topic,
}

#[derive(Clone, Copy, ValueEnum)]
enum CarrierArg {
    /// A content topic on a shard, which any Waku node carries
    Shard,
    /// A pubsub topic with a mesh of its own
    Named,
    /// A subscription tree, through nodes that run with --trees; for pairs
    Tree,
}

#[derive(Clone, Copy, ValueEnum)]
enum Sign {
    /// Any sign of life, which a running node gives by itself
    Heads,
    /// Only messages
    Messages,
}

#[derive(Args)]
struct Settings {
    /// How many topics there are to fall in; fewer hide better and download more [default: 16]
    #[arg(long, value_name = "P")]
    buckets: Option<NonZeroU32>,
    /// When the topic changes: window:DURATION or key, and in a pair also nonce or message [default: window:1h]
    #[arg(long, value_name = "ROTATION")]
    rotate: Option<Rotation>,
    /// What carries the topics [default: shard]
    #[arg(long)]
    carrier: Option<CarrierArg>,
    /// How long later messages wait for a missing one [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    gap_wait: Option<Duration>,
    /// Report a writer that is not heard for this long; 0 turns that off
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    expect_every: Option<Duration>,
    /// Expect it of this writer only
    #[arg(long, value_name = "M", requires = "expect_every")]
    member: Option<String>,
    /// What counts as being heard [default: heads]
    #[arg(long, value_name = "SIGN", requires = "expect_every")]
    expect: Option<Sign>,
    /// Take only JSON that satisfies this JSON Schema; a group's owner sets it for all members
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
    /// On a topic, hear only these senders, under these names [repeats] [default: anyone]
    #[arg(long, value_name = "NAME=KEY", value_parser = named_sender)]
    allow: Vec<(String, SenderKey)>,
    /// In a feed, also read the feeds that are up to this many vouches away [default: 0]
    #[arg(long, value_name = "STEPS")]
    depth: Option<u8>,
}

pub fn sender_key(text: &str) -> Result<SenderKey, &'static str> {
    let bytes = HEXLOWER_PERMISSIVE.decode(text.trim().as_bytes()).ok();
    bytes.and_then(|bytes| bytes.try_into().ok()).ok_or("a sender's key is 64 hexadecimal digits")
}

fn named_sender(text: &str) -> Result<(String, SenderKey), &'static str> {
    let (name, key) = text.rsplit_once('=').unwrap_or((text, text));
    Ok((name.into(), sender_key(key)?))
}

pub fn new_topic(content_topic: String, shard: Option<u16>, since: Option<Duration>) -> NewTopic {
    NewTopic { topic: PlainTopic { content_topic, shard }, history: since.unwrap_or(DEFAULT_HISTORY) }
}

fn read_schema(file: PathBuf) -> Outcome<Option<Schema>> {
    let text =
        crate::text::read(&file).map_err(|error| Failure::usage(format!("cannot read {}: {error}", file.display())))?;
    text.parse().map(Some).map_err(|error| Failure::usage(format!("{}: {error}", file.display())))
}

impl TryFrom<Settings> for Change {
    type Error = Failure;

    fn try_from(settings: Settings) -> Outcome<Self> {
        let sign = if let Some(Sign::Messages) = settings.expect { Expect::Messages } else { Expect::Heads };
        let expectation = |every: Duration| (!every.is_zero()).then_some(Expectation { every, sign });
        Ok(Self {
            schema: settings.schema.map(read_schema).transpose()?,
            allow: Some(settings.allow).filter(|allowed| !allowed.is_empty()),
            depth: settings.depth,
            buckets: settings.buckets,
            rotation: settings.rotate,
            carrier: settings.carrier.map(|carrier| match carrier {
                CarrierArg::Shard => TopicCarrier::Shard,
                CarrierArg::Named => TopicCarrier::Named,
                CarrierArg::Tree => TopicCarrier::Tree,
            }),
            gap_wait: settings.gap_wait,
            expect: settings.expect_every.map(|every| (settings.member, expectation(every))),
            ..Self::default()
        })
    }
}

#[derive(Args)]
pub struct New {
    /// Its name; GROUP/NAME adds a channel to a group
    name: String,
    #[arg(long, default_value = "group")]
    /// What sort of channel
    kind: KindArg,
    /// This home's name in it [default: the machine's name]
    #[arg(long = "as", value_name = "MEMBER")]
    me: Option<String>,
    /// For --kind topic: the Waku content topic, such as /myapp/1/alerts/critical
    #[arg(long, value_name = "CONTENT_TOPIC", required_if_eq("kind", "topic"))]
    topic: Option<String>,
    /// The shard that it travels on [default: by autosharding]
    #[arg(long, value_name = "N", requires = "topic")]
    shard: Option<u16>,
    /// How much of the stores' history of it to begin with, up to 30d [default: 1d]
    #[arg(long, value_name = "DURATION", value_parser = duration, requires = "topic")]
    since: Option<Duration>,
    #[command(flatten)]
    settings: Settings,
}

pub async fn new(session: &mut Session, args: New) -> Outcome {
    let kind = match args.kind {
        KindArg::Group => Kind::Group,
        KindArg::Pair => Kind::Pair,
        KindArg::Feed => Kind::Feed,
        KindArg::Topic => Kind::Topic,
    };
    let topic = args.topic.map(|topic| new_topic(topic, args.shard, args.since));
    let new = NewChannel { kind, member: args.me, topic, settings: args.settings.try_into()? };
    let home = session.home_or_new().await?;
    home.create(&args.name, new).await?;
    spread_change(&home, &args.name).await?;
    let channel = home.channel(&args.name).await?;
    let words = match channel.name.split_once('/') {
        Some((group, _)) => format!("Made {}, for all the members of {group}.", channel.name),
        None if kind == Kind::Feed => {
            format!("Made {0}, which anyone with its code can read. Next: hushcast invite {0}", channel.name)
        }
        None if kind == Kind::Topic => {
            format!("Made {0}, which anyone can read. Next: hushcast listen {0}", channel.name)
        }
        None => format!("Made {0}, as {1}. Next: hushcast invite {0}", channel.name, printable(&channel.me)),
    };
    Ok(session.output.result(channel_json(&channel), words)?)
}

#[derive(Args)]
pub struct Set {
    /// The channel
    name: String,
    #[command(flatten)]
    settings: Settings,
    /// Whether this home reads the channel
    #[arg(long, value_name = "BOOL")]
    follow: Option<bool>,
    /// Replace the secret that the topics come from
    #[arg(long)]
    renew: bool,
    /// Take any message again
    #[arg(long, conflicts_with = "schema")]
    no_schema: bool,
    /// On a topic, hear every sender again
    #[arg(long, conflicts_with = "allow")]
    allow_anyone: bool,
}

pub async fn set(session: &mut Session, args: Set) -> Outcome {
    let mut change = Change { follow: args.follow, renew: args.renew, ..args.settings.try_into()? };
    change.schema = change.schema.or(args.no_schema.then_some(None));
    change.allow = change.allow.or(args.allow_anyone.then(Vec::new));
    let home = session.current_home().await?;
    home.change(&args.name, change).await?;
    spread_change(&home, &args.name).await?;
    let channel = home.channel(&args.name).await?;
    Ok(session.output.result(channel_json(&channel), format!("{}: {}", channel.name, settings_words(&channel)))?)
}

#[derive(Args)]
pub struct Remove {
    /// The group
    name: String,
    /// The member to remove
    member: String,
}

pub async fn remove(session: &mut Session, args: Remove) -> Outcome {
    let home = session.home().await?;
    let open = home.invites().await?;
    home.remove(&args.name, &args.member).await?;
    let still_open = home.invites().await?;
    for closed in open.iter().filter(|invite| still_open.iter().all(|still| still.id != invite.id)) {
        note(format!("the invite {} is now closed; make a new one for others who were to use it", closed.id));
    }
    spread_change(&home, &args.name).await?;
    let members = home.channel(&args.name).await?.members;
    let unaware: Vec<_> = members.into_iter().filter(|member| !member.knows_roster).map(|member| member.name).collect();
    let mut words = format!("Removed {}.", args.member);
    if !unaware.is_empty() {
        words += &format!(
            " It can still read what these members send, until they have heard (see `hushcast status`): {}",
            unaware.join(", ")
        );
    }
    let json = json!({ "event": "removed", "channel": args.name, "member": args.member, "not_heard": unaware });
    Ok(session.output.result(json, printable(&words))?)
}
