//! Compares two profiles, function by function.

mod compare;
pub(crate) mod folded_counts;
pub(crate) mod names;
mod noise;
#[cfg(test)]
mod tests;

pub(crate) use compare::{Basis, Change, Comparison, Row, compare};
