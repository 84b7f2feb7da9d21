//! `nperf stat`: counts events, and prints them as `perf stat` does.

mod command;
mod flags;
mod layout;
mod lines;
mod metrics;
mod output;
mod rows;
mod run;
mod tally;

pub(super) use command::run;
pub(super) use flags::StatArgs;
pub(super) use lines::TOOL_EVENTS;
