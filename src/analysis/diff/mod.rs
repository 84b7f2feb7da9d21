//! Compares two profiles, or two sets of runs, function by function.

mod compare;
pub(crate) mod names;
mod noise;
mod overlay;
mod spread;
#[cfg(test)]
mod tests;

pub(crate) use compare::{Basis, Change, Comparison, Row, compare};
pub(crate) use overlay::{overlay, side_by_side};
