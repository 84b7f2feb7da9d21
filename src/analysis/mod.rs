//! Questions put to a [`Profile`](crate::profile::Profile), and profiles made from others: filters, merges, estimates.

mod estimate;
mod extract;
pub(crate) mod filter;
#[cfg(feature = "html")]
pub(crate) mod lacks;
mod lenders;
pub(crate) mod merge;
mod overlap;
pub(crate) mod pattern;
pub(crate) mod ranking;
#[cfg(feature = "cli")]
mod rename;
mod stretches;
pub(crate) mod summary;
#[cfg(test)]
mod tests;
pub(crate) mod weights;

pub(crate) use extract::{Extract, RawProfile};
pub use filter::Filter;
pub(crate) use summary::Summary;
