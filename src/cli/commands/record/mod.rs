//! `nperf record`: samples the targets and writes the outputs.

mod command;
mod dumps;
mod status_line;

pub(super) use command::{RecordArgs, run};
