//! Questions put to a [`Profile`](crate::profile::Profile), and profiles made from others: filters, merges, estimates.

#[cfg(feature = "cli")]
pub(crate) mod annotate;
#[cfg(feature = "cli")]
pub(crate) mod call_tree;
#[cfg(feature = "cli")]
pub(crate) mod callers;
#[cfg(feature = "cli")]
pub(crate) mod diff;
mod estimate;
mod extract;
pub(crate) mod filter;
#[cfg(feature = "html")]
pub(crate) mod folded_counts;
pub(crate) mod groups;
#[cfg(feature = "html")]
pub(crate) mod lacks;
mod lenders;
#[cfg(feature = "cli")]
pub(crate) mod lines;
mod live_heap;
pub(crate) mod merge;
mod overlap;
pub(crate) mod path;
pub(crate) mod pattern;
#[cfg(feature = "cli")]
pub(crate) mod plain_name;
pub(crate) mod ranking;
#[cfg(feature = "cli")]
pub(crate) mod ratios;
#[cfg(feature = "cli")]
mod rename;
mod reshape;
pub(crate) mod roles;
mod signatures;
#[cfg(feature = "cli")]
pub(crate) mod source;
mod stretches;
pub(crate) mod summary;
#[cfg(test)]
mod tests;
#[cfg(feature = "cli")]
pub(crate) mod threads;
#[cfg(feature = "cli")]
pub(crate) mod wait_places;
pub(crate) mod weights;

pub(crate) use extract::{Extract, RawProfile};
pub use filter::Filter;
#[cfg(feature = "html")]
pub(crate) use summary::Summary;
