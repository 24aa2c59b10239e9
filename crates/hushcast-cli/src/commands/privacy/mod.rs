//! `privacy`: one channel's crowd as measured, or the trade-off of `--buckets` as simulated.

mod plot;

use std::num::NonZeroU32;
use std::path::PathBuf;

use clap::Args;
use hushcast::{Crowd, Home, Population, Rotation, Tradeoff, Window};
use serde_json::{Value, json};

use crate::failure::{Failure, Outcome};
use crate::output::{Output, plural, printable, rfc3339};
use crate::session::Session;

const BUCKETS: [u32; 8] = [1, 4, 16, 64, 256, 1024, 4096, 65_536];
const ROTATIONS: [Rotation; 4] = [Rotation::Window(Window::HOUR), Rotation::Key, Rotation::Message, Rotation::Nonce];
/// The crowd that a recommendation leaves to 19 envelopes in 20.
const WANTED_CROWD: usize = 10;

#[derive(Args)]
pub struct Privacy {
    /// Measure this channel; without one, simulate
    #[arg(conflicts_with_all = ["conversations", "seed", "plot"])]
    name: Option<String>,
    /// How many conversations share the simulated network
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    conversations: u32,
    /// Equal seeds give equal results
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Also draw the result, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

type Row = (NonZeroU32, Rotation, Tradeoff);

pub async fn run(session: &mut Session, args: Privacy) -> Outcome {
    match &args.name {
        Some(name) => {
            let (json, words) = measure(&session.current_home().await?, name).await?;
            Ok(session.output.result(json, words)?)
        }
        None => simulate(session.output, &args),
    }
}

/// As JSON, and in words.
pub async fn measure(home: &Home, name: &str) -> Result<(Value, String), hushcast::Error> {
    let channel = home.channel(name).await?;
    if let Some(plain) = channel.plain {
        let summary = "This channel is public: relays, stores and anyone else can read it.";
        let words = format!("topic    {}\n\n{summary}", printable(&plain.content_topic));
        return Ok((
            json!({ "channel": name, "public": true, "topic": plain.content_topic, "summary": summary }),
            words,
        ));
    }
    if let Some(feed) = channel.feed {
        let summary = "This feed is public: the nodes of its tree, and anyone who has its key, can read it.";
        let json = json!({ "channel": name, "public": true, "topic": feed.key.to_string(), "summary": summary });
        return Ok((json, format!("stream   {}\n\n{summary}", feed.key)));
    }
    let Crowd { topic, changes, since, envelopes } = home.crowd(name).await?;
    let (buckets, rotation) = (channel.topics.buckets, channel.topics.rotation);
    let change = match (changes, rotation) {
        (Some(time), _) => format!("at {}", rfc3339(time)),
        (None, Rotation::Message) => "with every envelope".into(),
        (None, _) if channel.kind == hushcast::Kind::Group => "with the next join or removal".into(),
        (None, _) => "with the next round trip".into(),
    };
    let crowd = match envelopes {
        _ if channel.topics.carrier == hushcast::TopicCarrier::Tree => {
            "There is no crowd: the nodes of its trees see this pair's traffic alone. The topic is for what falls back on a shard.".into()
        }
        _ if rotation == Rotation::Nonce => "There is no crowd: under this rotation nobody else ever uses the topic.".into(),
        None => "No store could be read, so it is not known whether there is a crowd.".into(),
        Some((_, 0)) if buckets.get() > 1 => {
            "There is no crowd: nobody else has used this topic. An observer sees this channel's traffic alone; fewer buckets may find company.".into()
        }
        Some((_, 0)) => "There is no crowd: nobody else has used this topic. An observer sees this channel's traffic alone.".into(),
        Some((ours, others)) => format!("{:.0}% of the topic's traffic is others'.", 100.0 * others as f64 / (ours + others) as f64),
    };
    let traffic = envelopes.map_or("unknown".into(), |(ours, others)| {
        format!("{} of this home's and {others} of others'", plural(ours, "envelope"))
    });
    let words = format!(
        "topic    {topic}\n         one of {}, by {}\nchanges  {change}\ntraffic  since {}: {traffic}\n\n{crowd}",
        plural(buckets.get().into(), "bucket"),
        channel.topics.carrier,
        rfc3339(since),
    );
    let json = json!({
        "channel": name, "topic": topic, "buckets": buckets, "rotate": rotation.to_string(), "carrier": channel.topics.carrier,
        "changes": changes.map(rfc3339), "since": rfc3339(since), "ours": envelopes.map(|(ours, _)| ours),
        "others": envelopes.map(|(_, others)| others), "crowd": envelopes.map(|(_, others)| others > 0),
        "public": false, "summary": crowd,
    });
    Ok((json, words))
}

fn simulate(output: Output, args: &Privacy) -> Outcome {
    let population =
        Population { conversations: args.conversations, volunteered: hushcast::DEFAULT_VOLUNTEERED, seed: args.seed };
    let settings = ROTATIONS
        .into_iter()
        .flat_map(|rotation| BUCKETS.into_iter().filter_map(NonZeroU32::new).map(move |buckets| (buckets, rotation)));
    let rows: Vec<Row> =
        settings.map(|(buckets, rotation)| (buckets, rotation, population.simulate(buckets, rotation))).collect();
    let recommended = population.recommend(WANTED_CROWD);
    if let Some(file) = &args.plot {
        let svg = plot::draw(&rows, args.conversations, recommended);
        std::fs::write(file, svg)
            .map_err(|error| Failure::other(format!("cannot write {}: {error}", file.display())))?;
    }

    let percent = |share: f64| format!("{:.1}%", 100.0 * share);
    let listed =
        rows.iter().map(|&(buckets, rotation, Tradeoff { crowd, small_crowd, download, mesh, linked, chance })| {
            let json = json!({
                "rotate": rotation.to_string(), "buckets": buckets, "crowd": crowd, "small_crowd": small_crowd,
                "light_bytes_per_day": download.round(), "mesh": mesh, "linked": linked, "linked_by_chance": chance,
            });
            let cells = [
                format!("{crowd:.1}"),
                small_crowd.to_string(),
                format!("{:.1} MB", download / 1e6),
                percent(mesh),
                percent(linked),
                percent(chance),
            ];
            let [crowd, small_crowd, download, mesh, linked, chance] = cells;
            (json, [rotation.to_string(), buckets.to_string(), crowd, small_crowd, download, mesh, linked, chance])
        });
    output.list(
        ["ROTATE", "BUCKETS", "CROWD", "95% HAVE", "LIGHT NODE/DAY", "MESH", "NEXT TOPIC GUESSED", "BY CHANCE"],
        listed.collect(),
    )?;

    let conversations = plural(args.conversations.into(), "conversation");
    let hides = population.simulate(recommended, ROTATIONS[0]).small_crowd >= WANTED_CROWD;
    let advice = match hides {
        true => format!("the most that leaves 95% of envelopes among {WANTED_CROWD} other conversations or more"),
        false => format!("even then, an envelope is among fewer than {WANTED_CROWD} other conversations"),
    };
    let json = json!({ "recommended_buckets": recommended, "conversations": args.conversations, "seed": args.seed });
    Ok(output
        .result(json, format!("\nFor {conversations}, use --buckets {recommended} --rotate window:1h: {advice}."))?)
}
