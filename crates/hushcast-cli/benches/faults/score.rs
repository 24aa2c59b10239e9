//! Compares what the reader's user saw with what was written.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::reader::Sighting;

pub struct Written {
    pub text: String,
    pub due: Instant,
    pub accepted: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Recovery {
    NoOutage,
    /// From the end of the outage until every line that was due by then had been seen.
    After(Duration),
    Incomplete,
}

#[derive(Serialize, Deserialize)]
pub struct Score {
    pub sent: usize,
    pub accepted: usize,
    pub delivered: usize,
    pub duplicated: usize,
    /// Lines first seen after a later one.
    pub out_of_order: usize,
    pub recovery: Recovery,
}

impl Score {
    pub fn of(written: &[Written], seen: &[Sighting], outage_ends: Option<Instant>) -> Self {
        let mut arrivals = vec![None; written.len()];
        let (mut duplicated, mut out_of_order) = (0, 0);
        for sighting in seen {
            assert!(written.iter().any(|line| line.text == sighting.text), "nobody wrote {:?}", sighting.text);
            // Among identical lines, a sighting counts for the first that is still missing.
            match (0..written.len()).find(|&index| written[index].text == sighting.text && arrivals[index].is_none()) {
                Some(index) => {
                    out_of_order += usize::from(arrivals[index..].iter().any(Option::is_some));
                    arrivals[index] = Some(sighting.at);
                }
                None => duplicated += 1,
            }
        }
        let recovery = outage_ends.map_or(Recovery::NoOutage, |end| {
            let mut backlog = written.iter().zip(&arrivals).filter(|(line, _)| line.due < end);
            let last = backlog.try_fold(end, |last, (_, arrival)| arrival.map(|at| last.max(at)));
            last.map_or(Recovery::Incomplete, |last| Recovery::After(last - end))
        });
        Self {
            sent: written.len(),
            accepted: written.iter().filter(|line| line.accepted).count(),
            delivered: arrivals.iter().flatten().count(),
            duplicated,
            out_of_order,
            recovery,
        }
    }
}
