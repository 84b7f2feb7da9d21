//! The groups of flags that several commands share, and the parsers of their values.

pub(super) mod debug_search;
#[cfg(feature = "debuginfod")]
mod debuginfod;
pub(super) mod filters;
pub(super) mod folders;
pub(super) mod inputs;
pub(super) mod outputs;
mod perf_flags;
pub(super) mod perf_line;
pub(super) mod sampling;
pub(super) mod sampling_values;
pub(super) mod show;
pub(super) mod time_range;
pub(super) mod values;
