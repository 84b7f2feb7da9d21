//! The files and streams that a command writes: checked before the work begins, and written after it.

pub(super) mod names;
mod output;
pub(super) mod parallel;
mod plan;
mod streaming;
mod writing;

pub(super) use plan::{OutputRequest, Outputs};
pub(super) use writing::{Contents, Written, series_left_out};
