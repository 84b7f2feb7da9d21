//! `nperf diff`: what got slower or faster between two profiles, and a gate for CI.

mod command;
mod flags;
mod graph;
mod json;
mod tables;

pub(super) use command::run;
pub(super) use flags::DiffArgs;
