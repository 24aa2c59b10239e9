//! `doctor`: measurements of the network, and what they mean.

use std::time::Duration;

use clap::Args;
use hushcast::{Diagnosis, Home, Pruning, Status, StoreReport};
use serde_json::{Value, json};

use super::rln;
use crate::args::duration;
use crate::failure::{Failure, Outcome};
use crate::output::{plural, rfc3339, rough};
use crate::session::{Session, catch_up_briefly};

/// Half of what stores allow.
const CLOCK_TOLERANCE: u64 = 10_000;

#[derive(Args)]
pub struct Doctor {
    /// Fail unless some store's history goes back this far
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    need_history: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Ok,
    Note,
    Problem,
}

struct Finding {
    verdict: Verdict,
    check: &'static str,
    words: String,
    figures: Value,
}

fn finding(verdict: Verdict, check: &'static str, words: impl Into<String>) -> Finding {
    Finding { verdict, check, words: words.into(), figures: json!({}) }
}

pub async fn run(session: &mut Session, args: Doctor) -> Outcome {
    let home = session.home().await?;
    // Also under `up`, which may have started so lately that its peers have yet to answer.
    catch_up_briefly(&home).await;
    let findings = examine(&home, args.need_history).await?;
    let problems = findings.iter().filter(|finding| finding["status"] == "problem").count();
    let rows = findings.into_iter().map(|finding| {
        let cells = ["check", "status", "detail"].map(|name| finding[name].as_str().unwrap_or_default().into());
        (finding, cells)
    });
    session.output.list(["CHECK", "STATUS", ""], rows.collect())?;
    if problems == 0 { Ok(()) } else { Err(Failure::other(format!("{} found", plural(problems as u64, "problem")))) }
}

/// Each finding's check, status and detail, and its figures.
pub async fn examine(home: &Home, need_history: Option<Duration>) -> Result<Vec<Value>, hushcast::Error> {
    let diagnosis = home.diagnose().await?;
    let status = home.status().await?;
    let mut findings = reachability(&status);
    findings.extend(diagnosis.clocks.iter().map(|(peer, ahead)| clock(peer, *ahead)));
    findings.extend(mesh(&diagnosis).filter(|_| status.serving || status.peers.iter().any(|peer| peer.connected)));
    findings.extend(diagnosis.stores.iter().flat_map(|store| self::store(store, &diagnosis, need_history)));
    findings.extend(rate_limits(&status));
    findings.extend(history(&diagnosis, need_history));

    let rows = findings.into_iter().map(|Finding { verdict, check, words, mut figures }| {
        let verdict = match verdict {
            Verdict::Ok => "ok",
            Verdict::Note => "note",
            Verdict::Problem => "problem",
        };
        (figures["check"], figures["status"], figures["detail"]) = (check.into(), verdict.into(), words.into());
        figures
    });
    Ok(rows.collect())
}

/// Enough of an id to tell peers apart.
fn short(peer_id: &str) -> String {
    format!("…{}", peer_id.get(peer_id.len().saturating_sub(8)..).unwrap_or(peer_id))
}

fn reachability(status: &Status) -> Vec<Finding> {
    let mut findings: Vec<_> = status
        .peers
        .iter()
        .filter(|peer| peer.named)
        .map(|peer| {
            let (verdict, words) = match peer.connected {
                true => (Verdict::Ok, format!("is connected ({})", peer.agent)),
                false => (
                    Verdict::Problem,
                    format!("cannot be reached: {}", peer.error.as_deref().unwrap_or("it has not answered")),
                ),
            };
            Finding {
                figures: json!({ "peer_id": peer.peer_id }),
                ..finding(verdict, "peer", format!("{} {words}", short(&peer.peer_id)))
            }
        })
        .collect();
    let visitors = status.peers.iter().filter(|peer| !peer.named).count() as u64;
    let local = |address: &String| address.starts_with("/ip4/127.") || address.starts_with("/ip6/::1/");
    findings.extend(match (status.serving, visitors) {
        (false, 1..) => Some(finding(Verdict::Ok, "peer", format!("{} found by discovery", plural(visitors, "peer")))),
        (false, _) if findings.is_empty() => {
            Some(finding(Verdict::Problem, "peer", status.obstacle.clone().unwrap_or_default()))
        }
        (false, _) => None,
        (true, 0) if status.addresses.is_empty() => None,
        (true, 1..) => {
            Some(finding(Verdict::Ok, "listening", format!("{} connected to this node", plural(visitors, "peer"))))
        }
        (true, 0) if status.addresses.iter().all(local) => {
            Some(finding(Verdict::Note, "listening", "only on loopback, so no other machine can connect"))
        }
        (true, 0) => Some(finding(
            Verdict::Note,
            "listening",
            "no peer is connected to this node now, so its firewall is untested",
        )),
    });
    findings
}

fn rate_limits(status: &Status) -> Vec<Finding> {
    let Some(report) = &status.rln else { return Vec::new() };
    let group = match &report.unreadable {
        Some(trouble) => finding(Verdict::Problem, "rln", trouble),
        None => finding(Verdict::Ok, "rln", rln::group_words(report)),
    };
    let only_relays = status.credential.is_none() && !status.uses_waku();
    let quota = match (rln::quota_words(report), report.barred.as_ref().filter(|_| report.barred != report.unreadable))
    {
        (Some(words), _) if report.quota.is_some_and(|quota| quota.left == 0) => {
            Some(finding(Verdict::Note, "quota", format!("{words}; until then no store can be tried with a message")))
        }
        (Some(words), _) => Some(finding(Verdict::Ok, "quota", words)),
        (None, barred) => {
            barred.map(|words| finding(if only_relays { Verdict::Note } else { Verdict::Problem }, "quota", words))
        }
    };
    [Finding { figures: rln::report_json(report), ..group }].into_iter().chain(quota).collect()
}

fn offset_words(their_lead: i64) -> String {
    format!(
        "{} {}",
        rough(Duration::from_millis(their_lead.unsigned_abs())),
        if their_lead > 0 { "behind" } else { "ahead of" }
    )
}

fn clock(peer: &str, ahead: i64) -> Finding {
    let (verdict, words) = match ahead.unsigned_abs() <= CLOCK_TOLERANCE {
        true => (Verdict::Ok, format!("agrees with {} to {} ms", short(peer), ahead.abs())),
        false => (
            Verdict::Problem,
            format!("this machine's clock is {} that of {}; set whichever is wrong", offset_words(ahead), short(peer)),
        ),
    };
    Finding { figures: json!({ "peer_id": peer, "peer_ahead_ms": ahead }), ..finding(verdict, "clock", words) }
}

fn mesh(diagnosis: &Diagnosis) -> Option<Finding> {
    let (verdict, words) = match (&diagnosis.uncarried_shards[..], &diagnosis.unmeshed_shards[..]) {
        ([], []) => (Verdict::Ok, "every shard is relayed".into()),
        ([], shards) => (
            Verdict::Note,
            format!("no peer forwards shards {shards:?} to this node yet, so their messages come by the stores"),
        ),
        (shards, _) => {
            (Verdict::Problem, format!("no peer relays shards {shards:?}; add one that does, or check --shard-count"))
        }
    };
    Some(finding(verdict, "mesh", words))
}

fn reach_of(store: &StoreReport, diagnosis: &Diagnosis) -> Duration {
    let now = diagnosis.time.saturating_add(store.clock_ahead.unwrap_or(0));
    Duration::from_millis(store.oldest.map_or(0, |oldest| now.saturating_sub(oldest).max(0) as u64))
}

fn store(store: &StoreReport, diagnosis: &Diagnosis, need: Option<Duration>) -> Vec<Finding> {
    let name = if store.own { "this node's own".into() } else { short(&store.peer_id) };
    let about = |verdict, check, words: String| Finding {
        figures: json!({ "peer_id": store.peer_id }),
        ..finding(verdict, check, words)
    };
    if let Some(error) = &store.error {
        return vec![about(Verdict::Problem, "store", format!("{name} cannot be read: {error}"))];
    }
    let reach = reach_of(store, diagnosis);
    let extent = store.oldest.map_or("is empty".into(), |_| format!("goes back {}", rough(reach)));
    let why = match store.pruning {
        Pruning::Prunes => "it prunes: messages that were seen there are gone",
        Pruning::Young => "it is young: it has dropped nothing that was seen there",
        Pruning::Unknown => "cannot tell yet whether it is young or prunes; run this again later",
    };
    let covers = need.map(|need| reach >= need);
    let figures = json!({
        "peer_id": store.peer_id, "oldest": store.oldest.map(rfc3339), "reach_seconds": reach.as_secs(),
        "pruning": store.pruning, "covers": covers, "compared": store.compared, "missing": store.missing,
    });
    let verdict = if covers == Some(false) { Verdict::Note } else { Verdict::Ok };
    let mut findings = vec![Finding { figures, ..finding(verdict, "store", format!("{name} {extent}; {why}")) }];

    findings.extend(match (store.compared, store.missing) {
        (0, _) => None,
        (compared, 0) => Some(about(
            Verdict::Ok,
            "agreement",
            format!("{name} holds all {compared} recent messages of the other stores"),
        )),
        (compared, missing) => Some(about(
            Verdict::Problem,
            "agreement",
            format!("{name} lacks {missing} of {compared} recent messages that other stores hold; it was away or is new, and --store-sync on both lets it catch up"),
        )),
    });
    findings.extend(match (store.keeps_new, store.clock_ahead) {
        (true, _) => None,
        (false, Some(ahead)) => Some(about(Verdict::Problem, "clock", format!("this machine's clock is about {} that of the store {name}, which refuses its messages", offset_words(ahead)))),
        (false, None) => Some(about(Verdict::Problem, "clock", format!("the store {name} does not keep new messages: this machine's clock is more than 20 s from its own, its disk is full, or its RLN settings are not this home's"))),
    });
    findings
}

fn history(diagnosis: &Diagnosis, need: Option<Duration>) -> Option<Finding> {
    let longest =
        diagnosis.stores.iter().filter(|store| store.error.is_none()).map(|store| reach_of(store, diagnosis)).max();
    Some(match (longest, need) {
        (None, _) => finding(
            Verdict::Problem,
            "history",
            "no store is within reach, so messages pass only while writer and reader are both online",
        ),
        (Some(longest), Some(need)) if longest >= need => {
            finding(Verdict::Ok, "history", format!("{} is covered", rough(need)))
        }
        (Some(longest), Some(need)) => {
            let words = format!(
                "{} is not covered: the longest history is {}, and what is older has to come from the members",
                rough(need),
                rough(longest)
            );
            finding(Verdict::Problem, "history", words)
        }
        (Some(_), None) => return None,
    })
}
