//! Alertmanager's and Grafana's webhooks. Each alert becomes one report; readers decide which reports are news.

use std::collections::BTreeMap;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use data_encoding::HEXLOWER;
use hushcast::{Alert, Content, Severity, Timestamp, limits, system_time};
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::access::Caller;
use super::body::{parse, text};
use super::problem::{Answer, Problem};
use super::{App, channel_of};
use crate::output::plural;

/// Room for a group of about 200,000 alerts.
const LONGEST_BODY: usize = 128 << 20;
/// An alert can be as short as `{}`, and each costs time and disk.
const MOST_ALERTS: usize = 500_000;
const LONGEST_TEXT: usize = 64 << 10;
/// Reports in one commit, so that a huge group holds nobody else up.
const REPORTS_AT_ONCE: usize = 256;

/// Left as text until it is needed, since parsed JSON can take many times the memory.
type Pairs<'a> = BTreeMap<String, &'a RawValue>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Notification<'a> {
    #[serde(borrow, deserialize_with = "at_most")]
    alerts: Vec<&'a RawValue>,
    status: Option<String>,
    group_key: Option<String>,
    group_labels: Option<Pairs<'a>>,
    #[serde(rename = "externalURL")]
    external_url: Option<String>,
    truncated_alerts: Option<u64>,
}

fn at_most<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<&'de RawValue>, D::Error> {
    struct Alerts;
    impl<'de> Visitor<'de> for Alerts {
        type Value = Vec<&'de RawValue>;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("a list of alerts")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
            let alerts = std::iter::from_fn(|| list.next_element().transpose()).take(MOST_ALERTS + 1);
            let alerts = Some(alerts.collect::<Result<Vec<_>, _>>()?).filter(|alerts| alerts.len() <= MOST_ALERTS);
            alerts
                .ok_or_else(|| Error::custom(format!("it has over {MOST_ALERTS} alerts; set the sender's max_alerts")))
        }
    }
    deserializer.deserialize_seq(Alerts)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listed<'a> {
    status: Option<String>,
    #[serde(borrow)]
    labels: Option<Pairs<'a>>,
    annotations: Option<Pairs<'a>>,
    starts_at: Option<String>,
    ends_at: Option<String>,
    fingerprint: Option<String>,
    #[serde(rename = "generatorURL")]
    generator_url: Option<String>,
    /// Grafana's.
    values: Option<Pairs<'a>>,
}

pub(super) async fn receive(
    State(api): App,
    caller: Caller,
    Path(name): Path<String>,
    body: Body,
) -> Answer<Json<Value>> {
    let channel = channel_of(&name);
    caller.may_write(&channel)?;
    let (bytes, _held) = api.budget.read(body, LONGEST_BODY).await?;
    let text = text(&bytes)?;
    let Notification { alerts, status, group_key, group_labels, external_url, truncated_alerts } = parse(&text)?;
    let mut group = Group {
        source: cut(external_url.unwrap_or_default(), limits::ID),
        fingerprint: format!("truncated-{}", digest(&group_key.unwrap_or_default())),
        labels: strings(group_labels),
        left_out: truncated_alerts.unwrap_or(0),
        gravest: None,
        began: system_time(),
    };
    let earlier = api.home.alert(&channel, &group.fingerprint).await?;

    // One alert that makes no sense keeps no other from paging.
    let (mut reports, mut problem) = (Vec::new(), None);
    for (number, listed) in (1..).zip(&alerts) {
        let listed = serde_json::from_str(listed.get()).map_err(|error| error.to_string());
        match listed.and_then(|listed| report(listed, status.as_deref(), &group.source, system_time())) {
            Ok(report) => {
                group.gravest = group.gravest.max(Some(report.severity));
                group.began = report.alert.iter().fold(group.began, |began, alert| began.min(alert.starts));
                reports.push(report);
            }
            Err(cause) => {
                _ = problem.get_or_insert_with(|| Problem::bad(format!("alert {number}: {cause}; the rest were taken")))
            }
        }
        if number % REPORTS_AT_ONCE == 0 {
            api.home.send_all(&channel, std::mem::take(&mut reports)).await?;
        }
    }
    reports.extend(group.cut_off(earlier.map(|firing| firing.since), system_time()));
    api.home.send_all(&channel, reports).await?;
    problem.map_or_else(|| Ok(Json(json!({ "channel": channel, "alerts": alerts.len() }))), Err)
}

struct Group {
    source: String,
    /// Of the alert that stands for those that the sender left out.
    fingerprint: String,
    labels: BTreeMap<String, String>,
    left_out: u64,
    gravest: Option<Severity>,
    /// The earliest start that it lists, on which replicas roughly agree.
    began: Timestamp,
}

impl Group {
    /// Alerts that `max_alerts` cut off would vanish unnoticed, so an alert fires for as long as there are any.
    fn cut_off(&self, firing_since: Option<Timestamp>, now: Timestamp) -> Option<Content> {
        let summary = match (self.left_out, firing_since) {
            (0, None) => return None,
            (0, Some(_)) => "The sender lists all the alerts of this group again.".into(),
            (count, _) => {
                format!("The sender left out {} of this group; raise its max_alerts.", plural(count, "alert"))
            }
        };
        let mut labels = self.labels.clone();
        let group = labels.insert("alertname".into(), "AlertsTruncated".into());
        labels.extend(group.map(|name| ("group".into(), name)));
        let (starts, ends) = (firing_since.unwrap_or(self.began), (self.left_out == 0).then_some(now));
        let alert = Alert { fingerprint: self.fingerprint.clone(), source: self.source.clone(), starts, ends, labels };
        Some(Content { severity: self.gravest.unwrap_or(Severity::Critical), ..content(alert, vec![summary]) })
    }
}

fn report(listed: Listed, group_status: Option<&str>, source: &str, now: Timestamp) -> Result<Content, String> {
    let resolved = match listed.status.as_deref().or(group_status).unwrap_or("firing").trim().to_lowercase().as_str() {
        "firing" => false,
        "resolved" => true,
        other => return Err(format!("its status is {other:.40}, not firing or resolved")),
    };
    let (starts, ends) = (time("startsAt", listed.starts_at)?, time("endsAt", listed.ends_at)?);
    let labels = strings(listed.labels);
    let given = listed.fingerprint.filter(|fingerprint| (1..=limits::ID).contains(&fingerprint.len()));
    let fingerprint = given.unwrap_or_else(|| digest(&json!(labels).to_string()));
    let ends = resolved.then(|| ends.unwrap_or(now));
    let alert = Alert { fingerprint, source: source.into(), starts: starts.unwrap_or(now), ends, labels };

    let mut annotations = strings(listed.annotations);
    let mut lines: Vec<_> =
        ["summary", "description", "message"].iter().filter_map(|name| annotations.remove(*name)).collect();
    lines.extend(annotations.iter().map(|(name, text)| format!("{name}: {text}")));
    lines.extend(
        Some(pairs(&strings(listed.values)))
            .filter(|values| !values.is_empty())
            .map(|values| format!("values: {values}")),
    );
    let link = listed.generator_url.filter(|url| (1..=limits::LINK).contains(&url.len()));
    Ok(Content { link, ..content(alert, lines) })
}

/// What is past a limit is cut: no alert is refused for its size.
fn content(mut alert: Alert, mut lines: Vec<String>) -> Content {
    let status = if alert.ends.is_some() { "resolved" } else { "firing" };
    let label = |name: &str| alert.labels.get(name).map(|value| value.trim()).filter(|value| !value.is_empty());
    let place = label("instance").map(|instance| format!(" on {instance}")).unwrap_or_default();
    let title = format!("[{}] {}{place}", status.to_uppercase(), label("alertname").unwrap_or("Alert"));
    let severity = label("severity").and_then(|word| word.parse().ok()).unwrap_or(Severity::Critical);
    lines.retain(|line| !line.trim().is_empty());
    let mut text = cut(lines.iter().map(|line| format!("{}\n", line.trim_end())).collect(), LONGEST_TEXT);
    text += &cut(format!("{status}: {}", pairs(&alert.labels)), LONGEST_TEXT);
    let mut room = limits::LABELS;
    alert.labels.retain(|name, value| room.checked_sub(name.len() + value.len() + 2).map(|left| room = left).is_some());
    Content { severity, title: Some(cut(title, limits::TITLE)), alert: Some(alert.into()), ..text.into() }
}

/// `None` for Go's zero time, too.
fn time(field: &str, text: Option<String>) -> Result<Option<Timestamp>, String> {
    let Some(text) = text.filter(|text| !text.is_empty()) else { return Ok(None) };
    let time = OffsetDateTime::parse(text.trim(), &Rfc3339);
    let time = time.map_err(|_| format!("its {field} is {text:.40}, not a time like 2027-01-02T07:15:00Z"))?;
    Ok(Some(time.unix_timestamp() * 1000 + i64::from(time.millisecond())).filter(|&time| time > 0))
}

fn strings(pairs: Option<Pairs>) -> BTreeMap<String, String> {
    let text = |(name, value): (String, &RawValue)| {
        Some((name, serde_json::from_str::<Option<String>>(value.get()).unwrap_or_else(|_| Some(value.get().into()))?))
    };
    pairs.into_iter().flatten().filter_map(text).collect()
}

fn pairs(pairs: &BTreeMap<String, String>) -> String {
    pairs.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(", ")
}

fn digest(text: &str) -> String {
    HEXLOWER.encode(&Sha256::digest(text)[..8])
}

fn cut(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit - '…'.len_utf8()));
        text.push('…');
    }
    text
}
