//! Adds up the causes that differ only in their thread. Else a function that a pool of threads ran would be many
//! light causes, and none would be shown.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::causes::{Cause, WeighedCause};
use crate::base::text::percent;

/// A cause with this share of its path stays apart: it matters which thread that was.
const LEAST_PERCENT_ALONE: f64 = 10.0;

pub(crate) struct Pool {
    pub heaviest: WeighedCause,
    /// The same on other threads.
    pub others: Vec<WeighedCause>,
}

impl Pool {
    /// The heaviest first, as `causes` must be. `whole` is the length of their path.
    pub fn all_of(causes: &[WeighedCause], whole: u64) -> Vec<Self> {
        let mut pools: BTreeMap<Cause, Self> = BTreeMap::new();
        for one in causes {
            let thread = one.cause.thread.filter(|_| percent(one.weight, whole) >= LEAST_PERCENT_ALONE);
            pools
                .entry(Cause { thread, ..one.cause.clone() })
                .and_modify(|pool| pool.others.push(one.clone()))
                .or_insert_with(|| Self { heaviest: one.clone(), others: Vec::new() });
        }
        let mut pools: Vec<_> = pools.into_values().collect();
        pools.sort_by_key(|pool| Reverse(pool.weight()));
        pools
    }

    pub fn members(&self) -> impl Iterator<Item = &WeighedCause> {
        std::iter::once(&self.heaviest).chain(&self.others)
    }

    pub fn weight(&self) -> u64 {
        self.members().map(|member| member.weight).sum()
    }
}
