//! Sets of block indices, which are long runs with few holes.

use std::ops::Range;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Indices(RangeSet<u64>);

impl Indices {
    pub(crate) fn add(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.0.insert(range);
        }
    }

    pub(crate) fn remove(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.0.remove(range);
        }
    }

    pub(crate) fn add_all(&mut self, other: &Self) {
        other.runs().for_each(|run| self.add(run));
    }

    pub(crate) fn remove_all(&mut self, other: &Self) {
        other.runs().for_each(|run| self.remove(run));
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().cloned()
    }

    pub(crate) fn run_count(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn contains(&self, index: u64) -> bool {
        self.0.contains(&index)
    }

    pub(crate) fn covers(&self, range: Range<u64>) -> bool {
        self.0.get(&range.start).is_some_and(|run| run.end >= range.end)
    }

    /// The highest index up to which nothing is missing, counting from 1.
    pub(crate) fn through(&self) -> u64 {
        self.0.get(&1).map_or(0, |run| run.end - 1)
    }

    pub(crate) fn first_from(&self, index: u64) -> Option<u64> {
        self.0.overlapping(index..u64::MAX).next().map(|run| run.start.max(index))
    }

    pub(crate) fn holes(&self, within: Range<u64>) -> Vec<Range<u64>> {
        if within.is_empty() { Vec::new() } else { self.0.gaps(&within).collect() }
    }

    pub(crate) fn shared_with(&self, other: &Self) -> Self {
        Self(self.0.intersection(&other.0).collect())
    }
}

impl From<Range<u64>> for Indices {
    fn from(range: Range<u64>) -> Self {
        std::iter::once(range).collect()
    }
}

impl FromIterator<Range<u64>> for Indices {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        Self(ranges.into_iter().filter(|range| !range.is_empty()).collect())
    }
}
