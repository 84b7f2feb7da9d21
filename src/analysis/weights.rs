//! Arithmetic on weights.

use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Adds without overflow: weights come from files.
pub(crate) fn add(sum: &mut u64, amount: u64) {
    *sum = sum.saturating_add(amount);
}

/// Those that have weight.
pub(crate) fn heaviest_first<T>(weights: BTreeMap<T, u64>) -> Vec<(T, u64)> {
    let mut rows: Vec<_> = weights.into_iter().filter(|&(_, weight)| weight > 0).collect();
    rows.sort_by_key(|&(_, weight)| Reverse(weight));
    rows
}
