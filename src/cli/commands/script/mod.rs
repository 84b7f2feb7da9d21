//! `nperf script`: prints every sample as `perf script` does, or hands each to a Python script.

mod command;
mod interpreter;
mod messages;

pub(super) use command::{ScriptArgs, run};
