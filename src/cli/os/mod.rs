//! nperf's own process: how it was started, its signals, and its terminal's modes.
//!
//! The command line's only `unsafe` code is in `dispositions` and `inherited`, behind safe functions.

pub(super) mod dispositions;
pub(super) mod inherited;
mod invocation;
mod signals;
pub(super) mod terminal_modes;
pub(super) mod termination;

pub(super) use invocation::called_as_perf;
pub(super) use signals::Signals;
