//! `nperf report`: filters a stored profile, then prints its hottest functions or writes any format.

mod command;
mod hottest;
mod json;
mod lines;
mod tree;

pub(super) use command::{ReportArgs, run};
