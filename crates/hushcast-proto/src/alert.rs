//! Alerts as state: of all the reports on one, which start an episode, which end it, and which say nothing new.
//!
//! Replicas of a sender agree on an alert's fingerprint and on little else. Where the reports leave it open whether
//! an episode is new, it is taken to be: a page too many does less harm than one too few.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::context::{MINUTE, SECOND};
use crate::{Message, Severity, Timestamp};

/// Replicas scrape and evaluate in their own rhythms, by default once a minute each, so their times differ by this much.
const SPREAD: i64 = 2 * MINUTE as i64;
/// How long after a resolution another sender's retries may still say "firing": two of Alertmanager's default flushes.
const LAG: i64 = 10 * MINUTE as i64;
/// One sender's reports are in order, unless two of its routes lead here. Alertmanager takes a resolution back, with no
/// wait, when a Prometheus that was cut off returns.
const RETRACTION: i64 = 5 * SECOND as i64;
const MOST_EPISODES: usize = 16;
const MOST_WITNESSES: usize = 16;

/// What makes a message a report on an alert. A reader gets only the reports that start or end an episode.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alert {
    /// The same in every report on this alert, from whichever sender.
    pub fingerprint: String,
    /// Tells apart the senders that report through one writer, as an Alertmanager's address does.
    pub source: String,
    /// When the episode began.
    pub starts: Timestamp,
    /// When it ended, if it has.
    pub ends: Option<Timestamp>,
    /// What it is about.
    pub labels: BTreeMap<String, String>,
}

/// An alert that has started and not ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Firing {
    /// When it started, by the first report.
    pub since: Timestamp,
    /// The latest report.
    pub message: Message,
}

#[derive(Clone, Copy)]
pub(crate) struct Report {
    /// A hash of the writer and the source.
    pub(crate) sender: [u8; 8],
    pub(crate) starts: Timestamp,
    pub(crate) ends: Option<Timestamp>,
    pub(crate) written: Timestamp,
    pub(crate) severity: Severity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Starts,
    Repeats,
    /// With the severity that it started with.
    Ends(Severity),
    Stale,
}

impl Report {
    /// The latest moment that it tells of.
    fn reach(&self) -> Timestamp {
        self.ends.unwrap_or(self.written.max(self.starts))
    }
}

/// A start that some sender gave for an episode.
#[derive(Serialize, Deserialize)]
struct Witness {
    sender: [u8; 8],
    starts: Timestamp,
    /// When it wrote that this had just ended.
    resolved: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
struct Episode {
    /// As its first report gave it.
    starts: Timestamp,
    ends: Option<Timestamp>,
    /// Nobody reported its end: the next one began.
    superseded: bool,
    /// An end that was taken back.
    retracted: Option<Timestamp>,
    /// When it was last reported as firing or, once it has ended, when that was first reported.
    written: Timestamp,
    severity: Severity,
    witnesses: Vec<Witness>,
}

impl Episode {
    fn begun_by(report: &Report) -> Self {
        let Report { starts, ends, written, severity, .. } = *report;
        let mut episode =
            Self { starts, ends, superseded: false, retracted: None, written, severity, witnesses: Vec::new() };
        episode.hear(report);
        episode
    }

    fn heard_from(&self, report: &Report) -> impl Iterator<Item = &Witness> {
        self.witnesses.iter().filter(|witness| witness.sender == report.sender)
    }

    fn resolved_by(&self, report: &Report) -> Option<Timestamp> {
        self.heard_from(report).find(|witness| witness.starts == report.starts)?.resolved
    }

    fn hear(&mut self, report: &Report) {
        let just_ended = report.ends.is_some_and(|ends| report.written <= ends.saturating_add(LAG));
        let resolved = self.resolved_by(report).or(just_ended.then_some(report.written));
        self.witnesses.retain(|witness| (witness.sender, witness.starts) != (report.sender, report.starts));
        self.witnesses.insert(0, Witness { sender: report.sender, starts: report.starts, resolved });
        self.witnesses.truncate(MOST_WITNESSES);
    }

    fn covers(&self, report: &Report) -> bool {
        match (self.ends, self.heard_from(report).map(|witness| witness.starts).max()) {
            (Some(ends), _) => report.starts < ends && report.reach() >= self.starts.saturating_sub(SPREAD),
            // A sender keeps one start for as long as the alert lasts, so with a later one it has ended unreported.
            (None, Some(starts)) => report.starts <= starts.saturating_add(SPREAD),
            (None, None) => report.starts <= self.starts.saturating_add(SPREAD).max(self.written),
        }
    }

    /// Whether a report that it fires is too late to be a straggler.
    fn is_revived_by(&self, report: &Report) -> bool {
        let retraction = self.resolved_by(report).map(|resolved| resolved.saturating_add(RETRACTION));
        self.ends.is_some()
            && report.ends.is_none()
            && report.written > retraction.unwrap_or(self.written.saturating_add(LAG))
    }

    fn judge(&mut self, report: &Report) -> Verdict {
        let retracted = |ends| self.retracted.is_some_and(|retracted| ends <= retracted.saturating_add(SPREAD));
        let verdict = match (self.ends, report.ends) {
            // An earlier episode that only this sender saw must not seem to end the one that is open.
            (None, _) if report.reach() < self.starts && report.starts != self.starts => return Verdict::Stale,
            (None, Some(ends)) if self.heard_from(report).next().is_none() && retracted(ends) => return Verdict::Stale,
            (None, None) => {
                self.written = self.written.max(report.written);
                Verdict::Repeats
            }
            (None, Some(ends)) => {
                (self.ends, self.written) = (Some(ends), report.written);
                Verdict::Ends(self.severity)
            }
            (Some(known), ends) => {
                self.ends = Some(ends.filter(|&ends| ends > self.starts).map_or(known, |ends| known.min(ends)));
                Verdict::Stale
            }
        };
        self.hear(report);
        verdict
    }
}

/// The latest episodes of one alert, in the order in which they were heard of. Only the last can be open.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Episodes(Vec<Episode>);

impl Episodes {
    pub(crate) fn since(&self) -> Timestamp {
        self.0.last().map_or(0, |episode| episode.starts)
    }

    pub(crate) fn judge(&mut self, report: &Report) -> Verdict {
        let same_start = |episode: &Episode| episode.witnesses.iter().any(|witness| witness.starts == report.starts);
        let known = self.0.iter().rposition(same_start).or_else(|| self.0.iter().position(|it| it.covers(report)));
        // If it lasted into the one that was taken to follow it, they are one.
        let goes_on = known.is_some_and(|known| self.0[known].superseded) && report.reach() > self.since();
        let revives = known.is_some_and(|known| self.0[known].is_revived_by(report));
        match (known, self.0.last_mut()) {
            (Some(_), Some(last)) if revives && last.is_revived_by(report) => {
                *last = Episode { retracted: last.ends, ..Episode::begun_by(report) };
                return Verdict::Starts;
            }
            (Some(_), Some(last)) if goes_on => return last.judge(report),
            (Some(known), _) => return self.0[known].judge(report),
            (None, Some(last)) if last.ends.is_none() => {
                (last.ends, last.superseded) = (Some(report.starts.saturating_sub(SPREAD)), true);
            }
            (None, _) => {}
        }
        if self.0.len() == MOST_EPISODES {
            self.0.remove(0);
        }
        self.0.push(Episode::begun_by(report));
        if report.ends.is_some() { Verdict::Ends(report.severity) } else { Verdict::Starts }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::Verdict::*;
    use super::*;

    const ENDS: Verdict = Ends(Severity::Critical);

    /// Times are in seconds.
    fn report(sender: u8, starts: i64, ends: Option<i64>, written: i64) -> Report {
        let (starts, ends, written) = (starts * 1000, ends.map(|ends| ends * 1000), written * 1000);
        Report { sender: [sender; 8], starts, ends, written, severity: Severity::Critical }
    }

    #[track_caller]
    fn story(reports: &[(Report, Verdict)]) {
        let mut episodes = Episodes::default();
        let verdicts: Vec<_> = reports.iter().map(|(report, _)| episodes.judge(report)).collect();
        assert_eq!(verdicts, reports.iter().map(|(_, verdict)| *verdict).collect::<Vec<_>>());
    }

    #[test]
    fn a_replica_that_lags_neither_revives_an_episode_nor_ends_the_next() {
        story(&[
            (report(1, 0, None, 30), Starts),
            (report(1, 0, Some(100), 130), ENDS),
            (report(2, 7, None, 135), Stale),
            (report(1, 140, None, 170), Starts),
            (report(2, 7, Some(107), 180), Stale),
            (report(2, 147, None, 190), Repeats),
        ]);
    }

    #[test]
    fn a_new_episode_pages_even_if_the_end_of_the_last_was_never_sent() {
        story(&[
            (report(1, 0, None, 30), Starts),
            (report(1, 0, None, 14_400), Repeats),
            (report(1, 20_000, None, 20_030), Starts),
            (report(2, 19_990, None, 20_040), Repeats),
            (report(3, 90_000, None, 90_030), Starts),
        ]);
    }

    #[test]
    fn a_replica_that_noticed_late_joins_an_episode_that_was_firing_then() {
        story(&[
            (report(1, 0, None, 30), Starts),
            (report(1, 0, None, 4000), Repeats),
            (report(2, 3600, None, 4100), Repeats),
        ]);
    }

    #[test]
    fn a_resolution_that_was_wrong_is_taken_back_once() {
        story(&[
            (report(1, 0, None, 30), Starts),
            (report(1, 0, Some(500), 600), ENDS),
            (report(1, 0, None, 601), Stale),
            (report(1, 0, None, 609), Starts),
            (report(2, 0, Some(505), 700), Stale),
            (report(2, 0, None, 760), Repeats),
            (report(2, 0, Some(900), 960), ENDS),
            (report(3, 0, None, 14_400), Starts),
        ]);
    }

    #[test]
    fn an_earlier_episode_that_is_heard_of_late_leaves_the_later_one_alone() {
        let (fires, ends) = (report(2, 0, None, 30), report(2, 0, Some(180), 200));
        let (later, later_ends) = (report(1, 7200, None, 7230), report(1, 7200, Some(8000), 8030));
        story(&[(later, Starts), (fires, Stale), (ends, Stale), (later, Repeats), (later_ends, ENDS)]);
        story(&[
            (later, Starts),
            (report(2, 0, None, 9000), Repeats),
            (report(2, 0, Some(180), 9001), Stale),
            (later_ends, ENDS),
        ]);
        story(&[
            (later, Starts),
            (later_ends, ENDS),
            (fires, Starts),
            (ends, ENDS),
            (report(2, 7205, None, 7235), Stale),
        ]);
    }

    #[test]
    fn replicas_under_one_address_are_told_apart_by_their_starts() {
        story(&[
            (report(1, 0, None, 30), Starts),
            (report(1, 0, Some(100), 130), ENDS),
            (report(1, 30, None, 158), Stale),
            (report(1, 30, Some(130), 190), Stale),
        ]);
    }

    #[test]
    fn an_episode_that_was_wrongly_split_is_resolved_by_either_sender() {
        story(&[
            (report(1, 0, None, 30), Starts),
            (report(2, 3600, None, 3630), Starts),
            (report(1, 0, None, 14_400), Repeats),
            (report(1, 0, Some(15_000), 15_030), ENDS),
        ]);
    }

    #[test]
    fn a_resolution_has_the_severity_that_its_alert_had() {
        let resolved = Report { severity: Severity::Info, ..report(1, 0, Some(50), 60) };
        story(&[(report(1, 0, None, 30), Starts), (resolved, ENDS), (resolved, Stale)]);
    }

    #[test]
    fn in_any_interleaving_of_replicas_each_episode_starts_once_and_ends_once() {
        for seed in 0..2000 {
            let rng = &mut ChaCha8Rng::seed_from_u64(seed);
            let (count, mut time) = (rng.random_range(1..6), 0);
            let mut logs = vec![Vec::new(); rng.random_range(2..5)];
            for _ in 0..count {
                let (starts, ends) = (time + rng.random_range(61..2000), time + rng.random_range(2100..4000));
                time = ends;
                for (sender, log) in (0..).zip(&mut logs) {
                    let (starts, ends) = (starts + rng.random_range(0..60), ends + rng.random_range(0..60));
                    log.extend((0..rng.random_range(1..4)).map(|_| report(sender, starts, None, starts + 30)));
                    log.extend((0..rng.random_range(1..3)).map(|_| report(sender, starts, Some(ends), ends + 30)));
                }
            }
            let (mut episodes, mut pages) = (Episodes::default(), Vec::new());
            while !logs.is_empty() {
                let next = rng.random_range(0..logs.len());
                pages.push(episodes.judge(&logs[next].remove(0)));
                logs.retain(|log| !log.is_empty());
            }
            pages.retain(|verdict| !matches!(verdict, Repeats | Stale));
            assert_eq!(pages, [Starts, ENDS].repeat(count), "seed {seed}");
        }
    }
}
