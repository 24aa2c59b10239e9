//! A node's neighbours, and what each may take of it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Role;
use crate::{Distance, Place};

/// One neighbour's requests: 500 a second, after a burst that lets it heal all its streams at once.
const REQUEST_COST: Duration = Duration::from_millis(2);
const REQUEST_BURST: Duration = Duration::from_secs(4);
/// Dependants over all streams.
const MOST_DEPENDANTS: usize = 1 << 16;

struct Neighbour {
    role: Role,
    /// When its requests so far will have been paid for.
    paid_at: Duration,
    /// In how many trees it depends on this node.
    dependencies: usize,
}

#[derive(Default)]
pub(super) struct Neighbours {
    all: BTreeMap<Place, Neighbour>,
    dependencies: usize,
}

impl Neighbours {
    pub(super) fn add(&mut self, place: Place, role: Role) {
        self.all.insert(place, Neighbour { role, paid_at: Duration::ZERO, dependencies: 0 });
    }

    pub(super) fn remove(&mut self, place: Place) {
        self.dependencies -= self.all.remove(&place).map_or(0, |neighbour| neighbour.dependencies);
    }

    pub(super) fn role(&self, place: Place) -> Option<Role> {
        self.all.get(&place).map(|neighbour| neighbour.role)
    }

    pub(super) fn routers(&self) -> impl Iterator<Item = Place> {
        self.all.iter().filter(|(_, neighbour)| neighbour.role == Role::Router).map(|(&place, _)| place)
    }

    /// The router nearest to `target`, among those that are `eligible`.
    pub(super) fn nearest(&self, target: Place, eligible: impl Fn(&Place) -> bool) -> Option<(Distance, Place)> {
        self.routers().filter(eligible).map(|place| (place.distance(target), place)).min()
    }

    /// Whether one more request is within the neighbour's rate.
    pub(super) fn charge(&mut self, now: Duration, place: Place) -> bool {
        let Some(neighbour) = self.all.get_mut(&place).filter(|it| it.paid_at <= now + REQUEST_BURST) else {
            return false;
        };
        neighbour.paid_at = neighbour.paid_at.max(now) + REQUEST_COST;
        true
    }

    /// A neighbour may hold as much as is still free, so none can take it all.
    pub(super) fn may_depend(&self, place: Place) -> bool {
        self.all.get(&place).is_some_and(|it| it.dependencies < MOST_DEPENDANTS.saturating_sub(self.dependencies))
    }

    pub(super) fn count_dependency(&mut self, place: Place, change: isize) {
        if let Some(neighbour) = self.all.get_mut(&place) {
            neighbour.dependencies = neighbour.dependencies.saturating_add_signed(change);
            self.dependencies = self.dependencies.saturating_add_signed(change);
        }
    }
}
